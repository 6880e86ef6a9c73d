"""Narrow weights under wider activations, as a quantised file has them.

The arrays multiply numbers of one format, so such a weight is codes and scales, and a vector op
widens it before each product. A byte has a scale for each output channel. Narrower codes are first
unpacked, and have one for each block of the summed rank, if the blocks divide that.
"""

from collections.abc import Container
from dataclasses import replace

from fuseplan._core.chip.assembly import Assembly
from fuseplan._core.chip.experts import ranks_at, table_axes, unused
from fuseplan._core.chip.expressions import (
    Access,
    Call,
    Expression,
    Index,
    Operand,
    ranks_in,
    substituted,
)
from fuseplan._core.chip.functions import LOOKUP
from fuseplan._core.chip.op_checks import MAX_RANKS
from fuseplan._core.chip.ops import Op, Tensor
from fuseplan._core.values import FrozenDict

_BLOCK = 32
# The chip is not known yet.
_FLOAT_BITS = 16
_SUFFIX = ":scales"


def is_scales(tensor: Tensor) -> bool:
    """Whether it is scales that were added here. With all of them 1, no value changes."""
    return tensor.kind == "weight" and tensor.name.endswith(_SUFFIX)


def dequantised(
    op: Op,
    assembly: Assembly,
    narrow: Container[str],
    floats: int | None,
    block: int | None = None,
    scale_bits: int | None = None,
) -> Op:
    """Adds the ops that widen a product's `narrow` weights, and gives the product that reads them.

    `floats` is the width of activations, unless that is the chip's. `block` weights share a scale
    of `scale_bits`, where a format has its own.
    """
    for at in range(2) if op.kind == "contraction" else ():
        other = op.operands[1 - at]
        if weight := _weight(op.operands[at], assembly, narrow):
            wide = assembly.tensors[other.parts[0].tensor].bits
            wide = floats if _weight(other, assembly, narrow) else wide
            # Packed codes need their blocks' scales however narrow the activations are.
            if weight.bits and weight.bits < max(wide or _FLOAT_BITS, 8 if block else 0):
                op = _widened(op, at, weight, wide, assembly, block, scale_bits)
    return op


def _weight(operand: Operand, assembly: Assembly, narrow: Container[str]) -> Tensor | None:
    """The narrow weight that it reads, perhaps through a lookup."""
    names = [part.tensor for part in operand.parts]
    if len(names) == 1 and (maker := assembly.ops.get(names[0])) and maker.table:
        names = [maker.table]
    return assembly.tensors[names[0]] if all(name in narrow for name in names) else None


def _widened(
    op: Op,
    at: int,
    weight: Tensor,
    wide: int | None,
    assembly: Assembly,
    block: int | None,
    scale_bits: int | None,
) -> Op:
    is_packed = (weight.bits or 0) < 8
    block = _BLOCK if block is None and is_packed else block or 0
    kept = {*ranks_in(Operand((op.output,)))}
    kept |= {rank for pick, _ in _picks(op.operands[at], assembly) for rank in ranks_in(pick)}
    shared = [rank for rank in ranks_in(op.operands[at]) if rank not in kept]
    blocked = [rank for rank in shared if block and op.ranks[rank] % block == 0]
    # A softmax streams only into a reader that has its ranks.
    maker = assembly.ops.get(op.operands[1 - at].parts[0].tensor)
    if blocked and len(op.ranks) < MAX_RANKS and not (maker and maker.axes):
        op, inner = _in_blocks(op, max(blocked, key=op.ranks.__getitem__), block)
        shared = [inner]
    codes, picks = op.operands[at], _picks(op.operands[at], assembly)

    def added(word: str, value: Expression, bits: int | None, table: str | None = None) -> Operand:
        name = unused(f"{op.name}:{word}", assembly.tensors, assembly.ops)
        ranks = {rank: op.ranks[rank] for rank in ranks_in(value)}
        output = Access(name, tuple(map(Index.of, ranks)))
        own = replace(op, name=name, ranks=ranks, output=output, value=value, table=table)
        own = replace(own, kind="lookup" if table else "vector", reduction=None, scale=1.0)
        assembly.add_op(own, None, bits)
        return Operand((output,))

    picking = {rank for pick, _ in picks for rank in ranks_in(pick)}
    ranks = [rank for rank in ranks_in(codes) if rank not in shared and rank not in picking]
    shape = (*(size for _, size in picks), *(op.ranks[rank] for rank in ranks))
    table, indices = _scales(weight, shape, scale_bits, assembly), tuple(map(Index.of, ranks))
    scales = Operand((Access(table, indices),))
    if picks:
        scales = added("rows", Call(LOOKUP, (*(x for x, _ in picks), *indices)), None, table)
    operands = list(op.operands)
    unpacked = Call("cast", (codes,)) if is_packed else codes
    operands[at] = added("dequantize", Call("mul", (unpacked, scales)), wide)
    return replace(op, value=Call("mul", tuple(operands)))


def _picks(operand: Operand, assembly: Assembly) -> list[tuple[Expression, int]]:
    """If a lookup makes it, what that picks at the reader's point, and among how many."""
    access = operand.parts[0]
    maker = assembly.ops.get(access.tensor)
    if not maker or not maker.table:
        return []
    ranks, axes = ranks_at(maker, access), table_axes(maker, assembly.tensors)
    return [(substituted(x, ranks), size) for x, size in axes if not isinstance(x, Index)]


def _in_blocks(op: Op, rank: str, block: int) -> tuple[Op, str]:
    """`rank` then counts blocks. Also gives the rank within one."""
    if op.ranks[rank] == block:
        return op, rank
    inner = unused(f"{rank}i", op.ranks)
    value = substituted(op.value, {rank: Index.of(rank) * block + Index.of(inner)})
    ranks = {**op.ranks, rank: op.ranks[rank] // block, inner: block}
    return replace(op, value=value, ranks=FrozenDict(ranks)), inner


def _scales(weight: Tensor, shape: tuple[int, ...], bits: int | None, assembly: Assembly) -> str:
    """Products that read a weight alike share its scales."""
    stem = weight.name
    while (old := assembly.tensors.get(stem + _SUFFIX)) and old.shape != shape:
        stem += "'"
    return old.name if old else assembly.add_source(stem + _SUFFIX, shape, "weight", bits)
