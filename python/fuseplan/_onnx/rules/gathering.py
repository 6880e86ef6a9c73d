"""Ops that read at places that a tensor gives."""

import numpy as np

from fuseplan._core.chip.expressions import Index
from fuseplan._onnx import treatments
from fuseplan._onnx.graph import views
from fuseplan._onnx.graph.arithmetic import apply, formula, position
from fuseplan._onnx.graph.indices import ZERO, along, every_axis, replaced
from fuseplan._onnx.graph.products import lookup
from fuseplan._onnx.graph.terms import Array, Term
from fuseplan._onnx.node import Operator, rule

# The values of codes of 1 to 4 bits.
CODEBOOKS = ((2,), (4,), (8,), (16,))


@rule("Gather", treatments.LOOKUP)
def gather(node: Operator) -> Term:
    x, axis, picks = node[0], node.axis(0), node[1]
    after, places, known = x.rank - 1 - axis, every_axis(len(node.shape)), node.known(1)
    place = place_of(known, picks, x.shape[axis], axis, after)
    if isinstance(place, Term):
        if known is not None and (view := in_runs(x, axis, known.ravel() % x.shape[axis])):
            node.treatment = treatments.VIEW
            return views.reshape(view, node.shape)
        if x.constant and x.shape in CODEBOOKS and node.element(0).is_number:
            node.treatment = treatments.ELEMENTWISE
            each = (views.reshape(views.sliced(x, 0, at, 1), ()) for at in range(x.size))
            entries = [*map(float, given)] if (given := node.constant(0)) else [*each]
            return apply("codebook", picks, *entries * (16 // x.size))
    return _picked(node, [*places[:axis], place, *places[len(places) - after :]])


def in_runs(x: Term, axis: int, picks: Array) -> Term | None:
    """A view for picks that rise evenly in evenly spaced runs, as `0 0 1 1` and `0 1 0 1` do."""
    steps = np.diff(picks)
    breaks = np.flatnonzero(steps != steps[:1])
    run = int(breaks[0]) + 1 if breaks.size else len(picks)
    if len(picks) % run or (index := regular(picks.reshape(-1, run), axis)) is None:
        return None
    indices = every_axis(x.rank + 1)
    indices[axis : axis + 2] = [index]
    runs = views.affine(x, replaced(x.shape, axis, len(picks) // run, run), indices)
    return views.reshape(runs, replaced(x.shape, axis, len(picks)))


@rule("GatherElements", treatments.LOOKUP)
def gather_elements(node: Operator) -> Term:
    axis, places = node.axis(0), every_axis(node[0].rank)
    if any(n > node[0].shape[at] for at, n in enumerate(node.shape) if at != axis):
        raise ValueError("its indices are larger than its data")
    place = place_of(node.known(1), node[1], node[0].shape[axis], 0, 0)
    return _picked(node, [*places[:axis], place, *places[axis + 1 :]])


@rule("GatherND", treatments.LOOKUP)
def gather_points(node: Operator) -> Term:
    x, points, known = node[0], node[1], node.known(1)
    batch, depth = node.attribute("batch_dims", 0), points.shape[-1]
    after, places = x.rank - batch - depth, every_axis(len(node.shape))
    picked = [
        place_of(
            None if known is None else known[..., at],
            views.reshape(views.sliced(points, points.rank - 1, at, 1), points.shape[:-1]),
            x.shape[batch + at],
            0,
            after,
        )
        for at in range(depth)
    ]
    return _picked(node, [*places[:batch], *picked, *places[len(places) - after :]])


def _picked(node: Operator, places: list[Term | Index]) -> Term:
    if all(isinstance(place, Index) for place in places):
        node.treatment = treatments.VIEW
    return lookup(node[0], node.shape, places)


def place_of(known: Array | None, picks: Term, size: int, before: int, after: int) -> Term | Index:
    """Picks from an axis of `size`, with other axes of the result `before` and `after` theirs."""
    if known is not None:
        if known.min() < -size or known.max() >= size:
            raise ValueError(f"it picks {known.min()} to {known.max()} from an axis of {size}")
        if (index := regular(known % size, before)) is not None:
            return index
    return views.reshape(picks, (*picks.shape, *[1] * after))


def regular(picks: Array, first_axis: int) -> Index | None:
    """The index that gives these numbers, if they rise evenly along each axis."""
    picks, index = np.asarray(picks, np.int64), ZERO
    for axis in (axis for axis, size in enumerate(picks.shape) if size > 1):
        steps = np.diff(picks, axis=axis)
        if steps.min() != steps.max():
            return None
        index += along(first_axis + axis, int(steps.min()))
    return index + int(picks.flat[0])


@rule("OneHot", treatments.ELEMENTWISE)
def one_hot(node: Operator) -> Term:
    axis = node.attribute("axis", -1) % len(node.shape)
    picks = views.reshape(node[0], replaced(node.shape, axis, 1))
    picks = apply("trunc", picks) if node.element(0).is_float else picks
    off, on = node.constant(2) or (views.sliced(node[2], 0, at, 1) for at in (0, 1))
    return formula(
        "where(logical_or(picks == i, picks == i - depth), on, off)",
        picks=picks,
        i=position(node.shape, along(axis)),
        depth=float(node.shape[axis]),
        on=on,
        off=off,
    )
