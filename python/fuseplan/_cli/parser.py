"""The argument parser, built from the modules in `commands`."""

import argparse
import pkgutil
from importlib import import_module
from typing import NoReturn

from fuseplan._cli import commands
from fuseplan._cli.dims import take_stray_dims
from fuseplan._cli.output import UsageError
from fuseplan._native import VERSION


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(message, self.format_usage())


def parse_arguments(argv: list[str]) -> argparse.Namespace:
    parser = _Parser(
        prog="fuseplan",
        description="What a fused, tiled schedule of a tensor graph costs, and the best one.",
        epilog="Exit status: 0 done; 1 the schedule or mapping is illegal, none was found, "
        "or a check failed; 2 unreadable or malformed input, or wrong usage.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"fuseplan {VERSION}")
    subparsers = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    names = [found.name for found in pkgutil.iter_modules(commands.__path__)]
    # The others would only slow the start.
    for name in [name for name in names if [name.rstrip("_")] == argv[:1]] or names:
        module = import_module(f"{commands.__name__}.{name}")
        about = module.__doc__ or ""
        command = subparsers.add_parser(
            name.rstrip("_"),
            help=about.partition("\n")[0],
            description=about,
            allow_abbrev=False,
        )
        module.add_arguments(command)
        command.add_argument("--json", action="store_true", help="print one JSON object")
        command.set_defaults(run=module.run)

    args, unplaced = parser.parse_known_args(argv)
    if unplaced:
        # Plain parsing gives up on an optional positional that comes after an option.
        rest = argv[argv.index(args.command) + 1 :]
        fresh = argparse.Namespace(command=args.command)
        args = subparsers.choices[args.command].parse_intermixed_args(rest, fresh)
    if "more_dims" in args:
        take_stray_dims(args, *(name for name in ("model", "out") if name in args))
    return args
