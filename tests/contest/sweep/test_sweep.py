import copy
import csv
import io
import itertools
import json
import math
import os
import pickle
from dataclasses import astuple

import numpy as np
import pytest

import fuseplan as fp
from fuseplan._studies.study import Found
from fuseplan._studies.sweep import Machine, Sweep, sweep_result
from support import EXAMPLES, run_cli, run_python, save_json, two_matmuls

PROBLEM = EXAMPLES / "attention_block.json"
QUICK = {"iterations": 50, "threads": 1}


@pytest.fixture(scope="module")
def graph():
    return fp.Graph.from_json_file(PROBLEM)


@pytest.fixture(scope="module")
def result(graph):
    return fp.sweep(graph, [60_000, 2, 9_000, 10**6], [20, 3], [128, (64, 32)], **QUICK)


def test_every_row_is_what_the_simulator_says(graph, result):
    assert [(p.native, p.bandwidth, p.capacity) for p in result] == list(
        itertools.product([(128, 128), (64, 32)], [20, 3], [60_000, 2, 9_000, 10**6])
    )
    for point in result:
        if point.capacity == 2:
            assert (point.status, point.feasible, point.latency) == ("infeasible", False, None)
            continue
        report = fp.evaluate(graph.with_hardware(point.hardware), point.schedule)
        assert (point.status, point.latency) == ("ok", pytest.approx(report.total_latency, 1e-12))
        assert point.working_set == max(sub.working_set for sub in report.subgraphs)
        assert 0 < point.lower_bound <= point.latency


def assert_monotonic(result):
    for poor, rich in itertools.permutations(result, 2):
        has_more = rich.capacity >= poor.capacity and rich.bandwidth >= poor.bandwidth
        if has_more and rich.native == poor.native and poor.feasible:
            assert rich.latency <= poor.latency


def test_more_is_never_worse_even_in_the_last_digit():
    costly = fp.Graph.from_json(two_matmuls(base_costs=[1e7 / 3, 1e7 / 7]))
    result = fp.sweep(costly, [20_000, 45_000], np.linspace(1, 9, 12), **QUICK)
    raw = [fp.evaluate(costly.with_hardware(p.hardware), p.schedule).total_latency for p in result]
    assert raw != sorted(raw, reverse=True)
    assert_monotonic(result)
    assert {point.gap for point in result} == {0}


def repriced(graph, outcomes):
    found = {Machine(*astuple(hardware)): x for hardware, x in outcomes.items()}
    return sweep_result(Sweep(graph, {}, 1).repriced(list(found), found))


def test_a_point_takes_a_better_schedule_found_elsewhere(graph):
    grid = [fp.HardwareSpec(capacity, 20, (128, 128)) for capacity in (9, 9_000, 20_000, 60_000)]
    good = fp.solve(graph.with_hardware(grid[1]), **QUICK)
    slow = fp.Schedule(fp.Action([op], (2, 2, 2)) for op in graph.topological_order)
    found = [None, good.schedule, None, slow]
    outcomes = {hw: Found(schedule, 0.0) for hw, schedule in zip(grid, found, strict=True)}
    result = repriced(graph, outcomes)
    assert [point.status for point in result] == ["not_found", "ok", "ok", "ok"]
    assert [point.latency for point in result[1:]] == [good.latency] * 3


@pytest.mark.parametrize("excess", [1e-13, 1e-6, float("inf")])
def test_only_rounding_may_put_a_bound_above_a_latency(graph, excess):
    found = fp.solve(graph, **QUICK)
    outcomes = {graph.hardware: Found(found.schedule, found.latency * (1 + excess))}
    if excess < 1e-9:
        assert repriced(graph, outcomes)[0].gap == 0
    else:
        with pytest.raises(fp.FuseplanError, match=r"the lower bound at capacity .* is wrong"):
            repriced(graph, outcomes)


def test_axes_take_scalars_arrays_and_repeats(graph):
    (own,) = fp.sweep(graph, **QUICK)
    assert own.hardware == graph.hardware
    natives = [64, (64, 64), np.array([64, 64, 64])]
    (point,) = fp.sweep(graph, np.array([5e4, 5e4]), np.float32(2.5), natives, **QUICK)
    assert point.hardware == fp.HardwareSpec(50_000, 2.5, (64, 64))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"capacity": []}, "capacity is empty"),
        ({"capacity": [100, 0]}, "capacity is 0"),
        ({"capacity": [100, 1.5]}, r"capacity\[1\]: capacity is 1.5"),
        ({"capacity": "lots"}, "the string 'lots'"),
        ({"vary": {"cores": [2]}}, "one of capacity, bandwidth, native"),
        ({"capacity": 9, "vary": {"fast_memory_capacity": 8}}, "capacity is varied twice"),
        ({"capacity": itertools.count(1)}, "too many values"),
        ({"capacity": range(1, 200), "bandwidth": range(1, 200)}, "too many points"),
        ({"bandwidth": [math.nan]}, r"bandwidth\[0\]: bandwidth is NaN"),
        ({"bandwidth": [0]}, "bandwidth is 0"),
        ({"native": [(1, 2, 3, 4)]}, "has 4 numbers"),
        ({"time_limit": -1}, "time_limit is -1"),
        ({"threads": 0}, "threads is 0"),
    ],
)
def test_bad_arguments_fail_before_any_work(graph, tmp_path, options, message):
    with pytest.raises(fp.FuseplanError, match=message):
        fp.sweep(graph, resume=tmp_path / "resume.jsonl", **options)
    assert list(tmp_path.iterdir()) == []


