"""Large graphs.

Pointwise ops in a chain, or in a fan where all read one tensor. Deriving the graph's tables and
solving each get a new process, and solving is on the wall clock.
"""

import multiprocessing
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

import fuseplan as fp
from common import (
    cpu_time,
    peak_megabytes,
    scaled,
    table,
)
from fuseplan._core.contest.problem_format import FlatProblem
from fuseplan._core.files import write_json
from fuseplan._native import NativeGraph

CASES = scaled([("chain", 100_000), ("chain", 1_000_000), ("fan", 100_000)], [("chain", 100)])
TIME_LIMIT = 10


def problem(shape: str, ops: int) -> dict[str, Any]:
    """Each op reads tensor 0, and in a chain also the output of the op before it."""
    return {
        "widths": [128] * (ops + 1),
        "heights": [128] * (ops + 1),
        "inputs": [[op, 0] if shape == "chain" else [0] for op in range(ops)],
        "outputs": [[op + 1] for op in range(ops)],
        "base_costs": [100] * ops,
        "op_types": ["Pointwise"] * ops,
        "fast_memory_capacity": 10**12,
        "slow_memory_bandwidth": 20,
        "native_granularity": [128, 128],
    }


def derive_seconds(columns_file: Path, hardware: fp.HardwareSpec) -> float:
    with np.load(columns_file) as arrays:
        columns = FlatProblem(**arrays)
    start = time.thread_time()
    NativeGraph(columns, hardware)
    return time.thread_time() - start


def derive_seconds_from_cold(graph: fp.Graph, folder: Path) -> float:
    """In a new process each time. Repeats in one would flatter the small graph alone, because the
    allocator keeps its pages but hands the large graph's back to the system."""
    path = folder / "columns.npz"
    np.savez(path, **graph._columns()._asdict())
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        return min(pool.apply(derive_seconds, (path, graph.hardware)) for _ in range(scaled(3, 1)))


def solve_figures(path: Path) -> dict[str, float]:
    graph = fp.Graph.from_json_file(path)
    figures: dict[str, float] = {}
    for name, limit in (("the first schedule", 0), (f"a limit of {TIME_LIMIT} s", TIME_LIMIT)):
        start = time.perf_counter()
        solution = fp.solve(graph, limit)
        figures[f"solve, {name}, ms"] = 1e3 * (time.perf_counter() - start)
    assert fp.evaluate(graph, solution.schedule).total_latency == solution.latency
    return figures | {
        "solve, latency / bound": 1 + solution.gap,
        "load and solve, peak MB": peak_megabytes(),
    }


def solve_figures_alone(path: Path) -> dict[str, float]:
    """In a child of the fork server, since a child of ours would inherit our peak memory."""
    with multiprocessing.get_context("forkserver").Pool(1) as pool:
        return pool.apply(solve_figures, (path,))


def measure(shape: str, ops: int, folder: Path) -> dict[str, float]:
    path = folder / "problem.json"
    write_json(path, problem(shape, ops))
    graph = fp.Graph.from_json_file(path)
    config = fp.Config(64, 64, 1)
    apart = fp.Schedule(fp.Action([op], config) for op in range(ops))
    fused = fp.Schedule([fp.Action(range(ops), config)])
    work = {
        "load the file": lambda: fp.Graph.from_json_file(path),
        "evaluate, an op a subgraph": lambda: fp.evaluate(graph, apart),
        "evaluate, one subgraph": lambda: fp.evaluate(graph, fused),
    }
    figures = {"derive, ms": 1e3 * derive_seconds_from_cold(graph, folder)} | {
        f"{name}, ms": 1e3 * cpu_time(each, repeats=2) for name, each in work.items()
    }
    size = graph._native.heap_bytes
    figures |= {"tables in Rust, MB": size / 1e6, "tables in Rust, bytes an op": size / ops}
    return figures | solve_figures_alone(path)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        columns = [measure(shape, ops, Path(folder)) for shape, ops in CASES]
    rows = [[name, *(column[name] for column in columns)] for name in columns[0]]
    print(table(["", *(f"{shape}, {ops:,} ops" for shape, ops in CASES)], rows))


if __name__ == "__main__":
    main()
