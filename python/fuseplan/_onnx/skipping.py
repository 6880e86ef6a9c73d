"""What a chip need not load or store: masks among a model's constants, and caches in place."""

import contextlib
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence

from fuseplan._core.errors import ProblemError
from fuseplan._onnx import treatments
from fuseplan._onnx.facts import element_of
from fuseplan._onnx.graph import masks
from fuseplan._onnx.graph.arithmetic import MOST_COUNTED, position
from fuseplan._onnx.graph.terms import Array, Term
from fuseplan._onnx.node import RULES
from fuseplan._onnx.reader import Network, Node
from fuseplan._onnx.reader.network import data_inputs
from fuseplan._onnx.rules.indexing import regular
from fuseplan._onnx.tensors import Tensors

_MASKING = ("Add", "And", "Attention", "Min", "Mul", "Or", "Sub", "Sum", "Where")
_COMPARING = ("Greater", "GreaterOrEqual", "Less", "LessOrEqual")
_SCATTERS = ("Scatter", "ScatterElements", "ScatterND", "TensorScatter")
_PASSING = ("Cast", "Identity", "Transpose")
_LARGEST_MASK = 1 << 26
_MOST_STEPS = 64


def stored_masks(nodes: Sequence[Node], tensors: Tensors) -> Iterator[tuple[str, Term]]:
    """The masks among the constants of these nodes, and the ranges that they compare, as formulas.

    Other weights' data is not read.
    """
    network = tensors.network
    facts, makers = network.facts, {name: x for x in network.nodes for name in x.outputs}

    def values_of(name: str) -> Array | None:
        steps = [name]
        for step in steps:
            maker = makers.get(step) if facts[step].value is None else None
            is_product = maker and RULES.get(maker.op_type, ((), ()))[1] == treatments.CONTRACTION
            if is_product or facts[step].size > _LARGEST_MASK or len(steps) > _MOST_STEPS:
                return None
            steps += (x for x in (maker.inputs if maker else ()) if x and x not in steps)
        # Without its data, it stays a weight.
        with contextlib.suppress(ProblemError):
            return network.evaluate([name])[0] if facts[name].value is None else facts[name].value
        return None

    for name in _stored_before(nodes, _COMPARING):
        is_row = (
            facts[name].size in facts[name].shape and element_of(facts[name].element).is_integer
        )
        values = values_of(name) if is_row else None
        if (
            values is not None
            and abs(values).max() < MOST_COUNTED
            and (index := regular(values, 0))
        ):
            yield name, position(values.shape, index)
    for name in _stored_before(nodes, _MASKING):
        is_matrix = len(shape := facts[name].shape) > 1 and shape[-1] > 1
        values = (
            values_of(name) if is_matrix and element_of(facts[name].element).is_number else None
        )
        if values is not None and (mask := masks.stored_band(values, tensors[name])):
            yield name, mask


def _stored_before(nodes: Sequence[Node], op_types: Container[str]) -> list[str]:
    """The stored tensors that nodes of these types read, directly or through other constants."""
    names: dict[str, None] = {}
    for node in reversed(nodes):
        is_reader = node.op_type in op_types and (op_types is _COMPARING or not node.is_constant)
        if is_reader or not names.keys().isdisjoint(node.outputs):
            read = node.inputs[3:4] if node.op_type == "Attention" else node.inputs
            facts = ((name, node.facts[name]) for name in read if name)
            names |= {name: None for name, fact in facts if fact.constant and fact.size > 1}
    made = {name for node in nodes for name in node.outputs}
    return [name for name in names if name not in made]


def scatters_in_place(nodes: Sequence[Node], network: Network) -> set[Node]:
    """Those that turn an input, which nothing else reads, into an output.

    An assignment to fixed places that nothing goes on to read is taken for no cache.
    """
    if not (scatters := [x for x in nodes if x.op_type in _SCATTERS and not x.is_constant]):
        return set()
    makers = {name: node for node in nodes for name in node.outputs}
    readers: dict[str, list[Node]] = defaultdict(list)
    for node in nodes:
        for name in data_inputs(node):
            readers[name].append(node)

    def is_own_input(name: str) -> bool:
        while len(readers[name]) == 1 and name not in network.outputs:
            if name not in makers or makers[name].op_type not in _PASSING:
                return name in network.inputs
            name = makers[name].inputs[0]
        return False

    def makes_a_cache(node: Node) -> bool:
        names = [node.outputs[0]]
        for passed in names:
            names += (x.outputs[0] for x in readers[passed] if x.op_type in _PASSING)
        is_read = any(x.op_type not in _PASSING for name in names for x in readers[name])
        moves = node.op_type == "TensorScatter" or not node.fact(1).constant
        return (is_read or moves) and not {*names}.isdisjoint(network.outputs)

    return {x for x in scatters if is_own_input(x.inputs[0]) and makes_a_cache(x)}
