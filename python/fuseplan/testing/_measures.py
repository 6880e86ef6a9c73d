"""What `check` needs to know of a case in order to draw or shrink it."""

from collections.abc import Iterable
from dataclasses import replace

from fuseplan._core.contest import Action, Graph, Schedule, ScheduleError
from fuseplan._core.contest.evaluate import evaluate
from fuseplan.reference._schedule import _most_steps
from fuseplan.reference._subgraph import TiledAction

Case = tuple[Graph, Schedule]

MOST_STEPS = 2000
"""In one case: the evaluator under test may well play them one by one."""
_MOST_CAPACITY = 2**62


def is_legal(graph: Graph, schedule: Schedule) -> bool:
    try:
        evaluate(graph, schedule)
    except ScheduleError:
        return False
    return True


def with_capacity(graph: Graph, capacity: int) -> Graph:
    """`capacity`, or the nearest that a problem may have."""
    capacity = min(max(capacity, 1), _MOST_CAPACITY)
    return graph.with_hardware(replace(graph.hardware, fast_memory_capacity=capacity))


def working_sets(graph: Graph, schedule: Schedule) -> list[int]:
    """None are known if the schedule breaks a rule other than the one on memory."""
    try:
        report = evaluate(with_capacity(graph, _MOST_CAPACITY), schedule)
    except ScheduleError:
        return []
    return [subgraph.working_set for subgraph in report.subgraphs]


def tiled(graph: Graph, action: Action) -> TiledAction | None:
    """None if the action is too broken to have a grid."""
    ops, config = action.operation_ids, action.config
    if not ops or min(ops) < 0 or max(ops) >= graph.op_count:
        return None
    return TiledAction(graph, action) if min(config.w, config.h, config.k) >= 1 else None


def step_count(graph: Graph, actions: Iterable[Action]) -> int:
    """At most this many steps are played, even by an evaluator that overlooks a broken rule."""
    return sum(_most_steps(sub) for action in actions if (sub := tiled(graph, action)))
