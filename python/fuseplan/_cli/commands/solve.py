"""Find the schedule of least latency, and a bound on how far it is from the best.

OUT holds a legal schedule from the first moment and is replaced as better ones are found, so
Ctrl-C or a kill keeps the best so far. A better schedule that OUT already holds is kept.
"""

import argparse
import dataclasses
import warnings
from collections.abc import Callable
from functools import cached_property
from typing import Any

from fuseplan._cli.anytime import AnytimeSearch
from fuseplan._cli.files import add_input, add_output
from fuseplan._cli.output import DONE, print_json
from fuseplan._cli.search_options import add_search_options, search_options
from fuseplan._core.contest import Graph, Schedule
from fuseplan._core.contest.evaluate import evaluate
from fuseplan._core.contest.records import MAX_LISTED_TILES
from fuseplan._core.contest.schedule import write_schedule
from fuseplan._core.contest.solve import (
    NoScheduleError,
    Solution,
    checked_start,
    solve,
    unfused_schedule,
)
from fuseplan._core.contest.tile_lists import listable
from fuseplan._core.errors import FuseplanWarning
from fuseplan._core.wording import assumed, counted
from fuseplan._report.text import number

# A file lists every tile of a snake. This many are about 2 MB, and are written in milliseconds.
_CHECKPOINT_TILES = 2**18
# What the last write may list for each second of a time limit, which takes about a fifth of it.
_TILES_A_SECOND = 2**21

_Priced = tuple[Schedule, float]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_input(parser, "problem", help="the problem's JSON file")
    add_output(parser, "out", "a schedule", nargs="?", help="where to write the schedule")
    add_search_options(parser)
    add_input(parser, "--initial", metavar="SCHEDULE", help="a legal schedule to improve on")


def run(args: argparse.Namespace) -> int:
    search = _Search(args)
    solution = search.run()
    unfused, guessed = search.unfused, search.graph._approximated
    speedup = unfused / solution.latency if unfused and solution.latency else None
    if args.json:
        sizes = {"latency": solution.latency, "subgraphs": len(solution.schedule)}
        gains = {"unfused_latency": unfused, "speedup": speedup}
        print_json(sizes | search.figures(solution) | gains | {"approximated_ops": guessed})
        return DONE
    gap = "proved optimal" if solution.gap == 0 else f"gap {solution.gap:.2%}"
    lines = {
        "latency": f"{number(solution.latency)} in {counted(len(solution.schedule), 'subgraph')}",
        "lower bound": f"{number(solution.lower_bound)} ({gap})",
    }
    if unfused and speedup:
        lines["unfused"] = f"{number(unfused)} (speed-up {speedup:.2f}x)"
    for label, text in (lines | search.lines(solution)).items():
        print(f"{label:<13}{text}", file=args.text)
    if guessed:
        print(f"\n{assumed(guessed)}", file=args.text)
    return DONE


class _Search(AnytimeSearch[Solution, _Priced]):
    def __init__(self, args: argparse.Namespace) -> None:
        self.graph = Graph.from_json_file(args.problem)
        self.initial = None if args.initial is None else Schedule.from_json_file(args.initial)
        self.options = search_options(args)
        self.written: Schedule | None = None
        super().__init__(args)

    def solve(self, callback: Callable[[Solution], None]) -> Solution:
        def improved(solution: Solution) -> None:
            callback(solution)
            # Here it is priced alongside the search, and delays neither OUT nor the end.
            _ = self.unfused

        return solve(self.graph, initial=self.initial, callback=improved, **self.options)

    @cached_property
    def unfused(self) -> float | None:
        try:
            return evaluate(self.graph, unfused_schedule(self.graph)).total_latency
        except NoScheduleError:
            return None

    def read(self, data: dict[str, Any]) -> _Priced:
        schedule = Schedule.from_json(data)
        return checked_start(self.graph, schedule, self.options["operand_fusion"])

    def as_stored(self, solution: Solution) -> _Priced:
        most, seconds = MAX_LISTED_TILES, self.options["time_limit"]
        if solution.stop_reason is None:
            most = _CHECKPOINT_TILES
        elif seconds is not None:
            most = int(min(most, max(_CHECKPOINT_TILES, seconds * _TILES_A_SECOND)))
        schedule = Schedule(listable(self.graph, solution.schedule, most))
        if schedule == solution.schedule:
            return schedule, solution.latency
        return schedule, evaluate(self.graph, schedule).total_latency

    def rank(self, result: _Priced) -> tuple[float, ...]:
        return (result[1],)

    def write(self, path: str, result: _Priced) -> None:
        if result[0] != self.written:
            # Ctrl-C can end a write on either side of the moment that the file is replaced.
            self.written = None
            write_schedule(path, self.graph, result[0])
            self.written = result[0]

    def with_result(self, solution: Solution, result: _Priced) -> Solution:
        schedule, latency = result
        if latency > solution.latency and self.earlier is None:
            is_timed = listable(self.graph, solution.schedule) is solution.schedule
            warnings.warn(
                f"some snake orders have too many tiles to list in "
                f"{'the time limit' if is_timed else 'a file'}, so OUT has raster order there; "
                f"with the snakes the latency is {number(solution.latency)}",
                FuseplanWarning,
                stacklevel=1,
            )
        return dataclasses.replace(solution, schedule=schedule, latency=latency)

    def describe(self, solution: Solution) -> str:
        return f"latency {number(solution.latency)}"
