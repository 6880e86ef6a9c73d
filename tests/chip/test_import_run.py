"""`fc.run` with a model, and `fuseplan run`."""

import dataclasses
import json

import numpy as np
import onnx
import pytest

import fuseplan as fp
import fuseplan.chip as fc
from chip.importing import Net, decoder
from chip.mappings import op_by_op
from fuseplan.chip.reference import _running
from onnx_reading.runtime_cases import run as run_in_runtime
from support import run_cli, save_json, shared


def dense(width=5, factor=2.0, name="x", function="Relu", depth=4):
    m = Net()
    y = m.MatMul(m.input(name, 3, depth), m.weight(depth, width, name="w"))
    m.nodes.append(onnx.helper.make_node(function, [m.Mul(y, factor)], ["y"]))
    return m, m.done("y")


@pytest.fixture
def files(tmp_path):
    """Saves a model and a mapping of it, or of another."""

    def save(model, mapped=None, **options):
        op_by_op(fc.from_onnx(mapped or model).workload).save(tmp_path / "mapping.json")
        onnx.save(model, tmp_path / "model.onnx", **options)
        return tmp_path / "mapping.json", tmp_path / "model.onnx"

    return save


def test_a_weight_among_the_inputs_overrules_the_model_s():
    m, model = dense()
    mapping = op_by_op(fc.from_onnx(model).workload)
    assert fc.run(mapping, m.feeds, model)["y"].any()
    assert not fc.run(mapping, m.feeds | {"w": np.zeros((4, 5))}, model)["y"].any()


def test_a_model_supplies_a_workload_that_was_written_by_hand():
    m, model = dense()
    builder = fc.WorkloadBuilder()
    builder.input("x", (3, 4))
    builder.weight("w", (4, 5))
    builder.op("h[m,n] += x[m,k] * w[k,n]")
    builder.op("y[m,n] = 2 * maximum(h[m,n], 0)")
    found = fc.run(op_by_op(builder.build()), m.feeds, model)["y"]
    np.testing.assert_allclose(found, run_in_runtime(model, m.feeds)[0], atol=1e-5)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"width": 6}, r"its weight 'w' has the shape \[4, 6\], not \[4, 5\]"),
        ({"name": "image"}, "it has no input 'x'"),
        ({"factor": 3.0}, r"it has `.* \* 3\)` where the mapping has `.* \* 2\)`"),
        ({"factor": 2.0001}, r"it has `.* \* 2.000.*` where"),
        ({"function": "Tanh"}, r"it has `y.* = tanh.*` where the mapping has `y.* = relu"),
    ],
)
def test_another_model_is_refused(changes, message):
    m, model = dense()
    with pytest.raises(fp.ProblemError, match=f"not the model that was mapped: {message}"):
        fc.run(op_by_op(fc.from_onnx(model).workload), m.feeds, dense(**changes)[1])


def test_the_command_draws_valid_inputs_from_its_seed(files):
    m, outputs = decoder(past=0)
    paths = files(m.done(*outputs))
    first, again, other = (run_cli("run", *paths, "--json", "--seed", n).json for n in (0, 0, 1))
    assert 0 < first["max_error"] < 1e-4
    assert list(first["outputs"]) == outputs
    assert first == again != other


def test_the_command_reads_and_writes_arrays(files, tmp_path):
    m, outputs = decoder()
    model = m.done(*outputs)
    expected = run_in_runtime(model, m.feeds)
    paths = files(model, save_as_external_data=True, size_threshold=100)
    np.savez(tmp_path / "in.npz", **m.feeds)
    run = run_cli("run", *paths, "--inputs", tmp_path / "in.npz", "--outputs", tmp_path / "out.npz")
    assert (run.status, run.stderr) == (0, "")
    assert "The outputs agree with ONNX Runtime" in run.stdout
    with np.load(tmp_path / "out.npz") as found:
        for name, theirs in zip(outputs, expected, strict=True):
            assert found[name].dtype == np.float32
            np.testing.assert_allclose(found[name], theirs, atol=1e-4)


def square(transposed=False):
    m = Net()
    y = m.Gemm(m.input("x", 3, 4), m.weight(4, 4, name="w"), transB=int(transposed))
    return m, m.done(y)


