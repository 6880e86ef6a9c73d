"""Every output is written in full, and nothing else is. Only a cache's past stays where it is."""

import dataclasses
import itertools
import math
import pickle
import random

import numpy as np
import pytest
from onnx import TensorProto

import fuseplan.chip as fc
from chip.checks import assert_matches_reference, assert_saves, random_inputs, untiled
from chip.importing import BYTEWISE, Net
from chip.mappings import ROOMY, op_by_op
from fuseplan.chip import Buffer, Compute, Kernel, Loop
from support import shared


def moved(workload, chip=BYTEWISE):
    """The elements that the mapper's least traffic loads and stores, at 16 bits."""
    solution = fc.solve(workload, chip, "traffic", iterations=3000, threads=1)
    assert solution.lower_bound <= solution.cost.dram_bytes
    kernels = solution.cost.kernels
    return tuple(
        sum(sum(getattr(x, way).values()) for x in kernels) / 2 for way in ("loaded", "stored")
    )


def upsampled(m, h):
    return m.Resize(h, "", np.float32([2, 3]), mode="nearest")


# Each is of `h = x @ w`, which is 8×12, and gives the outputs and the copies that they need.
VIEWS = {
    "reshaped": (lambda m, h: [m.Reshape(h, [4, 24])], 0),
    "transposed": (lambda m, h: [m.Transpose(h)], 0),
    "reversed": (lambda m, h: [m.cut(h, 1, -1, -100, -1)], 0),
    "split in two outputs": (lambda m, h: [m.cut(h, 1, 0, 5), m.cut(h, 1, 5, 12)], 0),
    "rolled": (lambda m, h: [m.Concat(m.cut(h, 1, 5, 12), m.cut(h, 1, 0, 5), axis=1)], 0),
    "joined to another": (lambda m, h: [m.Concat(h, m.Relu(h), axis=1)], 0),
    "upsampled": (lambda m, h: [upsampled(m, h)], 1),
    "broadcast": (lambda m, h: [m.Expand(h, [5, 8, 12])], 1),
    "padded": (lambda m, h: [m.Pad(h, [1, 2, 3, 4], np.float32(7))], 1),
    "tiled": (lambda m, h: [m.Tile(h, [2, 3])], 1),
    "joined to itself": (lambda m, h: [m.Concat(h, m.cut(h, 0, 0, 3), axis=0)], 1),
    "sliced": (lambda m, h: [m.cut(h, 0, 2, 5)], 1),
    "strided": (lambda m, h: [m.cut(h, 1, 0, 12, 3)], 1),
    "twice": (lambda m, h: [h, m.Identity(h)], 1),
    "whole and sliced": (lambda m, h: [m.cut(h, 0, 7, 8), h], 1),
    "sliced and read": (lambda m, h: [m.cut(h, 0, 7, 8), m.ReduceMax(h, [1])], 1),
    "in slices that overlap": (lambda m, h: [m.cut(h, 1, 0, 6), m.cut(h, 1, 5, 11)], 2),
    "before an input": (lambda m, h: [m.Concat(h, "x", axis=1)], 1),
    "behind its own input": (lambda m, h: [m.Concat("x", h, axis=1)], 1),
    "beside an input": (lambda m, h: [h, m.Identity("x")], 1),
    "beside a transposed input": (lambda m, h: [h, m.Transpose("x")], 1),
    "beside a weight": (lambda m, h: [h, "w"], 1),
}


@pytest.mark.parametrize("name", VIEWS)
def test_an_output_stores_its_own_size(name):
    m, (view, copies) = Net(), VIEWS[name]
    h = m.MatMul(m.input("x", 8, 6), m.weight(6, 12, name="w"))
    imported = m.check(*view(m, h))
    workload = imported.workload
    assert (workload.macs, len(imported.report["copies"])) == (8 * 6 * 12, copies)
    assert not workload.caches
    loaded, stored = moved(workload)
    assert stored == sum(math.prod(output.shape) for output in workload.outputs)
    assert loaded == 8 * 6 + 6 * 12


@pytest.mark.parametrize(
    ("name", "macs", "least"),
    [
        ("output_upsampled", 8192, 135_232),
        ("output_rearranges_input", 0, 16_400),
        ("output_slice_stored_whole", 204_800, 8848),
    ],
)
def test_the_shared_faults(name, macs, least):
    workload = fc.from_onnx(shared(f"faults/imports/{name}.onnx")).workload
    assert (workload.macs, 2 * sum(moved(workload))) == (macs, least)


