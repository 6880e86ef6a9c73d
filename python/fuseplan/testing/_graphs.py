"""Small random graphs."""

from collections.abc import Callable
from dataclasses import replace

from fuseplan._core.contest import Graph, HardwareSpec, Operation, OpType, Tensor
from fuseplan._core.dice import Dice

Shape = tuple[int, int]
"""Height and width."""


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
        output = self.new_tensor((self.shapes[lhs][0], self.shapes[rhs][1]))
        self.add(OpType.MATMUL, [lhs, rhs], [output])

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

    def add(self, op_type: OpType, inputs: list[int], outputs: list[int]) -> None:
        # Near the time that a tile takes to move, so that some steps wait on each.
        cost = self.dice.between(0, 4 * self.max_extent) * self.dice.pick((1, 0.25, 5))
        self.ops.append(Operation(len(self.ops), op_type, tuple(inputs), tuple(outputs), cost))
