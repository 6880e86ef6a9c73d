"""N-D values as views of 2-D tensors.

Each axis of a value is a product of factors, outermost first, and each factor has a role: it
runs along the rows of a 2-D tensor, along its columns, or from one tensor (a *piece*) to the next.
Queries of shape [1, 128, 384] have the factors 128 ROW and 384 COLUMN. Reshaping them to
[1, 128, 12, 32] and transposing only regroups factors. The MatMul that then needs the 12 as PIECE
pays for the split. The order of a tensor's rows, or of its columns, is not tracked: no cost
depends on it.
"""

from __future__ import annotations

import enum
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fuseplan._core.contest import Tensor


class Role(enum.Enum):
    ROW = enum.auto()
    COLUMN = enum.auto()
    PIECE = enum.auto()
    # Broadcast, so stored nowhere.
    REPEAT = enum.auto()
    # Of a weight or an input, which is laid out in whatever way its reader wants.
    FREE = enum.auto()


ROW, COLUMN, PIECE, REPEAT, FREE = Role

Factor = tuple[int, Role]
Axis = tuple[Factor, ...]


@dataclass(frozen=True)
class SlowData:
    """Data that starts in slow memory. `selection` tells apart the views of one name."""

    name: str
    constant: bool
    selection: tuple[object, ...] = ()

    def viewed(self, *how: object) -> SlowData:
        return replace(self, selection=(*self.selection, *how))


@dataclass(frozen=True)
class Value:
    """Either `pieces`, in the order of the PIECE factors, or a `source` with FREE factors."""

    axes: tuple[Axis, ...]
    pieces: tuple[Tensor, ...] = ()
    source: SlowData | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(length(axis) for axis in self.axes)

    @property
    def rank(self) -> int:
        return len(self.axes)

    def count(self, *roles: Role) -> int:
        return math.prod(length(axis, *roles) for axis in self.axes)

    def grid(self) -> NDArray[Any]:
        """The pieces as an array, with a dimension for each axis."""
        return as_array(self.pieces).reshape([length(axis, PIECE) for axis in self.axes])


def as_array(pieces: Sequence[Tensor]) -> NDArray[Any]:
    return np.fromiter(pieces, object, len(pieces))


def length(axis: Iterable[Factor], *roles: Role) -> int:
    """The product of the factors, or of those that have one of `roles`."""
    return math.prod(size for size, role in axis if not roles or role in roles)


def axis_of(*factors: Factor) -> Axis:
    """Leaves out factors of 1, and joins neighbours that have one role."""
    joined: list[Factor] = []
    for size, role in factors:
        if joined and joined[-1][1] is role:
            joined[-1] = (joined[-1][0] * size, role)
        elif size != 1:
            joined.append((size, role))
    return tuple(joined)


def laid_out(shape: Sequence[int], roles: Iterable[Role]) -> tuple[Axis, ...]:
    return tuple(axis_of(factor) for factor in zip(shape, roles, strict=True))


def plain_role(axis: int, rank: int) -> Role:
    """The usual 2-D view: the last axis is the columns, and the others are the rows."""
    return COLUMN if axis == rank - 1 else ROW


def plain(shape: Sequence[int]) -> tuple[Axis, ...]:
    return laid_out(shape, (plain_role(at, len(shape)) for at in range(len(shape))))


def from_source(source: SlowData, shape: Sequence[int]) -> Value:
    return Value(laid_out(shape, [FREE] * len(shape)), source=source)


def align(
    first: Sequence[Factor], second: Sequence[tuple[int, Any]]
) -> list[tuple[int, Role, Any]] | None:
    """Cuts two factorings of one length into common factors, or None if they do not nest."""
    left, right = list(first[::-1]), [factor for factor in second[::-1] if factor[0] != 1]
    common = []
    while left and right:
        (a, role), (b, tag) = left.pop(), right.pop()
        size = min(a, b)
        if a % size or b % size:
            return None
        common.append((size, role, tag))
        if a > size:
            left.append((a // size, role))
        if b > size:
            right.append((b // size, tag))
    return common


def regrouped(value: Value, shape: Sequence[int]) -> Value | None:
    """A reshape that moves nothing, or None if the new axes cut across the factors."""
    factors = axis_of(*(factor for axis in value.axes for factor in axis))
    common = align(factors, [(size, at) for at, size in enumerate(shape)])
    if common is None:
        return None
    axes = (
        axis_of(*((size, role) for size, role, axis in common if axis == at))
        for at in range(len(shape))
    )
    return replace(value, axes=tuple(axes))


def transposed(value: Value, order: Sequence[int]) -> Value:
    axes = tuple(value.axes[at] for at in order)
    if value.source:
        return Value(axes, source=value.source.viewed(value.shape, tuple(order)))
    return Value(axes, tuple(value.grid().transpose(order).flat))


def swapped(value: Value) -> Value:
    """The last two axes exchanged."""
    return transposed(value, [*range(value.rank - 2), value.rank - 1, value.rank - 2])


def broadcast(value: Value, shape: Sequence[int]) -> Value:
    axes = ((),) * (len(shape) - value.rank) + value.axes
    widened = (axis or axis_of((size, REPEAT)) for axis, size in zip(axes, shape, strict=True))
    return replace(value, axes=tuple(widened))


def with_item(items: Sequence[Any], at: int, item: object) -> tuple[Any, ...]:
    return (*items[:at], item, *items[at + 1 :])
