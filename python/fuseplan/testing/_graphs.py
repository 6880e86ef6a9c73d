"""Small random graphs: by chance alone, or around a pattern that tests a rule."""

from collections.abc import Callable
from dataclasses import replace

from fuseplan._core.contest import Graph, HardwareSpec, Operation, OpType, Tensor
from fuseplan._core.dice import Dice

Shape = tuple[int, int]
"""Height and width."""

_MOTIF_EXTENT = 7


def random_graph(dice: Dice, max_ops: int, max_extent: int) -> Graph:
    draft = Draft(dice, max_extent)
    for _ in range(dice.between(1, max_ops)):
        draft.add_any()
    return draft.finished()


def renumbered(graph: Graph, op_ids: list[int], tensor_ids: list[int]) -> Graph:
    """The same graph, in which op `i` has become `op_ids[i]`, and likewise each tensor."""
    tensors = [Tensor(tensor_ids[t.id], t.width, t.height) for t in graph.tensors]
    ops = [
        Operation(
            op_ids[op.id],
            op.op_type,
            tuple(tensor_ids[t] for t in op.input_tensor_ids),
            tuple(tensor_ids[t] for t in op.output_tensor_ids),
            op.base_cost,
        )
        for op in graph.operations
    ]
    return Graph(tensors, ops, graph.hardware)


def _random_hardware(dice: Dice, max_extent: int) -> HardwareSpec:
    # Ample as a rule, yet small enough for an evaluator that counts in 32 bits.
    ample = max(1_000_000, 1000 * max_extent**2)
    capacity = dice.between(1, 4 * max_extent**2) if dice.one_in(8) else ample
    native = tuple(dice.between(1, max_extent) for _ in range(dice.pick((2, 3))))
    return HardwareSpec(capacity, dice.pick((1, 2, 3, 10, 0.5)), native)


class Draft:
    """A graph that grows an op at a time, each reading earlier tensors where it can."""

    def __init__(self, dice: Dice, max_extent: int) -> None:
        self.dice = dice
        self.max_extent = max_extent
        # With few extents to choose from, shapes often match and ops can share tensors.
        self.extents = [dice.between(1, max_extent) for _ in range(dice.between(1, 4))]
        self.shapes: list[Shape] = []
        self.ops: list[Operation] = []

    def finished(self, native: tuple[int, ...] | None = None) -> Graph:
        dice = self.dice
        if dice.one_in(10):
            self.new_tensor(self.any_shape())  # which no op touches

        tensors = [Tensor(t, width, height) for t, (height, width) in enumerate(self.shapes)]
        hardware = _random_hardware(dice, self.max_extent)
        if native:
            hardware = replace(hardware, native_granularity=native)
        graph = Graph(tensors, self.ops, hardware)
        if dice.one_in(3):
            op_ids = dice.shuffled(range(len(self.ops)))
            return renumbered(graph, op_ids, dice.shuffled(range(len(tensors))))
        return graph

    def any_extent(self) -> int:
        return self.dice.pick(self.extents)

    def any_shape(self) -> Shape:
        return self.any_extent(), self.any_extent()

    def new_tensor(self, shape: Shape) -> int:
        self.shapes.append(shape)
        return len(self.shapes) - 1

    def input(self, fits: Callable[[Shape], bool], new_shape: Callable[[], Shape]) -> int:
        """An earlier tensor that fits, the latest most often, or else a new graph input."""
        earlier = [t for t, shape in enumerate(self.shapes) if fits(shape)]
        if not earlier or self.dice.one_in(5):
            return self.new_tensor(new_shape())
        return self.dice.pick(earlier) if self.dice.one_in(2) else earlier[-1]

    def any_input(self) -> int:
        return self.input(lambda _: True, self.any_shape)

    def add_any(self) -> None:
        if self.dice.one_in(2):
            self.add_matmul()
        else:
            self.add_pointwise()

    def add_matmul(self) -> None:
        if self.dice.one_in(2):
            rhs = self.any_input()
            depth = self.shapes[rhs][0]
            lhs = self.input(lambda shape: shape[1] == depth, lambda: (self.any_extent(), depth))
        else:
            lhs = self.any_input()
            depth = self.shapes[lhs][1]
            rhs = self.input(lambda shape: shape[0] == depth, lambda: (depth, self.any_extent()))
        self.matmul(lhs, rhs)

    def add_pointwise(self) -> None:
        inputs = [] if self.dice.one_in(16) else [self.any_input()]
        reshapes = not inputs or self.dice.one_in(4)
        height, width = own = self.any_shape() if reshapes else self.shapes[inputs[0]]
        broadcasts = [(1, width), (height, 1), (1, 1)]
        for _ in range(self.dice.pick((0, 0, 1, 1, 2)) if inputs else 0):
            if self.dice.one_in(2):
                inputs.append(self.input(lambda _: True, lambda: self.dice.pick(broadcasts)))
            else:
                inputs.append(self.input(lambda shape: shape == own, lambda: own))
        outputs = [self.new_tensor(own) for _ in range(self.dice.pick((1, 1, 1, 1, 2, 3)))]
        self.add(OpType.POINTWISE, inputs, outputs)

    def matmul(self, lhs: int, rhs: int) -> int:
        output = self.new_tensor((self.shapes[lhs][0], self.shapes[rhs][1]))
        self.add(OpType.MATMUL, [lhs, rhs], [output])
        return output

    def pointwise(self, inputs: list[int], shape: Shape) -> int:
        output = self.new_tensor(shape)
        self.add(OpType.POINTWISE, inputs, [output])
        return output

    def add(self, op_type: OpType, inputs: list[int], outputs: list[int]) -> None:
        # Near the time that a tile takes to move, so that some steps wait on each.
        cost = self.dice.between(0, 4 * self.max_extent) * self.dice.pick((1, 0.25, 5))
        self.ops.append(Operation(len(self.ops), op_type, tuple(inputs), tuple(outputs), cost))


