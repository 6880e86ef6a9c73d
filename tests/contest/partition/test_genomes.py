"""Each repair on the smallest graph that needs it, and the arguments and the result."""

import copy
import pickle
import runpy

import numpy as np
import pytest

import fuseplan as fp
from support import EXAMPLES, two_matmuls


def pointwise(*inputs, capacity=10**6, costs=None):
    """Op `i` makes tensor `i + 1` from the tensors `inputs[i]`; tensor 0 is the graph's input."""
    count = len(inputs)
    return fp.Graph.from_json(
        two_matmuls(
            widths=[16] * (count + 1),
            heights=[16] * (count + 1),
            inputs=inputs,
            outputs=[[op + 1] for op in range(count)],
            base_costs=costs or [1] * count,
            op_types=["Pointwise"] * count,
            fast_memory_capacity=capacity,
        )
    )


def chain(count, **options):
    return pointwise(*([op] for op in range(count)), **options)


def decoded(graph, labels, retain=()):
    """Each subgraph as its ops, followed by the names of the tensors that it retains."""
    bits = np.isin(np.arange(graph.tensor_count), retain)
    return [
        [*action.operation_ids, *(f"T{tensor}" for tensor in action.tensors_to_retain)]
        for action in fp.evaluate_partitions(graph, [labels], [bits]).schedule(0)
    ]


def test_disconnected_pieces_get_the_lowest_free_labels():
    result = fp.evaluate_partitions(chain(5), [[9, 0, 9, 2, 9]])
    assert result.labels.tolist() == [[9, 0, 1, 2, 3]]


@pytest.mark.parametrize("readers", [3, 40])
def test_a_shared_input_connects(readers):
    labels = np.arange(readers) % 2
    groups = decoded(pointwise(*[[0]] * readers), labels)
    assert groups == [list(range(0, readers, 2)), list(range(1, readers, 2))]


def test_groups_are_ordered_by_what_they_read():
    assert decoded(pointwise([0], [0], [1, 2]), [0, 1, 0]) == [[1], [0, 2]]


def test_only_groups_on_a_cycle_are_cut():
    graph = pointwise([0], [1], [1, 2], [0], [3, 4])
    assert decoded(graph, [0, 1, 0, 2, 2]) == [[0], [1], [2], [3, 4]]


def test_a_lost_tensor_is_recomputed():
    assert decoded(pointwise([0], [1], [1]), [0, 0, 1]) == [[0, 1], [0, 2]]


def test_a_lost_tensor_is_retained_if_its_bit_is_set():
    assert decoded(pointwise([0], [1], [1]), [0, 0, 1], [1]) == [[0, 1, "T1"], [2]]


@pytest.mark.parametrize(("length", "is_recomputed"), [(8, True), (9, False)])
def test_a_lost_tensor_is_stored_if_it_takes_too_many_ops_to_make(length, is_recomputed):
    graph, trunk = pointwise(*([op] for op in range(length + 1)), [length]), list(range(length))
    recomputed = [[*trunk, length], [*trunk, length + 1]]
    stored = [trunk, [length], [length + 1]]
    assert decoded(graph, [0] * (length + 1) + [1]) == (recomputed if is_recomputed else stored)


def test_a_lost_tensor_is_stored_if_recomputing_is_slower_than_no_fusion():
    """As a MatMul's operand, the Pointwise would rule out split steps, and so wide tiles."""
    problem = two_matmuls(
        widths=[512] * 5,
        heights=[512] * 5,
        inputs=[[0], [1], [1, 3]],
        outputs=[[1], [2], [4]],
        base_costs=[1, 1, 10**6],
        op_types=["Pointwise", "Pointwise", "MatMul"],
        fast_memory_capacity=20_000,
    )
    assert decoded(fp.Graph.from_json(problem), [0, 0, 1]) == [[0], [1], [2]]


def test_a_group_that_does_not_fit_is_halved():
    graph = pointwise([0], [0], [0], [0], capacity=3)
    assert decoded(graph, [0] * 4) == [[0, 1], [2, 3]]


def test_a_reader_is_moved_up_to_its_retained_tensor():
    graph = pointwise([0], [0], [1, 2])
    assert decoded(graph, [0, 1, 2], [1]) == [[1], [0, "T1"], [2]]


def test_bits_that_cannot_stand_are_cleared():
    assert decoded(chain(2), [0, 1], [0, 1, 2]) == [[0, "T1"], [1]]
    assert decoded(chain(2), [0, 0], [1]) == [[0, 1]]
    assert decoded(chain(2, capacity=256), [0, 1], [1]) == [[0], [1]]
    assert decoded(pointwise([0], [1], [1]), [0, 1, 2], [1]) == [[0], [1], [2]]
    assert decoded(pointwise([0], [0], [1, 2]), [0, 1, 2], [1, 2]) == [[1], [0, "T1"], [2]]


