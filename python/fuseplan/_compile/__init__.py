"""Turns a mapping's program into C, and runs that.

```text
plan      what Rust decided: each body's visits, with every tile's and box's coordinates
views     where a box's elements lie, as columns of numbers with an entry for each visit
code      C functions, in which such a column becomes a formula of the site's counter
points    loops over a tile, and an op's value at one point
transfers  computes  products  merges      a function for each site
kernels   the program's repeats, which call those
model     DRAM, the weights and the files
building  the system's compiler, whose results `cache` keeps
compiled  the callable
```

`runtime/` is the C that every model shares.
"""
