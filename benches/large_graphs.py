"""How deriving, loading, evaluating and solving grow from 100,000 ops to 1,000,000.

The targets for deriving are at most 12 times the time and memory, and under 300 bytes an op.
"""

import multiprocessing
import resource
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

import fuseplan as fp
from common import best_time, require_release_build
from fuseplan._core.contest.problem_format import FlatProblem
from fuseplan._core.files import write_json
from fuseplan._native import NativeGraph
from fuseplan._report.text import table

SIZES = (100_000, 1_000_000)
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
        return min(pool.apply(derive_seconds, (path, graph.hardware)) for _ in range(5))


def solve_figures(path: Path) -> dict[str, float]:
    graph = fp.Graph.from_json_file(path)
    figures: dict[str, float] = {}
    for name, limit in (("the first schedule", 0), (f"a limit of {TIME_LIMIT} s", TIME_LIMIT)):
        start = time.perf_counter()
        solution = fp.solve(graph, limit)
        figures[f"solve, {name}, wall ms"] = 1e3 * (time.perf_counter() - start)
    assert fp.evaluate(graph, solution.schedule).total_latency == solution.latency
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return figures | {
        "solve, latency / bound": 1 + solution.gap,
        "load and solve, peak MB": peak * (1 if sys.platform == "darwin" else 1024) / 1e6,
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
        f"{name}, ms": 1e3 * best_time(each, repeats=3, clock=time.process_time)
        for name, each in work.items()
    }
    size = graph._native.heap_bytes
    figures |= {"tables in Rust, MB": size / 1e6, "tables in Rust, bytes an op": size / ops}
    return figures | solve_figures_alone(path)


def main() -> None:
    require_release_build()
    for shape in ("chain", "fan"):
        with tempfile.TemporaryDirectory() as folder:
            small, large = (measure(shape, ops, Path(folder)) for ops in SIZES)
        rows = [[name, small[name], large[name], large[name] / small[name]] for name in small]
        print()
        print(table([shape, *(f"{ops:,} ops" for ops in SIZES), "ratio"], rows, left=[shape]))


if __name__ == "__main__":
    main()
