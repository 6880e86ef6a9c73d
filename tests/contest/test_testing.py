"""`fuseplan.testing`: its cases must reach the corners that it promises."""

import re
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fuseplan as fp
from contest.simulators import reference, seeded_dice, verdict
from fuseplan.reference._schedule import legal_subgraphs
from fuseplan.testing import cases, graphs, schedules
from fuseplan.testing._cases import random_case
from support import EXAMPLES, run_python, two_matmuls


def features(graph, schedule):
    """What a legal case exercises."""
    subgraphs = legal_subgraphs(graph, schedule)
    if sum(len(sub.ops) for sub in subgraphs) > graph.op_count:
        yield "recomputation"
    for sub in subgraphs:
        pointwise = [op for op in sub.ops.values() if op.id not in sub.depth]
        reads = Counter(t for op in sub.ops.values() for t in set(op.input_tensor_ids))
        operands = {t for op in sub.depth for t in sub.ops[op].input_tensor_ids}
        widths = [sub.tensors[sink].width for sink in sub.sinks]
        found = {
            "ragged edge": any(width > sub.w and width % sub.w for width in widths),
            "split depth": any(sub.k < depth for depth in sub.depth.values()),
            "broadcast": any(
                sub.shape(t) != sub.output_shape(op)
                for op in pointwise
                for t in op.input_tensor_ids
            ),
            "several outputs": any(len(op.output_tensor_ids) > 1 for op in pointwise),
            "shared input": any(reads[t] > 1 for t in sub.boundary_inputs),
            "several depths": len(set(sub.depth.values())) > 1,
            "several sink shapes": len(set(map(sub.shape, sub.sinks))) > 1,
            "operand fusion": operands & sub.producer.keys(),
            "retained sink": sub.retained & sub.sinks,
            "retained ephemeral": sub.retained - sub.sinks,
            "resident input": sub.boundary_inputs & sub.resident.keys(),
            "listed" if sub.explicit_order() else sub.order: min(sub.grid()) > 1,
        }
        yield from (name for name, present in found.items() if present)


def test_a_good_share_of_cases_is_legal_and_the_rest_break_various_rules():
    verdicts = Counter()

    @settings(max_examples=150)
    @given(cases())
    def collect(case):
        verdicts[verdict(reference, *case).get("error")] += 1

    collect()
    assert verdicts[None] > 0.4 * verdicts.total()
    assert len(verdicts) > 4


def test_cases_reach_every_rule_and_feature():
    # Not through Hypothesis, whose draws change between its releases.
    codes, reached = set(), set()
    for seed in range(500):
        try:
            reached.update(features(*random_case(seeded_dice(seed), 6, 12, faults=True)))
        except fp.ScheduleError as error:
            codes.add(error.code)
    assert codes == {status.name.lower() for status in fp.Status} - {"ok"}
    assert reached == {
        *("ragged edge", "split depth", "broadcast", "several outputs", "shared input"),
        *("several depths", "several sink shapes", "operand fusion", "recomputation"),
        *("retained sink", "retained ephemeral", "resident input", "listed", None, *fp.Traversal),
    }


@settings(max_examples=30)
@given(graphs(max_ops=3, max_extent=4))
def test_graphs_keep_to_their_limits(graph):
    assert 1 <= graph.op_count <= 3
    extents = [extent for t in graph.tensors for extent in (t.width, t.height)]
    assert max(*extents, *graph.hardware.native_granularity) <= 4


@settings(max_examples=30)
@given(st.data())
def test_legal_schedules_for_a_graph_of_ones_own(data):
    graph = fp.Graph.from_json(two_matmuls())
    schedule = data.draw(schedules(graph, legal_only=True))
    assert fp.evaluate(graph, schedule).total_latency >= 4 * 128 * 128 / 10


def test_bad_arguments_are_refused_at_once():
    with pytest.raises(fp.FuseplanError, match="max_ops is 0"):
        cases(max_ops=0)
    with pytest.raises(fp.FuseplanError, match="max_extent is -1"):
        graphs(max_extent=-1)
    with pytest.raises(TypeError, match="expected a Graph"):
        schedules(graphs())


def test_without_hypothesis_it_names_the_extra():
    run = run_python("-c", "import sys; sys.modules['hypothesis'] = None; import fuseplan.testing")
    assert "`pip install hypothesis`" in run.stderr


@pytest.mark.slow
def test_the_example_finds_where_a_shortcut_is_wrong(tmp_path):
    run = run_python(EXAMPLES / "differential_test.py", cwd=tmp_path)
    assert run.status == 0, run.stderr
    mine, ours = re.search(r"latency is (\S+), but fuseplan's is (\S+)\.\n", run.stdout).groups()
    assert float(mine) < float(ours)