def motif_graph(dice: Dice) -> Graph:
    """Built around a pattern that chance alone seldom makes."""
    draft = Draft(dice, _MOTIF_EXTENT)
    draft.extents = dice.shuffled(range(2, _MOTIF_EXTENT + 1))[:4]
    motif = dice.pick((_sum_of_products, _crossed_sinks, _skip_connection, _reshape))
    motif(draft)
    if dice.one_in(3):
        draft.add_any()
    # A small array forces many tiles. A large one leaves room to keep the prologue rule.
    if motif is _crossed_sinks:
        return draft.finished((2, 2))
    w, h = (dice.pick((2, 3, _MOTIF_EXTENT, _MOTIF_EXTENT)) for _ in range(2))
    return draft.finished((w, h) if w == _MOTIF_EXTENT else (w, h, _MOTIF_EXTENT))


def _sum_of_products(draft: Draft) -> None:
    """MatMuls of different depth, with prologues, and an epilogue that needs both accumulators."""
    dice = draft.dice
    height, width = shape = draft.any_shape()

    def operand(shape: Shape) -> int:
        tensor = draft.new_tensor(shape)
        return draft.pointwise([tensor], shape) if dice.one_in(4) else tensor

    terms = [
        draft.matmul(operand((height, depth)), operand((depth, width)))
        for depth in draft.extents[:2]
    ]
    if dice.one_in(2):
        terms.append(draft.new_tensor(dice.pick((shape, (1, width), (height, 1)))))
    draft.pointwise(terms, shape)


def _crossed_sinks(draft: Draft) -> None:
    """A tall sink and a wide one, which leave a corner of the grid empty."""
    dice = draft.dice
    short, long, depth = dice.between(3, 4), dice.between(5, _MOTIF_EXTENT), dice.between(1, 2)
    shared = draft.new_tensor((depth, short))
    draft.matmul(draft.new_tensor((long, depth)), shared)
    draft.pointwise([shared, draft.new_tensor((short, 1))], (short, long))
    if dice.one_in(2):
        draft.pointwise([shared], (long, short))


def _skip_connection(draft: Draft) -> None:
    """A tensor that is read at once, and again after other work."""
    height, width = shape = draft.any_shape()
    skipped = last = draft.pointwise([draft.new_tensor(shape)], shape)
    for extent in draft.any_extent(), width:
        last = draft.matmul(last, draft.new_tensor((draft.shapes[last][1], extent)))
    draft.pointwise([skipped, last], (height, width))


def _reshape(draft: Draft) -> None:
    """An input with as many elements as the output, which is not chained for all that."""
    height, width = draft.extents[:2]
    made = draft.pointwise([draft.new_tensor((height, width))], (height, width))
    draft.pointwise([made], draft.dice.pick(((width, height), (1, width * height))))
