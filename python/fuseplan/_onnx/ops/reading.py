"""Reading a value at a point of an op's ranks, through all its views."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

from fuseplan._core.chip.expressions import Access, Call, Expression, Index, Operand
from fuseplan._core.chip.op_checks import MAX_PARTS, MAX_RANKS
from fuseplan._onnx.graph.indices import ZERO, Shape, bounds, composed, divided
from fuseplan._onnx.graph.terms import (
    COPY,
    Affine,
    Concat,
    Map,
    Merge,
    Number,
    Pad,
    Position,
    Softmax,
    Source,
    Term,
)

Place = tuple[Index, ...]


class Unfit(Exception):
    """No index reads `value` as it is wanted. One would, if it were a tensor of its own shape."""

    def __init__(self, value: Term) -> None:
        self.value = value


class Finer(Exception):
    """A rank was split, so the reading must start again."""


@dataclass(frozen=True)
class Stored:
    """Where a value is. `layout` has the factors of each of its axes, outermost first.

    A factor is an extent, and whether `tensor` has an axis for it; the value does not depend on
    the others.
    """

    tensor: str
    layout: Sequence[Sequence[tuple[int, bool]]]

    @property
    def shape(self) -> Shape:
        return tuple(extent for axis in self.layout for extent, is_kept in axis if is_kept)


def tensor_of(source: Source) -> str:
    return f"source {source.serial}"


class Space:
    """An op's ranks: one for each factor of each axis of a shape, and none for a size of 1."""

    def __init__(self, factors: Sequence[Sequence[int]]) -> None:
        self._lay_out([[extent for extent in axis if extent > 1] for axis in factors])

    def _lay_out(self, factors: list[list[int]]) -> None:
        self.factors = factors
        self.ranks = [[f"{a:02}.{f:02}" for f in range(len(x))] for a, x in enumerate(factors)]
        pairs = list(zip(self.ranks, factors, strict=True))
        self.extents = {rank: n for pair in pairs for rank, n in zip(*pair, strict=True)}
        self.point = tuple(Index.flattened(map(Index.of, ranks), sizes) for ranks, sizes in pairs)

    def split(self, rank: str, inner: int) -> None:
        axis, at = map(int, rank.split("."))
        self.factors[axis][at : at + 1] = self.extents[rank] // inner, inner
        self._lay_out(self.factors)


class _Guard(NamedTuple):
    """`part` of a padded or joined value is read only where `place` is in `range(size)`."""

    place: Index
    size: int
    part: Term


