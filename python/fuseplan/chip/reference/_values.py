"""An expression's values over a tile, as an array with one axis for each rank."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fuseplan._core.chip.expressions import Access, Call, Expression, Index, Operand
from fuseplan._core.chip.functions import FUNCTIONS
from fuseplan.chip.reference._indices import Tile

Array = NDArray[Any]
Fetch = Callable[[Access, list[Array], Array], Array]
"""The elements at some indices. The last argument says which of them are not padding."""


def index_values(index: Index, tile: Tile) -> Array:
    """An axis is 1 long where the index does not depend on its rank."""
    values = np.full((1,) * len(tile), index.offset)
    for rank, factor in index.terms:
        shape = [-1 if other == rank else 1 for other in tile]
        values = values + factor * np.arange(tile[rank].start, tile[rank].stop).reshape(shape)
    return values


def operand_values(
    operand: Operand, tile: Tile, shape_of: Callable[[str], Sequence[int]], fetch: Fetch
) -> Array:
    values = np.full((1,) * len(tile), operand.fill)
    for access in reversed(operand.parts):
        indices = [index_values(index, tile) for index in access.indices]
        inside = np.ones((1,) * len(tile), bool)
        for at, size in zip(indices, shape_of(access.tensor), strict=True):
            inside = inside & (at >= 0) & (at < size)
        values = np.where(inside, fetch(access, indices, inside) if inside.any() else 0, values)
    return values


def expression_values(expression: Expression, tile: Tile, known: dict[Expression, Array]) -> Array:
    """`known` must have every operand."""
    if expression not in known:
        if isinstance(expression, Call):
            arguments = (expression_values(x, tile, known) for x in expression.arguments)
            values = FUNCTIONS[expression.function].apply(*arguments)
        elif isinstance(expression, Index):
            values = index_values(expression, tile)
        else:
            values = np.full((1,) * len(tile), expression)
        known[expression] = np.asarray(values, float)
    return known[expression]


def summed_product(left: Array, right: Array, summed: Sequence[int], sizes: Sequence[int]) -> Array:
    """The sum of `left * right` over the axes `summed`, without holding every product."""
    axes = [[at for at, size in enumerate(x.shape) if size > 1] for x in (left, right)]
    kept = sorted({*axes[0], *axes[1]} - {*summed})
    total = np.einsum(left.squeeze(), axes[0], right.squeeze(), axes[1], kept, optimize=True)
    for at in {*summed} - {*axes[0], *axes[1]}:
        total = total * sizes[at]
    return np.reshape(total, [size if at in kept else 1 for at, size in enumerate(sizes)])
