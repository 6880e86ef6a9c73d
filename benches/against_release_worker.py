"""One side of `against_release.py`. It uses only what every release has.

It answers pickled requests: "load" sets up some work and returns its numbers, and "time" returns
the CPU seconds for one unit of that work.
"""

import pickle
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import fuseplan as fp

LEAST_SECONDS = 0.002
SINGLE_CALLS = 200

# What to run, how many units that is, and the numbers that it gives.
Work = tuple[Callable[[], object], int, list[Any]]


def evaluate_configs(subgraph: fp.Subgraph, configs: np.ndarray) -> Work:
    def run() -> None:
        for order in fp.Traversal:
            subgraph.evaluate_configs(configs, order, threads=1)

    batches = [subgraph.evaluate_configs(configs, order) for order in fp.Traversal]
    return run, 3 * len(configs), [(one.latency, one.working_set, one.status) for one in batches]


def evaluate(subgraph: fp.Subgraph, configs: np.ndarray) -> Work:
    rows = configs[:SINGLE_CALLS].tolist()
    calls = [(fp.Config(*row), order) for order in fp.Traversal for row in rows]

    def run() -> None:
        for config, order in calls:
            subgraph.evaluate(config, order)

    reports = [subgraph.evaluate(*call) for call in calls]
    return run, len(calls), [(report.latency, report.working_set) for report in reports]


def best(subgraph: fp.Subgraph, _configs: np.ndarray) -> Work:
    found = subgraph.best()
    assert found
    return subgraph.best, 1, [found.latency]


def seconds_of(run: Callable[[], object]) -> float:
    start, calls = time.process_time(), 0
    while (seconds := time.process_time() - start) < LEAST_SECONDS:
        # Reading this clock is a system call, so it is read ever more rarely.
        for _ in range(calls + 1):
            run()
        calls += calls + 1
    return seconds / calls


def main() -> None:
    works = {work.__name__: work for work in (evaluate_configs, evaluate, best)}
    while sys.stdin.buffer.peek(1):
        answer: object
        match pickle.load(sys.stdin.buffer):
            case ("load", name, problem, ops, configs):
                subgraph = fp.Graph.from_json(problem).subgraph(ops)
                rows = np.frombuffer(configs, np.int64).reshape(-1, 3).copy()
                run, units, numbers = works[name](subgraph, rows)
                answer = np.array(numbers, np.float64).tobytes()
            case ("time",):
                answer = seconds_of(run) / units
        pickle.dump(answer, sys.stdout.buffer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
