"""`--dim`, which sizes an ONNX model's symbolic dimensions."""

import argparse
import re

from fuseplan._cli.output import UsageError
from fuseplan._core.errors import FuseplanError

_BINDING = re.compile(r"\s*(\S.*?)\s*=\s*(\d{1,100})\s*")


def add_dims(parser: argparse.ArgumentParser) -> None:
    """Call it after adding the positional arguments."""
    # The later words of `--dim a=1 b=2`. With nargs="+", --dim would swallow MODEL and OUT too.
    parser.add_argument("more_dims", nargs="*", default=[], help=argparse.SUPPRESS)
    parser.add_argument(
        "--dim",
        metavar="NAME=N",
        action="append",
        default=[],
        help="the size of a symbolic dimension; give one for each. INPUT.AXIS=N sizes any axis",
    )


def take_stray_dims(args: argparse.Namespace, *positionals: str) -> None:
    """In `--dim a=1 b=2 MODEL [OUT]`, argparse takes `b=2` for the next positional."""
    given = [getattr(args, name) for name in positionals] + args.more_dims
    words = [word for word in given if word is not None]
    dims = [word for word in words if args.dim and _BINDING.fullmatch(word)]
    others = [word for word in words if word not in dims]
    if not others:
        raise UsageError("MODEL is missing", "")
    for name in positionals:
        setattr(args, name, others.pop(0) if others else None)
    args.more_dims = dims + others


def given_dims(args: argparse.Namespace) -> dict[str, int]:
    dims: dict[str, int] = {}
    for name, size in map(_binding, args.dim + args.more_dims):
        if dims.setdefault(name, size) != size:
            raise FuseplanError(f"--dim gives {name!r} two sizes, {dims[name]} and {size}")
    return dims


def _binding(text: str) -> tuple[str, int]:
    if not (found := _BINDING.fullmatch(text)):
        raise FuseplanError(f"--dim: {text!r} is not NAME=N, such as sequence_length=128")
    return found[1], int(found[2])
