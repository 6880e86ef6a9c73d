"""Every public value pickles, copies and has a short repr."""

import copy
import pickle

import pytest

import fuseplan as fp
from fuseplan._core.extras import require
from support import fused_schedule, run_python, two_matmuls

GRAPH = fp.Graph.from_json(two_matmuls(op_names=["a" * 1000, None]))
SCHEDULE = fp.Schedule.from_json(fused_schedule())
SUBGRAPH = GRAPH.subgraph([1], resident=[3], retain=[4])
LONG_ACTION = fp.Action(range(1000), (1, 1, 1), range(1000), range(1000))
ENTRY = fp.SubgraphEntry(range(1000), (1, 1, 1), [], fp.Traversal.ROW_SNAKE, 2.0)
VALUES = [
    GRAPH,
    GRAPH.hardware,
    GRAPH.tensors[0],
    GRAPH.operations[0],
    GRAPH.op_successors,
    SCHEDULE,
    fp.Schedule([LONG_ACTION] * 100),
    LONG_ACTION,
    LONG_ACTION.config,
    ENTRY,
    fp.ScheduleState(set(range(1000)), {3}, [ENTRY] * 100, 2.0, 100),
    fp.evaluate(GRAPH, SCHEDULE),
    fp.evaluate(GRAPH, SCHEDULE).subgraphs[0],
    SUBGRAPH,
    SUBGRAPH.roles,
    SUBGRAPH.best(),
    SUBGRAPH.evaluate_configs([[1, 2, 3]] * 1000),
    fp.pack([SCHEDULE] * 1000),
    fp.Status.PROLOGUE,
]


def copies(value):
    pickles = (pickle.dumps(value, protocol) for protocol in (0, pickle.HIGHEST_PROTOCOL))
    return [copy.copy(value), copy.deepcopy(value), *map(pickle.loads, pickles)]


@pytest.mark.parametrize("value", VALUES, ids=lambda value: type(value).__name__)
def test_a_value_pickles_copies_and_has_a_short_repr(value):
    assert copies(value) == [value] * 4
    assert len(repr(value)) < 250


def test_copies_still_work():
    for subgraph, schedule in zip(copies(SUBGRAPH), copies(SCHEDULE), strict=True):
        assert subgraph.best() == SUBGRAPH.best()
        assert schedule.claimed_latencies == (6915.2,)


@pytest.mark.parametrize(
    "error", [fp.ProblemError("a"), fp.ScheduleError("prologue", "b", 3), fp.MissingExtraError("c")]
)
def test_errors_pickle(error):
    assert isinstance(error, fp.FuseplanError)
    for again in copies(error):
        assert (type(again), str(again), vars(again)) == (type(error), str(error), vars(error))


def test_a_cloned_state_is_independent():
    state = fp.ScheduleState()
    clone = state.clone()
    clone.scheduled_op_ids.add(1)
    clone.tensors_in_fast_memory.add(1)
    clone.schedule_history.append(ENTRY)
    assert state == fp.ScheduleState()


def test_a_missing_extra_is_named():
    with pytest.raises(ImportError, match=r"Drawing needs absent_module.*'\.\[plot\]'` in a"):
        require("absent_module.sub", extra="plot", feature="Drawing")


def test_importing_fuseplan_or_its_commands_loads_no_extra():
    script = """
import sys
from fuseplan._cli.parser import parse_arguments
parse_arguments(["evaluate", "a", "b"])
print(sorted({"gymnasium", "hypothesis", "matplotlib", "onnx"} & set(sys.modules)))
"""
    assert run_python("-c", script).stdout == "[]\n"
