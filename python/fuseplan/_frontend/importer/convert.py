"""From an ONNX model to a graph, node by node."""

from __future__ import annotations

import contextlib
import math
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import onnx

from fuseplan._base import Graph, Operation, OpType, ProblemError, Tensor
from fuseplan._base.files import StrPath
from fuseplan._base.frozen import FrozenDict
from fuseplan._frontend.importer import treatments, views
from fuseplan._frontend.importer.facts import Facts
from fuseplan._frontend.importer.layers import layers
from fuseplan._frontend.importer.lowering import Lowering
from fuseplan._frontend.importer.model import input_shapes, read_model
from fuseplan._frontend.importer.node import Node, Treatment, value_of
from fuseplan._frontend.importer.rules import RULES
from fuseplan._frontend.importer.views import Source, Value
from fuseplan._frontend.movement import least_room
from fuseplan._frontend.onnx_import import OnnxImport, Tally
from fuseplan._frontend.trim import keep_ops

MAX_OPS = 1_000_000


def convert(
    source: StrPath | onnx.ModelProto, dims: Mapping[str, int], lower: Lowering
) -> OnnxImport:
    model = read_model(source)
    nodes, outputs = list(model.graph.node), [info.name for info in model.graph.output]
    inputs = input_shapes(model.graph, dims)
    folder = None if isinstance(source, onnx.ModelProto) else os.path.dirname(source)
    facts = Facts(model, inputs, folder)
    reached = _needed(nodes, outputs, lambda node: node.input)
    for at in reached:
        with _blamed(nodes, at):
            facts.learn(nodes[at])
    for name in outputs:
        if name not in facts:
            raise ProblemError(f"no node gives the output {name!r} a known shape")

    values = {
        name: views.from_source(Source(str(name) or "input", False), shape)
        for name, shape in inputs.items()
    }
    treated = [treatments.UNUSED] * len(nodes)
    for at in reached:
        if _is_constant(nodes[at], facts):
            treated[at] = treatments.CONSTANT
    weights = [*inputs, *(tensor.name for tensor in model.graph.initializer)]
    node_layers = layers(nodes, weights)
    origins: list[int] = []
    results: list[Tensor] = []
    for at in _needed(nodes, outputs, lambda node: _data_inputs(node, facts)):
        node, layer = nodes[at], node_layers[at]
        if _is_constant(node, facts):
            continue
        lower.name = str(node.name or f"{node.op_type}_{at}")
        with _blamed(nodes, at), lower.builder.layer(layer) if layer else contextlib.nullcontext():
            treated[at] = _apply_rule(lower, node, facts, values)
            for name in set(outputs).intersection(node.output):
                results += _stored(lower, name, facts, values)
            if lower.builder.op_count > MAX_OPS:
                raise ProblemError(f"the graph has grown past {MAX_OPS:,} ops, the limit")
        origins += [at] * (lower.builder.op_count - len(origins))
    for name in outputs:
        if name in inputs:
            lower.name = str(name)
            results += _stored(lower, name, facts, values)
    if not results:
        raise ProblemError("there is nothing to schedule: every output is constant or empty")

    lower.builder.output(*results)
    whole = lower.builder.build()
    # The builder's own copies of outputs come last.
    copies = whole.operations[lower.builder.op_count :]
    needed = {x.id for x in results}.union(*(op.output_tensor_ids for op in copies))
    kept = _live_ops(whole, needed)
    for op in kept:
        if op.id < len(origins):
            with _blamed(nodes, origins[op.id]):
                _check_fits(whole, op, needed)
    return OnnxImport(
        keep_ops(whole, kept, needed),
        lower.builder.profile,
        exact=_tally(nodes, treated, "exact"),
        approximated=_tally(nodes, treated, "approximated"),
        dropped=_tally(nodes, treated, "dropped"),
        layout_ops=sum(op.id in lower.copy_ops for op in kept),
    )


