"""MODEL, `--chip` and MAPPING, as the chip model's commands take them."""

import argparse
import sys
from typing import TextIO

from fuseplan import chip as fc
from fuseplan._cli.dims import add_dims, model_options
from fuseplan._cli.files import add_input
from fuseplan._cli.output import UsageError
from fuseplan._cli.search_options import add_limits
from fuseplan._core.chip.errors import malformed
from fuseplan._core.chip.solve import OBJECTIVES
from fuseplan._core.errors import FuseplanError, placed
from fuseplan._core.files import read_json
from fuseplan._core.values import printable

_WIDTHS = ("weight", "activation", "cache")


def add_model(parser: argparse.ArgumentParser) -> None:
    about = "an ONNX model, whose weights are not needed, or a workload's .json file"
    add_input(parser, "model", help=about)


def add_chip(parser: argparse.ArgumentParser) -> None:
    about = f"a chip's file, or one of {', '.join(fc.Chip.names())}"
    add_input(parser, "--chip", required=True, metavar="NAME_OR_FILE", help=about)


def add_mapper_options(parser: argparse.ArgumentParser) -> None:
    """Call it after adding the positional arguments."""
    add = parser.add_argument
    add_chip(parser)
    add_dims(parser)
    for kind in _WIDTHS:
        add(f"--{kind}-bits", type=int, metavar="N", help=f"as if each {kind} had this width")
    about = "what to minimise; edp is energy times latency (default: latency)"
    add("--objective", type=str.lower, choices=OBJECTIVES, default="latency", help=about)
    add_limits(parser)


def read_workload(args: argparse.Namespace, notes: TextIO | None = None) -> fc.Workload:
    """Tells `notes`, by default standard error, what an import approximated."""
    options = model_options(args)
    widths = {f"{kind}_bits": getattr(args, f"{kind}_bits") for kind in _WIDTHS}
    if args.model.lower().endswith(".json"):
        if any(options.values()) or any(bits is not None for bits in widths.values()):
            raise FuseplanError(
                "--dim, --set, --drop-output and the widths are for ONNX, not for a workload file"
            )
        return fc.Workload.load(args.model)
    imported = fc.from_onnx(args.model, **options, **widths)
    for how, counts in imported.approximated.items():
        nodes = ", ".join(f"{count:,} {op}" for op, count in counts.items())
        print(printable(f"fuseplan: approximated {nodes}: {how}"), file=notes or sys.stderr)
    return imported.workload


def read_mapping(path: str, command: str) -> fc.Mapping:
    """For a command that takes either MAPPING, or PROBLEM and SCHEDULE."""
    data = read_json(path, malformed)
    keys = data if isinstance(data, dict) else {}
    if "kernels" not in keys and ("widths" in keys or "subgraphs" in keys):
        what, other = ("problem", "schedule") if "widths" in keys else ("schedule", "problem")
        raise UsageError(
            f"{path} is a {what} of the contest model, so it needs its {other} too",
            f"usage: fuseplan {command} PROBLEM SCHEDULE\n",
        )
    with placed(path, malformed):
        return fc.Mapping._from_json(data)
