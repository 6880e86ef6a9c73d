"""Asking the two simulators the same question, and comparing their answers."""

import random

import pytest

import fuseplan as fp
from fuseplan._core.dice import Dice
from fuseplan.reference import _legality as rules
from fuseplan.reference._steps import latency, working_set
from fuseplan.reference._subgraph import TiledAction


def rust(graph, schedule):
    return fp.evaluate(graph, schedule)


def reference(graph, schedule):
    return fp.reference.evaluate(graph, schedule)


on_both = pytest.mark.parametrize("evaluate", [rust, reference])


def verdict(evaluate, graph, schedule):
    """What a simulator says, in the form of a conformance line's `expect`."""
    try:
        report = evaluate(graph, schedule)
    except fp.ScheduleError as error:
        return {"error": error.code, "subgraph": error.subgraph}
    latencies = [sub.latency for sub in report.subgraphs]
    assert report.total_latency == close_to(sum(latencies))
    return {"latencies": latencies, "working_sets": [sub.working_set for sub in report.subgraphs]}


def close_to(value):
    return pytest.approx(value, rel=1e-9, abs=0)


def like(expected):
    """Equal to any verdict that differs from `expected` only by rounding."""
    if "latencies" in expected:
        return expected | {"latencies": close_to(expected["latencies"])}
    return expected


def reference_price(graph, action, resident):
    """The status, latency and working set of one subgraph whose ops and retention are legal."""
    sub = TiledAction(graph, action, resident)
    try:
        rules.check_granularity(sub)
        rules.check_prologue(sub)
        rules.check_traversal(sub)
        room = working_set(sub)
        rules.check_memory(room, graph.hardware.fast_memory_capacity)
    except rules.BrokenRule as rule:
        return fp.Status[rule.code.upper()], float("inf"), None
    return fp.Status.OK, latency(sub), room.total()


def with_residents(schedule):
    """Each action, with the tensors that are resident when it runs."""
    return list(zip(schedule, [(), *(a.tensors_to_retain for a in schedule)], strict=False))


def seeded_dice(seed):
    """Runs the strategies' generators without Hypothesis, which is several times as quick."""
    return Dice(random.Random(seed).randint)
