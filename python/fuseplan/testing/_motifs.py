"""Graphs built around a pattern that tests a rule, and that chance alone seldom makes."""

from fuseplan._core.contest import Graph, OpType
from fuseplan._core.dice import Dice
from fuseplan.testing._graphs import Draft, Shape

_MAX_EXTENT = 7


def motif_graph(dice: Dice) -> Graph:
    draft = Draft(dice, _MAX_EXTENT)
    draft.extents = dice.shuffled(range(2, _MAX_EXTENT + 1))[:4]
    motif = dice.pick((_sum_of_products, _crossed_sinks, _skip_connection, _reshape))
    motif(draft)
    if dice.one_in(3):
        draft.add_any()
    # A small array forces many tiles. A large one leaves room to keep the prologue rule.
    if motif is _crossed_sinks:
        return draft.finished((2, 2))
    w, h = (dice.pick((2, 3, _MAX_EXTENT, _MAX_EXTENT)) for _ in range(2))
    return draft.finished((w, h) if w == _MAX_EXTENT else (w, h, _MAX_EXTENT))


def _sum_of_products(draft: Draft) -> None:
    """MatMuls of different depth, with prologues, and an epilogue that needs both accumulators."""
    dice = draft.dice
    height, width = shape = draft.any_shape()

    def operand(shape: Shape) -> int:
        tensor = draft.new_tensor(shape)
        return _pointwise(draft, [tensor], shape) if dice.one_in(4) else tensor

    terms = [
        _matmul(draft, operand((height, depth)), operand((depth, width)))
        for depth in draft.extents[:2]
    ]
    if dice.one_in(2):
        terms.append(draft.new_tensor(dice.pick((shape, (1, width), (height, 1)))))
    _pointwise(draft, terms, shape)


def _crossed_sinks(draft: Draft) -> None:
    """A tall sink and a wide one, which leave a corner of the grid empty."""
    dice = draft.dice
    short, long, depth = dice.between(3, 4), dice.between(5, _MAX_EXTENT), dice.between(1, 2)
    shared = draft.new_tensor((depth, short))
    _matmul(draft, draft.new_tensor((long, depth)), shared)
    _pointwise(draft, [shared, draft.new_tensor((short, 1))], (short, long))
    if dice.one_in(2):
        _pointwise(draft, [shared], (long, short))


def _skip_connection(draft: Draft) -> None:
    """A tensor that is read at once, and again after other work."""
    height, width = shape = draft.any_shape()
    skipped = last = _pointwise(draft, [draft.new_tensor(shape)], shape)
    for extent in draft.any_extent(), width:
        last = _matmul(draft, last, draft.new_tensor((draft.shapes[last][1], extent)))
    _pointwise(draft, [skipped, last], (height, width))


def _reshape(draft: Draft) -> None:
    """An input with as many elements as the output, which is not chained for all that."""
    height, width = draft.extents[:2]
    made = _pointwise(draft, [draft.new_tensor((height, width))], (height, width))
    _pointwise(draft, [made], draft.dice.pick(((width, height), (1, width * height))))


def _matmul(draft: Draft, lhs: int, rhs: int) -> int:
    output = draft.new_tensor((draft.shapes[lhs][0], draft.shapes[rhs][1]))
    draft.add(OpType.MATMUL, [lhs, rhs], [output])
    return output


def _pointwise(draft: Draft, inputs: list[int], shape: Shape) -> int:
    output = draft.new_tensor(shape)
    draft.add(OpType.POINTWISE, inputs, [output])
    return output
