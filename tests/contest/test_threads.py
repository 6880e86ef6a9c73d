"""Python threads that call at the same moment. `.ci/free-threaded` runs these without a GIL."""

import contextlib
import gc
import random
import sys
import sysconfig
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fuseplan as fp
import fuseplan.chip as fc
from fuseplan.gym import ScheduleVectorEnv
from support import run_python

THREADS = 4


@pytest.fixture(autouse=True)
def _frequent_switches():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    yield
    sys.setswitchinterval(interval)


def new_graph():
    """With none of its tables or prices worked out yet."""
    return fp.generate.graph("transformer", ops=20, seed=1)


def together(work):
    """`work(0)`, `work(1)` and so on, started at once."""
    start = threading.Barrier(THREADS)

    def run(number):
        start.wait(timeout=60)
        return work(number)

    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(run, range(THREADS)))


def prices(graph, rng):
    subgraphs = [graph.subgraph([op]) for op in rng.sample(range(graph.op_count), 10)]
    schedule = fp.unfused_schedule(graph)
    return [sub.best() for sub in subgraphs], [fp.evaluate(graph, schedule) for _ in range(20)]


def tables(graph, rng):
    return graph.tensors, graph.operations, graph.tensor_consumers, graph.topological_order


def genomes(graph, rng):
    labels = np.random.default_rng(rng.getrandbits(32)).integers(0, 8, (20, graph.op_count))
    result = fp.evaluate_partitions(graph, labels, threads=2)
    return result.latency.tolist(), result.labels.tolist(), result.schedule(0)


def walk(graph, rng):
    builder = fp.ScheduleBuilder(graph)
    while not builder.done:
        builder.apply(rng.choice(builder.candidates(max_ops=3)))
    return builder.schedule


def edits(graph, rng):
    editor = fp.ScheduleEditor(graph)
    for _ in range(40):
        editor.move(rng.randrange(graph.op_count), rng.choice(editor.order), lost="recompute")
    return editor.schedule


def episodes(graph, rng):
    envs = ScheduleVectorEnv(graph, num_envs=4, max_ops=3, threads=2)
    _, info = envs.reset(seed=0)
    seen = []
    for _ in range(20):
        actions = [rng.randrange(max(1, count)) for count in info["action_mask"].sum(axis=1)]
        observations, rewards, _, _, info = envs.step(actions)
        seen.append((observations.tobytes(), rewards.tolist()))
    return seen


def explanations(graph, rng):
    """Its records are made by hand, and hidden from the collector."""
    explanation = fp.explain(graph, fp.unfused_schedule(graph))
    gc.collect()
    return explanation.subgraphs


def solutions(graph, rng):
    return fp.solve(graph, iterations=50, seed=rng.randrange(9), threads=1).schedule


@pytest.mark.parametrize(
    "work", [prices, tables, genomes, walk, edits, episodes, explanations, solutions]
)
def test_threads_that_share_a_graph_get_what_one_thread_gets(work):
    graph, alone = new_graph(), new_graph()
    expected = [work(alone, random.Random(number)) for number in range(THREADS)]
    assert together(lambda number: work(graph, random.Random(number))) == expected


def test_threads_share_a_workload_and_a_mapping():
    builder = fc.WorkloadBuilder()
    fc.blocks.linear(builder, builder.input("x", (64, 256)), 128)
    mapping = fc.solve(builder.build(), "edge", iterations=1).mapping
    assert together(lambda _: fc.evaluate(mapping)) == [fc.evaluate(mapping)] * THREADS


def test_clones_of_one_builder_go_their_own_ways():
    graph = new_graph()
    actions, root = list(fp.unfused_schedule(graph)), fp.ScheduleBuilder(graph)
    for action in actions:
        root.apply(action)

    def rewind(number):
        for _ in range(200):
            clone = root.clone()
            for _ in range(5 + number):
                clone.undo()
            for action in actions[-5 - number :]:
                clone.apply(action)
        return clone.key, clone.schedule

    assert together(rewind) == [(root.key, root.schedule)] * THREADS


@contextlib.contextmanager
def unless_in_use():
    try:
        yield
    except RuntimeError as error:
        if "borrowed" not in str(error):
            raise


def test_a_shared_builder_takes_a_call_whole_or_refuses_it():
    graph = new_graph()
    builder, first = fp.ScheduleBuilder(graph), fp.unfused_schedule(graph)[0]

    def push_and_pop(number):
        net = 0
        for _ in range(2000):
            with unless_in_use():
                builder.apply(first)
                net += 1
                builder.undo()
                net -= 1
        return net

    assert sum(together(push_and_pop)) == builder.step_count == len(builder.schedule)
    price = fp.ScheduleBuilder(graph).peek(first).latency
    assert builder.total_latency == pytest.approx(builder.step_count * price)


def test_a_shared_editor_stays_legal():
    graph = new_graph()
    editor = fp.ScheduleEditor(graph)
    start = editor.total_latency

    def edit(number):
        rng, changes = random.Random(number), []
        for _ in range(300):
            # Another thread may have merged the chosen subgraph away.
            with unless_in_use(), contextlib.suppress(fp.FuseplanError):
                changes.append(editor.move(rng.randrange(graph.op_count), rng.choice(editor.order)))
                if changes[-1] and rng.random() < 0.9:
                    changes.append(editor.undo())
        return sum(filter(None, changes)), len(changes)

    changes, counts = zip(*together(edit), strict=True)
    assert sum(counts) > 0
    assert editor.total_latency == pytest.approx(start + sum(changes))
    assert editor.total_latency == pytest.approx(fp.evaluate(graph, editor.schedule).total_latency)


def test_an_array_may_change_while_it_is_read():
    subgraph, options = new_graph().subgraph([0]), [(8, 8, 1), (16, 8, 1)]
    configs = np.tile(options[0], (2000, 1))

    def read_or_write(number):
        seen = set()
        for turn in range(20):
            if number % 2:
                configs[:] = options[turn % 2]
            else:
                seen.update(subgraph.evaluate_configs(configs).latency.tolist())
        return seen

    seen = set().union(*together(read_or_write))
    assert seen
    assert seen <= {subgraph.evaluate(config).latency for config in options}


def test_threads_may_be_the_first_to_use_a_name():
    run = run_python(
        "-c",
        "import sys, threading, fuseplan as fp\n"
        "names = 'Graph evaluate solve ScheduleBuilder explain sweep chip gym testing'.split()\n"
        "start = threading.Barrier(len(names))\n"
        "def load(name): start.wait(); getattr(fp, name)\n"
        "threads = [threading.Thread(target=load, args=[name]) for name in names]\n"
        "for thread in threads: thread.start()\n"
        "for thread in threads: thread.join()\n",
    )
    assert (run.status, run.stderr) == (0, "")


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="this Python has a GIL")
def test_the_gil_stays_off():
    assert not sys._is_gil_enabled()
