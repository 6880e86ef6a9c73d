"""What ONNX Runtime's quantisers write."""

import itertools

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from onnx_reading.runtime_cases import Case, codes, floats, int32, run, scales, stored

both_signs = pytest.mark.parametrize("dtype", [np.uint8, np.int8])


def grid(dtype, scale=None):
    """A scale and a zero point near the middle of the type."""
    middle = dtype(131 if dtype is np.uint8 else 3)
    return stored(scales() if scale is None else np.float32(scale)), stored(middle)


def tensor(dtype, *shape):
    return codes(*shape, dtype=dtype), *grid(dtype)


def n_bits(bits=4, depth=48, zeros=None, groups=None, bias=False, flat=False):
    blocks = -(-depth // 16)
    zero_points = {
        None: None,
        "packed": codes(5, -(-blocks * bits // 8)),
        "float": floats(5, blocks) + 2 ** (bits - 1),
    }[zeros]
    by_block = [
        x.ravel() if flat and x is not None else x for x in (scales(5, blocks), zero_points)
    ]
    weights = codes(5, blocks, 2 * bits), *by_block, groups, floats(5) if bias else None
    sizes = {"K": depth, "N": 5, "bits": bits, "block_size": 16}
    return Case("MatMulNBits", floats(2, 3, depth), *map(stored, weights), **sizes)


@pytest.mark.parametrize("depth", [48, 64, 37])
@pytest.mark.parametrize(
    ("bits", "zeros"), [*itertools.product([2, 4, 8], [None, "packed"]), (2, "float"), (4, "float")]
)
def test_matmul_n_bits(bits, zeros, depth):
    n_bits(bits, depth, zeros, bias=depth == 48, flat=depth == 37).check(6 * depth * 5)


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize("zeros", [None, "packed", "float"])
def test_rows_in_any_order(zeros, shuffled):
    groups = int32(np.arange(64) // 16)
    case = n_bits(4, 64, zeros, groups[np.argsort(floats(64))] if shuffled else groups)
    twin = case.model()
    if zeros == "packed":
        # With g_idx, ONNX Runtime's kernel for CPUs heeds zero points only as floats.
        pairs = numpy_helper.to_array(case.weights[2])
        unpacked = np.stack([pairs % 16, pairs // 16], -1).reshape(5, 4).astype(np.float32)
        twin.graph.initializer[2].CopyFrom(numpy_helper.from_array(unpacked, "x3"))
    case.check(6 * 64 * 5, run(twin, case.feeds))
    assert any(node.op_type == "Gather" for node in case.nodes()) == shuffled


@pytest.mark.parametrize(("depth", "columns"), [(32, 4), (21, 3)])
@pytest.mark.parametrize("kind", [0, 1])
def test_codebook_matmul(kind, depth, columns):
    size = depth * columns
    weights = stored(codes(-(-size // 2))), stored(scales(-(-size // 16)) * 50)
    sizes = {"K": depth, "N": columns, "block_size": 16, "quant_type": kind}
    Case("MatMulBnb4", floats(3, depth), *weights, **sizes).check(3 * size, tolerance=1e-5)


@pytest.mark.parametrize("zeros", [False, True])
@pytest.mark.parametrize("bits", [2, 4, 8])
def test_lookup_in_packed_bytes(bits, zeros):
    table = codes(7, 6 * bits), scales(7, 3), codes(7, -(-3 * bits // 8)) if zeros else None
    data, *rest = map(stored, table)
    indices = codes(2, 3, dtype=np.int64, below=7)
    Case("GatherBlockQuantized", data, indices, *rest, bits=bits, block_size=16).check()


@pytest.mark.parametrize(("gathered", "blocked"), [(0, 1), (1, -1), (1, 0)])
@pytest.mark.parametrize("zeros", [False, True])
@pytest.mark.parametrize("element", [TensorProto.INT4, TensorProto.UINT4])
def test_lookup_in_nibbles(element, zeros, gathered, blocked):
    def nibbles(*shape):
        return helper.make_tensor(
            "", element, shape, codes(shape[0] * shape[1] // 2).tobytes(), True
        )

    blocks = (20, 3) if blocked else (2, 40)
    inputs = nibbles(20, 40), int32([3, -1, 0]), stored(scales(*blocks))
    axes = {"gather_axis": gathered, "quantize_axis": blocked, "block_size": 16}
    Case("GatherBlockQuantized", *inputs, nibbles(*blocks) if zeros else None, **axes).check()


@both_signs
@pytest.mark.parametrize("op_type", ["QLinearAdd", "QLinearMul"])
def test_binary(op_type, dtype):
    Case(op_type, *tensor(dtype, 4, 6, 5), *tensor(dtype, 6, 1), *grid(dtype, 0.07)).check()


@both_signs
def test_without_zero_points(dtype):
    x, before, after, zero = codes(9, 9, dtype=dtype), scales(1), scales(), dtype(0)
    expected = Case("QLinearLeakyRelu", x, *map(stored, (before, zero, after, zero))).run()
    Case("QLinearLeakyRelu", x, stored(before), None, stored(after)).check(0, expected)


@both_signs
@pytest.mark.parametrize(
    ("op_type", "attributes"),
    [
        ("Sigmoid", {}),
        ("LeakyRelu", {"alpha": 0.2}),
        ("Softmax", {"opset": 13, "axis": 1}),
        ("Softmax", {"opset": 13}),
        ("Softmax", {"opset": 11, "axis": 2}),
        ("Softmax", {"opset": 11}),
        ("GlobalAveragePool", {"channels_last": 0}),
        ("GlobalAveragePool", {"channels_last": 1}),
        ("AveragePool", {"kernel_shape": [3, 2], "pads": [1, 0, 1, 1], "count_include_pad": 1}),
        ("AveragePool", {"kernel_shape": [2, 2], "strides": [2, 2], "ceil_mode": 1}),
        ("AveragePool", {"kernel_shape": [3, 3], "auto_pad": "SAME_UPPER", "channels_last": 1}),
    ],
)
def test_unary(op_type, attributes, dtype):
    result = grid(dtype, 1 / 256 if op_type == "Softmax" else 0.011)
    Case(f"QLinear{op_type}", *tensor(dtype, 3, 4, 5, 7), *result, **attributes).check()


def test_reduce_mean():
    x, result = tensor(np.uint8, 6, 5, 3, 3), grid(np.uint8)
    (pooled,) = Case("QLinearGlobalAveragePool", *x, *result).run()
    Case("QLinearReduceMean", *x, *result, axes=[2, -1], keepdims=0).check(0, [pooled[..., 0, 0]])


@both_signs
def test_concat_and_where(dtype):
    parts = *tensor(dtype, 4, 3), *tensor(dtype, 4, 5), *tensor(dtype, 4, 1)
    Case("QLinearConcat", *grid(dtype), *parts, axis=-1).check()
    choices = *tensor(dtype, 4, 6), *tensor(dtype, 1, 6)
    Case("QLinearWhere", floats(4, 1) > 0, *choices, *grid(dtype)).check()


@pytest.mark.parametrize("last", [0, 1])
def test_conv(last):
    x = tensor(np.uint8, *((1, 7, 7, 4) if last else (1, 4, 7, 7)))
    weight = map(stored, (codes(6, 2, 3, 3, dtype=np.int8) // 2, scales(6), np.zeros(6, np.int8)))
    bias = stored(codes(6, dtype=np.int32, below=999))
    window = {"group": 2, "strides": [2, 2], "pads": [1] * 4, "channels_last": last}
    Case("QLinearConv", *x, *weight, *grid(np.uint8, 0.2), bias, **window).check(16 * 6 * 18)


def columns(per_column, *shape):
    """A weight of 6 columns, with its scale and zero point."""
    each = (6,) * per_column
    return (
        stored(codes(*shape)),
        stored(scales(*each)),
        stored(codes(*each, below=9) + np.uint8(124)),
    )


@pytest.mark.parametrize("to_floats", [False, True])
@pytest.mark.parametrize("per_column", [False, True])
@pytest.mark.parametrize("transposed", [0, 1])
def test_gemm(transposed, per_column, to_floats):
    a = tensor(np.uint8, *((8, 5) if transposed else (5, 8)))
    b = columns(per_column, *((6, 8) if transposed else (8, 6)))
    rest = stored(codes(6, dtype=np.int32, below=9999)), *(() if to_floats else grid(np.uint8, 0.1))
    Case("QGemm", *a, *b, *rest, alpha=0.5, transA=transposed, transB=transposed).check(240)


@pytest.mark.parametrize("per_column", [False, True])
def test_matmuls_to_floats(per_column):
    (a, a_scale, a_zero), (b, scale, zero) = tensor(np.uint8, 2, 5, 8), columns(per_column, 8, 6)
    bias = stored(floats(6))
    Case("MatMulIntegerToFloat", a, b, a_scale, scale, a_zero, zero, bias).check(480)
    Case("MatMulIntegerToFloat", a, b, scale, a_scale, a_zero, stored(np.uint8(9))).check(480)
    Case("MatMulIntegerToFloat", a, b, stored(scales(1)), scale).check(480)
    Case("DynamicQuantizeMatMul", floats(2, 5, 8), b, scale, zero, bias).check(480)
    Case("DynamicQuantizeMatMul", floats(2, 5, 8), b, scale).check(480)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.uint16, np.int16])
def test_quantize_and_dequantize(dtype):
    along = stored(scales(4)), stored(codes(4, dtype=dtype, below=99))
    Case("QuantizeLinear", floats(4, 6), *along, axis=0).check()
    Case("DequantizeLinear", codes(3, 4, dtype=dtype), *along).check()