def test_a_slice_of_an_elementwise_op_reads_only_what_it_needs():
    m = Net()
    y = m.cut(m.Relu(m.Add(m.input("x", 40, 6), m.weight(6))), 0, 30, 32)
    assert moved(m.check(y).workload) == (2 * 6 + 6, 2 * 6)


def convolved(m, transposed=False):
    x, weight = m.input("x", 1, 2, 40, 40), m.weight(2, 2, 4, 4)
    return m.ConvTranspose(x, weight, strides=[2, 2]) if transposed else m.Conv(x, weight)


@pytest.mark.parametrize(
    ("make", "step"),
    [(convolved, 1), (convolved, 3), (lambda m: convolved(m, transposed=True), 1)],
)
def test_a_crop_of_what_does_not_fit_stores_only_itself(make, step):
    m = Net()
    y = m.cut(m.cut(make(m), 2, 4, 30, step), 3, 1, -2, step)
    model, workload = m.done(y), m.check(y).workload
    chip = dataclasses.replace(ROOMY, scratchpad_bytes=2000)
    solution = fc.solve(workload, chip, "traffic", iterations=3000, threads=1)
    (kernel,) = assert_matches_reference(solution.mapping).kernels
    assert list(kernel.stored) == [workload.outputs[0].value.parts[0].tensor]
    found, expected = (fc.run(x, m.feeds, model)[y] for x in (solution.mapping, op_by_op(workload)))
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_a_dequantised_output_is_as_wide_as_a_float():
    m, scale = Net(), np.float32(0.125)
    y = m.DequantizeLinear(m.QuantizeLinear(m.input("x", 4, 6), scale), scale)
    workload = m.check(y).workload
    assert (len(workload.ops), moved(workload)) == (1, (24, 24))


def test_a_copy_has_the_width_of_its_output():
    m = Net()
    x, ids = m.input("x", 4, 6), m.input("ids", values=np.arange(5, dtype=np.int32))
    outputs = m.Transpose(m.weight(6, 4)), m.Identity(ids), m.Cast(x, to=TensorProto.INT8)
    workload = m.check(*outputs, weight_bits=4, activation_bits=12).workload
    assert [workload.tensors[x.value.parts[0].tensor].bits for x in workload.outputs] == [12, 32, 8]


def attended(m, keys):
    return m.MatMul(m.input("q", 2, 1, 4), m.Transpose(keys, perm=[0, 2, 1]))


def projected(m, parts=1):
    return m.MatMul(m.input("x", 2, 3, 5), m.weight(5, 4 * parts))


@pytest.mark.parametrize(
    "rows",
    [
        projected,
        lambda m: m.cut(projected(m, 3), 2, 4, 8),
        lambda m: m.input("k", 2, 3, 4),
        lambda m: m.Expand(m.input("k", 2, 1, 4), [2, 3, 4]),
        lambda m: m.Pad(m.cut(projected(m), 2, 0, 3), [0, 0, 0, 0, 0, 1]),
    ],
    ids=["made", "cut out", "an input", "repeated", "padded"],
)
def test_a_cache_stores_only_its_new_rows(rows):
    m = Net()
    present = m.Concat(m.input("past", 2, 50, 4), rows(m), axis=1)
    workload = m.check(present, attended(m, present), cache_bits=8).workload
    assert {workload.tensors[name].bits for name in workload.caches} == {8}
    assert "past" in workload.caches
    assert moved(workload)[1] == 2 * 3 * 4 / 2 + 2 * 53


def fused_attention(m, cut, between=lambda m, x: x):
    """Returns the context, the keys and the values."""
    fused = m.Gemm(m.input("x", 3, 8), m.weight(8, 12), m.weight(12))
    query, *rows = cut(m, between(m, m.Reshape(fused, [1, 3, 12])))
    k, v = (m.Concat(m.input(f"past{at}", 1, 9, 4), x, axis=1) for at, x in enumerate(rows))
    return m.MatMul(m.Softmax(m.MatMul(query, m.Transpose(k, perm=[0, 2, 1]))), v), k, v


def split(m, x):
    return m.Split(x, axis=2, num_outputs=3, outputs=3)


def sliced(m, x):
    return [m.cut(x, 2, at, at + 4) for at in (0, 4, 8)]


@pytest.mark.parametrize("cut", [split, sliced])
def test_a_fused_projection_stores_straight_into_its_caches(cut):
    m = Net()
    workload = m.check(*fused_attention(m, cut)).workload
    assert workload.macs == 3 * 8 * 12 + 2 * 3 * 12 * 4
    assert not any("copy" in op.name for op in workload.ops)
    assert sorted(workload.tensors[x].size for x in workload.caches) == [12, 12, 36, 36]


