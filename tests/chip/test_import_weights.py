"""A weight is what the file stores, however the model gets from that to what it multiplies."""

import csv

import numpy as np
import pytest
from onnx import TensorProto, helper

import fuseplan as fp
import fuseplan.chip as fc
from chip.importing import BYTEWISE, Net
from onnx_reading.onnx_models import Model
from onnx_reading.runtime_cases import Case, codes, floats, run, scales, stored
from support import shared

FLOAT = TensorProto.FLOAT


def weight_bytes(workload):
    """At 16 bits a float, and without single numbers."""
    weights = (x for x in workload.tensors.values() if x.kind == "weight" and x.size > 1)
    return sum(x.size * (x.bits or 16) for x in weights) // 8


def thriftiest(workload):
    return fc.solve(workload, BYTEWISE, objective="traffic", iterations=3000, threads=1)


def check(m, y, stored_bytes, tolerance=1e-3):
    """The numbers are right, and a mapping moves little but the inputs, weights and output."""
    workload = m.check(y, tolerance=tolerance).workload
    assert weight_bytes(workload) == stored_bytes
    solution = thriftiest(workload)
    (expected,) = run(m.done(y), m.feeds)
    found = fc.run(solution.mapping, m.feeds, m.done(y))[y]
    np.testing.assert_allclose(found, expected, tolerance, tolerance)
    least = stored_bytes + 2 * (expected.size + sum(x.size for x in m.feeds.values()))
    assert solution.cost.dram_bytes <= 1.05 * least
    return workload


@pytest.mark.parametrize(
    "name",
    [
        "weight_shared_through_view",
        "constant_broadcast_stored",
        "weights_packed_by_hand",
        "weights_of_two_bits",
        "resize_uneven_ratio",
        "batchnorm_per_element",
    ],
)
def test_the_files_that_a_release_got_wrong(name):
    folder = shared("faults/imports")
    rows = csv.DictReader((folder / "expected.csv").read_text().splitlines())
    (row,) = (row for row in rows if row["file"] == f"{name}.onnx")
    cost = thriftiest(fc.from_onnx(folder / row["file"]).workload).cost
    assert cost.macs == int(row["macs"])
    assert 1 <= cost.dram_bytes / int(row["least_bytes"]) <= 1.05


TIES = {
    "identity": lambda m, w: m.Identity(w),
    "transpose": lambda m, w: m.Transpose(m.Identity(w)),
    "reshape": lambda m, w: m.Reshape(
        m.Transpose(m.Reshape(w, [32, 4, 8]), perm=[0, 2, 1]), [32, 32]
    ),
    "slice": lambda m, w: m.cut(w, 1, 4, 28),
    "gather": lambda m, w: m.Gather(w, list(range(0, 32, 2)), axis=1),
    "split": lambda m, w: m.Split(w, axis=1, num_outputs=2, outputs=2)[1],
    "cast": lambda m, w: m.Cast(m.Cast(w, to=TensorProto.DOUBLE), to=FLOAT),
    "concat": lambda m, w: m.Concat(w, m.Transpose(w), axis=1),
    "pad": lambda m, w: m.Pad(w, [0, 1, 0, 2]),
    "scale": lambda m, w: m.Mul(m.Transpose(w), 0.5),
    "function": lambda m, w: m.Tanh(w),
}


@pytest.mark.parametrize("tie", TIES)
def test_a_tied_weight_is_one_weight(tie):
    m = Net()
    w = m.weight(32, 32, name="w")
    y = m.MatMul(m.Relu(m.MatMul(m.input("x", 2, 32), w)), TIES[tie](m, w))
    assert "w" in check(m, y, 2 * 32 * 32).tensors


@pytest.mark.parametrize("side", [2, 1 << 15])
def test_a_tied_weight_needs_no_values_and_may_have_any_size(side):
    m = Model()
    w = m.weight(2 * side, side, name="w")
    rows = m.Gather(m.Identity(w), m.input("ids", 3, kind=TensorProto.INT64))
    workload = fc.from_onnx(m.done(m.MatMul(rows, m.Transpose(w)))).workload
    assert [x.name for x in workload.tensors.values() if x.kind == "weight"] == ["w"]
    assert workload.macs == 3 * 2 * side * side


def test_slices_that_overlap_share_their_elements():
    m = Net()
    w = m.weight(16, 100)
    first, second = (m.MatMul(m.input(f"x{n}", 1, 16), m.cut(w, 1, 0, n)) for n in (30, 40))
    workload = m.check(m.Concat(first, second, axis=1)).workload
    assert weight_bytes(workload) == 2 * 16 * 100


