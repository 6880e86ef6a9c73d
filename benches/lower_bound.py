"""How close the lower bound is, and how long it takes."""

import csv
import itertools
import time
from functools import partial
from statistics import geometric_mean

import fuseplan as fp
from common import best_time, contest_graph, require_release_build, shared
from fuseplan import generate


def seconds(graph: fp.Graph) -> float:
    return best_time(partial(fp.lower_bound, graph), repeats=2, clock=time.process_time)


def report(name: str, cases: list[tuple[fp.Graph, float]]) -> None:
    ratios = [latency / fp.lower_bound(graph) for graph, latency in cases]
    # The contest's latencies have one decimal.
    assert min(ratios) > 1 - 1e-6, "a schedule beats the bound"
    print(
        f"{name:20} latency / bound: mean {geometric_mean(ratios):.3f}, worst {max(ratios):.3f}; "
        f"{sum(ratio < 1 + 1e-6 for ratio in ratios)} of {len(ratios)} met; "
        f"slowest {1000 * max(seconds(graph) for graph, _ in cases):.0f} ms"
    )


def main() -> None:
    require_release_build()
    with shared("contest", "targets.csv").open(newline="", encoding="utf-8") as file:
        known = [float(row["best_known"]) for row in csv.DictReader(file)]
    report("contest", [(contest_graph(number), best) for number, best in enumerate(known, 1)])
    for memory in ("tight", "loose"):
        graphs = [
            generate.graph(family, ops=50, seed=seed, ragged=ragged, memory=memory)
            for family, ragged, seed in itertools.product(
                generate.FAMILIES, (False, True), range(3)
            )
        ]
        solved = [(graph, fp.solve(graph, iterations=200_000).latency) for graph in graphs]
        report(f"generated, {memory}", solved)
    slowest = max(seconds(generate.graph(family, ops=10_000)) for family in generate.FAMILIES)
    print(f"{'10,000 ops':20} slowest {1000 * slowest:.0f} ms")


if __name__ == "__main__":
    main()