def test_tables(result, tmp_path):
    text = result.to_csv(tmp_path / "table.csv")
    assert text == (tmp_path / "table.csv").read_text()
    rows = list(csv.DictReader(io.StringIO(text)))
    points = json.loads(json.dumps(result.to_json(), allow_nan=False))["points"]
    assert float(rows[0]["latency"]) == points[0]["latency"] == result[0].latency
    assert (rows[1]["status"], rows[1]["latency"], points[1]["latency"]) == ("infeasible", "", None)
    assert (rows[-1]["native"], points[-1]["native"]) == ("64x32", [64, 32])


def test_least_capacity(result):
    assert [point.capacity for point in result.least_capacity(within=1e6)] == [9_000] * 4
    best = [point.latency for point in result if point.capacity == 10**6]
    assert [point.latency for point in result.least_capacity(within=0)] == best


def test_results_pickle_and_have_short_reprs(result):
    assert pickle.loads(pickle.dumps(result)) == copy.deepcopy(result) == result
    for error in fp.SweepError("why", result), fp.SweepInterrupted(result):
        twin = pickle.loads(pickle.dumps(error))
        assert (str(twin), twin.result) == (str(error), result)
    assert repr(result) == "<SweepResult: 16 points, 12 with a schedule>"
    assert len(repr(result[0])) < 200


def test_plot(result):
    *curves, _, least, unfit = result.plot().axes[0].lines
    assert [list(curve.get_xdata()) for curve in curves] == [[9_000, 60_000, 10**6]] * 8
    assert list(curves[0].get_ydata()) == [result[at].latency for at in (2, 0, 3)]
    assert list(curves[1].get_ydata()) == [result[at].lower_bound for at in (2, 0, 3)]
    assert list(least.get_xdata()) == [point.capacity for point in result.least_capacity()]
    assert list(unfit.get_xdata()) == [2]


def test_the_hardwares_own_names_are_axes_too(graph, result):
    vary = {
        "native_granularity": ["128", "64x32"],
        "slow_memory_bandwidth": [20, 3],
        "fast_memory_capacity": [60_000, 2, 9_000, 10**6],
    }
    assert fp.sweep(graph, vary=vary, **QUICK) == result
    flags = "--vary", "fast_memory_capacity=32,64Ki", "--vary", "bandwidth=5"
    points = run_cli("sweep", PROBLEM, *flags, "--iterations", 0, "--json").json["points"]
    assert [(x["capacity"], x["bandwidth"]) for x in points] == [(32_768, 5), (65_536, 5)]


def test_the_command_fails_if_nothing_fits():
    run = run_cli("sweep", PROBLEM, "--capacity", "1,2", "--json")
    assert (run.status, run.json["error"]["code"]) == (1, "no_schedule")
    assert [point["status"] for point in run.json["points"]] == ["infeasible"] * 2


def test_the_command(graph, tmp_path):
    table, plot = tmp_path / "table.csv", tmp_path / "plot.svg"
    grid = ["--capacity", "2, 9e3", "--capacity", "60000", "--native", "128,64x32"]
    command = ["sweep", PROBLEM, *grid, "--iterations", 50, "--resume", tmp_path / "resume"]
    run = run_cli(*command, "--csv", table, "--plot", plot, "--json")
    expected = fp.sweep(graph, [2, 9_000, 60_000], native=[128, (64, 32)], **QUICK)
    assert (run.status, run.json) == (0, expected.to_json())
    assert table.read_text() == expected.to_csv()
    assert "<svg" in plot.read_text()
    text = run_cli(*command).stdout
    assert text.count("infeasible") == 2
    assert "The smallest capacity within 1%" in text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--capacity", "50,000"], "write 50000"),
        (["--capacity", "64k"], "64e3 or 64Ki"),
        (["--bandwidth", "inf"], "must be a number"),
        (["--native", "8x"], "like 128x128"),
        (["--csv", "missing/table.csv"], "does not exist"),
        (["--csv", "problem.json"], "--csv and PROBLEM are the same file"),
        (["--plot", "plot.txt"], "must end in .png"),
    ],
)
def test_the_command_refuses_before_solving(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    problem = save_json(tmp_path / "problem.json", two_matmuls())
    run = run_cli("sweep", problem, "--resume", "resume", *arguments)
    assert (run.status, run.stdout) == (2, "")
    assert message in run.stderr
    assert list(tmp_path.iterdir()) == [problem]


@pytest.mark.skipif(not os.path.exists("/dev/stdout"), reason="needs /dev/stdout")
def test_a_table_sent_to_standard_output_has_it_alone():
    command = "-m", "fuseplan", "sweep", PROBLEM, "--iterations", 0, "--csv", "/dev/stdout"
    run = run_python(*command)
    assert [line.count(",") for line in run.stdout.splitlines()] == [8, 8]
    assert "lower bound" in run.stderr
    run = run_python(*command, "--json")
    assert (run.status, run.json["error"]["code"]) == (2, "bad_input")


def test_only_the_plot_needs_its_extra(tmp_path):
    code = (
        "import sys; sys.modules['matplotlib'] = None; from fuseplan._cli import main;"
        "print(main(sys.argv[1:-2]), main(sys.argv[1:]))"
    )
    run = run_python("-c", code, "sweep", PROBLEM, "--iterations", 0, "--plot", tmp_path / "p.png")
    assert run.stdout.endswith("0 2\n")
    assert "`pip install matplotlib`" in run.stderr
