"""Ops on 8-bit tensors, as their float forms between DequantizeLinear and QuantizeLinear."""

import math

from fuseplan._core.errors import ProblemError
from fuseplan._onnx.runtime_ops.builder import Expansion, rule
from fuseplan._onnx.runtime_ops.fused import flat_softmax


def dequantized(op: Expansion, x: str, scale: str, zero: str = "", *, axis: int = -1) -> str:
    """`x` as floats, or "" if it is omitted. Scales and zero points are single, or along `axis`."""
    if not x:
        return ""
    shapes = {name: op.shape(name) for name in (scale, zero) if name}
    size = max(map(math.prod, shapes.values()))
    if size == 1:
        return op("DequantizeLinear", x, _single(op, scale), _single(op, zero))
    if size != op.shape(x)[axis] or any(math.prod(shape[:-1]) > 1 for shape in shapes.values()):
        raise ProblemError(f"{x!r} must have one scale and zero point, or one for each column")
    vectors = (
        name if shape == (size,) else op("Expand", op("Reshape", name, [-1]), [size])
        for name, shape in shapes.items()
    )
    return op("DequantizeLinear", x, *vectors, axis=axis % len(op.shape(x)))


def _quantized(op: Expansion, y: str, scale: str, zero: str, like: str) -> str:
    kind = {} if zero else {"output_dtype": op.facts[like].element}
    return op("QuantizeLinear", y, _single(op, scale), _single(op, zero), **kind)


def _single(op: Expansion, x: str) -> str:
    return op("Reshape", x, []) if x and op.shape(x) else x


@rule("QLinearAdd QLinearMul")
def binary(op: Expansion, *inputs: str) -> str:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = (*inputs, "")[:8]
    operands = dequantized(op, a, a_scale, a_zero), dequantized(op, b, b_scale, b_zero)
    return _quantized(op, op(op.type.removeprefix("QLinear"), *operands), scale, zero, a)


@rule("QLinearAveragePool QLinearGlobalAveragePool QLinearLeakyRelu QLinearSigmoid")
@rule("QLinearReduceMean QLinearSoftmax")
def unary(
    op: Expansion, x: str, x_scale: str, x_zero: str = "", scale: str = "", zero: str = ""
) -> str:
    y, shape = dequantized(op, x, x_scale, x_zero), op.shape(x)
    op_type = op.type.removeprefix("QLinear")
    if op_type == "ReduceMean":
        y = op(op_type, y, op.take("axes", []), **op.passed())
    elif op_type == "Softmax" and op.count("opset") < 13:
        y = flat_softmax(op, y, shape, op.take("axis", -1))
    elif op.take("channels_last", 0):
        y = op.channels_last(
            op(op_type, op.channels_first(y, len(shape)), **op.passed()), len(shape)
        )
    else:
        y = op(op_type, y, **op.passed())
    return _quantized(op, y, scale, zero, x)


@rule("QLinearConcat")
def concat(op: Expansion, scale: str, zero: str, *triples: str) -> str:
    parts = [dequantized(op, *triples[at : at + 3]) for at in range(0, len(triples), 3)]
    return _quantized(op, op("Concat", *parts, **op.passed()), scale, zero, triples[0])


@rule("QLinearWhere")
def where(op: Expansion, condition: str, *inputs: str) -> str:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = inputs
    choices = dequantized(op, a, a_scale, a_zero), dequantized(op, b, b_scale, b_zero)
    return _quantized(op, op("Where", condition, *choices), scale, zero, a)


@rule("QLinearConv")
def conv(op: Expansion, x: str, *others: str) -> str:
    if not op.take("channels_last", 0):
        return op("QLinearConv", x, *others, **op.passed())
    rank = len(op.shape(x))
    y = op("QLinearConv", op.channels_first(x, rank), *others, **op.passed())
    return op.channels_last(y, rank)


@rule("QGemm")
def gemm(op: Expansion, *inputs: str) -> str:
    a, a_scale, a_zero, b, b_scale, b_zero, bias, scale, zero = (*inputs, "", "", "")[:9]
    alpha, by_row = op.take("alpha", 1.0), op.take("transB", 0)
    if bias:
        # The bias is added to the integer sums, so everything that scales them scales it.
        unit = op("Mul", a_scale, b_scale)
        bias = op("Mul", op("Cast", bias, to=op.facts[a_scale].element), unit)
    left = dequantized(op, a, a_scale, a_zero)
    right = dequantized(op, b, b_scale, b_zero, axis=0 if by_row else 1)
    y = op("Gemm", left, right, bias, alpha=alpha, beta=alpha, transB=by_row, **op.passed("transA"))
    return _quantized(op, y, scale, zero, a) if scale else y


@rule("MatMulIntegerToFloat")
def integer_matmul(op: Expansion, *inputs: str) -> str:
    a, b, a_scale, b_scale, a_zero, b_zero, bias = (*inputs, "", "", "")[:7]
    if op.facts[a_scale].size > 1:
        # The optimiser takes the scales in whichever order they were multiplied.
        a_scale, b_scale = b_scale, a_scale
    if op.facts[a_scale].size > 1 or (a_zero and op.facts[a_zero].size > 1):
        raise ProblemError(f"{a!r} must have one scale and zero point")
    y = op("MatMul", dequantized(op, a, a_scale, a_zero), dequantized(op, b, b_scale, b_zero))
    return op.sum(y, bias)


@rule("DynamicQuantizeMatMul")
def dynamic_matmul(
    op: Expansion, a: str, b: str, scale: str, zero: str = "", bias: str = ""
) -> str:
    rounded = op("DequantizeLinear", *op.several(3, "DynamicQuantizeLinear", a))
    return op.sum(op("MatMul", rounded, dequantized(op, b, scale, zero)), bias)
