"""Write an example to try the other commands on.

attention_block.json is a contest problem, decoder.json a chip workload, and encoder.onnx an ONNX
model with random weights. A file that holds anything else is never replaced.
"""

import argparse

from fuseplan import examples
from fuseplan._cli.output import DONE, print_json
from fuseplan._core.errors import FuseplanError
from fuseplan._core.files import is_standard_output
from fuseplan._core.values import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", choices=examples.NAMES, help="one of %(choices)s")
    parser.add_argument("out", metavar="OUT", nargs="?", help="where to write it (default: NAME)")
    # `examples.save` is stricter than the check that other outputs get.
    parser.set_defaults(files=[])


def run(args: argparse.Namespace) -> int:
    out = args.name if args.out is None else args.out
    is_printed = is_standard_output(out)
    if is_printed and args.json:
        raise FuseplanError(f"OUT, {out}, is standard output, which --json needs")
    examples.save(args.name, out)
    if args.json:
        print_json({"out": out})
    elif not is_printed:
        print(f"wrote {printable(out)}")
    return DONE
