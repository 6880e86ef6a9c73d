"""A whole schedule: its subgraphs one after another."""

import math
from collections.abc import Iterator

from fuseplan._core.contest.graph import Graph
from fuseplan._core.contest.records import Report, ScheduleError, SubgraphReport
from fuseplan._core.contest.schedule import Schedule, ScheduleLike, as_schedule
from fuseplan._core.errors import FuseplanError
from fuseplan.reference import _legality as rules
from fuseplan.reference._steps import latency, working_set
from fuseplan.reference._subgraph import TiledAction, derive

MAX_STEPS = 20_000_000


def evaluate(graph: Graph, schedule: ScheduleLike, *, max_steps: int | None = MAX_STEPS) -> Report:
    """What `fuseplan.evaluate` returns or raises, found by playing every step in plain Python.

    Raises `ScheduleError` for an illegal schedule. A step takes microseconds, so a schedule of
    more than `max_steps` steps is refused, before any is played, with a `FuseplanError` that is
    not a `ScheduleError`. `max_steps=None` lifts the limit.
    """
    subgraphs = legal_subgraphs(graph, schedule, max_steps=max_steps)
    reports = tuple(SubgraphReport(latency(sub), working_set(sub).total()) for sub in subgraphs)
    return Report(math.fsum(report.latency for report in reports), reports)


def legal_subgraphs(
    graph: Graph, schedule: ScheduleLike, *, max_steps: int | None = MAX_STEPS
) -> list[TiledAction]:
    """The subgraphs of a legal schedule. An illegal one raises for the first rule it breaks."""
    if not isinstance(graph, Graph):
        raise TypeError(f"expected a Graph, not {type(graph).__name__}")
    # Checking memory means playing a tile's steps, so it waits until they have been counted.
    # Any other broken rule waits in turn, since an earlier subgraph may not fit.
    actions = as_schedule(schedule)
    subgraphs: list[TiledAction] = []
    error = None
    try:
        for sub in _checked_but_for_memory(graph, actions):
            subgraphs.append(sub)
    except rules.BrokenRule as rule:
        index = len(subgraphs) if len(subgraphs) < len(actions) else None
        error = ScheduleError(rule.code, rule.detail, index)

    if max_steps is not None and (count := sum(map(_most_steps, subgraphs))) > max_steps:
        raise FuseplanError(
            f"the schedule takes up to {count:,} steps, and the reference simulator plays at most "
            f"{max_steps:,}; pass max_steps=None to lift the limit, or use fuseplan.evaluate"
        )
    for index, sub in enumerate(subgraphs):
        try:
            rules.check_memory(working_set(sub), graph.hardware.fast_memory_capacity)
        except rules.BrokenRule as rule:
            raise ScheduleError(rule.code, rule.detail, index) from None
    if error is not None:
        raise error
    return subgraphs


def _checked_but_for_memory(graph: Graph, schedule: Schedule) -> Iterator[TiledAction]:
    derived = derive(graph)
    in_slow_memory = set(derived.graph_input_tensor_ids)
    resident: set[int] = set()
    ran: set[int] = set()
    for action in schedule:
        rules.check_ops(graph, action)
        sub = TiledAction(graph, action, resident)
        rules.check_connected(sub)
        rules.check_inputs(sub, in_slow_memory)
        rules.check_retained(sub)
        rules.check_granularity(sub)
        rules.check_prologue(sub)
        rules.check_traversal(sub)
        yield sub
        in_slow_memory |= sub.stored
        resident = sub.retained
        ran.update(sub.ops)
    rules.check_complete(derived, ran, in_slow_memory)


def _most_steps(sub: TiledAction) -> int:
    """Every sink is live on tile 0, so no tile takes more steps than that one."""
    rows, columns = sub.grid()
    return rows * columns * sub.step_count(sub.tile_ops((0, 0)))
