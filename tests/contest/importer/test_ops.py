"""How single ops and short chains are mapped."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import TensorProto, helper, numpy_helper

import fuseplan as fp
import fuseplan.chip as fc
from contest.graphs.helpers import (
    fits_unfused,
    macs,
    matmuls,
    profile,
    shape,
    shapes,
    unfused_latency,
)
from onnx_reading.onnx_models import Model


def imported(write, *input_shapes, opset=21, hardware=None):
    """The graph of `write(model, *inputs)`. Each input is computed, so its layout is fixed."""
    m = Model(opset)
    made = write(m, *(m.Relu(m.input(f"x{at}", *size)) for at, size in enumerate(input_shapes)))
    graph = fp.from_onnx(m.done(*[made] if isinstance(made, str) else made), {}, hardware).graph
    assert fits_unfused(graph)
    return graph


def stored(graph):
    return sum(graph.tensors[tensor].size for tensor in graph.graph_output_tensor_ids)


def ancestors(graph, tensor):
    op = graph.tensor_producer.get(tensor)
    inputs = () if op is None else graph.operations[op].input_tensor_ids
    return {tensor}.union(*(ancestors(graph, each) for each in inputs))


@pytest.mark.parametrize(
    ("left", "right", "expected"),
    [
        ((2, 3, 5, 7), (7, 11), [(30, 7, 11)]),
        ((2, 3, 5, 7), (1, 1, 7, 11), [(30, 7, 11)]),
        ((2, 3, 5, 7), (3, 7, 11), [(10, 7, 11)] * 3),
        ((5, 7), (4, 7, 11), [(5, 7, 11)] * 4),
        ((7,), (7, 11), [(1, 7, 11)]),
        ((2, 5, 7), (7,), [(10, 7, 1)]),
    ],
)
def test_matmuls_flatten_or_unroll(left, right, expected):
    assert matmuls(imported(lambda m, a, b: m.MatMul(a, b), left, right)) == expected


def test_each_query_head_meets_its_own_key_head():
    def scores(m, queries, keys):
        queries = m.Transpose(m.Reshape(queries, [5, 6, 4]), perm=(1, 0, 2))
        keys = m.Transpose(m.Reshape(keys, [5, 2, 1, 4]), perm=(1, 2, 3, 0))
        return m.MatMul(queries, m.Reshape(m.Expand(keys, [2, 3, 4, 5]), [6, 4, 5]))

    graph = imported(scores, (5, 24), (5, 8))
    query_heads, key_heads = (
        op.output_tensor_ids for op in graph.operations if len(op.output_tensor_ids) > 1
    )
    products = [op for op in graph.operations if op.op_type is fp.OpType.MATMUL]
    assert [op.input_tensor_ids[0] for op in products] == list(query_heads)
    met = [ancestors(graph, op.input_tensor_ids[1]).intersection(key_heads) for op in products]
    assert met == [{key_heads[at // 3]} for at in range(6)]


@pytest.mark.parametrize(
    "write",
    [
        lambda m, x: m.MatMul(m.Reshape(x, [24, 10]), m.Transpose(m.weight(3, 10))),
        lambda m, x: m.MatMul(m.Transpose(x, perm=(1, 0, 2)), m.weight(10, 3)),
        lambda m, x: m.MatMul(m.Transpose(m.Reshape(x, [24, 10])), m.weight(24, 3)),
        lambda m, x: m.MatMul(m.Dropout(m.Cast(x, to=TensorProto.FLOAT)), m.weight(10, 3)),
    ],
)
def test_views_that_the_2d_layout_allows_add_no_op(write):
    assert imported(write, (4, 6, 10)).op_count == 2


@settings(max_examples=settings().max_examples // 3)
@given(st.data())
def test_no_chain_of_views_loses_data_or_fails_to_fit(data):
    size, m = [12, 10, 18], Model()
    x = m.Relu(m.input("x", *size))
    for _ in range(data.draw(st.integers(1, 4))):
        order = data.draw(st.permutations(range(len(size))))
        primes = data.draw(st.permutations([2, 2, 2, 2, 3, 3, 3, 5]))
        low, high = data.draw(st.integers(0, 3)), data.draw(st.integers(4, 7))
        size = [math.prod(part) for part in (primes[:low], primes[low:high], primes[high:])]
        x = m.Reshape(m.Transpose(x, perm=order), size)
        x = data.draw(st.sampled_from([m.Identity, m.Relu, m.Softmax]))(x)
    y = m.MatMul(x, m.weight(*size[: data.draw(st.integers(0, 1))], size[2], 7))
    graph = fp.from_onnx(m.done(y), hardware=profile()).graph
    assert macs(graph) == 12 * 10 * 18 * 7
    assert stored(graph) == size[0] * size[1] * 7
    assert fits_unfused(graph)
    for op in graph.operations:
        reads, writes = (
            sum(graph.tensors[tensor].size for tensor in tensors)
            for tensors in (op.input_tensor_ids, op.output_tensor_ids)
        )
        if op.name.endswith((".split", ".concat")):
            assert reads == writes
        elif op.name.endswith(".cut"):
            assert reads <= writes


@pytest.mark.parametrize("axes", [[0], [1], [2], [0, 2], [0, 1, 2]])
def test_a_reduction_pays_for_all_that_it_reads(axes):
    instant_memory = profile(bytes_per_second=1e20, scratchpad_bytes=2000)
    graph = imported(lambda m, x: m.ReduceSum(x, axes), (6, 20, 48), hardware=instant_memory)
    relu = 6 * 20 * 48 / 4
    assert unfused_latency(graph) >= 2 * relu * (1 - 1e-9)
    assert stored(graph) == math.prod(n for at, n in enumerate((6, 20, 48)) if at not in axes)


@pytest.mark.parametrize(("opset", "statistics"), [(11, (4, 1)), (13, (4, 10))])
def test_softmax_follows_its_opset(opset, statistics):
    graph = imported(lambda m, x: m.Softmax(x, axis=1), (4, 6, 10), opset=opset)
    assert statistics in [shape(graph, t) for t in graph.operations[-1].input_tensor_ids]


def test_an_output_that_is_also_consumed_is_stored():
    graph = imported(lambda m, x: [x, m.ReduceMax(x, [1])], (4, 6))
    assert shapes(graph, graph.graph_output_tensor_ids) == [(4, 1), (4, 6)]
    assert graph.operations[-1].base_cost == 0


def test_sibling_slices_share_one_split_and_unused_parts_are_not_stored():
    def halves(m, x):
        return m.Mul(m.Slice(x, [0], [4], [1]), m.Slice(x, [-4], [99], [1]))

    graph = imported(halves, (5, 12))
    assert [len(op.output_tensor_ids) for op in graph.operations] == [1, 2, 1]
    assert stored(graph) == 20


IMAGE = (2, 8, 6, 6)
CASES = {
    "grouped conv": (lambda m, x: m.Conv(x, m.weight(6, 4, 3, 3), group=2), 2 * 16 * 6 * 36, 192),
    "depthwise conv": (
        lambda m, x: m.Conv(x, m.weight(8, 1, 3, 3), m.weight(8), group=8),
        256 * 9,
        256,
    ),
    "transposed conv": (
        lambda m, x: m.ConvTranspose(x, m.weight(8, 3, 2, 2), strides=[2, 2]),
        2 * 36 * 8 * 12,
        2 * 3 * 144,
    ),
    "einsum": (lambda m, x: m.Einsum(x, x, equation="b...id,b...jd->b...ji"), 16 * 216, 576),
    "outer product": (lambda m, x: m.Einsum(x, m.weight(3), equation="abcd,e->ae"), 0, 6),
    "resize": (lambda m, x: m.Resize(x, "", [1.0, 1.0, 2.0, 2.0], mode="linear"), 0, 4 * 576),
    "pad": (lambda m, x: m.Pad(x, [0, 0, 1, 1, 0, 0, 1, 1]), 0, 16 * 64),
    "tile": (lambda m, x: m.Tile(x, [1, 2, 1, 3]), 0, 6 * 576),
    "pixel shuffle": (lambda m, x: m.Relu(m.DepthToSpace(x, blocksize=2)), 0, 576),
    "space to depth": (lambda m, x: m.Relu(m.SpaceToDepth(x, blocksize=3)), 0, 576),
    "concat": (lambda m, x: m.Relu(m.Concat(m.weight(2, 1, 6, 6), x, axis=1)), 0, 2 * 9 * 36),
    "uneven split": (lambda m, x: m.Split(x, [5, 2, 1], axis=1, outputs=3), 0, 576),
    "strided slice": (lambda m, x: m.Slice(x, [0], [6], [3], [2]), 0, 288),
    "one token": (lambda m, x: m.Gather(x, -1, axis=1), 0, 72),
    "some tokens": (lambda m, x: m.Gather(x, [[0, 3], [2, 2]], axis=1), 0, 288),
    "chosen token": (lambda m, x: m.Gather(x, m.ArgMax(m.ReduceSum(x, [0, 2, 3]))), 0, 8 * 288),
    "top k": (lambda m, x: m.TopK(x, [2], outputs=2), 0, 2 * 192),
    "group norm": (
        lambda m, x: m.GroupNormalization(x, m.weight(8), m.weight(8), num_groups=2),
        0,
        576,
    ),
    "instance norm": (lambda m, x: m.InstanceNormalization(x, m.weight(8), m.weight(8)), 0, 576),
    "hard swish": (lambda m, x: m.HardSwish(m.Clip(x, "", 6.0)), 0, 576),
}


@pytest.mark.parametrize("case", CASES)
def test_macs_and_stored_elements(case):
    write, expected_macs, expected_stored = CASES[case]
    graph = imported(write, IMAGE, hardware=profile())
    assert (macs(graph), stored(graph)) == (expected_macs, expected_stored)
    relu = graph.operations[0].output_tensor_ids[0]
    assert all(relu in ancestors(graph, tensor) for tensor in graph.graph_output_tensor_ids)


def test_the_attention_op_with_shared_heads_and_a_cache():
    def attend(m, query, key, value):
        query = m.RotaryEmbedding(query, m.weight(1, 3, 4), m.weight(1, 3, 4), num_heads=4)
        cache = [m.input(name, 1, 2, 10, 8) for name in ("past_key", "past_value")]
        heads = {"q_num_heads": 4, "kv_num_heads": 2}
        return m.Attention(query, key, value, "", *cache, outputs=3, is_causal=1, **heads)

    graph = imported(attend, (1, 3, 32), (1, 3, 16), (1, 3, 16), opset=23)
    assert sorted(matmuls(graph)) == [(3, 8, 13)] * 4 + [(3, 13, 8)] * 4
    assert stored(graph) == 3 * 32 + 2 * 3 * 16, "of the caches, only the new rows"


def test_an_empty_cache():
    m = Model()
    keys = m.Concat(m.input("cache", "past", 8), m.Relu(m.input("x", "new", 8)), axis=0)
    model = m.done(m.MatMul(m.input("weights", 2, "past + new"), keys))
    assert matmuls(fp.from_onnx(model, {"past": 0, "new": 5}).graph) == [(2, 5, 8)]
    assert matmuls(fp.from_onnx(model, {"past": 4, "new": 5}).graph) == [(2, 9, 8)]


def test_local_functions_are_inlined():
    m = Model()
    model = m.done(m.Square(m.input("x", 4, 4), domain="mine"))
    body = [helper.make_node("MatMul", ["a", "a"], ["b"])]
    model.functions.append(
        helper.make_function("mine", "Square", ["a"], ["b"], body, model.opset_import)
    )
    model.opset_import.append(helper.make_opsetid("mine", 1))
    assert fp.from_onnx(model).matmul_macs == 64


def test_layers_come_from_weights_where_nodes_have_no_scope():
    m = Model()
    x = m.input("x", 4, 4)
    for name in ("stem.weight", "blocks.0.fc.weight", "blocks.1.fc.weight"):
        x = m.Relu(m.MatMul(x, m.weight(4, 4, name=name)))
    layers = [op.layer for op in fp.from_onnx(m.done(x)).graph.operations]
    assert layers == ["stem"] * 2 + ["blocks.0"] * 2 + ["blocks.1"] * 2


def test_ops_are_named_after_their_nodes_and_told_apart():
    graph = imported(lambda m, x: m.Softmax(m.MatMul(x, x)), (4, 4))
    names = ["Relu_0", "MatMul_1", "Softmax_2", "Softmax_2#2", "Softmax_2#3"]
    assert [op.name for op in graph.operations] == names


def test_a_depthwise_conv_on_the_vector_unit():
    m = Model()
    model = m.done(m.Conv(m.input("x", *IMAGE), m.weight(16, 1, 3, 3), group=8))
    assert matmuls(fp.from_onnx(model).graph) == [(32, 9, 2)] * 8
    graph = fp.from_onnx(model, hardware=profile(), depthwise="vector").graph
    assert (graph.op_count, macs(graph), stored(graph)) == (1, 0, 512)
    with pytest.raises(fp.ProblemError, match="depthwise is"):
        fp.from_onnx(model, depthwise="array")


def test_a_global_pool_of_an_image_in_bands():
    m = Model()
    image = m.Conv(m.input("x", 1, 3, 96, 96), m.weight(4, 3, 3, 3), pads=[1] * 4)
    graph = fp.from_onnx(m.done(m.GlobalAveragePool(image)), hardware=profile()).graph
    assert (macs(graph), stored(graph)) == (96 * 96 * 4 * 27, 4)
    assert fits_unfused(graph)


def test_a_constant_that_is_cast_like_an_input_stays_constant():
    graph = imported(lambda m, x: m.Mul(x, m.CastLike(2, x)), (4, 4))
    assert graph.op_count == 1
    assert shapes(graph, graph.graph_input_tensor_ids) == [(4, 4)]


def test_a_hardware_spec_is_kept_to_the_last_digit():
    bandwidth = next(x for x in map(math.sqrt, range(2, 999)) if x * 1e6 / 1e6 != x)
    spec = fp.HardwareSpec(1000, bandwidth, (8, 8))
    assert imported(lambda m, x: x, (4, 4), hardware=spec).hardware == spec


def test_a_partial_rotary_embedding():
    def rotate(m, x, **heads):
        return m.RotaryEmbedding(x, *[m.weight(2, 5, 3)] * 2, rotary_embedding_dim=6, **heads)

    for graph in (
        imported(rotate, (2, 4, 5, 8), opset=23),
        imported(lambda m, x: rotate(m, x, num_heads=4), (2, 5, 32), opset=23),
    ):
        assert stored(graph) == 2 * 4 * 5 * 8
        (turning,) = (op for op in graph.operations[1:] if op.base_cost)
        assert graph.tensors[turning.output_tensor_ids[0]].size == 2 * 4 * 5 * 6


def test_in_decoding_the_heads_that_share_keys_are_one_matmul_and_weights_are_read_once():
    def step(m, query):
        cache = (m.input(name, 3, 2, 10, 8) for name in ("keys", "values"))
        heads = m.Transpose(m.Reshape(query, [3, 1, 8, 8]), perm=(0, 2, 1, 3))
        return m.MatMul(m.Reshape(m.Attention(heads, *cache), [3, 64]), m.weight(64, 5))

    expected = [(3, 64, 5)] + [(4, 8, 10)] * 6 + [(4, 10, 8)] * 6
    assert sorted(matmuls(imported(step, (3, 64), opset=23))) == expected


def test_a_matmul_and_what_follows_it_fuse_with_no_copy_between():
    m = Model()
    y = m.Gelu(m.Add(m.MatMul(m.input("x", 2, 8, 16), m.weight(16, 24)), m.weight(24)))
    result = fp.from_onnx(
        m.done(m.MatMul(y, m.weight(24, 8))), hardware=profile(array=(32, 32), bytes_per_second=1e5)
    )
    graph = result.graph
    assert (graph.op_count, result.layout_ops) == (3, 0)
    assert graph.subgraph([0, 1, 2]).best().latency < unfused_latency(graph)


def test_the_vector_work_is_that_of_the_workload():
    m = Model()
    x = m.LayerNormalization(m.input("x", 3, 10, 12), m.weight(12))
    model = m.done(m.MatMul(m.Softmax(m.Mul(m.MatMul(x, m.Transpose(x, perm=(0, 2, 1))), 0.5)), x))
    graph = fp.from_onnx(model, hardware=profile(array=(64, 64))).graph
    vector = sum(op.base_cost for op in graph.operations if op.op_type is fp.OpType.POINTWISE)
    ops = [op for op in fc.from_onnx(model).workload.ops if op.kind != "contraction"]
    assert vector == pytest.approx(sum(op.points * op.operations for op in ops) / 4)


def test_a_quantised_weight_is_an_input_like_any_other():
    m = Model()
    m.weights.append(numpy_helper.from_array(np.ones((6, 5), np.int8), "codes"))
    weight = m.DequantizeLinear("codes", 0.5)
    result = fp.from_onnx(m.done(m.MatMul(m.input("x", 4, 6), weight)))
    assert (result.graph.op_count, matmuls(result.graph)) == (1, [(4, 6, 5)])
    assert [dict(counts) for counts in result.approximated.values()] == [{"DequantizeLinear": 1}]


def convolved(m, x):
    return m.Conv(x, m.weight(2, 2, 3, 3), pads=[1] * 4)


@pytest.mark.parametrize(
    ("write", "size", "expected_macs", "expected_stored"),
    [
        (lambda m, x: m.ReduceSum(x, [1]), (2, 5000), 0, 2),
        (lambda m, x: m.Softmax(x), (2, 5000), 0, 10_000),
        (convolved, (1, 2, 101, 97), 101 * 97 * 36, 101 * 97 * 2),
        (
            lambda m, x: convolved(m, m.Conv(x, m.weight(2, 3, 1, 1))),
            (1, 3, 96, 96),
            96 * 96 * 42,
            96 * 96 * 2,
        ),
        (
            lambda m, x: m.Relu(m.Resize(convolved(m, x), "", "", [1, 2, 70, 70])),
            (1, 2, 96, 96),
            96 * 96 * 36,
            70 * 70 * 2,
        ),
    ],
    ids=["sum", "softmax", "prime sides", "1x1 first", "uneven resize"],
)
def test_what_is_longer_than_the_scratchpad_goes_in_bands(
    write, size, expected_macs, expected_stored
):
    m = Model()
    graph = fp.from_onnx(m.done(write(m, m.input("x", *size))), hardware=profile()).graph
    assert (macs(graph), stored(graph)) == (expected_macs, expected_stored)
    assert fits_unfused(graph)
    assert graph.op_count < 300


def test_a_reshape_across_the_axes_does_not_go_through_one_long_line():
    def across(m, x):
        return m.MatMul(m.Reshape(m.MatMul(x, m.weight(4, 70)), [70, 99]), m.weight(99, 2))

    graph = imported(across, (99, 4), hardware=profile())
    assert max(max(x.height, x.width) for x in graph.tensors) == 99


def test_a_recurrence_reads_each_step_s_input_from_one_split():
    def lstm(m, x):
        weights = m.weight(1, 8, 4), m.weight(1, 8, 2)
        return m.LSTM(x, *weights, "", "", m.input("h", 1, 3, 2), hidden_size=2)

    graph = imported(lstm, (6, 3, 4))
    assert (macs(graph), stored(graph)) == (6 * 3 * 8 * (4 + 2), 6 * 3 * 2)
    (products,) = (x for x in graph.tensors if (x.height, x.width) == (6 * 3, 8))
    (split,) = graph.tensor_consumers[products.id]
    assert shapes(graph, graph.operations[split].output_tensor_ids) == [(3, 8)] * 6


def norm(m, x):
    return m.LayerNormalization(x, m.weight(6, 6), axis=2, outputs=3)


def training_batch_norm(m, x, outputs=3, **mode):
    return m.BatchNormalization(x, *(m.weight(8) for _ in range(4)), outputs=outputs, **mode)


@pytest.mark.parametrize(
    ("write", "opset", "sizes"),
    [
        (norm, 21, [16, 16, 576]),
        (norm, 11, [16, 16, 576]),
        (lambda m, x: norm(m, x)[2], 21, [16]),
        (lambda m, x: m.MaxPool(x, kernel_shape=[3, 3], outputs=2), 21, [256, 256]),
        (lambda m, x: m.Dropout(x, outputs=2)[1], 9, [576]),
        (lambda m, x: m.Dropout(x, outputs=2), 21, [576, 576]),
        (lambda m, x: training_batch_norm(m, x, training_mode=1), 21, [8, 8, 576]),
        (lambda m, x: training_batch_norm(m, x, outputs=5)[:4], 9, [8, 8, 8, 576]),
        (lambda m, x: m.Split(x, [0, 8], axis=1, outputs=2), 21, [576]),
    ],
)
def test_optional_outputs(write, opset, sizes):
    graph = imported(write, IMAGE, opset=opset)
    assert sorted(graph.tensors[t].size for t in graph.graph_output_tensor_ids) == sizes


def test_an_op_with_no_rule_is_mapped_through_its_definition():
    m = Model()
    model = m.done(m.CenterCropPad(m.Relu(m.input("x", 6, 10)), [8, 4]))
    result = fp.from_onnx(model)
    assert stored(result.graph) == 32
    assert {"CenterCropPad": 1} in [dict(counts) for counts in result.exact.values()]


def nearest(m, x, keepdims=0):
    """Indices that take 6·5·7 multiply-accumulates to find."""
    return m.ArgMax(m.MatMul(x, m.weight(5, 7)), axis=1, keepdims=keepdims)


def rotated_by_position(m, x, table):
    positions = m.Unsqueeze(nearest(m, x), [0])
    return m.RotaryEmbedding(m.input("q", 1, 2, 6, 4), table, table, positions)


LOOKUPS = {
    "rows": lambda m, x: m.Gather(m.weight(7, 3), nearest(m, x)),
    "columns": lambda m, x: m.Gather(m.weight(3, 7), nearest(m, x), axis=1),
    "of an input": lambda m, x: m.Gather(m.input("table", 7, 3), nearest(m, x)),
    "twice": lambda m, x: m.Gather(m.weight(9, 3), m.Gather(m.constant([1] * 7), nearest(m, x))),
    "elements": lambda m, x: m.GatherElements(m.weight(7, 1), nearest(m, x, 1)),
    "nd": lambda m, x: m.GatherND(m.weight(7, 3), nearest(m, x, 1)),
    "angles": lambda m, x: rotated_by_position(m, x, m.weight(7, 2)),
    "computed angles": lambda m, x: rotated_by_position(m, x, m.Cos(m.input("angles", 7, 2))),
}


@pytest.mark.parametrize("case", LOOKUPS)
def test_a_lookup_waits_for_the_work_behind_its_indices(case):
    graph = imported(LOOKUPS[case], (6, 5), opset=23)
    assert macs(graph) == 6 * 5 * 7
    (output,) = graph.graph_output_tensor_ids
    assert {op.output_tensor_ids[0] for op in graph.operations} <= ancestors(graph, output)


@pytest.mark.parametrize(
    ("write", "expected"),
    [
        (lambda m, x, y: m.Gather(y, 0), 3 * 64),
        (lambda m, x, y: m.Slice(m.Concat(y, m.MatMul(y, x), axis=0), [0], [3], [0]), 6 * 64),
        (lambda m, x, y: m.Pad(x, [1] * 6, m.ReduceMax(y, keepdims=0)), 3 * 64),
        (
            lambda m, x, y: m.BatchNormalization(
                x, *[m.weight(4)] * 3, m.Einsum(y, equation="abc->c")
            ),
            192,
        ),
        (lambda m, x, y: m.CastLike(m.Relu(x), y), 0),
        (lambda m, x, y: m.Concat(m.Relu(x), m.Slice(y, [0], [0], [0]), axis=0), 0),
        (lambda m, x, y: m.Reshape(m.Relu(x), m.Shape(y)), 0),
    ],
    ids=[
        "one head",
        "one part",
        "pad value",
        "variance",
        "type alone",
        "none of it",
        "shape alone",
    ],
)
def test_the_report_calls_a_matmul_exact_only_if_all_of_it_is_there(write, expected):
    m = Model()
    x = m.input("x", 3, 4, 4)
    result = fp.from_onnx(m.done(write(m, x, m.MatMul(x, x))))
    exact = sum(counts.get("MatMul", 0) for counts in result.exact.values())
    assert result.matmul_macs == expected == exact * 3 * 64
    assert fits_unfused(result.graph)
