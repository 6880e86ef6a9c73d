"""Convolutions, pooling and resampling. An image has a row a pixel and a column a channel."""

import math
from collections.abc import Sequence

from fuseplan._onnx.contest import treatments, views
from fuseplan._onnx.contest.lowering import Lowering
from fuseplan._onnx.contest.node import RuleNode, rule
from fuseplan._onnx.contest.rules.vector import on_axis
from fuseplan._onnx.contest.views import COLUMN, PIECE, ROW, Axis, Value


@rule("Conv", treatments.IM2COL)
def convolution(lower: Lowering, node: RuleNode) -> Value:
    return _convolved(lower, node, node[1], node.given(2))


@rule("ConvInteger", treatments.QUANTIZED)
def integer_convolution(lower: Lowering, node: RuleNode) -> Value:
    return _convolved(lower, node, node[1], [])


@rule("QLinearConv", treatments.QUANTIZED)
def quantized_convolution(lower: Lowering, node: RuleNode) -> Value:
    return lower.elementwise([_convolved(lower, node, node[3], node.given(8))], 2)


def _convolved(lower: Lowering, node: RuleNode, weight: Value, bias: Sequence[Value]) -> Value:
    x, groups = node[0], node.attribute("group", 1)
    (filters, depth, *kernel), channels = weight.shape, x.shape[1]
    taps = math.prod(kernel)
    if lower.vector_depthwise and depth == 1 and groups > 1:
        node.treatment = treatments.DEPTHWISE
        return _depthwise(lower, x, node.shape, taps, [weight, *bias])
    patch_shape = views.with_item(node.shape, 1, channels * taps)
    before, after = _image_layouts(lower, x, patch_shape)
    if x.shape == patch_shape:
        patches = x
    elif x.source and math.prod(patch_shape) <= math.prod(x.shape):
        # Patches that do not overlap are read from the image in place.
        patches = lower.select(x, patch_shape, "patches")
    else:
        patches = lower.resize_as(lower.place(x, before), after)
    matrices = views.swapped(lower.reshape(weight, (groups, filters // groups, depth * taps)))
    return _biased(lower, _mixed(lower, patches, matrices, after), bias)


@rule("ConvTranspose", treatments.IM2COL)
def transposed_convolution(lower: Lowering, node: RuleNode) -> Value:
    x, weight, groups = node[0], node[1], node.attribute("group", 1)
    channels, depth, *kernel = weight.shape
    before, after = _image_layouts(lower, x, node.shape)
    matrices = lower.reshape(weight, (groups, channels // groups, depth * math.prod(kernel)))
    patches = _mixed(lower, x, matrices, before)
    patches = lower.place(patches, _with_channels(before, patches.shape[1]))
    additions = math.prod(patches.shape) / math.prod(node.shape)
    return _biased(lower, lower.resize_as(patches, after, additions), node.given(2))


@rule("MaxPool AveragePool LpPool", treatments.WINDOW)
def pool(lower: Lowering, node: RuleNode) -> Sequence[Value]:
    before, after = _image_layouts(lower, node[0], node.shape)
    taps = math.prod(node.attribute("kernel_shape"))
    # A MaxPool's indices take the same comparisons again.
    return [lower.resize_as(lower.place(node[0], before), after, taps) for _ in node.outputs]


@rule("Resize Upsample", treatments.WINDOW)
def resample(lower: Lowering, node: RuleNode) -> Value:
    x = node[0]
    changed = sum(old != new for old, new in zip(x.shape, node.shape, strict=True))
    reach = {"linear": 2, "bilinear": 2, "cubic": 4}.get(node.attribute("mode"), 0)
    count = 2 * reach**changed if reach else 0
    if x.rank < 3 or x.shape[:2] != node.shape[:2]:
        return lower.resize(x, node.shape, count)
    before, after = _image_layouts(lower, x, node.shape)
    return lower.resize_as(lower.place(x, before), after, count)


def image_cuts(lower: Lowering, before: Sequence[int], after: Sequence[int]) -> tuple[int, int]:
    """Into how many pieces an op cuts the batch, and each image, given its two shapes.

    An op that changes the number of pixels holds one channel of all of them. So that this fits,
    a large batch is unrolled, and a large image is cut into bands.
    """
    batch, pixels = after[0], max(math.prod(before[2:]), math.prod(after[2:]))
    common = math.gcd(before[2], after[2])
    bands = 1
    if 4 * pixels > lower.capacity:
        cuts = [n for n in range(1, min(common, 4096) + 1) if common % n == 0]
        bands = next((n for n in cuts if 4 * pixels <= n * lower.capacity), cuts[-1])
    return batch if 16 * batch * pixels > lower.capacity else 1, bands


def _image_layouts(
    lower: Lowering, x: Value, shape: Sequence[int]
) -> tuple[tuple[Axis, ...], tuple[Axis, ...]]:
    """Layouts for `x` and for a result of `shape`, cut into the same pieces."""
    images, bands = image_cuts(lower, x.shape, shape)
    unrolled = images > 1 or views.length(x.axes[0], PIECE) > 1

    def layout(sizes: Sequence[int]) -> tuple[Axis, ...]:
        axes = views.laid_out(sizes, [PIECE if unrolled else ROW, COLUMN, *[ROW] * len(sizes[2:])])
        return views.with_item(axes, 2, views.axis_of((bands, PIECE), (sizes[2] // bands, ROW)))

    return layout(x.shape), layout(shape)


def _with_channels(layout: Sequence[Axis], channels: int) -> tuple[Axis, ...]:
    return views.with_item(layout, 1, views.axis_of((channels, COLUMN)))


def _mixed(lower: Lowering, x: Value, matrices: Value, layout: Sequence[Axis]) -> Value:
    """Multiplies each group of the channels of `x` by its matrix, pixel by pixel."""
    (batch, _, *space), (groups, depth, filters) = x.shape, matrices.shape
    x = lower.reshape(x, (batch, groups, depth, *space))
    x = views.transposed(x, [1, 0, *range(3, x.rank), 2])
    y = lower.product(x, matrices, (layout[0], *layout[2:]))
    y = views.transposed(y, [1, 0, y.rank - 1, *range(2, y.rank - 1)])
    return lower.reshape(y, (batch, groups * filters, *space))


def _depthwise(
    lower: Lowering, x: Value, shape: Sequence[int], taps: int, weights: Sequence[Value]
) -> Value:
    before, after = _image_layouts(lower, x, shape)
    filters = shape[1]
    tables = [lower.reshape(w, (filters, math.prod(w.shape) // filters)) for w in weights]
    shared = [lower.place(t, views.laid_out(t.shape, (COLUMN, ROW))).pieces[0] for t in tables]
    return lower.resize_as(lower.place(x, before), after, 2 * taps, shared)


def _biased(lower: Lowering, y: Value, bias: Sequence[Value]) -> Value:
    return lower.elementwise([y, on_axis(lower, bias[0], 1, y)], 1) if bias else y
