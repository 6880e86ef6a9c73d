"""Elementwise functions and reductions, as they are asked for. `idioms` improves on them."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeVar

import numpy as np

from fuseplan._core.chip.einsum import parse_op
from fuseplan._core.chip.expressions import Call, Expression, Index
from fuseplan._core.chip.functions import FUNCTIONS, OPAQUE
from fuseplan._onnx.graph import views
from fuseplan._onnx.graph.indices import ZERO, along, composed
from fuseplan._onnx.graph.terms import Map, Number, Position, Reduce, Source, Term

Argument = Term | float

_T = TypeVar("_T")

MOST_COUNTED = 1 << 32
"""A count that goes beyond this is arithmetic, and no position."""


def number_in(x: Argument) -> float | None:
    """The value of every element, if they are known to be equal."""
    if not isinstance(x, Term):
        return float(x)
    core = views.beneath(x)
    if isinstance(core, Source):
        return core.uniform
    return core.number if isinstance(core, Number) else None


def apply(function: str, *arguments: Argument, bits: int | None = None) -> Term:
    """The arguments broadcast, and those whose elements are known become numbers."""
    shape = np.broadcast_shapes(*(x.shape for x in arguments if isinstance(x, Term)))
    taken = tuple(
        views.broadcast(x, shape) if number is None and isinstance(x, Term) else number or 0.0
        for x, number in zip(arguments, map(number_in, arguments), strict=True)
    )
    first = next((x for x in taken if isinstance(x, Term)), None)
    if first is None and function != OPAQUE:
        with np.errstate(all="ignore"):
            return Number(shape, float(FUNCTIONS[function].apply(*np.array(taken))))

    def make() -> Term:
        made = Map(shape, function, taken)
        made.bits = bits
        return made

    # Two opaque calls with the same arguments need not give the same.
    return first.once((function, bits, *taken), make) if first and function != OPAQUE else make()


def formula(text: str, **names: Argument) -> Term:
    """Arithmetic as an einsum writes it, such as `where(x > 0, x, alpha * x)`."""
    result = interpreted(text, names, apply)
    return result if isinstance(result, Term) else Number((), result)


def interpreted(text: str, names: Mapping[str, _T], call: Callable[..., _T]) -> _T | float:
    def walk(part: Expression) -> _T | float:
        if isinstance(part, Call):
            return call(part.function, *map(walk, part.arguments))
        return part if isinstance(part, float) else names[str(part)]

    return walk(_parsed(text))


@functools.cache
def _parsed(text: str) -> Expression:
    return parse_op(f"y[()] = {text}").value


def position(shape: Sequence[int], index: Index) -> Term:
    """`index` of each element's own place."""
    index = composed(index, [along(axis) if size > 1 else ZERO for axis, size in enumerate(shape)])
    return (
        Position(tuple(shape), index) if index.terms else Number(tuple(shape), index.offset + 0.0)
    )


def counted(function: str, *arguments: Term) -> Term | None:
    """A sum, a difference or a multiple of positions as a position, which costs no operations."""
    shape = np.broadcast_shapes(*(x.shape for x in arguments))
    match function, [_index_in(views.broadcast(x, shape)) for x in arguments]:
        case "add" | "sub", [Index() as a, Index() as b]:
            index = a + b * (1 if function == "add" else -1)
        case "mul", [Index() as a, Index() as b] if not (a.terms and b.terms):
            index = a * b.offset if a.terms else b * a.offset
        case _:
            return None
    reach = abs(index.offset) + sum(abs(n) * shape[int(axis)] for axis, n in index.terms)
    return position(shape, index) if reach < MOST_COUNTED else None


def _index_in(x: Term) -> Index | None:
    core, indices = views.as_affine(x)
    if isinstance(core, Position):
        return composed(core.index, indices)
    number = number_in(x)
    return ZERO + int(number) if number is not None and number.is_integer() else None


def inside(shape: Sequence[int], widths: Mapping[int, tuple[int, int]]) -> Term:
    """Whether each element lies within borders of these widths."""
    tests = []
    for axis, (before, after) in widths.items():
        place = position(shape, along(axis))
        tests += [apply("greater_equal", place, float(before))] * (before > 0)
        tests += [apply("less", place, float(shape[axis] - after))] * (after > 0)
    first, *others = tests or [Number(tuple(shape), 1.0)]
    return functools.reduce(functools.partial(apply, "logical_and"), others, first)


def reduce(reduction: str, x: Term, axes: Iterable[int], letters: Sequence[str] = ()) -> Term:
    """The reduced axes stay, with a size of 1."""
    cut = tuple(sorted({axis for axis in axes if x.shape[axis] > 1}))
    shape = tuple(1 if axis in cut else size for axis, size in enumerate(x.shape))
    if not cut:
        return x
    return x.once((reduction, cut), lambda: Reduce(shape, x, cut, reduction, letters))


def named(role: str, x: Term) -> Term:
    """Gives a value that is new a word for its op's name."""
    core = views.beneath(x)
    if core.origin is None:
        core.role = core.role or role
    return x
