"""Operations on N-D values, written as 2-D MatMuls and Pointwise ops on their pieces."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from fuseplan._core.contest import Tensor
from fuseplan._core.contest.graph_builder import GraphBuilder
from fuseplan._onnx.contest import views
from fuseplan._onnx.contest.placement import Placer, groups, joined_role, settled_axis
from fuseplan._onnx.contest.views import COLUMN, FREE, PIECE, REPEAT, ROW, Axis, SlowData, Value

# Slices that are one of at most this many equal parts share a single op that splits the tensor.
_MOST_SHARED_PARTS = 16


class Lowering(Placer):
    def __init__(self, builder: GraphBuilder, *, vector_depthwise: bool) -> None:
        super().__init__(builder)
        self.vector_depthwise = vector_depthwise

    def reshape(self, x: Value, shape: Sequence[int]) -> Value:
        if view := views.regrouped(x, shape):
            return view
        plain = Value(views.plain(shape))
        return replace(plain, pieces=(self.copied(self.joined(x).pieces[0], _piece_shape(plain)),))

    def elementwise(self, operands: Sequence[Value], flops: float) -> Value:
        """One op for each piece of the largest computed operand, whose layout the others take."""
        shape = np.broadcast_shapes(*(x.shape for x in operands))
        wide = [views.broadcast(x, shape) for x in operands]
        stored = [x for x in wide if not _is_immediate(x)] or wide[:1]
        leader = _leader(stored)
        target = [
            settled_axis(leader, at)
            if any(views.length(x.axes[at], REPEAT) < size for x in stored)
            else views.axis_of((size, REPEAT))
            for at, size in enumerate(shape)
        ]
        placed = [self.place(x, target, dense=False).pieces for x in stored]
        return self._each(list(zip(*placed, strict=True)), target, flops)

    def reduce(self, x: Value, axes: Collection[int], flops: float) -> Value:
        """Reduces `axes` to length 1."""
        x = self.settled(x)
        reduced = [factor for at in axes for factor in x.axes[at]]
        rows, columns, parts = (views.length(reduced, role) for role in (ROW, COLUMN, PIECE))
        height, width = x.count(ROW) // rows, x.count(COLUMN) // columns
        if rows > 1 and columns > 1:
            # Columns first, or the op would need its input whole.
            x, flops = self._partly_reduced(x, (x.count(ROW), width), flops, "columns"), 1
            columns = 1
        if parts > 1 and rows * columns > 1 and 4 * parts * rows * columns > self.capacity:
            # The bands of a large image were cut because they do not fit together.
            x, flops = self._partly_reduced(x, (height, width), flops, "part"), 1
        inputs = groups(x.grid(), sorted(axes))
        target = [() if at in axes else axis for at, axis in enumerate(x.axes)]
        return self._each(inputs, target, flops * len(inputs[0]))

    def matmul(self, a: Value, b: Value) -> Value:
        """As numpy's. Leading axes join the rows if `b` has none, and are unrolled otherwise."""
        if a.rank == 1:
            y = self.matmul(self.reshape(a, (1, *a.shape)), b)
            return self.reshape(y, y.shape[:-2] + y.shape[-1:] if b.rank > 1 else ())
        if b.rank == 1:
            y = self.matmul(a, self.reshape(b, (*b.shape, 1)))
            return self.reshape(y, y.shape[:-1])
        batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        a = views.broadcast(a, (*batch, *a.shape[-2:]))
        if math.prod(b.shape[:-2]) == 1 and not (b.source and _is_turned(a)):
            return self.product(a, self.reshape(b, b.shape[-2:]), _all(a.shape[:-1], ROW))
        b = views.broadcast(b, (*batch, *b.shape[-2:]))
        if _is_turned(a) and (b.source or _is_turned(b)):
            # (A·B)ᵀ = Bᵀ·Aᵀ reads both as they lie.
            a, b = views.swapped(b), views.swapped(a)
            return views.swapped(self.product(a, b, _all(a.shape[-2:-1], ROW)))
        return self.product(a, b, _all(a.shape[-2:-1], ROW))

    def product(self, a: Value, b: Value, rows: Sequence[Axis]) -> Value:
        """[batch..., rows..., K] times [batch..., K, N], with the row axes laid out as `rows`."""
        batch = _all(b.shape[:-2], PIECE)
        a = self.place(a, (*batch, *rows, *_all(a.shape[-1:], COLUMN)))
        b = self.place(b, (*batch, *views.plain(b.shape[-2:])))
        share = len(a.pieces) // len(b.pieces)
        pieces = tuple(
            self.builder.matmul(lhs, b.pieces[at // share], name=self._numbered(at, len(a.pieces)))
            for at, lhs in enumerate(a.pieces)
        )
        return Value((*a.axes[:-1], b.axes[-1]), pieces)

    def resize(self, x: Value, shape: Sequence[int], flops: float = 0) -> Value:
        """Any op that changes the lengths of axes. `flops` are for each output element."""
        before, after = [], []
        for at, size in enumerate(shape):
            axis = new = settled_axis(x, at)
            if size != x.shape[at]:
                # Bands of an image stay apart, if the new length can be cut in the same way.
                bands = axis[0][0] if len(axis) == 2 and axis[0][1] is PIECE else 1
                bands, role = 1 if size % bands else bands, joined_role(x, at)
                axis = views.axis_of((bands, PIECE), (x.shape[at] // bands, role))
                new = views.axis_of((bands, PIECE), (size // bands, role))
            before.append(axis)
            after.append(new)
        return self.resize_as(self.place(x, before), after, flops)

    def resize_as(
        self, x: Value, axes: Sequence[Axis], flops: float = 0, weights: Sequence[Tensor] = ()
    ) -> Value:
        """One op from each piece of `x` to the same piece of `axes`."""
        # The builder charges for the larger of input and output.
        shrinking = min(1, math.prod(map(views.length, axes)) / math.prod(x.shape))
        return self._each([[piece, *weights] for piece in x.pieces], axes, flops * shrinking)

    def take(self, x: Value, axis: int, start: int, size: int, unit: int) -> Value:
        """`size` entries of an axis from `start`. Sibling slices are all multiples of `unit`."""
        total = x.shape[axis]
        shape = views.with_item(x.shape, axis, size)
        if size == total:
            return x
        if size == 0:
            return Value(views.plain(shape))
        if x.source:
            return self.select(x, shape, axis, start)
        leading, role = x.axes[axis][0]
        if role is PIECE and math.gcd(start, size) % (total // leading) == 0:
            unit = total // leading
        elif math.gcd(start, size, total) % unit or total // unit > _MOST_SHARED_PARTS:
            return self.resize(x, shape)
        within = joined_role(x, axis)
        target = [settled_axis(x, at) for at in range(x.rank)]
        target[axis] = views.axis_of((total // unit, PIECE), (unit, within))
        parts = self.place(x, target).grid()
        target[axis] = views.axis_of((size // unit, PIECE), (unit, within))
        chosen = parts.take(range(start // unit, (start + size) // unit), axis)
        return Value(tuple(target), tuple(chosen.flat))

    def select(self, x: Value, shape: Sequence[int], *which: object) -> Value:
        """Part of a weight or an input, which is read from slow memory as it is needed."""
        assert x.source
        return views.from_source(x.source.viewed(x.shape, tuple(shape), *which), shape)

    def look_up(
        self, rows: SlowData, shape: Sequence[int], indices: Value, inner_axes: int
    ) -> Value:
        """What `indices` pick from a table in slow memory, with `inner_axes` after their own."""
        picked = views.from_source(rows, shape)
        if indices.source:
            return picked
        indices = self.reshape(indices, (*indices.shape, *[1] * inner_axes))
        return self.opaque([picked, self.place(indices, views.plain(indices.shape))], shape, 0)

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        if len(parts) == 1:
            return parts[0]
        leader = _leader(parts)
        layout = [settled_axis(leader, at) for at in range(leader.rank)]
        unrolled = views.length(layout[axis], PIECE) == leader.shape[axis] > 1
        role = PIECE if unrolled else joined_role(leader, axis)

        def along(size: int) -> tuple[Axis, ...]:
            return views.with_item(layout, axis, views.axis_of((size, role)))

        placed = [self.place(x, along(x.shape[axis])) for x in parts]
        target = along(sum(x.shape[axis] for x in parts))
        if unrolled:
            return Value(target, tuple(np.concatenate([x.grid() for x in placed], axis).flat))
        return self._each(list(zip(*(x.pieces for x in placed), strict=True)), target, 0)

    def opaque(self, operands: Sequence[Value], shape: Sequence[int], flops: float) -> Value:
        """One op that reads all of its operands, for a pattern that the 2-D model cannot state."""
        pieces = [x for v in operands if not _is_immediate(v) for x in self.settled(v).pieces]
        return self._each([pieces], views.plain(shape), flops)

    def _each(
        self, inputs: Sequence[Sequence[Tensor]], axes: Sequence[Axis], flops: float
    ) -> Value:
        """A Pointwise op for each piece of the layout `axes`."""
        result = Value(tuple(axes))
        shape, count = _piece_shape(result), len(inputs)
        pieces = (
            self.builder.rearrange(*reads, shape=shape, flops=flops, name=self._numbered(at, count))
            for at, reads in enumerate(inputs)
        )
        return replace(result, pieces=tuple(pieces))

    def _partly_reduced(self, x: Value, shape: tuple[int, int], flops: float, step: str) -> Value:
        name = f"{self.name}.{step}"
        pieces = (self.builder.pointwise(p, shape=shape, flops=flops, name=name) for p in x.pieces)
        return replace(x, pieces=tuple(pieces))

    def _numbered(self, at: int, count: int) -> str:
        return self.name if count == 1 else f"{self.name}.{at}"


def _all(shape: Sequence[int], role: views.Role) -> tuple[Axis, ...]:
    return views.laid_out(shape, [role] * len(shape))


def _piece_shape(x: Value) -> tuple[int, int]:
    return x.count(ROW), x.count(COLUMN)


def _is_immediate(x: Value) -> bool:
    """A constant scalar is part of the instruction, not a tensor."""
    return x.source is not None and x.source.constant and x.count(FREE) == 1


def _is_turned(x: Value) -> bool:
    """Whether a matrix's rows lie along the columns of its pieces, and the other way round."""
    roles = [{role for _, role in axis} for axis in x.axes[-2:]]
    return roles == [{COLUMN}, {ROW}]


def _leader(operands: Sequence[Value]) -> Value:
    """The operand that would cost most to move. Weights and inputs cost nothing."""
    return max(
        operands, key=lambda x: (not x.source, x.count(ROW, COLUMN, PIECE, FREE), -len(x.pieces))
    )
