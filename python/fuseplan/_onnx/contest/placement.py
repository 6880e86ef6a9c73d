"""Brings a value into the 2-D layout that an op needs, with copies where a view will not do."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fuseplan._core.contest import Tensor
from fuseplan._core.contest.graph_builder import GraphBuilder
from fuseplan._core.errors import ProblemError
from fuseplan._onnx.contest import views
from fuseplan._onnx.contest.limits import check_pieces
from fuseplan._onnx.contest.views import (
    COLUMN,
    FREE,
    PIECE,
    REPEAT,
    ROW,
    Axis,
    Role,
    SlowData,
    Value,
)


@dataclass
class _Factor:
    axis: int
    size: int
    now: Role
    wanted: Role


class Placer:
    """Adds graph inputs and layout copies to a builder, each only once."""

    def __init__(self, builder: GraphBuilder) -> None:
        self.builder = builder
        self.capacity = builder.profile.spec.fast_memory_capacity
        # The node being mapped, whose name the new ops get.
        self.name = ""
        self.copy_ops: set[int] = set()
        self._made: dict[object, list[Tensor]] = {}

    def place(self, value: Value, target: Sequence[Axis], *, dense: bool = True) -> Value:
        """`value` laid out as `target`. Unless `dense`, broadcasts within a piece stay implied."""
        if value.shape != (shape := Value(tuple(target)).shape):
            raise ProblemError(f"it has a tensor of shape {list(value.shape)}, not {list(shape)}")
        common = [views.align(*pair) for pair in zip(value.axes, target, strict=True)]
        if None in common:
            return self.place(self.joined(value), target, dense=dense)
        factors = [_Factor(at, *factor) for at, axis in enumerate(common) for factor in axis or ()]
        check_pieces(math.prod(f.size for f in factors if f.wanted is PIECE))
        pieces = self._inputs(value.source, factors) if value.source else value.pieces
        grid = views.as_array(pieces).reshape(_grid_shape(factors))
        # Each split or merge changes one axis only, so none needs its input whole.
        for role in (ROW, COLUMN):
            grid = self._split(grid, factors, role)
        grid = self._reshape(grid, factors, {ROW, COLUMN})
        for role in (COLUMN, ROW):
            grid = self._merge(grid, factors, role)
        if dense:
            grid = self._reshape(grid, factors, {REPEAT})
        _arrive(factors, lambda f: f.now is REPEAT and f.wanted is PIECE)
        axes = (
            views.axis_of(*((f.size, f.now) for f in factors if f.axis == at))
            for at in range(value.rank)
        )
        return Value(tuple(axes), tuple(np.broadcast_to(grid, _grid_shape(factors)).flat))

    def settled(self, value: Value) -> Value:
        """`value` in real tensors, with no FREE or REPEAT factor, and otherwise as it lies."""
        return self.place(value, [settled_axis(value, at) for at in range(value.rank)])

    def joined(self, value: Value) -> Value:
        """`value` as one tensor, with one role for each axis."""
        roles = (joined_role(value, at) for at in range(value.rank))
        return self.place(value, views.laid_out(value.shape, roles))

    def copied(self, x: Tensor, shape: tuple[int, int]) -> Tensor:
        def copy() -> list[Tensor]:
            return [self.builder.rearrange(x, shape=shape, name=f"{self.name}.reshape")]

        return self._once(("reshape", x.id, shape), copy)[0]

    def _once(self, key: object, make: Callable[[], list[Tensor]]) -> list[Tensor]:
        if key not in self._made:
            before = self.builder.op_count
            self._made[key] = make()
            self.copy_ops.update(range(before, self.builder.op_count))
        return self._made[key]

    def _inputs(self, source: SlowData, factors: list[_Factor]) -> list[Tensor]:
        stored = _arrive(factors, lambda f: f.now is FREE)
        count, shape = math.prod(_grid_shape(factors)), _piece_shape(factors)
        names = [source.name] if count == 1 else [f"{source.name}.{at}" for at in range(count)]
        return self._once(
            (source, views.axis_of(*((f.size, f.now) for f in stored))),
            lambda: [self.builder.input(*shape, name=name) for name in names],
        )

    def _split(self, grid: NDArray[Any], factors: list[_Factor], role: Role) -> NDArray[Any]:
        moving = [at for at, f in enumerate(factors) if (f.now, f.wanted) == (role, PIECE)]
        if not moving:
            return grid
        sizes = [factors[at].size for at in moving]
        count, axis = math.prod(sizes), int(role is COLUMN)

        def split(x: Tensor) -> list[Tensor]:
            return self._once(
                ("split", x.id, count, axis),
                lambda: self.builder.split(x, count, axis=axis, name=f"{self.name}.split"),
            )

        parts = views.as_array([part for x in grid.flat for part in split(x)])
        _arrive(factors, lambda f: (f.now, f.wanted) == (role, PIECE))
        parts = parts.reshape(*grid.squeeze(tuple(moving)).shape, *sizes)
        return np.moveaxis(parts, range(-len(moving), 0), moving)

    def _merge(self, grid: NDArray[Any], factors: list[_Factor], role: Role) -> NDArray[Any]:
        moving = [at for at, f in enumerate(factors) if (f.now, f.wanted) == (PIECE, role)]
        if not moving:
            return grid
        axis = int(role is COLUMN)

        def concat(parts: Sequence[Tensor]) -> Tensor:
            return self._once(
                ("concat", tuple(x.id for x in parts), axis),
                lambda: [self.builder.concat(*parts, axis=axis, name=f"{self.name}.concat")],
            )[0]

        wholes = [concat(parts) for parts in groups(grid, moving)]
        _arrive(factors, lambda f: (f.now, f.wanted) == (PIECE, role))
        return views.as_array(wholes).reshape(_grid_shape(factors))

    def _reshape(
        self, grid: NDArray[Any], factors: list[_Factor], roles: set[Role]
    ) -> NDArray[Any]:
        """Moves the factors that now have one of `roles` to the rows or columns that want them."""
        if not _arrive(
            factors, lambda f: f.now in roles and f.wanted in (ROW, COLUMN) and f.now != f.wanted
        ):
            return grid
        shape = _piece_shape(factors)
        return views.as_array([self.copied(x, shape) for x in grid.flat]).reshape(grid.shape)


def groups(grid: NDArray[Any], axes: Sequence[int]) -> list[list[Tensor]]:
    """The pieces that differ only along `axes`, for each index along the others."""
    size = math.prod(grid.shape[at] for at in axes)
    rows: list[list[Tensor]] = (
        np.moveaxis(grid, axes, range(-len(axes), 0)).reshape(-1, size).tolist()
    )
    return rows


def settled_axis(value: Value, at: int) -> Axis:
    """The axis with a place for each factor that has none yet."""
    default = views.plain_role(at, value.rank) if value.count(COLUMN) == 1 else ROW
    factors = ((size, default if role in (FREE, REPEAT) else role) for size, role in value.axes[at])
    return views.axis_of(*factors)


def joined_role(value: Value, at: int) -> Role:
    """Where an axis goes if it must lie within one piece: with its innermost factor that does."""
    within = [role for _, role in settled_axis(value, at) if role is not PIECE]
    if within:
        return within[-1]
    return views.plain_role(at, value.rank) if value.count(COLUMN) == 1 else ROW


def _arrive(factors: list[_Factor], chosen: Callable[[_Factor], bool]) -> list[_Factor]:
    """Gives the chosen factors the roles that they want, and returns them."""
    arrived = list(filter(chosen, factors))
    for factor in arrived:
        factor.now = factor.wanted
    return arrived


def _grid_shape(factors: list[_Factor]) -> list[int]:
    return [f.size if f.now is PIECE else 1 for f in factors]


def _piece_shape(factors: list[_Factor]) -> tuple[int, int]:
    stored = [(f.size, f.now) for f in factors]
    return views.length(stored, ROW), views.length(stored, COLUMN)
