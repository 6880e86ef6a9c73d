"""What is particular to the reference simulator. Its figures are checked with Rust's."""

import ast
import sys
from pathlib import Path

import pytest

import fuseplan as fp
from fuseplan.reference._schedule import legal_subgraphs
from fuseplan.reference._steps import steps
from support import fused_schedule, two_matmuls

GRAPH = fp.Graph.from_json(two_matmuls())
FUSED = fp.Schedule.from_json(fused_schedule())


def test_each_step_is_there_to_inspect():
    [sub] = legal_subgraphs(GRAPH, FUSED)
    panels = {1: 4096, 2: 4096}
    assert [(s.number, s.moved(), s.compute_time, s.memory_time) for s in steps(sub)] == [
        (0, panels | {0: 16384}, 1000, 2457.6),
        (1, panels, 1000, 819.2),
        (2, panels, 1000, 819.2),
        (3, panels | {4: 16384}, 1000, 2457.6),
    ]


@pytest.mark.parametrize(
    ("order", "numbers"),
    [
        (None, [0, 1, 2, 3, 4, 5]),
        (fp.Traversal.RASTER, [0, 1, 2, 3, 4, 5]),
        (fp.Traversal.ROW_SNAKE, [0, 1, 2, 5, 4, 3]),
        (fp.Traversal.COLUMN_SNAKE, [0, 3, 4, 1, 2, 5]),
        ([5, 0, 4, 1, 3, 2], [5, 0, 4, 1, 3, 2]),
    ],
)
def test_tile_orders(order, numbers):
    [sub] = legal_subgraphs(GRAPH, [fp.Action([0, 1], (43, 64, 32), [], order)])
    assert [3 * row + column for row, column in sub.tiles()] == numbers


@pytest.mark.parametrize(
    ("actions", "message"),
    [
        ([([0, 2], (8, 8, 8))], "bad_ops in subgraph 0: no op 2; the graph has 2"),
        ([([1], (8, 8, 8))], "input_unavailable in subgraph 0: it reads T3"),
        ([([0], (8, 8, 8), [0])], "bad_retain in subgraph 0: it retains T0"),
        ([([0], (129, 8, 8))], "bad_granularity in subgraph 0: w is 129, but native w is 128"),
        ([([0], (64, 64, 8), [], [0, 1, 1])], "must list 0 to 3 once each; it has 3 entries"),
        ([([0], (128, 128, 128))], "needs 49,152 of 45,000: T0 16,384 + T1 16,384 + T3 16,384"),
        ([([0], (64, 64, 8))], "ops_missing: no subgraph runs op 1"),
        ([([0, 1], (64, 64, 8), [4])], "output_not_stored: no subgraph stores T4"),
    ],
)
def test_an_error_gives_the_rule_the_place_and_the_numbers(actions, message):
    with pytest.raises(fp.ScheduleError) as caught:
        fp.reference.evaluate(GRAPH, [fp.Action(*action) for action in actions])
    assert message in str(caught.value)


def test_the_step_limit_is_exact_and_can_be_lifted():
    with pytest.raises(fp.FuseplanError, match=r"up to 4 steps.*at most 3;.*max_steps=None"):
        fp.reference.evaluate(GRAPH, FUSED, max_steps=3)
    for limit in 4, None:
        report = fp.reference.evaluate(GRAPH, FUSED, max_steps=limit)
        assert report.total_latency == pytest.approx(6915.2)


def test_too_many_steps_are_refused_unplayed_and_not_called_illegal():
    graph = fp.Graph.from_json(two_matmuls(widths=[2**24] * 5, heights=[2**24] * 5))
    action = fp.Action([0, 1], (1, 1, 1), [], fp.Traversal.COLUMN_SNAKE)
    with pytest.raises(fp.FuseplanError, match=f"{2**72:,} steps") as caught:
        fp.reference.evaluate(graph, [action])
    assert not isinstance(caught.value, fp.ScheduleError)


@pytest.mark.parametrize("op_type", ["Pointwise", "MatMul"])
def test_a_chain_deeper_than_the_recursion_limit(op_type):
    length = 2 * sys.getrecursionlimit()
    graph = fp.Graph(
        [fp.Tensor(t, 4, 4) for t in range(length + 1)],
        [fp.Operation(op, op_type, [op, op], [op + 1], 3) for op in range(length)],
        fp.HardwareSpec(32, 1, (4, 4)),
    )
    report = fp.reference.evaluate(graph, [fp.Action(range(length), (4, 4, 4))])
    assert report == fp.Report(3 * length, (fp.SubgraphReport(3 * length, 32),))


def test_arguments_of_the_wrong_kind():
    with pytest.raises(TypeError, match="expected a Graph, not dict"):
        fp.reference.evaluate(two_matmuls(), FUSED)
    with pytest.raises(fp.ScheduleError, match="malformed"):
        fp.reference.evaluate(GRAPH, fused_schedule())


def test_it_borrows_only_the_models_and_errors():
    allowed = {f"fuseplan._core.contest.{n}" for n in ("graph", "records", "schedule")}
    allowed.add("fuseplan._core.errors")
    borrowed, asked_of_graph = set(), set()
    for path in Path(fp.reference.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            match node:
                case ast.ImportFrom(module=module):
                    borrowed.add(module)
                case ast.Import(names=names):
                    borrowed.update(alias.name for alias in names)
                case ast.Attribute(value=ast.Name(id="graph"), attr=attribute):
                    asked_of_graph.add(attribute)
    ours = {name for name in borrowed if name.startswith("fuseplan")}
    assert {name for name in ours if not name.startswith("fuseplan.reference")} == allowed
    assert asked_of_graph == {"get_op", "get_tensor", "hardware", "operations", "tensors"}
