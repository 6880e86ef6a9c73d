"""What the editor promises in particular cases. Unless a test says otherwise, ids are op ids."""

import copy
import math
import os
import pickle
import random
import runpy
import sys

import numpy as np
import pytest

import fuseplan as fp
from contest.test_interrupts import CONFIG, staircase, stopped_by_third_signal
from support import EXAMPLES, two_matmuls

pytestmark = pytest.mark.invariants

EXAMPLE = EXAMPLES / "local_search.py"
CHAIN = [[0], [1], [2], [3]]
DIAMOND = [[0], [1], [1], [2, 3]]


def editor_of(inputs, capacity=1000, costs=None, **options):
    """Pointwise ops on 4×4 tensors, each alone. Op n makes T(n + 1), and T0 is the input."""
    operations = [
        fp.Operation(op, "Pointwise", reads, [op + 1], costs[op] if costs else 1)
        for op, reads in enumerate(inputs)
    ]
    tensors = [fp.Tensor(tensor, 4, 4) for tensor in range(len(inputs) + 1)]
    graph = fp.Graph(tensors, operations, fp.HardwareSpec(capacity, 1, (4, 4)))
    start = [fp.Action([op], (1, 1, 1)) for op in range(len(inputs))]
    return fp.ScheduleEditor(graph, start, **options)


def groups(editor):
    """Each subgraph's ops, once the evaluator has agreed with the total."""
    report = fp.evaluate(editor.graph, editor.schedule)
    assert editor.total_latency == math.fsum(subgraph.latency for subgraph in report.subgraphs)
    return [list(editor.ops(subgraph)) for subgraph in editor.order]


def test_a_lost_tensor_is_refused_recomputed_or_retained():
    editor = editor_of(DIAMOND)
    assert editor.merge(0, 1) is None
    assert str(editor.refusal) == (
        "input_unavailable: ops [2] would load T1, which no subgraph would store"
    )
    editor.merge(0, 1, lost="recompute")
    assert (groups(editor), editor.refusal) == ([[0, 1], [0, 2], [3]], None)
    editor.move(0, 0, source=2, lost="retain")
    assert (groups(editor), editor.retained(0)) == ([[0, 1], [2], [3]], (1,))


def test_a_merge_of_several_needs_no_legal_steps_between():
    editor = editor_of(DIAMOND)
    editor.merge(1, 0, 2)
    assert (groups(editor), editor.order) == ([[0, 1, 2], [3]], (1, 3))


def test_a_distant_merge_pulls_ahead_only_what_it_must():
    # Op 1 reads op 0, op 4 reads op 3, and op 2 has no part in it.
    editor = editor_of([[0], [1], [0], [0], [0, 4]])
    editor.merge(0, 4)
    assert groups(editor) == [[3], [0, 4], [1], [2]]


def test_a_merge_around_a_third_subgraph_is_refused():
    editor = editor_of([[0], [1], [0, 2]])
    assert editor.merge(0, 2, lost="recompute") is None
    assert editor.refusal.detail == "ops [1] and ops [0, 2] would each have to run first"


@pytest.mark.parametrize(("readers", "code"), [(33, None), (60, "too_far")])
def test_repairs_are_bounded(readers, code):
    editor = editor_of([[0]] + [[1]] * readers)
    editor.merge(0, 1, lost="recompute")
    assert (editor.refusal and editor.refusal.code) == code
    assert len(editor.subgraphs_of(0)) == (1 if code else readers) <= len(groups(editor))


def test_a_split_makes_a_subgraph_of_each_piece_however_many():
    editor = editor_of([[op] for op in range(200)])
    editor.merge(*range(200))
    editor.split(0, range(0, 200, 2))
    assert groups(editor) == [[op] for op in range(200)]
    assert editor.subgraph_of(1) == 0


def test_a_retention_follows_its_ops_and_ends_when_they_part():
    editor = editor_of([*CHAIN, [0]])
    editor.retain(1, 2)
    editor.merge(0, 1)
    editor.merge(3, 2)
    assert (editor.order, editor.retained(0)) == ((0, 3, 4), (2,))
    editor.split(3, [3])
    assert editor.retained(0) == (2,)
    assert editor.reorder(4, after=0) > 0
    assert (groups(editor), editor.retained(0)) == ([[0, 1], [4], [2], [3]], ())


def test_an_edit_changes_no_config_but_its_own_and_its_neighbours():
    graph = editor_of(CHAIN).graph
    start = [fp.Action([op], (2, 2, 1), (), [3, 0, 2, 1]) for op in range(4)]
    editor = fp.ScheduleEditor(graph, start)
    editor.retain(1, 2)
    assert [now == was for now, was in zip(editor.schedule, start, strict=True)] == [1, 0, 0, 1]
    editor.undo()
    assert list(editor.schedule) == start


