"""Studies that run a search many times: over a grid of hardware, or to fit a chip to timings."""
