"""A graph and a schedule that suit each other, for the strategies and for `check`.

Each graph of `check`'s is made so that some kind of mistake shows. A step lasts the longer of its
compute and its transfers, which hides a mistake in the other, so some graphs are bound by one
alone. A mistake in a working set shows in a bare latency only when the capacity is tight, so it
mostly is.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import count

from fuseplan._core.contest import Action, Graph, HardwareSpec, Schedule, ScheduleError, Tensor
from fuseplan._core.contest.evaluate import evaluate
from fuseplan._core.dice import Dice
from fuseplan.reference._schedule import _most_steps, legal_subgraphs
from fuseplan.reference._steps import working_set
from fuseplan.reference._subgraph import TiledAction
from fuseplan.testing._graphs import Draft, motif_graph, random_graph
from fuseplan.testing._schedules import (
    at_another_depth,
    random_actions,
    with_fault,
    with_faults,
    without_recomputing,
)

Case = tuple[Graph, Schedule]

MOST_STEPS = 2000
"""In one case: the evaluator under test may well play them one by one."""
_MOST_CAPACITY = 2**62

# Squared, these carry sizes past 2¹⁶, past float32's 2²⁴, and past 2³¹ and 2³².
_SCALES = (32, 128, 2**11, 2**14, 2**16, 2**20)
_FIRST_PLAIN_GRAPHS = 10
_FIRST_SHORT_GRAPHS = 200


def random_schedule(dice: Dice, graph: Graph, *, faults: bool) -> Schedule:
    # Decided first: Hypothesis often fills the end of an example with its plainest choices.
    faulty = faults and dice.one_in(3)
    actions = random_actions(dice, graph)
    return Schedule(with_fault(dice, graph, actions) if faulty and actions else actions)


def random_case(
    dice: Dice, max_ops: int, max_extent: int, *, faults: bool
) -> tuple[Graph, Schedule]:
    """Now and then the capacity is just what the schedule needs or, as a fault, one less."""
    tight = dice.one_in(5)
    shortfall = dice.between(0, 1) if tight and faults else 0
    graph = random_graph(dice, max_ops, max_extent)
    schedule = random_schedule(dice, graph, faults=faults)
    if tight and (peak := peak_working_set(graph, schedule)):
        graph = with_capacity(graph, peak - shortfall)
    return graph, schedule


def peak_working_set(graph: Graph, schedule: Schedule) -> int | None:
    """None if the schedule is illegal. The reference judges, since the strategies test Rust."""
    try:
        subgraphs = legal_subgraphs(graph, schedule, max_steps=None)
    except ScheduleError:
        return None
    return max((working_set(sub).total() for sub in subgraphs), default=0)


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


def trials(dice: Dice) -> Iterator[Case]:
    """Cases without end, about a third of them legal."""
    for drawn in count():
        graph = _with_costs(dice, _next_graph(dice, drawn))
        for growth, retain_odds in (dice.pick((0, 1, 2, 4)), dice.pick((1, 1, 3))), (12, 3):
            actions = random_actions(dice, graph, growth=growth, retain_odds=retain_odds)
            yield from _around(dice, graph, Schedule(actions))


def _around(dice: Dice, graph: Graph, schedule: Schedule) -> Iterator[Case]:
    """The schedule as it is, and then with a reason to refuse it."""
    if step_count(graph, schedule) > MOST_STEPS:
        return
    rooms = working_sets(graph, schedule) or [sum(tensor.size for tensor in graph.tensors)]
    peak = max(rooms)
    ample = 4 * peak + 100
    yield with_capacity(graph, ample if dice.one_in(4) else peak), schedule
    if dice.one_in(2):
        yield with_capacity(graph, (dice.pick(rooms) if dice.one_in(4) else peak) - 1), schedule
    actions = list(schedule)
    changes = [with_faults(dice, graph, actions) for _ in range(dice.between(1, 2))]
    changes += without_recomputing(actions), at_another_depth(dice, graph, actions)
    for changed in changes:
        if changed != actions and step_count(graph, changed) <= MOST_STEPS:
            capacity = dice.pick(rooms) - 1 if dice.one_in(6) else ample
            yield with_capacity(graph, capacity), Schedule(changed)


def _next_graph(dice: Dice, drawn: int) -> Graph:
    """Those that are slow to shrink come late, so that others find a bug first if they can."""
    if drawn < _FIRST_PLAIN_GRAPHS:
        return random_graph(dice, 2, 4)
    if drawn >= _FIRST_SHORT_GRAPHS and drawn % 30 == 0:
        return _long_graph(dice)
    if dice.one_in(30):
        return _many_tiles(dice)
    if dice.between(1, 5) > 2:
        graph = motif_graph(dice)
    else:
        graph = random_graph(dice, dice.pick((3, 5, 8)), dice.pick((4, 6, 9)))
    return _scaled(dice, graph, dice.pick(_SCALES)) if dice.one_in(4) else graph


def _long_graph(dice: Dice) -> Graph:
    """It has more ops than a word has bits, and an array that any of them fits."""
    draft = Draft(dice, 3)
    for _ in range(dice.between(65, 80)):
        draft.add_any()
    return draft.finished((3, 3))


def _many_tiles(dice: Dice) -> Graph:
    """It has more tiles than a byte can number."""
    draft = Draft(dice, 2)
    draft.extents = [33, 35, 37]  # Odd, so that the tiles are not all alike.
    draft.add_pointwise()
    return draft.finished((2, 2))


def _scaled(dice: Dice, graph: Graph, scale: int) -> Graph:
    """The array grows with the tensors, so that they take no more steps."""
    is_ragged = dice.one_in(2)
    extents = sorted({extent for t in graph.tensors for extent in (t.width, t.height)})
    # Equal extents stay equal, and a broadcast stays one.
    new = {e: e * scale - (dice.between(0, scale - 1) if is_ragged else 0) for e in extents}
    new[1] = 1
    tensors = [Tensor(t.id, new[t.width], new[t.height]) for t in graph.tensors]
    native = tuple(size * scale for size in graph.hardware.native_granularity)
    return Graph(tensors, graph.operations, replace(graph.hardware, native_granularity=native))


def _with_costs(dice: Dice, graph: Graph) -> Graph:
    """Half of the graphs have only whole costs and bandwidths, as the contest's files do."""
    unit = dice.pick((1, 0.25))
    bandwidth = dice.pick((1, 2, 3, 7, 10)) * unit
    native = graph.hardware.native_granularity
    largest = max(tensor.size for tensor in graph.tensors)
    tile_time = int(min(native[0] * native[1], largest) / bandwidth) + 1
    most = tile_time * dice.pick((0, 1, 4, 4, 100))
    ops = [replace(op, base_cost=dice.between(0, most) * unit) for op in graph.operations]
    hardware = HardwareSpec(graph.hardware.fast_memory_capacity, bandwidth, native)
    return Graph(graph.tensors, ops, hardware)
