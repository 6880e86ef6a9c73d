"""Tasks, observations, and the environment as a Python value."""

import copy
import dataclasses
import pickle
import runpy
import sys

import pytest

import fuseplan as fp
from fuseplan.text import LEVELS, Command, Task, TextEnv, _tasks
from support import EXAMPLES, run_python, two_matmuls

GRAPH = fp.Graph.from_json(two_matmuls())


def test_levels_rise_and_have_room():
    tasks = [Task.generate(level, seed=1) for level in LEVELS]
    greedy = [
        t.score(fp.evaluate(t.graph, fp.greedy_schedule(t.graph)).total_latency) for t in tasks
    ]
    assert greedy == sorted(set(greedy), reverse=True)
    assert [task.graph.op_count for task in tasks] == [4, 8, 14, 22, 32]
    assert all(task.unfused_latency >= 1.3 * task.solver_latency for task in tasks)


def test_tasks_stay_the_same():
    """Published scores rest on these, so a change to the generator or solver must be a decision."""
    tasks = [Task.generate(level, seed=1) for level in LEVELS]
    latencies = [(round(task.unfused_latency), round(task.solver_latency)) for task in tasks]
    assert latencies == [
        (3413, 1920),
        (5507, 3456),
        (139268, 53250),
        (46596, 15008),
        (573999, 241449),
    ]


def test_seeds_give_different_tasks():
    assert len({Task.generate(2, seed).graph for seed in range(5)}) == 5


def test_an_interrupted_search_makes_no_task(monkeypatch):
    cut_short = dataclasses.replace(fp.solve(GRAPH, iterations=0), stop_reason="interrupted")
    monkeypatch.setattr(_tasks, "solve", lambda *args, **options: cut_short)
    with pytest.raises(KeyboardInterrupt):
        Task.from_graph(GRAPH)


def test_an_observation():
    problem = two_matmuls(widths=[64, 32, 16, 32, 16], heights=[8, 64, 32, 8, 8])
    env = TextEnv(fp.Graph.from_json(problem | {"native_granularity": [64, 32]}), chat=True)
    rules, graph, state = env.reset().observation.split("\n\n")
    assert graph.splitlines()[1:] == [
        "fast memory 45000 elements, bandwidth 10, native [w,h,k] = [64,32,64]",
        "inputs: T0 8x64, T1 64x32, T2 32x16",
        "op 0: T3 8x32 = MatMul(T0,T1), cost 2000, read by op 1",
        "op 1: T4 8x16 = MatMul(T3,T2), cost 2000",
        "outputs: T4",
        "Running each op alone, where it fits, takes 4,000.0.",
    ]
    assert "SCHEDULE ops=" in rules
    assert "replies left 8" in state
    assert env.step("ops=[0] retain=[3] order=row_snake").observation.splitlines() == [
        "ACCEPTED SCHEDULE ops=[0] config=[32,8,64] retain=[3] order=row_snake "
        "with latency 2,000.0",
        "",
        "STATE",
        "latency so far 2,000.0, replies left 7",
        "ops left: 1",
        "ops whose inputs are ready: 1",
        "resident, for your next step only: T3",
        "What is your next SCHEDULE line?",
    ]


def test_without_chat_each_observation_stands_alone():
    env = TextEnv(GRAPH)
    preamble = env.reset().observation.partition("STATE")[0]
    assert all(env.step(reply).observation.startswith(preamble) for reply in ("?", "ops=[0]"))


def test_actions_need_not_be_text():
    env = TextEnv(GRAPH)
    assert env.step(fp.Action([2**70], (1, 1, 1))).info["fix"] == "SCHEDULE ops=[0]"
    assert env.step(fp.Action([0], (128, 128, 32))).info["latency"] > 0
    assert env.step(Command([1])).info["finished"]
    after = env.step(Command([1]))
    assert (after.done, after.reward, after.info["error"]) == (True, 0, "episode_over")


@pytest.mark.parametrize(
    "twin_of", [copy.copy, copy.deepcopy, lambda v: pickle.loads(pickle.dumps(v))]
)
def test_values_copy_and_pickle(twin_of):
    env = TextEnv(GRAPH)
    result = env.step("ops=[0] retain=[3]")
    for value in result, env.task, Command([0], (1, 2, 3)):
        assert twin_of(value) == value
        assert len(repr(value)) < 200
    twin = twin_of(env)
    ending = twin.step("ops=[1]")
    assert (twin.done, env.done) == (True, False)
    assert env.step("ops=[1]") == ending


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: Task.generate(6), fp.FuseplanError, "level is 6; the limit is 5"),
        (lambda: Task.generate("task1_linear"), fp.FuseplanError, "must be a whole number"),
        (lambda: Task.generate(1, -1), fp.FuseplanError, "seed is -1"),
        (lambda: Task(GRAPH, 0, None), fp.FuseplanError, "solver_latency is 0"),
        (lambda: Task.from_graph(two_matmuls()), TypeError, "Graph.from_json reads a dict"),
        (lambda: TextEnv("problem.json"), TypeError, "expected a Task or a Graph"),
        (lambda: TextEnv(GRAPH, 0), fp.FuseplanError, "max_steps is 0"),
        (lambda: TextEnv(GRAPH).step(b"ops=[0]"), TypeError, "not bytes"),
        (lambda: TextEnv(fp.Graph([], [], GRAPH.hardware)), fp.FuseplanError, "no ops"),
        (
            lambda: TextEnv(fp.Graph.from_json(two_matmuls(fast_memory_capacity=1))),
            fp.NoScheduleError,
            "op",
        ),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_it_needs_only_numpy():
    run = run_python(
        "-c",
        "import sys, numpy; before = set(sys.modules); import fuseplan.text\n"
        "print(*{name.partition('.')[0] for name in set(sys.modules) - before})",
    )
    assert {"fuseplan"} == set(run.stdout.split()) - sys.stdlib_module_names - {"numpy"}


def test_the_example_beats_the_unfused_schedule(capsys, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["text_agent.py"])
    runpy.run_path(str(EXAMPLES / "text_agent.py"), run_name="__main__")
    assert 0.5 < float(capsys.readouterr().out.split()[-1]) <= 1
