"""`fuseplan.testing.check`: what it catches, what it lets pass, and what it prints."""

import copy
import json
import math
import pickle
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import fuseplan as fp
from contest.planted_bugs import HELD_OUT, TUNED, latency_only, planted
from fuseplan.testing import Disagreement, check, schedule_json
from support import run_python, save_json, two_matmuls

GRAPH = fp.Graph.from_json(two_matmuls())
FUSED = [fp.Action([0, 1], (128, 128, 32))]
TOO_LARGE = [fp.Action([0, 1], (128, 128, 128))]
EVERYTHING = ("error code", "failing subgraph", "latency", "legality", "working set")

# `benches/catch_rate.py` tries every planted bug, on many seeds.
SOME_BUGS = [
    "ragged tiles move a full tile",
    "a 16-bit slice size",
    "a 32-bit slice size",
    "float32 steps",
    "a full memory is refused",
    "one element too many fits",
    "no reuse at a snake's turn",
    "operand jobs are kept for free",
    "col 0 is k 0",
    "the epilogue runs first",
    "retained tensors reach slow memory",
    "an unread resident takes no room",
    "accumulators take no room",
    "the prologue rule spares unsplit MatMuls",
    "inputs are checked before links",
    "the failing subgraph counts from 1",
]


def failure_of(evaluator, **options):
    with pytest.raises(Disagreement) as caught:
        check(evaluator, **options)
    return caught.value


def seen_by_evaluator(**options):
    seen = []
    check(lambda *case: seen.append(case) or fp.evaluate(*case), **options)
    return seen


def test_the_reference_passes_on_everything():
    summary = check(fp.reference.evaluate, cases=600)
    assert summary.compared == EVERYTHING
    assert summary.legal + summary.illegal == 600
    assert min(summary.legal, summary.illegal) > 150


@pytest.mark.parametrize("bug", SOME_BUGS)
def test_the_defaults_catch_a_planted_bug_and_shrink_its_case(bug):
    evaluator = planted(bug)
    failure = failure_of(evaluator)
    assert failure.graph.op_count <= 4
    assert len(failure.schedule) <= 3
    if "-bit" not in bug:
        assert max(max(t.width, t.height) for t in failure.graph.tensors) <= 7
    failure_of(evaluator, cases=[(failure.graph, failure.schedule)])


@pytest.mark.parametrize("bug", ["one element too many fits", "accumulators take no room"])
def test_a_bare_latency_shows_a_wrong_working_set(bug):
    assert "accepts the schedule" in failure_of(latency_only(planted(bug))).difference


def test_every_bug_can_still_be_planted():
    assert all(callable(planted(bug)) for bug in TUNED | HELD_OUT)


def test_cases_are_repeatable_and_reach_large_sizes_and_every_rule():
    seen = seen_by_evaluator(cases=1500)
    assert seen[:100] == seen_by_evaluator(cases=100) != seen_by_evaluator(cases=100, seed=1)
    results = [fp.evaluate_batch(graph, [schedule]) for graph, schedule in seen]
    assert {result.status[0] for result in results} == set(fp.Status)
    rooms = [result.working_set[0] for result in results if result.status[0] == fp.Status.OK]
    assert any(2**16 < room < 2**31 for room in rooms)
    assert any(room > 2**32 for room in rooms)
    assert any(graph.op_count > 64 for graph, _ in seen)


def test_only_what_the_evaluator_states_is_compared():
    def sparing(graph, schedule):
        try:
            report = fp.evaluate(graph, schedule)
        except fp.ScheduleError as error:
            raise fp.ScheduleError(error.code, "no") from None
        subgraphs = [SimpleNamespace(latency=sub.latency) for sub in report.subgraphs]
        return SimpleNamespace(total_latency=np.float64(report.total_latency), subgraphs=subgraphs)

    assert check(sparing, cases=50).compared == ("error code", "latency", "legality")
    assert check(latency_only(fp.evaluate), cases=50).compared == ("latency", "legality")


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (None, "returns None"),
        (math.nan, "returns nan"),
        (True, "returns True"),
        ("6915.2", "returns '6915.2'"),
        (-math.inf, "returns -inf"),
        (10**400, "returns <a huge integer>"),
        (np.ones(2), "returns array"),
        (math.inf, "refuses the schedule, but"),
        (fp.Report(6915.2, ()), "number of subgraphs is 0"),
        (SimpleNamespace(total_latency=6915.2, subgraphs=[6915.2]), "subgraph 0 is None"),
        (fp.Report(6915.2, (fp.SubgraphReport(6915.2, 40961),)), "working set of subgraph 0"),
        (fp.Report(1.0, (fp.SubgraphReport(6915.2, 40960),)), "total latency is 1.0"),
        (np.float32(6915.2), "pass a larger rel_tol"),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_a_wrong_answer_never_passes(answer, message):
    only = (GRAPH, fp.Schedule(FUSED))
    failure = failure_of(lambda *_: answer, cases=[only], where=lambda *case: case == only)
    assert message in failure.difference


@pytest.mark.parametrize(
    "error", [fp.ScheduleError("out_of_memory", "full"), KeyError(3), SystemExit(0)], ids=repr
)
def test_an_evaluator_that_always_raises_fails_with_its_traceback(error):
    def raising(graph, schedule):
        raise error

    assert failure_of(raising).__cause__ is error


