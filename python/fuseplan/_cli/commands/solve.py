"""Find the schedule of least latency, and a bound on how far it is from the best.

OUT holds a legal schedule from the first moment and is replaced as better ones are found, so
Ctrl-C or a kill keeps the best so far.
"""

import argparse
import math
import os
import time

from fuseplan._base import FuseplanError, Graph, Schedule, evaluate
from fuseplan._base.files import check_writable, write_json
from fuseplan._cli.output import DONE, number, print_json, printable
from fuseplan._cli.status_line import status_line
from fuseplan._search import NoScheduleError, Solution, solve, unfused_schedule

_STOPPED = {
    "optimal": "the bound was met",
    "time_limit": "time limit",
    "iterations": "iteration limit",
    "interrupted": "interrupted",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("problem", metavar="PROBLEM", help="the problem's JSON file")
    add("out", metavar="OUT", nargs="?", help="where to write the schedule")
    add("--time-limit", type=float, metavar="S", help="seconds (default: by the graph's size)")
    add("--iterations", type=int, metavar="N", help="moves to try; alone, the run is repeatable")
    add("--seed", type=int, default=0, metavar="N", help="(default: 0)")
    add("--threads", type=int, metavar="N", help="(default: all cores)")
    add("--initial", metavar="SCHEDULE", help="a legal schedule to improve on")
    add(
        "--no-operand-fusion",
        dest="operand_fusion",
        action="store_false",
        help="never produce a MatMul's operand in its own subgraph",
    )


class _Progress:
    """Keeps OUT and the status line up to date."""

    def __init__(self, graph: Graph, out: str | None) -> None:
        self.graph, self.out = graph, out
        self.started = time.perf_counter()
        self.latest: Solution | None = None

    def improved(self, solution: Solution) -> None:
        self.latest = solution
        # A pipe cannot be replaced, so it gets the result alone.
        is_replaceable = self.out and (os.path.isfile(self.out) or not os.path.exists(self.out))
        if solution.stop_reason is None and is_replaceable:
            self.write(solution)

    def write(self, solution: Solution) -> None:
        if self.out is not None:
            write_json(self.out, solution.schedule.to_json(self.graph))

    def seconds(self) -> float:
        return time.perf_counter() - self.started

    def status(self) -> str:
        best = "looking for a schedule that fits"
        if self.latest is not None:
            best = f"latency {number(self.latest.latency)}, gap {self.latest.gap:.2%}"
        return f"{self.seconds():.1f} s: {best} (Ctrl-C keeps the best so far)"


def run(args: argparse.Namespace) -> int:
    graph = Graph.from_json_file(args.problem)
    initial = None if args.initial is None else Schedule.from_json_file(args.initial)
    if args.out is not None:
        check_writable(args.out)
        if os.path.isfile(args.out) and os.path.samefile(args.problem, args.out):
            raise FuseplanError(f"OUT is the problem's own file, {args.out}; it would be lost")
    unfused = _unfused_latency(graph)
    progress = _Progress(graph, args.out)
    with status_line(progress.status):
        solution = solve(
            graph,
            args.time_limit,
            args.iterations,
            args.seed,
            args.threads,
            initial,
            operand_fusion=args.operand_fusion,
            callback=progress.improved,
        )
    progress.write(solution)
    speedup = unfused / solution.latency if unfused and solution.latency else None
    if args.json:
        print_json(
            {
                "latency": solution.latency,
                "lower_bound": solution.lower_bound,
                "gap": solution.gap if math.isfinite(solution.gap) else None,
                "stop_reason": solution.stop_reason,
                "subgraphs": len(solution.schedule),
                "unfused_latency": unfused,
                "speedup": speedup,
                "iterations": solution.iterations,
                "seconds": progress.seconds(),
            }
        )
        return DONE
    gap = "proved optimal" if solution.gap == 0 else f"gap {solution.gap:.2%}"
    subgraphs = f"{len(solution.schedule):,} subgraph{'' if len(solution.schedule) == 1 else 's'}"
    print(f"latency      {number(solution.latency)} in {subgraphs}")
    print(f"lower bound  {number(solution.lower_bound)} ({gap})")
    if unfused and speedup:
        print(f"unfused      {number(unfused)} (speed-up {speedup:.2f}x)")
    print(f"stopped      after {progress.seconds():.2f} s: {_STOPPED[str(solution.stop_reason)]}")
    if args.out is not None:
        print(f"wrote        {printable(args.out)}")
    return DONE


def _unfused_latency(graph: Graph) -> float | None:
    try:
        return evaluate(graph, unfused_schedule(graph)).total_latency
    except NoScheduleError:
        return None
