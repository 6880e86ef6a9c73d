"""`solve`: checks its arguments, and runs the search in Rust."""

import dataclasses
import math
import numbers
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from fuseplan._base.errors import FuseplanError
from fuseplan._base.evaluation import evaluate
from fuseplan._base.graph import Graph, native_graph
from fuseplan._base.models import Action, OpType
from fuseplan._base.schedule import Schedule, ScheduleLike, as_schedule
from fuseplan._base.values import real_number, shown, thread_request, whole_number
from fuseplan._native import solve_graph
from fuseplan._search.solution import Solution, StopReason

Found = tuple[list[Action], float, float, StopReason | None, int]

_CENTURY = 3.2e9
_UINT64_END = 2**64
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
    if callback is not None and not callable(callback):
        raise TypeError(f"callback is {shown(callback)}; it must be callable")
    start = None if initial is None else _checked_start(graph, initial, operand_fusion)
    settings = Settings(
        time_limit=None if time_limit is None else _seconds_left(time_limit, started),
        iterations=None if iterations is None else _iteration_limit(iterations),
        seed=whole_number(seed, "seed") % _UINT64_END,
        threads=thread_request(threads),
        operand_fusion=bool(operand_fusion),
        initial=[(a.operation_ids, a.tensors_to_retain) for a in start[0]] if start else None,
    )
    report = None if callback is None else lambda found: callback(_solution(found, start))
    found, raised = solve_graph(native, settings, report)
    if raised is not None and not isinstance(raised, KeyboardInterrupt | StopIteration):
        raise raised
    solution = _solution(found, start)
    if callback is not None and raised is None:
        try:
            callback(solution)
        except (StopIteration, KeyboardInterrupt) as stop:
            raised = stop
    if isinstance(raised, KeyboardInterrupt):
        # Even if the search had just ended: this is all that tells a caller's loop of the Ctrl-C.
        return dataclasses.replace(solution, stop_reason="interrupted")
    return solution


def _seconds_left(time_limit: Any, started: float) -> float:
    is_endless = isinstance(time_limit, numbers.Real) and time_limit == math.inf
    seconds = _CENTURY if is_endless else real_number(time_limit, "time_limit")
    if seconds < 0:
        raise FuseplanError(f"time_limit is {shown(time_limit)}; it cannot be negative")
    return max(0.0, min(seconds, _CENTURY) - (time.perf_counter() - started))


def _iteration_limit(iterations: Any) -> int:
    count = whole_number(iterations, "iterations")
    if count < 0:
        raise FuseplanError(f"iterations is {shown(count)}; it cannot be negative")
    return min(count, _UINT64_END - 1)


def _checked_start(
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
