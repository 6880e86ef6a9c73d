"""Random schedules that keep the rules wherever the chosen groups of ops allow."""

from collections.abc import Collection

from fuseplan._core.contest import Action, Config, Graph, OpType, Traversal
from fuseplan._core.dice import Dice
from fuseplan.reference._graph import derive
from fuseplan.reference._subgraph import TiledAction, ceil_div

# Unless the hardware forces more: a step-by-step simulator has to get through every case.
_MOST_RUNS = 12
_MOST_LISTED_TILES = _MOST_RUNS**2


def random_actions(
    dice: Dice, graph: Graph, *, growth: int = 4, retain_odds: int = 3
) -> list[Action]:
    """Actions that run every op and store every output. Memory is not considered.

    A subgraph takes in `growth` neighbours on average, and one in `retain_odds` may retain.
    """
    derived = derive(graph)
    producer = derived.tensor_producer
    in_slow_memory = set(derived.graph_input_tensor_ids)
    resident: Collection[int] = ()
    ran: set[int] = set()
    actions = []

    def with_missing_producers(ops: set[int]) -> set[int]:
        pending = list(ops)
        while pending:
            for tensor in graph.get_op(pending.pop()).input_tensor_ids:
                if not (tensor in in_slow_memory or tensor in resident or producer[tensor] in ops):
                    ops.add(producer[tensor])
                    pending.append(producer[tensor])
        return ops

    def configured(ops: set[int]) -> TiledAction:
        listed = sorted(with_missing_producers(ops))
        config = _random_config(dice, TiledAction(graph, Action(listed, (1, 1, 1))))
        return TiledAction(graph, Action(listed, config))

    def neighbours(ops: set[int]) -> set[int]:
        found: set[int] = set()
        for op in map(graph.get_op, ops):
            found |= derived.op_predecessors[op.id]
            for tensor in (*op.input_tensor_ids, *op.output_tensor_ids):
                found.update(derived.tensor_consumers[tensor])
        return found - ops

    for seed in derived.topological_order:
        due = derived.graph_output_tensor_ids.intersection(graph.get_op(seed).output_tensor_ids)
        while seed not in ran or not due <= in_slow_memory:
            ops = {seed}
            while (near := sorted(neighbours(ops))) and dice.between(0, growth) > 0:
                ops.add(dice.pick(near))
            sub = configured(ops)
            least_w, least_h = _least_tile(sub, sub.k)
            if (sub.w < least_w or sub.h < least_h) and not dice.one_in(5):
                sub = configured({seed})

            produced = sub.producer.keys()
            # An op that comes back for its graph outputs stores them, so that this loop ends.
            retainable = sorted(produced - due if seed in ran else produced)
            resident = [t for t in retainable if dice.one_in(2)] if dice.one_in(retain_odds) else []

            listed = dice.shuffled(sub.ops)
            actions.append(
                Action(listed, (sub.w, sub.h, sub.k), resident, _random_order(dice, sub))
            )
            ran.update(sub.ops)
            in_slow_memory |= sub.sinks.difference(resident)
    return actions


def _random_order(dice: Dice, sub: TiledAction) -> Traversal | list[int] | None:
    rows, columns = sub.grid()
    if rows * columns <= _MOST_LISTED_TILES and dice.one_in(4):
        return dice.shuffled(range(rows * columns))
    return dice.pick((None, *Traversal))


def _random_config(dice: Dice, sub: TiledAction) -> Config:
    def run(extents: Collection[int], least: int, most: int) -> int:
        least = min(max(least, ceil_div(max(extents), _MOST_RUNS)), most)
        # A run that just covers an axis is a corner worth meeting more often than by luck.
        wanted = dice.pick(sorted(extents)) if dice.one_in(4) else dice.between(least, most)
        return max(least, min(wanted, most))

    depths = set(sub.depth.values())
    k = run(depths, 1, min(*depths, sub.native_k)) if depths else dice.pick((1, 1000))
    least_w, least_h = _least_tile(sub, k)
    heights, widths = zip(*map(sub.shape, sub.sinks), strict=True)
    return Config(run(widths, least_w, sub.native_w), run(heights, least_h, sub.native_h), k)


def _least_tile(sub: TiledAction, k: int) -> tuple[int, int]:
    """The least `w` and `h` that the prologue rule allows."""
    least = [1, 1]
    if any(k < depth for depth in sub.depth.values()):
        for op, depth in sub.depth.items():
            for side, tensor in enumerate(sub.ops[op].input_tensor_ids):
                if tensor in sub.producer and sub.producer[tensor].op_type is OpType.POINTWISE:
                    least[side] = max(least[side], depth)
    return least[0], least[1]