def test_quantised_activations_do_not_let_another_model_pass():
    def built(last):
        m = Net()
        x, scale = m.input("x", 8, 32), m.weight(values=np.float32(0.1))
        zero = m.weight(values=np.int8(0))
        x = m.DequantizeLinear(m.QuantizeLinear(x, scale, zero), scale, zero)
        m.nodes.append(onnx.helper.make_node("Add", [x, last(m, x)], ["y"]))
        return m, m.done("y")

    m, model = built(lambda m, x: m.Softmax(x))
    mapping = op_by_op(fc.from_onnx(model).workload)
    with pytest.raises(fp.ProblemError, match="not the model that was mapped: its ops are others"):
        fc.run(mapping, m.feeds, built(lambda m, x: m.Softmax(m.Softmax(x)))[1])


def test_a_model_that_differs_only_in_its_indices_is_refused():
    m, model = square()
    with pytest.raises(fp.ProblemError, match="not the model that was mapped: its ops are others"):
        fc.run(op_by_op(fc.from_onnx(model).workload), m.feeds, square(transposed=True)[1])


def test_a_model_with_other_weights_is_the_same_model(files):
    _, retrained = dense()
    retrained.graph.initializer[0].raw_data = np.ones(20, np.float32).tobytes()
    assert run_cli("run", *files(retrained, mapped=dense()[1])).status == 0


@pytest.mark.parametrize("names", [("relu", "tanh"), ("all_nan_add", "all_nan_mul")])
def test_the_shared_pairs_are_told_apart(files, names):
    mapped, other = (onnx.load(shared("faults", "commands", f"{name}.onnx")) for name in names)
    run = run_cli("run", *files(other, mapped=mapped))
    assert run.status == 2
    assert "it is not the model that was mapped" in run.stderr


@pytest.mark.parametrize("name", ["false_alarm_batchnorm", "false_alarm_other", "cannot_evaluate"])
def test_the_reference_evaluator_s_faults_are_not_the_mapping_s(files, name):
    model = onnx.load(shared("faults", "imports", f"run_{name}.onnx"))
    run = run_cli("run", *files(model), "--json")
    assert (run.status, run.json["compared_with"]) == (0, "ONNX Runtime")
    assert run.json["max_error"] < 1e-5


@pytest.fixture
def spoil(monkeypatch):
    """Makes the mapping compute the first element of each output wrongly."""
    right = _running.run

    def by(change):
        def wrong(mapping, sources):
            outputs = right(mapping, sources)
            for array in outputs.values():
                array.flat[0] += change
            return outputs

        monkeypatch.setattr(_running, "run", wrong)

    return by


@pytest.mark.parametrize("change", [0.1, np.nan, np.inf])
def test_a_wrong_value_has_status_1(files, spoil, change):
    spoil(change)
    run = run_cli("run", *files(dense()[1]), "--json")
    assert (run.status, run.json["passed"]) == (1, False)
    assert run.json["max_error"] == (pytest.approx(0.1, abs=1e-5) if change == 0.1 else None)
    assert "the check failed: 'y' differs from what ONNX Runtime gives" in run.stderr


def test_the_tolerance_can_be_changed(files, spoil):
    paths = files(dense()[1])
    assert run_cli("run", *paths, "--tolerance", "nan").status == 2
    spoil(0.1)
    assert run_cli("run", *paths, "--tolerance", "0.1").status == 0


def test_neither_a_mask_nor_a_large_index_hides_an_error(files, spoil):
    m = Net()
    masked = m.Where(m.weight(values=np.arange(4) < 2), m.Relu(m.input("x", 3, 4)), -1e30)
    rising = m.Add(m.input("z", 2, 1), m.weight(values=np.arange(50_000, dtype="f")))
    index = m.ArgMax(rising, axis=1)
    spoil(1)
    outputs = run_cli("run", *files(m.done(masked, index)), "--json").json["outputs"]
    assert outputs[masked]["relative_error"] > 0.1
    assert outputs[index]["relative_error"] == 0.5


def test_one_wrong_value_among_millions_fails(files, spoil):
    m = Net()
    spoil(0.5)
    assert run_cli("run", *files(m.done(m.Tanh(m.input("x", 1000, 1000))))).status == 1


def test_nothing_to_compare_is_a_failure(files, tmp_path):
    m = Net()
    paths = files(m.done(m.MatMul(m.Log(m.input("x", 3, 64)), m.weight(64, 2))))
    run = run_cli("run", *paths, "--json")
    assert (run.status, run.json["max_error"]) == (1, None)
    assert "there is nothing to compare" in run.stderr
    np.savez(tmp_path / "in.npz", x=abs(m.feeds["x"]))
    assert run_cli("run", *paths, "--inputs", tmp_path / "in.npz").status == 0