def test_an_unknown_code_says_how_to_give_none():
    def vague(graph, schedule):
        raise fp.ScheduleError("illegal", "no")

    assert "math.inf" in failure_of(vague, cases=[(GRAPH, TOO_LARGE)]).difference


def test_ctrl_c_is_no_disagreement():
    def interrupted(graph, schedule):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        check(interrupted)


def test_rounding_can_be_allowed():
    def rounded(graph, schedule):
        return float(f"{fp.evaluate(graph, schedule).total_latency:.6g}")

    assert check(rounded, cases=200, rel_tol=1e-5).legal
    assert "rel_tol=1e-08" in failure_of(rounded, rel_tol=1e-8).reproduction


def test_filters_hold_while_shrinking():
    def wrong(graph, schedule):
        assert graph.op_count >= 3
        return fp.evaluate(graph, schedule).total_latency + 1

    failure = failure_of(wrong, legal_only=True, where=lambda graph, _: graph.op_count >= 3)
    assert failure.graph.op_count == 3
    assert "total latency" in failure.difference


def test_a_large_case_of_ones_own_is_shrunk():
    graph = fp.generate.graph("transformer", ops=100, ragged=True)
    case = graph, fp.unfused_schedule(graph)

    def wrong_on_matmuls(graph, schedule):
        has_matmul = any(op.op_type is fp.OpType.MATMUL for op in graph.operations)
        return fp.evaluate(graph, schedule).total_latency * (1 + has_matmul)

    failure = failure_of(wrong_on_matmuls, cases=[case])
    assert failure.graph.op_count == 1
    assert {tensor.size for tensor in failure.graph.tensors} == {1}


def test_shrinking_gives_up_on_a_case_that_needs_all_its_ops():
    graph, asked = fp.generate.graph("transformer", ops=300), []
    case = graph, fp.Schedule([])

    def wrong_on_the_whole(part, schedule):
        asked.append(part)
        return 0.0 if part.op_count == graph.op_count else math.inf

    assert failure_of(wrong_on_the_whole, cases=[case]).graph.op_count == graph.op_count
    assert 1 < len(asked) < 300


def test_the_reproduction_runs_elsewhere_and_fails_again(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import fuseplan as fp\n"
        "def price(graph, schedule):\n"
        "    snakes = sum(action.traversal_order == 'row_snake' for action in schedule)\n"
        "    return fp.evaluate(graph, schedule).total_latency + snakes\n"
    )
    first = run_python("-c", "import mine; mine.fp.testing.check(mine.price)", cwd=tmp_path)
    _, _, printed = first.stderr.partition("Disagreement: ")
    _, source = printed.split("\n\n", 1)
    again = run_python("-c", source, cwd=tmp_path.parent)
    assert again.stderr.endswith("Disagreement: " + printed)


def test_a_failure_rebuilds_its_case_and_pickles():
    failure = failure_of(latency_only(planted("tiles are numbered by columns")))
    names = {}
    exec(failure.reproduction, names)
    assert (names["graph"], names["schedule"]) == (failure.graph, failure.schedule)
    assert isinstance(failure, AssertionError)
    for twin in pickle.loads(pickle.dumps(failure)), copy.deepcopy(failure):
        assert (str(twin), twin.graph) == (str(failure), failure.graph)
    assert len(repr(failure)) < 100


def through_json(write):
    def evaluator(graph, schedule):
        problem, plan = json.loads(json.dumps([graph.to_json(), write(graph, schedule)]))
        return fp.evaluate(fp.Graph.from_json(problem), fp.Schedule.from_json(plan))

    return evaluator


def test_schedule_json_keeps_every_verdict_and_hides_the_answer():
    assert check(through_json(schedule_json), cases=500).compared == EVERYTHING
    expected = fp.Schedule(FUSED).to_json(GRAPH) | {"subgraph_latencies": [0]}
    assert schedule_json(GRAPH, FUSED) == expected


def test_it_warns_when_to_json_does_the_refusing():
    with pytest.warns(fp.FuseplanWarning, match="schedule_json"):
        summary = check(through_json(lambda graph, plan: plan.to_json(graph)), cases=30)
    assert summary.illegal == 0


def test_a_program_that_crashes_is_reported_with_its_case(tmp_path):
    def program(graph, schedule):
        path = save_json(tmp_path / "schedule.json", schedule_json(graph, schedule))
        subprocess.run([sys.executable, "-ISc", "raise SystemExit(139)", path], check=True)

    only = (GRAPH, fp.Schedule(FUSED))
    failure = failure_of(program, cases=[only], where=lambda *case: case == only)
    assert "exit status 139" in failure.difference


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"cases": 0}, fp.FuseplanError, "cases is 0"),
        ({"cases": []}, fp.FuseplanError, "no legal case"),
        ({"cases": (GRAPH, FUSED)}, TypeError, "pairs"),
        ({"seed": None}, fp.FuseplanError, "seed is null"),
        ({"rel_tol": math.nan}, fp.FuseplanError, "rel_tol is NaN"),
        ({"where": True}, TypeError, "where is True"),
        ({"where": lambda *_: False}, fp.FuseplanError, "in a row"),
        ({"where": lambda _, plan: not plan, "cases": 1}, fp.FuseplanError, "no legal case"),
    ],
)
def test_a_check_that_could_test_nothing_is_refused(options, error, message):
    with pytest.raises(error, match=message):
        check(fp.evaluate, **options)
