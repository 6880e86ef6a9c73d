"""Ops that read or write at places that a tensor gives. Only a cache is written in place."""

import functools
import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from fuseplan._core.chip.expressions import Index
from fuseplan._onnx import treatments
from fuseplan._onnx.graph import masks, views
from fuseplan._onnx.graph.arithmetic import apply, formula, inside, position
from fuseplan._onnx.graph.indices import ZERO, along, every_axis, replaced
from fuseplan._onnx.graph.products import lookup
from fuseplan._onnx.graph.terms import COPY, Array, Map, Source, Term, Written
from fuseplan._onnx.node import Operator, rule

# The values of codes of 1 to 4 bits.
CODEBOOKS = ((2,), (4,), (8,), (16,))
# Each element is compared with every update that might land on it.
_MOST_UPDATES = 8
_FUNCTIONS = {"none": None, "add": "add", "mul": "mul", "max": "maximum", "min": "minimum"}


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


@rule("TensorScatter", treatments.LOOKUP)
def write_rows(node: Operator) -> Term:
    past, rows, axis = node[0], node[1], node.axis(-2)
    start = views.on_axis(node[2], 0, past.rank) if node.has(2) else 0.0
    if node.is_in_place:
        places: list[Term | Index] = [*every_axis(past.rank)]
        row = position(rows.shape, along(axis))
        if isinstance(start, Term):
            row = apply("add", row, start) if rows.shape[axis] > 1 else start
            row = views.broadcast(row, rows.shape)
        is_circular = node.attribute("mode") == "circular"
        places[axis] = apply("mod", row, float(past.shape[axis])) if is_circular else row
        if cache := _in_place(node, rows, places, [start] if isinstance(start, Term) else []):
            return cache
    along_axis = [size if at == axis else 1 for at, size in enumerate(past.shape)]
    row = apply("sub", position(along_axis, along(axis)), start)
    if node.attribute("mode") == "circular":
        row = apply("mod", row, float(past.shape[axis]))
    nearest, axes = apply("clip", row, 0.0, rows.shape[axis] - 1.0), every_axis(past.rank)
    new = lookup(rows, past.shape, [*axes[:axis], nearest, *axes[axis + 1 :]])
    return apply("where", apply("equal", row, nearest), new, past)


def _in_place(
    node: Operator, rows: Term, places: Sequence[Term | Index], positions: Sequence[Term]
) -> Term | None:
    """The first input with `rows` put in at `places`, which are made of `positions`."""
    past, indices = views.as_affine(node[0])
    is_plain = node.is_in_place and node.attribute("reduction", "none") == "none"
    if not is_plain or not isinstance(past, Source) or past.rank != len(places):
        return None
    fixed = [_fixed(x, size, rows.shape) for x, size in zip(places, node.shape, strict=True)]
    # The op that makes the rows loads their positions.
    read = [views.broadcast(x, rows.shape) for x in positions if masks.index_of(x) is None]
    arguments = (functools.reduce(functools.partial(apply, "add"), read), rows) if read else ()
    own = Map(rows.shape, "where" if read else COPY, (*arguments, rows))
    own.bits, own.role, own.constant = past.bits, "rows", False
    ordered = tuple(fixed[int(index.rank)] if index.rank else ZERO for index in indices)
    cache = Written(
        past.shape, node.outputs[0], "input", past.bits, past=past, rows=own, places=ordered
    )
    node.treatment = treatments.IN_PLACE
    return views.like(node[0])(cache)


def _fixed(place: Term | Index, size: int, shape: Sequence[int]) -> Term | Index:
    """A place on an axis of `size`, as an index if it is one."""
    if isinstance(place, Term) and (index := masks.index_of(place)) is not None:
        span = index.span({str(axis): range(n) for axis, n in enumerate(shape)})
        if span.start < -size or span.stop > size:
            raise ValueError(f"it writes {span.start} to {span.stop - 1} of an axis of {size}")
        if span.start >= 0 or span.stop <= 0:
            return index + size * (span.start < 0)
        return apply("mod", position(shape, index), float(size))
    return place


@rule("Scatter ScatterElements", treatments.ELEMENTWISE)
def scatter_elements(node: Operator) -> Term:
    if not node.has(2):
        return node[0]
    axis, picks, updates = node.axis(0), node[1], node[2]
    places = every_axis(picks.rank)
    if cache := _in_place(node, updates, [*places[:axis], picks, *places[axis + 1 :]], [picks]):
        return cache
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
    *outer, depth = node[1].shape
    shape = (*outer, *[1] * (len(node.shape) - depth))
    columns = [
        views.reshape(views.sliced(node[1], len(outer), at, 1), shape) for at in range(depth)
    ]
    places = [views.broadcast(x, node[2].shape) for x in columns]
    rest = every_axis(node[2].rank)[len(outer) :]
    if cache := _in_place(node, node[2], [*places, *rest], columns):
        return cache
    if node.skips and (block := _counted_block(node, [*map(masks.index_of, places), *rest])):
        return block
    known = node.known(1)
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


def _counted_block(node: Operator, places: Sequence[Index | None]) -> Term | None:
    """As `_block`, for points that ranges make. Those of a mask are too many to work out."""
    x, updates = node[0], node[2]
    reads, sizes, widths = [ZERO] * updates.rank, [], {}
    for axis, place in enumerate(places):
        if place is None or place.offset < 0 or [n for _, n in place.terms] not in ([], [1]):
            return None
        sizes.append(1)
        for own, _ in place.terms:
            reads[int(own)], sizes[-1] = along(axis), updates.shape[int(own)]
        widths[axis] = place.offset, x.shape[axis] - place.offset - sizes[-1]
    is_once = all(index.terms or n == 1 for index, n in zip(reads, updates.shape, strict=True))
    if not is_once or math.prod(sizes) != updates.size or min(x for _, x in widths.values()) < 0:
        return None
    box = views.padded(views.affine(updates, sizes, reads), widths)
    return _merged(node, inside(x.shape, widths), x, box)


def _is_unusual(node: Operator) -> bool:
    return node.attribute("reduction", "none") not in _FUNCTIONS


def _priced(node: Operator) -> Term:
    return node.opaque(1, node[0], *(node.summary(0, x) for x in node.given(1, 2)))
