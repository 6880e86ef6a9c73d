"""Which sums are contractions.

The arrays multiply two tensors, and a number may scale the result. A sum that holds a matrix
product in any other form would be priced as vector work, tens of times too slow and with no MACs.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import permutations

import numpy as np

from fuseplan._core.chip.errors import WorkloadError
from fuseplan._core.chip.expressions import Call, Expression, Index, Operand, distinct_parts
from fuseplan._core.chip.functions import FUNCTIONS
from fuseplan._core.chip.ops import Op, Tensor, is_weight
from fuseplan._core.values import brief


def as_contraction(op: Op) -> Op | None:
    """A vector op as a contraction, if it sums a product of two operands and any numbers."""
    if op.kind != "vector" or op.reduction != "sum":
        return None
    scale, factors = _factors(op.value)
    if len(factors) != 2 or not all(isinstance(x, Operand) for x in factors):
        return None
    if not math.isfinite(scale):
        return None
    return replace(op, kind="contraction", value=Call("mul", tuple(factors)), scale=scale)


def hidden_product(op: Op, tensors: Mapping[str, Tensor]) -> tuple[str, str] | None:
    """Two tensors that a vector op multiplies as matrices: each element meets many of the other's.

    A vector times a weight counts too, since that is what a layer does with a single token.
    """
    if op.kind != "vector" or op.reduction != "sum":
        return None
    long = {rank for rank, extent in op.ranks.items() if extent > 1}
    kept = long & {rank for index in op.output.indices for rank, _ in index.terms}
    for factors in _terms(op.value):
        sides = [
            [
                (part.tensor, long & {rank for index in part.indices for rank, _ in index.terms})
                for operand in distinct_parts(factor)
                if isinstance(operand, Operand)
                for part in operand.parts
            ]
            for factor in factors
        ]
        for left, right in permutations(sides, 2):
            for (a, of_a), (b, of_b) in ((x, y) for x in left for y in right):
                is_matrix = kept & of_a - of_b or is_weight(b, tensors[b].kind)
                if of_a & of_b - kept and kept & of_b - of_a and is_matrix:
                    return a, b
    return None


def contracted_if_matrices(op: Op, tensors: Mapping[str, Tensor]) -> Op:
    """For an op that came from a model, where a norm's sums or a resize's taps have no MACs."""
    return (as_contraction(op) if multiplies_matrices(op, tensors) else None) or op


def multiplies_matrices(op: Op, tensors: Mapping[str, Tensor]) -> bool:
    """Whether it has a `hidden_product` that sums along a whole axis, and not just a window."""
    if (pair := hidden_product(op, tensors)) is None:
        return False
    parts = [part for operand in op.operands for part in operand.parts]
    left, right = ({x.rank for y in parts if y.tensor == name for x in y.indices} for name in pair)
    kept = {rank for index in op.output.indices for rank, _ in index.terms}
    return any(rank and op.ranks[rank] > 1 for rank in left & right - kept)


def contracted(op: Op, tensors: Mapping[str, Tensor]) -> Op:
    """For an op that a user wrote. Raises if it should be a contraction, and cannot be."""
    op = as_contraction(op) or op
    if pair := hidden_product(op, tensors):
        raise WorkloadError(
            f"it multiplies {brief(pair[0])} by {brief(pair[1])} as matrices, but a contraction "
            "takes only two tensors and numbers. Give the rest an op of its own, before or after: "
            "H[m,n] += X[m,k] * W[k,n], and then Y[m,n] = H[m,n] * S[n]"
        )
    return op


def _terms(value: Expression) -> Iterator[list[Expression]]:
    """The factors of each product that `value` adds up, masked or not."""
    factors = _factors(value)[1]
    yield factors
    for factor in factors:
        if isinstance(factor, Call) and factor.function in ("add", "sub", "cast", "where"):
            for term in factor.arguments[factor.function == "where" :]:
                yield from _terms(term)


def _factors(value: Expression) -> tuple[float, list[Expression]]:
    """`value` as a number times the rest. What it is divided by becomes a reciprocal."""
    if (number := constant(value)) is not None:
        return number, []
    match value:
        case Call("neg", (inner,)):
            scale, factors = _factors(inner)
            return -scale, factors
        case Call("mul", (left, right)):
            (a, first), (b, second) = _factors(left), _factors(right)
            return a * b, first + second
        case Call("div", (left, right)):
            scale, factors = _factors(left)
            if number := constant(right):
                return scale / number, factors
            return scale, [*factors, Call("reciprocal", (right,))]
    return 1.0, [value]


def constant(value: Expression) -> float | None:
    """The value of an expression of numbers alone, such as `1 / sqrt(64)`."""
    if isinstance(value, Operand | Index):
        return None
    if not isinstance(value, Call):
        return value
    numbers = []
    for argument in value.arguments:
        if (number := constant(argument)) is None:
            return None
        numbers.append(np.float64(number))
    if value.function not in FUNCTIONS:
        return None
    with np.errstate(all="ignore"):
        try:
            return float(FUNCTIONS[value.function].apply(*numbers))
        except (ValueError, OverflowError):  # The functions on integers take no inf or nan.
            return None
