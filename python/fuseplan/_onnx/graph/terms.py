"""The nodes of the graph. Each is a whole tensor."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from numpy.typing import NDArray

from fuseplan._core.chip.bands import COMPARISONS
from fuseplan._core.chip.expressions import Index
from fuseplan._onnx.graph.indices import Shape
from fuseplan._onnx.reader import Node

Array = NDArray[Any]
Recipe = Callable[[Callable[["Source"], Array]], Array]
"""Makes a weight that the model does not hold, given a way to get those that it does."""

COPY = "copy"
"""The function of a `Map` that only makes its argument a tensor of its own."""

_serials = itertools.count()


@dataclass(eq=False, repr=False)
class Term:
    """`serial` is greater than that of any value that this one is made from.

    `bits` is None for a float. `origin` is the model's node that first needed the value, and
    `role` a word for its name. Views and elementwise steps make one that `is_formula` from
    positions and numbers alone, and one that `is_masked` from a comparison of such values.
    """

    shape: Shape

    def __post_init__(self) -> None:
        self.serial = next(_serials)
        self.bits: int | None = None
        self.origin: Node | None = None
        self.role: str | None = None
        self.constant: bool = all(x.constant for x in self.inputs)
        self._made: dict[Hashable, Term] = {}
        self.is_formula: bool = isinstance(self, Number | Position)
        self.is_masked: bool = False
        if isinstance(self, Map | View):
            self.is_formula = all(x.is_formula or _is_uniform(x) for x in self.inputs)
            is_test = self.is_formula and isinstance(self, Map) and self.function in COMPARISONS
            self.is_masked = is_test or any(x.is_masked for x in self.inputs)

    @property
    def inputs(self) -> Sequence[Term]:
        return ()

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def once(self, key: Hashable, make: Callable[[], Term]) -> Term:
        """A value that is made from this one. Equal values are then one object."""
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]


@dataclass(eq=False, repr=False)
class Source(Term):
    """A tensor in DRAM. `uniform` is the value of every element, if they are known to be equal."""

    name: str
    kind: Literal["input", "weight"]
    width: int | None = None
    uniform: float | None = None
    recipe: Recipe | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.bits, self.constant = self.width, self.kind == "weight"


def _is_uniform(x: Term) -> bool:
    return isinstance(x, Source) and x.uniform is not None


@dataclass(eq=False, repr=False)
class Written(Source):
    """The input `past`, with each element of `rows` put in at its `places`, one for each axis."""

    past: Source = field(kw_only=True)
    rows: Term = field(kw_only=True)
    places: tuple[Term | Index, ...] = field(kw_only=True)

    @property
    def inputs(self) -> Sequence[Term]:
        return self.past, self.rows


@dataclass(eq=False, repr=False)
class Number(Term):
    number: float


@dataclass(eq=False, repr=False)
class Position(Term):
    """Each element is `index` of its own place."""

    index: Index


@dataclass(eq=False, repr=False)
class View(Term):
    """Elements of other values, in another arrangement."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.bits = self.inputs[0].bits
        self.depth: int = 1 + max(x.depth if isinstance(x, View) else 0 for x in self.inputs)


@dataclass(eq=False, repr=False)
class _ViewOfOne(View):
    x: Term

    @property
    def inputs(self) -> Sequence[Term]:
        return (self.x,)


@dataclass(eq=False, repr=False)
class Affine(_ViewOfOne):
    """`x[indices]`, which is never out of range."""

    indices: tuple[Index, ...]


@dataclass(eq=False, repr=False)
class Merge(_ViewOfOne):
    """Axis `n` is the next `runs[n]` axes of `x`, as one."""

    runs: tuple[int, ...]


@dataclass(eq=False, repr=False)
class Pad(_ViewOfOne):
    before: Shape
    fill: float


@dataclass(eq=False, repr=False)
class Concat(View):
    parts: tuple[Term, ...]
    axis: int

    @property
    def inputs(self) -> Sequence[Term]:
        return self.parts


@dataclass(eq=False, repr=False)
class Map(Term):
    """A function of the same element of each argument."""

    function: str
    arguments: tuple[Term | float, ...]

    @property
    def inputs(self) -> Sequence[Term]:
        return [x for x in self.arguments if isinstance(x, Term)]


@dataclass(eq=False, repr=False)
class Reduce(Term):
    """The reduced axes stay, with a size of 1. A sum may lack the last elements of the others."""

    x: Term
    axes: tuple[int, ...]
    reduction: str
    letters: Sequence[str] = ()

    @property
    def inputs(self) -> Sequence[Term]:
        return (self.x,)


@dataclass(eq=False, repr=False)
class Product(Term):
    """At every point of the operands' common shape, their product is added at `writes`.

    `letters` are names for the axes of that shape.
    """

    left: Term
    right: Term
    writes: tuple[Index, ...]
    letters: Sequence[str]

    @property
    def inputs(self) -> Sequence[Term]:
        return self.left, self.right


@dataclass(eq=False, repr=False)
class Softmax(Term):
    """`pieces` is the same as reductions and a `Map`, for where it cannot be streamed."""

    x: Term
    axes: tuple[int, ...]
    pieces: Term
    is_guarded: bool

    @property
    def inputs(self) -> Sequence[Term]:
        return self.x, self.pieces


@dataclass(eq=False, repr=False)
class Lookup(Term):
    """`table[places]`. A place that is a value has the lookup's own shape."""

    table: Term
    places: tuple[Term | Index, ...]

    @property
    def inputs(self) -> Sequence[Term]:
        return [self.table, *(x for x in self.places if isinstance(x, Term))]
