"""An explanation's figures, against `evaluate`, the reference's steps and worked cases."""

import copy
import json
import math
import pickle
from collections import Counter

import pytest

import fuseplan as fp
from contest.explain.schedules import chain, grouped, legal_cases, pointwise_graph, unfused
from fuseplan.reference._schedule import legal_subgraphs
from fuseplan.reference._steps import job_cost, needs_of_steps, steps, working_set
from support import CONTEST_NUMBERS, contest_problem, fused_schedule, shared, two_matmuls

pytestmark = pytest.mark.invariants

CASES = 500


def played():
    for graph, schedule in legal_cases(CASES):
        explained = fp.explain(graph, schedule).subgraphs
        yield from zip(explained, legal_subgraphs(graph, schedule), strict=True)


def check_sums(graph, schedule):
    explanation, report = fp.explain(graph, schedule), fp.evaluate(graph, schedule)
    assert explanation.total_latency == report.total_latency
    for sub, cost in zip(explanation.subgraphs, report.subgraphs, strict=True):
        assert (sub.latency, sub.working_set) == (cost.latency, cost.working_set)
        assert sub.compute_bound_time + sub.memory_bound_time == pytest.approx(
            cost.latency, rel=1e-9
        )
        assert sum(tensor.working_set for tensor in sub.tensors) == cost.working_set
        for time in "latency", "compute_time", "memory_time":
            assert sum(getattr(op, time) for op in sub.ops) == pytest.approx(
                getattr(sub, time), rel=1e-9
            )
    moved = sum(explanation.traffic().values())
    assert moved / graph.hardware.slow_memory_bandwidth == pytest.approx(
        explanation.memory_time, rel=1e-9
    )
    native = math.prod(graph.hardware.native_granularity[:2])
    needed = sum(
        op.base_cost * graph.get_tensor(op.output_tensor_ids[0]).size / native
        for op in graph.operations
    )
    waste = explanation.padding_time + explanation.recomputed_time
    assert needed + waste == pytest.approx(explanation.compute_time, rel=1e-9)
    assert sum(layer.latency for layer in explanation.layers()) == pytest.approx(
        report.total_latency
    )


def test_the_parts_add_up_to_evaluate():
    for graph, schedule in legal_cases(CASES):
        check_sums(graph, schedule)


@pytest.mark.parametrize("number", sorted(set(CONTEST_NUMBERS) - {19, 22}))
def test_the_parts_add_up_on_the_contest(number):
    schedule = fp.Schedule.from_json_file(shared("contest", "winner", f"mlsys-2026-{number}.json"))
    check_sums(fp.Graph.from_json_file(contest_problem(number)), schedule)


def test_traffic_room_and_time_are_the_references():
    for sub, reference in played():
        all_steps = list(steps(reference))
        pieces = Counter(piece[0] for step in all_steps for piece in step.loaded + step.stored)
        moved = sum((step.moved() for step in all_steps), Counter())
        assert Counter({t.id: t.moved for t in sub.tensors}) == moved
        assert Counter({t.id: t.transfers for t in sub.tensors}) == pieces
        assert Counter({t.id: t.working_set for t in sub.tensors}) == working_set(reference)

        by_memory = [s for s in all_steps if s.memory_time > s.compute_time * (1 + 1e-12)]
        busy = sum(bool(s.memory_time or s.compute_time) for s in all_steps)
        assert (sub.steps, sub.memory_bound_steps) == (len(all_steps), len(by_memory))
        assert sub.compute_bound_steps == busy - len(by_memory)
        assert sub.memory_bound_time == pytest.approx(
            sum(s.memory_time for s in by_memory), rel=1e-9
        )
        assert sub.compute_time == pytest.approx(sum(s.compute_time for s in all_steps), rel=1e-9)


def test_jobs_and_ephemeral_slices_are_the_references():
    for sub, reference in played():
        counts, compute, previous = Counter(), Counter(), set()
        for tile in reference.tiles():
            for jobs, _ in needs_of_steps(reference, tile):
                for job in jobs - previous:
                    counts[job[0]] += 1
                    compute[job[0]] += job_cost(reference, job)
                previous = jobs
        first_slices = {
            job[:3]
            for jobs, _ in needs_of_steps(reference, (0, 0))
            for job in jobs
            if job[1].number == job[2].number == 0
        }
        tensors = {tensor.id: tensor for tensor in sub.tensors}
        accumulating = {op.id for op in reference.tile_ops((0, 0))} & reference.depth.keys()
        for op in sub.ops:
            assert sum(job.count for job in op.jobs) == counts[op.id]
            assert op.compute_time == pytest.approx(compute[op.id], rel=1e-9)
            size = sum(r.length * c.length for id, r, c in first_slices if id == op.id)
            if sub.steps_per_tile > 1 and op.id in accumulating:
                size -= min(sub.config.h, tensors[op.outputs[0]].shape[0]) * min(
                    sub.config.w, tensors[op.outputs[0]].shape[1]
                )
            for id in op.outputs:
                is_free = id not in reference.sinks | reference.retained
                assert tensors[id].ephemeral_size == size * is_free


