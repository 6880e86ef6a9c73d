"""`--html` and `--trace`, as the commands that explain a mapping take them."""

import argparse
import os
import time
from collections.abc import Sequence

from fuseplan import chip as fc
from fuseplan._cli.files import add_output


def add_report_files(parser: argparse.ArgumentParser) -> None:
    about = "write the report as one page that needs no network"
    add_output(parser, "--html", "a report page", help=about)
    add_output(parser, "--trace", "a trace", help="write a timeline that opens in Perfetto")


def time_left(args: argparse.Namespace, started: float, share: float = 1.0) -> float | None:
    """A share of what remains of `--time-limit`, if one is given."""
    if args.time_limit is None:
        return None
    seconds: float = max(started + args.time_limit - time.perf_counter(), 0.0)
    return share * seconds


def write_report_files(
    args: argparse.Namespace,
    explanation: fc.Explanation,
    source: str,
    started: float,
    kernels: Sequence[int] | None = None,
) -> None:
    """The two share the time that is left. The page's title is the name of `source`."""
    if args.trace is not None:
        seconds = time_left(args, started, 1.0 if args.html is None else 0.5)
        explanation.write_trace(args.trace, time_limit=seconds)
    if args.html is not None:
        title, seconds = os.path.basename(source), time_left(args, started)
        explanation.write_html(args.html, kernels=kernels, title=title, time_limit=seconds)
