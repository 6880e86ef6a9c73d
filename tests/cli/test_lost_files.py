"""No command replaces a file of another kind, and a rerun never makes OUT worse."""

import shutil

import onnx.parser
import pytest

import fuseplan as fp
import fuseplan.chip as fc
from fuseplan._core import files
from support import fused_schedule, run_cli, save_json, two_matmuls

MODEL = """<ir_version: 8, opset_import: ["" : 17]>
product (float[4,8] x, float[8,8] w) => (float[4,8] y) { y = MatMul(x, w) }"""
MEASURED = "op,M,K,N,latency_us\n" + "".join(
    f"gemm,{m},512,512,{6 + m / 40}\n" for m in range(128, 1500, 128)
)
MAP = "map workload.json --chip edge --iterations 50"
SIZE = "size workload.json --chip edge --iterations 50 --scratchpad 1MiB"
EXPLAIN = "explain problem.json schedule.json"
PIPELINE = "pipeline --stages 2 --microbatches 2 --schedule gpipe --forward 1 --backward 1"
WRITERS = {
    "problem": "import model.onnx",
    "schedule": "solve problem.json --iterations 10",
    "mapping": MAP,
    "chip": "calibrate measured.csv --chip edge --iterations 50",
    "page": f"{MAP} --html",
    "trace": f"{PIPELINE} --trace",
    "fused": f"{EXPLAIN} --plan",
    "plan": f"{PIPELINE} --save-plan",
    "dot": f"{EXPLAIN} --dot",
    "plot": f"{SIZE} --plot",
    "table": f"{SIZE} --csv",
    "resume": f"{SIZE} --resume",
    "arrays": "run mapping.json model.onnx --outputs",
    "export": "export mapping.json --unmapped",
}


def gemm(size):
    builder = fc.WorkloadBuilder()
    builder.input("X", (size, size))
    builder.weight("W", (size, size))
    builder.op("Y[m,n] += X[m,k] * W[k,n]")
    return builder.build()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The commands' inputs, and in `made` a file of every kind."""
    folder = tmp_path_factory.mktemp("files")
    save_json(folder / "problem.json", two_matmuls())
    save_json(folder / "schedule.json", fused_schedule())
    gemm(64).save(folder / "workload.json")
    (folder / "measured.csv").write_text(MEASURED)
    onnx.save(onnx.parser.parse_model(MODEL), folder / "model.onnx")
    (folder / "made").mkdir()
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        run_cli("map", "model.onnx", "mapping.json", "--chip", "edge", "--iterations", 50)
        for kind, command in WRITERS.items():
            run = run_cli(*command.split(), f"made/{kind}.svg")
            assert run.status == 0, run.stderr
    for name in ("workload.json", "measured.csv", "model.onnx"):
        shutil.copy(folder / name, folder / "made" / f"{name}.svg")
    (folder / "made" / "notes.svg").write_text("<?xml version='1.0'?><svg>mine</svg>")
    (folder / "made" / "weights.svg").write_bytes(bytes(range(256)))
    return folder


@pytest.mark.parametrize("kind", WRITERS)
def test_an_output_replaces_only_a_file_of_its_own_kind(kind, folder, monkeypatch):
    monkeypatch.chdir(folder)
    for path in (folder / "made").iterdir():
        before = path.read_bytes()
        run = run_cli(*WRITERS[kind].split(), path)
        if path.stem == kind:
            assert run.status == 0, run.stderr
        else:
            assert (run.status, path.read_bytes()) == (2, before), path.name
            assert f"would replace {path}" in run.stderr


def test_an_empty_file_may_be_replaced(tmp_path):
    problem, out = save_json(tmp_path / "p.json", two_matmuls()), tmp_path / "out"
    out.touch()
    assert run_cli("solve", problem, out, "--iterations", 10).status == 0
    assert len(fp.Schedule.from_json_file(out)) > 0


def test_a_better_schedule_stays_until_it_is_beaten(tmp_path):
    graph = fp.generate.graph("transformer", ops=60, seed=1)
    problem, out = save_json(tmp_path / "p.json", graph.to_json()), tmp_path / "out.json"

    def solved(iterations):
        return run_cli("solve", problem, out, "--iterations", iterations, "--json").json

    first, better = solved(0), solved(20_000)
    assert better["latency"] < first["latency"]
    stored, again = out.read_bytes(), solved(0)
    assert (again["latency"], again["kept"], better["kept"]) == (better["latency"], True, False)
    assert out.read_bytes() == stored
    save_json(problem, two_matmuls())
    assert not solved(10)["kept"]
    assert run_cli("evaluate", problem, out).status == 0


def test_a_better_mapping_stays_until_it_is_beaten(tmp_path, monkeypatch):
    model, out = tmp_path / "workload.json", tmp_path / "out.json"
    gemm(3000).save(model)

    def mapped(iterations, chip="edge", *more):
        return run_cli("map", model, out, "--chip", chip, "--iterations", iterations, *more)

    first, better = mapped(0, "edge", "--json").json, mapped(5000, "edge", "--json").json
    assert better["latency_us"] < first["latency_us"]
    with monkeypatch.context() as patch:
        patch.setattr(fc.Mapping, "save", lambda *args: pytest.fail("OUT was replaced"))
        assert mapped(0, "edge", "--json").json["latency_us"] == better["latency_us"]
        assert "better than what this run found" in mapped(0).stdout
        assert "for another chip" in mapped(0, "server", "--initial", out).stderr
    assert mapped(0, "edge", "--initial", out).status == 0
    assert mapped(0, "server").status == 0
    assert fc.Mapping.load(out).chip.name == "server"


def test_a_time_limit_bounds_the_tiles_that_a_schedule_lists(tmp_path):
    sides = {"widths": [4000] * 3, "heights": [4000] * 3, "native_granularity": [1, 1, 4000]}
    ops = {"inputs": [[0, 1]], "outputs": [[2]], "op_types": ["MatMul"], "base_costs": [100]}
    problem, out = save_json(tmp_path / "p.json", two_matmuls(**sides, **ops)), tmp_path / "out"
    run = run_cli("solve", problem, out, "--time-limit", 0.05, "--json")
    assert "too many tiles to list in the time limit" in run.stderr
    assert out.stat().st_size < 10**7
    assert run_cli("evaluate", problem, out, "--json").json["total_latency"] == run.json["latency"]


def test_a_rerun_reads_out_once(tmp_path, monkeypatch):
    problem, out = save_json(tmp_path / "p.json", two_matmuls()), tmp_path / "out.json"
    run_cli("solve", problem, out, "--iterations", 10)
    read, names = files.read_bytes, []
    monkeypatch.setattr(files, "read_bytes", lambda path, e: names.append(path) or read(path, e))
    assert run_cli("solve", problem, out, "--iterations", 10).status == 0
    assert names.count(str(out)) == 1
