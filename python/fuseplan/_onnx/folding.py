"""Decides which of a model's constants are stored, and which nodes make the others on the chip.

A compiler works out ahead of time whatever needs no input. That must not make the weights larger
than the file has them, as it would for a weight that two layers share, one that is broadcast, or
codes that are widened to floats. So of the tensors between the file and the nodes that read them,
those are stored that have the fewest bits in all, and of equal choices the latest. That is a
minimum cut, and it needs no weight's values:

    w (uint32) → shift → mask → reshape → cast → scale → MatMul
                                        ↑ stored, at the 4 bits that the mask leaves
"""

import contextlib
import functools
import math
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, pairwise

from onnx import TensorProto

from fuseplan._onnx import treatments
from fuseplan._onnx.facts import Fact, element_of
from fuseplan._onnx.graph import views
from fuseplan._onnx.graph.indices import Shape
from fuseplan._onnx.graph.terms import Concat, Map, Number, Pad, Product, Reduce, Softmax, Term
from fuseplan._onnx.node import RULES, Operator
from fuseplan._onnx.reader import Network, Node
from fuseplan._onnx.reader.network import data_inputs, needed
from fuseplan._onnx.reader.node import MALFORMED
from fuseplan._onnx.rules.indexing import CODEBOOKS
from fuseplan._onnx.tensors import Tensors

# A product of constants is no part of the model's multiply-accumulates, so it never runs.
_PRODUCTS = (treatments.ATTENTION, treatments.CONTRACTION)
_STEERED = (treatments.REDUCTION, treatments.VIEW)
_SIZES = TensorProto.INT64
_SELECTING = ("Gather", "Slice")
_REARRANGING = ("Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze")
_NARROWING = ("Add", "BitShift", "BitwiseAnd", "Div", "Mod", "Sub")
# The chip is not known yet. Just over 16, so that codes of 16 bits stay codes.
_FLOAT_BITS = 17

_Span = tuple[int, int]
"""The least value that an integer tensor can have, and the greatest."""


class Folding:
    """`nodes` run on the chip, in order. `code_bits` has the true widths of constant integers.

    `distinct` has, for each product of constants that repeats itself, the shape that is stored.
    """

    def __init__(self, network: Network) -> None:
        facts, varying = network.facts, {node for node in network.nodes if not node.is_constant}
        live = needed([x for x in network.nodes if x in varying], network.outputs, data_inputs)
        read = [name for node in live for name in _constants_of(node)]
        read += [name for name in network.outputs if _is_weight(facts[name])]
        able = [node for node in network.nodes if node not in varying and _can_run(node)]
        able = needed(able, read, _constants_of)

        spans: dict[str, _Span] = {}
        for node in able:
            if span := _span(node, spans):
                spans |= dict.fromkeys(node.outputs, span)
        self.code_bits = {x: max((b - a).bit_length(), 1) for x, (a, b) in spans.items()}

        made_from = {x: _constants_of(node) for node in able for x in node.outputs if x in facts}
        self.distinct = _distinct_shapes(network)
        sizes: dict[str, float] = {}
        for name in chain(read, made_from, *made_from.values()):
            width = self.code_bits.get(name) or element_of(facts[name].element).bits
            shape = self.distinct.get(name, facts[name].shape)
            sizes[name] = math.prod(shape) * (width or _FLOAT_BITS)
        sizes |= dict.fromkeys(_shared_selections(able, read), math.inf)
        unstored = _beyond_least_cut(read, made_from, sizes)
        running = [node for node in able if not unstored.isdisjoint(node.outputs)]
        chosen = {*needed(running, read, _constants_of), *live}
        self.nodes = [node for node in network.nodes if node in chosen]


def _is_weight(fact: Fact) -> bool:
    """A scalar is a number in an einsum."""
    return fact.constant and fact.size > 1


def _constants_of(node: Node) -> list[str]:
    """The weights that a node reads, without the shapes, axes and picks that only steer it."""
    facts, names = node.facts, data_inputs(node)
    if node.op_type in RULES and RULES[node.op_type][1] in _STEERED and node.op_type != "Concat":
        first = int(node.op_type != "ConstantOfShape")
        names = [*names[:first], *(x for x in names[first:] if facts[x].element != _SIZES)]
    elif node.op_type == "Gather" and node.is_constant and node.fact(0).shape not in CODEBOOKS:
        names = names[:1]
    return [name for name in names if _is_weight(facts[name])]


def _can_run(node: Node) -> bool:
    return node.op_type in RULES and RULES[node.op_type][1] not in _PRODUCTS


