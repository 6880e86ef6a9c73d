"""Graphs and schedules that the tests of `explain` share."""

import contextlib
import random
from functools import cache

import fuseplan as fp
from fuseplan._core.dice import Dice
from fuseplan.reference._schedule import legal_subgraphs
from fuseplan.testing._cases import random_case

MOST_STEPS = 200


def legal_cases(count):
    """Seeded random graphs, each with a legal schedule that the reference plays quickly."""
    return map(legal_case, range(count))


@cache
def legal_case(seed):
    dice = Dice(random.Random(seed).randint)
    while True:
        graph, schedule = random_case(dice, max_ops=6, max_extent=12, faults=False)
        with contextlib.suppress(fp.FuseplanError):
            legal_subgraphs(graph, schedule, max_steps=MOST_STEPS)
            return graph, schedule


def pointwise_graph(inputs, *, size=128, capacity=10**6, cost=100, **extra):
    """Op `n` reads `inputs[n]` and makes tensor `n + 1`. All tensors are square."""
    count = len(inputs)
    return fp.Graph.from_json(
        {
            "widths": [size] * (count + 1),
            "heights": [size] * (count + 1),
            "inputs": inputs,
            "outputs": [[op + 1] for op in range(count)],
            "base_costs": [cost] * count,
            "op_types": ["Pointwise"] * count,
            "fast_memory_capacity": capacity,
            "slow_memory_bandwidth": 16,
            "native_granularity": [128, 128],
        }
        | extra
    )


def chain(count, **options):
    return pointwise_graph([[op] for op in range(count)], **options)


def grouped(*groups, config=(128, 128, 1)):
    return fp.Schedule(fp.Action(ops, config) for ops in groups)


def unfused(graph, config=(128, 128, 1)):
    return grouped(*([op] for op in graph.topological_order), config=config)
