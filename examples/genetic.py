"""A genetic algorithm on `evaluate_partitions`: python examples/genetic.py [PROBLEM]"""

import sys
import time
from itertools import permutations
from pathlib import Path

import numpy as np

import fuseplan as fp


def evolve(graph, seconds=2.0, size=256, seed=0, evaluate=fp.evaluate_partitions):
    rng, rows, ops = np.random.default_rng(seed), np.arange(size), np.arange(graph.op_count)
    maker, readers = graph.tensor_producer, graph.tensor_consumers
    # A gene is mutated along a link: a tensor, and two ops that touch it.
    touching = {t: (*readers[t], *([maker[t]] if t in maker else [])) for t in readers}
    links = np.array([(t, *pair) for t in readers for pair in permutations(touching[t], 2)])
    home = np.array([maker.get(t, 0) for t in readers])
    labels, retain = np.tile(ops, (size, 1)), np.zeros((size, len(home)), bool)
    latency, end = np.full(size, np.inf), time.process_time() + seconds

    while (left := (end - time.process_time()) / seconds) > 0:
        # Each child takes a run of ops from the better of two other genomes.
        one, other = rng.integers(size, size=(2, size))
        mate = np.where(latency[one] < latency[other], one, other)
        start, stop = np.sort(rng.integers(len(ops) + 1, size=(2, size, 1)), axis=0)
        taken = (start <= ops) & (ops < stop) & (rng.random((size, 1)) < 0.1)
        child = np.where(taken, labels[mate], labels)
        bits = np.where(taken[:, home], retain[mate], retain)
        for chance in 1, 0.3:
            tensor, op, neighbour = links[rng.integers(len(links), size=size)].T
            kind = np.where(rng.random(size) < chance, rng.integers(4, size=size), -1)[:, None]
            label = np.where(kind == 2, -1 - op[:, None], child[rows, neighbour, None])
            moved = np.where(kind == 0, child == child[rows, op, None], ops == op[:, None])
            child = np.where(moved & (kind >= 0) & (kind < 3), label, child)
            bits[rows, tensor] ^= kind[:, 0] == 3
        result = evaluate(graph, child, bits)
        wins = result.latency <= latency * (1 + 0.002 * left * rng.exponential(size=size))
        labels[wins], retain[wins], latency[wins] = (
            result.labels[wins],
            result.retain[wins],
            result.latency[wins],
        )
    return fp.evaluate_partitions(graph, labels, retain).schedule(latency.argmin())
