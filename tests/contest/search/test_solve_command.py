"""`fuseplan solve`, down to what a signal or a kill leaves in OUT."""

import contextlib
import json
import os
import signal
import struct
import subprocess
import sys
import time

import pytest

import fuseplan as fp
from fuseplan import generate
from fuseplan._cli.commands import solve as solve_command
from fuseplan._core.contest.schedule import write_schedule
from support import EXAMPLES, fused_schedule, run_cli, save_json, two_matmuls

PROBLEM = EXAMPLES / "attention_block.json"
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and terminals")


def test_writes_the_contest_format_with_latencies(tmp_path):
    out = tmp_path / "out.json"
    run = run_cli("solve", PROBLEM, out, "--iterations", 5000, "--json")
    assert (run.status, run.stderr) == (0, "")
    assert run.json["gap"] == run.json["latency"] / run.json["lower_bound"] - 1
    assert run.json["speedup"] == run.json["unfused_latency"] / run.json["latency"] > 1
    assert sum(json.loads(out.read_text())["subgraph_latencies"]) == pytest.approx(
        run.json["latency"]
    )
    evaluated = run_cli("evaluate", PROBLEM, out, "--json").json
    assert (evaluated["total_latency"], evaluated["differing_claims"]) == (run.json["latency"], [])
    assert os.listdir(tmp_path) == ["out.json"]

    resumed = run_cli("solve", PROBLEM, out, "--initial", out, "--iterations", 0, "--json")
    assert resumed.json["latency"] == run.json["latency"]


def test_the_summary_and_the_operand_fusion_flag(tmp_path):
    data = two_matmuls(fast_memory_capacity=70_000, base_costs=[3000, 100])
    problem = save_json(tmp_path / "problem.json", data)
    fused = run_cli("solve", problem, "--iterations", 1000).stdout
    assert "in 1 subgraph" in fused
    assert "speed-up" in fused
    apart = run_cli("solve", problem, "--iterations", 1000, "--no-operand-fusion").stdout
    assert "in 2 subgraphs" in apart


def test_no_schedule_is_status_1_and_leaves_out_alone(tmp_path):
    problem = save_json(tmp_path / "problem.json", two_matmuls(fast_memory_capacity=2))
    out = tmp_path / "out.json"
    older = save_json(out, fused_schedule()).read_text()
    run = run_cli("solve", problem, out, "--iterations", 100, "--json")
    assert (run.status, run.json["error"]["code"], out.read_text()) == (1, "no_schedule", older)
    assert "a capacity of 3 would do" in run.stderr


def test_a_bad_out_is_refused_before_the_search(tmp_path):
    problem = save_json(tmp_path / "problem.json", two_matmuls())
    absent = tmp_path / "absent" / "out.json"
    for out, cause in [(absent, "does not exist"), (problem, "the same file"), ("", "is empty")]:
        run = run_cli("solve", problem, out, "--time-limit", 60)
        assert run.status == 2
        assert cause in run.stderr
    assert json.loads(problem.read_text()) == two_matmuls()


def test_snakes_too_long_for_a_file_are_written_as_raster(tmp_path):
    side = 2**20
    data = two_matmuls(
        widths=[64, side, side, 64, 512, 512],
        heights=[side, 64, side, 512, 64, 512],
        inputs=[[0, 1], [3, 4]],
        outputs=[[2], [5]],
        base_costs=[1, 1],
    )
    problem, out = save_json(tmp_path / "problem.json", data), tmp_path / "out.json"
    run = run_cli("solve", problem, out, "--iterations", 0, "--json")
    assert run.status == 0
    assert "warning: some snake orders have too many tiles" in run.stderr
    assert run.json["latency"] == run_cli("evaluate", problem, out, "--json").json["total_latency"]
    assert run.json["latency"] > fp.solve(fp.Graph.from_json(data), iterations=0).latency
    is_listed = {a.operation_ids: bool(a.traversal_order) for a in fp.Schedule.from_json_file(out)}
    assert is_listed == {(0,): False, (1,): True}


