"""Resize and Upsample, one axis at a time.

An output mixes the few inputs around its coordinate, and no index can round a coordinate. But an
index can stay near it: from 10 to 15, output `3a + r` lies just beside input `2a + r`. So each
output reads a short window from there, and gives a weight of 0 to the taps that it does not need.
The weights are computed from the outputs' places, so nothing is loaded but the input.
"""

import math
from typing import NamedTuple

import numpy as np

from fuseplan._core.errors import ProblemError
from fuseplan._onnx import treatments
from fuseplan._onnx.graph import views
from fuseplan._onnx.graph.arithmetic import apply, formula, inside, named, position, reduce
from fuseplan._onnx.graph.indices import Shape, along, every_axis, replaced
from fuseplan._onnx.graph.terms import Array, Reduce, Term
from fuseplan._onnx.node import Operator, rule
from fuseplan._onnx.rules.indexing import in_runs

# The coordinates of an axis are worked out one by one.
_LONGEST = 1 << 22
_LONGEST_RUN = 1 << 12
# ONNX Runtime takes a coordinate this near to a half to be one.
_TIE = 1e-6
# How far from a coordinate an input still counts, and its weight at the distance `d`.
_FILTERS = {
    "linear": (1, "relu(1 - d)"),
    "bilinear": (1, "relu(1 - d)"),
    "cubic": (
        2,
        "where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, "
        "where(d < 2, a * (((d - 5) * d + 8) * d - 4), 0))",
    ),
}


class _Axis(NamedTuple):
    """Output `o` lies at `o·step + origin`. `at` has those places as ONNX Runtime rounds them."""

    size: int
    scale: float
    step: float
    origin: float
    at: Array


class _Windows(NamedTuple):
    """Output `run·a + r` reads `width` inputs from `first + jump·a + step·r` on."""

    runs: int
    run: int
    jump: int
    step: int
    first: int
    width: int

    @property
    def starts(self) -> Array:
        a, r = np.divmod(np.arange(self.runs * self.run), self.run)
        return np.asarray(self.first + self.jump * a + self.step * r)


@rule("Resize Upsample", treatments.REDUCTION)
def resize(node: Operator) -> Term:
    x, mode = node[0], node.attribute("mode", "nearest")
    if mode != "nearest" and mode not in _FILTERS:
        raise ProblemError(f"its mode is {mode!r}, which ONNX does not define")
    is_crop = node.attribute("coordinate_transformation_mode") == "tf_crop_and_resize"
    if (is_crop and node.constant(1) is None) or max(*x.shape, *node.shape) > _LONGEST:
        changed = [axis for axis, size in enumerate(node.shape) if size != x.shape[axis]]
        whole = views.broadcast(node.summary(0, x, changed), node.shape) if changed else x
        count = {"linear": 2, "cubic": 4}.get(mode, 0) ** len(changed)
        return node.opaque(2 * count, whole, *(position(node.shape, along(a)) for a in changed))
    axes = _axes(node)
    picks = {at: _nearest_picks(node, axis) for at, axis in axes.items() if mode == "nearest"}
    # What shrinks goes first, and leaves less for the others to do.
    windowed = sorted(axes, key=lambda at: node.shape[at] / x.shape[at])
    for at in picks:
        if view := in_runs(x, at, picks[at]):
            x = view
            windowed.remove(at)
    node.treatment = treatments.REDUCTION if windowed else treatments.VIEW
    for at in windowed:
        taps = _picked(node, x, at, axes[at], picks[at]) if picks else _mixed(node, x, at, axes[at])
        x = _summed(taps, at, node.shape if at == windowed[-1] else None)
    if node.result.is_integer and not picks:
        x = apply("clip", apply("round", x), *node.result.limits)
    if is_crop and any(map(any, (borders := {at: _outside(axes[at]) for at in axes}).values())):
        node.treatment, fill = treatments.REDUCTION, node.attribute("extrapolation_value", 0.0)
        x = apply("where", inside(x.shape, borders), x, fill)
    return x


