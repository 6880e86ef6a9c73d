"""The builder.

Calls from Python, as means over the states of one random schedule of contest problem 21. Then
random rollouts a second from the start: on a new builder, which has no remembered prices or lists,
and as many again.
"""

import random
import time

import fuseplan as fp
from common import (
    contest_graph,
    cpu_time,
    scaled,
    table,
)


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

    rows = []
    for name, work, calls in [
        ("apply + undo", apply_and_undo, len(states)),
        ("clone", clone, len(states)),
        ("peek", peek, len(states)),
        ("peek_best", peek_best, len(states)),
        ("peek_many, an action", lambda: [s.peek_many(c) for s, c in offers], offered),
        ("key", lambda: [state.key for state, _ in states], len(states)),
        ("candidates, seen before", lambda: [s.candidates() for s, _ in states], len(states)),
    ]:
        rows.append([name, cpu_time(work) / calls * 1e6])
    rows.append(["candidates, new builder", first_listing * 1e6])
    start = time.process_time()
    for state, _ in states:
        state.candidates(wide=True)
    wide_listing = (time.process_time() - start) / len(states)
    rows.append(["wide candidates, first time", wide_listing * 1e6])
    print(table(["call", "µs"], rows))


def rollouts() -> None:
    rows = []
    for number, count in scaled([(5, 1000), (21, 100)], [(5, 10)]):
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
            rows.append([name, number, count, *rates])
    print(table(["rollouts", "problem", "count", "a second, at first", "and then"], rows))


if __name__ == "__main__":
    builder_calls()
    rollouts()
