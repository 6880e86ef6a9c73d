"""The simulator.

The cases are ops [0] and [0, 1] of contest problems 1, 5 and 9, each cut out as a problem of its
own, with configs drawn evenly from all the legal ones. `evaluate_configs` is timed in the slowest
named order. A packed batch analyses and prices each subgraph. The last column is one
`fp.reference.evaluate` call at the legal config with the largest steps, where it is quickest.
"""

import time
import timeit
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

import fuseplan as fp
from common import (
    best_time,
    contest_graph,
    cpu_time,
    scaled,
    table,
)

ROWS = scaled(2**17, 2**8)
CALLS = scaled(50_000, 1000)
LARGE_BATCH_REPEATS = 16


@dataclass
class Case:
    name: str
    graph: fp.Graph
    ops: list[int]
    subgraph: fp.Subgraph
    configs: np.ndarray


def cut_out(graph: fp.Graph, ops: list[int]) -> fp.Graph:
    data = graph.to_json()
    per_op = ("inputs", "outputs", "base_costs", "op_types")
    return fp.Graph.from_json(data | {key: [data[key][op] for op in ops] for key in per_op})


def cases() -> Iterator[Case]:
    random = np.random.default_rng(0)
    every_config = np.indices((128, 128, 128)).reshape(3, -1).T + 1
    for number in scaled((1, 5, 9), (1,)):
        for ops in ([0], [0, 1]):
            graph = cut_out(contest_graph(number), ops)
            subgraph = graph.subgraph(ops)
            legal = every_config[subgraph.evaluate_configs(every_config).status == fp.Status.OK]
            yield Case(f"{number}: {ops}", graph, ops, subgraph, random.choice(legal, ROWS))


def packed(case: Case, repeats: int = 1) -> fp.PackedSchedules:
    """One schedule for each config, in the three orders by turns."""
    rows = ROWS * repeats
    schedules = fp.PackedSchedules(
        schedule_offsets=np.arange(rows + 1),
        op_offsets=np.arange(rows + 1) * len(case.ops),
        ops=np.tile(case.ops, rows),
        configs=np.tile(case.configs, (repeats, 1)),
        traversals=np.arange(rows) % 3,
    )
    assert not fp.evaluate_batch(case.graph, schedules).status.any()
    return schedules


def config_rate(case: Case) -> float:
    """In the slowest of the three orders."""
    return ROWS / max(
        cpu_time(lambda order=order: case.subgraph.evaluate_configs(case.configs, order, 1))
        for order in fp.Traversal
    )


def analysis_rate(case: Case) -> float:
    schedules = packed(case)
    return ROWS / cpu_time(lambda: fp.evaluate_batch(case.graph, schedules, threads=1))


def best_rate(case: Case) -> float:
    return 1 / cpu_time(lambda: case.graph.subgraph(case.ops).best())


def call_seconds(case: Case) -> float:
    names = {"sub": case.subgraph, "config": fp.Config(*case.configs[0]), "fp": fp}
    timer = timeit.Timer(
        "sub.evaluate(config, order)", "order = fp.Traversal.ROW_SNAKE", time.process_time, names
    )
    return min(timer.repeat(7, CALLS)) / CALLS


def reference_rate(case: Case) -> float:
    """At the legal config with the largest steps, where the reference is at its quickest."""
    schedule = [fp.Action(case.ops, case.configs[case.configs.prod(axis=1).argmax()])]
    return 1 / cpu_time(lambda: fp.reference.evaluate(case.graph, schedule), repeats=2)


def print_rates(all_cases: list[Case]) -> None:
    rates = ["configs, M/s", "packed batch, M/s", "`best()`, k/s"]
    rows = [
        [
            case.name,
            config_rate(case) / 1e6,
            analysis_rate(case) / 1e6,
            best_rate(case) / 1e3,
            call_seconds(case) * 1e9,
            1e9 / reference_rate(case),
        ]
        for case in all_cases
    ]
    print(table(["problem: ops", *rates, "`Subgraph.evaluate`, ns", "reference, ns"], rows))


def print_thread_gains(case: Case) -> None:
    def gain(batch: Callable[[int], object]) -> float:
        # In turns, so that a change in the machine's speed touches both alike.
        rounds = [[best_time(lambda n=n: batch(n), repeats=2) for n in (1, 2)] for _ in range(10)]
        return min(one for one, _ in rounds) / min(two for _, two in rounds)

    configs, schedules = np.tile(case.configs, (LARGE_BATCH_REPEATS, 1)), packed(case, 4)
    on_configs = gain(lambda threads: case.subgraph.evaluate_configs(configs, threads=threads))
    on_schedules = gain(lambda threads: fp.evaluate_batch(case.graph, schedules, threads))
    print(
        f"On the wall clock, two threads give {on_configs:.2f} times one on {len(configs):,} "
        f"configs, and {on_schedules:.2f} on {len(schedules):,} schedules."
    )


def print_growth_with_steps(case: Case) -> None:
    data = case.graph.to_json()
    larger = {key: [100 * extent for extent in data[key]] for key in ("widths", "heights")}
    seconds = []
    for graph in (case.graph, fp.Graph.from_json(data | larger)):
        subgraph = graph.subgraph(case.ops)
        assert not subgraph.evaluate_configs(case.configs).status.any()
        seconds.append(cpu_time(lambda s=subgraph: s.evaluate_configs(case.configs, threads=1)))
    print(f"A million times the steps takes {seconds[1] / seconds[0]:.2f} times as long.")


def main() -> None:
    all_cases = list(cases())
    print_rates(all_cases)
    print_thread_gains(all_cases[-1])
    print_growth_with_steps(all_cases[-1])


if __name__ == "__main__":
    main()
