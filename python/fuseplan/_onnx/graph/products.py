"""Contractions, the windows that convolutions and pools read, and lookups."""

import functools
import math
from collections.abc import Container, Sequence

import numpy as np

from fuseplan._core.chip.expressions import Index
from fuseplan._onnx.graph import idioms, views
from fuseplan._onnx.graph.arithmetic import apply
from fuseplan._onnx.graph.indices import ZERO, along, bounds, every_axis
from fuseplan._onnx.graph.terms import COPY, Lookup, Map, Product, Term
from fuseplan._onnx.reader.windows import AxisWindow

_DEEPEST = 40


def contraction(
    left: Term,
    right: Term,
    shape: Sequence[int],
    writes: Sequence[Index],
    letters: Sequence[str],
) -> Term:
    """The operands broadcast against each other, and each product is added at `writes`."""
    space = np.broadcast_shapes(left.shape, right.shape)
    left, right = views.broadcast(left, space), views.broadcast(right, space)
    return Product(tuple(shape), left, right, tuple(writes), letters)


def matmul(a: Term, b: Term) -> Term:
    """As numpy's."""
    (first, a), (second, b) = _without_factor(a), _without_factor(b)
    rows, columns = a.shape[-2:-1], b.shape[-1:] if b.rank > 1 else ()
    a = a if rows else views.reshape(a, (1, a.size))
    b = views.swapped(b) if columns else views.reshape(b, (1, b.size))
    if a.shape[-1] != b.shape[-1]:
        raise ValueError(f"it multiplies rows of {a.shape[-1]} by columns of {b.shape[-1]}")
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    shape = (*batch, a.shape[-2], b.shape[-2])
    a = views.reshape(a, (*a.shape[:-1], 1, a.shape[-1]))
    b = views.reshape(b, (*b.shape[:-2], 1, *b.shape[-2:]))
    letters = [*[*"bh", *[""] * len(batch)][: len(batch)], *"mnk"]
    y = contraction(a, b, shape, every_axis(len(shape)), letters)
    return idioms.scaled(views.reshape(y, (*batch, *rows, *columns)), first * second)


def _without_factor(x: Term) -> tuple[float, Term]:
    """Takes off a factor that would be an op of its own, such as one on a whole cache of keys."""
    scaled = views.beneath(x)
    factor, inner = idioms.unscaled(scaled)
    core = views.beneath(inner)
    if scaled.bits or inner.bits or (isinstance(core, Map) and core.size == inner.size):
        return 1.0, x
    return factor, views.like(x)(inner)


def made_apart(parts: Sequence[Term], private: Container[Term], depth: int = 0) -> Sequence[Term]:
    """Blocks of a product, or of a function of one, as values that each have their own product.

    Only the `private` values are cut up. Another would still be made whole for its other readers.
    """
    core, boxes = views.as_affine(parts[0])[0], []
    if core.constant or core not in private or depth == _DEEPEST:
        return parts
    for part in parts:
        source, indices = views.as_affine(part)
        extents = {str(axis): size for axis, size in enumerate(part.shape)}
        boxes.append([range(a, b + 1) for a, b in (bounds(x, extents) for x in indices)])
        if source is not core:
            return parts
    if sum(math.prod(map(len, box)) for box in boxes) != core.size:
        return parts

    def cut(x: Term, axes: Sequence[int]) -> list[Term]:
        blocks = [x] * len(boxes)
        for at, axis in enumerate(axes):
            runs = zip(blocks, (box[at] for box in boxes), strict=True)
            blocks = [views.sliced(y, axis, run.start, len(run)) for y, run in runs]
        return blocks

    made: list[Term]
    shapes = [tuple(map(len, box)) for box in boxes]
    if isinstance(core, Product) and all(index.rank for index in core.writes):
        axes = [int(index.terms[0][0]) for index in core.writes]
        sides = zip(shapes, cut(core.left, axes), cut(core.right, axes), strict=True)
        made = [Product(*each, core.writes, core.letters) for each in sides]
    elif isinstance(core, Map):
        blocks = {x: cut(x, range(core.rank)) for x in core.inputs}
        apart = {x: made_apart(each, private, depth + 1) for x, each in blocks.items()}
        if apart == blocks:
            return parts
        made = []
        for at, shape in enumerate(shapes):
            arguments = (apart[x][at] if isinstance(x, Term) else x for x in core.arguments)
            made.append(Map(shape, core.function, tuple(arguments)))
    else:
        return parts
    found = []
    for part, own, box in zip(parts, made, boxes, strict=True):
        own.bits, own.origin, own.role = core.bits, core.origin, core.role
        places = (x + -run.start for x, run in zip(views.as_affine(part)[1], box, strict=True))
        found.append(views.affine(own, part.shape, [*places]))
    return found


def windowed(x: Term, windows: Sequence[AxisWindow], fill: float = 0.0) -> Term:
    """The last axes of `x` give way to the windows' places, and then to their taps."""
    first, count = x.rank - len(windows), len(windows)
    widths, indices = {}, every_axis(first)
    for axis, w in enumerate(windows, first):
        reach = (w.size - 1) * w.stride + (w.kernel - 1) * w.dilation + 1
        widths[axis] = w.before, max(reach - w.before - x.shape[axis], 0)
        indices.append(along(axis, w.stride) + along(axis + count, w.dilation))
    shape = (*x.shape[:first], *(w.size for w in windows), *(w.kernel for w in windows))
    return views.affine(views.padded(x, widths, fill), shape, indices)


def lookup(table: Term, shape: Sequence[int], places: Sequence[Term | Index]) -> Term:
    """`table[places]`, at each point of `shape`. The places that are values broadcast to it."""
    used: set[int] = set()

    @functools.cache
    def picked(table: Term, depth: int) -> Term:
        read = views.varying_axes(table)
        picks = tuple(
            ZERO if axis not in read else x if isinstance(x, Index) else views.broadcast(x, shape)
            for axis, x in enumerate(places)
        )
        indices = [x for x in picks if isinstance(x, Index)]
        if len(indices) == len(picks):
            return views.affine(table, shape, indices)
        core = views.beneath(table)
        if isinstance(core, Map) and core.constant and core.function != COPY and depth < _DEEPEST:
            # Only the rows that are picked are dequantised.
            arguments = [
                picked(views.like(table)(x), depth + 1) if isinstance(x, Term) else x
                for x in core.arguments
            ]
            return apply(core.function, *arguments, bits=core.bits)
        used.update(read)
        made = table.once((Lookup, tuple(shape), picks), lambda: Lookup(tuple(shape), table, picks))
        made.bits = table.bits
        return made

    y = picked(table, 0)
    for axis, pick in enumerate(places):
        # Equal rows need no picking, but a runtime still does all the work that gives the picks.
        if isinstance(pick, Term) and not pick.constant and axis not in used:
            y = apply("where", pick, y, y, bits=y.bits)
    return y
