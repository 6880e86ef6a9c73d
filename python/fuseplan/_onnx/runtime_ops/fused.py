"""Products, convolutions, activations and LSTMs that ONNX Runtime has joined or laid out anew."""

import math

from fuseplan._core.errors import ProblemError
from fuseplan._onnx.runtime_ops.builder import Expansion, rule

# Each activation's parameters, in the order of a convolution's `activation_params`.
_ACTIVATIONS = {
    **dict.fromkeys(["HardSwish", "Relu", "Sigmoid", "Softplus", "Softsign", "Tanh"], ""),
    **dict.fromkeys(["Elu", "LeakyRelu", "ThresholdedRelu"], "alpha"),
    "Clip": "",
    "HardSigmoid": "alpha beta",
    "Selu": "alpha gamma",
    "Softmax": "axis",
}
_STANDARD = {"MemcpyFromHost": "Identity", "MemcpyToHost": "Identity"}


@rule("DequantizeLinear QuantizeLinear Gelu Trilu MemcpyFromHost MemcpyToHost")
def since_standardised(op: Expansion, x: str, *others: str) -> str:
    return op(_STANDARD.get(op.type, op.type), x, *others, **op.passed())


@rule("BiasGelu FastGelu")
def gelu(op: Expansion, x: str, bias: str = "") -> str:
    return op("Gelu", op.sum(x, bias), approximate="tanh" if "Fast" in op.type else "none")


@rule("GemmFastGelu")
def product_and_gelu(op: Expansion, x: str, weight: str, bias: str = "") -> str:
    return gelu(op, op("MatMul", x, weight), bias)


@rule("QuickGelu")
def quick_gelu(op: Expansion, x: str) -> str:
    alpha = op.take("alpha", 1.702)
    return op("Mul", x, op("Sigmoid", x if alpha == 1 else op("Mul", x, op.scalar(alpha, x))))


@rule("BiasSplitGelu")
def gated_gelu(op: Expansion, x: str, bias: str) -> str:
    left, right = op.several(2, "Split", op.sum(x, bias), axis=-1, num_outputs=2)
    return op("Mul", left, op("Gelu", right))


@rule("BiasAdd")
def bias_add(op: Expansion, x: str, bias: str, skip: str) -> str:
    return op.sum(x, bias, skip)


@rule("BiasSoftmax")
def bias_softmax(op: Expansion, x: str, bias: str) -> str:
    # The optimiser sets it to whatever the shapes imply.
    op.take("is_inner_broadcast", 0)
    return flat_softmax(op, op.sum(x, bias), op.shape(x), op.take("axis", 1))


def flat_softmax(op: Expansion, x: str, shape: tuple[int, ...], axis: int) -> str:
    """A softmax over all the axes from `axis` on, as before opset 13."""
    if len(shape[axis:]) == 1:
        return op("Softmax", x, axis=-1)
    rows = op("Reshape", x, [*shape[:axis], math.prod(shape[axis:])])
    return op("Reshape", op("Softmax", rows, axis=-1), shape)


@rule("FusedMatMul FusedMatMulActivation TransposeMatMul")
def fused_matmul(op: Expansion, a: str, b: str) -> str:
    def arranged(x: str, side: str) -> str:
        order = list(range(len(op.shape(x))))
        if op.take(f"transBatch{side}", 0):
            order.insert(-1, order.pop(0))
        if op.take(f"trans{side}", 0):
            order[-2:] = order[-2:][::-1]
        return x if order == sorted(order) else op("Transpose", x, perm=order)

    y, alpha = op("MatMul", arranged(a, "A"), arranged(b, "B")), op.take("alpha", 1.0)
    return _activated(op, y if alpha == 1 else op("Mul", y, op.scalar(alpha, a)), a)


@rule("FusedGemm")
def fused_gemm(op: Expansion, a: str, b: str, c: str = "") -> str:
    return _activated(op, op("Gemm", a, b, c, **op.passed("alpha beta transA transB")), a)


@rule("FusedConv NhwcConv NhwcFusedConv")
def fused_conv(op: Expansion, x: str, weight: str, bias: str = "", residual: str = "") -> str:
    rank, last = len(op.shape(x)), op.type.startswith("Nhwc")
    window = op.passed("auto_pad dilations group kernel_shape pads strides")
    if op.type == "NhwcConv":
        weight = op.channels_first(weight, rank)
    y = op("Conv", op.channels_first(x, rank) if last else x, weight, bias, **window)
    return _activated(op, op.sum(op.channels_last(y, rank) if last else y, residual), x)


@rule("NhwcMaxPool")
def max_pool(op: Expansion, x: str) -> str:
    rank = len(op.shape(x))
    return op.channels_last(op("MaxPool", op.channels_first(x, rank), **op.passed()), rank)


@rule("DynamicQuantizeLSTM")
def quantized_lstm(op: Expansion, x: str, w: str, r: str, *inputs: str) -> list[str]:
    """The rule for LSTM rounds the inputs and the state, since only it sees each step."""
    *others, w_scale, w_zero, r_scale, r_zero = inputs

    def widened(codes: str, scale: str, zero: str) -> str:
        ways, rows, columns = op.shape(codes, 3)
        if len(op.shape(scale, 1, 2)) == 1:
            floats = op("DequantizeLinear", codes, scale, zero, axis=0)
        else:
            by_column = (op("Reshape", vector, [ways, 1, columns]) for vector in (scale, zero))
            floats = op("DequantizeLinear", codes, *by_column, axis=1, block_size=rows)
        return op("Transpose", floats, perm=[0, 2, 1])

    weights = widened(w, w_scale, w_zero), widened(r, r_scale, r_zero)
    return op.several(3, "LSTM", x, *weights, *others, **op.passed())


def _activated(op: Expansion, y: str, like: str) -> str:
    name = op.take("activation", b"").decode()
    if not name:
        return y
    if name not in _ACTIVATIONS:
        raise ProblemError(f"its activation {name!r} cannot be expressed in standard ops")
    listed: list[float] = op.take("activation_params", [])
    if name == "Clip":
        return op(name, y, *(op.scalar(bound, like) for bound in listed))
    attributes = dict(zip(_ACTIVATIONS[name].split(), listed, strict=False))
    for key in _ACTIVATIONS[name].split():
        attributes.update((key, value) for value in op.passed(f"activation_{key}").values())
    return op(name, y, **attributes)
