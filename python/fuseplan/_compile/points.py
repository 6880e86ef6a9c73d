"""Loops over the points of a tile, and the value of an expression at one of them."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager

import numpy as np

from fuseplan._compile.code import Column, Function
from fuseplan._compile.formats import Format
from fuseplan._compile.views import (
    Box,
    Lengths,
    Linear,
    Point,
    Read,
    View,
    joined,
    linear,
    points_of,
    read_of,
)
from fuseplan._core.chip.expressions import Access, Call, Expression, Index, Operand, distinct_parts

LANES = 8
"""The floats in the narrowest vector that the runtime uses."""

_STRETCH = 256
_MOST_EXACT_FLOAT = 2**24
_LIBM = "sqrt log sin cos tan sinh cosh floor ceil trunc"
_INFIX = (
    "add:+ sub:- mul:* div:/ equal:== not_equal:!= less:< less_equal:<= greater:> greater_equal:>="
)


def _entry(first: int, count: int) -> str:
    """One of so many arguments, by the bits of a code. Clang lets a loop's lanes share an array."""
    if not (half := count // 2):
        return f"{{{first}}}"
    return f"((ix){{0}} & {half} ? {_entry(first + half, half)} : {_entry(first, half)})"


# `{f}` is the suffix of the functions on floats.
_TEMPLATES = {
    **{name: f"{name}{{f}}({{0}})" for name in _LIBM.split()},
    **{f"arc{x}": f"a{x}{{f}}({{0}})" for x in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{x: f"fp_{x}{{f}}({{0}})" for x in ("exp", "tanh", "erf", "sigmoid", "gelu")},
    **{x.split(":")[0]: f"{{0}} {x.split(':')[1]} {{1}}" for x in _INFIX.split()},
    "neg": "-({0})",
    "abs": "fabs{f}({0})",
    "square": "{0} * {0}",
    "reciprocal": "1 / {0}",
    "rsqrt": "1 / sqrt{f}({0})",
    "sign": "{0} > 0 ? 1 : {0} < 0 ? -1 : {0}",
    "round": "nearbyint{f}({0})",
    "isnan": "isnan({0}) != 0",
    "isinf": "fabs{f}({0}) == INFINITY",
    "logical_not": "{0} == 0",
    "logical_and": "({0} != 0) & ({1} != 0)",
    "logical_or": "({0} != 0) | ({1} != 0)",
    "logical_xor": "({0} != 0) ^ ({1} != 0)",
    "bitwise_and": "(ix){0} & (ix){1}",
    "bitwise_or": "(ix){0} | (ix){1}",
    "bitwise_xor": "(ix){0} ^ (ix){1}",
    "mod": "fp_mod({0}, {1})",
    "fmod": "fmod{f}({0}, {1})",
    "pow": "pow{f}({0}, {1})",
    "maximum": "({0} > {1}) | isunordered({0}, {0}) ? {0} : {1}",
    "minimum": "({0} < {1}) | isunordered({0}, {0}) ? {0} : {1}",
    "relu": "{0} < 0 ? 0 : {0}",
    "where": "{0} != 0 ? {1} : {2}",
    "cast": "{0}",
    "silu": "{0} * fp_sigmoid{f}({0})",
    "gelu_tanh": "{0} * fp_sigmoid{f}(1.5957691216057308{f} * {0} * (1 + 0.044715{f} * {0} * {0}))",
    "codebook": _entry(1, 16),
}

COMBINED = {"sum": "add", "prod": "mul", "max": "maximum", "min": "minimum"}
IDENTITIES = {"sum": 0.0, "prod": 1.0, "max": -math.inf, "min": math.inf}


def least(own: Format, real: str = "float") -> str:
    """What code 0 stands for, before its scale."""
    return number(own.least, real) if own.slot is None else f"leasts[{own.slot}]"


def number(value: float, real: str = "float") -> str:
    """As a literal of that type."""
    with np.errstate(over="ignore"):
        rounded = np.float32(value) if real == "float" else float(value)
    if not math.isfinite(rounded):
        return "NAN" if math.isnan(rounded) else "-" * (value < 0) + "INFINITY"
    return str(rounded) + "f" * (real == "float")


class Loops:
    """Code for each point of some ranks. Everything is read or written through a `Read`, and all of
    those must exist before the loops are opened, since they decide which loops can be joined."""

    def __init__(self, function: Function, lengths: Lengths, ranks: Mapping[str, Linear]) -> None:
        self.function, self.lengths, self.ranks = function, lengths, ranks
        self.real = "float"
        self.is_simple = True
        """Whether the innermost loop may be vectorised."""
        self.may_be_infinite = False
        """As an unfinished maximum is. An integer then gets the end of its range."""
        self._linears: list[Linear] = []
        self._reads: list[Read] = []
        self._operands: dict[Operand, list[Read]] = {}
        self._pointers: dict[int, str] = {}
        self.variables_in_use: list[str] = []

    @classmethod
    def over(cls, function: Function, tile: Mapping[str, tuple[object, object]]) -> "Loops":
        """A tile has the start and the length of each rank."""
        lengths = {f"i{at}": length for at, (_, length) in enumerate(tile.values())}
        ranks = {
            rank: Linear(start, {} if np.all(length == 1) else {name: 1})
            for name, (rank, (start, length)) in zip(lengths, tile.items(), strict=True)
        }
        return cls(function, lengths, ranks)

    def variables(self, ranks: Iterable[str]) -> list[str]:
        return [name for rank in ranks for name in self.ranks[rank].factors]

    def point(self, access: Access, *, is_output: bool = False) -> Point:
        indices = {axis: linear(x, self.ranks) for axis, x in enumerate(access.indices)}
        return Point(indices, self.ranks if is_output else {})

    def use(self, read: Read) -> Read:
        self._reads.append(read)
        self._linears += read.linears
        self.is_simple &= not (read.bounds or read.view.format.is_packed)
        if read.view.format.bits > (32 if read.view.format.kind == "float" else 24):
            self.real = "double"
        return read

    def prepare(
        self,
        expressions: Iterable[Expression],
        operands: Iterable[Operand],
        source: Callable[[int, Access], tuple[View, Sequence[int]]],
    ) -> None:
        """`source` gives a view and its tensor's shape, for a part's number among the operands'."""
        at = 0
        for operand in operands:
            self._operands[operand] = []
            for access in operand.parts:
                (view, shape), at = source(at, access), at + 1
                read = read_of(view, self.point(access), shape, self.lengths)
                self._operands[operand].append(self.use(read))
        for part in (x for expression in expressions for x in distinct_parts(expression)):
            if isinstance(part, Index):
                self._linears.append(own := linear(part, self.ranks))
                if own.plus(Linear(_MOST_EXACT_FLOAT)).may_leave(
                    2 * _MOST_EXACT_FLOAT, self.lengths
                ):
                    self.real = "double"

    def reads(self, operand: Operand) -> list[Read]:
        return self._operands[operand]

    def order(self, names: Iterable[str]) -> Lengths:
        """Some of the loops, with that one innermost along which most elements are neighbours."""
        names = list(names)

        def gain(name: str) -> float:
            factors = [x.at.factor(name) for x in self._reads]
            near = sum(2 if np.all(x == 1) else -1 if np.any(x) else 0 for x in factors)
            return near if np.max(self.lengths[name]) > 1 else -math.inf

        if names:
            names.append(names.pop(names.index(max(reversed(names), key=gain))))
        return self.joined(names)

    def joined(self, names: Iterable[str]) -> Lengths:
        return joined({name: self.lengths[name] for name in names}, self._linears)

    def declare(self, *groups: Lengths) -> None:
        """The pointers, before the outermost loop. `groups` are all the loops to come."""
        self.variables_in_use = [name for group in groups for name in group]
        for view in (read.view for read in self._reads if id(read.view) not in self._pointers):
            self._pointers[id(view)] = name = self.function.name("x")
            kind = "void" if view.format.is_packed else f"fp_{view.format}"
            self.function.add(f"{kind} *const {name} = (void *)({view.pointer(self.function)});")

    def each(self, lengths: Lengths, simd: str | None = None) -> AbstractContextManager[None]:
        """With `simd`, which may be a clause, the innermost loop's trips are independent."""
        ends = {name: self.function.value(length, "length") for name, length in lengths.items()}
        loops = [f"for (ix {x} = 0; {x} < {end}; {x}++)" for x, end in ends.items()]
        if loops and simd is not None and self.is_simple:
            loops[-1] = f"#pragma omp simd {simd}".rstrip() + f"\n{loops[-1]}"
        return self.function.block(*loops or [""])

    @contextmanager
    def stretches(self, length: Column) -> Iterator[None]:
        """Cuts a loop into short ones, each from `from` until `to`."""
        end = self.function.value(length, "length")
        with self.function.block(f"for (ix from = 0; from < {end}; from += {_STRETCH})"):
            self.function.add(
                f"const ix to = from + {_STRETCH} < {end} ? from + {_STRETCH} : {end};"
            )
            yield

    def running(self, name: str, first: float) -> None:
        """Declares a number for each point of a stretch."""
        self.function.add(f"{self.real} {name}[{_STRETCH}];")
        with self.between("each", "from", "to", is_simd=True):
            self.function.add(f"{name}[each - from] = {number(first)};")

    def between(
        self, name: str, start: str, end: str, *, is_simd: bool = False
    ) -> AbstractContextManager[None]:
        """With `is_simd`, the trips are independent, unless packed elements share a byte."""
        is_simd &= not any(x.view.format.is_packed for x in self._reads)
        loop = f"for (ix {name} = {start}; {name} < {end}; {name}++)"
        return self.function.block("#pragma omp simd\n" * is_simd + loop)

    def index(self, own: Linear) -> str:
        return own.text(self.function, self.variables_in_use)

    def condition(self, read: Read) -> str:
        tests = (f"(uint64_t)({self.index(x)}) < {n}" if n else "0" for x, n in read.bounds)
        return " && ".join(tests)

    def get(self, read: Read, at: str | None = None) -> str:
        pointer, own = self._pointers[id(read.view)], read.view.format
        at = at or self.index(read.at)
        text = f"fp_from_half({pointer}[{at}])" if str(own) == "float16" else f"{pointer}[{at}]"
        if own.is_packed:
            text = f"({self.real})fp_get_packed({pointer}, {own.code}, {at})"
        if own.is_coded:
            text = f"(({text} + {least(own, self.real)}) * {number(own.scale, self.real)})"
        return text

    def put(self, read: Read, value: str, at: str | None = None) -> None:
        pointer, own = self._pointers[id(read.view)], read.view.format
        at = at or self.index(read.at)
        if own.is_coded:
            steps = self.call("round", f"({value}) * {number(1 / own.scale, self.real)}")
            value = f"{steps} - {least(own, self.real)}"
        if own.kind != "float" and self.may_be_infinite:
            value = self.call("clip", self.let(value), *(number(x, self.real) for x in own.span))
        if own.is_packed:
            shared = str(read.view.is_shared).lower()
            line = f"fp_put_packed({pointer}, {own.code}, {at}, (ix)({value}), {shared});"
        elif own.kind != "float":
            line = f"{pointer}[{at}] = (fp_{own})({'int32_t' if own.bits < 32 else 'ix'})({value});"
        else:
            line = f"{pointer}[{at}] = {f'fp_to_half({value})' if own.bits == 16 else value};"
        self.function.add(f"if ({self.condition(read)}) {line}" if read.bounds else line)

    def let(self, text: str, word: str = "v") -> str:
        self.function.add(f"const {self.real} {(name := self.function.name(word))} = {text};")
        return name

    def call(self, function: str, *arguments: str) -> str:
        if function == "clip":
            return self.call("minimum", self.let(self.call("maximum", *arguments)), arguments[2])
        return _TEMPLATES[function].format(*arguments, f="f" * (self.real == "float"))

    def value(self, expression: Expression, *, is_inside: bool = False) -> str:
        """Writes what it needs, and gives a variable or a literal. `is_inside` tests no bounds."""
        known: dict[Expression, str] = {}

        def of(part: Expression) -> str:
            return number(part, self.real) if isinstance(part, float) else known[part]

        for part in distinct_parts(expression):
            if isinstance(part, Call):
                known[part] = self.let(self.call(part.function, *map(of, part.arguments)))
            elif isinstance(part, Index):
                narrow = "(int32_t)" * (self.real == "float")
                known[part] = self.let(
                    f"({self.real}){narrow}({self.index(linear(part, self.ranks))})"
                )
            elif isinstance(part, Operand):
                text = number(part.fill, self.real)
                for read in reversed(self._operands[part]):
                    own = self.get(read)
                    is_tested = read.bounds and not is_inside
                    text = f"{self.condition(read)} ? {own} : {text}" if is_tested else own
                known[part] = self.let(text)
        return of(expression)


def fill(function: Function, view: View, box: Box, value: float | View = 0.0) -> None:
    """Sets a box of a view to a number, or to the same elements of another view."""
    lengths, point = points_of(box)
    loops = Loops(function, lengths, {})
    to = loops.use(Read(view, view.locate(point)))
    source = loops.use(Read(value, value.locate(point))) if isinstance(value, View) else value
    loops.declare(order := loops.order(lengths))
    with loops.each(order, ""):
        loops.put(to, loops.get(source) if isinstance(source, Read) else number(source))
