"""The solver, the baselines that take no search, and the bound that none beats."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from fuseplan._core.contest.evaluate import evaluate
from fuseplan._core.contest.graph import Graph, native_graph
from fuseplan._core.contest.records import Action, OpType
from fuseplan._core.contest.schedule import Schedule, ScheduleLike, as_schedule
from fuseplan._core.errors import FuseplanError
from fuseplan._core.stopping import StopReason, relative_gap, stop_rules, watched_search
from fuseplan._native import baseline_schedule, full_lower_bound, solve_graph


@dataclass(frozen=True, slots=True)
class Solution:
    """A legal schedule, and how far from the best it can be.

    No legal schedule has a latency below `lower_bound`. `stop_reason` is None in a report of
    progress. `iterations` counts the moves that the search set out to try.
    """

    schedule: Schedule
    latency: float
    lower_bound: float
    stop_reason: StopReason | None
    iterations: int

    @property
    def gap(self) -> float:
        """`latency / lower_bound - 1`; 0 means that the schedule is proved optimal."""
        return relative_gap(self.latency, self.lower_bound)


class NoScheduleError(FuseplanError):
    """No legal schedule was found.

    `op` is the op that needs the most room, and `capacity` a fast memory in which a schedule
    exists. `proved` says whether none can exist at the graph's own capacity.
    """

    def __init__(self, message: str, op: int, capacity: int, proved: bool) -> None:
        super().__init__(message)
        self.op = op
        self.capacity = capacity
        self.proved = proved

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.op, self.capacity, self.proved), self.__dict__


def unfused_schedule(graph: Graph) -> Schedule:
    """Each op alone, at its best config. Raises `NoScheduleError` if one does not fit alone."""
    return Schedule(baseline_schedule(native_graph(graph), fuse=False, operand_fusion=False))


def greedy_schedule(graph: Graph, *, operand_fusion: bool = True) -> Schedule:
    """Fuses neighbours in a depth-first order while that helps; nothing is recomputed or retained.

    Raises `NoScheduleError` if the result does not fit; `solve` may still find one that does.
    """
    native = native_graph(graph)
    return Schedule(baseline_schedule(native, fuse=True, operand_fusion=bool(operand_fusion)))


def lower_bound(graph: Graph) -> float:
    """A latency that no legal schedule beats; infinite if it is proved that there is none."""
    return full_lower_bound(native_graph(graph))


Found = tuple[list[Action], float, float, StopReason | None, int]

# A latency this close to the bound has met it, as in the core.
_MET = 1e-10


class Settings(NamedTuple):
    time_limit: float | None
    iterations: int | None
    seed: int
    threads: int | None
    operand_fusion: bool
    initial: list[tuple[tuple[int, ...], tuple[int, ...]]] | None


def solve(
    graph: Graph,
    time_limit: float | None = None,
    iterations: int | None = None,
    seed: int = 0,
    threads: int | None = None,
    initial: ScheduleLike | None = None,
    *,
    operand_fusion: bool = True,
    callback: Callable[[Solution], object] | None = None,
) -> Solution:
    """Searches for the schedule of least latency, until a limit or the lower bound is met.

    `time_limit` is in seconds and `iterations` in moves; with neither, a short time is chosen from
    the graph's size. With `iterations` alone, a seed gives the same schedule at any thread count.
    The result is never worse than `initial`, which must be legal. `operand_fusion=False` never
    produces a MatMul's operand in the MatMul's own subgraph.

    `callback` gets the first legal schedule, better ones as they come, and last the result. It
    can raise `StopIteration` to end the search. That, like Ctrl-C, returns the best so far with
    the stop reason `interrupted`.

    Raises `NoScheduleError` if it finds no legal schedule.
    """
    started = time.perf_counter()
    native = native_graph(graph)
    start = None if initial is None else checked_start(graph, initial, operand_fusion)
    settings = Settings(
        *stop_rules(started, time_limit, iterations, seed, threads),
        operand_fusion=bool(operand_fusion),
        initial=[(a.operation_ids, a.tensors_to_retain) for a in start[0]] if start else None,
    )
    search = partial(solve_graph, native, settings)
    return watched_search(search, partial(_solution, start=start), callback)


def checked_start(
    graph: Graph, initial: ScheduleLike, operand_fusion: bool
) -> tuple[Schedule, float]:
    schedule = as_schedule(initial)
    latency = evaluate(graph, schedule).total_latency
    if not operand_fusion:
        for at, action in enumerate(schedule):
            ops = [graph.get_op(op) for op in action.operation_ids]
            made = {tensor for op in ops for tensor in op.output_tensor_ids}
            for op in ops:
                if op.op_type is OpType.MATMUL and not made.isdisjoint(op.input_tensor_ids):
                    raise FuseplanError(
                        f"operand fusion is off, but subgraph {at} of the initial schedule "
                        f"produces an operand of its MatMul, op {op.id}"
                    )
    return schedule, latency


def _solution(found: Found, start: tuple[Schedule, float] | None) -> Solution:
    actions, latency, bound, reason, iterations = found
    # The search keeps a start's groups but not its configs, and a listed order can beat any named.
    if start is None or latency <= start[1]:
        return Solution(Schedule(actions), latency, bound, reason, iterations)
    schedule, latency = start
    if math.isclose(latency, bound, rel_tol=_MET):
        bound, reason = latency, reason and "optimal"
    return Solution(schedule, latency, bound, reason, iterations)