class Reader:
    """One try at reading for one op.

    It notes the `ranks` that it uses, the shapes of the `tensors` that it reads, the values that
    are `merged` in, and whether any read `is_guarded` against going out of range.
    """

    def __init__(self, space: Space, stored: Mapping[Term, Stored]) -> None:
        self.space, self.extents, self._stored = space, dict(space.extents), stored
        self.ranks: set[str] = set()
        self.tensors: dict[str, Shape] = {}
        self.is_guarded = False
        self._moves_data = True
        self.merged: list[Map] = []
        self._known: dict[tuple[Term, Place], Expression] = {}
        self._fill: float | None = None
        self._part_count = 0

    def expression(self, value: Term, at: Place) -> Expression:
        """What is not stored is computed on the spot."""
        if (value, at) not in self._known:
            found = self._operand(value, at) if value in self._stored else self.computed(value, at)
            self._known[value, at] = found
        return self._known[value, at]

    def computed(self, value: Term, at: Place) -> Expression:
        match value:
            case Map():
                self.merged.append(value)
                arguments = tuple(
                    self.expression(x, at) if isinstance(x, Term) else x for x in value.arguments
                )
                return arguments[0] if value.function == COPY else Call(value.function, arguments)
            case Affine() | Merge():
                return self.expression(value.x, self._beneath(value, at))
            case Softmax():
                return self.expression(value.pieces, at)
            case Number():
                return value.number
            case Position():
                index = self.used(composed(value.index, at))
                return index if index.terms else float(index.offset)
        return self._operand(value, at)

    def operand(self, value: Term, at: Place) -> Operand:
        """A plain read, with nothing computed."""
        if isinstance(found := self._operand(value, at), Operand):
            return found
        raise Unfit(value)

    def view(self, value: Term) -> Operand:
        """All of a value, for an output. Its indices may skip about, since nothing is loaded."""
        self._moves_data = False
        return self.operand(value, self.space.point)

    def used(self, index: Index) -> Index:
        self.ranks.update(rank for rank, _ in index.terms)
        return index

    def _operand(self, value: Term, at: Place) -> Operand | float:
        self._fill = None
        parts = tuple(self._parts(value, at, ()))
        fill = self._fill or 0.0
        return Operand(parts, fill) if parts else fill

    def _parts(self, value: Term, at: Place, guards: tuple[_Guard, ...]) -> Iterator[Access]:
        if isinstance(value, Source) or value in self._stored:
            yield self._access(value, at, guards)
        elif isinstance(value, Affine | Merge):
            yield from self._parts(value.x, self._beneath(value, at), guards)
        elif isinstance(value, Softmax):
            yield from self._parts(value.pieces, at, guards)
        elif isinstance(value, Pad):
            at = tuple(index + -before for index, before in zip(at, value.before, strict=True))
            axes = [a for a, size in enumerate(value.shape) if size != value.x.shape[a]]
            if (own := self._guards(value.x, at, axes)) != ():
                if self._fill is not None and self._fill != value.fill:
                    raise Unfit(value)
                self._fill = value.fill
            if own is not None:
                yield from self._parts(value.x, at, guards + own)
        elif isinstance(value, Concat):
            if self._part_count + len(value.parts) > MAX_PARTS * 3 // 4:
                raise Unfit(value)
            place = list(at)
            for part in value.parts:
                if not part.size:
                    yield self._access(part, tuple(place), ())
                elif (own := self._guards(part, place, [value.axis])) is not None:
                    yield from self._parts(part, tuple(place), guards + own)
                place[value.axis] += -part.shape[value.axis]
        else:
            raise Unfit(value)

    def _guards(
        self, part: Term, at: Sequence[Index], axes: Sequence[int]
    ) -> tuple[_Guard, ...] | None:
        """For the axes on which `at` can miss `part`. None if it always does."""
        guards = []
        for axis in axes:
            least, greatest = bounds(at[axis], self.extents)
            if greatest < 0 or least >= part.shape[axis]:
                return None
            if least < 0 or greatest >= part.shape[axis]:
                guards.append(_Guard(at[axis], part.shape[axis], part))
        return tuple(guards)

    def _beneath(self, view: Affine | Merge, at: Place) -> Place:
        if isinstance(view, Affine):
            return tuple(composed(index, at) for index in view.indices)
        place: list[Index] = []
        for index, run in zip(at, view.runs, strict=True):
            place += self._digits(index, view.x.shape[len(place) : len(place) + run], view)
        return tuple(place)

    def _access(self, value: Term, at: Place, guards: Sequence[_Guard]) -> Access:
        """Being out of the tensor's range is the only way in which a part is not read."""
        if stored := self._stored.get(value):
            tensor, sizes, indices = stored.tensor, list(stored.shape), []
            for index, factors in zip(at, stored.layout, strict=True):
                if any(is_kept for _, is_kept in factors):
                    digits = self._digits(index, [extent for extent, _ in factors], value)
                    indices += [x for x, (_, kept) in zip(digits, factors, strict=True) if kept]
        else:
            assert isinstance(value, Source)
            tensor, sizes, indices = tensor_of(value), list(value.shape), list(at)
        for guard in reversed(guards):
            axes = list(zip(indices, sizes, strict=True))
            if self._is_kept(guard, axes):
                continue
            if guard.size == 1 and (ZERO, 1) in axes:
                indices[axes.index((ZERO, 1))] = guard.place
            elif guard.size == 1 and stored and len(indices) < MAX_RANKS:
                indices.append(guard.place)
                sizes.append(1)
            elif guard.size == 1 and not self._moves_data and (whole := self._in_range(axes)):
                indices[whole[0]] += guard.place * sizes[whole[0]]
            else:
                raise Unfit(guard.part)
        self.tensors[tensor] = stored.shape if stored else value.shape
        self.is_guarded |= bool(guards)
        self._part_count += 1
        return Access(tensor, tuple(map(self.used, indices)))

    def _in_range(self, axes: Sequence[tuple[Index, int]]) -> list[int]:
        ends = ((*bounds(index, self.extents), size) for index, size in axes)
        return [at for at, (least, most, size) in enumerate(ends) if least >= 0 and most < size]

    def _is_kept(self, guard: _Guard, axes: Sequence[tuple[Index, int]]) -> bool:
        """Whether the guard holds wherever all these indices are in range."""
        least, greatest = bounds(guard.place, self.extents)
        for index, size in axes:
            factors = dict(index.terms)
            for rank, own in guard.place.terms:
                if other := factors.get(rank):
                    # other·place = own·index + rest
                    rest = bounds(guard.place * other + index * -own, self.extents)
                    ends = [Fraction(own * x + y, other) for x in (0, size - 1) for y in rest]
                    least = max(least, math.ceil(min(ends)))
                    greatest = min(greatest, math.floor(max(ends)))
        return least >= 0 and greatest < guard.size

    def _digits(self, index: Index, sizes: Sequence[int], value: Term) -> list[Index]:
        """`index` on axes of these sizes, of which only the first may be out of range."""
        digits = []
        for size in reversed(sizes[1:]):
            if (parts := divided(index, size, self.extents)) is None:
                self._split(index, size)
                raise Unfit(value)
            index = parts[0]
            digits.append(parts[1])
        return [index, *reversed(digits)]

    def _split(self, index: Index, size: int) -> None:
        """Splits a rank, if it can, so that its outer factor moves `index` by whole `size`s."""
        for rank, factor in index.terms:
            inner, extent = size // math.gcd(size, factor), self.space.extents.get(rank, 0)
            if 1 < inner < extent and extent % inner == 0 and len(self.space.extents) < MAX_RANKS:
                self.space.split(rank, inner)
                raise Finer
