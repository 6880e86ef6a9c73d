"""The builder's steps, forks and rollouts."""

import random
import time

import numpy as np

import fuseplan as fp
from common import best_time, contest_graph, require_release_build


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

    def peek_best() -> None:
        for state, action in states:
            state.peek_best(action.operation_ids, action.tensors_to_retain)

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
        ("peek_best", peek_best, len(states)),
        ("peek_many, an action", lambda: [s.peek_many(c) for s, c in offers], offered),
        ("key", lambda: [state.key for state, _ in states], len(states)),
        ("candidates, seen before", lambda: [s.candidates() for s, _ in states], len(states)),
    ]:
        print(f"  {name:28}{best_time(work, clock=time.process_time) / calls * 1e6:10,.2f} µs")
    print(f"  {'candidates, new builder':28}{first_listing * 1e6:10,.2f} µs")
    start = time.process_time()
    for state, _ in states:
        state.candidates(wide=True)
    wide_listing = (time.process_time() - start) / len(states)
    print(f"  {'wide candidates, first time':28}{wide_listing * 1e6:10,.2f} µs")


def rollouts() -> None:
    print("rollouts a second from the start: on a new builder, then as many again")
    for number, count in (5, 1000), (21, 100):
        graph = contest_graph(number)

        def in_python(builder: fp.ScheduleBuilder, seed: int) -> object:
            return random_walk(builder, random.Random(seed))

        for name, finish in [
            ("a Python loop", in_python),
            ("random", lambda builder, seed: builder.rollout("random", seed=seed)),
            ("random, wide", lambda builder, seed: builder.rollout("random", seed=seed, wide=True)),
        ]:
            builder, rates = fp.ScheduleBuilder(graph), []
            for seeds in range(count), range(count, 2 * count):
                start = time.process_time()
                for seed in seeds:
                    finish(builder, seed)
                rates.append(count / (time.process_time() - start))
            print(
                f"  problem {number:<3}{name:16}{count:6,} times{rates[0]:10,.0f}{rates[1]:10,.0f}"
            )


if __name__ == "__main__":
    require_release_build()
    builder_calls()
    rollouts()
