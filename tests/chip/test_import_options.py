"""`dims`, `constants` and `drop_outputs` take effect or are refused, and their mappings run."""

import re

import numpy as np
import onnx
import pytest

import fuseplan as fp
import fuseplan.chip as fc
from chip.mappings import op_by_op
from onnx_reading.onnx_models import parsed
from support import run_cli, shared

MERGED = """(float[n,4] x, float[past,4] cache, bool[1] use_cache, float[4,3] w)
    => (float[a,3] y, float[b,c] "maps.0", float[d,e] "maps.1") {
    y = If(use_cache) <
        then_branch = t () => (float[a,3] t) {all = Concat<axis=0>(cache, x) t = MatMul(all, w)},
        else_branch = e () => (float[a,3] e) {e = MatMul(x, w)}>
    xt = Transpose(x)
    "maps.0" = MatMul(x, xt)
    "maps.1" = MatMul(xt, x)
}"""
FIXED = "(float[2,4] x, float[4,3] w) => (float[2,3] y) {y = MatMul(x, w)}"
TYPED = """(float[2] x, bool flag, uint8[2] codes, int64[2,2] grid, float16 half) => (float[2] y) {
    y = Relu(x)
}"""


@pytest.fixture
def command(tmp_path):
    """Maps a model with some flags. Returns that run, and one of `fuseplan run` if it went well."""

    def map_and_run(text, *flags, inputs=None):
        model, out = tmp_path / "model.onnx", tmp_path / "out.json"
        onnx.save(parsed(text), model)
        mapped = run_cli("map", model, out, "--chip", "edge", "--json", *flags)
        if inputs:
            np.savez(tmp_path / "in.npz", **inputs)
        given = ["--inputs", tmp_path / "in.npz"] if inputs else []
        return mapped, None if mapped.status else run_cli("run", out, model, "--json", *given)

    return map_and_run


@pytest.mark.parametrize(
    ("flags", "macs"),
    [
        ("--set use_cache=1 --dim n=2 past=5 --drop-output maps.*", 7 * 12),
        ("--set use_cache=TRUE --dim n=2 past=5 --drop-output maps.1", 7 * 12 + 16),
        # The cache is not read, so it needs no size.
        ("--set use_cache=false --dim n=2", 2 * 12 + 16 + 32),
        ("--dim n=2 --drop-output y", 16 + 32),
    ],
)
def test_flags_choose_the_work_and_the_mapping_runs(command, flags, macs):
    mapped, ran = command(MERGED, *flags.split())
    assert mapped.json["macs"] == macs
    assert (ran.status, ran.json["compared_with"]) == (0, "ONNX Runtime")


def test_the_refusal_says_which_flags_would_help(command):
    mapped, _ = command(MERGED, "--dim", "n=2")
    assert mapped.status == 2
    assert "with --set use_cache=VALUE" in mapped.stderr
    assert "leave out 'y' with --drop-output" in mapped.stderr


def test_an_input_that_gives_a_shape_can_be_set(command):
    text = """(float[2,6] x, int64[2] shape, float gain) => (float[a,b] y) {
        r = Reshape(x, shape)  y = Mul(r, gain)
    }"""
    assert "with --set shape=VALUE, or" in command(text)[0].stderr
    _, ran = command(text, "--set", "shape=3,4", "gain=.5")
    assert (ran.status, ran.json["outputs"]["y"]["shape"]) == (0, [3, 4])


def test_no_flag_is_suggested_for_a_branch_on_data():
    text = """(float[64] x) => (float[64] y) {
        s = ReduceSum(x)  c = Cast<to=9>(s)
        y = If(c) <then_branch = t () => (float[64] t) {t = Relu(x)},
                   else_branch = e () => (float[64] e) {e = Neg(x)}>
    }"""
    with pytest.raises(fp.ProblemError, match=r"an If that shapes and constants decide$"):
        fc.from_onnx(parsed(text))


def test_a_dropped_output_may_need_an_unknown_op(command):
    text = "(float[2,4] x) => (float[2,4] y, float[2,4] z) {y = Relu(x) z = local.Odd(x)}"
    _, ran = command(text, "--drop-output", "z")
    assert (ran.status, ran.json["compared_with"]) == (0, "ONNX Runtime")


def test_an_input_with_a_default_can_be_set(command):
    text = "(float[2] x, float gain) => (float[2] y) <float gain = {2}> {y = Mul(x, gain)}"
    _, ran = command(text, "--set", "gain=3", inputs={"x": np.ones(2)})
    assert (ran.status, ran.json["outputs"]["y"]["max_value"]) == (0, 3)


def test_an_axis_of_fixed_size_can_be_overruled(command):
    mapped, ran = command(FIXED, "--dim", "x.0=32")
    assert (mapped.json["macs"], ran.status, ran.json["compared_with"]) == (384, 0, "ONNX Runtime")


