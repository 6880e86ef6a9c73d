"""Ops that write at places that a tensor gives. Each reads and writes all of its data."""

import functools
import math
from collections.abc import Iterable, Mapping

import numpy as np

from fuseplan._onnx import treatments
from fuseplan._onnx.graph import views
from fuseplan._onnx.graph.arithmetic import apply, inside, position
from fuseplan._onnx.graph.indices import along, every_axis, replaced
from fuseplan._onnx.graph.products import lookup
from fuseplan._onnx.graph.terms import Array, Term
from fuseplan._onnx.node import Operator, rule
from fuseplan._onnx.rules.gathering import regular

# Each element is compared with every update that might land on it.
_MOST_UPDATES = 8
_FUNCTIONS = {"none": None, "add": "add", "mul": "mul", "max": "maximum", "min": "minimum"}


@rule("TensorScatter", treatments.LOOKUP)
def write_rows(node: Operator) -> Term:
    past, rows, axis = node[0], node[1], node.axis(-2)
    start = views.on_axis(node[2], 0, past.rank) if node.has(2) else 0.0
    along_axis = [size if at == axis else 1 for at, size in enumerate(past.shape)]
    row = apply("sub", position(along_axis, along(axis)), start)
    if node.attribute("mode") == "circular":
        row = apply("mod", row, float(past.shape[axis]))
    nearest, places = apply("clip", row, 0.0, rows.shape[axis] - 1.0), every_axis(past.rank)
    new = lookup(rows, past.shape, [*places[:axis], nearest, *places[axis + 1 :]])
    return apply("where", apply("equal", row, nearest), new, past)


@rule("Scatter ScatterElements", treatments.ELEMENTWISE)
def scatter_elements(node: Operator) -> Term:
    if not node.has(2):
        return node[0]
    axis, picks, updates = node.axis(0), node[1], node[2]
    count = picks.shape[axis]
    is_aligned = picks.shape == replaced(node.shape, axis, count)
    if count > _MOST_UPDATES or not is_aligned or _is_unusual(node):
        return _priced(node)
    each = ((views.sliced(x, axis, at, 1) for x in (picks, updates)) for at in range(count))
    return _updated(node, (({axis: pick}, update) for pick, update in each))


@rule("ScatterND", treatments.ELEMENTWISE)
def scatter_points(node: Operator) -> Term:
    if not node.has(2):
        return node[0]
    if _is_unusual(node):
        return _priced(node)
    depth, known = node[1].shape[-1], node.known(1)
    count = node[1].size // depth
    updates = views.reshape(node[2], (count, *node.shape[depth:]))
    if known is not None and (block := _block(node, known.reshape(count, depth), updates)):
        return block
    if count > _MOST_UPDATES:
        return _priced(node)
    points = views.reshape(node[1], (count * depth,))
    picks = [
        {axis: views.sliced(points, 0, at * depth + axis, 1) for axis in range(depth)}
        for at in range(count)
    ]
    return _updated(node, ((x, views.sliced(updates, 0, at, 1)) for at, x in enumerate(picks)))


def _updated(node: Operator, updates: Iterable[tuple[Mapping[int, Term], Term]]) -> Term:
    """Each update lands where the axes have the places that it picks."""
    y = node[0]
    for picks, update in updates:
        hits = (
            apply("equal", position(y.shape, along(axis)), apply("mod", x, float(y.shape[axis])))
            for axis, x in picks.items()
        )
        y = _merged(
            node, functools.reduce(functools.partial(apply, "logical_and"), hits), y, update
        )
    return y


def _merged(node: Operator, is_hit: Term, old: Term, update: Term) -> Term:
    function = _FUNCTIONS[node.attribute("reduction", "none")]
    return apply("where", is_hit, apply(function, old, update) if function else update, old)


def _block(node: Operator, points: Array, updates: Term) -> Term | None:
    """For an assignment to a slice, whose points fill a box in a regular order."""
    x, depth = node[0], points.shape[1]
    points = np.where(points < 0, points + x.shape[:depth], points)
    starts, ends = points.min(0).tolist(), (points.max(0) + 1).tolist()
    sizes = [end - start for start, end in zip(starts, ends, strict=True)]
    if math.prod(sizes) != len(points):
        return None
    order = np.full(sizes, -1)
    order[tuple((points - starts).T)] = np.arange(len(points))
    if order.min() < 0 or (index := regular(order, 0)) is None:
        return None
    box = views.affine(updates, (*sizes, *x.shape[depth:]), [index, *every_axis(x.rank)[depth:]])
    widths = {axis: (starts[axis], x.shape[axis] - ends[axis]) for axis in range(depth)}
    return _merged(node, inside(x.shape, widths), x, views.padded(box, widths))


def _is_unusual(node: Operator) -> bool:
    return node.attribute("reduction", "none") not in _FUNCTIONS


def _priced(node: Operator) -> Term:
    return node.opaque(1, node[0], *(node.summary(0, x) for x in node.given(1, 2)))
