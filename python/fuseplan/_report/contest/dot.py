"""Graphs and schedules in Graphviz's DOT language."""

from collections.abc import Iterator

from fuseplan._core.contest import Graph, OpType, ScheduleLike, TensorRole, native_graph
from fuseplan._core.wording import by, percent, shown
from fuseplan._report.contest.drawing import wires
from fuseplan._report.contest.explanation import explain

_LONGEST_NAME = 200
_SHAPES = {OpType.MATMUL: "box", OpType.POINTWISE: "ellipse"}
_FILLS = {"compute": '"#e6effd"', "memory": '"#fdeedd"'}
_EDGES = {
    TensorRole.EPHEMERAL: ", style=dashed",
    TensorRole.RESIDENT: ', color="#15803d", penwidth=2',
}


def to_dot(graph: Graph, schedule: ScheduleLike | None = None) -> str:
    """The graph for Graphviz: ops are nodes and tensors are edges.

    With a schedule, which must be legal, each subgraph is a cluster and a recomputed op appears in
    each of its own. Ephemeral tensors are dashed, and retained ones green.
    """
    native_graph(graph)
    ends = sorted(graph.graph_input_tensor_ids | graph.graph_output_tensor_ids)
    lines = [
        'graph [fontname="Helvetica", labeljust=l, newrank=true]',
        'node [fontname="Helvetica", fontsize=11, style=filled, fillcolor=white]',
        'edge [fontname="Helvetica", fontsize=9]',
        *(f't{id} [shape=plaintext, style="", label={_tensor(graph, id)}]' for id in ends),
        *(_unscheduled(graph) if schedule is None else _scheduled(graph, schedule)),
    ]
    return "digraph fuseplan {\n" + "".join(f"  {line}\n" for line in lines) + "}\n"


def _unscheduled(graph: Graph) -> Iterator[str]:
    producers = graph.tensor_producer
    for op in graph.operations:
        yield f"op{op.id} [shape={_SHAPES[op.op_type]}, label={_label(op.name or f'op {op.id}')}]"
        for id in dict.fromkeys(op.input_tensor_ids):
            if id in producers:
                yield f"op{producers[id]} -> op{op.id} [label={_tensor(graph, id)}]"
            else:
                yield f"t{id} -> op{op.id}"
    yield from (f"op{producers[id]} -> t{id}" for id in sorted(graph.graph_output_tensor_ids))


def _scheduled(graph: Graph, schedule: ScheduleLike) -> Iterator[str]:
    explanation = explain(graph, schedule)
    for subgraph in explanation.subgraphs:
        index, config = subgraph.index, subgraph.config
        label = _label(
            f"subgraph {index} at [{config.w}, {config.h}, {config.k}]",
            f"{percent(subgraph.latency, explanation.total_latency)} of the time, "
            f"{subgraph.bound}-bound",
        )
        yield f"subgraph cluster_{index} {{"
        yield f"  graph [label={label}, fontsize=10, style=filled, color={_FILLS[subgraph.bound]}]"
        for op in subgraph.ops:
            yield f"  s{index}_op{op.id} [shape={_SHAPES[op.op_type]}, label={_label(op.name)}]"
        yield "}"
        results = {t.id for t in subgraph.tensors if t.moved} & graph.graph_output_tensor_ids
        for op in subgraph.ops:
            yield from (f"s{index}_op{op.id} -> t{id}" for id in op.outputs if id in results)
    for tensor, source, (index, reader) in wires(explanation.subgraphs):
        if source is None:
            yield f"t{tensor.id} -> s{index}_op{reader}"
        else:
            look = f"label={_label(tensor.name, by(tensor.shape))}{_EDGES.get(tensor.role, '')}"
            yield f"s{source[0]}_op{source[1]} -> s{index}_op{reader} [{look}]"


def _tensor(graph: Graph, id: int) -> str:
    tensor = graph.get_tensor(id)
    return _label(tensor.name or f"T{id}", by((tensor.height, tensor.width)))


def _label(*lines: str) -> str:
    """Graphviz reads backslashes and HTML entities even inside quotes."""
    escaped = (
        shown(line, _LONGEST_NAME).replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")
        for line in lines
    )
    return '"' + "\\n".join(escaped) + '"'
