"""Python threads.

Each thread repeats one call on a shared graph of a transformer, with `threads=1` where the call has
that argument. The gain is the rate of two threads over that of one on the wall clock, so 2 is the
most but for noise. Threads that read one schedule contend for its reference counts, so that has a
row of its own. `.ci/free-threaded --bench` prints the same table for a Python without the GIL.
"""

import pickle
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np

import fuseplan as fp
from common import scaled, table
from fuseplan.gym import ScheduleVectorEnv

SECONDS, ROUNDS = scaled((0.15, 3), (0.005, 1))

Call = Callable[[], object]


def calls(graph: fp.Graph, shared: fp.Schedule) -> dict[str, Call]:
    """One thread's work, by name."""
    rng = np.random.default_rng(0)
    schedule = pickle.loads(pickle.dumps(shared))
    first = schedule[0]
    subgraph = graph.subgraph(max((action.operation_ids for action in schedule), key=len))
    config, configs = subgraph.best().action.config, rng.integers(1, 65, (100_000, 3))
    labels = np.cumsum(rng.random((100, graph.op_count)) < 0.5, axis=1)
    builder, editor = fp.ScheduleBuilder(graph), fp.ScheduleEditor(graph)
    pair = next(pair for pair in pairwise(editor.order) if editor.merge(*pair) is not None)
    editor.undo()
    envs = ScheduleVectorEnv(graph, num_envs=64, threads=1)
    envs.reset(seed=0)
    return {
        "evaluate": lambda: fp.evaluate(graph, schedule),
        "evaluate, one shared schedule": lambda: fp.evaluate(graph, shared),
        "Subgraph.evaluate": lambda: subgraph.evaluate(config),
        "Subgraph.best": subgraph.best,
        "evaluate_configs, 100,000": lambda: subgraph.evaluate_configs(configs, threads=1),
        "evaluate_partitions, 100": lambda: fp.evaluate_partitions(graph, labels, threads=1),
        "builder: apply and undo": lambda: (builder.apply(first), builder.undo()),
        "builder: candidates": builder.candidates,
        "editor: merge and undo": lambda: (editor.merge(*pair), editor.undo()),
        "64 environments: step": lambda: envs.step(np.zeros(64, int)),
    }


def rate(graph: fp.Graph, schedule: fp.Schedule, name: str, threads: int) -> float:
    """Calls a second, by all the threads together."""
    barrier = threading.Barrier(threads)

    def run(_: int) -> tuple[int, float, float]:
        call = calls(graph, schedule)[name]
        call()
        barrier.wait(timeout=60)
        count, start = 0, time.perf_counter()
        while (now := time.perf_counter()) < start + SECONDS:
            for _ in range(10):
                call()
            count += 10
        return count, start, now

    with ThreadPoolExecutor(threads) as pool:
        counts, starts, ends = zip(*pool.map(run, range(threads)), strict=True)
    return sum(counts) / (max(ends) - min(starts))


def main() -> None:
    graph = fp.generate.graph("transformer", ops=60)
    schedule = fp.greedy_schedule(graph)
    has_gil = getattr(sys, "_is_gil_enabled", lambda: True)()
    rows = []
    for name in calls(graph, schedule):
        rounds = [[rate(graph, schedule, name, n) for n in (1, 2)] for _ in range(ROUNDS)]
        alone, together = map(max, zip(*rounds, strict=True))
        rows.append([name, alone, f"{together / alone:.1f}"])
    print(table([f"with the GIL {'on' if has_gil else 'off'}", "calls a second", "gain"], rows))


if __name__ == "__main__":
    main()
