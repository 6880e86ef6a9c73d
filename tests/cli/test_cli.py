"""`fuseplan evaluate`, and what all commands share."""

import os
import subprocess
import sys

import pytest

from fuseplan._cli.commands import evaluate as command
from fuseplan._report.text import table
from support import fused_schedule, run_cli, run_python, save_json, two_matmuls


@pytest.fixture
def paths(tmp_path):
    def save(schedule=None, problem=None):
        return (
            save_json(tmp_path / "problem.json", problem or two_matmuls()),
            save_json(tmp_path / "schedule.json", schedule or fused_schedule()),
        )

    return save


def test_a_legal_schedule(paths):
    run = run_cli("evaluate", *paths())
    assert (run.status, run.stderr) == (0, "")
    row = " ".join(run.stdout.splitlines()[1].split())
    assert row == "0 0,1 128 x 128 x 32 raster - 40,960 6,915.2"
    assert "claim" not in run.stdout
    assert run_cli("evaluate", "--json", *paths()).json == {
        "valid": True,
        "total_latency": pytest.approx(6915.2),
        "subgraphs": [{"latency": pytest.approx(6915.2), "working_set": 40960}],
        "differing_claims": [],
        "approximated_ops": {},
    }


def test_claims_that_differ_are_shown(paths):
    files = paths(fused_schedule(subgraph_latencies=[7000]))
    run = run_cli("evaluate", *files)
    assert run.status == 0
    assert run.stdout.splitlines()[1].split()[-2:] == ["6,915.2", "7,000.0"]
    assert "differ from ours in 1 of 1 subgraphs: 0." in run.stdout
    assert run_cli("evaluate", *files, "--json").json["differing_claims"][0]["claimed"] == 7000


@pytest.mark.parametrize(
    ("files", "status", "code", "subgraph", "message"),
    [
        ({"schedule": fused_schedule(granularities=[[128] * 3])}, 1, "out_of_memory", 0, "45,000"),
        ({"schedule": fused_schedule(subgraphs=[[0]])}, 1, "ops_missing", None, "op 1"),
        ({"schedule": two_matmuls()}, 2, "malformed", None, "schedule.json: this is a problem"),
        ({"problem": fused_schedule()}, 2, "bad_problem", None, "problem.json: this is a schedule"),
    ],
)
def test_errors(paths, files, status, code, subgraph, message):
    plain, run = (
        run_cli("evaluate", *paths(**files)),
        run_cli("evaluate", *paths(**files), "--json"),
    )
    assert (plain.status, run.status, plain.stdout) == (status, status, "")
    assert run.json["valid"] is False
    error = run.json["error"]
    assert (error["code"], error["subgraph"]) == (code, subgraph)
    assert message in error["message"]
    assert plain.stderr == run.stderr == f"fuseplan: error: {error['message']}\n"


@pytest.mark.parametrize(
    ("args", "code", "message"),
    [
        ([], "usage", "COMMAND"),
        (["evaluate"], "usage", "PROBLEM"),
        (["evaluate", "a", "b", "--jsno"], "usage", "--jsno"),
        (["evaluate", "absent.json", "b"], "io", "absent.json: No such file"),
        (["evaluate", ".", "b"], "io", ".: "),
    ],
)
def test_wrong_usage_and_unreadable_files(args, code, message):
    run = run_cli(*args, "--json")
    assert (run.status, run.json["error"]["code"]) == (2, code)
    assert message in run.stderr


def test_ctrl_c(paths, monkeypatch):
    def interrupt(graph, schedule):
        raise KeyboardInterrupt

    monkeypatch.setattr(command, "evaluate", interrupt)
    run = run_cli("evaluate", *paths())
    assert (run.status, run.stderr) == (130, "fuseplan: error: interrupted\n")


def test_a_warning_goes_to_an_ascii_terminal_and_not_into_the_json(paths):
    files = paths(fused_schedule(traversal_ordérs=[]))
    run = run_python(
        "-m", "fuseplan", "evaluate", *files, "--json", env={"PYTHONIOENCODING": "ascii"}
    )
    assert (run.status, run.json["valid"]) == (0, True)
    assert run.stderr.startswith("fuseplan: warning: ")
    assert "traversal_ord\\xe9rs" in run.stderr


@pytest.mark.skipif(os.name != "posix", reason="Windows reports a closed pipe otherwise")
def test_a_closed_pipe_is_silent(paths):
    reader, writer = os.pipe()
    os.close(reader)
    arguments = [sys.executable, "-m", "fuseplan", "evaluate", *paths()]
    done = subprocess.run(arguments, stdout=writer, stderr=subprocess.PIPE, timeout=60)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def test_a_table_aligns_and_keeps_text_as_text():
    text = table(["name", "n"], [["a\x1b[2J\n", 1234], ["b", None]], left=["name"])
    assert text.splitlines() == ["name            n", "a\\x1b[2J\\n  1,234", "b               -"]
