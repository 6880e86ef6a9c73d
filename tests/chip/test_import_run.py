"""`fc.run` with a model, and `fuseplan run`."""

import dataclasses

import numpy as np
import onnx
import pytest

import fuseplan as fp
import fuseplan.chip as fc
from chip.importing import Net, decoder
from chip.mappings import op_by_op
from onnx_reading.runtime_cases import run as run_in_runtime
from support import run_cli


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
        ({"factor": 3.0}, "its 'y' has the constant 3, not 2"),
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
    assert "by at most" in run.stdout
    with np.load(tmp_path / "out.npz") as found:
        for name, theirs in zip(outputs, expected, strict=True):
            assert found[name].dtype == np.float32
            np.testing.assert_allclose(found[name], theirs, atol=1e-4)


def test_the_error_shows_a_mapping_that_computes_something_else(files):
    paths = files(dense(function="Abs")[1], mapped=dense()[1])
    assert run_cli("run", *paths, "--json").json["max_error"] > 0.1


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
