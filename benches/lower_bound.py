"""The lower bound.

Latency over `fp.lower_bound`, as a geometric mean and at worst. The contest's latencies are a plain
annealer's, and the others are `fp.solve`'s after 200,000 moves, on graphs of 50 ops. Part of each
gap may be the schedule's.
"""

import itertools
from functools import partial
from statistics import geometric_mean

import fuseplan as fp
from common import contest_graph, cpu_time, scaled, shared_rows, table
from fuseplan import generate


def seconds(graph: fp.Graph) -> float:
    return cpu_time(partial(fp.lower_bound, graph), repeats=2, least_seconds=0.01)


def row(name: str, cases: list[tuple[fp.Graph, float]]) -> list[object]:
    ratios = [latency / fp.lower_bound(graph) for graph, latency in cases]
    # The contest's latencies have one decimal.
    assert min(ratios) > 1 - 1e-6, "a schedule beats the bound"
    met = f"{sum(ratio < 1 + 1e-6 for ratio in ratios)} of {len(ratios)}"
    slowest = 1000 * max(seconds(graph) for graph, _ in cases)
    return [name, f"{geometric_mean(ratios):.3f}", f"{max(ratios):.3f}", met, slowest]


def main() -> None:
    known = enumerate(shared_rows("contest", "targets.csv")[: scaled(None, 2)], 1)
    rows = [row("the contest's", [(contest_graph(n), float(x["best_known"])) for n, x in known])]
    kinds = list(itertools.product(generate.FAMILIES, (False, True), range(3)))[: scaled(None, 1)]
    for memory in ("tight", "loose"):
        graphs = [
            generate.graph(family, ops=50, seed=seed, ragged=ragged, memory=memory)
            for family, ragged, seed in kinds
        ]
        solved = [(x, fp.solve(x, iterations=scaled(200_000, 100)).latency) for x in graphs]
        rows.append(row(f"generated, {memory} memory", solved))
    print(table(["graphs", "mean", "worst", "proved optimal", "slowest bound, ms"], rows))
    ops = scaled(10_000, 100)
    slowest = max(seconds(generate.graph(family, ops=ops)) for family in generate.FAMILIES)
    print(f"On {ops:,} ops of any family, the bound takes at most {1000 * slowest:.0f} ms.")


if __name__ == "__main__":
    main()