@pytest.mark.parametrize(
    ("side", "expected"), [(30, [fp.Traversal.ROW_SNAKE]), (600, [None, fp.Traversal.ROW_SNAKE])]
)
def test_a_snake_is_written_once_and_a_long_one_only_at_the_end(
    tmp_path, monkeypatch, side, expected
):
    data = two_matmuls(
        widths=[side] * 3,
        heights=[side] * 3,
        inputs=[[0, 1]],
        outputs=[[2]],
        base_costs=[1],
        op_types=["MatMul"],
        native_granularity=[1, 1, side],
    )
    orders = []

    def recorded(path, graph, schedule):
        orders.append(schedule[0].traversal_order)
        write_schedule(path, graph, schedule)

    monkeypatch.setattr(solve_command, "write_schedule", recorded)
    problem, out = save_json(tmp_path / "problem.json", data), tmp_path / "out.json"
    assert run_cli("solve", problem, out, "--iterations", 0).status == 0
    assert orders == expected
    assert len(json.loads(out.read_bytes())["traversal_orders"][0]) == side**2


@pytest.mark.parametrize("order", [None, *fp.Traversal, tuple(range(14, -1, -1))])
def test_the_written_file_is_what_to_json_gives(tmp_path, order):
    graph = fp.Graph.from_json(two_matmuls())
    schedule = fp.Schedule(fp.Action([op], (30, 50, 7), (), order) for op in (0, 1))
    write_schedule(tmp_path / "out.json", graph, schedule)
    assert json.loads((tmp_path / "out.json").read_bytes()) == schedule.to_json(graph)


@posix_only
def test_out_can_be_a_redirected_standard_output(tmp_path):
    command = [sys.executable, "-m", "fuseplan", "solve", PROBLEM, "/dev/stdout"]
    with open(tmp_path / "out.json", "w") as out:
        for flag, status, said in [("--json", 2, b"--json needs"), ("--seed=1", 0, b"lower bound")]:
            out.seek(0)
            out.truncate()
            done = subprocess.run([*command, flag], stdout=out, stderr=subprocess.PIPE, timeout=60)
            assert done.returncode == status
            assert said in done.stderr
    assert os.listdir(tmp_path) == ["out.json"]
    assert run_cli("evaluate", PROBLEM, tmp_path / "out.json").status == 0


@contextlib.contextmanager
def endless_search(tmp_path, **streams):
    """Yields once OUT exists."""
    graph = generate.graph("random", ops=2000, seed=1, memory="loose")
    problem, out = save_json(tmp_path / "problem.json", graph.to_json()), tmp_path / "out.json"
    command = [sys.executable, "-m", "fuseplan", "solve", problem, out, "--time-limit", "100"]
    with subprocess.Popen([*command, "--json"], stdout=subprocess.PIPE, **streams) as process:
        try:
            while not out.exists():
                assert process.poll() is None
                time.sleep(0.01)
            yield process, lambda: fp.evaluate(graph, fp.Schedule.from_json_file(out))
        finally:
            process.kill()


@posix_only
def test_ctrl_c_keeps_the_best_and_a_terminal_shows_progress(tmp_path):
    import fcntl
    import termios

    screen, terminal = os.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, 100, 0, 0))
    with endless_search(tmp_path, stderr=terminal) as (process, stored):
        shown = b""
        while b"latency" not in shown:
            shown += os.read(screen, 1000)
        process.send_signal(signal.SIGINT)
        result = json.loads(process.communicate(timeout=60)[0])
    os.close(screen)
    os.close(terminal)
    assert (process.returncode, result["stop_reason"]) == (0, "interrupted")
    assert stored().total_latency == result["latency"]


@posix_only
def test_a_kill_leaves_a_legal_schedule(tmp_path):
    with endless_search(tmp_path) as (process, stored):
        first = stored().total_latency
        while stored().total_latency == first:
            assert process.poll() is None
    assert stored().total_latency < first
