"""One module a command, named after it (`import_.py` is `fuseplan import`).

A module's docstring is its help. It defines `add_arguments(parser)` and `run(args) -> int`, the
exit status. It declares its files through `files`, and prints its text to `args.text`. Every
command gets `--json`. A command raises `FuseplanError` or `OSError` and leaves the reporting to
`app`. `--help` imports them all, so none may import an extra at its top.
"""
