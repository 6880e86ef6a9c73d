"""Ops that reshape, select or join, and those that make a tensor of a given shape."""

from collections.abc import Sequence

from onnx.numpy_helper import to_array

from fuseplan._core.errors import ProblemError
from fuseplan._onnx import treatments
from fuseplan._onnx.graph import views
from fuseplan._onnx.graph.arithmetic import MOST_COUNTED, apply, inside, number_in, position
from fuseplan._onnx.graph.idioms import concatenated
from fuseplan._onnx.graph.indices import along
from fuseplan._onnx.graph.terms import Number, Term
from fuseplan._onnx.node import Operator, rule

_MOST_PERIODS = 4096


@rule("ConstantOfShape", treatments.VIEW)
def filled(node: Operator) -> Term:
    given = node.attribute("value")
    return Number(node.shape, 0.0 if given is None else to_array(given).astype(float).item())


@rule("Range", treatments.ELEMENTWISE)
def evenly_spaced(node: Operator) -> Term:
    (start,), (step,) = node.constant(0) or [], node.constant(2) or []
    if node.result.is_integer and abs(start) + abs(step) * node.shape[0] < MOST_COUNTED:
        return position(node.shape, along(0, step, start))
    return apply("add", apply("mul", position(node.shape, along(0)), float(step)), float(start))


@rule("EyeLike", treatments.ELEMENTWISE)
def identity_matrix(node: Operator) -> Term:
    diagonal = position(node.shape, along(1) + along(0, -1))
    return apply("equal", diagonal, float(node.attribute("k", 0)))


@rule("Reshape Flatten Squeeze Unsqueeze", treatments.VIEW)
def reshape(node: Operator) -> Term:
    return views.reshape(node[0], node.shape)


@rule("Transpose", treatments.VIEW)
def transpose(node: Operator) -> Term:
    return views.transposed(node[0], node.attribute("perm") or range(node[0].rank)[::-1])


@rule("Expand", treatments.VIEW)
def expand(node: Operator) -> Term:
    return views.broadcast(node[0], node.shape)


@rule("Tile", treatments.VIEW)
def tile(node: Operator) -> Term:
    x = node[0]
    for axis, size in enumerate(node.shape):
        x = views.repeated(x, axis, size // x.shape[axis], whole=True)
    return x


@rule("DepthToSpace", treatments.VIEW)
def depth_to_space(node: Operator) -> Term:
    (batch, _, height, width), channels = node[0].shape, node.shape[1]
    block = node.attribute("blocksize")
    by_channel = node.attribute("mode") == "CRD"
    depth = (channels, block, block) if by_channel else (block, block, channels)
    x = views.reshape(node[0], (batch, *depth, height, width))
    order = (0, 1, 4, 2, 5, 3) if by_channel else (0, 3, 4, 1, 5, 2)
    return views.reshape(views.transposed(x, order), node.shape)


@rule("SpaceToDepth", treatments.VIEW)
def space_to_depth(node: Operator) -> Term:
    (batch, _, height, width), block = node.shape, node.attribute("blocksize")
    x = views.reshape(node[0], (batch, node[0].shape[1], height, block, width, block))
    order = (0, 1, 3, 5, 2, 4) if node.attribute("mode") == "CRD" else (0, 3, 5, 1, 2, 4)
    return views.reshape(views.transposed(x, order), node.shape)


@rule("Concat", treatments.VIEW)
def concat(node: Operator) -> Term:
    return concatenated(node.parts(), node.axis(0))


@rule("Split", treatments.VIEW)
def split(node: Operator) -> Sequence[Term]:
    axis, start, parts = node.axis(0), 0, []
    if not all(node.outputs):
        raise ProblemError("it leaves out an output, whose size is then unknown")
    for shape in node.output_shapes:
        size = shape[axis]
        parts.append(views.sliced(node[0], axis, start, size) if size else Number(shape, 0.0))
        start += size
    return parts


@rule("Slice", treatments.VIEW)
def slice_(node: Operator) -> Term:
    x, starts = node[0], node.integers("starts", 1) or []
    axes = node.axes(node.integers("axes", 3) or range(len(starts)))
    steps = node.integers("steps", 4) or [1] * len(starts)
    for axis, start, step in zip(axes, starts, steps, strict=True):
        first = min(max(start + x.shape[axis] * (start < 0), 0), x.shape[axis] - 1)
        x = views.sliced(x, axis, first, node.shape[axis], step)
    return x


@rule("Pad", treatments.VIEW)
def pad(node: Operator) -> Term:
    x, mode = node[0], node.attribute("mode", "constant")
    pads = node.integers("pads", 1) or node.attribute("paddings") or []
    axes = node.axes(node.integers("axes", 3) or range(len(pads) // 2))
    widths = {axis: (pads[at], pads[at + len(axes)]) for at, axis in enumerate(axes)}
    if mode != "constant":
        x = views.padded(x, {axis: (min(a, 0), min(b, 0)) for axis, (a, b) in widths.items()})
        for axis, (before, after) in widths.items():
            x = _continued(x, axis, max(before, 0), max(after, 0), mode)
        return x
    fill = node.scalar(2, node.attribute("value", 0.0))
    if (number := number_in(fill)) is not None:
        return views.padded(x, widths, number)
    node.treatment = treatments.ELEMENTWISE
    return apply("where", inside(node.shape, widths), views.padded(x, widths), fill)


def _continued(x: Term, axis: int, before: int, after: int, mode: str) -> Term:
    """With borders that repeat, wrap or reflect what is inside."""
    size = x.shape[axis]
    if mode not in ("edge", "reflect", "wrap"):
        raise ProblemError(f"its mode is {mode!r}, which ONNX does not define")
    period = {"edge": 0, "reflect": 2 * size - 2, "wrap": size}[mode]
    if period and before + after > _MOST_PERIODS * period:
        raise ProblemError(f"it repeats an axis more than {_MOST_PERIODS:,} times, the limit")
    parts, at = [], -before
    while at < size + after:
        place = at % period if period else min(max(at, 0), size - 1)
        if at == 0:
            step, run = 1, size
        elif not period:
            step, run = 0, before if at < 0 else after
        elif place < size:
            step, run = 1, size - place
        else:
            place, step, run = period - place, -1, period - place
        run = min(run, (0 if at < 0 else size + after) - at)
        parts.append(views.sliced(x, axis, place, run, step))
        at += run
    return views.joined(parts, axis)