def _distinct_shapes(network: Network) -> dict[str, Shape]:
    """Learned queries that are expanded to a batch and then projected are the same in each row."""
    facts, nodes = network.facts, [x for x in network.nodes if x.is_constant and x.op_type in RULES]
    products = {name for node in nodes if not _can_run(node) for name in node.outputs}
    nodes = needed(nodes, products, _constants_of)
    if not any(node.op_type in ("ConstantOfShape", "Expand", "Tile") for node in nodes):
        return {}

    @functools.cache
    def varying(x: Term) -> set[int]:
        core, axes = views.beneath(x), None
        if isinstance(core, Concat | Map | Number | Pad | Reduce | Softmax):
            axes = {at for y in core.inputs for at in varying(y)}
            axes |= {at for y in core.inputs for at, n in enumerate(y.shape) if n != core.shape[at]}
        elif isinstance(core, Product):
            read = {None, *map(str, varying(core.left) | varying(core.right))}
            axes = {at for at, index in enumerate(core.writes) if index.rank in read}
        return views.varying_axes(x, axes)

    values, found = Tensors(network, {}, {}), {}
    for node in nodes:
        # What is not understood here is taken to vary along every axis.
        with contextlib.suppress(*MALFORMED, RecursionError):
            for name, value in (seen := Operator(node, values)).results().items():
                fact = facts.get(name)
                if fact and fact.size > 1 and seen.treatment != treatments.OPAQUE:
                    values[name] = views.reshape(value, fact.shape)
                    axes = varying(values[name])
                    shape = tuple(n if at in axes else 1 for at, n in enumerate(fact.shape))
                    if name in products and shape != fact.shape:
                        found[name] = shape
    return found


def _shared_selections(nodes: Sequence[Node], read: Iterable[str]) -> set[str]:
    """Parts of a weight that has other readers. Stored apart, they might hold an element twice."""
    readers = Counter([*read, *(name for node in nodes for name in node.inputs)])
    found = set()
    for node in nodes:
        selects = node.op_type in _SELECTING and readers[node.inputs[0]] > 1
        if selects or (node.op_type in (*_SELECTING, *_REARRANGING) and node.inputs[0] in found):
            found.add(node.outputs[0])
    return found


def _span(node: Node, spans: Mapping[str, _Span]) -> _Span | None:
    """Of a node's results, if that is less than their type allows.

    It rests on the values of masks, shifts and divisors, and never on those of the weights.
    """

    def limits(name: str) -> _Span | None:
        element = element_of(node.facts[name].element)
        return spans.get(name) or (element.limits if element.is_integer else None)

    op, whole = node.op_type, limits(next(filter(node.facts.get, node.outputs)))
    if not whole:
        return None
    names, found = list(node.inputs), None
    if op in ("Add", "BitwiseAnd"):
        names.sort(key=lambda name: -node.facts[name].size)
    if not (first := limits(names[0])):
        return None
    if op in ("Cast", "CastLike", "Expand", "Split", "Tile", *_SELECTING, *_REARRANGING):
        found = first
    elif op == "Pad" and not node.has(2) and not node.attribute("value"):
        found = min(first[0], 0), max(first[1], 0)
    elif op == "Concat":
        parts = [limits(name) or whole for name in names]
        found = min(a for a, _ in parts), max(b for _, b in parts)
    elif op in _NARROWING and (given := node.facts[names[1]].value) is not None:
        found = _span_after(node, first, (int(given.min()), int(given.max())))
    return found if found and whole[0] <= found[0] and found[1] <= whole[1] else None


def _span_after(node: Node, x: _Span, given: _Span) -> _Span | None:
    (least, greatest), (low, high) = x, given
    match node.op_type:
        case "Add" if low == high:
            return least + low, greatest + low
        case "Sub" if low == high:
            return least - low, greatest - low
        case "BitwiseAnd" if low >= 0:
            return 0, min(greatest, high) if least >= 0 else high
        case "BitShift" if node.attribute("direction") == "RIGHT" and low >= 0:
            return min(least >> low, 0), max(greatest >> low, 0)
        case "Div" if low > 0:
            return -(max(-least, 0) // low), max(greatest, 0) // low
        case "Mod" if low > 0:
            return 1 - high if node.attribute("fmod") and least < 0 else 0, high - 1
    return None


_Vertex = tuple[str, bool]
"""A tensor as its readers see it (False), and as its maker does (True)."""


def _beyond_least_cut(
    read: Iterable[str], made_from: Mapping[str, Sequence[str]], bits: Mapping[str, float]
) -> set[str]:
    """The tensors between those that are `read` and the nearest of the least cuts.

    Bits flow from each tensor that is read towards those that are not `made_from` others, and a
    tensor lets through as many as it has. What can still be reached when no more flow is before
    the cut.
    """
    room: dict[_Vertex, dict[_Vertex, float]] = defaultdict(dict)
    for name, size in bits.items():
        room[name, False][name, True] = size
        room[name, True].update({(source, False): math.inf for source in made_from.get(name, ())})
    # No path from these will ever open again, so later searches leave them out.
    reached: set[_Vertex] = set()

    def push(start: _Vertex) -> None:
        before, pending = {start: start}, deque([start])
        while pending:
            if (at := pending.popleft())[1] and at[0] not in made_from:
                path = [at]
                while path[-1] != start:
                    path.append(before[path[-1]])
                flow = min(room[a][b] for b, a in pairwise(path))
                for b, a in pairwise(path):
                    room[a][b] -= flow
                    room[b][a] = room[b].get(a, 0) + flow
                return
            for after, left in room[at].items():
                if left and after not in before and after not in reached:
                    before[after] = at
                    pending.append(after)
        reached.update(before)

    for name in read:
        while (name, False) not in reached:
            push((name, False))
    return {name for name, is_made in reached if is_made}
