"""Tensors, ops and outputs: the parts of a workload. Only `WorkloadBuilder` checks them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from fuseplan._core import flops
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
class Tensor:
    """An N-D array of a workload.

    Its `kind` is `"input"` or `"weight"` if it starts in DRAM, and `"activation"` if an op makes
    it. `bits` is the width of an element, or None for a float of the chip's own width.
    """

    name: str
    shape: tuple[int, ...]
    kind: TensorKind
    bits: int | None = None

    __repr__ = brief_fields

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
    importer could only price, and `fc.run` therefore refuses.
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
        """Vector operations at each point. What `value` has twice is computed once."""
        if self.kind in ("contraction", "lookup"):
            return float(self.kind == "contraction")
        count = float(self.reduction is not None)
        for part in distinct_parts(self.value):
            if isinstance(part, Call) and part.function != OPAQUE:
                count += FUNCTIONS[part.function].operations
            elif isinstance(part, Call) and isinstance(part.arguments[0], float):
                count += part.arguments[0]
        return count + (flops.SOFTMAX_STATISTICS + flops.SOFTMAX_APPLY) * (self.kind == "softmax")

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
            picks = (str(x) if isinstance(x, Index) else text_of(x) for x in self.value.arguments)
            value = f"{quoted(self.table)}[{', '.join(picks)}]"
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


def is_weight(name: str, kind: str) -> bool:
    """An export without parameters has them as inputs, under PyTorch's names."""
    return kind == "weight" or (kind == "input" and name.endswith((".weight", ".bias")))
