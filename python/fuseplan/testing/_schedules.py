"""Random schedules that keep the rules where they can, and small changes that break one."""

from collections.abc import Collection
from dataclasses import replace

from fuseplan._core.contest import Action, Config, Graph, OpType, Traversal
from fuseplan._core.dice import Dice
from fuseplan.reference._subgraph import TiledAction, ceil_div, derive

# Unless the hardware forces more: a step-by-step simulator has to get through every case.
_MOST_RUNS = 12
_MOST_LISTED_TILES = _MOST_RUNS**2

_LONGEST_ODD_ORDER = 200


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


def with_fault(dice: Dice, graph: Graph, actions: list[Action]) -> list[Action]:
    """The result may still be legal: only a simulator can tell."""
    at = dice.between(0, len(actions) - 1)
    fault = dice.pick(_FAULTS)
    return [*actions[:at], *fault(dice, graph, actions[at]), *actions[at + 1 :]]


def with_faults(dice: Dice, graph: Graph, actions: list[Action]) -> list[Action]:
    """Often breaks several rules in one subgraph, which shows the order that they are checked in.

    Some of the changes are odd but legal, and show an evaluator that refuses too much.
    """
    at = dice.between(0, len(actions) - 1)
    action = actions[at]
    # Neighbours in the list break rules that are checked one after the other.
    first = dice.between(0, len(_STACKING_FAULTS) - 1)
    chosen = _STACKING_FAULTS[first : first + dice.pick((0, 1, 1, 1, 2, 2, 2, 3))]
    for fault in chosen:
        [action] = fault(dice, graph, action)
    changed = [*actions[:at], action, *actions[at + 1 :]]
    if not chosen or dice.one_in(8):
        other = dice.between(0, len(actions) - 1)
        moved = [changed.pop(other)] if dice.one_in(2) else [changed[other]]
        if not dice.one_in(3):
            place = dice.between(0, len(changed))
            changed[place:place] = moved
    return changed


def without_recomputing(actions: list[Action]) -> list[Action]:
    """As if ephemerals were stored for those who read them later."""
    ran: set[int] = set()
    once = []
    for action in actions:
        if ops := tuple(op for op in action.operation_ids if op not in ran):
            kept = action.tensors_to_retain if ops == action.operation_ids else ()
            once.append(replace(action, operation_ids=ops, tensors_to_retain=kept))
        ran.update(ops)
    return once


def at_another_depth(dice: Dice, graph: Graph, actions: list[Action]) -> list[Action]:
    """Changes the config of a subgraph whose MatMuls differ in depth, if there is one."""
    for at, action in enumerate(actions):
        sub = TiledAction(graph, action)
        if len(depths := sorted(set(sub.depth.values()))) > 1:
            config = Config(sub.native_w, sub.native_h, depths[0] + dice.one_in(3))
            if config.k == depths[0]:
                config = replace(config, **{dice.pick("wh"): max(1, depths[0] - 1)})
            return [*actions[:at], replace(action, config=config), *actions[at + 1 :]]
    return actions


def _dropped(dice: Dice, graph: Graph, action: Action) -> list[Action]:
    return []


def _odd_ops(dice: Dice, graph: Graph, action: Action) -> list[Action]:
    ops = action.operation_ids
    choices = [(), (*ops, ops[0]), (*ops, len(graph.operations)), (-1, *ops)]
    return [replace(action, operation_ids=dice.pick(choices))]


def _other_ops(dice: Dice, graph: Graph, action: Action) -> list[Action]:
    ops = dice.shuffled(range(len(graph.operations)))[: dice.between(1, 3)]
    return [replace(action, operation_ids=tuple(ops))]


def _retains_any(dice: Dice, graph: Graph, action: Action) -> list[Action]:
    tensor = dice.between(0, len(graph.tensors) + 1)
    tensor = -1 if tensor > len(graph.tensors) else tensor
    return [replace(action, tensors_to_retain=(*action.tensors_to_retain, tensor))]


def _retains_sinks(dice: Dice, graph: Graph, action: Action) -> list[Action]:
    return [replace(action, tensors_to_retain=tuple(sorted(TiledAction(graph, action).sinks)))]


def _odd_size(dice: Dice, graph: Graph, action: Action) -> list[Action]:
    sub = TiledAction(graph, action)
    name, native = dice.pick([("w", sub.native_w), ("h", sub.native_h), ("k", sub.native_k)])
    size = getattr(action.config, name)
    config = replace(action.config, **{name: dice.pick((size - 1, size + 1, native + 1, 0, -1))})
    return [replace(action, config=config)]


def _odd_order(dice: Dice, graph: Graph, action: Action) -> list[Action]:
    sub = TiledAction(graph, action)
    order = sub.explicit_order() or [0]
    rest = order[1:]
    choices = [[*order, len(order)], [*rest, len(order)], [*rest, -1], [*rest, order[-1]], rest]
    return [replace(action, traversal_order=tuple(dice.pick(choices)))]


def _retains_touched(dice: Dice, graph: Graph, action: Action) -> list[Action]:
    tensor = dice.pick(sorted(TiledAction(graph, action).tensors))
    retained = (*action.tensors_to_retain, *[tensor] * dice.between(1, 2))
    return [replace(action, tensors_to_retain=retained)]


def _near_depth(dice: Dice, graph: Graph, action: Action) -> list[Action]:
    """The limit on `k` and the prologue rule both turn on a MatMul's depth."""
    depths = sorted(TiledAction(graph, action).depth.values()) or [1]
    sizes = {name: getattr(action.config, name) for name in "whk"}
    for name in dice.pick(("k", "wk", "hk", "whk")):
        sizes[name] = max(1, dice.pick(depths) + dice.pick((-1, -1, 0, 1)))
    return [replace(action, config=Config(**sizes))]


def _listed_oddly(dice: Dice, graph: Graph, action: Action) -> list[Action]:
    """Mostly as long as the grid, so that checking its length is not enough."""
    rows, columns = TiledAction(graph, action).grid()
    order = dice.shuffled(range(min(rows * columns, _LONGEST_ODD_ORDER)))
    if dice.one_in(3):
        return [replace(action, traversal_order=(*order[1:], order[-1]))]
    return _odd_order(dice, graph, replace(action, traversal_order=tuple(order)))


# In an order in which each leaves what the later ones rely on.
_STACKING_FAULTS = (
    _retains_sinks,
    _other_ops,
    _retains_any,
    _retains_touched,
    _near_depth,
    _listed_oddly,
    _odd_size,
    _odd_ops,
)
_FAULTS = (_dropped, _odd_ops, _other_ops, _retains_any, _retains_sinks, _odd_size, _odd_order)
