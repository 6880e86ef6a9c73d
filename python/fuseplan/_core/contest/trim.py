"""Makes a graph of some of another's ops."""

from collections.abc import Container, Iterable

from fuseplan._core.contest import Graph, Operation, Tensor


def keep_ops(
    graph: Graph, operations: Iterable[Operation], needed: Container[int] | None = None
) -> Graph:
    """The graph of `operations`, with only the outputs that are in `needed`."""
    tensors, kept = by_first_use(graph, operations, needed)
    return Graph(tensors.values(), kept, graph.hardware)


def by_first_use(
    graph: Graph, operations: Iterable[Operation], needed: Container[int] | None = None
) -> tuple[dict[int, Tensor], list[Operation]]:
    """The tensors, under their old ids, and the ops, both renumbered."""
    tensors: dict[int, Tensor] = {}

    def renumbered(old: int) -> int:
        if old not in tensors:
            x = graph.get_tensor(old)
            tensors[old] = Tensor(len(tensors), x.width, x.height, name=x.name, layer=x.layer)
        return tensors[old].id

    kept = [
        Operation(
            at,
            op.op_type,
            tuple(renumbered(t) for t in op.input_tensor_ids),
            tuple(renumbered(t) for t in op.output_tensor_ids if needed is None or t in needed),
            op.base_cost,
            op.name,
            op.layer,
        )
        for at, op in enumerate(operations)
    ]
    return tensors, kept
