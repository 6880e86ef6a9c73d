"""Tensors, ops and outputs: the parts of a workload. Only `WorkloadBuilder` checks them."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from fuseplan._core import flops
from fuseplan._core.chip.bands import has_ranks, softmax_band
from fuseplan._core.chip.expressions import (
    Access,
    Call,
    Expression,
    Index,
    Operand,
    distinct_parts,
    quoted,
    text_of,
)
from fuseplan._core.chip.functions import FUNCTIONS, OPAQUE
from fuseplan._core.values import brief, brief_fields

TensorKind = Literal["input", "weight", "activation"]
OpKind = Literal["contraction", "vector", "softmax", "lookup"]


@dataclass(frozen=True, slots=True, repr=False)
class Write:
    """Makes the input `past` into the cache `name`, in place.

    At every point of `ranks`, the element `value` goes to `places`, one for each axis.
    """

    name: str
    past: str
    ranks: Mapping[str, int] = field(hash=False)
    value: Operand
    places: tuple[Expression, ...]

    @property
    def positions(self) -> tuple[str, ...]:
        """The names of the tensors that `places` read."""
        parts = (x for place in self.places for x in distinct_parts(place))
        names = (y.tensor for x in parts if isinstance(x, Operand) for y in x.parts)
        return tuple(dict.fromkeys(names))

    @property
    def einsum(self) -> str:
        """As `WorkloadBuilder.write` takes it, such as `K[P[()] + m, d] = new[m, d]`."""
        return f"{_picking(self.name, self.places)} = {self.value}"

    def __repr__(self) -> str:
        return f"<Write {brief(self.einsum)}>"


@dataclass(frozen=True, slots=True, repr=False)
class Tensor:
    """An N-D array of a workload.

    Its `kind` is `"input"` or `"weight"` if it starts in DRAM, and `"activation"` if an op makes
    it. `bits` is the width of an element, or None for a float of the chip's own width.

    A cache that is written in place is an input with a `write`.
    """

    name: str
    shape: tuple[int, ...]
    kind: TensorKind
    bits: int | None = None
    write: Write | None = field(default=None, repr=False)

    __repr__ = brief_fields

    @property
    def rows(self) -> str | None:
        """For a cache that is written in place, the tensor of its new rows, which an op makes."""
        return self.write.value.parts[0].tensor if self.write else None

    @property
    def size(self) -> int:
        """The number of its elements."""
        return math.prod(self.shape)


@dataclass(frozen=True, repr=False)
class Op:
    """One step of a workload, which makes one tensor. `einsum` is its text.

    `ranks` has the extent of each of its loop variables, by name. At every point of those, `value`
    goes to the element `output`. `reduction` (`"sum"`, `"max"`, `"min"` or `"prod"`) combines the
    values that meet in one element.

    Its `kind` is one of:

    - `"contraction"`, a sum of products of two `operands`, times the number `scale`;
    - `"vector"`, any other elementwise function or reduction;
    - `"softmax"`, which normalises `value` over the ranks in `axes`;
    - `"lookup"`, which picks elements of the tensor named `table`.

    `layer` is the part of the network that reports count it under. `approximates` names what an
    importer could only price, and `fc.run` therefore refuses. `nodes` names the ONNX nodes that it
    was made from.
    """

    name: str
    kind: OpKind
    ranks: Mapping[str, int] = field(hash=False)
    output: Access
    value: Expression
    reduction: str | None = None
    axes: tuple[str, ...] = ()
    table: str | None = None
    layer: str | None = None
    approximates: str | None = None
    scale: float = 1.0
    nodes: tuple[str, ...] = field(default=(), compare=False)

    @cached_property
    def operands(self) -> tuple[Operand, ...]:
        """A contraction's two; otherwise the different ones in `value`, left to right."""
        is_product = self.kind == "contraction" and isinstance(self.value, Call)
        parts = self.value.arguments if is_product else distinct_parts(self.value)  # type: ignore[union-attr]
        return tuple(part for part in parts if isinstance(part, Operand))

    @property
    def inputs(self) -> tuple[str, ...]:
        """The names of the tensors that it reads, each once. A lookup's table is the last."""
        names = (part.tensor for operand in self.operands for part in operand.parts)
        return tuple(dict.fromkeys([*names, *filter(None, [self.table])]))

    @cached_property
    def operations(self) -> float:
        """Vector operations at each point. What `value` has twice is computed once.

        A softmax's band costs none: it only says where each row starts and ends.
        """
        if self.kind == "softmax" and has_ranks(self.value):
            band, mask = softmax_band(self.value, self.ranks, self.axes)
            return operations_of(self, mask.within(band) if band else self.value)
        return operations_of(self, self.value)

    @property
    def points(self) -> int:
        """The product of the extents: for a contraction, its multiply-accumulates."""
        return math.prod(self.ranks.values())

    @property
    def einsum(self) -> str:
        """The op as `WorkloadBuilder.op` takes it, such as `Y[m, n] += X[m, k] * W[k, n]`."""
        value = text_of(self.value)
        if self.kind == "contraction":
            return f"{self.output} += {value}" + f" * {text_of(self.scale)}" * (self.scale != 1)
        if self.table is not None and isinstance(self.value, Call):
            value = _picking(self.table, self.value.arguments)
        elif self.kind == "softmax":
            value = f"softmax({', '.join([value, *self.axes])})"
        elif self.reduction is not None:
            value = f"{self.reduction}({value})"
        return f"{self.output} = {value}"

    def __repr__(self) -> str:
        return f"<Op {brief(self.name)}: {brief(self.einsum)}>"


@dataclass(frozen=True, slots=True, repr=False)
class Output:
    """A result of the workload: `value` at every point of `ranks`, in order, laid out as `shape`.

    It is a view of tensors that ops make, and those are stored straight into it. A cache also
    shows its past, which stays where it is.
    """

    name: str
    ranks: Mapping[str, int] = field(hash=False)
    value: Operand
    shape: tuple[int, ...]

    def __repr__(self) -> str:
        return f"<Output {brief(self.name)}: {brief(self.shape)}>"


def operations_of(op: Op, value: Expression) -> float:
    """The vector operations at each point, if the op computes `value`."""
    if op.kind in ("contraction", "lookup"):
        return float(op.kind == "contraction")
    count = float(op.reduction is not None)
    for part in distinct_parts(value):
        if isinstance(part, Call) and part.function != OPAQUE:
            count += FUNCTIONS[part.function].operations
        elif isinstance(part, Call) and isinstance(part.arguments[0], float):
            count += part.arguments[0]
    return count + (flops.SOFTMAX_STATISTICS + flops.SOFTMAX_APPLY) * (op.kind == "softmax")


def _picking(tensor: str, picks: Iterable[Expression]) -> str:
    texts = (str(x) if isinstance(x, Index) else text_of(x) for x in picks)
    return f"{quoted(tensor)}[{', '.join(texts)}]"


def is_weight(name: str, kind: str) -> bool:
    """An export without parameters has them as inputs, under PyTorch's names."""
    return kind == "weight" or (kind == "input" and name.endswith((".weight", ".bias")))
