"""Properties of the Rust simulator on generated cases, chiefly that it equals the reference."""

import math
from dataclasses import fields, replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fuseplan as fp
from contest.simulators import (
    close_to,
    like,
    reference,
    reference_price,
    rust,
    seeded_dice,
    verdict,
    with_residents,
)
from fuseplan.reference._subgraph import TiledAction, derive
from fuseplan.testing import cases, graphs
from fuseplan.testing._cases import random_case, random_schedule
from fuseplan.testing._graphs import renumbered

pytestmark = pytest.mark.invariants

fewer = settings(max_examples=settings().max_examples // 2)
seeds = st.integers(0, 2**32)


@fewer
@given(graphs(max_ops=10))
def test_the_derived_graph_is_the_references(graph):
    derived = derive(graph)
    for field in fields(derived):
        assert getattr(graph, field.name) == getattr(derived, field.name), field.name


@given(cases())
def test_the_verdict_is_the_references(case):
    assert verdict(rust, *case) == like(verdict(reference, *case))


@pytest.mark.parametrize(("max_ops", "max_extent"), [(4, 20), (6, 9), (10, 5)])
def test_the_verdict_is_the_references_in_bulk(max_ops, max_extent):
    count, legal = 4 * settings().max_examples, 0
    for seed in range(count):
        case = random_case(seeded_dice(seed), max_ops, max_extent, faults=True)
        expected = verdict(reference, *case)
        assert verdict(rust, *case) == like(expected), f"seed {seed}"
        legal += "error" not in expected
    assert legal > count / 2


@fewer
@given(cases(legal_only=True), st.sampled_from(fp.Traversal))
def test_a_named_order_equals_its_list(case, traversal):
    graph, schedule = case
    named = fp.Schedule(replace(action, traversal_order=traversal) for action in schedule)
    listed = []
    for action in named:
        sub = TiledAction(graph, action)
        _, columns = sub.grid()
        listed.append(replace(action, traversal_order=[i * columns + j for i, j in sub.tiles()]))
    assert verdict(rust, graph, named) == like(verdict(rust, graph, listed))

    written = named.to_json(graph)["traversal_orders"]
    for action, order in zip(listed, written, strict=True):
        assert (order or sorted(action.traversal_order)) == list(action.traversal_order)


@fewer
@given(cases(), seeds)
def test_a_batch_of_schedules_equals_each_alone(case, seed):
    graph, first = case
    dice = seeded_dice(seed)
    schedules = [first, *(random_schedule(dice, graph, faults=True) for _ in range(5))]
    expected = [outcome(lambda s=s: fp.evaluate(graph, s).total_latency) for s in schedules]
    for form in schedules, fp.pack(schedules):
        batch = fp.evaluate_batch(graph, form)
        assert list(zip(batch.status, batch.latency, strict=True)) == expected


def outcome(price):
    try:
        return fp.Status.OK, price()
    except fp.ScheduleError as error:
        return fp.Status[error.code.upper()], math.inf


@fewer
@given(cases(max_extent=8, legal_only=True), st.sampled_from(fp.Traversal), seeds)
def test_a_batch_of_configs_equals_each_alone_and_the_reference(case, traversal, seed):
    graph, schedule = case
    rng = np.random.default_rng(seed)
    for action, resident in with_residents(schedule)[:2]:
        sub = graph.subgraph(
            action.operation_ids, resident=resident, retain=action.tensors_to_retain
        )
        # Around a legal config, so that rows fall on both sides of each limit.
        legal = action.config.w, action.config.h, action.config.k
        configs = legal + rng.integers(-2, 2, size=(19, 3))
        batch = sub.evaluate_configs(configs, traversal=traversal)
        for row, sizes in enumerate(configs):
            config = fp.Config(*sizes)
            priced = batch.status[row], batch.latency[row]
            assert priced == outcome(lambda s=sub, c=config: s.evaluate(c, traversal).latency)

            varied = replace(action, config=config, traversal_order=traversal)
            status, latency, room = reference_price(graph, varied, resident)
            assert priced == (status, close_to(latency))
            if status is fp.Status.OK:
                assert batch.working_set[row] == sub.evaluate(config).working_set == room


@fewer
@given(cases(), seeds)
def test_renumbering_changes_nothing(case, seed):
    graph, schedule = case
    dice = seeded_dice(seed)
    op_ids, tensor_ids = (dice.shuffled(range(n)) for n in (graph.op_count, graph.tensor_count))

    def mapped(ids, new_ids):
        return dice.shuffled(new_ids[old] if 0 <= old < len(new_ids) else old for old in ids)

    new_schedule = [
        replace(
            action,
            operation_ids=mapped(action.operation_ids, op_ids),
            tensors_to_retain=mapped(action.tensors_to_retain, tensor_ids),
        )
        for action in schedule
    ]
    new_graph = renumbered(graph, op_ids, tensor_ids)
    for evaluate in rust, reference:
        assert verdict(evaluate, new_graph, new_schedule) == like(verdict(evaluate, *case))


@given(cases(legal_only=True))
def test_no_legal_schedule_beats_the_simple_bound(case):
    graph, schedule = case
    native_w, native_h, *_ = graph.hardware.native_granularity
    compute = 0
    for op in graph.operations:
        output = graph.get_tensor(op.output_tensor_ids[0])
        tiles = math.ceil(output.height / native_h) * math.ceil(output.width / native_w)
        compute += op.base_cost * tiles
    ends = graph.graph_input_tensor_ids | graph.graph_output_tensor_ids
    memory = sum(graph.get_tensor(t).size for t in ends) / graph.hardware.slow_memory_bandwidth
    assert fp.evaluate(graph, schedule).total_latency >= max(compute, memory) * (1 - 1e-9)
