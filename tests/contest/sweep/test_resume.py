import json
import os
import signal
import subprocess
import sys
import time

import pytest

import fuseplan as fp
from fuseplan._studies.sweep import Sweep
from support import EXAMPLES, two_matmuls

GRAPH = fp.Graph.from_json(two_matmuls())
CAPACITIES = [2, 20_000, 45_000, 70_000]

# As the first release wrote it. It must open for ever.
VERSION_1 = (
    '{"format": "fuseplan-sweep", "version": 1, "graph": '
    '"47530bf580fc5a58b089ae94df2c4ce2f5c7680593d29616081e5f9bc40923d3", "settings": '
    '{"time_limit": null, "iterations": 20, "seed": 0, "operand_fusion": true}}\n'
    '{"capacity": 2, "bandwidth": 10.0, "native": [128, 128], "lower_bound": null, '
    '"schedule": null}\n'
    '{"capacity": 45000, "bandwidth": 10.0, "native": [128, 128], "lower_bound": 6553.6, '
    '"schedule": [{"ops": [0, 1], "config": [128, 128, 32], "retain": [], "order": "row_snake"}]}\n'
)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "resume.jsonl"


@pytest.fixture
def solved(monkeypatch):
    """The capacities that get solved."""

    def recording(study, hardware, start):
        capacities.append(hardware.capacity)
        return search(study, hardware, start)

    capacities, search = [], Sweep.search
    monkeypatch.setattr(Sweep, "search", recording)
    return capacities


def sweep(path, capacities=CAPACITIES, graph=GRAPH, **options):
    return fp.sweep(graph, capacities, resume=path, **{"iterations": 20} | options)


def interrupt(finished, total):
    if finished == 2:
        raise KeyboardInterrupt


def interrupted(resume):
    with pytest.raises(fp.SweepInterrupted) as stop:
        sweep(resume, progress=interrupt)
    return stop.value


@pytest.mark.parametrize("is_named", [True, False])
def test_an_interrupted_sweep_resumes(path, solved, cache, is_named):
    path = path if is_named else None
    with pytest.raises(fp.SweepInterrupted) as stop:
        sweep(path, progress=interrupt)
    assert [p.status for p in stop.value.result] == ["infeasible", "ok", "unfinished", "unfinished"]
    reports = []
    resumed = sweep(path, progress=lambda *report: reports.append(report))
    assert (solved, reports) == (CAPACITIES, [(2, 4), (3, 4), (4, 4)])
    assert resumed == sweep(False)
    assert stop.value.resumable
    assert not list(cache.glob("*"))


def test_only_the_same_sweep_takes_the_cached_points(solved):
    interrupted(None)
    other = fp.Graph.from_json(two_matmuls(base_costs=[1, 2]))
    for resume, options in (None, {"seed": 1}), (None, {"graph": other}), (False, {}), (None, {}):
        solved.clear()
        sweep(resume, **options)
        assert solved == (CAPACITIES if options or resume is False else CAPACITIES[2:])


def test_the_cache_is_optional_and_never_fails_a_sweep(cache, solved):
    assert not interrupted(False).resumable
    assert not cache.parent.exists()
    cache.parent.touch()
    assert not interrupted(None).resumable
    cache.parent.unlink()
    interrupted(None)
    [kept] = cache.iterdir()
    kept.write_text("damaged")
    solved.clear()
    assert sweep(None)[-1].feasible
    assert (solved, kept.exists()) == (CAPACITIES, False)


def test_the_grid_may_change(path, solved):
    sweep(path, [20_000, 2])
    assert len(sweep(path, [45_000, 20_000])) == 2
    sweep(path, graph=GRAPH.with_hardware(fp.HardwareSpec(7, 10, (128, 128, 128))))
    assert solved == [20_000, 2, 45_000, 70_000]


def test_a_file_cut_anywhere_loses_only_its_last_line(path, solved):
    whole = sweep(path)
    data = path.read_bytes()
    last_line = data.rindex(b"\n", 0, -1) + 1
    for end in [*range(last_line, len(data) - 1, 23), len(data) - 2, len(data) - 1]:
        path.write_bytes(data[:end])
        solved.clear()
        assert sweep(path) == whole
        assert solved == ([70_000] if end < len(data) - 1 else [])
        assert path.read_bytes() == data


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
def test_version_1_opens(path, solved, encoding, newline):
    path.write_text(VERSION_1, encoding=encoding, newline=newline)
    for _ in range(2):
        result = sweep(path, [2, 45_000, 3])
        assert (result[0].status, result[1].latency) == ("infeasible", pytest.approx(6915.2))
    assert solved == [3]


@pytest.mark.parametrize(
    ("old", "new", "options", "message"),
    [
        ("", "", {"seed": 1}, "line 1: it was made with seed 0, not 1"),
        ("", "", {"time_limit": 1}, "time_limit null, not 1.0"),
        ("", "", {"graph": fp.Graph.from_json(two_matmuls(base_costs=[1, 2]))}, "another graph"),
        ('"version": 1', '"version": 2', {}, "upgrade fuseplan"),
        (VERSION_1, json.dumps(two_matmuls()), {}, "not a sweep's resume file"),
        (VERSION_1, "// notes", {}, "not a sweep's resume file"),
        (VERSION_1, "notes", {}, "not a sweep's resume file"),
        ('"schedule": null}', '"sched', {}, "line 2: it is not valid JSON"),
        ('"capacity": 2, ', "", {}, "line 2: the point has no 'capacity'"),
        ("[128, 128, 32]", "[128, 128, 128]", {}, "line 3: out_of_memory"),
        ("6553.6", "9999", {}, "line 3: lower_bound is 9999"),
    ],
)
def test_a_refused_file_is_left_alone(path, old, new, options, message):
    path.write_text(text := VERSION_1.replace(old, new))
    with pytest.raises(fp.FuseplanError, match=message):
        sweep(path, **options)
    assert path.read_text() == text


def test_bytes_that_are_not_text_are_refused_as_in_any_file(path):
    path.write_bytes(data := VERSION_1.encode().replace(b"row_snake", b"\xff"))
    with pytest.raises(fp.FuseplanError, match=r"resume.jsonl: line 3, .* not UTF-8"):
        sweep(path)
    assert path.read_bytes() == data


@pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")
@pytest.mark.parametrize(("name", "status"), [("SIGINT", 130), ("SIGKILL", -9)])
def test_the_command_is_stopped_and_resumes(path, solved, name, status):
    problem, capacities = EXAMPLES / "attention_block.json", [2, 3, *range(60_000, 60_200)]
    arguments = ["--capacity", ",".join(map(str, capacities)), "--time-limit", "0.1", "--threads=1"]
    with subprocess.Popen(
        [sys.executable, "-m", "fuseplan", "sweep", problem, "--resume", path, *arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        # A test run in the background would pass on its deafness to Ctrl-C.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    ) as process:
        while process.poll() is None and (not path.exists() or path.read_text().count("\n") < 4):
            time.sleep(0.01)
        process.send_signal(getattr(signal, name))
        stdout, stderr = process.communicate(timeout=60)
    assert (process.returncode, "Traceback" in stderr) == (status, False)
    assert name == "SIGKILL" or ("unfinished" in stdout and "resumes" in stderr)
    graph = fp.Graph.from_json_file(problem)
    assert fp.sweep(graph, capacities[:3], time_limit=0.1, resume=path)[2].feasible
    assert solved == []
