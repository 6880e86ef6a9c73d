"""The text environment's levels.

Mean scores of simple policies over 10 seeds. Greedy fusion falls by construction, since tasks are
chosen by it; random groups play no part in that choice. The builder's candidates are priced and
filtered before one is picked, so their score hardly falls, but an agent does not see them.
"""

import random
import time
from collections.abc import Callable, Iterable
from statistics import fmean

import fuseplan as fp
from common import (
    scaled,
    table,
)
from fuseplan.text import LEVELS, Task, TextEnv, format_action

SEEDS = range(scaled(10, 1))
RANDOM = random.Random(0)


def replay(task: Task, schedule: Iterable[fp.Action]) -> float:
    env = TextEnv(task)
    return sum(env.step(format_action(action)).reward for action in schedule)


def random_groups(task: Task) -> float:
    """Grows a group from the first op left by coin tosses, and takes the fix if it is refused."""
    env, graph = TextEnv(task), task.graph
    result = env.reset()
    while not result.done:
        ran = env.state.scheduled_op_ids
        ops = [op for op in graph.topological_order if op not in ran][:1]
        for op in ops:
            ops += [n for n in sorted(graph.op_successors[op] - {*ops}) if RANDOM.random() < 0.5]
        result = env.step(result.info["fix"] or f"SCHEDULE ops={ops}")
    return env.score


def random_candidates(task: Task) -> float:
    builder = fp.ScheduleBuilder(task.graph)
    while not builder.done:
        builder.apply(RANDOM.choice(builder.candidates()))
    return replay(task, builder.schedule)


def fuse_all_then_copy_fixes(task: Task) -> float:
    """Asks for all the ops that are left in one step, and takes the fix when that is refused."""
    env = TextEnv(task)
    result = env.reset()
    while not result.done:
        left = sorted(set(range(task.graph.op_count)) - env.state.scheduled_op_ids)
        result = env.step(result.info["fix"] or f"SCHEDULE ops={left}")
    return env.score


def longer_search(task: Task) -> float:
    """Three times the moves that set the task's target, from another seed."""
    iterations = 15_000 * task.graph.op_count
    return replay(task, fp.solve(task.graph, iterations=iterations, seed=1).schedule)


def main() -> None:
    policies: dict[str, Callable[[Task], float]] = {
        "unfused": lambda task: replay(task, fp.unfused_schedule(task.graph)),
        "random groups": lambda task: fmean(random_groups(task) for _ in range(5)),
        "random candidates": lambda task: fmean(random_candidates(task) for _ in range(5)),
        "all, then fixes": fuse_all_then_copy_fixes,
        "greedy": lambda task: replay(task, fp.greedy_schedule(task.graph)),
        "longer search": longer_search,
    }
    rows = []
    for level in LEVELS[: scaled(None, 2)]:
        started = time.process_time()
        tasks = [Task.generate(level, seed) for seed in SEEDS]
        seconds = (time.process_time() - started) / len(tasks)
        room = fmean(task.unfused_latency / task.solver_latency for task in tasks)
        characters = max(len(TextEnv(task).reset().observation) for task in tasks)
        scores = [f"{fmean(map(policy, tasks)):.2f}" for policy in policies.values()]
        rows.append([level, tasks[0].graph.op_count, room, *scores, characters, seconds])
    levels, *lines = zip(*rows, strict=True)
    names = ["ops", "unfused / solver", *policies, "longest prompt", "seconds to generate"]
    lines = [[name, *line] for name, line in zip(names, lines, strict=True)]
    print(table(["level", *map(str, levels)], lines))


if __name__ == "__main__":
    main()
