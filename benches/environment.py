"""Masked random steps of the environments, and how many actions look alike."""

import os
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

from common import contest_graph, require_release_build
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


def report(name: str, run: Callable[[int], int], steps: int, rounds: int) -> None:
    rates = []
    for _ in range(rounds):
        start, start_cpu = time.perf_counter(), time.process_time()
        taken = run(steps)
        rates.append(taken / (time.perf_counter() - start))
        cpu_rate = taken / (time.process_time() - start_cpu)
    print(f"  {name:44}{steps:8,} x{rounds}{rates[0]:10,.0f}{rates[-1]:10,.0f}{cpu_rate:10,.0f}")


def steps_a_second() -> None:
    print("steps a second: in the first round, in the last, and in the last by CPU time")
    five, thirteen, large = map(contest_graph, (5, 13, 21))
    threads = sorted({1, 2, os.cpu_count() or 1})
    print(f"{ENVS} environments")
    for name, arguments, steps, rounds, counts in [
        ("problem 5 (target 300,000)", {"graph": five}, 100_000, 4, threads),
        ("problem 13 (target 100,000)", {"graph": thirteen}, 100_000, 4, threads),
        ("problem 21", {"graph": large}, 50_000, 4, threads),
        ("13, graph observation", {"graph": thirteen, "observation": "graph"}, 50_000, 2, [2]),
        ("13, wide", {"graph": thirteen, "wide": True}, 2_000, 2, [2]),
        ("a new 30-op graph each reset", {}, 4_000, 2, [2]),
    ]:
        for count in counts:
            report(
                f"{name}, threads={count}", vector_run(threads=count, **arguments), steps, rounds
            )
    for name, graph in ("problem 5", five), ("problem 13", thirteen):
        report(f"{name}, sync", vector_run(graph=graph, vectorization_mode="sync"), 10_000, 2)
    print("one environment")
    for name, graph in ("problem 5", five), ("problem 13", thirteen), ("problem 21", large):
        report(name, single_run(graph=graph), 10_000, 2)
    report("a new 30-op graph each reset", single_run(), 2_000, 2)


def look_alikes(steps: int = 2_000) -> None:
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
    shares = ", ".join(f"{kind} {alike[kind] / offered:.1%}" for kind in parts)
    print(f"actions on problem 13 that look like another: {shares}")


if __name__ == "__main__":
    require_release_build()
    steps_a_second()
    look_alikes()
