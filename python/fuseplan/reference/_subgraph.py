"""What follows from a graph's op list, and from one entry of a schedule on it.

Both are worked out here, so that Rust's tables can be checked.
"""

import heapq
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from fuseplan._core.contest.graph import Graph
from fuseplan._core.contest.records import Action, Operation, OpType, Traversal

Tile = tuple[int, int]
"""A row and a column of the grid."""


def ceil_div(total: int, run: int) -> int:
    return -(-total // run)


@dataclass(frozen=True)
class DerivedGraph:
    """Each field means what the `Graph` attribute of the same name means."""

    tensor_producer: dict[int, int]
    tensor_consumers: dict[int, tuple[int, ...]]
    graph_input_tensor_ids: set[int]
    graph_output_tensor_ids: set[int]
    op_predecessors: dict[int, set[int]]
    op_successors: dict[int, set[int]]
    topological_order: tuple[int, ...]


def derive(graph: Graph) -> DerivedGraph:
    producer = {tensor: op.id for op in graph.operations for tensor in op.output_tensor_ids}
    consumers: dict[int, list[int]] = {tensor.id: [] for tensor in graph.tensors}
    predecessors: dict[int, set[int]] = {op.id: set() for op in graph.operations}
    successors: dict[int, set[int]] = {op.id: set() for op in graph.operations}
    for op in graph.operations:
        for tensor in set(op.input_tensor_ids):
            consumers[tensor].append(op.id)
            if tensor in producer:
                predecessors[op.id].add(producer[tensor])
                successors[producer[tensor]].add(op.id)
    consumed = {tensor for tensor, ops in consumers.items() if ops}
    return DerivedGraph(
        tensor_producer=producer,
        tensor_consumers={tensor: tuple(ops) for tensor, ops in consumers.items()},
        graph_input_tensor_ids=consumed - producer.keys(),
        graph_output_tensor_ids=producer.keys() - consumed,
        op_predecessors=predecessors,
        op_successors=successors,
        topological_order=_lowest_ready_first(predecessors, successors),
    )


def _lowest_ready_first(
    predecessors: dict[int, set[int]], successors: dict[int, set[int]]
) -> tuple[int, ...]:
    waiting = {op: len(before) for op, before in predecessors.items()}
    ready = sorted(op for op, count in waiting.items() if count == 0)
    order = []
    while ready:
        op = heapq.heappop(ready)
        order.append(op)
        for successor in successors[op]:
            waiting[successor] -= 1
            if waiting[successor] == 0:
                heapq.heappush(ready, successor)
    return tuple(order)


class TiledAction:
    """The roles of an entry's tensors, its grid, and the ops on each tile.

    The op ids must exist. Whatever mentions tiles also needs a positive `w`, `h` and `k`.
    """

    def __init__(self, graph: Graph, action: Action, resident: Iterable[int] = ()) -> None:
        self.hardware = graph.hardware
        native = self.hardware.native_granularity
        self.native_w, self.native_h = native[0], native[1]
        self.native_k = native[2] if len(native) > 2 else native[0]
        self.w, self.h, self.k = action.config.w, action.config.h, action.config.k
        self.order = action.traversal_order

        self.ops = {op: graph.get_op(op) for op in action.operation_ids}
        self.producer = {t: op for op in self.ops.values() for t in op.output_tensor_ids}
        consumed = {t for op in self.ops.values() for t in op.input_tensor_ids}
        self.tensors = {t: graph.get_tensor(t) for t in consumed | self.producer.keys()}
        self.boundary_inputs = consumed - self.producer.keys()
        self.sinks = self.producer.keys() - consumed
        self.retained = set(action.tensors_to_retain)
        self.stored = self.sinks - self.retained
        self.resident = {t: graph.get_tensor(t) for t in resident}

        self.depth = {
            op.id: self.tensors[op.input_tensor_ids[0]].width
            for op in self.ops.values()
            if op.op_type is OpType.MATMUL
        }
        """`K` of each MatMul, by op id."""

    def shape(self, tensor: int) -> tuple[int, int]:
        return self.tensors[tensor].height, self.tensors[tensor].width

    def output_shape(self, op: Operation) -> tuple[int, int]:
        return self.shape(op.output_tensor_ids[0])

    def grid(self) -> tuple[int, int]:
        """The numbers of rows and of columns."""
        return (
            max(ceil_div(self.tensors[sink].height, self.h) for sink in self.sinks),
            max(ceil_div(self.tensors[sink].width, self.w) for sink in self.sinks),
        )

    def tiles(self) -> Iterator[Tile]:
        """Every tile, in the order of the visits."""
        rows, columns = self.grid()
        if self.order is Traversal.ROW_SNAKE:
            return ((i, j) for i in range(rows) for j in _there_and_back(columns, lap=i))
        if self.order is Traversal.COLUMN_SNAKE:
            return ((i, j) for j in range(columns) for i in _there_and_back(rows, lap=j))
        numbers = self.explicit_order() or range(rows * columns)
        return (divmod(number, columns) for number in numbers)

    def explicit_order(self) -> list[int]:
        """The listed tile numbers: none for a named order."""
        return [] if self.order is None or isinstance(self.order, Traversal) else list(self.order)

    def live_sinks(self, tile: Tile) -> list[int]:
        i, j = tile
        return [
            sink
            for sink in self.sinks
            if i * self.h < self.tensors[sink].height and j * self.w < self.tensors[sink].width
        ]

    def is_chained(self, op: Operation, tensor: int) -> bool:
        """Whether `tensor`, an input of the tile op `op`, is made on the same tile."""
        return (
            op.op_type is OpType.POINTWISE
            and tensor in self.producer
            and self.shape(tensor) == self.output_shape(op)
        )

    def tile_ops(self, tile: Tile) -> list[Operation]:
        found: dict[int, Operation] = {}
        pending = self.live_sinks(tile)
        while pending:
            op = self.producer[pending.pop()]
            if op.id not in found:
                found[op.id] = op
                pending += (t for t in op.input_tensor_ids if self.is_chained(op, t))
        return list(found.values())

    def step_count(self, tile_ops: Iterable[Operation]) -> int:
        """How many steps a tile with these ops takes."""
        depths = (self.depth[op.id] for op in tile_ops if op.id in self.depth)
        return ceil_div(max(depths, default=1), self.k)


def _there_and_back(length: int, lap: int) -> Iterable[int]:
    return reversed(range(length)) if lap % 2 else range(length)
