"""Caches that are written in place: from the builder, from files and from ONNX."""

import pickle

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import fuseplan as fp
import fuseplan.chip as fc
from chip.importing import Net
from chip.mappings import op_by_op
from support import run_cli, shared

WRITE = "K[P[()] + m, d] = new[m, d]"


def started():
    builder = fc.WorkloadBuilder()
    for name, shape in {"K0": (64, 16), "X": (2, 16), "P": ()}.items():
        builder.input(name, shape)
    builder.op("new[m,d] = 2 * X[m,d]")
    return builder


def built(write=WRITE, *ops):
    builder = started()
    for op in ops:
        builder.op(op)
    builder.write(write, "K0")
    builder.op("S[m,t] += X[m,d] * K[t,d]")
    return builder.build()


@pytest.mark.parametrize(
    ("write", "ops", "rows", "start", "factor"),
    [
        (WRITE, [], "new", 5, 2),
        ("K[7 + m, d] = new[m, d]", [], "new", 7, 2),
        ("K[P[()] + m, d] = X[m, d]", [], "K.rows", 5, 1),
        ("K[Q[()] + m, d] = new[m, d]", ["Q[()] = P[()] * 3"], "K.rows", 15, 2),
    ],
)
def test_a_cache_is_its_past_with_the_new_rows(write, ops, rows, start, factor):
    workload = built(write, *ops)
    assert workload.tensors["K"].rows == rows
    assert workload.caches == {"K", "K0", rows}
    assert fc.Workload.load(workload.to_json()) == workload == pickle.loads(pickle.dumps(workload))
    random = np.random.default_rng(0)
    inputs = {"K0": random.normal(size=(64, 16)), "X": random.normal(size=(2, 16)), "P": 5}
    found, expected = fc.run(op_by_op(workload), inputs), inputs["K0"].copy()
    expected[start : start + 2] = factor * inputs["X"]
    np.testing.assert_allclose(found["K"], expected)
    np.testing.assert_allclose(found["S"], inputs["X"] @ expected.T)


def test_it_is_printed_after_its_rows():
    assert str(built()).splitlines()[1] == f"{WRITE}  # in place of K0"


def test_a_file_needs_only_the_einsum_and_the_past():
    data = built().to_json()
    data = {"tensors": data["tensors"], "ops": [{"einsum": op["einsum"]} for op in data["ops"]]}
    assert fc.Workload.load(data | {"writes": [{"einsum": WRITE, "past": "K0"}]}) == built()


def test_only_the_new_rows_are_stored():
    assert fc.evaluate(op_by_op(built())).kernels[0].stored == {"new": 2 * 16 * 2}
    assert [op.name for op in built().ops] == ["new", "S"]


@pytest.mark.parametrize(
    ("write", "past", "message"),
    [
        (WRITE, "new", "must be an input"),
        (WRITE, "K1", "no tensor 'K1'"),
        ("K[P[()] + m] = new[m, d]", "K0", "takes 2 indices"),
        ("K[m + 63, d] = new[m, d]", "K0", "up to 65, and axis 0"),
        ("K[m, d] = K0[m, d]", "K0", "which it overwrites"),
        ("K[m, d] += new[m, d]", "K0", "a write looks like"),
        ("K[m, d] = exp(new[m, d])", "K0", "is not a tensor with indices"),
        ("K[m, d] = new[m, d]", "X", "'new' reads its past"),
    ],
)
def test_a_wrong_write_is_refused(write, past, message):
    with pytest.raises(fc.WorkloadError, match=message):
        started().write(write, past)


def test_the_past_is_gone_once_it_is_written():
    builder = started()
    builder.write(WRITE, "K0")
    for call in (
        lambda: builder.op("Y[t,d] = K0[t,d]"),
        lambda: builder.write("L" + WRITE[1:], "K0"),
    ):
        with pytest.raises(fc.WorkloadError, match="'K0' is overwritten in place; it is now 'K'"):
            call()


def tensor_scatter(m, past, rows, **options):
    return m.TensorScatter(past, rows, m.input("at", values=[3, 7 if options else 1]), **options)


def scatter_points(m, past, rows):
    shape = [2, 3, 2]
    at = m.input("at", values=[5, 2])
    columns = m.Reshape(m.Range(0, 2, 1), [2, 1, 1]), m.Reshape(m.Range(0, 3, 1), [3, 1]), at
    points = m.Concat(*(m.Unsqueeze(m.Expand(x, shape), [-1]) for x in columns), axis=-1)
    return m.ScatterND(past, points, rows)


