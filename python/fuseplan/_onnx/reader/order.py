"""Sorts nodes. ONNX asks that of a file, but runtimes do not, and converters forget."""

from collections.abc import Iterator, Sequence

from onnx import GraphProto, NodeProto


def in_order(nodes: Sequence[NodeProto]) -> Iterator[NodeProto]:
    """Each node after those that it reads, except in a cycle. A sorted list stays as it is."""
    # Slicing a protobuf list is much quicker than iterating over it.
    nodes = nodes[:]
    makers = {name: at for at in reversed(range(len(nodes))) for name in nodes[at].output[:]}
    makers.pop("", None)
    pending = [(at, False) for at in reversed(range(len(nodes)))]
    seen = set()
    while pending:
        at, is_ready = pending.pop()
        if is_ready:
            yield nodes[at]
        elif at not in seen:
            seen.add(at)
            pending.append((at, True))
            pending += [(makers[name], False) for name in _reads(nodes[at]) if name in makers]


def _reads(node: NodeProto) -> list[str]:
    names: list[str] = node.input[:]
    if node.op_type == "If":
        names += (name for branch in node.attribute for name in _outer_names(branch.g))
    return names


def _outer_names(graph: GraphProto) -> list[str]:
    own = {each.name for each in (*graph.input, *graph.initializer)}
    own.update(name for node in graph.node for name in node.output)
    read = [name for node in graph.node for name in _reads(node)]
    return [name for name in (*read, *(info.name for info in graph.output)) if name not in own]
