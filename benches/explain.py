"""Explaining a schedule.

Seconds, which grow in proportion to the ops and not with the tiles or steps. In the fan, every op
but the first reads one tensor. The page and the trace are timed from a finished explanation.
"""

from collections.abc import Callable

import fuseplan as fp
from common import contest_graph, cpu_time, scaled, shared, table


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


def measure(name: str, graph: fp.Graph, schedule: fp.Schedule) -> list[object]:
    explanation = fp.explain(graph, schedule)
    jobs: list[Callable[[], object]] = [
        lambda: fp.explain(graph, schedule),
        explanation.to_html,
        explanation.to_trace,
        lambda: fp.why_not_fused(graph, schedule, graph.op_count - 2, graph.op_count - 1),
    ]
    return [name, graph.op_count, *(cpu_time(job, repeats=2) for job in jobs)]


def main() -> None:
    winner = fp.Schedule.from_json_file(shared("contest", "winner", "mlsys-2026-21.json"))
    rows = [measure("contest problem 21", contest_graph(21), winner)]
    for shape in "chain", "fan":
        for fused in False, True:
            for ops in scaled((10_000, 100_000) if shape == "chain" else (100_000,), (100,)):
                groups = [range(ops - 1), [ops - 1]] if fused else [[op] for op in range(ops)]
                retain = [1] if fused and shape == "fan" else []
                schedule = fp.Schedule(
                    fp.Action(group, (128, 128, 1), retain if at == 0 else [])
                    for at, group in enumerate(groups)
                )
                name = f"{shape}, {'2 subgraphs' if fused else 'unfused'}"
                rows.append(measure(name, pointwise_graph(shape, ops), schedule))
    calls = ["`explain`", "`to_html`", "`to_trace`", "`why_not_fused`"]
    print(table(["schedule", "ops", *calls], rows))


if __name__ == "__main__":
    main()
