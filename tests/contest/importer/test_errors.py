"""The import command, and what it and `from_onnx` refuse."""

import random
import sys

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx import TensorProto, helper, numpy_helper

import fuseplan as fp
from contest.graphs.helpers import fits_unfused, profile
from fuseplan._onnx.contest.unrolling import Unroller
from onnx_reading import onnx_models
from onnx_reading.onnx_models import Model
from support import run_cli, run_python, save_json, two_matmuls


@pytest.fixture
def decoder(tmp_path):
    path = tmp_path / "decoder.onnx"
    path.write_bytes(onnx_models.decoder().SerializeToString())
    return path


def test_the_command_writes_the_graph_and_reports(decoder, tmp_path):
    out, chip = tmp_path / "out.json", save_json(tmp_path / "chip.json", profile().to_json())
    expected = fp.from_onnx(decoder, {"batch": 1, "tokens": 9}, profile())
    arguments = ("import", decoder, out, "--dim", "batch=1", "tokens=9")
    run = run_cli(*arguments, "--hardware", chip, "--json")
    assert (run.status, run.json) == (0, expected.report)
    assert fp.Graph.from_json_file(out) == expected.graph
    assert run.json["ops"] == expected.graph.op_count
    text = run_cli("import", "--dim", "batch=1", "--dim", "tokens=9", decoder, out).stdout
    for word in (f"{expected.matmul_macs:,}", "exact:", "approximated:", "dropped:", "6 MatMul"):
        assert word in text


