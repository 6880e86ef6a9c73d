"""Views: other arrangements of the same elements."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, pairwise

import numpy as np

from fuseplan._core.chip.expressions import Index
from fuseplan._onnx.graph.indices import (
    ZERO,
    Shape,
    along,
    composed,
    divided,
    every_axis,
    replaced,
)
from fuseplan._onnx.graph.terms import (
    COPY,
    Affine,
    Concat,
    Map,
    Merge,
    Number,
    Pad,
    Source,
    Term,
    View,
)

# Views are read by recursion, and an op can read only so many tensors.
_DEEPEST = 40
_MOST_PARTS = 128


def affine(x: Term, shape: Sequence[int], indices: Sequence[Index]) -> Term:
    """`x[indices]`, at each point of `shape`."""
    own = _own_indices(shape := tuple(shape))
    places = tuple(composed(index, own) for index in indices)
    if isinstance(x, Affine):
        places = tuple(composed(index, places) for index in x.indices)
        x = x.x
    if shape == x.shape and places == own:
        return x
    if isinstance(x, Merge) and (unmerged := _unmerged(x, shape, places)):
        return affine(x.x, shape, unmerged)
    return x.once((Affine, shape, places), lambda: Affine(shape, _shallow(x), places))


def _unmerged(merge: Merge, shape: Shape, places: Sequence[Index]) -> list[Index] | None:
    """The same places in what was merged, if they are affine there."""
    extents = {str(axis): size for axis, size in enumerate(shape)}
    found: list[Index] = []
    for index, run in zip(places, merge.runs, strict=True):
        first = len(found)
        for size in reversed(merge.x.shape[first + 1 : first + run]):
            if (parts := divided(index, size, extents)) is None:
                return None
            index = parts[0]
            found.insert(first, parts[1])
        found.insert(first, index)
    return found


def as_affine(x: Term) -> tuple[Term, tuple[Index, ...]]:
    return (x.x, x.indices) if isinstance(x, Affine) else (x, _own_indices(x.shape))


@functools.lru_cache(4096)
def _own_indices(shape: Shape) -> tuple[Index, ...]:
    return tuple(ZERO if size == 1 else along(axis) for axis, size in enumerate(shape))


def _shallow(x: Term) -> Term:
    return _copied(x) if isinstance(x, View) and x.depth >= _DEEPEST else x


def _copied(x: Term) -> Term:
    copy = x.once(COPY, lambda: Map(x.shape, COPY, (x,)))
    copy.bits = x.bits
    return copy


def transposed(x: Term, order: Sequence[int]) -> Term:
    indices = [along(order.index(axis)) for axis in range(x.rank)]
    return affine(x, [x.shape[axis] for axis in order], indices)


def swapped(x: Term) -> Term:
    return transposed(x, [*range(x.rank - 2), x.rank - 1, x.rank - 2])


def broadcast(x: Term, shape: Sequence[int]) -> Term:
    if x.shape == tuple(shape):
        return x
    if np.broadcast_shapes(x.shape, tuple(shape)) != tuple(shape):
        raise ValueError(f"{list(x.shape)} does not broadcast to {list(shape)}")
    first = len(shape) - x.rank
    return affine(x, shape, [along(first + at, size > 1) for at, size in enumerate(x.shape)])


def sliced(x: Term, axis: int, start: int, size: int, step: int = 1) -> Term:
    if not (0 <= start < x.shape[axis] and 0 <= start + step * (size - 1) < x.shape[axis]):
        raise ValueError(f"it reads past the end of an axis of {x.shape[axis]}")
    indices = every_axis(x.rank)
    indices[axis] = along(axis, step, start)
    return affine(x, replaced(x.shape, axis, size), indices)


def on_axis(vector: Term, axis: int, rank: int) -> Term:
    """A vector, shaped to broadcast along one of `rank` axes."""
    return reshape(vector, (vector.size, *[1] * (rank - 1 - axis)) if vector.size > 1 else ())


def repeated(x: Term, axis: int, times: int, *, whole: bool = False) -> Term:
    """Each element of an axis `times` over, or else the `whole` axis."""
    size = x.shape[axis]
    one, many = ((1, size), (times, size)) if whole else ((size, 1), (size, times))
    x, shape = reshape(x, replaced(x.shape, axis, *one)), x.shape
    return reshape(broadcast(x, replaced(shape, axis, *many)), replaced(shape, axis, size * times))


def reshape(x: Term, shape: Sequence[int]) -> Term:
    """Splitting an axis is affine. So is merging axes that were one before."""
    shape = tuple(shape)
    if shape == x.shape:
        return x
    if math.prod(shape) != x.size:
        raise ValueError(f"{list(x.shape)} cannot become {list(shape)}")
    x = _coalesced(x, _cuts(x.shape) & _cuts(shape))
    runs, merged, indices = _regrouping(x.shape, shape)
    if len(runs) < (whole := x).rank:
        x = x.once((Merge, runs), lambda: Merge(merged, _shallow(whole), runs))
    return affine(x, shape, indices)


@functools.lru_cache(4096)
def _regrouping(old: Shape, new: Shape) -> tuple[Shape, Shape, Sequence[Index]]:
    """How many old axes make each merged one, the merged sizes, and the new axes' places there."""
    cuts = _cuts(old) & _cuts(new)
    groups = [(list(map(along, run)), [new[axis] for axis in run]) for run in _runs(new, cuts)]
    merged = tuple(math.prod(sizes) for _, sizes in groups)
    return tuple(map(len, _runs(old, cuts))), merged, [Index.flattened(*group) for group in groups]


