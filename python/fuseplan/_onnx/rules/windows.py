"""Convolutions and pools."""

import math
from collections.abc import Sequence

import numpy as np

from fuseplan._core.chip.expressions import Index
from fuseplan._onnx import treatments
from fuseplan._onnx.graph import views
from fuseplan._onnx.graph.arithmetic import (
    Argument,
    apply,
    formula,
    named,
    position,
    reduce,
)
from fuseplan._onnx.graph.indices import along, every_axis, replaced
from fuseplan._onnx.graph.products import contraction, windowed
from fuseplan._onnx.graph.terms import Array, Term
from fuseplan._onnx.node import Operator, rule
from fuseplan._onnx.reader.windows import AxisWindow, windows


def _letters(count: int) -> tuple[list[str], list[str]]:
    """For the places of a window with `count` axes, and for its taps."""
    places, taps = ("opq", "trs") if count > 2 else ("pq", "rs")
    return [*places, *[""] * count][:count], [*taps, *[""] * count][:count]


@rule("Conv", treatments.CONTRACTION)
def convolution(node: Operator) -> Term:
    return biased(convolved(node, node[0], node[1]), node.given(2))


def convolved(node: Operator, x: Term, weight: Term) -> Term:
    """Its ranks are the batch, group, filter and places, then the channel and taps."""
    groups, count = node.attribute("group", 1), x.rank - 2
    (batch, _, *sizes), (filters, depth, *taps) = node.shape, weight.shape
    x = views.reshape(windowed(x, windows(node)), (batch, groups, 1, depth, *sizes, *taps))
    x = views.transposed(x, [0, 1, 2, *range(4, 4 + count), 3, *range(4 + count, x.rank)])
    weight = views.reshape(weight, (groups, filters // groups, *[1] * count, depth, *taps))
    shape, (places, tap_letters) = (batch, groups, filters // groups, *sizes), _letters(count)
    letters = ["n", "c" if depth == 1 else "g", "k", *places, "c", *tap_letters]
    y = contraction(x, weight, shape, every_axis(len(shape)), letters)
    return views.reshape(y, node.shape)


def biased(y: Term, bias: Sequence[Term]) -> Term:
    return named("add_bias", apply("add", y, views.on_axis(bias[0], 1, y.rank))) if bias else y


@rule("ConvTranspose", treatments.CONTRACTION)
def transposed_convolution(node: Operator) -> Term:
    """Taps that overlap are added as they are made. Any others get an axis of their own."""
    x, weight, groups = node[0], node[1], node.attribute("group", 1)
    (batch, channels, *sizes), (_, filters, *taps) = x.shape, weight.shape
    count, own = len(sizes), windows(node)
    shape, writes, is_added = [batch, groups, filters], every_axis(3), []
    for at, (size, w) in enumerate(zip(sizes, own, strict=True)):
        reach = (size - 1) * w.stride + (w.kernel - 1) * w.dilation + 1
        is_dense = (w.dilation == 1 and w.kernel > w.stride) or (w.stride == 1 < w.kernel <= size)
        is_added.append(is_dense and w.dilation <= size and w.before < reach)
        place, tap = along(3 + at), along(4 + count + at)
        if is_added[-1]:
            shape.append(min(w.size, reach - w.before))
            writes.append(place * w.stride + tap * w.dilation + -w.before)
        else:
            shape += size, w.kernel
            writes += place, tap
    x = views.reshape(x, (batch, groups, 1, channels // groups, *sizes, *[1] * count))
    x = views.transposed(x, [0, 1, 2, *range(4, 4 + count), 3, *range(4 + count, x.rank)])
    weight = views.reshape(weight, (groups, channels // groups, filters, *[1] * count, *taps))
    weight = views.transposed(weight, [0, *range(2, 3 + count), 1, *range(3 + count, weight.rank)])
    places, tap_letters = _letters(count)
    y = contraction(x, weight, shape, writes, [*"ngk", *places, "c", *tap_letters])
    for axis, (w, is_done) in enumerate(zip(own, is_added, strict=True), 3):
        y = y if is_done else _spread_taps(y, axis, w)
        before = 0 if is_done else -w.before
        y = views.padded(y, {axis: (before, w.size - before - y.shape[axis])})
    return biased(views.reshape(y, node.shape), node.given(2))


def _spread_taps(y: Term, axis: int, w: AxisWindow) -> Term:
    """Adds up axes of places and taps along one axis, at `place·stride + tap·dilation`."""
    size = y.shape[axis]
    if w.kernel == 1 or (w.dilation == 1 and w.kernel <= w.stride):
        y = views.padded(y, {axis + 1: (0, w.stride - w.kernel)})
        return views.reshape(y, (*y.shape[:axis], size * w.stride, *y.shape[axis + 2 :]))
    # With zeros between the places, this is a plain convolution.
    y = views.reshape(y, replaced(y.shape, axis, size, 1))
    y = views.padded(y, {axis + 1: (0, w.stride - 1)})
    y = views.reshape(y, (*y.shape[:axis], size * w.stride, *y.shape[axis + 2 :]))
    reach = (w.kernel - 1) * w.dilation
    y, indices = views.padded(y, {axis: (reach, reach)}), every_axis(y.rank)
    indices[axis] += along(axis + 1, -w.dilation, reach)
    y = views.affine(y, replaced(y.shape, axis, size * w.stride + reach), indices)
    return views.reshape(reduce("sum", y, [axis + 1]), replaced(y.shape, axis + 1))


def _pooled(node: Operator, reduction: str, taps: Term) -> Term:
    count = len(node.shape) - 2
    places, tap_letters = _letters(count)
    y = reduce(reduction, taps, range(2 + count, taps.rank), [*"nc", *places, *tap_letters])
    return views.reshape(y, node.shape)


@rule("MaxPool", treatments.REDUCTION)
def max_pool(node: Operator) -> Sequence[Term]:
    x, own = node[0], windows(node)
    taps, count = windowed(x, own, -math.inf), len(own)
    y = _pooled(node, "max", taps)
    if not any(node.outputs[1:]):
        return [y]
    places = [
        along(axis, w.stride, -w.before) + along(axis + count, w.dilation)
        for axis, w in enumerate(own, 2)
    ]
    place = position(taps.shape, Index.flattened([*every_axis(2), *places], x.shape))
    peak = views.reshape(y, (*y.shape, *[1] * count))
    first = _pooled(node, "min", formula("where(x == y, i, inf)", x=taps, y=peak, i=place))
    return y, node.opaque(2, first) if node.attribute("storage_order") else first


@rule("AveragePool", treatments.REDUCTION)
def average_pool(node: Operator) -> Term:
    total = named("sum", _pooled(node, "sum", windowed(node[0], windows(node))))
    return named("mean", apply("div", total, _counts(node)))


def _counts(node: Operator) -> Argument:
    """How many taps of each window count towards its mean."""
    own, spans = windows(node), []
    for w, size in zip(own, node[0].shape[2:], strict=True):
        is_padded = node.attribute("count_include_pad")
        spans.append((0, w.before + size + w.after) if is_padded else (w.before, w.before + size))

    def counts(w: AxisWindow, start: int, end: int) -> Array:
        taps = np.add.outer(np.arange(w.size) * w.stride, np.arange(w.kernel) * w.dilation)
        return np.asarray(((taps >= start) & (taps < end)).sum(1))

    def recipe(_: object) -> Array:
        each = [counts(w, *span) for w, span in zip(own, spans, strict=True)]
        return np.asarray(math.prod(np.ix_(*each)))

    lasts = [(w.size - 1) * w.stride + (w.kernel - 1) * w.dilation for w in own]
    if all(start == 0 and last < end for (start, end), last in zip(spans, lasts, strict=True)):
        return float(math.prod(w.kernel for w in own))
    return node.table("counts", node.shape[2:], recipe, None)


@rule("LpPool", treatments.REDUCTION)
def lp_pool(node: Operator) -> Term:
    power = float(node.attribute("p", 2))
    taps = windowed(formula("abs(x) ** p", x=node[0], p=power), windows(node))
    return apply("pow", _pooled(node, "sum", taps), 1 / power)


@rule("LRN", treatments.REDUCTION)
def local_response_norm(node: Operator) -> Term:
    x, size = node[0], node.attribute("size")
    wide = views.padded(x, {1: ((size - 1) // 2, size // 2)})
    indices = every_axis(x.rank)
    indices[1] += along(x.rank)
    total = reduce("sum", apply("square", views.affine(wide, (*x.shape, size), indices)), [x.rank])
    return formula(
        "x / (bias + scale * total) ** beta",
        x=x,
        total=views.reshape(total, x.shape),
        bias=node.attribute("bias", 1.0),
        scale=node.attribute("alpha", 1e-4) / size,
        beta=node.attribute("beta", 0.75),
    )
