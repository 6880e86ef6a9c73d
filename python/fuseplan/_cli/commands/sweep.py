"""Solve a problem over a grid of capacity, bandwidth and native size.

An axis that is left out keeps the problem's own value. The limits apply to each point. After
Ctrl-C, the same command resumes.

This uses the contest's rules. To size a real chip, use `fuseplan size`.
"""

import argparse
from functools import partial

from fuseplan._cli import grid_command as grid
from fuseplan._cli.files import add_input
from fuseplan._cli.search_options import add_search_options, search_options
from fuseplan._core.contest import Graph
from fuseplan._core.wording import by
from fuseplan._report.text import table
from fuseplan._studies.sweep import SweepPoint, SweepResult, sweep

_WITHIN = 0.01


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_input(parser, "problem", help="the problem's JSON file")
    grid.add_axis(parser, "--capacity", grid.number, "fast memory sizes, in elements")
    grid.add_axis(parser, "--bandwidth", grid.number, "elements a time unit")
    grid.add_axis(parser, "--native", grid.shape, "native sizes, each N (a square), WxH or WxHxK")
    add_search_options(parser)
    grid.add_grid_files(parser, "latency against capacity")


def run(args: argparse.Namespace) -> int:
    graph = Graph.from_json_file(args.problem)
    work = partial(sweep, graph, args.capacity, args.bandwidth, args.native, **search_options(args))
    return grid.run_grid_command(args, work, _table, _summary)


def _table(result: SweepResult) -> str:
    def row(p: SweepPoint) -> list[object]:
        place = [p.capacity, f"{p.bandwidth:g}", by(p.native), p.status]
        gap = None if p.gap is None else f"{p.gap:.2%}"
        return [*place, p.latency, p.lower_bound, gap, p.working_set]

    headers = [
        "capacity",
        "bandwidth",
        "native",
        "status",
        "latency",
        "lower bound",
        "gap",
        "working set",
    ]
    return table(headers, map(row, result), left=("native", "status"))


def _summary(result: SweepResult) -> str:
    enough = result.least_capacity(within=_WITHIN)
    if not enough or len({point.capacity for point in result}) == 1:
        return ""
    return f"\n\nThe least capacity within {_WITHIN:.0%} of the best latency:" + "".join(
        f"\n  {p.capacity:,} at bandwidth {p.bandwidth:g}, native {by(p.native)}" for p in enough
    )