def test_the_worked_case():
    graph = fp.Graph.from_json(two_matmuls())
    [sub] = fp.explain(graph, fp.Schedule.from_json(fused_schedule())).subgraphs
    assert (sub.compute_time, sub.memory_time) == pytest.approx((4000, 6553.6))
    assert (sub.bound, sub.bound_share, sub.ephemeral_size) == ("memory", 0.5, 4096)
    found = {
        t.name: (t.role.value, t.slices[0].shape, t.slices[0].loops, t.transfers, t.working_set)
        for t in sub.tensors
    }
    assert found == {
        "T0": ("boundary_input", (128, 128), (), 1, 16384),
        "T1": ("boundary_input", (128, 32), ("k",), 4, 4096),
        "T2": ("boundary_input", (32, 128), ("k",), 4, 4096),
        "T3": ("ephemeral", (128, 32), ("k",), 0, 0),
        "T4": ("boundary_output", (128, 128), (), 1, 16384),
    }


def test_narrow_tiles_are_padding_and_a_second_run_is_recomputed():
    graph = pointwise_graph([[0], [1], [1]])
    first, second = fp.explain(graph, grouped([0, 1], [0, 2], config=(64, 64, 1))).subgraphs
    assert (first.compute_time, first.padding_time, first.recomputed_time) == (800, 600, 0)
    assert [(op.padding_time, op.recomputed_time) for op in second.ops] == [(300, 100), (300, 0)]


def test_an_operand_that_is_made_again_for_each_column_is_recomputed():
    graph = fp.Graph.from_json(two_matmuls(widths=[128, 128, 384, 128, 384]))
    [sub] = fp.explain(graph, grouped([0, 1], config=(128, 128, 32))).subgraphs
    assert [(op.padding_time, op.recomputed_time) for op in sub.ops] == [(0, 4000), (0, 0)]


def test_layers_share_compute_bound_time_by_compute_and_the_rest_by_traffic():
    labels = {"op_layers": ["a/x", "a/y", None], "base_costs": [3000, 1000, 0]}
    explanation = fp.explain(chain(3, **labels), grouped([0, 1, 2]))
    assert [(x.name, x.latency) for x in explanation.layers()] == [
        ("a/x", 3000),
        ("a/y", 1000),
        (None, 0),
    ]
    assert [(x.name, x.op_count, x.latency) for x in explanation.layers(depth=1)] == [
        ("a", 2, 4000),
        (None, 1, 0),
    ]
    explanation = fp.explain(chain(3, **labels | {"base_costs": [3, 1, 0]}), grouped([0, 1, 2]))
    assert [layer.latency for layer in explanation.layers()] == [1024, 0, 1024]
    with pytest.raises(fp.FuseplanError, match="at least 1"):
        explanation.layers(depth=0)


def test_counts_are_exact_past_64_bits():
    side = 2**24
    graph = fp.Graph.from_json(two_matmuls(widths=[side] * 5, heights=[side] * 5))
    sub = fp.explain(graph, unfused(graph, (1, 1, 1))).subgraphs[0]
    assert sub.steps == sub.tensors[0].transfers == sub.tensors[0].moved == side**3


def test_an_illegal_schedule_raises_as_in_evaluate():
    graph = fp.Graph.from_json(two_matmuls())
    with pytest.raises(fp.ScheduleError) as caught:
        fp.explain(graph, grouped([0, 1], config=(128, 128, 128)))
    assert (caught.value.code, caught.value.subgraph) == ("out_of_memory", 0)
    with pytest.raises(TypeError, match="expected a Graph"):
        fp.explain(two_matmuls(), [])


def test_results_pickle_copy_and_have_short_reprs():
    graph = chain(300, op_names=["n" * 500] * 300)
    explanation = fp.explain(graph, unfused(graph))
    sub = explanation.subgraphs[0]
    verdict = fp.why_not_fused(graph, unfused(graph), 0, 299)
    comparison = fp.compare(graph, unfused(graph), grouped(range(300)))
    values = [
        explanation,
        sub,
        sub.ops[0],
        sub.ops[0].jobs[0],
        sub.tensors[0],
        *explanation.layers(),
    ]
    for value in [*values, verdict, verdict.attempts[0], comparison, comparison.regions[0]]:
        assert getattr(fp, type(value).__name__) is type(value)
        assert pickle.loads(pickle.dumps(value)) == copy.deepcopy(value) == value
        assert len(repr(value)) < 250
    for value in explanation, verdict, comparison:
        assert json.loads(json.dumps(value.to_json(), allow_nan=False)) == value.to_json()
