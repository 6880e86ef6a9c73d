"""Mixtures of experts: each token's best experts are gathered, and it is multiplied by them.

The workload then groups the tokens by expert.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from fuseplan._core.errors import ProblemError
from fuseplan._onnx.runtime_ops.builder import Expansion, rule
from fuseplan._onnx.runtime_ops.packed import check_size, code_bits, unpacked, zero_points

# Otherwise the rows of a fused gate and its linear half take turns.
_HALVES = 2


class _Layer(NamedTuple):
    """The inputs for one of the three products. Floats have no scales."""

    weights: str
    bias: str
    scales: str = ""
    zeros: str = ""


@rule("MoE")
def experts(
    op: Expansion,
    x: str,
    router: str,
    fc1: str,
    fc1_bias: str = "",
    fc2: str = "",
    fc2_bias: str = "",
    fc3: str = "",
    fc3_bias: str = "",
) -> str:
    def matrices(layer: _Layer, shape: list[int]) -> str:
        check_size(op, layer.weights, math.prod(shape))
        return op("Reshape", layer.weights, shape)

    layers = _Layer(fc1, fc1_bias), _Layer(fc2, fc2_bias), _Layer(fc3, fc3_bias)
    is_normalised = bool(op.take("normalize_routing_weights", 0))
    return _mixed(op, x, router, layers, matrices, 1, is_normalised)


@rule("QMoE")
def quantized_experts(
    op: Expansion,
    x: str,
    router: str,
    fc1: str,
    fc1_scales: str,
    fc1_bias: str = "",
    fc2: str = "",
    fc2_scales: str = "",
    fc2_bias: str = "",
    fc3: str = "",
    fc3_scales: str = "",
    fc3_bias: str = "",
    fc1_zeros: str = "",
    fc2_zeros: str = "",
    fc3_zeros: str = "",
) -> str:
    bits, block = code_bits(op, "expert_weight_bits"), op.take("block_size", 0)
    if (kind := op.take("quant_type", b"int")) != b"int":
        raise ProblemError(f"its quant_type is {kind.decode(errors='replace')!r}; only int is read")

    def matrices(layer: _Layer, shape: list[int]) -> str:
        if not layer.scales:
            raise ProblemError(f"it has no scales for {layer.weights!r}")
        *rows, depth = shape
        # Without a block size, the scales' shape shows it.
        size = block or depth * math.prod(rows) // max(op.facts[layer.scales].size, 1) or depth
        if depth % size:
            raise ProblemError(f"its blocks of {size} do not divide rows of {depth}")
        blocks = [*rows, depth // size]
        check_size(op, layer.weights, math.prod(shape) * bits // 8)
        check_size(op, layer.scales, math.prod(blocks))
        zeros = zero_points(op, layer.zeros, bits, blocks if size < depth else rows)
        return op(
            "DequantizeLinear",
            unpacked(op, layer.weights, bits, shape),
            op("Reshape", layer.scales, blocks),
            op("Reshape", zeros, blocks),
            axis=2,
            block_size=size,
        )

    layers = (
        _Layer(fc1, fc1_bias, fc1_scales, fc1_zeros),
        _Layer(fc2, fc2_bias, fc2_scales, fc2_zeros),
        _Layer(fc3, fc3_bias, fc3_scales, fc3_zeros),
    )
    # ONNX Runtime's CPU kernel normalises whatever this says.
    op.take("normalize_routing_weights", 0)
    return _mixed(op, x, router, layers, matrices, 8 // bits, True)


def _mixed(
    op: Expansion,
    x: str,
    router: str,
    layers: tuple[_Layer, _Layer, _Layer],
    matrices: Callable[[_Layer, list[int]], str],
    packing: int,
    is_normalised: bool,
) -> str:
    """`matrices` gives a layer as `[expert, out, in]`. That is its order whatever shape it has."""
    first, last, gate = layers
    if not last.weights:
        raise ProblemError("it lacks the input fc2_experts_weights")
    *leading, width = shape = op.shape(x, 2, 3)
    tokens, count, k = math.prod(leading), op.shape(router, 2)[1], op.count("k", 1)
    check_size(op, router, tokens * count)
    if k > count:
        raise ProblemError(f"it picks {k} of {count} experts")
    hidden = op.facts[last.weights].size * packing // max(count * width, 1)
    shares, picks = op.several(2, "TopK", router if is_normalised else op("Softmax", router), [k])
    shares = op("Softmax", shares) if is_normalised else shares

    def product(rows: str, layer: _Layer, outputs: int, inputs: int) -> str:
        picked = op("Gather", matrices(layer, [count, outputs, inputs]), picks)
        y = op("MatMul", rows, op("Transpose", picked, perm=[0, 1, 3, 2]))
        if not layer.bias:
            return y
        check_size(op, layer.bias, count * outputs)
        return op("Add", y, op("Gather", op("Reshape", layer.bias, [count, 1, outputs]), picks))

    rows = op("Reshape", x, [tokens, 1, 1, width])
    activation, fusion = op.take("activation_type", b"relu"), op.take("swiglu_fusion", 0)
    is_doubled = op.facts[first.weights].size == 2 * op.facts[last.weights].size
    if activation == b"swiglu" and is_doubled and not gate.weights:
        both = product(rows, first, 2 * hidden, width)
        pairs, axis = ([2, hidden], 3) if fusion == _HALVES else ([hidden, 2], 4)
        halves = op.several(
            2, "Split", op("Reshape", both, [tokens, k, 1, *pairs]), axis=axis, num_outputs=2
        )
        y, linear = (op("Squeeze", half, [axis]) for half in halves)
    else:
        y = product(rows, first, hidden, width)
        linear = gate.weights and product(rows, gate, hidden, width)
    y = product(_activated(op, activation, y, linear, x), last, width, hidden)
    y = op("Mul", y, op("Reshape", shares, [tokens, k, 1, 1]))
    return op("Reshape", op("ReduceSum", y, [1]), shape)


def _activated(op: Expansion, activation: bytes, y: str, linear: str, like: str) -> str:
    alpha, beta = op.take("activation_alpha", 1.0), op.take("activation_beta", 0.0)
    limit = op.take("swiglu_limit", math.inf)
    match activation:
        case b"relu":
            y = op("Relu", y)
        case b"gelu":
            y = op("Gelu", y, approximate="tanh")
        case b"silu":
            y = op("Mul", y, op("Sigmoid", y))
        case b"swiglu" if linear:
            if limit < math.inf:
                y = op("Min", y, op.scalar(limit, like))
                linear = op("Clip", linear, op.scalar(-limit, like), op.scalar(limit, like))
            y = op("Mul", y, op("Sigmoid", op("Mul", y, op.scalar(alpha, like))))
            linear = op("Add", linear, op.scalar(beta, like)) if beta else linear
        case b"swiglu":
            raise ProblemError("swiglu needs fc3, or twice as many rows in fc1")
        case other if other != b"identity":
            raise ProblemError(f"its activation, {other.decode(errors='replace')!r}, is unknown")
    return op("Mul", y, linear) if linear else y