@pytest.mark.parametrize(
    ("edit", "arguments", "message"),
    [
        ("merge", (1, 1), "no_change: a merge takes two different subgraphs"),
        ("merge", (0, 3), "disconnected: no chain of shared tensors would link op 0 and op 3"),
        ("split", (0, []), "no_change: a split leaves some ops on each side"),
        ("reorder", (1, None), "input_unavailable: ops [1] would load T1 before it is stored"),
        ("retain", (0, 2), "bad_retain: no op of subgraph 0 produces T2"),
        ("retain", (3, 4), "unread: T4 is not an input of a subgraph directly after subgraph 3"),
        ("retain", (0, 1), "would need at least 17 of 16, with what is resident and retained"),
        ("release", (0, 1), "no_change: the subgraph does not retain that tensor"),
    ],
)
def test_a_refusal_says_why(edit, arguments, message):
    editor = editor_of(CHAIN, capacity=16)
    assert getattr(editor, edit)(*arguments) is None
    assert str(editor.refusal).endswith(message)
    assert editor.undo_depth == 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda e: e.merge(0, 4), "there is no subgraph 4; editor.subgraphs has the ids"),
        (lambda e: (e.merge(0, 1), e.ops(1)), "there is no subgraph 1"),
        (lambda e: e.latency(-1), "there is no subgraph -1"),
        (lambda e: e.next(10**5000), "there is no subgraph"),
        (lambda e: e.merge(3, e.next(3)), "subgraph is null; it must be a whole number"),
        (lambda e: e.move(0, True), "target is the boolean true"),
        (lambda e: e.reorder(0, 1.5), "after is 1.5"),
        (lambda e: e.move(4, 0), "there is no op 4; the graph has 4, numbered from 0"),
        (lambda e: e.move(1, 0, source=2), "op 1 is not in subgraph 2"),
        (lambda e: e.split(0, [1]), "op 1 is not in subgraph 0"),
        (lambda e: e.split(0, 0), "ops is 0; it must be a list"),
        (lambda e: e.retain(0, 5), "there is no tensor 5; the graph has 5"),
        (lambda e: e.merge(0, 1, lost="store"), "it must be one of refuse, recompute, retain"),
        (lambda e: e.consumers(0, 0), "nearest is 0; it must be at least 1"),
        (lambda e: e.undo(), "there is no edit to undo"),
        (lambda e: fp.ScheduleEditor(e.graph, max_undo=-1), "max_undo is -1"),
        (lambda e: fp.ScheduleEditor(e.graph, e.schedule[1:]), "input_unavailable in subgraph 0"),
        (lambda e: fp.ScheduleEditor(e.graph, []), "4 ops never run"),
    ],
)
def test_bad_input_is_an_error(call, message):
    with pytest.raises(fp.FuseplanError, match=message):
        call(editor_of(CHAIN))


def test_the_default_start_must_fit():
    with pytest.raises(fp.NoScheduleError):
        fp.ScheduleEditor(fp.Graph.from_json(two_matmuls(fast_memory_capacity=1)))


def test_numpy_numbers_will_do():
    editor = editor_of(CHAIN)
    editor.merge(*np.arange(3))
    editor.split(np.float64(0), np.array([2]))
    assert groups(editor) == [[0, 1], [2], [3]]


def test_the_history_is_bounded():
    editor = editor_of(CHAIN, max_undo=2)
    for other in 1, 2, 3:
        editor.merge(0, other)
    with pytest.raises(fp.FuseplanError, match="over max_undo edits"):
        editor.rollback()
    assert editor.undo_depth == 2
    editor.undo()
    editor.commit()
    editor.split(0, [0])
    editor.rollback()
    assert (groups(editor), editor.undo_depth, editor.rollback()) == ([[0, 1, 2], [3]], 0, 0)


def test_a_huge_latency_that_comes_and_goes_leaves_no_trace():
    editor = editor_of(DIAMOND, costs=[1e30, 0.1, 0.1, 0.1])
    editor.merge(0, 1, lost="recompute")
    groups(editor)
    before = editor.latency(3)
    assert editor.reorder(2, None) == 0
    editor.undo()
    editor.undo()
    assert editor.merge(2, 3) == editor.latency(2) - before - 32 < 0
    groups(editor)


