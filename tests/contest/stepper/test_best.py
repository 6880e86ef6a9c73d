"""`apply_best` and `peek_best`, and the room that a subgraph says it needs."""

import itertools
import re
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import fuseplan as fp
from fuseplan.testing import cases
from support import two_matmuls


def with_capacity(graph, capacity):
    return graph.with_hardware(replace(graph.hardware, fast_memory_capacity=capacity))


def least_room_by_brute_force(subgraph):
    sizes = range(1, max(subgraph.graph.hardware.native_granularity) + 1)
    batch = subgraph.evaluate_configs(itertools.product(sizes, repeat=3))
    is_admitted = (batch.status == fp.Status.OK) | (batch.status == fp.Status.OUT_OF_MEMORY)
    return min(batch.working_set[is_admitted], default=None)


@pytest.mark.invariants
@given(cases(max_ops=5, max_extent=6, legal_only=True), st.integers(1, 60), st.data())
def test_any_ops_get_their_best_config_or_the_room_that_they_need(case, capacity, data):
    graph, actions = case
    for action in actions:
        subgraph = with_capacity(graph, capacity).subgraph(
            action.operation_ids,
            data.draw(st.sets(st.integers(0, graph.tensor_count - 1), max_size=2)),
            action.tensors_to_retain,
        )
        assert subgraph.least_capacity == least_room_by_brute_force(subgraph)
        assert (subgraph.best() is None) == (subgraph.least_capacity > capacity)

    builder = fp.ScheduleBuilder(with_capacity(graph, capacity))
    for index, action in enumerate(actions):
        ops, retain = action.operation_ids, action.tensors_to_retain
        subgraph = builder.graph.subgraph(ops, builder.state.tensors_in_fast_memory, retain)
        if (best := subgraph.best()) is None:
            with pytest.raises(fp.ScheduleError) as raised:
                builder.apply_best(ops, retain)
            assert (raised.value.code, raised.value.subgraph) == ("out_of_memory", index)
            assert f"needs {subgraph.least_capacity:,} of {capacity}:" in str(raised.value)
            assert builder.step_count == index
            return
        peeked = builder.peek_best(ops, retain)
        assert builder.apply_best(ops, retain) == peeked
        assert (peeked.action, peeked.latency) == (best.action, best.latency)
    report = fp.reference.evaluate(builder.graph, builder.schedule)
    assert report.total_latency == pytest.approx(builder.total_latency, rel=1e-9)


def test_the_least_capacity_is_just_enough():
    graph = fp.Graph.from_json(two_matmuls(fast_memory_capacity=1000))
    assert graph.subgraph([0], retain=[3]).least_capacity == 16_386
    message = "no config fits; the tightest, [1, 1, 1], needs 16,386 of 1,000: T3 16,384 + T0 1"
    with pytest.raises(fp.ScheduleError, match=re.escape(message)):
        fp.ScheduleBuilder(graph).peek_best({0}, retain=[3])
    assert with_capacity(graph, 16_385).subgraph([0], retain=[3]).best() is None
    assert fp.ScheduleBuilder(with_capacity(graph, 16_386)).apply_best([0], [3]).latency > 0


def test_no_capacity_mends_the_prologue_rule():
    problem = two_matmuls(
        inputs=[[0], [3, 2]], op_types=["Pointwise", "MatMul"], native_granularity=[32, 32]
    )
    graph = fp.Graph.from_json(problem)
    assert graph.subgraph([0, 1]).least_capacity is None
    with pytest.raises(fp.ScheduleError, match=r"largest, \[32, 32, 32\].*depth of 128") as raised:
        fp.ScheduleBuilder(graph).apply_best([0, 1])
    assert raised.value.code == "prologue"


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        (([],), "bad_ops"),
        (([0, 0],), "bad_ops"),
        (([2**70],), "bad_ops"),
        (([1],), "input_unavailable"),
        (([0], [0]), "bad_retain"),
        (([0], [-1]), "bad_retain"),
        ((0,), "malformed"),
        (([0], [0.5]), "malformed"),
    ],
)
def test_bad_ops_change_nothing(arguments, code):
    builder = fp.ScheduleBuilder(fp.Graph.from_json(two_matmuls()))
    with pytest.raises(fp.ScheduleError) as raised:
        builder.apply_best(*arguments)
    assert (raised.value.code, builder.step_count) == (code, 0)
