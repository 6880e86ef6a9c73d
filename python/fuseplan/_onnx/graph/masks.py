"""Masks, as exporters write them, turned into bands.

A model makes its mask once, as a tensor that every head and layer reads. Here the arithmetic that
leads to a softmax is written out as one expression, and split into a band and what is left inside
it. That is the scores, and at most a row of padding:

    x + where(and(t <= m, pad[t]), 0, -inf)   →   where(m-t >= 0, x + where(pad[t], 0, -inf), -inf)
"""

import math
from collections.abc import Collection, Sequence

import numpy as np

from fuseplan._core.chip import bands
from fuseplan._core.chip.expressions import Access, Call, Expression, Index, Operand, distinct_parts
from fuseplan._onnx.graph import views
from fuseplan._onnx.graph.arithmetic import Argument, apply, number_in, position
from fuseplan._onnx.graph.indices import along, composed, every_axis
from fuseplan._onnx.graph.terms import COPY, Array, Concat, Map, Pad, Position, Term

# Past these, a value is taken as it is.
_MOST_STEPS = 96
_MOST_PARTS = 8
_TRUTH_BITS = 8


def banded_scores(x: Term, axes: Sequence[int]) -> Term:
    """Scores with the same softmax along `axes`, and -inf outside their band.

    A finite filling may leave a padding token nothing to attend to. Its softmax is then even over
    its band, where the model's is over the whole row.
    """

    def make() -> Term:
        written = _Written(x)
        ranks = list(map(str, axes))
        band, mask = bands.softmax_band(written.value, written.extents, ranks, is_padded=True)
        made = written.masked(band, mask, -math.inf) if band else x
        return made.once(key, lambda: made)

    return x.once(key := (banded_scores, *axes), make) if x.is_masked else x


def banded_operand(x: Term) -> Term:
    """The same operand of a product, with any band of zeros made by its own op."""
    core = views.beneath(x)
    if not core.is_masked or core.constant or core.bits:
        return x
    written = _Written(core)
    mask = bands.Mask(written.value, written.extents)
    band = mask.band(lambda y: y == 0)
    if not any(len(index.terms) > 1 for index in band):
        return x
    made = core.once(banded_operand, lambda: written.masked(band, mask, 0.0))
    views.beneath(made).origin = core.origin
    return views.like(x)(made)


def index_of(x: Term) -> Index | None:
    """The index that gives each element, if positions and whole numbers alone make one."""
    form = bands.affine_form(bands.Mask((written := _Written(x)).value, written.extents).within(()))
    return form[0] + int(form[1]) if form and float(form[1]).is_integer() else None


def stored_band(values: Array, stored: Term) -> Term | None:
    """A constant as a function of places, if it has one value outside some of its diagonals.

    It is still read inside them, if it varies there and the rest is a mask's filling.
    """
    shape = values.shape
    rows, columns = shape[-2:]
    sheets = values.reshape(-1, rows, columns)
    for corner in sheets[0, 0, -1], sheets[0, -1, 0]:
        kept, is_low = (sheets != corner).any(0), float(corner) <= bands.LOW
        at = np.flatnonzero(kept.any(1))
        if not at.size or (rows == 1 and not is_low and values.dtype != bool):
            continue
        firsts, lasts = kept.argmax(1)[at], columns - 1 - kept[:, ::-1].argmax(1)[at]
        least, most = int((firsts - at).min()), int((lasts - at).max())
        inner = sheets[0, at[0], firsts[0]]
        is_inside = np.tri(rows, columns, most, bool) & ~np.tri(rows, columns, least - 1, bool)
        is_even = not ((sheets != inner) & is_inside).any()
        if (is_even or is_low) and not is_inside.all():
            sides = (1,) * (len(shape) - 2) + (rows, columns)
            lead = position(sides, along(len(shape) - 1) + along(len(shape) - 2, -1))
            tests = apply("greater_equal", lead, float(least)), apply("less", lead, most + 1.0)
            test = apply("logical_and", *tests, bits=_TRUTH_BITS)
            within = float(inner) if is_even else stored
            made = apply("where", test, within, float(corner), bits=stored.bits)
            return views.broadcast(made, shape)
    return None


