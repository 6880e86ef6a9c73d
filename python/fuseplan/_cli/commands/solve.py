"""Find the schedule of least latency, and a bound on how far it is from the best.

OUT holds a legal schedule from the first moment and is replaced as better ones are found, so
Ctrl-C or a kill keeps the best so far.
"""

import argparse
import dataclasses
import math
import time
import warnings
from collections.abc import Sequence

from fuseplan._cli.output import DONE, print_json
from fuseplan._cli.output_files import check_outputs
from fuseplan._cli.search_options import STOPPED, add_search_options, search_options
from fuseplan._cli.status_line import status_line
from fuseplan._core.contest import Action, Graph, Schedule
from fuseplan._core.contest.evaluate import evaluate
from fuseplan._core.contest.schedule import write_schedule
from fuseplan._core.contest.solve import NoScheduleError, Solution, solve, unfused_schedule
from fuseplan._core.contest.tile_lists import listable
from fuseplan._core.errors import FuseplanWarning
from fuseplan._core.files import is_stream
from fuseplan._core.values import printable
from fuseplan._core.wording import counted
from fuseplan._report.text import number

# The tiles that OUT may list during the search: about 2 MB, written in milliseconds.
_CHECKPOINT_TILES = 2**18


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("problem", metavar="PROBLEM", help="the problem's JSON file")
    add("out", metavar="OUT", nargs="?", help="where to write the schedule")
    add_search_options(parser)
    add("--initial", metavar="SCHEDULE", help="a legal schedule to improve on")


def run(args: argparse.Namespace) -> int:
    graph = Graph.from_json_file(args.problem)
    initial = None if args.initial is None else Schedule.from_json_file(args.initial)
    # OUT may be the initial schedule, which it only improves.
    text = check_outputs({"PROBLEM": args.problem}, {"OUT": args.out}, json=args.json)
    progress = _Progress(graph, args.out)
    with status_line(progress.status):
        found = solve(graph, initial=initial, callback=progress.improved, **search_options(args))
    solution = progress.write(found)
    if solution is not found:
        warnings.warn(
            "some snake orders have too many tiles to list in a file, so OUT has raster order "
            f"there; with the snakes the latency is {number(found.latency)}",
            FuseplanWarning,
            stacklevel=1,
        )
    if args.json:
        print_json(_figures(solution, progress))
    else:
        print(_summary(solution, progress), file=text)
    return DONE


class _Progress:
    """Keeps OUT and the status line up to date."""

    def __init__(self, graph: Graph, out: str | None) -> None:
        self.graph, self.out = graph, out
        self.started = time.perf_counter()
        self.latest: Solution | None = None
        self.written: Schedule | None = None
        self.unfused: float | None = None

    def improved(self, solution: Solution) -> None:
        is_first, self.latest = self.latest is None, solution
        # A stream cannot be replaced, so it gets the result alone.
        if solution.stop_reason is None and self.out is not None and not is_stream(self.out):
            self._replace(self.out, listable(self.graph, solution.schedule, _CHECKPOINT_TILES))
        if is_first:
            # Here it runs alongside the search, and delays neither OUT nor the end.
            self.unfused = _unfused_latency(self.graph)

    def write(self, solution: Solution) -> Solution:
        """Returns the solution as OUT holds it."""
        if self.out is None:
            return solution
        schedule = self._replace(self.out, listable(self.graph, solution.schedule))
        if schedule == solution.schedule:
            return solution
        latency = evaluate(self.graph, schedule).total_latency
        return dataclasses.replace(solution, schedule=schedule, latency=latency)

    def _replace(self, out: str, actions: Sequence[Action]) -> Schedule:
        schedule = Schedule(actions)
        if schedule != self.written:
            # Ctrl-C can end a write on either side of the moment that the file is replaced.
            self.written = None
            write_schedule(out, self.graph, schedule)
            self.written = schedule
        return schedule

    def seconds(self) -> float:
        return time.perf_counter() - self.started

    def speedup(self, solution: Solution) -> float | None:
        return self.unfused / solution.latency if self.unfused and solution.latency else None

    def status(self) -> str:
        best = "looking for a schedule that fits"
        if self.latest is not None:
            best = f"latency {number(self.latest.latency)}, gap {self.latest.gap:.2%}"
        return f"{self.seconds():.1f} s: {best} (Ctrl-C keeps the best so far)"


def _unfused_latency(graph: Graph) -> float | None:
    try:
        return evaluate(graph, unfused_schedule(graph)).total_latency
    except NoScheduleError:
        return None


def _figures(solution: Solution, progress: _Progress) -> dict[str, object]:
    return {
        "latency": solution.latency,
        "lower_bound": solution.lower_bound,
        "gap": solution.gap if math.isfinite(solution.gap) else None,
        "stop_reason": solution.stop_reason,
        "subgraphs": len(solution.schedule),
        "unfused_latency": progress.unfused,
        "speedup": progress.speedup(solution),
        "iterations": solution.iterations,
        "seconds": progress.seconds(),
    }


def _summary(solution: Solution, progress: _Progress) -> str:
    gap = "proved optimal" if solution.gap == 0 else f"gap {solution.gap:.2%}"
    lines = {
        "latency": f"{number(solution.latency)} in {counted(len(solution.schedule), 'subgraph')}",
        "lower bound": f"{number(solution.lower_bound)} ({gap})",
    }
    if progress.unfused and (speedup := progress.speedup(solution)):
        lines["unfused"] = f"{number(progress.unfused)} (speed-up {speedup:.2f}x)"
    lines["stopped"] = f"after {progress.seconds():.2f} s: {STOPPED[str(solution.stop_reason)]}"
    if progress.out is not None:
        lines["wrote"] = printable(progress.out)
    return "\n".join(f"{label:<13}{text}" for label, text in lines.items())
