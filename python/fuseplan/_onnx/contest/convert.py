"""From an ONNX model to a graph, node by node."""

import contextlib
from collections.abc import Container, Iterator, Mapping, Sequence

import onnx

from fuseplan._core.contest import Graph, Operation, OpType, Tensor
from fuseplan._core.contest.trim import keep_ops
from fuseplan._core.errors import ProblemError
from fuseplan._core.files import StrPath
from fuseplan._onnx import reader
from fuseplan._onnx.contest import treatments, views
from fuseplan._onnx.contest.forecast import check_ahead
from fuseplan._onnx.contest.lowering import Lowering
from fuseplan._onnx.contest.node import RuleNode, value_of
from fuseplan._onnx.contest.result import OnnxImport
from fuseplan._onnx.contest.rules import RULES
from fuseplan._onnx.contest.views import SlowData, Value
from fuseplan._onnx.reader.layers import layers
from fuseplan._onnx.reader.network import data_inputs
from fuseplan._onnx.reader.treatments import Treatment


def convert(
    source: StrPath | onnx.ModelProto, dims: Mapping[str, int], lower: Lowering
) -> OnnxImport:
    network = reader.read(source, dims, lambda node: node.op_type in RULES)
    facts, nodes = network.facts, network.computed(data_inputs)
    check_ahead(lower, nodes)
    outputs = {name for name in network.outputs if facts[name].size}
    wanted = outputs.union(*map(data_inputs, nodes))
    values = {
        name: views.from_source(SlowData(name, False), facts[name].shape) for name in network.inputs
    }

    def stored(name: str) -> Sequence[Tensor]:
        return lower.settled(value_of(name, facts, values)).pieces if name in outputs else ()

    node_layers = layers(network)
    treated: dict[reader.Node, Treatment] = {}
    results: list[Tensor] = []
    made: set[int] = set()
    for node in nodes:
        if not any(facts[name].size for name in node.outputs if name in wanted):
            continue
        layer, lower.name = node_layers[node.number], node.name
        with node.blame(), lower.builder.layer(layer) if layer else contextlib.nullcontext():
            treated[node] = _apply_rule(lower, RuleNode(node, values, wanted), values)
            for name in filter(wanted.__contains__, node.outputs):
                made.update(x.id for x in values[name].pieces)
                results += stored(name)
    for name in filter(set(network.inputs).__contains__, network.outputs):
        lower.name = name
        results += stored(name)
    if not results:
        raise ProblemError("there is nothing to schedule: every output is constant or empty")

    lower.builder.output(*results)
    whole = lower.builder.build()
    # The builder's own copies of outputs come last.
    copies = whole.operations[lower.builder.op_count :]
    needed = {x.id for x in results}.union(*(op.output_tensor_ids for op in copies))
    kept = list(_live_ops(whole, needed, made, lower.copy_ops))[::-1]
    return OnnxImport(
        keep_ops(whole, kept, needed),
        lower.builder.profile,
        **treatments.tallies(network, treated),
        layout_ops=sum(op.id in lower.copy_ops for op in kept),
    )


def _apply_rule(lower: Lowering, node: RuleNode, values: dict[str, Value]) -> Treatment:
    made = RULES[node.op_type][0](lower, node)
    given = dict(zip(node.outputs, [made] if isinstance(made, Value) else made, strict=False))
    for name in (name for at, name in enumerate(node.outputs) if node.wants(at)):
        shape, value = node.facts[name].shape, given[name]
        if value.shape != shape and {*value.shape, *shape} != {1}:
            raise ProblemError(
                f"its inputs give {name!r} the shape {list(value.shape)}, not {list(shape)}"
            )
        # A scalar may have met a vector of one that stood for a scalar.
        values[name] = value if value.shape == shape else lower.reshape(value, shape)
    return node.treatment


def _live_ops(
    graph: Graph, needed: set[int], made: Container[int], copies: Container[int]
) -> Iterator[Operation]:
    """The ops to keep, last first. Adds what they read and store to `needed`.

    A runtime does all of a node's work, even if only a slice of it is read or if its reader's
    rule does without it. So the op behind each tensor that a node `made` stays, unless it only
    `copies`, and so does every MatMul.
    """
    for op in reversed(graph.operations):
        first = op.output_tensor_ids[0]
        if op.op_type is OpType.MATMUL or (first in made and op.id not in copies):
            needed.add(first)
        if not needed.isdisjoint(op.output_tensor_ids):
            needed.update(op.input_tensor_ids)
            yield op
