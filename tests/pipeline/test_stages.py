"""A graph cut into stages."""

import copy
import pickle
from itertools import combinations, pairwise

import pytest

import fuseplan as fp
from fuseplan import pipeline as pl
from support import two_matmuls


def chain(inputs, costs, **changes):
    """Pointwise op i makes tensor i + 1; every tensor is one native tile of 100 elements."""
    ops = len(inputs)
    problem = {
        "widths": [10] * (ops + 1),
        "heights": [10] * (ops + 1),
        "inputs": inputs,
        "outputs": [[op + 1] for op in range(ops)],
        "base_costs": costs,
        "op_types": ["Pointwise"] * ops,
        "fast_memory_capacity": 1000,
        "slow_memory_bandwidth": 10,
        "native_granularity": [10, 10],
        "op_names": [f"op{op}" for op in range(ops)],
        "tensor_names": [f"t{tensor}" for tensor in range(ops + 1)],
    }
    return fp.Graph.from_json(problem | changes)


# t1 is used by its own stage, skips the second, and is used by the third.
SKIP = chain([[0], [1], [2], [3, 1]], [50, 50, 100, 100])


def documented_estimate(graph, op):
    output = graph.get_tensor(op.output_tensor_ids[0])
    w, h = graph.hardware.native_granularity[:2]
    compute = op.base_cost * -(-output.width // w) * -(-output.height // h)
    boundary = graph.graph_input_tensor_ids | graph.graph_output_tensor_ids
    ids = op.input_tensor_ids + op.output_tensor_ids
    moved = [id for id in ids if op.op_type is fp.OpType.MATMUL or id in boundary]
    elements = sum(graph.get_tensor(id).size for id in moved)
    return max(compute, elements / graph.hardware.slow_memory_bandwidth)


@pytest.mark.parametrize("family", fp.generate.FAMILIES)
@pytest.mark.parametrize("count", [1, 2, 4, 14])
def test_the_cut_is_the_best_and_stores_what_crosses_it(family, count):
    graph = fp.generate.graph(family, ops=14, seed=count, ragged=True)
    stages = pl.cut_stages(graph, count)
    assert tuple(op for stage in stages for op in stage.op_ids) == graph.topological_order

    weights = [documented_estimate(graph, graph.get_op(op)) for op in graph.topological_order]
    best = min(
        max(sum(weights[start:end]) for start, end in pairwise([0, *cuts, 14]))
        for cuts in combinations(range(1, 14), count - 1)
    )
    assert max(stage.estimate for stage in stages) == pytest.approx(best)

    done, stored = set(), set(graph.graph_input_tensor_ids)
    for stage in stages:
        assert {stage.tensor_ids[id] for id in stage.graph.graph_input_tensor_ids} <= stored
        stored |= {stage.tensor_ids[id] for id in stage.graph.graph_output_tensor_ids}
        done |= set(stage.op_ids)
        crossing = [
            graph.get_tensor(id).size
            for id, producer in graph.tensor_producer.items()
            if producer in done and not done.issuperset(graph.tensor_consumers[id])
        ]
        assert stage.sent_elements == sum(crossing)
    assert graph.graph_output_tensor_ids <= stored


def test_a_tensor_used_on_both_sides_is_copied_out_and_names_are_kept():
    first, second, third = pl.cut_stages(SKIP, 3)
    assert [op.name for op in first.graph.operations] == ["op0", "op1", "t1.sent"]
    assert first.graph.get_op(2) == fp.Operation(2, "Pointwise", [1], [3], 0, "t1.sent")
    assert first.tensor_ids == (0, 1, 2, 1)
    assert [tensor.name for tensor in third.graph.tensors] == ["t3", "t1", "t4"]
    assert [stage.sent_elements for stage in (first, second, third)] == [200, 200, 0]


def test_times_come_from_the_solved_stages():
    solved = pl.solve_stages(SKIP, 3, iterations=200)
    for stage, solution in zip(solved.stages, solved.solutions, strict=True):
        assert fp.reference.evaluate(stage.graph, solution.schedule).total_latency == 100
    assert solved.durations() == pl.Durations([100] * 3, [100] * 3, [100] * 3, transfer=[20, 20])
    changed = solved.durations(link_bandwidth=50, backward_ratio=4, weight_share=0.25)
    assert changed == pl.Durations([100] * 3, [300] * 3, [100] * 3, transfer=[4, 4])
    for value in (solved, solved.stages[0]):
        assert pickle.loads(pickle.dumps(value)) == copy.deepcopy(value) == value
        assert len(repr(value)) < 200


def test_equal_stages_are_solved_once():
    solved = pl.solve_stages(chain([[op] for op in range(6)], [50] * 6), 3, iterations=200)
    assert solved.solutions[0] is solved.solutions[1] is solved.solutions[2]


def test_errors():
    graph = fp.Graph.from_json(two_matmuls())
    with pytest.raises(pl.PipelineError, match=r"2 ops into 3 stages .* more stages than ops"):
        pl.solve_stages(graph, 3)
    with pytest.raises(pl.PipelineError, match="stages is 0"):
        pl.cut_stages(graph, 0)
    with pytest.raises(pl.PipelineError, match="link_bandwidth is 0"):
        pl.solve_stages(graph, 2, iterations=10).durations(link_bandwidth=0)


def test_a_stage_that_cannot_fit_names_the_op_in_the_whole_graph():
    # Op 1 reads an input that differs from its output on both axes, so must hold it whole.
    graph = chain([[0], [1]], [50, 50], widths=[99, 99, 10], heights=[99, 99, 10])
    with pytest.raises(fp.NoScheduleError, match=r"^stage 1, whose op 0 is op 1 of") as caught:
        pl.solve_stages(graph, 2)
    assert caught.value.op == 1


def test_by_default_a_run_repeats():
    graph = fp.generate.graph("transformer", ops=10)
    assert pl.solve_stages(graph, 2, threads=1) == pl.solve_stages(graph, 2, threads=2)


def test_an_interrupted_search_gives_no_times(monkeypatch):
    stopped = fp.Solution(fp.Schedule(), 1, 0, "interrupted", 0)
    monkeypatch.setattr("fuseplan.pipeline._stages.solve", lambda *args: stopped)
    with pytest.raises(KeyboardInterrupt):
        pl.solve_stages(SKIP, 2)