def _cuts(shape: Sequence[int]) -> set[int]:
    """How many elements the axes up to each boundary have."""
    return set(accumulate(shape, lambda a, b: a * b))


def _runs(shape: Sequence[int], cuts: set[int]) -> Iterator[list[int]]:
    """The axes between the cuts, without those of size 1."""
    run, count = [], 1
    for axis, size in enumerate(shape):
        if size > 1:
            run.append(axis)
            if (count := count * size) in cuts:
                yield run
                run = []


def _coalesced(x: Term, cuts: set[int]) -> Term:
    """Without axes of size 1, and with neighbours between cuts as one where that is affine."""
    base, indices = as_affine(x)
    factors = [dict(index.terms) for index in indices]
    sizes: list[int] = []
    places = [ZERO] * x.rank
    for run in _runs(x.shape, cuts):
        sizes.append(x.shape[run[0]])
        for outer, inner in pairwise(run):
            if all(f.get(str(outer), 0) == f.get(str(inner), 0) * x.shape[inner] for f in factors):
                sizes[-1] *= x.shape[inner]
            else:
                places[outer] = along(len(sizes) - 1)
                sizes.append(x.shape[inner])
        places[run[-1]] = along(len(sizes) - 1)
    return affine(base, sizes, [composed(index, places) for index in indices])


def padded(x: Term, widths: Mapping[int, tuple[int, int]], fill: float = 0.0) -> Term:
    """`widths` has what to add before and after some axes. A negative width crops."""
    before, shape = [0] * x.rank, list(x.shape)
    for axis, (first, last) in widths.items():
        before[axis], shape[axis] = max(first, 0), shape[axis] + first + last
    for axis, (first, last) in widths.items():
        if (kept := x.shape[axis] + min(first, 0) + min(last, 0)) <= 0:
            return Number(tuple(shape), fill)
        x = sliced(x, axis, -min(first, 0), kept)
    if tuple(shape) == x.shape:
        return x
    key: tuple[Shape, Shape] = tuple(shape), tuple(before)
    return x.once((Pad, *key, fill), lambda: Pad(key[0], _shallow(x), key[1], fill))


def joined(parts: Sequence[Term], axis: int) -> Term:
    """An empty input stays a part, since it may be the past of a cache."""
    flat: list[Term] = []
    for part in parts:
        if isinstance(part, Concat) and part.axis == axis:
            flat += part.parts
        elif part.size or (isinstance(part, Source) and not part.constant):
            flat.append(_shallow(part))
    while len(flat) > _MOST_PARTS:
        starts = range(0, len(flat), _MOST_PARTS)
        flat = [_copied(joined(flat[at : at + _MOST_PARTS], axis)) for at in starts]
    if len(flat) == 1:
        return flat[0]
    shape = replaced(flat[0].shape, axis, sum(part.shape[axis] for part in flat))
    return flat[0].once((Concat, axis, *flat), lambda: Concat(shape, tuple(flat), axis))


def beneath(x: Term) -> Term:
    """What `x` rearranges, without padding or joining anything."""
    while isinstance(x, Affine | Merge):
        x = x.x
    return x


def varying_axes(x: Term, of_core: Iterable[int] | None = None) -> set[int]:
    """Those along which `x` is no broadcast, given those of what is `beneath` it."""
    if isinstance(x, Affine):
        return {int(axis) for at in varying_axes(x.x, of_core) for axis, _ in x.indices[at].terms}
    if isinstance(x, Merge):
        merged_in = [axis for axis, run in enumerate(x.runs) for _ in range(run)]
        return {merged_in[at] for at in varying_axes(x.x, of_core)}
    return {axis for axis in (range(x.rank) if of_core is None else of_core) if x.shape[axis] > 1}


def like(view: Term) -> Callable[[Term], Term]:
    """Arranges another value as `view` arranges what is `beneath` it."""

    def arrange(x: Term) -> Term:
        if isinstance(view, Affine):
            return affine(like(view.x)(x), view.shape, view.indices)
        return reshape(like(view.x)(x), view.shape) if isinstance(view, Merge) else x

    return arrange


def repeats(view: Term) -> bool:
    """Whether a view may show an element of its input twice."""
    if not isinstance(view, Affine):
        return False
    unused = {str(axis) for axis, size in enumerate(view.shape) if size > 1}
    for index in view.indices:
        span = 0
        for axis, factor in sorted(index.terms, key=lambda term: abs(term[1])):
            if abs(factor) <= span:
                return True
            span += abs(factor) * (view.shape[int(axis)] - 1)
            unused.discard(axis)
    return bool(unused)