def test_halves_of_one_weight_are_each_loaded_once():
    m = Net()
    w, x = m.weight(64, 256), m.input("x", 2, 64)
    gate, up = (m.MatMul(x, m.cut(w, 1, at, at + 128)) for at in (0, 128))
    check(m, m.Mul(gate, up), 2 * 64 * 256)


@pytest.mark.parametrize(
    "made",
    [
        lambda m: m.Transpose(m.Mul(m.weight(8, 16), m.weight(8, 1))),
        lambda m: m.Concat(m.weight(16, 3), m.weight(16, 5), axis=1),
        lambda m: m.Add(m.weight(16, 8), m.MatMul(m.weight(16, 2), m.weight(2, 8))),
        lambda m: m.Reshape(m.cut(m.weight(10, 32), 0, 0, 4), [16, 8]),
    ],
)
def test_what_makes_no_weight_larger_is_done_ahead_of_time(made):
    m = Net()
    workload = check(m, m.MatMul(m.input("x", 2, 16), made(m)), 2 * 16 * 8)
    assert len(workload.ops) == 1


def ones(m, *shape):
    return m.ConstantOfShape(list(shape), value=helper.make_tensor("", FLOAT, [1], [1]))


# Each is of shape [8, 16, 16], and comes with the number of elements that the file has for it.
BROADCASTS = {
    "tile": (lambda m: m.Tile(m.weight(1, 4, 16), [8, 4, 1]), 64),
    "expand": (
        lambda m: m.Transpose(m.Expand(m.weight(16, 1, 16), [16, 8, 16]), perm=[1, 0, 2]),
        256,
    ),
    "scaled": (lambda m: m.Relu(m.Mul(m.Expand(m.weight(16, 16), [8, 16, 16]), 3.0)), 256),
    "outer": (lambda m: m.Add(m.weight(8, 16, 1), m.weight(16)), 144),
    "filled": (lambda m: m.Mul(ones(m, 8, 16, 16), 0.5), 0),
    "filled_and_added": (lambda m: m.Add(ones(m, 8, 16, 16), m.weight(16)), 16),
    "triangle": (lambda m: m.Trilu(ones(m, 8, 16, 16)), 0),
    "eye": (lambda m: m.Expand(m.EyeLike(ones(m, 16, 16)), [8, 16, 16]), 0),
    "range": (lambda m: m.Expand(m.Cast(m.Range(3, 35, 2), to=FLOAT), [8, 16, 16]), 0),
    "repeated": (lambda m: m.Concat(*[m.weight(1, 16, 16)] * 8, axis=0), 256),
    "zeros_joined": (lambda m: m.Concat(m.weight(8, 16, 2), ones(m, 8, 16, 14), axis=2), 256),
    "in_runs": (lambda m: m.Gather(m.weight(8, 2, 16), np.arange(16) // 8, axis=1), 256),
    "softmax": (lambda m: m.Softmax(m.Expand(m.weight(16, 16), [8, 16, 16])), 256),
    "norm": (
        lambda m: m.LayerNormalization(m.Tile(m.weight(1, 16, 16), [8, 1, 1]), m.weight(16)),
        272,
    ),
}


@pytest.mark.parametrize("reader", ["Add", "MatMul"])
@pytest.mark.parametrize("kind", BROADCASTS)
def test_a_broadcast_is_loaded_at_its_own_size(kind, reader):
    m, (made, elements) = Net(), BROADCASTS[kind]
    x = m.input("x", 8, 16 if reader == "Add" else 1, 16)
    workload = check(m, getattr(m, reader)(x, made(m)), 2 * elements)
    assert workload.macs == (reader == "MatMul") * 8 * 16 * 16


def test_a_mask_that_layers_share_is_made_where_it_is_read():
    m = Net()
    x, rows = m.input("x", 32, 32), m.Range(0, 32, 1)
    mask = m.Where(m.Less(m.Unsqueeze(rows, [1]), m.Add(rows, 1)), -9.0, 0.0)
    for _ in range(2):
        x = m.MatMul(m.Add(x, mask), m.weight(32, 32))
    ops = check(m, x, 2 * 2 * 32 * 32).ops
    assert [op.kind for op in ops] == ["vector", "contraction"] * 2


def test_the_work_that_picks_among_equal_rows_still_counts():
    m = Net()
    picks = m.ArgMax(m.MatMul(m.input("x", 4, 8), m.weight(8, 6)), axis=1, keepdims=0)
    y = m.Gather(m.Relu(m.Expand(m.weight(5), [6, 5])), picks)
    assert m.check(y).workload.macs == 4 * 8 * 6


def test_a_constant_that_no_rule_can_make_exactly_is_stored():
    m = Net()
    values, _ = m.TopK(m.Tile(m.weight(1, 100), [4, 1]), [90], outputs=2)
    assert weight_bytes(m.check(m.Add(m.input("x", 4, 90), values)).workload) == 2 * 4 * 90


def u8(m, *values):
    return m.weight(values=np.uint8(values).squeeze())


def nibbles(m, w):
    return m.BitwiseAnd(w, u8(m, 15)), m.BitShift(w, u8(m, 4), direction="RIGHT")


def stacked(m, parts):
    return m.Reshape(m.Concat(*(m.Unsqueeze(x, [1]) for x in parts), axis=1), [-1, 16])


def in_words(m, bits, dtype=np.uint32):
    count = np.iinfo(dtype).bits // bits
    w = m.weight(values=m.random.integers(0, np.iinfo(dtype).max, (64 // count, 1, 16), dtype))
    shifts = m.weight(values=np.arange(0, count * bits, bits, dtype).reshape(-1, 1))
    w = m.BitShift(w, shifts, direction="RIGHT")
    return m.Reshape(m.BitwiseAnd(w, m.weight(values=dtype(2**bits - 1))), [64, 16])


def by_division(m, w):
    w = m.Cast(w, to=TensorProto.INT64)
    return m.Sub(stacked(m, [m.Mod(w, 16), m.Div(w, 16)]), 8)


def by_subtraction(m, w):
    w = m.Cast(w, to=FLOAT)
    high = m.Floor(m.Div(w, 16.0))
    return stacked(m, [m.Sub(w, m.Mul(high, 16.0)), high])


def signed(m, w):
    x = m.Cast(stacked(m, nibbles(m, w)), to=TensorProto.INT64)
    return m.Where(m.Greater(x, 7), m.Sub(x, 16), x)


def of_two_bits(m):
    w = m.weight(values=codes(16, 16))
    parts = (m.BitShift(w, u8(m, n), direction="RIGHT") for n in (0, 2, 4, 6))
    return m.Concat(*(m.BitwiseAnd(x, u8(m, 3)) for x in parts), axis=0)


def by_codebook(m, unpacked, size):
    return m.Gather(m.weight(size), m.Cast(unpacked, to=TensorProto.INT32))


def bytes_of(m):
    return m.weight(values=codes(32, 16))


# Each gives codes of shape [64, 16], and comes with their width.
PACKINGS = {
    "words": (lambda m: in_words(m, 4), 4),
    "long_words": (lambda m: in_words(m, 4, np.uint64), 4),
    "words_of_two": (lambda m: in_words(m, 2), 2),
    "signs": (lambda m: in_words(m, 1, np.uint8), 1),
    "concatenated": (lambda m: m.Concat(*nibbles(m, bytes_of(m)), axis=0), 4),
    "stacked": (lambda m: stacked(m, nibbles(m, bytes_of(m))), 4),
    "reordered": (lambda m: m.Gather(in_words(m, 4), m.random.permutation(64)), 4),
    "division": (lambda m: by_division(m, bytes_of(m)), 4),
    "subtraction": (lambda m: by_subtraction(m, bytes_of(m)), 4),
    "signed": (lambda m: signed(m, bytes_of(m)), 4),
    "four_in_a_byte": (of_two_bits, 2),
    "codebook": (lambda m: by_codebook(m, in_words(m, 4), 16), 4),
    "small_codebook": (lambda m: by_codebook(m, of_two_bits(m), 4), 2),
}


@pytest.mark.parametrize("kind", PACKINGS)
def test_codes_that_are_unpacked_by_hand_keep_their_width(kind):
    m, (unpacked, bits) = Net(), PACKINGS[kind]
    w = m.Mul(m.Cast(unpacked(m), to=FLOAT), m.weight(16))
    check(m, m.MatMul(m.input("x", 1, 64), w), 64 * 16 * bits // 8 + 2 * 16)


def test_scales_and_packed_zero_points_for_each_group_stay_small():
    m, group = Net(), np.arange(64) // 32
    zeros = m.Concat(*nibbles(m, m.weight(values=codes(2, 8))), axis=1)
    w, zeros = (m.Cast(x, to=TensorProto.INT32) for x in (in_words(m, 4), zeros))
    w = m.Cast(m.Sub(w, m.Gather(zeros, group)), to=FLOAT)
    y = m.MatMul(m.input("x", 1, 64), m.Mul(w, m.Gather(m.weight(2, 16), group)))
    check(m, y, 64 * 16 // 2 + 16 + 2 * 32)


def test_codes_keep_their_width_when_no_values_are_at_hand():
    m = Net()
    w = m.Mul(m.Cast(stacked(m, nibbles(m, bytes_of(m))), to=FLOAT), m.weight(16))
    model = m.done(m.MatMul(m.input("x", 1, 64), w))
    for tensor in model.graph.initializer:
        tensor.ClearField("raw_data")
        tensor.data_location = TensorProto.EXTERNAL
    workload = fc.from_onnx(model).workload
    assert weight_bytes(workload) == 512 + 32
    assert thriftiest(workload).cost.dram_bytes < 1.05 * (512 + 32 + 128 + 32)


@pytest.mark.parametrize("depth", [64, 50])
@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize("bits", [2, 4, 8])
def test_matmul_n_bits(bits, has_zeros, depth):
    weights = [codes(8, 4, 2 * bits), scales(32), *[codes(4 * bits)] * has_zeros]
    options = {"K": depth, "N": 8, "block_size": 16, "bits": bits}
    case = Case("MatMulNBits", floats(1, depth), *map(stored, weights), **options)
    case.check(macs=depth * 8)
    workload, in_file = fc.from_onnx(case.model()).workload, (64 + 4 * has_zeros) * bits + 64
    assert weight_bytes(workload) == in_file
    assert thriftiest(workload).cost.dram_bytes <= in_file + 2 * (depth + 8)


@pytest.mark.parametrize("bits", [2, 4])
def test_a_packed_table_that_is_also_the_last_layer(bits):
    m = Net()
    w, steps = m.weight(values=codes(512, 2, 4 * bits)), m.weight(values=scales(512, 2))
    options = {"bits": bits, "block_size": 32}
    table, ids = m.Reshape(w, [512, 8 * bits]), m.input("ids", values=[[7, 300]])
    y = m.MatMulNBits(
        m.GatherBlockQuantized(table, ids, steps, **options), w, steps, K=64, N=512, **options
    )
    for node in m.nodes[-2:]:
        node.domain = "com.microsoft"
    model = m.done(y)
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    workload, in_file = fc.from_onnx(model).workload, 512 * (8 * bits + 4)
    assert weight_bytes(workload) <= in_file + 8
    solution = thriftiest(workload)
    assert solution.cost.dram_bytes < 1.05 * (in_file + 2 * 2 * 512)
    found = fc.run(solution.mapping, m.feeds, model)[y]
    np.testing.assert_allclose(found, run(model, m.feeds)[0], atol=1e-5)


@pytest.mark.skipif(not hasattr(TensorProto, "INT2"), reason="this onnx has no types of 2 bits")
@pytest.mark.parametrize("kind", ["INT2", "UINT2"])
def test_types_of_two_bits(kind):
    m, packed = Net(25), codes(64 * 4)
    m.weights.append(
        helper.make_tensor("w", getattr(TensorProto, kind), [64, 16], bytes(packed), True)
    )
    w = m.DequantizeLinear("w", m.weight(values=scales(4, 16)), axis=0, block_size=16)
    check(m, m.MatMul(m.input("x", 1, 64), w), 256 + 128)


def test_batch_norm_with_statistics_for_each_element():
    m = Net(7)
    statistics = [m.weight(values=scales(3, 4)) for _ in range(4)]
    model = m.done(y := m.BatchNormalization(m.input("x", 2, 3, 4), *statistics, spatial=0))
    found = fc.run(thriftiest(fc.from_onnx(model).workload).mapping, m.feeds, model)[y]
    np.testing.assert_allclose(found, run(model, m.feeds)[0], atol=1e-5)


def dequantized(m):
    w = m.DequantizeLinear(m.weight(values=codes(8, 8, dtype=np.int8), name="w"), m.weight(8))
    return m.MatMul(m.input("x", 4, 8), w)


def of_integers(m):
    return m.MatMulInteger(m.input("x", values=codes(4, 8)), m.weight(values=codes(8, 8), name="w"))


def of_wide_integers(m):
    w = m.weight(values=np.ones((8, 8), np.int32), name="w")
    return m.Add(
        m.Cast(m.MatMul(m.input("x", values=np.ones((4, 8), np.int32)), w), to=FLOAT), m.weight(8)
    )


def requantized(m):
    x = m.DequantizeLinear(m.QuantizeLinear(m.input("x", 4, 8), 0.1), 0.1)
    return m.MatMul(x, m.weight(8, 8))


def cache_of_bytes(m):
    return m.Concat(
        m.input("past", values=codes(4, 8)), m.QuantizeLinear(m.input("x", 1, 8), 0.1), axis=0
    )


def without_weights(m):
    return m.MatMul(m.input("x", 4, 8), m.input("y", 8, 8))


def without_floats(m):
    return m.Abs(m.input("x", values=[1, -2]))


@pytest.mark.parametrize(
    ("made", "kind", "cause"),
    [
        (dequantized, "weight", "the weight 'w' is already .* of 8 bits"),
        (of_integers, "weight", "the weight 'w' is already .* of 8 bits"),
        (of_wide_integers, "weight", "the weight 'w' is already .* of 32 bits"),
        (of_integers, "activation", "the activation 'x' is already .* of 8 bits"),
        (requantized, "activation", "the activation .* is already .* of 8 bits"),
        (cache_of_bytes, "cache", "the cache .* is already .* of 8 bits"),
        (without_weights, "weight", "would change nothing: the model has no weight"),
        (without_weights, "cache", "would change nothing: the model has no cache"),
        (without_floats, "activation", "would change nothing: the model has no activation"),
    ],
)
def test_a_width_that_cannot_take_effect_is_refused(made, kind, cause):
    m = Net()
    with pytest.raises(fp.ProblemError, match=f"--{kind}-bits 4 .*{cause}"):
        fc.from_onnx(m.done(made(m)), **{f"{kind}_bits": 4})


def test_a_width_that_the_codes_have_already_is_given_to_the_other_weights():
    m = Net()
    model = m.done(m.MatMul(dequantized(m), m.weight(8, 2, name="last")))
    tensors = fc.from_onnx(model, weight_bits=8, activation_bits=4).workload.tensors
    assert [tensors[name].bits for name in ("w", "last", "x")] == [8, 8, 4]


def test_masks_and_indices_are_no_quantised_weights():
    m = Net()
    mask = m.weight(values=np.tril(np.ones((8, 8), np.uint8)))
    x = m.Gather(m.input("x", 9, 8), m.weight(values=np.int32([3, 1, 4, 1, 5, 8, 2, 6])))
    for _ in range(2):
        x = m.MatMul(m.Where(m.Cast(mask, to=TensorProto.BOOL), x, 0.0), m.weight(8, 8))
    assert fc.from_onnx(m.done(x), weight_bits=4).workload.tensors["w2"].bits == 4


def queries(m):
    return m.Expand(m.weight(1, 6, 8), [4, 6, 8])


@pytest.mark.parametrize(
    ("product", "elements"),
    [
        (lambda m: m.MatMul(queries(m), m.weight(8, 8)), 48),
        (lambda m: m.MatMul(m.LayerNormalization(queries(m), m.weight(8)), m.weight(8, 8)), 48),
        (lambda m: m.MatMul(m.Relu(m.MatMul(queries(m), m.weight(8, 9))), m.weight(9, 8)), 48),
        (lambda m: m.Conv(queries(m), m.weight(6, 6, 3), pads=[1, 1]), 48),
        (lambda m: m.Gemm(m.Tile(m.weight(1, 5), [6, 1]), m.weight(5, 8), m.weight(8)), 8),
        # Padding, a second batch and a running sum each make the rows differ.
        (
            lambda m: m.Conv(m.Tile(m.weight(1, 6, 1), [4, 1, 8]), m.weight(6, 6, 3), pads=[1, 1]),
            48,
        ),
        (lambda m: m.MatMul(queries(m), m.weight(4, 8, 8)), 192),
        (lambda m: m.MatMul(m.CumSum(queries(m), m.weight(values=0)), m.weight(8, 8)), 192),
    ],
)
def test_a_product_of_constants_is_stored_without_its_repeats(product, elements):
    m = Net()
    assert check(m, m.Add(m.input("x", 4, 6, 8), product(m)), 2 * elements).macs == 0
