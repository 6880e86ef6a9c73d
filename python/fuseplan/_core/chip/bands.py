"""Where a mask makes a product zero, so that a tile there need not run.

A *band* is some indices, and a point is outside it where one of them is negative. A causal mask is
the band `m - t`. However a mask is written, it is made of comparisons of ranks. So each side of
each comparison is tried: with that side taken as given, is the mask's filling all that the
expression can come to? Tensors are taken to hold finite numbers.
"""

import contextlib
import enum
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce
from itertools import product

import numpy as np

from fuseplan._core.chip.expressions import (
    Call,
    Expression,
    Index,
    Operand,
    distinct_parts,
)
from fuseplan._core.chip.functions import FUNCTIONS

Band = tuple[Index, ...]
Extents = Mapping[str, int]

LOW = -1e4
"""Beside any real score, a softmax gives exactly 0 for this. It is the mildest filling in use."""
COMPARISONS = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")
TRUTHS = (*COMPARISONS, "logical_and", "logical_or", "logical_xor", "logical_not", "isnan", "isinf")

# Past these, a band may be missed, which is safe.
_MOST_TESTS = 16
_MOST_VALUES = 8


class _Unknown(enum.Enum):
    FINITE = enum.auto()
    ANY = enum.auto()


_Value = float | _Unknown