class _Written:
    """A value as an expression in its axes. What has no mask in it is an operand."""

    def __init__(self, x: Term) -> None:
        self._shape = x.shape
        self.extents = {str(axis): size for axis, size in enumerate(x.shape)}
        self._known: dict[tuple[Term, tuple[Index, ...]], Expression] = {}
        self._operands: list[Term] = []
        self._terms: dict[int, Argument] = {}
        self.value = self._expression(x, every_axis(x.rank))

    def masked(self, band: bands.Band, mask: bands.Mask, fill: float) -> Term:
        # Of the whole shape, so that they become part of their reader and are no tensor.
        tests = [apply("greater_equal", position(self._shape, index), 0.0) for index in band]
        axes = {int(axis) for index in band for axis, _ in index.terms}
        value = self._term(mask.within(band), axes)
        for test in tests:
            value = apply("where", test, value, fill)
        assert isinstance(value, Term)
        return value

    def _expression(self, x: Term, at: Sequence[Index]) -> Expression:
        if (number := number_in(x)) is not None:
            return number
        core, places = views.as_affine(views.affine(x, self._shape, at))
        if (core, places) not in self._known:
            found = self._opened(core, places) if len(self._known) < _MOST_STEPS else None
            self._known[core, places] = self._operand(core, places) if found is None else found
        return self._known[core, places]

    def _opened(self, x: Term, at: tuple[Index, ...]) -> Expression | None:
        # Counted now, so that a long chain ends.
        self._known[x, at] = 0.0
        if isinstance(x, Position):
            index = composed(x.index, at)
            return index if index.terms else float(index.offset)
        if isinstance(x, Map) and (x.is_masked or x.is_formula):
            parts = [self._expression(y, at) if isinstance(y, Term) else y for y in x.arguments]
            return parts[0] if x.function == COPY else Call(x.function, tuple(parts))
        if isinstance(x, Pad):
            return self._joined([(x.x, x.before)], x.fill, at)
        if isinstance(x, Concat) and len(x.parts) <= _MOST_PARTS:
            starts = np.cumsum([0, *(part.shape[x.axis] for part in x.parts)]).tolist()
            corners = ([start * (axis == x.axis) for axis in range(x.rank)] for start in starts)
            return self._joined(list(zip(x.parts, corners, strict=False)), 0.0, at)
        return None

    def _joined(
        self, parts: Sequence[tuple[Term, Sequence[int]]], fill: float, at: tuple[Index, ...]
    ) -> Expression | None:
        """Each part starts at its corner. None if an operand would be read out of its range."""
        box = {axis: range(size) for axis, size in self.extents.items()}
        value: Expression = fill
        for part, corner in parts:
            own = [index + -start for index, start in zip(at, corner, strict=True)]
            edges = [*own, *(x * -1 + (size - 1) for x, size in zip(own, part.shape, strict=True))]
            if not part.size or any(edge.span(box).stop <= 0 for edge in edges):
                continue
            if not (edges := [edge for edge in edges if edge.span(box).start < 0]):
                return self._expression(part, own)
            if not part.is_formula or not _is_formula(inner := self._expression(part, own)):
                return None
            value = Call("where", (bands.inside(tuple(edges)), inner, value))
        return value

    def _operand(self, x: Term, at: tuple[Index, ...]) -> Operand:
        self._operands.append(views.affine(x, self._varying(at), at))
        return Operand((Access(str(len(self._operands) - 1), ()),))

    def _varying(self, indices: Sequence[Index]) -> list[int]:
        """The shape, but 1 long on the axes that these indices lack."""
        used = {axis for index in indices for axis, _ in index.terms}
        return [size if axis in used else 1 for axis, size in self.extents.items()]

    def _term(self, part: Expression, axes: Collection[int]) -> Argument:
        """Padding stays a row. A step as large as the mask, on its `axes`, is this value's own."""
        if isinstance(part, Operand):
            return self._operands[int(part.parts[0].tensor)]
        if isinstance(part, Index):
            return position(self._varying([part]), part)
        if isinstance(part, Call) and id(part) not in self._terms:
            bits = _TRUTH_BITS if part.function in bands.TRUTHS else None
            made = apply(part.function, *(self._term(x, axes) for x in part.arguments), bits=bits)
            if isinstance(made, Map) and len(axes) > 1 and all(made.shape[x] > 1 for x in axes):
                spread = (
                    views.broadcast(x, self._shape) if isinstance(x, Term) else x
                    for x in made.arguments
                )
                made = Map(self._shape, made.function, tuple(spread))
                made.bits = bits
            self._terms[id(part)] = made
        return self._terms[id(part)] if isinstance(part, Call) else part


def _is_formula(value: Expression) -> bool:
    return not any(isinstance(part, Operand) for part in distinct_parts(value))