def scatter_transposed(m, past, rows):
    past, rows = (m.Transpose(x, perm=[2, 1, 0, 3]) for x in (past, rows))
    at = m.Unsqueeze(m.Add(m.input("at", values=[4]), m.Range(0, 2, 1)), [1])
    return m.Transpose(m.ScatterND(past, at, rows), perm=[2, 1, 0, 3])


def scatter_elements(m, past, rows):
    at = m.Expand(m.Unsqueeze(m.input("at", values=[-1, 0]), [1]), [2, 3, 2, 4])
    return m.ScatterElements(past, at, rows, axis=2)


SCATTERS = {
    "linear": tensor_scatter,
    "circular": lambda *x: tensor_scatter(*x, mode="circular"),
    "from the start": lambda m, *x: m.TensorScatter(*x),
    "points": scatter_points,
    "transposed": scatter_transposed,
    "elements": scatter_elements,
}


def cached(scatter):
    m = Net(24)
    x = m.input("x", 2, 3, 2, 4)
    cache = scatter(m, m.input("past", 2, 3, 8, 4), m.MatMul(x, m.weight(4, 4)))
    return m, cache, m.MatMul(x, m.Transpose(cache, perm=[0, 1, 3, 2]))


@pytest.mark.parametrize("scatter", SCATTERS.values(), ids=SCATTERS)
def test_a_scatter_from_an_input_to_an_output_is_in_place(scatter):
    m, cache, y = cached(scatter)
    workload = m.check(cache, y, cache_bits=8).workload
    (written,) = (x for x in workload.tensors.values() if x.rows)
    assert (written.write.past, workload.tensors[written.rows].size) == ("past", 48)
    assert {workload.tensors[name].bits for name in workload.caches} == {8}
    assert all(x.size < written.size for x in workload.tensors.values() if x.kind == "activation")


def test_a_past_that_is_still_wanted_is_not_overwritten():
    m, cache, y = cached(tensor_scatter)
    for outputs in [y], [cache, y, m.Relu("past")]:
        assert not m.check(*outputs).workload.caches


@pytest.mark.parametrize(("tokens", "lengths"), [(1, [4, 9]), (3, [7]), (3, [3])])
@pytest.mark.parametrize("options", [{}, {"local_window_size": 2}, {"do_rotary": 1}])
def test_grouped_attention_whose_present_is_its_past(tmp_path, tokens, lengths, options):
    m, batch = Net(), len(lengths)
    new = [
        m.input(name, batch, tokens, heads * 16)
        for name, heads in zip("qkv", (4, 2, 2), strict=True)
    ]
    pasts = [m.input(name, batch, 2, 10, 16) for name in ("keys", "values")]
    last = m.input("last", values=np.int32(lengths) - 1)
    total = m.input("total", values=np.int32(max(lengths)))
    angles = [m.weight(10, 8), m.weight(10, 8)] * ("do_rotary" in options)
    options = {"num_heads": 4, "kv_num_heads": 2, "domain": "com.microsoft", **options}
    model = m.done(*m.GroupQueryAttention(*new, *pasts, last, total, *angles, outputs=3, **options))
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    for info in model.graph.output[1:]:
        info.CopyFrom(
            helper.make_tensor_value_info(info.name, TensorProto.FLOAT, [batch, 2, 10, 16])
        )
    onnx.save(model, path := tmp_path / "model.onnx")
    workload = fc.from_onnx(path).workload
    assert [x.write.past for x in workload.tensors.values() if x.write] == ["keys", "values"]
    assert bool(workload.bands) == (tokens > 1)
    assert fp.from_onnx(path).matmul_macs == workload.macs
    op_by_op(workload).save(mapping := tmp_path / "mapping.json")
    np.savez(tmp_path / "in.npz", **m.feeds)
    for given in [], ["--inputs", tmp_path / "in.npz"]:
        done = run_cli("run", mapping, path, *given)
        assert done.status == 0, done.stderr
        assert "padding" not in done.stdout


@pytest.mark.parametrize("name", ["static_cache_rewritten", "gqa_shared_buffer"])
def test_the_shared_faults_store_only_rows(name):
    workload = fc.from_onnx(shared("faults", "imports", f"{name}.onnx")).workload
    caches = [x for x in workload.tensors.values() if x.rows]
    assert caches
    assert all(workload.tensors[x.rows].size == x.size // x.shape[2] for x in caches)
