"""Resize and Upsample, one axis at a time."""

import math
from typing import NamedTuple

import numpy as np

from fuseplan._core.errors import ProblemError
from fuseplan._onnx import treatments
from fuseplan._onnx.graph import views
from fuseplan._onnx.graph.arithmetic import apply, position, reduce
from fuseplan._onnx.graph.indices import along, every_axis, replaced
from fuseplan._onnx.graph.products import taken
from fuseplan._onnx.graph.terms import Array, Term
from fuseplan._onnx.node import Operator, rule
from fuseplan._onnx.rules.gathering import regular

# The taps of an axis are worked out one by one.
_LONGEST = 1 << 22
_PICK_BITS = 32


class _Taps(NamedTuple):
    """A row for each output of an axis: the inputs that it mixes, and their weights."""

    picks: Array
    weights: Array


@rule("Resize Upsample", treatments.REDUCTION)
def resize(node: Operator) -> Term:
    x = node[0]
    is_crop = node.attribute("coordinate_transformation_mode") == "tf_crop_and_resize"
    if is_crop or max(*x.shape, *node.shape) > _LONGEST:
        changed = [axis for axis, size in enumerate(node.shape) if size != x.shape[axis]]
        whole = views.broadcast(node.summary(0, x, changed), node.shape) if changed else x
        count = {"linear": 2, "cubic": 4}.get(node.attribute("mode"), 0) ** len(changed)
        return node.opaque(2 * count, whole, *(position(node.shape, along(a)) for a in changed))
    node.treatment = treatments.VIEW
    for axis, scale in _scales(node).items():
        size, wanted = x.shape[axis], node.shape[axis]
        if (size, scale) != (wanted, 1):
            taps = _taps(node, _coordinates(node, size, wanted, scale), size, scale)
            x = (_nearest if taps.picks.shape[1] == 1 else _mixed)(node, x, axis, taps)
    if node.result.is_integer and node.treatment == treatments.REDUCTION:
        return apply("clip", apply("round", x), *node.result.limits)
    return x


def _scales(node: Operator) -> dict[int, float]:
    shape = node[0].shape
    axes = node.axes(node.attribute("axes") or range(len(shape)))
    if not node.has(3):
        at = 2 if node.op_type == "Resize" and node.opset > 10 else 1
        return dict(zip(axes, node.integers("scales", at) or (), strict=True))
    scales = [size / shape[axis] for axis, size in zip(axes, node.constant(3) or (), strict=True)]
    policy = {"not_larger": min, "not_smaller": max}.get(node.attribute("keep_aspect_ratio_policy"))
    return dict.fromkeys(axes, policy(scales)) if policy else dict(zip(axes, scales, strict=True))


def _coordinates(node: Operator, size: int, wanted: int, scale: float) -> Array:
    """Where each output lies among the inputs."""
    default = "half_pixel" if node.op_type == "Resize" and node.opset > 10 else "asymmetric"
    at = np.arange(wanted, dtype=float)
    match mode := node.attribute("coordinate_transformation_mode", default):
        case "asymmetric":
            return at / scale
        case "align_corners":
            return at * (size - 1) / max(wanted - 1, 1)
        case "pytorch_half_pixel" if wanted == 1:
            return at * 0
        case "half_pixel" | "pytorch_half_pixel":
            return (at + 0.5) / scale - 0.5
        case "half_pixel_symmetric":
            return (at + 0.5) / scale - 0.5 + size / 2 * (1 - wanted / (scale * size))
        case "tf_half_pixel_for_nn":
            return (at + 0.5) / scale
    raise ProblemError(f"its coordinate_transformation_mode, {mode!r}, is not one of ONNX's")


def _taps(node: Operator, at: Array, size: int, scale: float) -> _Taps:
    mode = node.attribute("mode", "nearest")
    if mode == "nearest":
        is_old = node.op_type == "Upsample" or node.opset < 11
        rounding = node.attribute("nearest_mode", "floor" if is_old else "round_prefer_floor")
        # Division may leave a whole or half number just to one side of itself.
        at = np.round(at, 9)
        picks = {
            "floor": np.floor(at),
            "ceil": np.ceil(at),
            "round_prefer_floor": np.ceil(at - 0.5),
            "round_prefer_ceil": np.floor(at + 0.5),
        }[rounding][:, None]
        return _Taps(np.clip(picks, 0, size - 1).astype(int), np.ones(picks.shape))
    stretch = min(scale, 1) if node.attribute("antialias") else 1
    reach = math.ceil({"linear": 1, "bilinear": 1, "cubic": 2}[mode] / stretch)
    picks = np.floor(at)[:, None] + np.arange(1 - reach, reach + 1)
    far = np.abs(picks - at[:, None]) * stretch
    if mode == "cubic":
        a = node.attribute("cubic_coeff_a", -0.75)
        outer = np.where(far < 2, a * (((far - 5) * far + 8) * far - 4), 0)
        weights = np.where(far <= 1, ((a + 2) * far - (a + 3)) * far * far + 1, outer)
    else:
        weights = np.maximum(1 - far, 0)
    if node.attribute("exclude_outside"):
        weights = weights * ((picks >= 0) & (picks < size))
    return _Taps(np.clip(picks, 0, size - 1).astype(int), weights / weights.sum(1, keepdims=True))


def _nearest(node: Operator, x: Term, axis: int, taps: _Taps) -> Term:
    picks = taps.picks[:, 0]
    times = max(len(picks) // x.shape[axis], 1)
    if len(picks) % times == 0 and (index := regular(picks.reshape(-1, times), 0)) is not None:
        step = dict(index.terms)
        if "1" not in step:
            x = views.sliced(x, axis, index.offset, len(picks) // times, step.get("0", 0))
            return views.repeated(x, axis, times)
    node.treatment = treatments.LOOKUP
    return taken(x, axis, node.table(f"picks{axis}", picks.shape, lambda _: picks, _PICK_BITS))


def _mixed(node: Operator, x: Term, axis: int, taps: _Taps) -> Term:
    """Where the sizes are in a simple ratio, each few outputs read one window of the input."""
    node.treatment = treatments.REDUCTION
    size, (wanted, count) = x.shape[axis], taps.picks.shape
    runs = math.gcd(size, wanted)
    stride, outputs = size // runs, np.arange(wanted)[:, None]
    offsets = taps.picks - outputs // (wanted // runs) * stride
    first, width = int(offsets.min()), int(offsets.max() - offsets.min()) + 1
    if width <= 2 * count:
        weights = np.zeros((wanted, width))
        np.add.at(weights, (outputs, offsets - first), taps.weights)
        before, indices = max(-first, 0), every_axis(x.rank + 2)
        wide = views.padded(x, {axis: (before, max(first + width - stride, 0))})
        indices[axis : axis + 3] = [along(axis, stride, first + before) + along(axis + 2)]
        windows = views.affine(wide, replaced(x.shape, axis, runs, wanted // runs, width), indices)
        windows = views.reshape(windows, replaced(x.shape, axis, wanted, width))
    else:
        weights = taps.weights
        picks = node.table(f"picks{axis}", weights.shape, lambda _: taps.picks, _PICK_BITS)
        windows = taken(x, axis, picks)
    table = node.table(f"weights{axis}", weights.shape, lambda _: weights, None)
    table = views.reshape(table, (*weights.shape, *[1] * (x.rank - 1 - axis)))
    y = reduce("sum", apply("mul", windows, table), [axis + 1])
    return views.reshape(y, replaced(x.shape, axis, wanted))