def test_a_flag_is_set_and_an_output_dropped(tmp_path):
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 17]>
        g (float[4,4] x, bool twice) => (y, squares) {
            squares = MatMul(x, x)
            y = If(twice) <
                then_branch = a () => (t) { s = MatMul(x, x)\n t = MatMul(s, x) },
                else_branch = b () => (t) { t = Relu(x) }
            >
        }""")
    onnx.save(model, path := tmp_path / "model.onnx")
    assert fp.from_onnx(model, constants={"twice": 1}).matmul_macs == 3 * 64
    assert fp.from_onnx(model, constants={"twice": 0}, drop_outputs=["squares"]).matmul_macs == 0
    arguments = ("import", path, tmp_path / "out.json")
    assert "--set twice=" in run_cli(*arguments).stderr
    run = run_cli(*arguments, "--set", "twice=1", "--drop-output", "squares", "--json")
    assert run.json["matmul_macs"] == 2 * 64


def test_every_output_names_an_op_whose_cost_is_assumed(tmp_path):
    m = Model()
    best, _ = m.TopK(m.Relu(m.input("x", 4, 200)), [5], outputs=2)
    onnx.save(m.done(best), path := tmp_path / "model.onnx")
    arguments, name = ("import", path, out := tmp_path / "out.json"), m.nodes[-1].name
    assert f"the cost of {name!r} (TopK) is assumed" in run_cli(*arguments).stdout
    assert run_cli(*arguments, "--json").json["approximated_ops"] == {name: "TopK"}
    assert f"{name} (assumed cost of TopK)" in {
        x.name for x in fp.Graph.from_json_file(out).operations
    }


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "unbound symbolic dimensions: 'batch', 'tokens'"),
        (
            ["--dim", "batch=1", "--dim", "token=8"],
            "no dimension 'token'; it has 'batch', 'tokens'",
        ),
        (["--dim", "batch"], "'batch' is not NAME=N"),
        (["--dim", "batch=-1"], "is not NAME=N"),
        (["--dim", "batch=1", "--dim", "batch=2"], "two sizes"),
        (["--dim", "batch=0", "--dim", "tokens=8"], "node '/h.0/"),
        (["--dim", "batch=1", "--dim", f"tokens={10**30}"], "the limit is 2,147,483,648"),
        (["--dim", "batch=100000", "--dim", "tokens=2"], "the limit is 65,536"),
        (["--hardware", "tpu"], "neither a file nor one of"),
    ],
)
def test_a_failed_import_leaves_out_alone(decoder, tmp_path, options, message):
    out = tmp_path / "out.json"
    earlier = save_json(out, two_matmuls()).read_text()
    run = run_cli("import", decoder, out, *options)
    assert run.status == 2
    assert message in run.stderr
    assert out.read_text() == earlier


def test_the_model_is_never_overwritten(decoder, tmp_path):
    before, unnamed = decoder.read_bytes(), tmp_path / "model"
    unnamed.write_bytes(before)
    assert "same file" in run_cli("import", unnamed, unnamed).stderr
    assert "swapped" in run_cli("import", unnamed, decoder).stderr
    assert decoder.read_bytes() == unnamed.read_bytes() == before


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b'{"widths": [1]}',
        b"PK\x03\x04 a checkpoint",
        b"\x08\x07",
        b"version https://git-lfs.github.com/spec/v1\n",
        onnx_models.mlp().SerializeToString()[:150],
    ],
    ids=["empty", "json", "zip", "other protobuf", "pointer", "cut"],
)
def test_a_file_that_is_not_onnx(tmp_path, content):
    (tmp_path / "model.onnx").write_bytes(content)
    with pytest.raises(fp.ProblemError, match=r"model\.onnx: not an ONNX model"):
        fp.from_onnx(tmp_path / "model.onnx")


def branch(m, x):
    body = helper.make_graph([], "body", [], [helper.make_empty_tensor_value_info(x)])
    return m.If(m.input("flag", kind=TensorProto.BOOL), then_branch=body, else_branch=body)


def turned_long_rows(m, x):
    """A MatMul's depth cannot be in bands, and one of the operands must be turned."""
    long = m.Relu(m.input("long", 2, 5000))
    return m.MatMul(long, m.Transpose(long))


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (branch, r"node 'If_0' \(If\): control flow"),
        (lambda m, x: m.Det(x), r"node 'Det_0' \(Det\): this op cannot be mapped"),
        (lambda m, x: m.SequenceAt(m.SplitToSequence(x), 0), "'SplitToSequence_0'.*not supported"),
        (lambda m, x: m.Bernoulli(x), r"\(Bernoulli\), at its RandomUniformLike.*not supported"),
        (lambda m, x: m.Range(0.0, m.ReduceMax(x), 1.0), "'Range_1'.*depends on values"),
        (lambda m, x: m.Magic(x), r"node 'Magic_0' \(Magic\): opset 21 has no such op"),
        (lambda m, x: m.BeamSearch(x, domain="com.microsoft"), "'BeamSearch_0'.*'com.microsoft'"),
        (lambda m, x: m.NonZero(x), "'NonZero_0'.*depends on values"),
        (lambda m, x: m.MatMul(x, m.weight(5, 3)), r"'MatMul_0'.*shapes \[4, 4\], \[5, 3\]"),
        (lambda m, x: m.Reshape(x, [5, 3]), "'Reshape_0'"),
        (lambda m, x: m.Add(x, "ghost"), "'Add_0'.*reads 'ghost'"),
        (turned_long_rows, "'MatMul_2'.*room for 5,001"),
        (lambda m, x: m.GroupNormalization("", x, x, num_groups=2), "'GroupNormalization_0'"),
        (lambda m, x: m.Shape(x), "every output is constant or empty"),
    ],
)
def test_what_cannot_be_imported_names_the_node(write, message):
    m = Model()
    with pytest.raises(fp.ProblemError, match=message):
        fp.from_onnx(m.done(write(m, m.input("x", 4, 4))), hardware=profile())


def many_heads(m):
    x = m.input("x", 60_000, 4, 4)
    for _ in range(5):
        x = m.Relu(m.Softmax(m.MatMul(x, x)))
    return x


def many_transposes(m):
    """The MatMuls alone are within the limit."""
    x = m.input("x", 60_000, 4, 4)
    for _ in range(10):
        x = m.MatMul(x, m.Transpose(x, perm=(0, 2, 1)))
    return x


