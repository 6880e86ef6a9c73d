"""C functions whose numbers differ from call to call.

A *column* has a number for each instruction of a site. In C it becomes a literal, a formula of the
instruction's number, or where it follows no rule a table.
"""

import math
import re
import textwrap
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Column = Any
"""An array with an entry for each row, one number for all, or a variable's name."""

_COMMENT = re.compile(r"^ *//.*\n", re.MULTILINE)
_CONSTANT = re.compile(r" *(?:const \w+|\w+ \*const) (\w+) = ")
_WORD = re.compile(r"\w+")


def comment(text: str) -> str:
    """Of characters that can neither end a comment nor continue it."""
    return "// " + re.sub(r"[^ -~]|[?\\]", "_", text if len(text) <= 400 else text[:400] + "...")


def summed(terms: Iterable[tuple[int | str, str]]) -> str:
    """`(2, "i")` is `2 * i`, and `(2, "")` is 2."""
    texts = []
    for factor, name in terms:
        if str(factor) != "0":
            texts.append(name if name and str(factor) == "1" else f"{factor} * {name}")
    return " + ".join(x.removesuffix(" * ") for x in texts).replace("+ -", "- ") or "0"


class Source:
    """Tables and functions. Those that are equal but for comments are written once."""

    def __init__(self) -> None:
        self.texts: list[str] = []
        self._names: dict[str, str] = {}

    def define(self, kind: str, text: str, about: str = "") -> str:
        """`text` has `@` where its name goes."""
        key = _COMMENT.sub("", text)
        if key not in self._names:
            self._names[key] = name = f"{kind}_{len(self._names)}"
            self.texts.append((about and comment(about) + "\n") + text.replace("@", name, 1))
        return self._names[key]

    def formula(self, values: Array) -> list[tuple[int, str]]:
        """Terms whose sum is `values[@]`."""
        terms, period = [(int(values[0]), "")], 1
        for digit in _digits(values - values[0]):
            at, count = "@" + f" / {period}" * (period > 1), len(digit)
            period *= count
            at += f" % {count}" * (period < len(values))
            step, last = int(digit[min(1, count - 1)]), int(digit[-1])
            if _is_even(digit[:-1]):
                terms.append((step, at if at == "@" else f"({at})"))
                terms.append((last - step * (count - 1), f"({at} == {count - 1})"))
            elif (digit[1:] == step).all():
                terms.append((step, f"({at} > 0)"))
            elif (digit[2:] == digit[:-2]).all():
                terms.append((step, f"({at} % 2)"))
            else:
                kind = "int32_t" if abs(digit).max() < 2**31 else "int64_t"
                numbers = textwrap.fill(", ".join(map(str, digit.tolist())), 96)
                text = f"static const {kind} @[] = {{\n{textwrap.indent(numbers, '    ')}\n}};\n"
                terms.append((1, f"{self.define('table', text)}[{at}]"))
        return terms


def _is_even(values: Array) -> bool:
    """Whether values from 0 rise in equal steps."""
    return len(values) < 3 or bool((values == values[1] * np.arange(len(values))).all())


def _digits(values: Array) -> list[Array]:
    """Each from 0, the fastest first. `values` has every sum of one of each, as a counter does."""
    digits: list[Array] = []
    while len(values) > 1:
        size = len(values)
        if not _is_even(values):
            small = [n for n in range(2, math.isqrt(size) + 1) if size % n == 0]
            divisors = [*small, *(len(values) // n for n in reversed(small))]
            size = next((n for n in divisors if _repeats(values, n)), size)
        digit, values = values[:size], values[::size]
        if digits and _is_even(both := (digit[:, None] + digits[-1]).ravel()):
            digits[-1] = both
        else:
            digits.append(digit)
    return digits


def _repeats(values: Array, size: int) -> bool:
    rows = values.reshape(-1, size)
    if rows[-1, -1] - rows[-1, 0] != rows[0, -1]:
        return False
    return all((x - x[:, :1] == rows[0]).all() for x in (rows[:2], rows))


class Function:
    """The lines of a function, or of a loop in one. The variable `index` counts through `rows`."""

    def __init__(self, source: Source, rows: Array, index: str = "n") -> None:
        self.source, self.rows, self.index = source, rows, index
        self._lines: list[str] = []
        self._depth = 0
        self._head: list[str] = []
        self._known: dict[bytes, str] = {}
        self._names: dict[str, int] = {}

    def name(self, word: str) -> str:
        """One that is new here."""
        self._names[word] = count = self._names.get(word, 0) + 1
        return word + (f"_{self.index}" if self.index == "j" else "") + f"_{count}" * (count > 1)

    def value(self, column: Column, word: str) -> str:
        """A literal, or a variable that is named after `word`."""
        if isinstance(column, str):
            return column
        if np.ndim(column) == 0:
            return str(int(column))
        if len(column) == 1 or not (column != column[0]).any():
            return str(int(column[0]))
        values = column[self.rows].astype(np.int64)
        if (key := values.tobytes()) not in self._known:
            self._known[key] = name = self.name(word)
            formula = summed(self.source.formula(values)).replace("@", self.index)
            self._head.append(f"const ix {name} = {formula};")
        return self._known[key]

    def values(self, columns: Iterable[Column], word: str) -> str:
        """As a pointer."""
        return f"IX({', '.join(self.value(x, word) for x in columns) or 0})"

    def add(self, *lines: str) -> None:
        self._lines += ("    " * self._depth + line for line in lines)

    @contextmanager
    def block(self, *openings: str) -> Iterator[None]:
        """Statements such as `for (...)`, each inside the one before."""
        for opening in openings:
            self.add(*f"{opening} {{".lstrip().split("\n"))
            self._depth += 1
        yield
        for _ in openings:
            self._depth -= 1
            self.add("}")

    def when(self, condition: Column, word: str) -> Iterator[None]:
        """`for _ in when(...)` writes its body under an `if`, or not at all if that never holds."""
        if np.any(condition):
            value = self.value(condition, word)
            with self.block(*[f"if ({value})"] * (value != "1")):
                yield

    def lines(self) -> list[str]:
        """Without the constants that nothing uses."""
        used: set[str] = set()
        kept = []
        for line in reversed([*self._head, *self._lines]):
            if not (declared := _CONSTANT.match(line)) or declared[1] in used:
                used.update(_WORD.findall(line))
                kept.append(line)
        return kept[::-1]

    def define(self, kind: str, about: str, first: Iterable[str] = ()) -> str | None:
        """Its name, unless it does nothing. `first` stands before the variables."""
        if not (lines := self.lines()):
            return None
        body = "\n".join([*first, *lines])
        body = textwrap.indent(body, "    ")
        return self.source.define(kind, f"SITE void @(SITE_ARGUMENTS) {{\n{body}\n}}\n", about)