def test_half_precision_has_its_own_tolerance(files):
    m = Net()
    x = m.input("x", values=m.floats(8, 64).astype(np.float16))
    for _ in range(3):
        x = m.Tanh(m.MatMul(x, m.weight(values=m.floats(64, 64).astype(np.float16) / 4)))
    run = run_cli("run", *files(m.done(x)), "--json")
    assert (run.status, run.json["tolerance"]) == (0, 0.02)


def test_sums_of_bytes_that_overflow_in_the_runtime_are_not_blamed(files):
    m = Net()
    codes = m.DynamicQuantizeLinear(m.Abs(m.input("x", 8, 256)), outputs=3)[0]
    weights = m.weight(values=m.random.choice([-127, 127], (256, 16)).astype(np.int8))
    y = m.MatMulInteger(codes, weights, "", m.weight(values=np.int8(0)))
    run = run_cli("run", *files(m.done(m.Cast(y, to=onnx.TensorProto.FLOAT))), "--json")
    assert (run.status, run.json["tolerance"]) == (0, 0.05)
    assert next(iter(run.json["outputs"].values()))["relative_error"] < 1e-3


@pytest.mark.skipif(onnx.__version__.startswith("1.18."), reason="its evaluator lacks layout=1 too")
def test_where_the_runtime_has_no_kernel_the_evaluator_can_only_confirm(files, spoil):
    m = Net()
    x = m.input("x", 2, 3, 4)
    y, _ = m.RNN(x, m.weight(1, 5, 4), m.weight(1, 5, 5), hidden_size=5, layout=1, outputs=2)
    paths = files(m.done(y))
    run = run_cli("run", *paths, "--json")
    assert run.status == 0
    assert "reference evaluator" in run.json["compared_with"]
    spoil(1)
    run = run_cli("run", *paths)
    assert run.status == 2
    assert "the mapping ran, but cannot be checked: ONNX Runtime cannot run it" in run.stderr


def test_a_stored_mapping_may_have_sizes_that_its_model_lacks(files):
    path, model = files(dense()[1])
    data = json.loads(path.read_text())
    data["workload"]["dims"] = {"batch": 32}
    del data["workload"]["saved_for"]
    assert run_cli("run", save_json(path, data), model).status == 0


@pytest.mark.slow
def test_minilm_passes_on_its_real_weights(tmp_path):
    hub = pytest.importorskip("huggingface_hub")
    try:
        model = hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    except OSError as error:
        pytest.skip(f"the hub is out of reach: {error}")
    sizes = "--dim", "batch_size=1", "--dim", "sequence_length=16"
    assert run_cli("map", model, tmp_path / "m.json", "--chip", "edge", *sizes).status == 0
    run = run_cli("run", tmp_path / "m.json", model, "--json")
    assert (run.status, run.json["tolerance"]) == (0, 1e-3)


def test_absent_weights_are_named(files, tmp_path):
    paths = files(
        dense(depth=40)[1], save_as_external_data=True, location="data", size_threshold=99
    )
    (tmp_path / "data").unlink()
    run = run_cli("run", *paths)
    assert run.status == 2
    assert "model.onnx: running it needs its weights, and the data of 'w' cannot" in run.stderr


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({}, "it has no array for 'x', of shape [3, 4]"),
        ({"z": np.ones(2)}, "the model has no input 'z'; it has ['x']"),
        ({"x": np.ones(2)}, "'x' has the shape [2], not [3, 4]"),
        ({"x": np.full((3, 4), "a")}, "'x' holds <U1"),
        ({"x": np.full((3, 4), None)}, "not arrays as numpy.savez writes them"),
        (None, "not arrays as numpy.savez writes them"),
    ],
)
def test_bad_inputs_are_refused(files, tmp_path, arrays, message):
    path = tmp_path / "in.npz"
    path.write_text("x = 1") if arrays is None else np.savez(path, **arrays)
    run = run_cli("run", *files(dense()[1]), "--inputs", path)
    assert run.status == 2
    assert f"in.npz: {message}" in run.stderr


def test_no_file_that_is_read_is_overwritten(files):
    mapping, model = files(dense()[1])
    assert "the same file" in run_cli("run", mapping, model, "--outputs", model).stderr
    assert "swapped" in run_cli("run", model, mapping).stderr


def test_an_illegal_mapping_has_status_1(files):
    path, model = files(dense()[1])
    mapping = fc.Mapping.load(path)
    chip = dataclasses.replace(mapping.chip, scratchpad_bytes=16)
    fc.Mapping(mapping.workload, chip, mapping.kernels).save(path)
    run = run_cli("run", path, model, "--json")
    assert (run.status, run.json["error"]["code"]) == (1, "out_of_memory")