def _apply_rule(
    lower: Lowering, proto: onnx.NodeProto, facts: Facts, values: dict[str, Value]
) -> Treatment:
    if proto.op_type not in RULES:
        raise ProblemError("this op cannot be mapped to MatMul and Pointwise ops")
    apply, treatment = RULES[proto.op_type]
    node = Node(proto, facts, values, treatment)
    if 0 in node.shape:
        return treatments.UNUSED
    try:
        made = apply(lower, node)
    except ProblemError:
        raise
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        # Shape inference lets many a malformed node through.
        raise ProblemError(f"its inputs and attributes do not fit together ({error})") from error
    for name, value in zip(proto.output, [made] if isinstance(made, Value) else made, strict=False):
        if name in facts:
            if value.shape != facts[name].shape:
                raise ProblemError(
                    f"its inputs give {name!r} the shape {list(value.shape)}, "
                    f"not {list(facts[name].shape)}"
                )
            values[name] = value
    return node.treatment


def _stored(lower: Lowering, name: str, facts: Facts, values: dict[str, Value]) -> Sequence[Tensor]:
    empty = math.prod(facts[name].shape) == 0
    return () if empty else lower.settled(value_of(name, facts, values)).pieces


def _is_constant(node: onnx.NodeProto, facts: Facts) -> bool:
    return all(facts[name].constant for name in node.output if name in facts)


def _data_inputs(node: onnx.NodeProto, facts: Facts) -> Iterable[str]:
    """The inputs whose elements the graph would read."""
    looks_up = node.op_type.startswith("Gather") and facts[node.input[0]].constant
    return () if looks_up or _is_constant(node, facts) else node.input


def _needed(
    nodes: Sequence[onnx.NodeProto],
    outputs: Iterable[str],
    inputs_of: Callable[[onnx.NodeProto], Iterable[str]],
) -> list[int]:
    """The positions, in order, of the nodes that the outputs depend on."""
    wanted, found = set(outputs), []
    for at in reversed(range(len(nodes))):
        if not wanted.isdisjoint(nodes[at].output):
            wanted.update(filter(None, inputs_of(nodes[at])))
            found.append(at)
    return found[::-1]


def _live_ops(graph: Graph, needed: set[int]) -> list[Operation]:
    """The ops that `needed` depends on. Adds what they read to it."""
    live = []
    for op in reversed(graph.operations):
        if not needed.isdisjoint(op.output_tensor_ids):
            needed.update(op.input_tensor_ids)
            live.append(op)
    return live[::-1]


def _check_fits(graph: Graph, op: Operation, needed: set[int]) -> None:
    def shape(tensor: int) -> tuple[int, int]:
        return graph.tensors[tensor].height, graph.tensors[tensor].width

    inputs, outputs = set(op.input_tensor_ids), needed.intersection(op.output_tensor_ids)
    if op.op_type is OpType.MATMUL:
        room = 3
    else:
        room = least_room(map(shape, inputs), shape(op.output_tensor_ids[0]), len(outputs))
    if room > graph.hardware.fast_memory_capacity:
        raise ProblemError(
            f"even its smallest tile needs room for {room:,} elements, and the scratchpad holds "
            f"{graph.hardware.fast_memory_capacity:,}; use a larger one, or smaller dimensions"
        )


@contextlib.contextmanager
def _blamed(nodes: Sequence[onnx.NodeProto], at: int) -> Iterator[None]:
    """Puts the node's name in front of an error."""
    try:
        yield
    except ProblemError as error:
        node = nodes[at]
        name = repr(node.name) if node.name else f"number {at}, which makes {list(node.output)}"
        raise ProblemError(f"node {name} ({node.op_type}): {error}") from error.__cause__


def _tally(nodes: Sequence[onnx.NodeProto], treated: Sequence[Treatment], kind: str) -> Tally:
    counts: dict[str, Counter[str]] = {}
    for node, (its_kind, how) in zip(nodes, treated, strict=True):
        if its_kind == kind:
            counts.setdefault(how, Counter())[str(node.op_type)] += 1
    return FrozenDict((how, FrozenDict(found.most_common())) for how, found in counts.items())
