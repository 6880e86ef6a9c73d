"""Every refusal leaves the state alone, names its cause and offers an action that is accepted."""

import pytest

import fuseplan as fp
from fuseplan.text import Task, TextEnv
from support import two_matmuls


def pointwise(inputs, capacity=45_000, size=128):
    """Op `i` reads `inputs[i]` and makes tensor `i + 1`."""
    count = len(inputs)
    return two_matmuls(
        widths=[size] * (count + 1),
        heights=[size] * (count + 1),
        inputs=inputs,
        outputs=[[op + 1] for op in range(count)],
        base_costs=[100] * count,
        op_types=["Pointwise"] * count,
        fast_memory_capacity=capacity,
    )


MATMULS = two_matmuls()
CHAIN = pointwise([[0], [1], [2], [3]])
SKIP = pointwise([[0], [1], [1, 2]])
FED = two_matmuls(inputs=[[0], [3, 2]], op_types=["Pointwise", "MatMul"])
DEEP = FED | {"widths": [256] * 5, "heights": [256] * 5}
# Retaining T1 leaves room for one more element, and op 1 needs two.
CRAMPED = pointwise([[0], [0, 1]], capacity=128 * 128 + 1)
# Op 1 needs all of T1, which fits only if it is made in the same step.
RESHAPE = pointwise([[0], [1]], capacity=100) | {"widths": [64, 64, 2], "heights": [64, 64, 2]}
RESHAPE |= {"inputs": [[], [1]]}


def env_for(problem, *steps, **options):
    env = TextEnv(Task.from_graph(fp.Graph.from_json(problem), iterations=200), **options)
    for step in steps:
        assert env.step(f"SCHEDULE {step}").info["error"] is None
    return env


@pytest.mark.parametrize(
    ("problem", "steps", "reply", "code", "advice", "fix"),
    [
        (CHAIN, [], "", "malformed", "write one line", "ops=[0]"),
        (CHAIN, ["ops=[0]"], "ops=[1", "malformed", "closed list", "ops=[1]"),
        (CHAIN, [], "ops=[]", "bad_ops", "from 0 to 3", "ops=[0]"),
        (CHAIN, [], "ops=[0,1,1,9,-1]", "bad_ops", "each once", "ops=[0,1]"),
        (CHAIN, [], "ops=[3,0,1] retain=[2,4]", "disconnected", "separate", "ops=[0,1] retain=[2]"),
        (CHAIN, [], "ops=[3]", "input_unavailable", "first", "ops=[0]"),
        (SKIP, ["ops=[0,1]"], "ops=[2]", "input_unavailable", "lost input", "ops=[0,2]"),
        (CHAIN, [], "ops=[0] retain=[0,1,77]", "bad_retain", "only", "ops=[0] retain=[1]"),
        (MATMULS, [], "ops=[0] config=[256,1,1]", "bad_granularity", "native", "ops=[0]"),
        (FED, [], "ops=[0,1] config=[64,64,32]", "prologue", "Widen", "ops=[0,1]"),
        (DEEP, [], "ops=[0,1]", "prologue", "apart", "ops=[0]"),
        (
            CHAIN,
            [],
            "ops=[0] config=[64,128,1] order=[0,0]",
            "bad_traversal",
            "each tile once",
            "ops=[0] config=[64,128,1]",
        ),
        (MATMULS, [], "ops=[0,1] config=[128,128,128]", "out_of_memory", "smaller", "ops=[0,1]"),
        (DEEP, [], "ops=[0] retain=[3]", "out_of_memory", "retain less", "ops=[0]"),
        (
            MATMULS | {"fast_memory_capacity": 99},
            [],
            "ops=[0,1]",
            "out_of_memory",
            "fewer",
            "ops=[0]",
        ),
        (RESHAPE, ["ops=[0]"], "ops=[1]", "out_of_memory", "alone", "ops=[0,1]"),
        (CRAMPED, [], "ops=[0] retain=[1]", "dead_end", "Retain less", "ops=[0]"),
        (
            MATMULS,
            [],
            "ops=[0,1,2] config=[128,128,128] retain=[0]",
            "bad_ops",
            "After that: Use a smaller",
            "ops=[0,1]",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_and_its_fix(problem, steps, reply, code, advice, fix):
    env = env_for(problem, *steps)
    before = env.state
    result = env.step(reply)
    assert (result.info["error"], result.reward, result.done) == (code, 0, False)
    assert env.state == before
    assert result.info["fix"] == f"SCHEDULE {fix}"
    for part in f"REFUSED ({code})", advice, result.info["fix"]:
        assert part in result.observation
    assert env.step(result.info["fix"]).info["error"] is None


def test_a_misfit_is_told_the_room_that_it_needs():
    env = env_for(DEEP)
    needed = env.graph.subgraph([0], retain=[3]).least_capacity
    assert f"needs {needed:,} of 45,000" in env.step("ops=[0] retain=[3]").observation


def test_a_lost_tensor_is_named_with_its_op():
    assert "reading: T1 (op 0)" in env_for(SKIP).step("ops=[0,1]").observation


def test_a_retained_graph_output_must_be_made_again():
    env = env_for(CHAIN)
    result = env.step("ops=[0,1,2,3] retain=[4]")
    assert not result.done
    assert "without retaining: T4 (op 3)" in result.observation
    while not env.done:
        env.step(env.step("All done!").info["fix"])
    assert fp.reference.evaluate(env.graph, env.schedule).total_latency > 0
    assert 0 < env.score < 1


@pytest.mark.parametrize(
    ("reply", "ending"),
    [
        ("ops=[0]", "(ops_missing): 3 ops never ran"),
        ("ops=[0,1,2,3] retain=[4]", "(output_not_stored): T4"),
        ("?", "(ops_missing): 4 ops"),
    ],
)
def test_the_step_limit_says_what_was_missing(reply, ending):
    result = env_for(CHAIN, max_steps=1).step(reply)
    assert (result.done, result.reward, result.info["finished"]) == (True, 0, False)
    assert result.info["fix"] is None
    assert f"OUT OF REPLIES {ending}" in result.observation


def test_the_last_reply_can_finish():
    assert env_for(CHAIN, max_steps=1).step("ops=[0-3]").reward == 1


def test_a_graph_without_an_unfused_schedule_is_scored():
    assert env_for(RESHAPE, "ops=[0,1]").score == 1
    env = env_for(RESHAPE)
    while not env.done:
        env.step(env.step(None).info["fix"])
    assert (env.state.total_latency, env.score) == (env.task.unfused_latency, 0.1)