@pytest.mark.parametrize(
    "between",
    [
        lambda m, x: m.LayerNormalization(x, m.weight(12)),
        lambda m, x: m.Mul(x, m.Sigmoid(x)),
        lambda m, x: m.LeakyRelu(x),
        lambda m, x: m.Elu(x),
        lambda m, x: m.Add(x, m.cut(x, 2, -1, -99, -1)),
        lambda m, x: m.Reshape(m.Transpose(m.Reshape(x, [3, 4, 3]), perm=[0, 2, 1]), [1, 3, 12]),
    ],
)
def test_a_fused_projection_is_computed_once_whatever_follows_it(between):
    m = Net()
    workload = m.check(*fused_attention(m, split, between)).workload
    assert workload.macs == 3 * 8 * 12 + 2 * 3 * 12 * 4


def test_keys_and_values_in_one_tensor_are_a_cache():
    m = Net()
    past, x = m.input("past", 2, 2, 50, 4), projected(m, 2)
    halves = [
        m.Concat(
            m.cut(past, 0, at, at + 1), m.Unsqueeze(m.cut(x, 2, 4 * at, 4 * at + 4), [0]), axis=2
        )
        for at in (0, 1)
    ]
    workload = m.check(m.Concat(*halves, axis=0)).workload
    assert moved(workload) == (2 * 3 * 5 + 5 * 8, 2 * 3 * 8)


@pytest.mark.parametrize(
    "outputs",
    [
        lambda m, old, new: [m.Concat(new, old, axis=1)],
        lambda m, old, new: [m.Concat(m.cut(old, 1, 1, 4), new, axis=1)],
        lambda m, old, new: [m.Concat(m.Transpose(old, perm=[0, 2, 1]), new, axis=1)],
        lambda m, old, new: [m.Transpose(m.Concat(old, new, axis=1))],
        lambda m, old, new: [m.Concat(old, m.weight(2, 3, 4), axis=1), new],
        lambda m, old, new: [m.Concat(old, m.input("other", 2, 3, 4), axis=1), new],
        lambda m, old, new: [m.Concat(old, m.MatMul(old, m.input("w", 4, 4)), axis=1), new],
        lambda m, old, new: [m.Concat(old, m.MatMul(m.input("z", 2, 4, 3), new), axis=2)],
    ],
    ids=[
        *("prepended", "shifted", "past transposed", "all transposed", "constant", "two inputs"),
        *("made of the past", "features"),
    ],
)
def test_what_only_looks_like_a_cache_is_written_in_full(outputs):
    m = Net()
    workload = m.check(*outputs(m, m.input("past", 2, 4, 4), projected(m))).workload
    assert not workload.caches
    assert moved(workload)[1] == sum(math.prod(output.shape) for output in workload.outputs)


def layer():
    builder = fc.WorkloadBuilder()
    builder.input("X", (6, 4))
    builder.input("P", (50, 4))
    builder.op("Y[m,n] = relu(X[m,n])")
    return builder


@pytest.mark.parametrize(
    ("joined", "outputs", "traffic"),
    [
        ({}, ["Y", "P"], (24 + 200, 24 + 200)),
        ({"C": ["Y", "Y"]}, ["C"], (24, 48)),
        ({"C": ["Y", "P"]}, ["C"], (24 + 200, 24 + 200)),
        ({"C": ["P", "Y"]}, ["C"], (24, 24)),
        ({"C": ["P", "Y"]}, ["C", "Y"], (24, 48)),
        ({"C": ["P", "Y"], "D": ["P", "Y"]}, ["C", "D"], (24 + 200, 48 + 200)),
    ],
)
def test_the_builders_outputs(joined, outputs, traffic):
    builder = layer()
    for name, parts in joined.items():
        builder.concat(name, parts, 0)
    builder.output(*outputs)
    workload = builder.build()
    assert moved(workload) == traffic
    assert builder.build() == workload
    assert_saves(workload)


def test_a_mapping_by_hand_gets_the_copies_that_it_lacks():
    (builder := layer()).output("Y", "P")
    for workload in builder.build(), pickle.loads(pickle.dumps(builder.build())):
        mapping = fc.Mapping(workload, BYTEWISE, Kernel([Buffer("X"), Buffer("Y"), Compute("Y")]))
        assert [kernel.ops for kernel in mapping.kernels] == [("Y",), ("P_copy",)]
        assert fc.Mapping(workload, BYTEWISE, mapping.kernels) == mapping
        assert fc.evaluate(mapping).dram_bytes == 2 * 2 * (24 + 200)


