"""Write an example to try the other commands on.

attention_block.json is a contest problem, decoder.json a chip workload, and encoder.onnx an ONNX
model with random weights. A file that exists is never replaced.
"""

import argparse

from fuseplan import examples
from fuseplan._cli.output import DONE, print_json
from fuseplan._cli.output_files import check_outputs
from fuseplan._core.values import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", choices=examples.NAMES, help="one of %(choices)s")
    parser.add_argument("out", metavar="OUT", nargs="?", help="where to write it (default: NAME)")


def run(args: argparse.Namespace) -> int:
    out = args.name if args.out is None else args.out
    text = check_outputs({}, {"OUT": out}, json=args.json)
    examples.save(args.name, out)
    if args.json:
        print_json({"out": out})
    else:
        print(f"wrote {printable(out)}", file=text)
    return DONE
