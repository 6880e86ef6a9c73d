"""Ops on quantised tensors, which keep their width until a vector op widens them."""

from collections.abc import Sequence

from fuseplan._onnx import treatments
from fuseplan._onnx.graph import views
from fuseplan._onnx.graph.arithmetic import apply, formula, named, number_in, reduce
from fuseplan._onnx.graph.products import matmul
from fuseplan._onnx.graph.terms import Term
from fuseplan._onnx.node import Operator, rule
from fuseplan._onnx.rules.windows import biased, convolved

_ACCUMULATOR_BITS = 32


def _spread(node: Operator, at: int) -> Term:
    """A scale or zero point, for the whole tensor, for each row of an axis, or for each block."""
    x, given, block = node[0], node[at], node.attribute("block_size")
    if given.size == 1:
        return views.reshape(given, ())
    axis = node.axis(1)
    if not block:
        return views.on_axis(given, axis, x.rank)
    return views.repeated(given, axis, block)


def _in_whole_blocks(node: Operator) -> Term:
    """The first input. With a ragged last block, no index would give the scale of an element."""
    x, block = node[0], node.attribute("block_size")
    if not block or node[1].size == 1:
        return x
    axis = node.axis(1)
    return views.padded(x, {axis: (0, node[1].shape[axis] * block - x.shape[axis])})


def _cropped(y: Term, shape: Sequence[int]) -> Term:
    return views.padded(y, {axis: (0, size - y.shape[axis]) for axis, size in enumerate(shape)})


def _rounded(node: Operator, x: Term, zero: Term | None) -> Term:
    y = apply("round", x)
    y = apply("add", y, zero) if zero and number_in(zero) != 0 else y
    return named("quantize", apply("clip", y, *node.result.limits))


@rule("QuantizeLinear", treatments.QUANTIZED)
def quantize(node: Operator) -> Term:
    x = apply("div", _in_whole_blocks(node), _spread(node, 1))
    zero = _spread(node, 2) if node.has(2) else None
    if node.result.is_integer:
        return _cropped(_rounded(node, x, zero), node.shape)
    return _cropped(named("quantize", node.opaque(1, x, *filter(None, [zero]))), node.shape)


@rule("DequantizeLinear", treatments.QUANTIZED)
def dequantize(node: Operator) -> Term:
    x, scale = _in_whole_blocks(node), _spread(node, 1)
    has_zero = node.has(2) and number_in(node[2]) != 0
    # Merged with the op that quantises it, it stands for the codes, and takes their room.
    is_pair = views.beneath(x).role == "quantize" and scale.size == 1
    centred = apply("sub", x, _spread(node, 2)) if has_zero else x
    y = apply("mul", centred, scale, bits=x.bits if is_pair else None)
    return _cropped(named("dequantize", y), node.shape)


@rule("DynamicQuantizeLinear", treatments.QUANTIZED)
def quantize_dynamically(node: Operator) -> Sequence[Term]:
    scale, zero = byte_range(x := node[0])
    return _rounded(node, apply("div", x, scale), zero), scale, zero


def byte_range(x: Term) -> tuple[Term, Term]:
    """The scale and zero point with which unsigned bytes cover `x` and 0."""
    least, greatest = (named(how, reduce(how, x, range(x.rank))) for how in ("min", "max"))
    span = formula("relu(greatest) - minimum(least, 0)", least=least, greatest=greatest)
    scale = named("scale", formula("where(span == 0, 1, span / 255)", span=span))
    zero = formula("round(clip(-least / scale, 0, 255))", least=least, scale=scale)
    return scale, named("zero_point", zero)


def _centred(node: Operator, at: int, zero_at: int, axis: int) -> Term:
    """Input `at` less its zero point, which is single or lies along `axis`."""
    x = node[at]
    if not node.has(zero_at) or number_in(node[zero_at]) == 0:
        return x
    zero = _along(node[zero_at], axis, x.rank)
    # A difference needs one more bit, unless one number tells what range it is in.
    bits = (x.bits or 8) * (1 if zero.size == 1 else 2)
    return named("centred", apply("sub", x, zero, bits=bits))


def _along(x: Term, axis: int, rank: int) -> Term:
    return x if x.rank > 1 else views.on_axis(x, axis % rank, rank)


def _accumulated(y: Term) -> Term:
    views.beneath(y).bits = _ACCUMULATOR_BITS
    return y


@rule("MatMulInteger", treatments.CONTRACTION)
def integer_matmul(node: Operator) -> Term:
    return matmul(_centred(node, 0, 2, -2), _centred(node, 1, 3, -1))


@rule("ConvInteger", treatments.CONTRACTION)
def integer_convolution(node: Operator) -> Term:
    return convolved(node, _centred(node, 0, 2, 1), _centred(node, 1, 3, 0))


@rule("QLinearMatMul", treatments.CONTRACTION)
def quantized_matmul(node: Operator) -> Term:
    y = _accumulated(matmul(_centred(node, 0, 2, -2), _centred(node, 3, 5, -1)))
    rank = max(y.rank, 1)
    return _requantized(node, y, _along(node[1], -2, rank), _along(node[4], -1, rank))


@rule("QLinearConv", treatments.CONTRACTION)
def quantized_convolution(node: Operator) -> Term:
    y = _accumulated(convolved(node, _centred(node, 0, 2, 1), _centred(node, 3, 5, 0)))
    scales = (_along(node[at], 1, y.rank) for at in (1, 4))
    return _requantized(node, biased(y, node.given(8)), *scales)


def _requantized(node: Operator, y: Term, first: Term, second: Term) -> Term:
    scale, zero = (_along(node[at], -2, max(y.rank, 1)) for at in (6, 7))
    y = apply("mul", y, node.folded("scale", "a * b / y", a=first, b=second, y=scale))
    return _rounded(node, y, zero) if node.result.is_integer else node.opaque(1, y, zero)
