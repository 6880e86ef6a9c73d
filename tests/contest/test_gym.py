import copy
import pickle
import warnings
from dataclasses import replace

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import fuseplan as fp
from fuseplan.gym import ACTION_FEATURES, OP_FEATURES, STATE_FEATURES, ScheduleEnv
from support import EXAMPLES, contest_problem, run_python, two_matmuls

ID = "fuseplan/Schedule-v0"
PROBLEM = EXAMPLES / "attention_block.json"


def play(env, choose):
    """Finishes the episode, and returns its rewards."""
    rewards, ended = [], False
    while not ended:
        ran = {op for action in env.schedule for op in action.operation_ids}
        assert all(set(c.operation_ids) - ran for c in env.candidates())
        observation, reward, ended, truncated, info = env.step(choose(env))
        assert observation in env.observation_space
        assert not truncated
        assert not info["forbidden"]
        assert np.array_equal(info["action_mask"], env.action_masks())
        assert env.action_masks().any() != ended
        rewards.append(reward)
    return rewards


def slowest(env):
    return np.argmax([candidate.latency for candidate in env.candidates()])


def at_random(seed):
    rng = np.random.default_rng(seed)
    return lambda env: rng.choice(np.flatnonzero(env.action_masks()))


def simple_bound(graph):
    native_w, native_h = graph.hardware.native_granularity[:2]
    compute = 0
    for op in graph.operations:
        output = graph.get_tensor(op.output_tensor_ids[0])
        compute += op.base_cost * -(-output.height // native_h) * -(-output.width // native_w)
    ends = graph.graph_input_tensor_ids | graph.graph_output_tensor_ids
    moved = sum(graph.get_tensor(tensor).size for tensor in ends)
    return max(compute, moved / graph.hardware.slow_memory_bandwidth)


@pytest.mark.parametrize(
    "options",
    [{"graph": PROBLEM}, {"ops": 8}, {"ops": 8, "observation": "graph"}],
    ids=["given", "generated", "graph"],
)
def test_check_env(options):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        check_env(gymnasium.make(ID, **options))


def test_the_id_can_name_its_module():
    code = f"import gymnasium; print(gymnasium.make('fuseplan.gym:{ID}', ops=3).graph.op_count)"
    assert run_python("-c", code).stdout == "3\n"


def test_without_the_extra():
    run = run_python("-c", "import sys; sys.modules['gymnasium'] = None; import fuseplan.gym")
    assert "`pip install gymnasium`" in run.stderr


@pytest.mark.parametrize("seed", range(8))
def test_the_return_is_latency_over_the_bound(seed):
    env = ScheduleEnv(ops=14, memory=("tight", "loose")[seed % 2], max_actions=4 + 4 * seed)
    for choose in at_random(seed), slowest:
        env.reset(seed=seed)
        total = sum(play(env, choose))
        latency = fp.evaluate(env.graph, env.schedule).total_latency
        assert total == pytest.approx(-latency / simple_bound(env.graph))
        assert env.forbidden_return <= total - 1 <= -2 + 1e-9


def test_contest_problem():
    env, choose = ScheduleEnv(contest_problem(5)), at_random(0)
    for _ in range(20):
        env.reset()
        assert env.forbidden_return < sum(play(env, choose)) < -1


@pytest.mark.parametrize("forbidden", [63, 64, -1])
@pytest.mark.parametrize("steps", [0, 2])
def test_a_forbidden_action_ends_the_episode(steps, forbidden):
    env = ScheduleEnv(PROBLEM)
    env.reset()
    earned = sum(env.step(0)[1] for _ in range(steps))
    assert not env.action_masks()[63]
    observation, reward, ended, _, info = env.step(forbidden)
    assert (ended, info["forbidden"], info["action_mask"].any()) == (True, True, False)
    assert earned + reward == pytest.approx(env.forbidden_return)
    assert observation in env.observation_space
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(0)


def test_observations_describe_the_state():
    env = ScheduleEnv(fp.Graph.from_json(two_matmuls()), max_actions=4)
    observation, _ = env.reset()
    assert [c.tensors_to_retain for c in env.candidates()] == [(), (3,), ()]
    actions = dict(zip(ACTION_FEATURES, env.split(observation)[2].T, strict=True))
    assert list(actions["is_allowed"]) == [1, 1, 1, 0]
    assert list(actions["new_ops"]) == [0.5, 0.5, 1, 0]
    assert actions["retained"] == pytest.approx([0, 16384 / 45000, 0, 0])
    latency = env.candidates()[2].latency
    assert actions["latency"][2] == pytest.approx(latency / (latency + env.bound))

    state, ops, _ = env.split(np.stack([observation, env.step(1)[0]]))
    assert list(state[:, STATE_FEATURES.index("ops_run")]) == [0, 0.5]
    for name, before, after in [
        ("is_ready", [1, 0], [0, 1]),
        ("is_resident", [0, 0], [1, 0]),
        ("is_stored", [0, 0], [0, 0]),
        ("is_graph_output", [0, 1], [0, 1]),
    ]:
        assert ops[..., OP_FEATURES.index(name)].tolist() == [before, after]


def test_seeds_choose_the_graphs():
    env, graphs = ScheduleEnv(family="random", ops=6), []
    for seed in 1, None, 1, None:
        env.reset(seed=seed)
        graphs.append(env.graph)
    assert graphs[:2] == graphs[2:]
    assert graphs[0] != graphs[1]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_a_copy_made_mid_episode_goes_on_alone(duplicate):
    env = gymnasium.make(ID, ops=12, render_mode="ansi")
    env.reset(seed=3)
    env.step(0)
    twin = duplicate(env)
    assert twin.render() == env.render()
    assert play(twin, at_random(1)) == play(env, at_random(1))
    assert np.array_equal(twin.reset()[0], env.reset()[0])


@pytest.mark.parametrize(
    ("mode", "options"),
    [("sync", {}), ("async", {"context": "fork"}), ("async", {"context": "spawn"})],
)
def test_vector_environments(mode, options):
    envs = gymnasium.make_vec(ID, 2, vectorization_mode=mode, vector_kwargs=options, ops=6)
    try:
        envs.action_space.seed(0)
        _, info = envs.reset(seed=0)
        episodes = 0
        for _ in range(20):
            assert np.array_equal(envs.call("action_masks"), info["action_mask"])
            actions = envs.action_space.sample(mask=tuple(info["action_mask"]))
            observations, _, ended, _, info = envs.step(actions)
            assert observations in envs.observation_space
            assert not info["forbidden"].any()
            episodes += ended.sum()
        assert episodes >= 4
    finally:
        envs.close()


def test_render():
    env = ScheduleEnv(fp.Graph.from_json(two_matmuls()), render_mode="ansi")
    env.reset()
    env.step(1)
    head, steps, actions = env.render().split("\n\n")
    assert head.startswith("1 of 2 ops run")
    assert head.endswith("resident: 3")
    assert (steps.split()[0], actions.split()[0]) == ("step", "action")


def test_frames_show_the_ops_that_ran():
    env = gymnasium.make(ID, graph=fp.Graph.from_json(two_matmuls()), render_mode="rgb_array")
    env.reset()
    frames = [env.render(), *((env.step(0), env.render())[1] for _ in range(2))]
    assert {(frame.shape, frame.dtype.name) for frame in frames} == {((256, 512, 3), "uint8")}
    (waiting, also), (first, still), (kept, second) = (f[50, [50, 250]].tolist() for f in frames)
    assert waiting == also == still != first == kept != second != waiting
    bar = frames[2][-20].tolist()
    assert bar.index(first) < bar.index(second)


def test_bad_arguments():
    graph = fp.Graph.from_json(two_matmuls())
    cramped = graph.with_hardware(replace(graph.hardware, fast_memory_capacity=2))
    for options, message in [
        ({"graph": cramped}, "no legal schedule is known"),
        ({"graph": graph, "ops": 5}, "ops: only for generated graphs"),
        ({"family": "lstm"}, "unknown family"),
        ({"max_actions": 0}, "max_actions is 0"),
        ({"render_mode": "human"}, "render_mode"),
    ]:
        with pytest.raises(fp.FuseplanError, match=message):
            ScheduleEnv(**options)
    env = ScheduleEnv(graph)
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(0)
    env.reset()
    with pytest.raises(TypeError):
        env.step(0.5)
