"""Seconds to explain large schedules, at two sizes, to show that the time grows linearly."""

import time
from collections.abc import Callable

import fuseplan as fp
from common import best_time, contest_graph, require_release_build, shared


def pointwise_graph(shape: str, ops: int) -> fp.Graph:
    """A chain, or a fan in which every op but the first reads one tensor."""
    return fp.Graph.from_json(
        {
            "widths": [1024] * (ops + 1),
            "heights": [1024] * (ops + 1),
            "inputs": [[op if shape == "chain" else min(op, 1)] for op in range(ops)],
            "outputs": [[op + 1] for op in range(ops)],
            "base_costs": [100] * ops,
            "op_types": ["Pointwise"] * ops,
            "fast_memory_capacity": 2**40,
            "slow_memory_bandwidth": 20,
            "native_granularity": [128, 128],
        }
    )


def measure(name: str, graph: fp.Graph, schedule: fp.Schedule) -> None:
    explanation = fp.explain(graph, schedule)
    jobs: list[Callable[[], object]] = [
        lambda: fp.explain(graph, schedule),
        explanation.to_html,
        explanation.to_trace,
        lambda: fp.why_not_fused(graph, schedule, graph.op_count - 2, graph.op_count - 1),
    ]
    times = (best_time(job, repeats=2, clock=time.process_time) for job in jobs)
    print(f"{name:22}{graph.op_count:8,}", *(f"{seconds:9.4f}" for seconds in times))


def main() -> None:
    require_release_build()
    print(f"{'':22}{'ops':>8}", *(f"{job:>9}" for job in ("explain", "html", "trace", "why not")))
    winner = fp.Schedule.from_json_file(shared("contest", "winner", "mlsys-2026-21.json"))
    measure("contest problem 21", contest_graph(21), winner)
    for shape in "chain", "fan":
        for fused in False, True:
            for ops in 10_000, 100_000:
                groups = [range(ops - 1), [ops - 1]] if fused else [[op] for op in range(ops)]
                retain = [1] if fused and shape == "fan" else []
                schedule = fp.Schedule(
                    fp.Action(group, (128, 128, 1), retain if at == 0 else [])
                    for at, group in enumerate(groups)
                )
                name = f"{shape}, {'2 subgraphs' if fused else 'unfused'}"
                measure(name, pointwise_graph(shape, ops), schedule)


if __name__ == "__main__":
    main()
