"""Small changes to a schedule, each likely to break one rule."""

from dataclasses import replace

from fuseplan._core.contest import Action, Config, Graph
from fuseplan._core.dice import Dice
from fuseplan.reference._subgraph import TiledAction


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


_LONGEST_ODD_ORDER = 200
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
