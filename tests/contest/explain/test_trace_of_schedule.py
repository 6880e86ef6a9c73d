"""The timeline and the trace made of it."""

import json
from itertools import pairwise

import pytest

import fuseplan as fp
from contest.explain.schedules import chain, legal_cases, unfused
from fuseplan._native import schedule_spans
from fuseplan.reference._schedule import legal_subgraphs
from fuseplan.reference._steps import steps
from support import fused_schedule, two_matmuls

pytestmark = pytest.mark.invariants


def tracks(trace):
    events = trace["traceEvents"]
    names = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
    return {
        name: [e for e in events if e["ph"] == "X" and e["tid"] == id] for id, name in names.items()
    }


def check(explanation, trace):
    total = explanation.total_latency
    ends = [e["ts"] + e.get("dur", 0) for e in trace["traceEvents"] if "ts" in e]
    last = tracks(trace)["subgraphs"][-1]
    assert max(ends) == pytest.approx(total, rel=1e-14)
    assert last["ts"] + last["dur"] == pytest.approx(total, rel=1e-14)
    times = [total, explanation.compute_time, explanation.memory_time]
    for events, time in zip(tracks(trace).values(), times, strict=True):
        assert all(a["ts"] + a["dur"] <= b["ts"] for a, b in pairwise(events))
        assert sum(e["dur"] for e in events) == pytest.approx(
            time, rel=1e-9, abs=0.001 * len(events)
        )


@pytest.mark.parametrize("most", [1, 7, 30, 10**6])
def test_spans_hold_the_references_steps_in_order(most):
    for graph, schedule in legal_cases(250):
        found = schedule_spans(graph._native, schedule.actions, most)
        assert sum(map(len, found)) <= most + len(schedule)
        for spans, sub in zip(found, legal_subgraphs(graph, schedule), strict=True):
            places = {tile: place for place, tile in enumerate(sub.tiles())}
            left = list(steps(sub))[::-1]
            for *times, tiles, first_tile, numbers in spans:
                assert left[-1].tile == first_tile
                held = []
                while (
                    left
                    and places[left[-1].tile] in range(*tiles)
                    and (not numbers or left[-1].number in range(*numbers))
                ):
                    held.append(left.pop())
                expected = [
                    (max(s.compute_time, s.memory_time), s.compute_time, s.memory_time)
                    for s in held
                ]
                assert times == pytest.approx(
                    [sum(column) for column in zip(*expected, strict=True)], rel=1e-9
                )
            assert not left


def test_the_worked_case_step_by_step():
    graph = fp.Graph.from_json(two_matmuls(op_names=["up", "down"]))
    trace = fp.explain(graph, fp.Schedule.from_json(fused_schedule())).to_trace()
    subgraphs, compute, transfer = tracks(trace).values()
    assert [event["name"] for event in subgraphs] == ["0: up, down"]
    assert [event["ts"] for event in compute] == pytest.approx([0, 2457.6, 3457.6, 4457.6])
    assert [event["dur"] for event in transfer] == pytest.approx([2457.6, 819.2, 819.2, 2457.6])
    memory = [e for e in trace["traceEvents"] if e["name"] == "fast memory"]
    assert [(e["ph"], e["args"]["elements"]) for e in memory] == [("C", 40960), ("C", 0)]


def test_tracks_add_up_and_end_at_the_total_latency():
    for graph, schedule in legal_cases(250):
        explanation = fp.explain(graph, schedule)
        check(explanation, explanation.to_trace())


def huge_matmuls():
    graph = fp.Graph.from_json(two_matmuls(widths=[2**20] * 5, heights=[2**20] * 5))
    return graph, unfused(graph, (100, 100, 7))


def long_chain(count):
    names = ["\N{GRINNING FACE}" * 99] * (2 * count)
    graph = chain(2 * count, size=1000, cost=1000 / 3, op_names=names)
    return graph, [fp.Action([2 * at, 2 * at + 1], (43, 43, 1)) for at in range(count)]


@pytest.mark.parametrize("case", [huge_matmuls, lambda: long_chain(2000), lambda: long_chain(7000)])
def test_millions_of_steps_stay_under_5_mb(case, tmp_path):
    explanation = fp.explain(*case())
    assert sum(subgraph.steps for subgraph in explanation.subgraphs) > 10**6
    explanation.write_trace(path := tmp_path / "trace.json")
    assert path.stat().st_size < 5_000_000
    check(explanation, json.loads(path.read_text()))