def stored_mapping(value, ranks, hold=()):
    """As a release that took outputs for free views saved it."""
    tree = [Buffer("X"), *[Buffer("Y")] * (not hold), Compute("Y")]
    chip = dataclasses.replace(BYTEWISE, scratchpad_bytes=80)
    data = fc.Mapping(layer().build(), chip, Kernel(Loop("m", 2, tree), hold)).to_json()
    del data["workload"]["saved_for"]
    shape = list(ranks.values())
    data["workload"]["outputs"] = [{"name": "out", "value": value, "ranks": ranks, "shape": shape}]
    return data


@pytest.mark.parametrize("hold", [(), ["Y"]])
@pytest.mark.parametrize(
    ("value", "ranks", "expected"),
    [
        ("Y[i0, i2]", {"i0": 6, "i1": 9, "i2": 4}, lambda y, p: y[:, None].repeat(9, 1)),
        ("Y[i0, i1]", {"i0": 2, "i1": 4}, lambda y, p: y[:2]),
        ("(Y[i0-1, i1] | 3)", {"i0": 8, "i1": 4}, lambda y, p: np.r_[[[3] * 4], y, [[3] * 4]]),
        ("(Y[i0, i1] | P[i0-6, i1])", {"i0": 56, "i1": 4}, lambda y, p: np.r_[y, p]),
    ],
)
def test_a_stored_mapping_opens_with_a_kernel_for_the_copy(value, ranks, expected, hold):
    mapping = fc.Mapping.load(stored_mapping(value, ranks, hold))
    cost = assert_matches_reference(mapping)
    assert len(cost.kernels) == 2
    inputs = random_inputs(mapping.workload)
    values = expected(np.maximum(inputs["X"], 0), inputs["P"])
    np.testing.assert_array_equal(fc.run(mapping, inputs)["out"], values)
    assert sum(sum(kernel.stored.values()) for kernel in cost.kernels) >= 2 * values.size
    assert fc.Mapping.load(mapping.to_json()) == mapping


def random_output(rng, name):
    ranks = {f"i{at}": rng.choice([1, 2, 3, 4, 6, 8]) for at in range(rng.randint(1, 3))}

    def index():
        terms = [f"{rng.choice([1, 1, 1, -1, 2, 3])}*{x}" for x in ranks if rng.random() < 0.45]
        return "+".join([*terms, str(rng.choice([0, 0, 0, -1, -2, -4, 1, 3]))])

    parts = [f"{rng.choice('XPYYZ')}[{index()}, {index()}]" for _ in range(rng.randint(1, 3))]
    return {"name": name, "value": " | ".join([*parts, "5"]), "ranks": ranks}


@pytest.mark.slow
def test_random_views_keep_their_values_and_store_each_element_once():
    rng = random.Random(0)
    sources = [{"name": "X", "shape": [4, 2]}, {"name": "P", "shape": [2, 2]}]
    ops = [{"einsum": "Y[m,n] = relu(X[m,n])"}, {"einsum": "Z[2*m+n, 0] = tanh(P[m,n])"}]
    for _ in range(200):
        outputs = [random_output(rng, name) for name in "ab"[: rng.randint(1, 2)]]
        workload = fc.Workload.load({"tensors": sources, "ops": ops, "outputs": outputs})
        assert_saves(workload)
        inputs = random_inputs(workload)
        arrays = {
            **inputs,
            "Y": np.maximum(inputs["X"], 0),
            "Z": np.tanh(inputs["P"]).reshape(4, 1),
        }
        for found in fc.run(op_by_op(workload), inputs), untiled(workload, inputs):
            for output in outputs:
                np.testing.assert_allclose(found[output["name"]].ravel(), shown(output, arrays))
        parts = {part.tensor for output in workload.outputs for part in output.value.parts}
        assert all(workload.tensors[x].kind == "activation" for x in parts - workload.caches)
        assert sum(workload.tensors[x].size for x in parts) == sum(
            math.prod(output.shape) for output in workload.outputs
        )
        assert (
            fc.lower_bound(workload, ROOMY, "traffic") <= fc.evaluate(op_by_op(workload)).dram_bytes
        )


def shown(output, arrays):
    """The elements of an output's entry, one by one."""
    values = []
    for point in itertools.product(*map(range, output["ranks"].values())):
        *parts, fill = output["value"].split(" | ")
        ranks = dict(zip(output["ranks"], point, strict=True))
        places = [(arrays[x[0]], eval(x[2:-1], ranks)) for x in parts]
        inside = (
            x[at] for x, at in places if all(0 <= i < n for i, n in zip(at, x.shape, strict=True))
        )
        values.append(next(inside, float(fill)))
    return values
