"""What a command is told takes effect or is refused, and what it assumes is named."""

import onnx.parser
import pytest

import fuseplan.chip as fc
from support import fused_schedule, run_cli, save_json, two_matmuls

TOP_K = """<ir_version: 8, opset_import: ["" : 17]>
best (float[8,500] x) => (float[8,5] y) <int64[1] k = {5}> { v, i = TopK(x, k) y = Exp(v) }"""
QUICK = "--iterations 10"
SIZE = f"size w.json --chip edge --scratchpad 1MiB {QUICK}"
EXPLAIN = "explain top.json top_schedule.json"


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return tmp_path_factory.mktemp("said")


@pytest.fixture
def command(files, monkeypatch):
    def run(line):
        return run_cli(*line.split())

    monkeypatch.chdir(files)
    if not (files / "w.json").exists():
        builder = fc.WorkloadBuilder()
        builder.input("X", (2048, 2048))
        builder.weight("W", (2048, 2048))
        builder.op("Y[m,n] += X[m,k] * W[k,n]")
        builder.build().save("w.json")
        onnx.save(onnx.parser.parse_model(TOP_K), "top.onnx")
        assert run(f"map w.json m.json --chip edge {QUICK}").status == 0
        assert run("import top.onnx top.json").status == 0
        assert run(f"solve top.json top_schedule.json {QUICK}").status == 0
    return run


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("map w.json --chip edge --chip server", "--chip: it is given twice"),
        ("explain m.json --kernels 0 --kernels all", "--kernels: it is given twice"),
        ("explain m.json --html a.html --html b.html", "--html: it is given twice"),
        (f"{EXPLAIN} --why-not 0 1 --why-not 1 2", "--why-not: it is given twice"),
        ("explain m.json --objective traffic", "needs --why-not or --html"),
        ("explain m.json --kernels 0 --json", "--json has all kernels"),
        (f"{EXPLAIN} --subgraphs 0 --json", "--json has all subgraphs"),
        ("calibrate t.csv c.json --chip edge --max-error 50", "50 is 5000%; write that, or 50%"),
        ("map w.json - --chip edge", "OUT is -; write /dev/stdout"),
        (f"{SIZE} --vary dram_efficiency=0.5,80%", "0.5 may be a share or a percentage"),
    ],
)
def test_what_would_be_passed_over_is_refused(line, cause, command):
    run = command(line)
    assert run.status == 2
    assert cause in run.stderr


def test_what_has_one_reading_is_taken(command):
    points = command(f"{SIZE} --chip edge --vary dram_efficiency=50,80% --json").json["points"]
    assert [point["dram_efficiency"] for point in points] == [0.5, 0.8]


def test_a_table_of_sizes_has_times_in_a_unit_that_suits_them(command):
    line = f"{SIZE} --array 16"
    header, row = command(line).stdout.splitlines()
    (point,) = command(f"{line} --json").json["points"]
    assert "latency ms" in header
    shown = [float(row.split()[at]) for at in (6, -2)]
    assert shown == pytest.approx([point["latency_us"] / 1e3, point["lower_bound"] / 1e3], 0.01)


def test_a_problem_that_holds_its_schedule_too_is_not_replaced(command, files):
    both = save_json(files / "both.json", two_matmuls() | fused_schedule())
    before = both.read_bytes()
    assert command(f"solve top.json both.json {QUICK}").status == 2
    assert both.read_bytes() == before


@pytest.mark.parametrize(
    "line",
    [
        f"solve top.json {QUICK}",
        "evaluate top.json top_schedule.json",
        EXPLAIN,
        f"{EXPLAIN} --compare top_schedule.json",
        f"sweep top.json {QUICK}",
        f"pipeline top.json --stages 1 --microbatches 2 --schedule gpipe {QUICK}",
    ],
)
def test_the_contests_commands_name_an_approximated_op(line, command):
    ops = command(f"{line} --json").json["approximated_ops"]
    assert set(ops.values()) == {"TopK"}
    assert f"is assumed: {', '.join(ops)} (TopK)." in command(line).stdout


def test_the_contests_files_name_an_approximated_op(command, files):
    command(f"{EXPLAIN} --html page.html --trace trace.json")
    command(f"sweep top.json {QUICK} --csv table.csv")
    assert all(
        "is assumed" in (files / name).read_text()
        for name in ("page.html", "trace.json", "table.csv")
    )
