"""What an op computes at one point of its ranks, as a tree, and the text that stands for it."""

import keyword
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from fuseplan._core.values import brief


class _Text:
    __slots__ = ()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {brief(str(self))}>"


@dataclass(frozen=True, slots=True, repr=False)
class Index(_Text):
    """A place on one axis of a tensor, as a sum of multiples of ranks.

    `2*p+r-1` has the `terms` `(("p", 2), ("r", 1))` and the `offset` -1. No factor is 0.
    """

    terms: tuple[tuple[str, int], ...] = ()
    offset: int = 0

    @staticmethod
    def of(rank: str) -> "Index":
        """The index that is just this rank."""
        return Index(((rank, 1),))

    @staticmethod
    def flattened(indices: Iterable["Index"], sizes: Iterable[int]) -> "Index":
        """The place of an element in row-major order."""
        flat = Index()
        for index, size in zip(indices, sizes, strict=True):
            flat = flat * size + index
        return flat

    @property
    def rank(self) -> str | None:
        """The rank, if the index is nothing else."""
        is_plain = len(self.terms) == 1 and self.terms[0][1] == 1 and self.offset == 0
        return self.terms[0][0] if is_plain else None

    def __add__(self, other: "Index | int") -> "Index":
        if isinstance(other, int):
            return Index(self.terms, self.offset + other)
        factors = dict(self.terms)
        for rank, factor in other.terms:
            factors[rank] = factors.get(rank, 0) + factor
        return Index(tuple(term for term in factors.items() if term[1]), self.offset + other.offset)

    def __mul__(self, by: int) -> "Index":
        return Index(tuple((rank, n * by) for rank, n in self.terms if by), self.offset * by)

    def substituted(self, values: Mapping[str, "Index"]) -> "Index":
        """With an index in place of each rank that `values` has."""
        parts = (values.get(rank, Index.of(rank)) * factor for rank, factor in self.terms)
        return sum(parts, Index((), self.offset))

    def span(self, values: Mapping[str, range]) -> range:
        """From its least value to its greatest, where each rank has these `values`."""
        least = most = self.offset
        for rank, factor in self.terms:
            ends = factor * values[rank][0], factor * values[rank][-1]
            least, most = least + min(ends), most + max(ends)
        return range(least, most + 1)

    def __str__(self) -> str:
        if rank := self.rank:
            return rank
        parts = [{1: "+", -1: "-"}.get(n, f"{n:+}*") + rank for rank, n in self.terms]
        if self.offset or not parts:
            parts.append(f"{self.offset:+}")
        return "".join(parts).removeprefix("+")


@dataclass(frozen=True, slots=True, repr=False)
class Access(_Text):
    """One element of the `tensor` of this name, with one of `indices` for each axis.

    Where an index is out of range, there is no element: that is padding.
    """

    tensor: str
    indices: tuple[Index, ...]

    def __str__(self) -> str:
        return f"{quoted(self.tensor)}[{', '.join(map(str, self.indices)) or '()'}]"


@dataclass(frozen=True, slots=True, repr=False)
class Operand(_Text):
    """What an op reads: the first of `parts` that is in range, or else the number `fill`.

    Most have one part. Several are a concatenation.
    """

    parts: tuple[Access, ...]
    fill: float = 0.0

    def __str__(self) -> str:
        texts = [*map(str, self.parts), *([_number(self.fill)] if self.fill else [])]
        return texts[0] if len(texts) == 1 else f"({' | '.join(texts)})"


@dataclass(frozen=True, slots=True, repr=False)
class Call(_Text):
    """The `function` of this name, such as `"gelu"` or `"add"`, of its `arguments`.

    Each of those is an `Operand`, an `Index`, a float or another `Call`.
    """

    function: str
    arguments: tuple["Expression", ...]

    def __str__(self) -> str:
        if self.function in INFIX:
            return f" {INFIX[self.function]} ".join(map(_bracketed, self.arguments))
        return f"{self.function}({', '.join(map(text_of, self.arguments))})"


Expression = Call | Operand | Index | float

INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/"}


def distinct_parts(expression: Expression) -> list[Expression]:
    """Each different subexpression once, left to right, arguments before their call."""
    # A call is known by its arguments' numbers, since hashing it would walk all of it again.
    numbers: dict[object, int] = {}
    found: list[Expression] = []

    def number(part: Expression) -> int:
        key = (part.function, *map(number, part.arguments)) if isinstance(part, Call) else part
        if (at := numbers.setdefault(key, len(found))) == len(found):
            found.append(part)
        return at

    number(expression)
    return found


def ranks_in(expression: Expression) -> list[str]:
    """Each rank that it uses, left to right."""
    indices: list[Index] = []
    for part in distinct_parts(expression):
        if isinstance(part, Operand):
            indices += (index for access in part.parts for index in access.indices)
        elif isinstance(part, Index):
            indices.append(part)
    return list(dict.fromkeys(rank for index in indices for rank, _ in index.terms))


def substituted(expression: Expression, values: Mapping[str, Index]) -> Expression:
    """With an index in place of each rank that `values` has."""
    if isinstance(expression, Call):
        arguments = (substituted(x, values) for x in expression.arguments)
        return Call(expression.function, tuple(arguments))
    if isinstance(expression, Operand):
        parts = (
            Access(part.tensor, tuple(index.substituted(values) for index in part.indices))
            for part in expression.parts
        )
        return Operand(tuple(parts), expression.fill)
    return expression.substituted(values) if isinstance(expression, Index) else expression


def text_of(expression: Expression) -> str:
    if isinstance(expression, Index) and expression.rank is None:
        return f"index({expression})"
    return _number(expression) if isinstance(expression, float) else str(expression)


def quoted(name: str) -> str:
    """A tensor's name as an einsum has it."""
    return name if is_word(name) else repr(name)


def is_word(name: str) -> bool:
    # Python's parser would change some names outside ASCII.
    return name.isascii() and name.isidentifier() and not keyword.iskeyword(name)


def _bracketed(expression: Expression) -> str:
    is_infix = isinstance(expression, Call) and expression.function in INFIX
    return f"({expression})" if is_infix else text_of(expression)


def _number(value: float) -> str:
    return repr(value).removesuffix(".0")
