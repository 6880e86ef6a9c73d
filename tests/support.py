"""Helpers that the tests share."""

import contextlib
import io
import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from fuseplan._cli import main

ROOT = Path(__file__).resolve().parent.parent
EXAMPLES = ROOT / "examples"
CONTEST_NUMBERS = range(1, 25)


def shared(*parts):
    """A path in `../shared`. Without that folder the test is skipped, or fails if CI is set."""
    folder = ROOT.parent / "shared"
    if not folder.is_dir():
        reason = f"the contest and conformance files are not at {folder}"
        if os.environ.get("CI"):
            pytest.fail(reason)
        pytest.skip(reason)
    return folder.joinpath(*parts)


def contest_problem(number):
    return shared("contest", "problems", f"mlsys-2026-{number}.json")


def two_matmuls(**changes):
    """T3 = T0 @ T1 and T4 = T3 @ T2, all 128×128, as a problem dict."""
    return {
        "widths": [128] * 5,
        "heights": [128] * 5,
        "inputs": [[0, 1], [3, 2]],
        "outputs": [[3], [4]],
        "base_costs": [2000, 2000],
        "op_types": ["MatMul", "MatMul"],
        "fast_memory_capacity": 45000,
        "slow_memory_bandwidth": 10,
        "native_granularity": [128, 128],
    } | changes


def fused_schedule(**changes):
    """Both ops of `two_matmuls` in one subgraph: latency 6915.2, working set 40,960."""
    return {
        "subgraphs": [[0, 1]],
        "granularities": [[128, 128, 32]],
        "tensors_to_retain": [[]],
        "traversal_orders": [None],
        "subgraph_latencies": [6915.2],
    } | changes


def save_json(path, data):
    path.write_text(json.dumps(data), encoding="utf-8")
    return path


@dataclass
class Run:
    status: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)


def run_cli(*args):
    """Runs `fuseplan ARGS` in this process, which is quick."""
    stdout, stderr = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
        try:
            status = main([str(arg) for arg in args])
        except SystemExit as stop:
            status = stop.code
    assert "this is a bug" not in stderr.getvalue(), stderr.getvalue()
    return Run(status, stdout.getvalue(), stderr.getvalue())


def run_python(*args, env=None, timeout=120, **options):
    """Runs `python ARGS` as a process of its own; `env` adds to the environment."""
    done = subprocess.run(
        [sys.executable, *map(str, args)],
        capture_output=True,
        encoding="utf-8",
        env=os.environ | (env or {}),
        timeout=timeout,
        **options,
    )
    return Run(done.returncode, done.stdout, done.stderr)