def test_a_tensor_with_many_readers_that_crowd_into_one_place():
    editor, rng, order = editor_of([[0]] + [[1]] * 700), random.Random(0), list(range(701))
    for _ in range(3000):
        order.insert(1, order.pop(rng.randrange(2, len(order))))
        assert editor.reorder(order[1], after=0) == 0
    assert editor.order == (0, *editor.consumers(0)) == tuple(order)
    assert editor.consumers(0, 3) == tuple(order[1:4])
    assert editor.siblings(order[300], 2) == (*order[298:300], *order[301:303])
    assert editor.reorder(0, after=order[1]) is None


def test_only_an_exact_editor_searches_a_hard_subgraph_to_the_end():
    rng, count = random.Random(0), 24
    sinks = [fp.Tensor(op + 1, rng.randint(100, 900), rng.randint(100, 900)) for op in range(count)]
    ops = [fp.Operation(op, "Pointwise", [0], [op + 1], rng.randint(1, 9)) for op in range(count)]
    graph = fp.Graph([fp.Tensor(0, 1, 1), *sinks], ops, fp.HardwareSpec(5000, 100, (128, 128)))
    exact = fp.ScheduleEditor(graph)
    quick = pickle.loads(pickle.dumps(fp.ScheduleEditor(graph, exact=False)))
    for editor in exact, quick:
        editor.merge(*range(count))
        assert len(groups(editor)) == 1
    assert exact.total_latency == graph.subgraph(range(count)).best().latency < quick.total_latency


@pytest.mark.skipif(os.name != "posix", reason="needs interval timers")
def test_an_interrupted_edit_changes_nothing():
    graph, fused = staircase(1500, depths=True)
    start = fp.Schedule(fp.Action([op], CONFIG) for op in fused.operation_ids)
    editor = fp.ScheduleEditor(graph, start)
    assert stopped_by_third_signal(editor.merge, *editor.order)
    assert (editor.schedule, editor.undo_depth) == (start, 0)
    assert editor.merge(0, 1) < 0
    assert len(groups(editor)) == len(start) - 1


def test_the_ids_are_a_live_sequence():
    editor = editor_of(CHAIN)
    ids = editor.subgraphs
    for subgraph in ids:
        if subgraph in (1, 2):
            editor.merge(0, subgraph)
    assert (list(ids), ids[-1], ids[::-1], repr(ids)) == ([0, 3], 3, (3, 0), "<ids of 2 subgraphs>")
    assert [value in ids for value in (3, 1, None, -1)] == [True, False, False, False]
    assert pickle.loads(pickle.dumps(ids)) == copy.copy(ids) == (0, 3)
    for index in 2, -3:
        with pytest.raises(IndexError):
            ids[index]


class Tabu(fp.ScheduleEditor):
    pass


def test_copies_keep_a_subclass_and_go_on_with_the_same_ids():
    editor = Tabu(editor_of(CHAIN).graph, max_undo=1)
    editor.banned = [1]
    editor.merge(3, 2, 1)
    editor.split(3, [3])
    for twin in copy.copy(editor), copy.deepcopy(editor), pickle.loads(pickle.dumps(editor, 0)):
        assert (type(twin), twin.banned) == (Tabu, [1])
        twin.split(3, [2])
        assert twin.order == (0, 3, 5, 4)
        twin.merge(0, 3)
        assert twin.undo_depth == 1
    assert copy.deepcopy(editor).banned is not editor.banned
    assert repr(editor) == "<ScheduleEditor: 3 subgraphs, latency 96>"


@pytest.mark.parametrize("family", fp.generate.FAMILIES)
def test_a_long_walk_from_the_solvers_schedule_stays_legal_and_comes_back(family):
    graph = fp.generate.graph(family, ops=30, memory="loose")
    start = fp.solve(graph, iterations=1000, threads=1).schedule
    editor, rng = fp.ScheduleEditor(graph, start, max_undo=None), random.Random(0)
    edit_near, total = runpy.run_path(str(EXAMPLE))["edit_near"], editor.total_latency
    for _ in range(300):
        edit_near(editor, rng.randrange(graph.op_count), rng)
        groups(editor)
    assert editor.undo_depth > 50
    editor.rollback()
    assert (editor.schedule, editor.total_latency) == (start, total)


def test_the_example_anneals(capsys, monkeypatch):
    monkeypatch.setattr(sys, "argv", [EXAMPLE.name])
    found = runpy.run_path(str(EXAMPLE), run_name="__main__")["graph"]
    latency = float(capsys.readouterr().out.split()[-1])
    assert fp.lower_bound(found) - 0.1 <= latency < 0.6 * fp.ScheduleEditor(found).total_latency