def _axes(node: Operator) -> dict[int, _Axis]:
    """Those that change."""
    shape = node[0].shape
    axes = node.axes(node.attribute("axes") or range(len(shape)))
    is_old = node.op_type == "Upsample" or node.opset < 11
    if node.has(3):
        scales = [n / shape[axis] for axis, n in zip(axes, node.constant(3) or (), strict=True)]
        policy = node.attribute("keep_aspect_ratio_policy")
        if pick := {"not_larger": min, "not_smaller": max}.get(policy):
            scales = [pick(scales)] * len(scales)
    else:
        scales = [*(node.integers("scales", 1 if is_old else 2) or ())]
    mode = node.attribute(
        "coordinate_transformation_mode", "asymmetric" if is_old else "half_pixel"
    )
    region = node.constant(1) if mode == "tf_crop_and_resize" else None
    found = {}
    for at, (axis, scale) in enumerate(zip(axes, scales, strict=True)):
        size, wanted = shape[axis], node.shape[axis]
        ends = region[at :: len(axes)] if region else [0, 1]
        # ONNX Runtime ignores a scale that is too near 1 to add an element, in these two cases.
        is_unscaled = scale == 1 or shape == node.shape or node.attribute("antialias")
        if size != wanted or ends != [0, 1] or not is_unscaled:
            origin, second = _coordinates(mode, np.arange(2.0), size, wanted, scale, *ends)
            places = np.arange(wanted, dtype=np.float32)
            rounded = _coordinates(
                mode, places, size, wanted, *np.array([scale, *ends], np.float32)
            )
            found[axis] = _Axis(size, scale, float(second - origin), float(origin), rounded)
    return found


def _coordinates(
    mode: str, at: Array, size: int, wanted: int, scale: float, start: float, end: float
) -> Array:
    """Where outputs lie among the inputs, in the precision of the arguments."""
    match mode:
        case "asymmetric":
            return at / scale
        case "align_corners":
            return np.asarray(at * (size - 1) / max(wanted - 1, 1))
        case "pytorch_half_pixel" if wanted == 1:
            return np.zeros_like(at)
        case "half_pixel" | "pytorch_half_pixel":
            return (at + 0.5) / scale - 0.5
        case "half_pixel_symmetric":
            return size / 2 * (1 - wanted / (scale * size)) + (at + 0.5) / scale - 0.5
        case "tf_half_pixel_for_nn":
            return (at + 0.5) / scale
        case "tf_crop_and_resize" if wanted == 1:
            return np.full_like(at, (start + end) / 2 * (size - 1))
        case "tf_crop_and_resize":
            return start * (size - 1) + at * (end - start) * (size - 1) / (wanted - 1)
    raise ProblemError(f"its coordinate_transformation_mode, {mode!r}, is not one of ONNX's")


def _outside(axis: _Axis) -> tuple[int, int]:
    """How many outputs, at each end, lie beyond the input."""
    within, count = np.flatnonzero((axis.at >= 0) & (axis.at <= axis.size - 1)), len(axis.at)
    return (int(within[0]), count - 1 - int(within[-1])) if within.size else (count, 0)


def _nearest_picks(node: Operator, axis: _Axis) -> Array:
    rounding = node.attribute("nearest_mode", "round_prefer_floor")
    if node.op_type == "Upsample" or node.opset < 11:
        rounding = "ceil" if axis.scale < 1 else "floor"
    places = axis.at.astype(float)
    picks = {
        "floor": np.floor(places),
        "ceil": np.ceil(places),
        "round_prefer_floor": np.ceil(places - 0.5 - _TIE),
        "round_prefer_ceil": np.floor(places + 0.5 + _TIE),
    }[rounding]
    return np.asarray(np.clip(picks, 0, axis.size - 1), int)


def _picked(node: Operator, x: Term, at: int, axis: _Axis, picks: Array) -> Term:
    """Each output's window, with zeros but for the input that it picks."""
    # Which way a tie goes rests on single precision, so the taps are a table, of a few bits each.
    windows = _windows(axis, picks, picks)
    taps = np.resize(picks, len(windows.starts)) - windows.starts
    taps = taps.clip(0, windows.width - 1).reshape(windows.runs, windows.run, 1)
    table = node.table(f"taps{at}", taps.shape, lambda _: taps, windows.width.bit_length())
    read, tap = _read(x, at, windows), _spread(table, x.rank - 1 - at)
    return formula("where(t == i, x, 0)", t=tap, i=position(read.shape, along(at + 2)), x=read)