def test_a_link_is_given_up_where_another_group_must_run_between():
    problem = two_matmuls(
        widths=[4] * 6,
        heights=[4] * 6,
        inputs=[[0], [1], [2], [3, 4]],
        outputs=[[1], [2, 3], [4], [5]],
        base_costs=[1] * 4,
        op_types=["Pointwise"] * 4,
    )
    assert decoded(fp.Graph.from_json(problem), range(4), [1, 3]) == [[0, "T1"], [1], [2], [3]]


def test_an_op_that_fits_only_fused():
    graph = pointwise([0], [0], [1, 2], capacity=2)
    result = fp.evaluate_partitions(graph, [[0, 0, 0], [0, 1, 2]])
    assert np.isfinite(result.latency).tolist() == [True, False]
    with pytest.raises(fp.ScheduleError, match="leaves op 2 alone, where it needs 3 of 2"):
        result.schedule(1)


def test_other_hardware_has_other_prices():
    graph = chain(3)
    before = fp.evaluate_partitions(graph, [[0, 0, 1]]).latency[0]
    slower = graph.with_hardware(fp.HardwareSpec(10**6, 5, (128, 128)))
    assert fp.evaluate_partitions(slower, [[0, 0, 1]]).latency[0] == 2 * before


def test_a_long_ladder_needs_no_recursion():
    """Each op reads the two before it, so storing one tensor would lose the next."""
    count = 20_000
    graph = pointwise([0], *([op - 1, op] for op in range(1, count)))
    result = fp.evaluate_partitions(graph, [np.arange(count) % 2, np.arange(count) // 10])
    for row in range(2):
        assert fp.evaluate(graph, result.schedule(row)).total_latency == result.latency[row]


def test_any_layout_and_type_of_array_reads_the_same():
    graph, labels = chain(3), np.array([[0, 0, 1], [2, 1, 1]])
    retain = np.array([[0, 0, 1, 0], [0, 1, 0, 0]])
    expected = fp.evaluate_partitions(graph, labels, retain.astype(bool))
    assert expected.retain.sum() == 2
    for form in np.asfortranarray, np.ndarray.tolist, np.float32, np.uint8:
        assert fp.evaluate_partitions(graph, form(labels), form(retain)) == expected


def test_the_result_stands_alone():
    graph, labels = chain(3), np.array([[0, 1, 0]])
    result = fp.evaluate_partitions(graph, labels)
    assert (labels.tolist(), result.retain.tolist()) == ([[0, 1, 0]], [[False] * 4])
    assert repr(result) == "<PartitionResult: 1 genomes, best latency 153.6>"
    for twin in pickle.loads(pickle.dumps(result)), copy.deepcopy(result):
        assert (twin, twin.schedule(0)) == (result, result.schedule(0))
    result.labels[:] = 0
    assert len(result.schedule(-1)) == 3
    with pytest.raises(IndexError, match="no genome 1; the population has 1"):
        result.schedule(1)


def test_no_genomes_and_no_ops():
    assert len(fp.evaluate_partitions(chain(2), [], [])) == 0
    result = fp.evaluate_partitions(pointwise(), np.zeros((2, 0), int), [[0], [1]])
    assert (result.latency.tolist(), len(result.schedule(1))) == ([0, 0], 0)


@pytest.mark.parametrize(
    ("labels", "retain", "message"),
    [
        ([0, 1], None, r"labels has the shape \(2,\); it must be \(n, 2\).*write \[labels\]"),
        ([[0, 1, 2]], None, r"labels has the shape \(1, 3\)"),
        ([[0, 1.5]], None, r"labels\[0\]\[1\] is 1.5"),
        ([[0, 1], [0]], None, r"labels\[0\] is \[0, 1\]"),
        (np.broadcast_to(0, (2**40, 2)), None, "labels is too long"),
        ([[0, 1]], [[0, 1]], r"retain has the shape \(1, 2\); it must be \(n, 3\)"),
        ([[0, 1]], [[0, 1, 0]] * 2, "retain has 2 rows, but labels has 1"),
        ([[0, 1]], [[0, 2, 0]], r"retain\[0\]\[1\] is 2; it must be a boolean"),
        ([[0, 1]], [[0, 1, None]], r"retain\[0\]\[2\] is null"),
        ([[0, 1]], [["0", "1", "0"]], r"retain\[0\]\[0\] is the string '0'"),
        ([[0, 1]], [[0, 1, 0], [0]], "retain has rows of unequal length"),
    ],
)
def test_bad_genomes_are_refused(labels, retain, message):
    with pytest.raises(fp.FuseplanError, match=message):
        fp.evaluate_partitions(chain(2), labels, retain)


def test_the_example_finds_what_the_solver_does():
    evolve = runpy.run_path(str(EXAMPLES / "genetic.py"))["evolve"]
    graph = fp.Graph.from_json_file(EXAMPLES / "attention_block.json")
    latency = fp.evaluate(graph, evolve(graph, seconds=0.5)).total_latency
    assert latency <= 1.05 * fp.solve(graph, iterations=2000).latency
    assert len(evolve(chain(1), seconds=0.01)) == 1
