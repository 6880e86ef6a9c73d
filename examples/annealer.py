"""A population annealer on the batch API: python examples/annealer.py [PROBLEM]

A plan cuts the topological order into runs of fused ops, and gives each run a config. Every round
mutates all plans, packs them with numpy alone, and prices them in one call.
"""

import sys
from pathlib import Path

import numpy as np

import fuseplan as fp


def packed(graph: fp.Graph, starts: np.ndarray, configs: np.ndarray) -> fp.PackedSchedules:
    """`starts[p, i]` says whether plan p starts a subgraph at op i, with `configs[p, i]`."""
    return fp.PackedSchedules(
        schedule_offsets=np.append(0, starts.sum(axis=1).cumsum()),
        op_offsets=np.append(np.flatnonzero(starts), starts.size),
        ops=np.tile(graph.topological_order, len(starts)),
        configs=configs[starts, :3],
        traversals=configs[starts, 3],
    )


def anneal(graph: fp.Graph, plans: int = 128, rounds: int = 300, seed: int = 0) -> fp.Schedule:
    rng, rows = np.random.default_rng(seed), np.arange(plans)
    starts = np.ones((plans, graph.op_count), bool)
    # A row is [w, h, k, traversal]. The smallest tiles are slow, but the likeliest to fit.
    configs = np.tile([1, 1, 1, 0], (plans, graph.op_count, 1))
    latency = fp.evaluate_batch(graph, packed(graph, starts, configs)).latency
    if np.isinf(latency[0]):
        raise SystemExit("some op does not fit on its own")
    native = max(graph.hardware.native_granularity)

    for temperature in np.geomspace(0.05, 0.001, rounds):
        new_starts, new_configs = starts.copy(), configs.copy()
        op = rng.integers(graph.op_count, size=plans)
        new_starts[rows, op] ^= (rng.random(plans) < 0.3) & (op > 0)
        drawn = np.maximum(1, native >> rng.geometric(0.5, size=(plans, 4)) - 1)
        drawn[:, 3] = rng.integers(3, size=plans)
        new_configs[rows, op] = np.where(rng.random((plans, 4)) < 0.5, drawn, configs[rows, op])

        # An illegal plan's latency is inf, so it is never taken.
        new = fp.evaluate_batch(graph, packed(graph, new_starts, new_configs)).latency
        taken = new < latency * (1 + temperature * rng.exponential(size=plans))
        source = np.where(taken, rows + plans, rows)
        latency = np.append(latency, new)[source]
        # The worst plan makes way for a copy of the best.
        worst, best = latency.argmax(), latency.argmin()
        source[worst], latency[worst] = source[best], latency[best]
        starts = np.concatenate([starts, new_starts])[source]
        configs = np.concatenate([configs, new_configs])[source]
    return packed(graph, starts, configs)[latency.argmin()]


if __name__ == "__main__":
    problem = sys.argv[1] if len(sys.argv) > 1 else Path(__file__).with_name("attention_block.json")
    graph = fp.Graph.from_json_file(problem)
    schedule = anneal(graph)
    for action in schedule:
        print(action)
    print(f"latency {fp.evaluate(graph, schedule).total_latency:.1f}")
