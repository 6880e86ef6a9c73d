"""Elementwise ops, reductions and normalisations."""

import math
from collections.abc import Sequence

from fuseplan._core import flops
from fuseplan._core.errors import ProblemError
from fuseplan._onnx.contest import treatments
from fuseplan._onnx.contest.lowering import Lowering
from fuseplan._onnx.contest.node import RuleNode, rule
from fuseplan._onnx.contest.views import Value

_FLOPS = {
    op_type: count
    for op_types, count in {
        "Abs Add Ceil Div Floor Max Mean Min Mod Mul Neg Reciprocal Relu Round Sign Sub Sum": 1,
        "And BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Not Or Xor": 1,
        "Equal Greater GreaterOrEqual IsInf IsNaN Less LessOrEqual Where": 1,
        "Clip LeakyRelu PRelu Shrink ThresholdedRelu": 2,
        "HardSigmoid Softsign": 3,
        "HardSwish": 4,
        "Erf Exp Expm1 Log Log1p Pow Sqrt": flops.TRANSCENDENTAL,
        "Acos Acosh Asin Asinh Atan Atanh Cos Cosh Sin Sinh Tan Tanh": flops.TRANSCENDENTAL,
        "Celu Elu Selu Sigmoid": flops.SIGMOID,
        "Swish": flops.SILU,
        "SwiGLU": flops.SILU + 1,
        "Gelu Softplus": flops.GELU,
        "GeGLU": flops.GELU + 1,
        "Mish": 3 * flops.TRANSCENDENTAL + 2,
    }.items()
    for op_type in op_types.split()
}


@rule(" ".join(_FLOPS), treatments.ELEMENTWISE)
def elementwise(lower: Lowering, node: RuleNode) -> Value:
    op_type, operands = node.op_type, node.given()
    if not operands or node.attribute("broadcast"):
        raise ProblemError("broadcasting as before opset 7 cannot be mapped; convert the model")
    count = _FLOPS[op_type]
    if op_type in ("Max", "Mean", "Min", "Sum"):
        count = len(operands) - (op_type != "Mean")
    elif op_type == "Pow" and node.constant(1) == [2]:
        count = 1
    return lower.elementwise(operands, count)


@rule("Cast CastLike", treatments.ELEMENTWISE)
def cast(lower: Lowering, node: RuleNode) -> Value:
    if node.fact(0).element == node.facts[node.outputs[0]].element:
        node.treatment = treatments.NO_OP
        return node[0]
    return lower.elementwise([node[0]], 1)


@rule("Dropout", treatments.NO_OP)
def dropout(lower: Lowering, node: RuleNode) -> Sequence[Value]:
    x, training = node[0], node.has(2) and node.constant(2) != [False]
    if not training and not node.wants(1):
        return [x]
    node.treatment = treatments.ELEMENTWISE
    mask = lower.elementwise([x], 1)
    return lower.elementwise([x, mask], 2) if training else x, mask


@rule("QuantizeLinear DequantizeLinear", treatments.QUANTIZED)
def quantize(lower: Lowering, node: RuleNode) -> Value:
    x, scales = node[0], node.given(1, 2)
    if node.attribute("block_size"):
        return lower.opaque([x, *scales], x.shape, 2)
    along = [s if math.prod(s.shape) == 1 else on_axis(lower, s, node.axis(1), x) for s in scales]
    return lower.elementwise([x, *along], 2)


@rule("DynamicQuantizeLinear", treatments.QUANTIZED)
def quantize_dynamically(lower: Lowering, node: RuleNode) -> Sequence[Value]:
    scale = lower.reshape(lower.reduce(node[0], range(node[0].rank), 2), ())
    return lower.elementwise([node[0], scale], 3), scale, scale


@rule("CumProd CumSum LRN Trilu", treatments.NEIGHBOURS)
def neighbours(lower: Lowering, node: RuleNode) -> Value:
    window = node.attribute("size", 0)
    return lower.elementwise([node[0]], 2 * window + flops.SIGMOID if window else 1)


_REDUCTION_FLOPS = {
    **dict.fromkeys(["ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum"], 1),
    **dict.fromkeys(["ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceSumSquare"], 2),
    "ReduceLogSumExp": flops.SOFTMAX_STATISTICS,
}


@rule(" ".join(_REDUCTION_FLOPS), treatments.REDUCTION)
def reduce(lower: Lowering, node: RuleNode) -> Value:
    x, axes = node[0], node.integers("axes", 1)
    if not axes and not node.attribute("noop_with_empty_axes"):
        axes = list(range(x.rank))
    count = _REDUCTION_FLOPS[node.op_type]
    return lower.reshape(lower.reduce(x, set(node.axes(axes or [])), count), node.shape)


