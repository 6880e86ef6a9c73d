"""Signal handlers run in the middle of long native calls, and their exceptions end them.

Python runs a handler only once for all the signals that a deaf call has missed. So a handler that
raises on its third run stops only a call that polls.
"""

import os
import signal
from functools import cache

import pytest

import fuseplan as fp
from support import two_matmuls

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs interval timers")

CONFIG = (2, 2, 1)


def staircase(shapes, *, depths, capacity=10**9, native=2):
    """Ever taller and narrower sinks, linked by one scalar. Each has a MatMul if `depths`."""
    tensors, operations = [fp.Tensor(0, 1, 1)], []

    def new(height, width):
        tensors.append(fp.Tensor(len(tensors), width, height))
        return len(tensors) - 1

    def op(kind, inputs, *shape):
        operations.append(fp.Operation(len(operations), kind, inputs, [new(*shape)], 5))
        return len(tensors) - 1

    for at in range(shapes):
        height, width, inputs = 5 * at + 6, 5 * (shapes - at) + 2, [0]
        if depths:
            inputs.append(op("MatMul", [new(height, at + 2), new(at + 2, width)], height, width))
        op("Pointwise", inputs, height, width)
    graph = fp.Graph(tensors, operations, fp.HardwareSpec(capacity, 1, (native, native)))
    return graph, fp.Action(range(len(operations)), CONFIG)


@cache
def slow_to_price():
    graph, action = staircase(1500, depths=True)
    return graph, action, graph.subgraph(action.operation_ids)


def stopped_by_third_signal(call, *args, meanwhile=lambda: None):
    runs = []

    def handler(*_):
        runs.append(meanwhile())
        if len(runs) == 3:
            raise KeyboardInterrupt

    before = signal.signal(signal.SIGALRM, handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.05, 0.05)
        call(*args)
    except KeyboardInterrupt:
        return True
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
    return False


def small_prices():
    graph, action = fp.Graph.from_json(two_matmuls()), fp.Action([0, 1], (128, 128, 32))
    subgraph = graph.subgraph([0, 1])
    return (
        fp.evaluate(graph, [action]).total_latency,
        subgraph.evaluate(action.config).latency,
        fp.ScheduleBuilder(graph).peek(action).latency,
        subgraph.best().latency,
    )


PRICING_CALLS = {
    "evaluate": lambda g, a, s: fp.evaluate(g, [a]),
    "to_json": lambda g, a, s: fp.Schedule([a]).to_json(g),
    "Subgraph.evaluate": lambda g, a, s: s.evaluate(CONFIG),
    "best": lambda g, a, s: s.best(),
    "one config": lambda g, a, s: s.evaluate_configs([CONFIG]),
    "configs on threads": lambda g, a, s: s.evaluate_configs([CONFIG] * 2, threads=2),
    "one schedule": lambda g, a, s: fp.evaluate_batch(g, [[a]]),
    "schedules on threads": lambda g, a, s: fp.evaluate_batch(g, [[a]] * 2, threads=2),
    "one genome": lambda g, a, s: fp.evaluate_partitions(g, [[0] * g.op_count]),
    "genomes on threads": lambda g, a, s: fp.evaluate_partitions(
        g, [[0] * g.op_count] * 9, None, 2
    ),
    "peek": lambda g, a, s: fp.ScheduleBuilder(g).peek(a),
    "peek_many": lambda g, a, s: fp.ScheduleBuilder(g).peek_many([a]),
    "explain": lambda g, a, s: fp.explain(g, [a]),
    "why_not_fused": lambda g, a, s: fp.why_not_fused(g, [a], 0, 1),
    "solve from it": lambda g, a, s: fp.solve(g, initial=[a]),
}


@pytest.mark.parametrize("name", PRICING_CALLS)
def test_one_expensive_subgraph(name):
    expected, seen = small_prices(), []
    # The handler calls the library too, while this thread's buffers are in use.
    assert stopped_by_third_signal(
        PRICING_CALLS[name], *slow_to_price(), meanwhile=lambda: seen.append(small_prices())
    )
    assert {*seen, small_prices()} == {expected}


def test_an_interrupted_action_is_not_taken():
    graph, action, _ = slow_to_price()
    builder = fp.ScheduleBuilder(graph)
    key = builder.key
    assert stopped_by_third_signal(builder.apply, action)
    assert (builder.step_count, builder.key) == (0, key)


def test_analysing():
    graph, action = staircase(30_000, depths=False)
    assert stopped_by_third_signal(graph.subgraph, action.operation_ids)


def test_a_search_in_which_nothing_fits():
    graph, action = staircase(6000, depths=False, capacity=100, native=2**20)
    assert stopped_by_third_signal(graph.subgraph(action.operation_ids).best)
