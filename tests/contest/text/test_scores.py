"""The return is the score of the finished schedule, as the reference prices it, and no more."""

import dataclasses

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import fuseplan as fp
from contest.graphs.helpers import fits_unfused
from fuseplan.testing import graphs
from fuseplan.text import Command, Task, TextEnv, format_action, parse_action
from support import two_matmuls


@pytest.fixture(scope="module")
def task():
    return Task.generate(3, seed=0)


def episode_return(task, replies, **options):
    env = TextEnv(task, **options)
    total = sum(env.step(reply).reward for reply in replies)
    assert total == env.score
    return total


def lines(schedule):
    return [format_action(action) for action in schedule]


def solvable(graph):
    try:
        return Task.from_graph(graph, iterations=300)
    except fp.NoScheduleError:
        assume(False)


def test_the_scale():
    task = Task(fp.Graph.from_json(two_matmuls()), solver_latency=100, unfused_latency=300)
    scores = [task.score(latency) for latency in (50, 100, 200, 300, 600)]
    assert scores == pytest.approx([2, 1, 0.55, 0.1, 0.05])
    assert dataclasses.replace(task, unfused_latency=102).score(101) == pytest.approx(0.55)
    for unfused in None, 90, 100, 100 + 1e-12:
        assert dataclasses.replace(task, unfused_latency=unfused).score(125) == pytest.approx(0.8)


def test_the_solver_scores_1_and_the_unfused_schedule_a_tenth(task):
    solved = fp.solve(task.graph, iterations=5_000 * task.graph.op_count).schedule
    assert episode_return(task, lines(solved)) == 1
    assert episode_return(task, lines(fp.unfused_schedule(task.graph))) == 0.1


def test_beating_the_solver_pays_above_1():
    graph = fp.Graph.from_json(two_matmuls())
    reply = "SCHEDULE ops=[0,1] config=[128,128,32]"
    assert episode_return(Task(graph, 7606.72, 9830.4), [reply]) == pytest.approx(1.1)


def test_no_trick_raises_the_return(task):
    honest = lines(fp.greedy_schedule(task.graph))
    fair = episode_return(task, honest)
    assert 0.1 < fair < 1

    def tricked(replies):
        return episode_return(task, replies, max_steps=1000)

    assert tricked([line for line in honest for _ in range(2)]) < fair
    assert tricked([honest[0]] * 999) == 0
    assert tricked(honest[:-1]) == 0
    assert tricked(honest + honest) == fair
    assert tricked([reply for line in honest for reply in ("?", "ops=[99]", line)]) == fair
    tiny = [f"ops=[{op}] config=[1,1,1]" for op in task.graph.topological_order]
    assert 0 < tricked(tiny) < 0.001


def test_a_reset_keeps_nothing(task):
    env, honest = TextEnv(task), lines(fp.greedy_schedule(task.graph))
    first = env.reset()
    for replies in honest[:-1], honest[:-1], honest[-1:]:
        assert sum(env.step(reply).reward for reply in replies) == 0
        assert env.reset() == first


def test_copying_fixes_scores_as_the_unfused_schedule(task):
    env, last = TextEnv(task), task.graph.op_count - 1
    while not env.done:
        env.step(env.step(f"SCHEDULE ops=[{last},{last}]").info["fix"])
    assert env.score == pytest.approx(0.1)


@given(graphs(max_extent=6))
def test_fixes_alone_score_a_tenth_however_little_the_solver_gains(graph):
    task = solvable(graph)
    assume(task.unfused_latency is not None)
    env = TextEnv(task)
    while not env.done:
        env.step(env.step(None).info["fix"])
    gains = task.solver_latency < task.unfused_latency * (1 - 1e-9)
    assert env.score == pytest.approx(0.1 if gains else 1, abs=1e-6)


def test_nothing_before_the_end_depends_on_the_solver(task):
    envs = TextEnv(task), TextEnv(dataclasses.replace(task, solver_latency=1.0))
    assert envs[0].reset() == envs[1].reset()
    for line in lines(fp.greedy_schedule(task.graph))[:-1]:
        for reply in "?", "ops=[0-13]", line:
            assert envs[0].step(reply) == envs[1].step(reply)


def commands(graph):
    ops = st.lists(st.integers(0, graph.op_count - 1), min_size=1, max_size=4, unique=True)
    retain = st.lists(st.sampled_from(sorted(graph.tensor_producer)), max_size=2)
    config = st.tuples(*[st.integers(0, 5)] * 3)
    order = st.none() | st.sampled_from(fp.Traversal)
    return st.one_of(
        st.builds(Command, ops),
        st.builds(Command, ops, st.none(), retain, order),
        st.builds(Command, ops, config, retain, order | st.lists(st.integers(0, 2), max_size=3)),
        st.builds(Command, st.lists(st.integers(-1, graph.op_count), max_size=3)),
    )


def reference_code(graph, schedule):
    """The rule that a schedule's last step breaks."""
    try:
        fp.reference.evaluate(graph, schedule)
    except fp.ScheduleError as error:
        return None if error.subgraph is None else error.code
    return None


@pytest.mark.invariants
@given(graphs(max_extent=6), st.data())
def test_any_play_agrees_with_the_reference(graph, data):
    task = solvable(graph)
    env, total = TextEnv(task, max_steps=100), 0
    for command in data.draw(st.lists(commands(graph), max_size=8)):
        if env.done:
            break
        before, steps = env.state, list(env.schedule)
        result = env.step(format_action(command))
        code, fix = result.info["error"], result.info["fix"]
        if command.config is not None:
            action = fp.Action(*(getattr(command, name) for name in Command.__slots__))
            assert reference_code(graph, [*steps, action]) == (None if code == "dead_end" else code)
        if code:
            assert (env.state, result.reward) == (before, 0)
        if fix:
            result = env.step(fix)
            assert result.info["error"] is None
            unasked = set(parse_action(fix).operation_ids) - set(command.operation_ids)
            assert len(unasked - before.scheduled_op_ids) <= 1 or not fits_unfused(graph)
        total += result.reward

    # Fixes alone lead from anywhere to the end.
    assume(fp.ScheduleBuilder(graph).candidates())
    while not env.done:
        total += env.step(env.step(None).info["fix"]).reward
    latency = fp.reference.evaluate(graph, env.schedule).total_latency
    assert total == env.score == pytest.approx(task.score(latency))
    assert 0 < total <= max(1, task.solver_latency / fp.lower_bound(graph)) + 1e-9


@given(graphs(max_extent=6))
def test_the_solvers_schedule_can_be_played(graph):
    task = solvable(graph)
    assert episode_return(task, lines(fp.solve(graph, iterations=300).schedule)) == 1