class Mask:
    """An expression, with each comparison of ranks as one *test*, `greater_equal(index, 0)`."""

    def __init__(self, value: Expression, extents: Extents) -> None:
        self._extents = extents
        self._box = {rank: range(extent) for rank, extent in extents.items()}
        self._tests: dict[Index, None] = {}
        self._value = _rebuilt(value, self._with_tests)

    def band(self, is_filling: Callable[[float], bool], *, absorbs: bool = False) -> Band:
        """The narrowest band outside which every value is a filling.

        With `absorbs`, a number of `LOW` or less stays so when an unknown one is added to it.
        """
        tests = [*self._tests][:_MOST_TESTS]
        sides: list[Index] = []
        for side in (*tests, *map(_opposite, tests)):
            values = _possible(self.within([_opposite(side)]), absorbs)
            is_edge = all(isinstance(x, float) and is_filling(x) for x in values)
            if is_edge and not self._follows(side, sides):
                sides = [*(x for x in sides if not self._follows(x, [side])), side]
        return tuple(sorted(sides, key=lambda x: (-x.terms[0][1], str(x))))

    def within(self, band: Sequence[Index]) -> Expression:
        """What is left of the expression inside a band."""

        def decided(call: Call) -> Expression:
            match call:
                case Call("greater_equal", (Index() as test, 0.0)):
                    if (holds := self._follows(test, band)) or self._follows(_opposite(test), band):
                        return float(holds)
            return _simplified(call)

        return _rebuilt(self._value, decided)

    def _follows(self, test: Index, band: Sequence[Index]) -> bool:
        return any((test + index * -1).span(self._box).start >= 0 for index in band)

    def fills_every_row(self, band: Band, axes: Sequence[str]) -> bool:
        """Whether each row along `axes` is known to have a point inside the band."""
        long = [rank for rank in axes if self._extents[rank] > 1]
        if len(long) != 1:
            return False
        ends = Index.of(long[0]), Index.of(long[0]) * -1 + (self._extents[long[0]] - 1)
        sides: dict[int, list[Index]] = {-1: [], 0: [], 1: []}
        for index in (*band, *ends):
            sides.setdefault(dict(index.terms).get(long[0], 0), []).append(index)
        gaps = [*sides[0], *(a + b for a, b in product(sides[-1], sides[1]))]
        return len(sides) == 3 and all(gap.span(self._box).start >= 0 for gap in gaps)

    def _with_tests(self, call: Call) -> Expression:
        if call.function not in COMPARISONS:
            return _simplified(call)
        a, b = call.arguments
        match call.function:
            case "greater_equal" | "greater":
                found = self._ordered(a, b, is_strict=call.function == "greater")
            case "less_equal" | "less":
                found = self._ordered(b, a, is_strict=call.function == "less")
            case _:
                found = _both(self._ordered(a, b, False), self._ordered(b, a, False))
                found = _negated(found) if call.function == "not_equal" else found
        return _simplified(call) if found is None else found

    def _ordered(self, more: Expression, less: Expression, is_strict: bool) -> Expression | None:
        """`more >= less`, or `more > less`, in tests."""
        match more, less:
            case _, Call("abs", (x,)):
                return _both(*(self._ordered(more, y, is_strict) for y in (x, Call("neg", (x,)))))
            case Call("abs", _), _:
                return _negated(self._ordered(less, more, not is_strict))
        if (difference := affine_form(Call("sub", (more, less)))) is None:
            return None
        factors, number = dict(difference[0].terms), difference[1]
        terms = [(rank, factors[rank]) for rank, n in self._extents.items() if rank in factors]
        terms = [(rank, factor) for rank, factor in terms if self._extents[rank] > 1]
        step = math.gcd(*(factor for _, factor in terms)) or 1
        offset = math.ceil(number) - 1 if is_strict else math.floor(number)
        test = Index(tuple((rank, factor // step) for rank, factor in terms), offset // step)
        span = test.span(self._box)
        if span.start >= 0 or span.stop <= 0:
            return float(span.start >= 0)
        self._tests[test] = None
        return Call("greater_equal", (test, 0.0))


def inside(band: Band) -> Expression:
    """The condition that a point is inside a band."""
    tests: list[Expression] = [Call("greater_equal", (index, 0.0)) for index in band]
    return reduce(lambda a, b: Call("logical_and", (a, b)), tests) if tests else 1.0


def softmax_band(
    value: Expression, extents: Extents, axes: Sequence[str], *, is_padded: bool = False
) -> tuple[Band, Mask]:
    """The band outside which a softmax of `value` is 0.

    A finite filling has a share in a row that holds nothing greater, as a further mask may cause.
    If the scores are taken as `is_padded`, such rows are padding, and count for nothing.
    """
    mask = Mask(value, extents)
    band = mask.band(lambda x: x <= LOW, absorbs=True)
    if not band or band == (exact := mask.band(lambda x: x == -math.inf)):
        return band, mask
    parts = distinct_parts(mask.within(band))
    is_alone = sum(isinstance(x, Operand) for x in parts) <= 1
    is_alone &= all(abs(x) < -LOW for x in parts if isinstance(x, float))
    return band if (is_alone or is_padded) and mask.fills_every_row(band, axes) else exact, mask


def has_ranks(value: Expression) -> bool:
    """Whether it uses a rank as a number."""
    if isinstance(value, Call):
        return any(map(has_ranks, value.arguments))
    return isinstance(value, Index)


def _opposite(test: Index) -> Index:
    """It is negative just where `test` is not."""
    return test * -1 + -1


def _both(a: Expression | None, b: Expression | None) -> Expression | None:
    return None if a is None or b is None else _simplified(Call("logical_and", (a, b)))


def _negated(a: Expression | None) -> Expression | None:
    return None if a is None else _simplified(Call("logical_not", (a,)))


def _rebuilt(value: Expression, change: Callable[[Call], Expression]) -> Expression:
    """With `change` applied to each call, after its arguments. What is shared stays so."""
    done: dict[int, Expression] = {}

    def walk(part: Expression) -> Expression:
        if isinstance(part, Call) and id(part) not in done:
            done[id(part)] = change(Call(part.function, tuple(map(walk, part.arguments))))
        return done.get(id(part), part)

    return walk(value)


def affine_form(value: Expression, depth: int = 8) -> tuple[Index, float] | None:
    """`value` as whole multiples of ranks, plus a number."""
    if isinstance(value, Index):
        return Index(value.terms), value.offset
    if isinstance(value, float):
        return (Index(), value) if abs(value) < 2**52 else None
    if not isinstance(value, Call) or len(value.arguments) > 2 or not depth:
        return None
    match value.function, [affine_form(x, depth - 1) for x in value.arguments]:
        case "cast", [only]:
            return only
        case "neg", [(a, m)]:
            return a * -1, -m
        case "add", [(a, m), (b, n)]:
            return a + b, m + n
        case "sub", [(a, m), (b, n)]:
            return a + b * -1, m - n
        case "mul", [(a, m), (b, n)] if not (a.terms and b.terms):
            index, factor = (a, n) if a.terms else (b, m)
            return (index * int(factor), m * n) if factor == int(factor) else None
    return None


def _computed(function: str, numbers: Iterable[float]) -> float | None:
    with np.errstate(all="ignore"), contextlib.suppress(KeyError, ValueError, OverflowError):
        return float(FUNCTIONS[function].apply(*map(np.float64, numbers)))
    return None


def _simplified(call: Call) -> Expression:
    numbers = [x for x in call.arguments if isinstance(x, float)]
    if len(numbers) == len(call.arguments):
        return call if (number := _computed(call.function, numbers)) is None else number
    match call.function, call.arguments:
        case "where", (float(test), a, b):
            return a if test else b
        case "where", (Call("logical_and", (1.0, test) | (test, 1.0)), a, b):
            return _simplified(Call("where", (test, a, b)))
        case "where", (_, float(a), float(b)) if a == b:
            return a
        case ("add", (0.0, x) | (x, 0.0)) | ("sub", (x, 0.0)) | ("mul", (1.0, x) | (x, 1.0)):
            return x
        case "mul", (0.0, _) | (_, 0.0) if _possible(call, absorbs=False) == {0.0}:
            return 0.0
        case "logical_and" | "logical_or", (float(known), x) | (x, float(known)):
            if bool(known) == (call.function == "logical_or"):
                return float(bool(known))
            return x if isinstance(x, Call) and x.function in TRUTHS else call
    return call


def _possible(value: Expression, absorbs: bool) -> set[_Value]:
    """All that an expression can come to."""
    done: dict[int, set[_Value]] = {}

    def walk(part: Expression) -> set[_Value]:
        if isinstance(part, Operand) and not math.isfinite(part.fill):
            return {_Unknown.FINITE, part.fill}
        if not isinstance(part, Call):
            return {part if isinstance(part, float) else _Unknown.FINITE}
        if id(part) not in done:
            found: set[_Value] = {_Unknown.ANY}
            if len(part.arguments) <= 3:
                cases = product(*map(walk, part.arguments))
                found = {x for case in cases for x in _results(part.function, absorbs, case)}
            done[id(part)] = found if len(found) <= _MOST_VALUES else {_Unknown.ANY}
        return done[id(part)]

    return walk(value)


def _results(function: str, absorbs: bool, values: tuple[_Value, ...]) -> set[_Value]:
    numbers = [x for x in values if isinstance(x, float)]
    if len(numbers) == len(values):
        return {_Unknown.ANY if (number := _computed(function, numbers)) is None else number}
    finite = _Unknown.FINITE
    match function, values:
        case "where", (test, a, b):
            return {a, b} if isinstance(test, _Unknown) else {a if test else b}
        case _ if function in TRUTHS:
            return {0.0, 1.0}
        case _ if _Unknown.ANY in values:
            return {_Unknown.ANY}
        case ("mul", _) | ("div", (0.0, _)) if numbers == [0]:
            return {0.0}
        case "add" | "sub" | "minimum", (a, _) if numbers:
            number = -numbers[0] if function == "sub" and a is finite else numbers[0]
            if number == -math.inf or (absorbs and number <= LOW):
                return {number}
        case "div", (_, 0.0):
            return {_Unknown.ANY}
    return {finite if all(map(math.isfinite, numbers)) else _Unknown.ANY}
