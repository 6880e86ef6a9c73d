"""Masks as exporters write them become bands, and compute what ONNX Runtime does."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto

import fuseplan.chip as fc
from chip.importing import Net
from chip.mappings import ROOMY, op_by_op
from fuseplan._onnx.lowering import ModelGraph
from fuseplan._onnx.ops.workload import Widths
from onnx_reading import onnx_models
from onnx_reading.runtime_cases import Case, floats, run
from support import run_cli, shared

HEADS, TOKENS, PAST, FEATURES = 2, 6, 3, 4
KEYS = PAST + TOKENS
LEAST = float(np.finfo(np.float32).min)
SEEN = np.tri(TOKENS, KEYS, PAST, bool)
RIGHT_PADDED = np.array([[1] * KEYS, [1] * (KEYS - 2) + [0, 0]])
FLOAT, BOOL = {"to": TensorProto.FLOAT}, {"to": TensorProto.BOOL}


def attention(mask, net=None, softmax=lambda m, x: m.Softmax(x)):
    m = net or Net()
    query, key, value = (
        m.input(name, 2, HEADS, count, FEATURES)
        for name, count in {"q": TOKENS, "k": KEYS, "v": KEYS}.items()
    )
    scores = m.Mul(m.MatMul(query, m.Transpose(key, perm=[0, 1, 3, 2])), 0.5)
    return m, m.MatMul(softmax(m, mask(m, scores)), value)


def places(m):
    return m.Unsqueeze(m.Range(PAST, KEYS, 1), [1]), m.Range(0, KEYS, 1)


def causal(m):
    return m.GreaterOrEqual(*places(m))


def padding(m, values=RIGHT_PADDED):
    return m.Unsqueeze(m.input("mask", values=values), [1, 2])


def upper_triangle(m):
    return m.Trilu(m.Expand(LEAST, [TOKENS, KEYS]), PAST + 1)


def assigned_to_a_slice(m, x):
    shape = [2, 1, TOKENS, KEYS]
    mask = m.Expand(m.Mul(upper_triangle(m), m.Cast(m.Less(*places(m)), **FLOAT)), shape)
    mask_of_both = m.Where(m.Equal(m.Add(mask, m.Cast(padding(m), **FLOAT)), 0.0), LEAST, mask)
    ranges = (m.Reshape(m.Range(0, n, 1), [n, *[1] * (3 - at)]) for at, n in enumerate(shape))
    points = m.Concat(*(m.Unsqueeze(m.Expand(x, shape), [-1]) for x in ranges), axis=-1)
    return m.Add(x, m.ScatterND(mask, points, mask_of_both))


def joined_to_the_past(m, x):
    places = m.Range(0, TOKENS, 1)
    is_seen = m.Less(places, m.Reshape(m.Add(places, 1), [TOKENS, 1]))
    past = m.ConstantOfShape([TOKENS, PAST])
    mask = m.Concat(past, m.Where(is_seen, 0.0, m.Expand(LEAST, [TOKENS, TOKENS])), axis=1)
    return m.Add(x, m.Add(mask, m.Mul(m.Sub(1.0, m.Cast(padding(m), **FLOAT)), LEAST)))


def sliced_buffer(m, x):
    buffer = m.weight(values=np.tri(12, dtype=np.float32)[None, None])
    seen = m.Slice(buffer, [PAST, 0], [KEYS, KEYS], [2, 3])
    return m.Sub(m.Mul(x, seen), m.Mul(m.Sub(1.0, seen), 1e4))


def stored_ranges(m, x):
    rows, keys = m.weight(values=np.arange(PAST, KEYS)[:, None]), m.weight(values=np.arange(KEYS))
    return m.Where(m.Less(rows, keys), -np.inf, x)


CAUSAL = {
    "selected": lambda m, x: m.Where(causal(m), x, -np.inf),
    "added": lambda m, x: m.Add(x, m.Where(causal(m), 0.0, LEAST)),
    "scaled": lambda m, x: m.Add(x, m.Mul(m.Cast(m.Not(causal(m)), **FLOAT), -1e9)),
    "triangle": lambda m, x: m.Add(x, upper_triangle(m)),
    "stored booleans": lambda m, x: m.Where(m.weight(values=~SEEN), LEAST, x),
    "stored floats": lambda m, x: m.Add(x, m.weight(values=np.float32(np.where(SEEN, 0, -np.inf)))),
    "stored ranges": stored_ranges,
    "sliced buffer": sliced_buffer,
    "with padding": lambda m, x: m.Add(
        x, m.Where(m.And(causal(m), m.Cast(padding(m), **BOOL)), 0.0, LEAST)
    ),
    "assigned to a slice": assigned_to_a_slice,
    "joined to the past": joined_to_the_past,
}


def bands(workload):
    return [[str(index) for index in band] for band in workload.bands.values()]


def squares(workload):
    """The tensors that have an element for each token and key."""
    return [name for name, x in workload.tensors.items() if x.shape[-2:] == (TOKENS, KEYS)]


@pytest.mark.parametrize("mask", CAUSAL.values(), ids=CAUSAL)
def test_a_causal_mask_is_a_band_and_no_tensor(mask):
    m, y = attention(mask)
    workload = m.check(y).workload
    assert bands(workload) == [["m-t+3"]]
    assert len(squares(workload)) == 2
    (softmax,) = (op for op in workload.ops if op.kind == "softmax")
    assert softmax.operations == 14 + ("mask" in workload.tensors)


def streamed(workload, **tiles):
    """Attention in one kernel, cut along the tokens if they have a tile, and along the keys."""
    at = next(at for at, op in enumerate(workload.ops) if op.kind == "softmax")
    softmax, context = workload.ops[at : at + 2]
    scores = next(op for op in workload.ops if op.kind == "contraction")
    names = dict.fromkeys((*scores.inputs, *softmax.inputs, *context.inputs))
    steps = (
        fc.Compute(scores.name),
        fc.Compute(softmax.name, streamed=True),
        fc.Compute(context.name),
    )
    body = [fc.Buffer(context.name), fc.Loop("t", tiles["t"], [*map(fc.Buffer, names), *steps])]
    body = [fc.Loop("m", tiles["m"], body)] if "m" in tiles else body
    kernels = dict(zip(workload.ops, op_by_op(workload).kernels, strict=True))
    del kernels[scores], kernels[softmax]
    return fc.Mapping(workload, ROOMY, [*(kernels | {context: fc.Kernel(body)}).values()])


def test_skipped_tiles_change_no_value():
    m, y = attention(CAUSAL["with padding"])
    mapping = streamed(fc.from_onnx(model := m.done(y)).workload, m=2, t=2)
    # Of 3 by 4.5 tiles, the first row skips 1.5 and the second 0.5, in both products.
    assert fc.evaluate(mapping).skipped_macs == 2 * 2 * 4 * (2 * HEADS * FEATURES)
    np.testing.assert_allclose(
        fc.run(mapping, m.feeds, model)[y], run(model, m.feeds)[0], atol=1e-5
    )


@pytest.mark.parametrize(
    ("path", "least"),
    [("chip/gqa_window512.onnx", 2**21), ("imports/window_reads_whole_cache.onnx", 8448)],
)
def test_a_window_loads_only_its_own_keys(path, least):
    mapping = streamed(fc.from_onnx(shared("faults", path)).workload, t=64)
    assert least <= fc.evaluate(mapping).dram_bytes < least * 1.15


def test_a_stored_window_has_two_edges():
    window = SEEN & ~np.tri(TOKENS, KEYS, PAST - 2, bool)
    m, y = attention(lambda m, x: m.Where(m.weight(values=window), x, LEAST))
    assert bands(m.check(y).workload) == [["m-t+3", "-m+t-2"]]


def test_a_stored_bias_is_read_inside_its_band():
    bias = np.float32(np.where(SEEN, np.random.default_rng(0).normal(size=(2, *SEEN.shape)), LEAST))
    m, y = attention(lambda m, x: m.Add(x, m.weight(values=bias, name="bias")))
    workload = m.check(y).workload
    assert bands(workload) == [["m-t+3"]]
    assert "bias" in workload.tensors


def test_a_softmax_in_pieces():
    def softmax(m, x):
        powers = m.Exp(m.Sub(x, m.ReduceMax(x, [-1])))
        return m.Div(powers, m.ReduceSum(powers, [-1]))

    m, y = attention(CAUSAL["added"], softmax=softmax)
    assert bands(m.check(y).workload) == [["m-t+3"]]


def test_a_mask_of_ones_and_zeros_before_a_product():
    m, y = attention(
        lambda m, x: m.Mul(x, m.weight(values=np.float32(SEEN))), softmax=lambda _, x: x
    )
    workload = m.check(y).workload
    assert [len(band) for band in workload.bands.values()] == [1]
    assert len(squares(workload)) == 2


@pytest.mark.parametrize(
    "mask",
    [
        # The first token has no key, and the model then spreads it over all of them.
        lambda m, x: m.Where(m.weight(values=np.tri(TOKENS, KEYS, -1, bool)), x, LEAST),
        lambda m, x: m.Where(causal(m), x, -5.0),
        lambda m, x: m.Where(m.Or(causal(m), m.Cast(padding(m), **BOOL)), x, -np.inf),
    ],
)
def test_what_is_no_band_is_computed_whole(mask):
    m, y = attention(mask)
    assert not m.check(y).workload.bands


@pytest.mark.parametrize("fill", [LEAST, -np.inf])
def test_run_passes_with_padding_tokens_that_attend_to_nothing(tmp_path, fill):
    def mask(m, x):
        is_kept = m.Cast(padding(m, np.array([[1] * KEYS, [0] * 5 + [1] * 4])), **BOOL)
        return m.Add(x, m.Where(m.And(causal(m), is_kept), 0.0, fill))

    def guarded(m, x):
        return m.Where(m.IsNaN(shares := m.Softmax(x)), 0.0, shares)

    m, y = attention(mask, softmax=guarded)
    onnx.save(m.done(y), model := tmp_path / "model.onnx")
    op_by_op(fc.from_onnx(model).workload).save(mapping := tmp_path / "mapping.json")
    np.savez(tmp_path / "in.npz", **m.feeds)
    done = run_cli("run", mapping, model, "--inputs", tmp_path / "in.npz")
    assert done.status == 0, done.stderr
    assert ("but for 16 values of padding tokens" in done.stdout) == (fill == LEAST)


def test_a_mapping_whose_mask_is_the_models_own_still_runs():
    m, y = attention(lambda m, x: m.Where(m.Less(*places(m)), LEAST, x))
    stored = ModelGraph(model := m.done(y), {}, skips=False).imported(Widths()).workload
    banded = fc.from_onnx(model).workload
    assert stored != banded
    found, expected = (fc.run(op_by_op(x), m.feeds, model)[y] for x in (stored, banded))
    np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize(
    "case",
    [
        Case(
            "Attention",
            *[floats(1, 5, 8)] * 3,
            domain="",
            q_num_heads=2,
            kv_num_heads=2,
            is_causal=1,
        ),
        Case("MultiHeadAttention", *[floats(1, 5, 8)] * 3, num_heads=2, unidirectional=1),
        Case(
            "Attention", floats(1, 5, 8), floats(8, 24), floats(24), num_heads=2, unidirectional=1
        ),
    ],
)
def test_an_attribute_makes_a_band(case):
    model = case.model()
    model.opset_import[0].version = 23
    assert bands(fc.from_onnx(model).workload) == [["m-t"]]


@pytest.mark.parametrize("opset", [onnx_models.OLD, onnx_models.CURRENT])
def test_gpt2s_mask(opset):
    workload = fc.from_onnx(onnx_models.decoder(opset), {"batch": 2, "tokens": 300}).workload
    assert bands(workload) == [["m-t"]]


def test_each_op_knows_its_nodes_and_a_digest_does_not():
    m, y = attention(lambda m, x: x)
    workload = m.check(y).workload
    kinds = [[name.partition("_")[0] for name in op.nodes] for op in workload.ops]
    assert kinds == [["MatMul"], ["Mul", "Softmax"], ["MatMul"]]
    loaded = fc.Workload.load(workload.to_json())
    assert [op.nodes for op in loaded.ops] == [op.nodes for op in workload.ops]
    assert "nodes" not in str(workload._contents())


@pytest.mark.slow
def test_every_layer_of_a_published_export_has_its_band():
    dims = {"batch": 1, "seq": 3000, "past": 100, "total": 3100}
    workload = fc.from_onnx(shared("models", "smollm2-135m.onnx"), dims).workload
    assert bands(workload) == [["m-t+100"]] * 30
    assert sum(x.shape[-2:] == (3000, 3100) for x in workload.tensors.values()) == 2 * 30


@pytest.mark.parametrize(
    ("path", "band"),
    [("chip/attention_causal1.onnx", ["m-t"]), ("chip/gqa_window512.onnx", ["t-3584"])],
)
def test_masks_that_are_attributes(path, band):
    assert bands(fc.from_onnx(shared("faults", path)).workload) == [band]