def _mixed(node: Operator, x: Term, at: int, axis: _Axis) -> Term:
    """Each output's window, times its weights."""
    reach, curve = _FILTERS[node.attribute("mode")]
    stretch = min(axis.scale, 1) if node.attribute("antialias") else 1
    reach, last = math.ceil(reach / stretch), axis.size - 1.0
    places = np.arange(len(axis.at)) * axis.step + axis.origin
    # A tap that is as far away as the filter reaches has no weight.
    least, greatest = np.floor(places + 1e-9) + 1 - reach, np.ceil(places - 1e-9) - 1 + reach
    windows = _windows(axis, least.clip(0, last), greatest.clip(0, last))

    shape = (windows.runs, windows.run, windows.width, 1 if reach == 1 else 2 * reach)
    output = position(shape, along(0, windows.run) + along(1))
    text = "o * step + origin" if axis.origin else "o * step"
    place = formula(text, o=output, step=axis.step, origin=axis.origin)
    tap = position(
        shape, along(0, windows.jump) + along(1, windows.step) + along(2, 1, windows.first)
    )
    if reach == 1:
        weights = formula(curve, d=formula("abs(clip(c, 0, last) - i)", c=place, i=tap, last=last))
    else:
        # A neighbour beyond the edge either counts for nothing or stands for the edge.
        neighbour = apply("add", apply("floor", place), position(shape, along(3, 1, 1 - reach)))
        far = formula("abs(j - c) * stretch", j=neighbour, c=place, stretch=stretch)
        share = formula(curve, d=far, a=node.attribute("cubic_coeff_a", -0.75))
        is_excluded = node.attribute("exclude_outside")
        text = "where(clip(j, 0, last) == i, share, 0)"
        text = "where(j == i, share, 0) * (clip(j, 0, last) == j)" if is_excluded else text
        weights = reduce("sum", formula(text, j=neighbour, i=tap, share=share, last=last), [3])
        if is_excluded or stretch < 1:
            total = named("weights", reduce("sum", named("weights", weights), [2]))
            weights = formula("where(total == 0, 0, w / total)", w=weights, total=total)
    weights = views.reshape(named("weights", weights), shape[:3])
    return apply("mul", _read(x, at, windows), _spread(weights, x.rank - 1 - at))


def _windows(axis: _Axis, least: Array, greatest: Array) -> _Windows:
    """The narrowest that hold, for each output, the inputs from its `least` to its `greatest`."""
    wanted, taps = len(least), int((greatest - least).max()) + 1
    run = np.arange(1, min(wanted, _LONGEST_RUN) + 1)
    runs, jump, step = -(-wanted // run), np.round(run * axis.step), round(axis.step)
    drift = (run - 1) * abs(axis.step - step) + (runs - 1) * np.abs(run * axis.step - jump)
    # If runs overhang, the result is cut to size as it is written, which hinders fusing.
    work = np.where(wanted % run, (taps + drift) * runs * run / wanted * 1.5 + 2, taps + drift)
    best = int(np.round(work, 6).argmin())
    found = _Windows(int(runs[best]), best + 1, int(jump[best]), step, 0, 0)
    starts = found.starts[:wanted]
    first = int((least - starts).min())
    width = int((greatest - starts).max()) - first + 1
    if width >= axis.size:
        return _Windows(wanted, 1, 0, 0, 0, axis.size)
    return found._replace(first=first, width=width)


def _read(x: Term, at: int, windows: _Windows) -> Term:
    """Axis `at` gives way to the runs, the outputs of a run and the taps."""
    before = max(-int(windows.starts.min()), 0)
    after = max(int(windows.starts.max()) + windows.width - x.shape[at], 0)
    start = along(at, windows.jump, windows.first + before) + along(at + 1, windows.step)
    indices = every_axis(x.rank + 2)
    indices[at : at + 3] = [start + along(at + 2)]
    shape = replaced(x.shape, at, windows.runs, windows.run, windows.width)
    return views.affine(views.padded(x, {at: (before, after)}), shape, indices)


def _spread(table: Term, later_axes: int) -> Term:
    return views.reshape(table, (*table.shape, *[1] * later_axes))


def _summed(taps: Term, at: int, final: Shape | None) -> Term:
    """With the runs end to end, and cut to the `final` shape if there is one."""
    shape = (*taps.shape[:at], taps.shape[at] * taps.shape[at + 1], *taps.shape[at + 3 :])
    if final is None or final == shape:
        return views.reshape(reduce("sum", taps, [at + 2]), shape)
    taps = views.reshape(taps, replaced(shape, at, shape[at], taps.shape[at + 2]))
    return views.reshape(Reduce(replaced(final, at, final[at], 1), taps, (at + 1,), "sum"), final)