def test_a_workload_remembers_its_options_however_they_were_written():
    workloads = [
        fc.from_onnx(parsed(MERGED), {"n": 2}, constants={"use_cache": x}, drop_outputs=y).workload
        for x, y in [(0, "maps.*"), ([False], ["maps.1", "maps.0"]), (np.zeros(1), {"m*"})]
    ]
    for workload in workloads:
        assert workload.constants == {"use_cache": 0}
        assert workload.dropped_outputs == ("maps.0", "maps.1")
        assert fc.Workload.load(workload.to_json()) == workloads[0]


def test_an_input_that_was_set_keeps_its_value(command):
    model = parsed(MERGED)
    mapping = op_by_op(fc.from_onnx(model, {"n": 2}, constants={"use_cache": 0}).workload)
    feeds = {"x": np.ones((2, 4)), "w": np.ones((4, 3)), "cache": np.ones((9, 4))}
    assert (fc.run(mapping, feeds | {"use_cache": [False]}, model)["y"] == 4).all()
    with pytest.raises(fp.ProblemError, match="'use_cache' was set to 0"):
        fc.run(mapping, feeds | {"use_cache": [True]}, model)
    for flag, status in (0, 0), (1, 2):
        inputs = feeds | {"use_cache": [flag]}
        assert (
            command(MERGED, "--set", "use_cache=0", "--dim", "n=2", inputs=inputs)[1].status
            == status
        )


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (FIXED, {"dims": {"batch": 32}}, "no dimension 'batch'; its sizes are fixed; INPUT.AXIS"),
        (FIXED, {"dims": {"x.2": 32}}, "no dimension 'x.2'"),
        (MERGED, {"dims": {"m": 2}}, "no dimension 'm'; it has 'n', 'past'"),
        (MERGED, {"dims": {"n": 2, "x.0": 3}}, "'n' sizes nothing: 'x.0' overrules it"),
        (MERGED, {"constants": {"cache": 0}}, "unbound symbolic dimensions: 'n', 'past'"),
        (FIXED, {"constants": {"y": 1}}, "no input 'y' to set; it has 'x', 'w'"),
        (FIXED, {"constants": [1]}, "constants is [1]; it must be a dict"),
        (FIXED, {"constants": {"x": 1}, "dims": {"x.0": 2**30}}, "the limit for an input that is"),
        (TYPED, {"constants": {"flag": 2}}, "'flag' has 2, which BOOL cannot hold"),
        (TYPED, {"constants": {"codes": -1}}, "has -1, which UINT8 cannot hold"),
        (TYPED, {"constants": {"grid": 0.5}}, "has 0.5, which INT64 cannot hold"),
        (TYPED, {"constants": {"grid": 2**63}}, "which INT64 cannot hold"),
        (TYPED, {"constants": {"half": 1e6}}, "which FLOAT16 cannot hold"),
        (TYPED, {"constants": {"half": np.nan}}, "it must be finite"),
        (TYPED, {"constants": {"grid": [1, 2]}}, "has the shape [2], not [2, 2]"),
        (TYPED, {"constants": {"grid": [[1, 2], [3]]}}, "rows of unequal length"),
        (TYPED, {"constants": {"flag": "yes"}}, "it must hold real numbers"),
        (FIXED, {"drop_outputs": ["z*"]}, "no output 'z*' to drop; it has 'y'"),
        (FIXED, {"drop_outputs": ["*"]}, "every output is dropped"),
        (FIXED, {"drop_outputs": [0]}, "it must hold outputs' names"),
    ],
)
def test_what_names_nothing_or_does_not_fit_is_refused(text, options, message):
    with pytest.raises(fp.ProblemError, match=re.escape(message)):
        fc.from_onnx(parsed(text), **options)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--set flag", "--set: 'flag' is not NAME=VALUE"),
        ("--set flag=yes", "is not NAME=VALUE"),
        ("--set flag=1..2", "is not NAME=VALUE"),
        ("--set flag=1 --set flag=0", "--set gives 'flag' two values, 1 and 0"),
        ("--dim batch=32", "no dimension 'batch'"),
    ],
)
def test_bad_flags_are_refused(command, tmp_path, flags, message):
    mapped, _ = command(TYPED, *flags.split())
    assert (mapped.status, message in mapped.stderr) == (2, True)
    assert not (tmp_path / "out.json").exists()


@pytest.mark.parametrize("flags", ["--set x=1", "--drop-output y"])
def test_a_workload_file_takes_none_of_them(tmp_path, flags):
    fc.from_onnx(parsed(FIXED)).workload.save(path := tmp_path / "workload.json")
    run = run_cli("map", path, "--chip", "edge", *flags.split())
    assert (run.status, "are for ONNX" in run.stderr) == (2, True)


def test_the_shared_if_moves_only_what_its_branch_needs():
    path = shared("faults", "imports", "if_on_a_flag_input.onnx")
    workload = fc.from_onnx(path, constants={"use_cache": 1}).workload
    cost = fc.solve(workload, fc.Chip.load("edge"), objective="traffic").cost
    assert (cost.macs, cost.dram_bytes) == (512, 448)
