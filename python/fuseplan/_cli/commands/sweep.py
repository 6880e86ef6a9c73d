"""Solve a problem over a grid of capacity, bandwidth and native size.

An axis that is left out keeps the problem's own value. The limits apply to each point. After
Ctrl-C, the same command resumes. The status is 1 if nothing fits at any point.

This uses the contest's rules. To size a real chip, use `fuseplan size`.
"""

import argparse
from collections.abc import Iterator
from functools import partial

from fuseplan._cli.files import add_input
from fuseplan._cli.grid_command import add_grid, run_grid_command
from fuseplan._cli.search_options import add_search_options
from fuseplan._core.contest import Graph
from fuseplan._studies.sweep import SweepResult, sweep


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_input(parser, "problem", help="the problem's JSON file")
    add_search_options(parser)
    axes = {
        "capacity": "fast memory sizes, in elements",
        "bandwidth": "elements a time unit",
        "native": "native sizes, each N (a square), WxH or WxHxK",
    }
    add_grid(parser, axes, "fast_memory_capacity=20000,50000")


def run(args: argparse.Namespace) -> int:
    return run_grid_command(args, partial(sweep, Graph.from_json_file(args.problem)), _figures, {})


def _figures(result: SweepResult) -> Iterator[dict[str, object]]:
    for point in result:
        yield {
            "latency": point.latency,
            "lower bound": point.lower_bound,
            "gap": None if point.gap is None else f"{point.gap:.2%}",
            "working set": point.working_set,
        }