@rule("ArgMax ArgMin", treatments.REDUCTION)
def arg_extreme(lower: Lowering, node: RuleNode) -> Value:
    return lower.reshape(lower.reduce(node[0], [node.axis(0)], 2), node.shape)


@rule("GlobalAveragePool GlobalMaxPool GlobalLpPool", treatments.REDUCTION)
def global_pool(lower: Lowering, node: RuleNode) -> Value:
    return lower.reduce(node[0], range(2, node[0].rank), 1)


@rule("Softmax LogSoftmax Hardmax", treatments.NORMALIZATION)
def softmax(lower: Lowering, node: RuleNode) -> Value:
    # Until opset 13 it flattened every axis from `axis` on.
    axes = [node.axis(-1)] if node.opset >= 13 else range(node.axis(1), node[0].rank)
    return softmax_over(lower, node[0], axes)


def softmax_over(lower: Lowering, x: Value, axes: Sequence[int]) -> Value:
    x = lower.settled(x)
    statistics = lower.reduce(x, axes, flops.SOFTMAX_STATISTICS)
    return lower.elementwise([x, statistics], flops.SOFTMAX_APPLY)


@rule("LayerNormalization RMSNormalization", treatments.NORMALIZATION)
def layer_norm(lower: Lowering, node: RuleNode) -> Sequence[Value]:
    y, mean = _normalized(lower, node[0], range(node.axis(-1), node[0].rank), node.given(1, 2))
    return (
        [y, mean, lower.elementwise([mean], flops.TRANSCENDENTAL)] if node.wants(2) else [y, mean]
    )


@rule("LpNormalization", treatments.NORMALIZATION)
def lp_norm(lower: Lowering, node: RuleNode) -> Value:
    return _normalized(lower, node[0], [node.axis(-1)], [])[0]


@rule("MeanVarianceNormalization", treatments.NORMALIZATION)
def mean_variance_norm(lower: Lowering, node: RuleNode) -> Value:
    return _normalized(lower, node[0], node.axes(node.attribute("axes", [0, 2, 3])), [])[0]


@rule("InstanceNormalization", treatments.NORMALIZATION)
def instance_norm(lower: Lowering, node: RuleNode) -> Value:
    x = node[0]
    affine = [on_axis(lower, vector, 1, x) for vector in node.given(1, 2)]
    return _normalized(lower, x, range(2, x.rank), affine)[0]


@rule("GroupNormalization", treatments.NORMALIZATION)
def group_norm(lower: Lowering, node: RuleNode) -> Value:
    (batch, channels, *space), groups = node.shape, node.attribute("num_groups", 0)
    if groups < 1 or channels % groups:
        raise ProblemError(f"{channels} channels do not divide into {groups} groups")
    x = lower.reshape(node[0], (batch, groups, channels // groups, *space))
    affine = [
        lower.reshape(vector, (groups, vector.shape[0] // groups, *[1] * len(space)))
        for vector in node.given(1, 2)
    ]
    return lower.reshape(_normalized(lower, x, range(2, x.rank), affine)[0], node.shape)


@rule("BatchNormalization", treatments.ELEMENTWISE)
def batch_norm(lower: Lowering, node: RuleNode) -> Sequence[Value]:
    x = node[0]
    affine = [on_axis(lower, vector, 1, x) for vector in node.given(1, 2)]
    # Until opset 14, training was told by the outputs alone.
    if not node.attribute("training_mode") and not any(node.outputs[1:]):
        # The running mean and variance fold into the scale and the bias.
        return [lower.elementwise([x, *affine], 2)]
    node.treatment = treatments.NORMALIZATION
    y, statistics = _normalized(lower, x, [0, *range(2, x.rank)], affine)
    statistics = lower.reshape(statistics, node[3].shape)
    running = [lower.elementwise([statistics, old], 3) for old in node.given(3, 4)]
    return y, *running, statistics, statistics


def on_axis(lower: Lowering, vector: Value, axis: int, x: Value) -> Value:
    """A vector shaped to broadcast along one axis of `x`."""
    return lower.reshape(vector, (math.prod(vector.shape), *[1] * (x.rank - 1 - axis)))


def _normalized(
    lower: Lowering, x: Value, axes: Sequence[int], affine: Sequence[Value]
) -> tuple[Value, Value]:
    """The result, and the statistics."""
    x = lower.settled(x)
    statistics = lower.reduce(x, axes, flops.NORM_STATISTICS)
    return lower.elementwise([x, statistics, *affine], flops.NORM_APPLY), statistics
