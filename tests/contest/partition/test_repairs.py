"""Any genome gives a schedule that the reference accepts, and only what is broken is repaired."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fuseplan as fp
from fuseplan import generate, testing
from support import CONTEST_NUMBERS, contest_problem

pytestmark = pytest.mark.invariants


def pieces(labels):
    return {frozenset(np.flatnonzero(labels == label).tolist()) for label in labels}


def retained(schedule):
    return {tensor for action in schedule for tensor in action.tensors_to_retain}


def population(graph, seed, count):
    """From nearly unfused to nearly all fused, with few retain bits and with many."""
    rng, ops = np.random.default_rng(seed), graph.op_count
    scattered = rng.integers(rng.integers(1, 2 * ops + 1, (count, 1)), size=(count, ops))
    runs = (rng.random((count, ops)) < rng.random((count, 1))).cumsum(axis=1)
    labels = np.where(rng.random((count, 1)) < 0.5, scattered, runs)
    return labels, rng.random((count, graph.tensor_count)) < rng.random((count, 1)) ** 2


def fits_unfused(graph):
    return all(graph.subgraph([op]).best() for op in range(graph.op_count))


def check_population(graph, labels, retain, evaluate):
    result = fp.evaluate_partitions(graph, labels, retain)
    assert fp.evaluate_partitions(graph, result.labels, result.retain) == result
    assert not (result.retain & ~retain).any()
    for row, latency in enumerate(result.latency):
        assert all(len(set(labels[row, list(piece)])) == 1 for piece in pieces(result.labels[row]))
        if math.isinf(latency):
            assert not fits_unfused(graph)
            with pytest.raises(fp.ScheduleError, match=r"out_of_memory.* alone, where it needs"):
                result.schedule(row)
            continue
        schedule = result.schedule(row)
        assert fp.evaluate(graph, schedule).total_latency == latency
        assert evaluate(graph, schedule).total_latency == pytest.approx(latency, rel=1e-9)
        assert retained(schedule) == set(np.flatnonzero(result.retain[row]))
        ran, own_ops = set(), set()
        for action in schedule:
            own_ops.add(frozenset(action.operation_ids) - ran)
            ran.update(action.operation_ids)
        assert own_ops == pieces(result.labels[row])


@given(testing.graphs(max_ops=9, max_extent=8), st.integers(0, 2**32))
def test_the_reference_accepts_every_schedule_at_its_price(graph, seed):
    check_population(graph, *population(graph, seed, 8), fp.reference.evaluate)


@pytest.mark.parametrize("family", generate.FAMILIES)
def test_genomes_of_generated_graphs_are_all_legal(family):
    graph = generate.graph(family, ops=30, seed=1)
    check_population(graph, *population(graph, 0, 20), fp.evaluate)


def at_best(graph, groups, bits):
    """The latency of the groups in this order as they stand, or None if they are not legal."""
    actions, resident = [], []
    try:
        for ops in groups:
            retain = [t for t in bits if graph.tensor_producer[t] in ops]
            if (best := graph.subgraph(ops, resident, retain).best()) is None:
                return None
            actions.append(best.action)
            resident = retain
        return fp.reference.evaluate(graph, actions).total_latency
    except fp.ScheduleError:
        return None


@pytest.mark.slow
@settings(max_examples=300)
@given(testing.graphs(max_ops=5, max_extent=6), st.integers(0, 2**32))
def test_a_genome_that_is_legal_in_any_order_is_left_alone(graph, seed):
    labels, retain = population(graph, seed, 4)
    for row, tensor in np.argwhere(retain):
        maker = graph.tensor_producer.get(tensor)
        readers = list(graph.tensor_consumers[tensor])
        retain[row, tensor] = maker is not None and any(labels[row, readers] != labels[row, maker])
    result = fp.evaluate_partitions(graph, labels, retain)
    for row in range(len(labels)):
        bits = np.flatnonzero(retain[row]).tolist()
        orders = itertools.permutations(pieces(labels[row]))
        legal = (at_best(graph, order, bits) for order in orders)
        if (latency := next((found for found in legal if found is not None), None)) is not None:
            assert result.latency[row] == pytest.approx(latency, rel=1e-9)
            assert (result.labels[row] == labels[row]).all()
            assert (result.retain[row] == retain[row]).all()


@pytest.mark.parametrize("number", CONTEST_NUMBERS)
def test_a_solved_schedule_is_a_genome(number):
    graph = fp.Graph.from_json_file(contest_problem(number))
    solution = fp.solve(graph, iterations=2000, threads=1)
    labels, retain = np.full(graph.op_count, -1), np.zeros(graph.tensor_count, bool)
    for label, action in reversed(list(enumerate(solution.schedule))):
        labels[list(action.operation_ids)] = label
    retain[list(retained(solution.schedule))] = True
    result = fp.evaluate_partitions(graph, [labels], [retain])
    assert math.isfinite(result.latency[0])
    if sum(len(action.operation_ids) for action in solution.schedule) == graph.op_count:
        assert (result.labels[0] == labels).all()
        assert result.latency[0] <= solution.latency * (1 + 1e-9)


def test_nothing_depends_on_the_labels_names_the_threads_or_what_is_cached():
    graph = generate.graph("transformer", ops=20, seed=3)
    labels, retain = (np.tile(rows, (40, 1)) for rows in population(graph, 1, 50))
    first = fp.evaluate_partitions(graph, labels, retain, threads=3)
    assert fp.evaluate_partitions(graph, labels, retain, threads=1) == first
    fresh = graph.with_hardware(graph.hardware)
    renamed = fp.evaluate_partitions(fresh, 2**62 - 7**20 * labels[::-1], retain[::-1], threads=1)
    assert (renamed.latency[::-1] == first.latency).all()
    assert all(renamed.schedule(-1 - row) == first.schedule(row) for row in range(50))