def many_images(m):
    x = m.input("x", 60_000, 2, 512, 512)
    for _ in range(9):
        x = m.Relu(m.Conv(x, m.weight(2, 2, 3, 3), pads=[1] * 4))
    return x


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (many_heads, "past 1,000,000 ops"),
        (many_transposes, "past 1,000,000 ops"),
        (many_images, "past 1,000,000 ops"),
        (lambda m: m.MatMul(m.input("x", 2, 2**31), m.input("y", 2**31, 2)), "axis of 2,147,"),
        (lambda m: m.Conv(m.input("x", 1, 2**17, 2), m.weight(2**17, 1, 1), group=2**17), "65,536"),
    ],
)
def test_a_model_that_is_too_large_is_refused_before_it_is_unrolled(write, message, monkeypatch):
    made, make = [], Unroller._tensor
    monkeypatch.setattr(Unroller, "_tensor", lambda *a: made.append(a) or make(*a))
    m = Model()
    with pytest.raises(fp.ProblemError, match=message):
        fp.from_onnx(m.done(write(m)))
    assert len(made) < 5


def test_any_axis_can_be_sized_alone():
    m = Model()
    model = m.done(m.MatMul(m.input("x", "?", 4, "?"), m.input("y", "depth", 3)))
    with pytest.raises(fp.ProblemError, match=r"dimensions: 'x\.0', 'x\.2', 'depth'"):
        fp.from_onnx(model)
    assert fp.from_onnx(model, {"x.0": 2, "x.2": 5, "y.0": 5}).matmul_macs == 2 * 4 * 5 * 3
    assert fp.from_onnx(model, {"?": 5, "depth": 5}).matmul_macs == 5 * 4 * 5 * 3
    assert fp.from_onnx(model, {"?": 5, "depth": 5, "x.0": 1, "x.1": 7}).matmul_macs == 7 * 5 * 3


def test_axes_without_a_name_and_names_without_an_axis():
    m = Model()
    model = m.done(m.Relu(m.input("x", None, 4)))
    with pytest.raises(fp.ProblemError, match=r"dimensions: 'x\.0'"):
        fp.from_onnx(model)
    with pytest.raises(fp.ProblemError, match="no dimension 'batch'"):
        fp.from_onnx(model, {"x.0": 3, "batch": 1})
    assert fp.from_onnx(model, {"x.0": np.int64(3)}).graph.tensors[0].height == 3


def test_a_shape_that_is_kept_as_external_data(tmp_path):
    m = Model()
    m.weights.append(numpy_helper.from_array(np.array([2, 8]), "target"))
    model = m.done(m.MatMul(m.Reshape(m.input("x", 4, 4), "target"), m.input("y", 8, 3)))
    path = tmp_path / "model.onnx"
    onnx.save(model, path, save_as_external_data=True, location="data.bin", size_threshold=0)
    assert fp.from_onnx(path).matmul_macs == 48
    (tmp_path / "data.bin").unlink()
    with pytest.raises(fp.ProblemError, match="external data is missing"):
        fp.from_onnx(path)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("build", "dims"),
    [(onnx_models.decoder, {"tokens": 4}), (onnx_models.residual_conv, {"side": 8})],
)
def test_damaged_files_import_or_are_refused(tmp_path, build, dims):
    clean, draw, path = build().SerializeToString(), random.Random(0), tmp_path / "model.onnx"
    refused = 0
    for _ in range(80):
        damaged = bytearray(clean)
        damaged[draw.randrange(len(clean))] = draw.choice([0, 1, 2, 3, 5, 127, 255])
        path.write_bytes(damaged)
        try:
            graph = fp.from_onnx(path, {"batch": 1, **dims}).graph
        except fp.ProblemError:
            refused += 1
        else:
            assert fits_unfused(graph)
    assert 0 < refused < 80


def test_onnx_is_an_extra(decoder, monkeypatch):
    loaded = run_python("-c", "import sys, fuseplan; print('onnx' in sys.modules)")
    assert loaded.stdout.strip() == "False"
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(fp.MissingExtraError, match=r"pip install onnx"):
        fp.from_onnx(decoder)
