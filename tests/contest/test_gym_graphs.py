"""Lists of graphs, padding, and the observation for graph networks."""

import numpy as np
import pytest

import fuseplan as fp
from fuseplan.gym import TENSOR_FEATURES, ScheduleEnv
from support import two_matmuls

SMALL = fp.Graph.from_json(two_matmuls())
LARGE = fp.generate.graph("random", ops=12, seed=1)


def states(env, steps):
    rng, (observation, _) = np.random.default_rng(0), env.reset(seed=0)
    for _ in range(steps):
        yield observation
        observation, _, ended, _, _ = env.step(rng.choice(np.flatnonzero(env.action_masks())))
        if ended:
            observation, _ = env.reset()


def test_seeds_choose_from_a_list():
    env = ScheduleEnv([SMALL, LARGE])
    drawn = [(env.reset(seed=seed), env.graph)[1] for seed in [*range(8), *range(8)]]
    assert drawn[:8] == drawn[8:]
    assert set(drawn) == {SMALL, LARGE}


def test_padding_only_adds_rows_of_zeros():
    plain, padded = ScheduleEnv(LARGE), ScheduleEnv(LARGE, pad_to=20)
    parts = ScheduleEnv(LARGE, observation="graph", pad_to=(20, 50, 90))
    for observations in zip(*(states(env, 12) for env in (plain, padded, parts)), strict=True):
        state, ops, actions = plain.split(observations[0])
        assert ops.any(axis=1).all()
        expected = state, np.pad(ops, [(0, 8), (0, 0)]), actions
        assert all(map(np.array_equal, padded.split(observations[1]), expected))
        assert all(map(np.array_equal, parts.split(observations[2]), expected))


def test_a_graph_given_at_reset_stays_until_another_is():
    env = ScheduleEnv(LARGE)
    for options, graph in ({"graph": SMALL}, SMALL), (None, SMALL), ({"graph": None}, LARGE):
        observation, _ = env.reset(options=options)
        alone = ScheduleEnv(graph, pad_to=LARGE.op_count)
        assert np.array_equal(observation, alone.reset()[0])
        assert (env.graph, env.candidates()) == (graph, alone.candidates())
        assert (env.bound, env.forbidden_return) == (alone.bound, alone.forbidden_return)


def test_graphs_that_share_a_cache_keep_their_own_prices():
    slower = fp.Graph.from_json(two_matmuls(base_costs=[9000, 9000]))
    env = ScheduleEnv([SMALL, slower])
    for _ in states(env, 20):
        builder = fp.ScheduleBuilder(env.graph)
        for action in env.schedule:
            builder.apply(action)
        assert all(builder.peek(c).latency == c.latency for c in env.candidates())


@pytest.mark.parametrize("wide", [False, True])
def test_a_warm_cache_gives_a_new_builders_candidates(wide):
    env = ScheduleEnv(LARGE, wide=wide, max_actions=40)
    for _ in states(env, 60):
        builder = fp.ScheduleBuilder(LARGE)
        for action in env.schedule:
            builder.apply(action)
        assert env.candidates() == builder.candidates(limit=40, wide=wide)


def test_the_graph_observation_holds_the_graph_and_the_actions():
    env = ScheduleEnv([SMALL, LARGE], observation="graph")
    for observation in states(env, 25):
        assert observation in env.observation_space
        graph, first_tensor = env.graph, LARGE.op_count
        expected = []
        for op in graph.operations:
            for at, tensor in enumerate(op.input_tensor_ids):
                kind = at + 1 if op.op_type == fp.OpType.MATMUL else 0
                expected.append([first_tensor + tensor, op.id, kind])
            expected += [[op.id, first_tensor + tensor, 3] for tensor in op.output_tensor_ids]
        edges = np.vstack([observation["edges"], observation["edge_kinds"]]).T
        assert edges[observation["edge_mask"] == 1].tolist() == expected
        assert observation["op_mask"].sum() == graph.op_count
        assert observation["tensor_mask"].sum() == graph.tensor_count
        for name, field in ("action_ops", "operation_ids"), ("action_retains", "tensors_to_retain"):
            ids = [tuple(np.flatnonzero(row)) for row in observation[name]]
            offered = [getattr(candidate, field) for candidate in env.candidates()]
            assert ids == offered + [()] * (64 - len(offered))


def test_tensor_features():
    env = ScheduleEnv(SMALL, observation="graph")
    env.reset()
    assert env.candidates()[1].tensors_to_retain == (3,)
    tensors = dict(zip(TENSOR_FEATURES, env.step(1)[0]["tensors"].T, strict=True))
    assert tensors.pop("size") == pytest.approx([16384 / (16384 + 45000)] * 5)
    assert {name: list(column) for name, column in tensors.items()} == {
        "height": [0.5] * 5,
        "width": [0.5] * 5,
        "is_graph_input": [1, 1, 1, 0, 0],
        "is_graph_output": [0, 0, 0, 0, 1],
        "is_stored": [0] * 5,
        "is_resident": [0, 0, 0, 1, 0],
        "is_needed": [0, 0, 1, 1, 0],
    }
    stored = env.step(0)[0]["tensors"][:, TENSOR_FEATURES.index("is_stored")]
    assert list(stored) == [0, 0, 0, 0, 1]


def test_a_generated_graph_that_does_not_fit_is_drawn_again():
    sizes = []
    for tensors in 100, 9:
        env = ScheduleEnv(ops=6, family="random", observation="graph", pad_to=(6, tensors, 100))
        sizes.append(max(env.reset(seed=seed)[0]["tensor_mask"].sum() for seed in range(10)))
    assert sizes[0] > 9 >= sizes[1]


def test_graphs_that_cannot_be_played():
    for arguments, message in [
        ({"graph": []}, "empty list"),
        ({"graph": [SMALL, LARGE], "pad_to": 5}, r"graph\[1\] has 12 ops.* pad_to=12"),
        ({"graph": SMALL, "observation": "graph", "pad_to": (9, 2, 9)}, r"pad_to=\(9, 5, 9\)"),
        ({"ops": 6, "observation": "graph", "pad_to": (6, 1, 1)}, "a generated graph has"),
        ({"pad_to": (1, 2)}, "ops, tensors, edges"),
        ({"observation": "tree"}, "one of flat, graph"),
        ({"wide": "no"}, "True or False"),
    ]:
        with pytest.raises(fp.FuseplanError, match=message):
            ScheduleEnv(**arguments)
    env = ScheduleEnv(SMALL)
    with pytest.raises(fp.FuseplanError, match="room for 2; make the environment with pad_to=12"):
        env.reset(options={"graph": LARGE})
    with pytest.raises(TypeError, match="expected a Graph, not dict"):
        env.reset(options={"graph": two_matmuls()})
    env.reset()
    assert env.graph == SMALL
