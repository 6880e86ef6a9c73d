"""What follows from a graph's op list, worked out here so that Rust's tables can be checked."""

import heapq
from dataclasses import dataclass

from fuseplan._core.contest.graph import Graph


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
