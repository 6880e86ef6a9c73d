"""Shrinks a case for as long as it shows the same kind of difference."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice

from fuseplan._core.contest import Action, Config, Graph, OpType, Schedule
from fuseplan._core.errors import ProblemError
from fuseplan.testing._answers import Difference
from fuseplan.testing._edits import DELETIONS, SIMPLIFICATIONS, Sketch
from fuseplan.testing._measures import (
    MOST_STEPS,
    Case,
    step_count,
    tiled,
    with_capacity,
    working_sets,
)

# Trying an edit takes time in proportion to the ops, and is charged so: a case that needs all of
# its many ops would otherwise take minutes.
_BUDGET = 15_000
_BUDGET_FOR_EACH_OP = 50
_LEAST_CHARGE = 5


def shrunk(
    case: Case, difference: Difference, difference_on: Callable[[Case], Difference | None]
) -> tuple[Case, Difference]:
    shrinker = _Shrinker(case, difference, difference_on)
    # Deleting comes first for as long as it works, since every other edit is tried on each part.
    while sum(map(shrinker.apply, DELETIONS)) or sum(map(shrinker.apply, SIMPLIFICATIONS)):
        pass
    return shrinker.case, shrinker.difference


class _Shrinker:
    def __init__(
        self, case: Case, difference: Difference, difference_on: Callable[[Case], Difference | None]
    ) -> None:
        self.difference_on = difference_on
        self.most_steps = max(MOST_STEPS, step_count(*case))
        self.budget = _BUDGET + _BUDGET_FOR_EACH_OP * case[0].op_count
        self.tried: set[Sketch] = set()
        self.keep(case, difference)

    def keep(self, case: Case, difference: Difference) -> None:
        self.case, self.difference = case, difference
        self.sketch = _sketch(*case)
        self.size = _size(self.sketch)
        self.is_short = max(working_sets(*case), default=0) > case[0].hardware.fast_memory_capacity

    def apply(self, edit: Callable[[Sketch], Iterator[Sketch]]) -> bool:
        """Whether any of the edit's sketches was kept."""
        before, at = self.case, 0
        sketches = edit(self.sketch)
        while self.budget > 0 and (sketch := next(sketches, None)):
            if self.adopts(sketch):
                # Those before it have just failed, and can wait for the next round.
                sketches = islice(edit(self.sketch), at, None)
            else:
                at += 1
        return self.case is not before

    def adopts(self, sketch: Sketch) -> bool:
        if _size(sketch) >= self.size or sketch in self.tried:
            return False
        self.tried.add(sketch)
        self.budget -= max(len(sketch.ops), _LEAST_CHARGE)
        for case in self.cases_from(sketch):
            if _size(_sketch(*case)) >= self.size or step_count(*case) > self.most_steps:
                continue
            difference = self.difference_on(case)
            if difference and difference.kind == self.difference.kind:
                self.keep(case, difference)
                return True
        return False

    def cases_from(self, sketch: Sketch) -> Iterator[Case]:
        """The sketch as it is, and with what the edit may have broken by the way put right."""
        try:
            graph = Graph(sketch.tensors, sketch.ops, sketch.hardware)
        except ProblemError:
            return
        refitted = (_refitted(graph, action, self.most_steps) for action in sketch.actions)
        for schedule in dict.fromkeys([Schedule(refitted), Schedule(sketch.actions)]):
            yield graph, schedule
            if rooms := working_sets(graph, schedule):
                # The difference may show only where the schedule just fits, or just does not.
                capacity = max(rooms) - self.is_short
                if capacity != graph.hardware.fast_memory_capacity:
                    yield with_capacity(graph, capacity), schedule


def _refitted(graph: Graph, action: Action, most_tiles: int) -> Action:
    """With its config within the limits, and its listed order as long as its grid."""
    if not (sub := tiled(graph, action)):
        return action
    k = min(sub.k, sub.native_k, *sub.depth.values())
    action = replace(action, config=Config(min(sub.w, sub.native_w), min(sub.h, sub.native_h), k))
    if (order := sub.explicit_order()) and (sub := tiled(graph, action)):
        rows, columns = sub.grid()
        tiles = range(min(rows * columns, most_tiles))
        kept = dict.fromkeys([*(tile for tile in order if tile in tiles), *tiles])
        action = replace(action, traversal_order=tuple(kept))
    return action


def _sketch(graph: Graph, schedule: Schedule) -> Sketch:
    return Sketch(graph.tensors, graph.operations, graph.hardware, schedule.actions)


def _size(sketch: Sketch) -> tuple[float, ...]:
    """Falls with every edit that is kept, so that shrinking ends."""
    ops, actions, hardware = sketch.ops, sketch.actions, sketch.hardware
    orders = [action.traversal_order for action in actions]
    return (
        len(ops),
        len(actions),
        len(sketch.tensors),
        sum(len(action.operation_ids) + len(action.tensors_to_retain) for action in actions),
        sum(len(op.input_tensor_ids) + (op.op_type is OpType.MATMUL) for op in ops),
        sum(tensor.width + tensor.height for tensor in sketch.tensors),
        sum(1 + len(order) if isinstance(order, tuple) else order is not None for order in orders),
        sum(sketch.tile_sizes()),
        sum(number % 1 > 0 for number in (hardware.slow_memory_bandwidth, *_costs(sketch))),
        hardware.slow_memory_bandwidth + sum(_costs(sketch)),
        hardware.fast_memory_capacity,
    )


def _costs(sketch: Sketch) -> list[float]:
    return [op.base_cost for op in sketch.ops]
