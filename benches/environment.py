"""Gymnasium environments.

Masked random steps a second from Python, on the wall clock: in a first round, and in a last one
with the cache warm. Autoresets are timed but not counted.
"""

import time
from collections import Counter
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

from common import contest_graph, scaled, table
from fuseplan.gym import ScheduleEnv

ID = "fuseplan/Schedule-v0"
ENVS = 64


def vector_run(**arguments: Any) -> Callable[[int], int]:
    """A function that takes at least so many steps. Autoresets are timed, but are not steps."""
    envs, rng = gymnasium.make_vec(ID, ENVS, **arguments), np.random.default_rng(0)
    _, info = envs.reset(seed=0)

    def run(steps: int) -> int:
        nonlocal info
        taken = 0
        while taken < steps:
            # The allowed actions come first.
            allowed = info["action_mask"].sum(axis=1)
            *_, info = envs.step((rng.random(ENVS) * allowed).astype(np.int64))
            taken += np.count_nonzero(allowed)
        return taken

    return run


def single_run(**arguments: Any) -> Callable[[int], int]:
    env, rng = ScheduleEnv(**arguments), np.random.default_rng(0)
    env.reset(seed=0)

    def run(steps: int) -> int:
        for _ in range(steps):
            allowed = np.flatnonzero(env.action_masks())
            if env.step(allowed[rng.integers(len(allowed))])[2]:
                env.reset()
        return steps

    return run


def row(name: str, run: Callable[[int], int], steps: int, rounds: int = 2) -> list[object]:
    rates = []
    for _ in range(rounds):
        start = time.perf_counter()
        rates.append(run(scaled(steps, 64)) / (time.perf_counter() - start))
    return [name, rates[0], rates[-1]]


def steps_a_second() -> None:
    graphs = {f"problem {number}": contest_graph(number) for number in (5, 13, 21)}
    thirteen = graphs["problem 13"]
    rows = [
        row(f"{name}, threads={threads}", vector_run(graph=graph, threads=threads), 50_000, 4)
        for name, graph in graphs.items()
        for threads in (1, 2)
    ]
    rows += [
        row("problem 13, sync", vector_run(graph=thirteen, vectorization_mode="sync"), 5000),
        row("problem 13, as a graph", vector_run(graph=thirteen, observation="graph"), 25_000),
        row("problem 13, wide", vector_run(graph=thirteen, wide=True), 2000),
        row("a new 30-op graph each reset", vector_run(), 4000),
    ]
    print(table([f"{ENVS} environments", "first round", "last"], rows))
    rows = [row(name, single_run(graph=graph), 10_000) for name, graph in graphs.items()]
    print(table(["one environment", "first round", "last"], rows))


def look_alikes(steps: int) -> None:
    """The share of the actions offered that have the same row as another in their state."""
    env = ScheduleEnv(contest_graph(13), observation="graph")
    rng, (observation, _) = np.random.default_rng(0), env.reset()
    parts = {"flat": ["actions"], "graph": ["actions", "action_ops", "action_retains"]}
    alike, offered = Counter[str](), 0
    for _ in range(steps):
        count = int(observation["action_mask"].sum())
        offered += count
        for kind, names in parts.items():
            rows = np.hstack([observation[name][:count] for name in names])
            alike[kind] += sum(n for n in Counter(map(bytes, rows)).values() if n > 1)
        observation, _, ended, _, _ = env.step(rng.integers(count))
        if ended:
            observation, _ = env.reset()
    flat, graph = (alike[kind] / offered for kind in parts)
    print(
        f"On problem 13, {flat:.0%} of the actions offered look like another in the flat "
        f"observation, and {graph:.0%} in the graph observation."
    )


if __name__ == "__main__":
    steps_a_second()
    look_alikes(scaled(2000, 20))
