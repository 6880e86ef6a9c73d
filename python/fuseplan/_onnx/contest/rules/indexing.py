"""Ops that reshape, select or join."""

import math
from collections.abc import Sequence

from fuseplan._core.errors import ProblemError
from fuseplan._onnx.contest import treatments, views
from fuseplan._onnx.contest.lowering import Lowering
from fuseplan._onnx.contest.node import RuleNode, rule
from fuseplan._onnx.contest.views import SlowData, Value


@rule("BitCast Identity", treatments.NO_OP)
def identity(lower: Lowering, node: RuleNode) -> Value:
    return node[0]


@rule("Reshape Flatten Squeeze Unsqueeze", treatments.VIEW)
def reshape(lower: Lowering, node: RuleNode) -> Value:
    return lower.reshape(node[0], node.shape)


@rule("Transpose", treatments.VIEW)
def transpose(lower: Lowering, node: RuleNode) -> Value:
    return views.transposed(node[0], node.attribute("perm") or range(node[0].rank)[::-1])


@rule("Expand", treatments.VIEW)
def expand(lower: Lowering, node: RuleNode) -> Value:
    return views.broadcast(node[0], node.shape)


@rule("Tile", treatments.VIEW)
def tile(lower: Lowering, node: RuleNode) -> Value:
    x = node[0]
    axes = (
        views.axis_of((size // views.length(axis), views.REPEAT), *axis)
        for size, axis in zip(node.shape, x.axes, strict=True)
    )
    return Value(tuple(axes), x.pieces, x.source)


@rule("DepthToSpace", treatments.VIEW)
def depth_to_space(lower: Lowering, node: RuleNode) -> Value:
    (batch, _, height, width), channels = node[0].shape, node.shape[1]
    block = node.attribute("blocksize")
    if node.attribute("mode") == "CRD":
        split, order = (channels, block, block), (0, 1, 4, 2, 5, 3)
    else:
        split, order = (block, block, channels), (0, 3, 4, 1, 5, 2)
    x = lower.reshape(node[0], (batch, *split, height, width))
    return lower.reshape(views.transposed(x, order), node.shape)


@rule("SpaceToDepth", treatments.VIEW)
def space_to_depth(lower: Lowering, node: RuleNode) -> Value:
    (batch, _, height, width), block = node.shape, node.attribute("blocksize")
    if node[0].shape[2:] != (height * block, width * block):
        raise ProblemError(f"{list(node[0].shape)} does not divide into blocks of {block}")
    x = lower.reshape(node[0], (batch, node[0].shape[1], height, block, width, block))
    return lower.reshape(views.transposed(x, (0, 3, 5, 1, 2, 4)), node.shape)


@rule("Concat", treatments.COPY)
def concat(lower: Lowering, node: RuleNode) -> Value:
    return lower.concat(node.given(), node.axis(0))


@rule("Split", treatments.COPY)
def split(lower: Lowering, node: RuleNode) -> Sequence[Value]:
    x, axis = node[0], node.axis(0)
    sizes = [shape[axis] if shape else 0 for shape in node.output_shapes]
    if x.source:
        node.treatment = treatments.SELECTION
    unit = math.gcd(*sizes)
    return [lower.take(x, axis, sum(sizes[:at]), size, unit) for at, size in enumerate(sizes)]


@rule("Slice", treatments.COPY)
def slice_(lower: Lowering, node: RuleNode) -> Value:
    x, starts = node[0], node.integers("starts", 1) or []
    axes = node.axes(node.integers("axes", 3) or range(len(starts)))
    steps = node.integers("steps", 4) or [1] * len(starts)
    if x.source:
        node.treatment = treatments.SELECTION
        return x if x.shape == node.shape else lower.select(x, node.shape, *axes, *starts, *steps)
    for axis, start, step in zip(axes, starts, steps, strict=True):
        size = node.shape[axis]
        if step == 1:
            x = lower.take(x, axis, range(x.shape[axis])[start:][0], size, size)
        else:
            x = lower.resize(x, views.with_item(x.shape, axis, size))
    return x


@rule("Gather", treatments.COPY)
def gather(lower: Lowering, node: RuleNode) -> Value:
    x, axis, indices = node[0], node.axis(0), node.constant(1)
    if x.source and (indices is None or x.source.constant):
        return _looked_up(lower, node, x.rank - 1 - axis)
    if indices is None:
        return lower.opaque(node.given(), node.shape, 0)
    if x.source:
        node.treatment = treatments.SELECTION
    if len(indices) == 1:
        picked = lower.take(x, axis, int(indices[0]) % x.shape[axis], 1, 1)
    elif x.source:
        return lower.select(x, node.shape, axis, node.inputs[1])
    else:
        picked = lower.resize(x, views.with_item(x.shape, axis, len(indices)))
    return lower.reshape(picked, node.shape)


@rule("GatherElements GatherND", treatments.COPY)
def gather_elements(lower: Lowering, node: RuleNode) -> Value:
    if node[0].source:
        return _looked_up(lower, node, 0)
    return lower.opaque(node.given(), node.shape, 0)


def _looked_up(lower: Lowering, node: RuleNode, inner_axes: int) -> Value:
    node.treatment = treatments.LOOKUP if node[1].source else treatments.COMPUTED_LOOKUP
    return lower.look_up(SlowData(node.outputs[0], False), node.shape, node[1], inner_axes)


@rule("Pad", treatments.COPY)
def pad(lower: Lowering, node: RuleNode) -> Value:
    if node[0].source:
        # Left to whoever fills slow memory, so that a first convolution may choose the layout.
        node.treatment = treatments.SELECTION
        return lower.select(node[0], node.shape, "padded")
    return lower.resize(node[0], node.shape)


@rule("OneHot Scatter ScatterElements ScatterND TensorScatter", treatments.COPY)
def scatter(lower: Lowering, node: RuleNode) -> Value:
    return lower.opaque(node.given(), node.shape, 1)


@rule("TopK", treatments.WINDOW)
def top_k(lower: Lowering, node: RuleNode) -> Sequence[Value]:
    x, kept = node[0], node.shape[node.axis(-1)]
    comparisons = x.shape[node.axis(-1)] / kept * kept.bit_length()
    return lower.resize(x, node.shape, comparisons), lower.resize(x, node.shape)
