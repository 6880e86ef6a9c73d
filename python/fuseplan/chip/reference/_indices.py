"""What an op's indices mean for its tiles. A rank of extent 1 is always 0, so it is left out."""

import math
from collections.abc import Sequence

from fuseplan._core.chip.expressions import Access, Index
from fuseplan._core.chip.ops import Op

Tile = dict[str, range]
"""The values of each of an op's ranks."""
Box = tuple[range, ...]
"""Elements of a tensor."""


def terms(op: Op, index: Index) -> list[tuple[str, int]]:
    return [(rank, factor) for rank, factor in index.terms if op.ranks[rank] > 1]


def ranks_of(op: Op, *accesses: Access) -> set[str]:
    return {rank for access in accesses for x in access.indices for rank, _ in terms(op, x)}


def whole_tile(op: Op) -> Tile:
    return {rank: range(extent) for rank, extent in op.ranks.items()}


def reach(index: Index, tile: Tile, size: int) -> range:
    """From the least value of the index to its greatest, without the padding."""
    least, greatest = extremes(index, tile)
    return range(max(least, 0), min(greatest + 1, size))


def extremes(index: Index, tile: Tile) -> tuple[int, int]:
    least = greatest = index.offset
    for rank, factor in index.terms:
        run = tile[rank]
        least += factor * run[0 if factor > 0 else -1]
        greatest += factor * run[-1 if factor > 0 else 0]
    return least, greatest


def elements(box: Box) -> int:
    return math.prod(map(len, box))


def row_major(shape: Sequence[int]) -> list[int]:
    """Each axis's stride, in elements."""
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def hull(runs: list[range], step: int = 1) -> range:
    return range(min(run[0] for run in runs), max(run[-1] for run in runs) + 1, step)


def is_plain(op: Op, index: Index, size: int) -> bool:
    """Whether the index is one rank that spans its axis, or the 0 of an axis with one element."""
    found = [(factor, op.ranks[rank]) for rank, factor in terms(op, index)]
    return index.offset == 0 and (found or [(1, 1)]) == [(1, size)]


def digits(op: Op, index: Index, size: int) -> list[str] | None:
    """The ranks, highest first, if the index counts through its axis as digits do; else None."""
    found, place = [], 1
    for rank, factor in sorted(terms(op, index), key=lambda term: term[1]):
        if factor != place:
            return None
        found.append(rank)
        place *= op.ranks[rank]
    return found[::-1] if (index.offset, place) == (0, size) else None


def covers(op: Op, access: Access, axis: int, size: int) -> bool:
    """Whether the op reads all of an axis, with no gaps and whatever it reads on the others."""
    index = access.indices[axis]
    others = Access(access.tensor, access.indices[:axis] + access.indices[axis + 1 :])
    length = 1
    for rank, factor in sorted(terms(op, index), key=lambda term: abs(term[1])):
        if abs(factor) > length or rank in ranks_of(op, others):
            return False
        length += abs(factor) * (op.ranks[rank] - 1)
    return reach(index, whole_tile(op), size) == range(size)
