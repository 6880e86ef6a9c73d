"""Turn an ONNX model into a problem file.

Prints which nodes were mapped exactly, which were approximated and which were dropped. The
problem is priced by the contest's rules; for a real network on a real chip, use `fuseplan map`.
"""

import argparse

from fuseplan._cli.dims import add_dims, model_options
from fuseplan._cli.files import add_input, add_output
from fuseplan._cli.output import DONE, print_json
from fuseplan._core.contest.profile import DEFAULT, HardwareProfile
from fuseplan._core.files import write_json
from fuseplan._core.values import printable
from fuseplan._onnx.contest import DEPTHWISE, from_onnx


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_input(parser, "model", metavar="MODEL.onnx", help="its external data is not needed")
    add_output(parser, "out", "a problem", help="the problem file to write")
    add_dims(parser)
    add_input(
        parser,
        "--hardware",
        metavar="NAME_OR_FILE",
        help=f"a hardware profile's file, or one of {', '.join(HardwareProfile.names())} "
        f"(default: {DEFAULT})",
    )
    parser.add_argument(
        "--depthwise",
        type=str.lower,
        choices=DEPTHWISE,
        default="matmul",
        help="a depthwise convolution is a MatMul for each channel (default), or one Pointwise",
    )


def run(args: argparse.Namespace) -> int:
    options = model_options(args)
    imported = from_onnx(args.model, hardware=args.hardware, depthwise=args.depthwise, **options)
    write_json(args.out, imported.graph.to_json())
    if args.json:
        print_json(imported.report)
    else:
        print(printable(f"{imported}\n\nwrote {args.out}"), file=args.text)
    return DONE
