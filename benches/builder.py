"""The builder's steps and forks, and the environment's steps."""

import random
import time

import numpy as np

import fuseplan as fp
from common import best_time, contest_graph, require_release_build
from fuseplan.gym import ScheduleEnv


def random_walk(builder: fp.ScheduleBuilder, rng: random.Random) -> list[fp.Candidate]:
    """Finishes a clone with random candidates."""
    builder, taken = builder.clone(), []
    while not builder.done:
        taken.append(rng.choice(builder.candidates()))
        builder.apply(taken[-1])
    return taken


def builder_calls() -> None:
    """Each figure is the mean over the states of one random schedule."""
    builder = fp.ScheduleBuilder(contest_graph(21))
    start = time.process_time()
    actions = random_walk(builder, random.Random(0))
    first_listing = (time.process_time() - start) / len(actions)
    states = []
    for action in actions:
        states.append((builder.clone(), action.action))
        builder.apply(action)
    offers = [(state, state.candidates()) for state, _ in states]
    offered = sum(len(candidates) for _, candidates in offers)

    def apply_and_undo() -> None:
        for state, action in states:
            state.apply(action)
            state.undo()

    def peek() -> None:
        for state, action in states:
            state.peek(action)

    def clone() -> None:
        for state, _ in states:
            state.clone()

    print(
        f"problem 21: {len(states)} states, {np.mean([len(a.operation_ids) for a in actions]):.1f} "
        f"ops an action, {offered / len(states):.0f} candidates a state"
    )
    for name, work, calls in [
        ("apply + undo (target 3)", apply_and_undo, len(states)),
        ("clone (target 2)", clone, len(states)),
        ("peek", peek, len(states)),
        ("peek_many, an action", lambda: [s.peek_many(c) for s, c in offers], offered),
        ("key", lambda: [state.key for state, _ in states], len(states)),
        ("candidates, seen before", lambda: [s.candidates() for s, _ in states], len(states)),
    ]:
        print(f"  {name:28}{best_time(work, clock=time.process_time) / calls * 1e6:10,.2f} µs")
    print(f"  {'candidates, new builder':28}{first_listing * 1e6:10,.2f} µs")


def masked_random_steps(env: ScheduleEnv, steps: int, rng: np.random.Generator) -> float:
    """Steps a second, with the resets and the drawing of actions."""
    start = time.process_time()
    env.reset(seed=int(rng.integers(2**32)))
    for _ in range(steps):
        allowed = np.flatnonzero(env.action_masks())
        if env.step(allowed[rng.integers(len(allowed))])[2]:
            env.reset()
    return steps / (time.process_time() - start)


def environment_steps() -> None:
    print("masked random steps a second: in a new environment, then in as many steps more")
    rng = np.random.default_rng(0)
    for name, env, steps in [
        ("problem 5 (target 20,000)", ScheduleEnv(contest_graph(5)), 10_000),
        ("problem 21", ScheduleEnv(contest_graph(21)), 2_000),
        ("a new 30-op graph each reset", ScheduleEnv(), 2_000),
    ]:
        first, second = (masked_random_steps(env, steps, rng) for _ in range(2))
        print(f"  {name:30}{steps:7,} steps{first:10,.0f}{second:10,.0f}")


if __name__ == "__main__":
    require_release_build()
    builder_calls()
    environment_steps()
