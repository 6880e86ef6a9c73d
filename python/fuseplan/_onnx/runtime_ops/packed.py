"""Weights of a few bits, packed into bytes, with a scale for each block.

They are unpacked by shifts and masks on constants alone, so the first thing that a chip would read
is a tensor of codes, as wide as the mask.
"""

import math
from collections.abc import Sequence

import numpy as np
from onnx import TensorProto

from fuseplan._core.errors import ProblemError
from fuseplan._onnx.runtime_ops.builder import Expansion, rule

# What the 16 codes of bitsandbytes stand for: its FP4, then its NF4.
_CODEBOOKS = (
    np.outer([1, -1], [0, 1 / 16, 8, 12, 4, 6, 2, 3]).ravel() / 12,
    np.concatenate(
        [
            [-1, -0.6961928, -0.5250731, -0.3949175, -0.2844414, -0.1847734, -0.09105, 0],
            [0.0795803, 0.1609302, 0.2461123, 0.3379152, 0.4407098, 0.562617, 0.7229568, 1],
        ]
    ),
)


@rule("MatMulNBits")
def matmul(
    op: Expansion, a: str, b: str, scales: str, zeros: str = "", groups: str = "", bias: str = ""
) -> str:
    depth, columns, block, bits = (
        op.count("K"),
        op.count("N"),
        op.count("block_size"),
        code_bits(op),
    )
    blocks = -(-depth // block)
    # It only permits a coarser arithmetic.
    op.take("accuracy_level", 0)
    check_size(op, b, columns * blocks * block * bits // 8)
    check_size(op, scales, columns * blocks)
    codes = op("Transpose", unpacked(op, b, bits, [columns, blocks * block]))
    by_block = op("Transpose", op("Reshape", scales, [columns, blocks]))
    if groups and _is_shuffled(op, groups, depth, block):
        _, order = op.several(2, "TopK", groups, [depth], largest=0)
        rows = op("Concat", order, np.arange(depth, blocks * block), axis=0)
        a, codes = op("Gather", a, order, axis=-1), op("Gather", codes, rows)
    if zeros and op.facts[zeros].element != TensorProto.UINT8:
        # DequantizeLinear takes only whole zero points.
        check_size(op, zeros, columns * blocks)
        offsets = op("Mul", op("Transpose", op("Reshape", zeros, [columns, blocks])), by_block)
        weight = op("DequantizeLinear", codes, by_block, axis=0, block_size=block)
        weight = op("Reshape", weight, [blocks, block, columns])
        weight = op("Reshape", op("Sub", weight, op("Unsqueeze", offsets, [1])), [-1, columns])
    else:
        zeros = op("Transpose", zero_points(op, zeros, bits, [columns, blocks]))
        weight = op("DequantizeLinear", codes, by_block, zeros, axis=0, block_size=block)
    weight = op.first(weight, depth, 0) if depth % block else weight
    return op.sum(op("MatMul", a, weight), bias)


@rule("GatherBlockQuantized")
def gather(op: Expansion, table: str, indices: str, scales: str, zeros: str = "") -> str:
    bits, block, shape = code_bits(op), op.take("block_size", 128), op.shape(table)
    axis = range(len(shape))[op.take("quantize_axis", 1)]
    if op.facts[table].element == TensorProto.UINT8:
        codes = unpacked(op, table, bits, [*shape[:-1], shape[-1] * 8 // bits])
        zeros = zero_points(op, zeros, bits, op.shape(scales))
        rows = op("DequantizeLinear", codes, scales, zeros, axis=axis, block_size=block)
    else:
        # A table of floats may have one block to a row, and scales that broadcast.
        block = block or shape[axis]
        scales = op("Expand", scales, [*shape[:axis], 1, *shape[axis + 1 :]])
        rows = op("DequantizeLinear", table, scales, zeros, axis=axis, block_size=block)
    return op("Gather", rows, indices, axis=op.take("gather_axis", 0))


@rule("MatMulBnb4")
def codebook_matmul(op: Expansion, a: str, b: str, scales: str) -> str:
    depth, columns, block = op.count("K"), op.count("N"), op.count("block_size")
    size, element = depth * columns, op.facts[a].element
    check_size(op, b, -(-size // 2))
    check_size(op, scales, -(-size // block))
    codes = op("Pad", unpacked(op, b, 4, [size], high_first=True), [0, -size % block])
    codes = op("Cast", op("Reshape", codes, [-1, block]), to=TensorProto.INT32)
    book = op("Cast", _CODEBOOKS[op.take("quant_type", 0)], to=element)
    weight = op("Mul", op("Gather", book, codes), op("Reshape", scales, [-1, 1]))
    if size % block:
        weight = op.first(op("Reshape", weight, [-1]), size, 0)
    weight = op("Reshape", weight, [columns, depth])
    return op("MatMul", a, op("Transpose", weight) if op.take("transB", 1) else weight)


def code_bits(op: Expansion, attribute: str = "bits") -> int:
    if (bits := op.take(attribute, 4)) not in (2, 4, 8):
        raise ProblemError(f"its weights have {bits} bits; only 2, 4 and 8 are read")
    return bits


def check_size(op: Expansion, name: str, size: int) -> None:
    if (found := op.facts[name].size) != size:
        raise ProblemError(f"{name!r} has {found:,} elements, and the attributes imply {size:,}")


def _is_shuffled(op: Expansion, groups: str, depth: int, block: int) -> bool:
    """Whether the rows must be sorted by `groups`, each row's block, to bring a block together."""
    check_size(op, groups, depth)
    if (given := op.facts[groups].value) is None:
        return True
    in_order = np.arange(depth) // block
    if not np.array_equal(np.sort(given), in_order):
        raise ProblemError(f"its g_idx, {groups!r}, must give each block {block} rows")
    return not np.array_equal(given, in_order)


def unpacked(
    op: Expansion, x: str, bits: int, shape: Sequence[int], high_first: bool = False
) -> str:
    """The codes in `x`, one to a byte. Each row of `shape` starts at a byte, and may be padded."""
    if bits < 8:
        shifts = np.arange(0, 8, bits, dtype=np.uint8)[:: -1 if high_first else 1]
        x = op("BitShift", op("Reshape", x, [*shape[:-1], -1, 1]), shifts, direction="RIGHT")
        x = op("BitwiseAnd", x, np.array(2**bits - 1, np.uint8))
    return op.first(op("Reshape", x, [*shape[:-1], -1]), shape[-1], -1)


def zero_points(op: Expansion, zeros: str, bits: int, shape: Sequence[int]) -> str:
    if not zeros:
        return op("Expand", np.array(2 ** (bits - 1), np.uint8), shape)
    check_size(op, zeros, math.prod(shape[:-1]) * -(-shape[-1] * bits // 8))
    return unpacked(op, zeros, bits, shape)
