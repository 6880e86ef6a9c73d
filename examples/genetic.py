"""A genetic algorithm on `evaluate_partitions`: python examples/genetic.py [PROBLEM]"""

import sys
import time
from itertools import permutations
from pathlib import Path

import numpy as np

import fuseplan as fp


def evolve(graph, seconds=2.0, size=256, seed=0, evaluate=fp.evaluate_partitions):
    rng, rows, ops = np.random.default_rng(seed), np.arange(size), np.arange(graph.op_count)
    readers, maker = graph.tensor_consumers, graph.tensor_producer
    home = np.array([maker.get(t, min(readers[t], default=0)) for t in readers])
    # A mutation acts along a link: a tensor, and two ops that touch it.
    links = [(t, *pair) for t in readers for pair in permutations({home[t], *readers[t]}, 2)]
    links, end = np.array(links or [(0, 0, 0)]), time.process_time() + seconds
    first = evaluate(graph, np.tile(ops, (size, 1)), np.zeros((size, len(home)), bool))
    latency, labels, retain = first.latency, first.labels, first.retain

    while (left := (end - time.process_time()) / seconds) > 0:
        # One child in ten takes a run of ops from the winner of a tournament.
        mate = np.where(np.less(*latency[pair := rng.integers(size, size=(2, size))]), *pair)
        start, stop = np.sort(rng.integers(len(ops) + 1, size=(2, size, 1)), axis=0)
        taken = (start <= ops) & (ops < stop) & (rng.random((size, 1)) < 0.1)
        child = np.where(taken, labels[mate], labels)
        bits = np.where(taken[:, home], retain[mate], retain)
        # Then one or two of: 0 merge two groups, 1 move an op, 2 set it apart, 3 flip a bit.
        for kind in rng.integers([[[4]], [[12]]], size=(2, size, 1)):
            tensor, op, other = links[rng.integers(len(links), size=size)].T
            moved = np.where(kind == 0, child == child[rows, op, None], ops == op[:, None])
            label = np.where(kind == 2, -1, child[rows, other, None])
            child = np.where(moved & (kind < 3), label, child)
            bits[rows, tensor] ^= kind[:, 0] == 3
        # A child replaces its parent unless it is worse by more than a shrinking margin.
        new = evaluate(graph, child, bits)
        won = new.latency <= latency * (1 + 0.002 * left * rng.exponential(size=size))
        latency[won], labels[won], retain[won] = new.latency[won], new.labels[won], new.retain[won]
    return fp.evaluate_partitions(graph, labels, retain).schedule(latency.argmin())


if __name__ == "__main__":
    problem = sys.argv[1] if len(sys.argv) > 1 else Path(__file__).with_name("attention_block.json")
    graph = fp.Graph.from_json_file(problem)
    print(f"latency {fp.evaluate(graph, evolve(graph)).total_latency:.1f}")
