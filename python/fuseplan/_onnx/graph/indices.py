"""Arithmetic on indices. In the graph, an index's ranks are axes, named "0", "1" and so on."""

import functools
from collections.abc import Mapping, Sequence

from fuseplan._core.chip.expressions import Index

Shape = tuple[int, ...]

ZERO = Index()


@functools.lru_cache(4096)
def along(axis: int, factor: int = 1, offset: int = 0) -> Index:
    return Index(((str(axis), factor),) if factor else (), offset)


def every_axis(count: int) -> list[Index]:
    return [along(axis) for axis in range(count)]


def composed(index: Index, axes: Sequence[Index]) -> Index:
    """With `axes[n]` in place of axis `n`."""
    # Most indices are a number or one whole axis.
    if not index.terms:
        return index
    if len(index.terms) == 1 and index.terms[0][1] == 1 and not index.offset:
        inner = axes[int(index.terms[0][0])]
        if not inner.terms or (len(inner.terms) == 1 and inner.terms[0][1]):
            return inner
    factors: dict[str, int] = {}
    offset = index.offset
    for axis, outer in index.terms:
        inner = axes[int(axis)]
        offset += outer * inner.offset
        for rank, factor in inner.terms:
            factors[rank] = factors.get(rank, 0) + outer * factor
    return Index(tuple(sorted(term for term in factors.items() if term[1])), offset)


def bounds(index: Index, extents: Mapping[str, int]) -> tuple[int, int]:
    """Its least value and its greatest."""
    least = greatest = index.offset
    for rank, factor in index.terms:
        reach = factor * (extents[rank] - 1)
        least, greatest = (least + reach, greatest) if reach < 0 else (least, greatest + reach)
    return least, greatest


def divided(index: Index, size: int, extents: Mapping[str, int]) -> tuple[Index, Index] | None:
    """The quotient and the remainder, if those are indices too."""
    low = Index(tuple(term for term in index.terms if term[1] % size), index.offset)
    least, greatest = bounds(low, extents)
    if (carry := least // size) != greatest // size:
        return None
    high = tuple((rank, factor // size) for rank, factor in index.terms if factor % size == 0)
    return Index(high, carry), Index(low.terms, low.offset - carry * size)


def digits(index: Index, extents: Mapping[str, int]) -> list[str] | None:
    """Its ranks, outermost first, if they count 0, 1, 2 and so on as the digits of a number do."""
    ranks, step = [], 1
    for rank, factor in sorted(index.terms, key=lambda term: term[1]):
        if factor != step:
            return None
        ranks.append(rank)
        step *= extents[rank]
    return None if index.offset else ranks[::-1]


def replaced(sizes: Sequence[int], axis: int, *new: int) -> Shape:
    return (*sizes[:axis], *new, *sizes[axis + 1 :])
