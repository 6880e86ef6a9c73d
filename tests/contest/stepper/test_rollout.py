import math
import signal
from collections import Counter

import pytest

import fuseplan as fp
from support import two_matmuls

GRAPH = fp.generate.graph("transformer", ops=24, seed=0)


def finished(builder, *policy, **options):
    builder = builder.clone()
    builder.rollout(*policy, apply=True, **options)
    return builder


@pytest.mark.parametrize("options", [{}, {"wide": True}, {"max_ops": 2, "limit": 3}])
@pytest.mark.parametrize("policy", ["greedy", "random"])
def test_it_goes_on_from_the_builder_by_candidates(policy, options):
    builder = fp.ScheduleBuilder(GRAPH)
    builder.apply_best([0])
    before = builder.state
    value = builder.rollout(policy, **options)
    assert builder.state == before
    end = finished(builder, policy, **options)
    assert value == end.total_latency == fp.evaluate(GRAPH, end.schedule).total_latency
    assert end.rollout(policy) == value
    while end.step_count > 1:
        last = end.schedule[-1]
        end.undo()
        assert last in end.candidates(**options)
    assert end.state == before


def test_the_seed_alone_decides_a_random_rollout():
    used = fp.ScheduleBuilder(GRAPH)
    values = [used.rollout("random", seed=seed) for seed in range(-5, 5)]
    assert values[2] == fp.ScheduleBuilder(GRAPH).rollout("random", seed=-3)
    assert len(set(values)) > 5
    assert used.rollout() == used.rollout(seed=7) < min(values)


def test_random_takes_each_candidate_as_often():
    builder = fp.ScheduleBuilder(fp.Graph.from_json(two_matmuls()))
    firsts = Counter(finished(builder, "random", seed=seed).schedule[0] for seed in range(600))
    assert len(firsts) == len(builder.candidates()) == 3
    assert min(firsts.values()) > 160


def test_a_dead_end_is_infinite_and_changes_nothing():
    builder = fp.ScheduleBuilder(fp.Graph.from_json(two_matmuls(fast_memory_capacity=2)))
    assert (builder.rollout(apply=True), builder.step_count) == (math.inf, 0)


@pytest.mark.parametrize(
    "options", [{"policy": "best"}, {"policy": min}, {"seed": 0.5}, {"limit": 0}, {"max_ops": -1}]
)
def test_bad_arguments(options):
    with pytest.raises(fp.FuseplanError, match=next(iter(options))):
        fp.ScheduleBuilder(GRAPH).rollout(**options)


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs interval timers")
@pytest.mark.parametrize("wide", [False, True])
def test_a_signal_stops_it_and_leaves_the_builder_as_it_was(wide):
    builder, steps_seen = fp.ScheduleBuilder(fp.generate.graph("random", ops=3000)), []

    def handler(*_):
        # A call that did not poll would run the handler only once, at its end.
        steps_seen.append(builder.step_count)
        if len(steps_seen) == 3:
            raise KeyboardInterrupt

    previous = signal.signal(signal.SIGVTALRM, handler)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.01, 0.01)
        with pytest.raises(KeyboardInterrupt):
            builder.rollout(apply=True, wide=wide)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)
    assert (steps_seen, builder.state) == ([0, 0, 0], fp.ScheduleState())
