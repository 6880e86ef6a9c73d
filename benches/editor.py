"""The editor.

µs a call from Python. The graph repeats a layer of five ops, two of which read one weight that all
layers share. Each pair is for calls in 20 layers spread over the graph, and in any layer; the
second grows once the tables outgrow the processor's caches.
"""

import math
import random
from collections.abc import Callable

import fuseplan as fp
from common import (
    contest_graph,
    cpu_time,
    figure,
    scaled,
    table,
)

SIZES = scaled((100, 10_000, 100_000), (200,))
LAYER_OPS = 5
CALLS = 2_000


def layers(ops: int) -> fp.Graph:
    """Op 0 makes a weight, which two ops of every layer read. Op n makes tensor n + 2."""
    weight, inputs = 2, [[0]]
    for first in range(1, ops, LAYER_OPS):
        x, made = first + 1 if first > 1 else 1, first + 2
        inputs += [[x, weight], [made], [weight], [made + 1, made + 2], [made + 3]]
    operations = [
        fp.Operation(op, "MatMul" if op % LAYER_OPS == 1 else "Pointwise", reads, [op + 2], 700)
        for op, reads in enumerate(inputs)
    ]
    tensors = [fp.Tensor(tensor, 256, 256) for tensor in range(len(inputs) + 2)]
    return fp.Graph(tensors, operations, fp.HardwareSpec(120_000, 30, (128, 128)))


def calls(editor: fp.ScheduleEditor) -> dict[str, Callable[[int], object]]:
    """Each takes the first op of a layer, which is also the id of its subgraph."""

    def refused(delta: float | None) -> None:
        assert delta is None

    merge, undo, ids, rng = editor.merge, editor.undo, editor.subgraphs, random.Random(0)
    return {
        "merge + undo": lambda at: (merge(at, at + 1), undo()),
        "split + undo": lambda at: (editor.split(at + 3, (at + 4,)), undo()),
        "move + undo": lambda at: (editor.move(at + 3, at + 2), undo()),
        "reorder + undo": lambda at: (editor.reorder(at + 2, 0), undo()),
        "retain + undo": lambda at: (editor.retain(at, at + 2), undo()),
        "refused: disconnected": lambda at: refused(merge(at + 1, at + 2)),
        "refused: the weight is lost": lambda at: refused(merge(0, at)),
        "refused: too far": lambda at: refused(merge(0, at, lost="recompute")),
        "random subgraph + its ops": lambda _: editor.ops(rng.choice(ids)),
        "subgraph_of + next": lambda at: editor.next(editor.subgraph_of(at)),
        "producers": editor.producers,
        "consumers + siblings, 4 nearest": lambda at: (
            editor.consumers(0, 4),
            editor.siblings(at, 4),
        ),
        "total_latency": lambda _: editor.total_latency,
        # The worst case for the labels that keep the order. It is last, since it is not undone.
        "reorder, always into one gap": lambda at: editor.reorder(at + 2, 0),
    }


def prepared(ops: int) -> fp.ScheduleEditor:
    """Each op alone, in order, but for the last two of each layer."""
    graph = layers(ops)
    editor = fp.ScheduleEditor(graph, [fp.Action([op], (64, 64, 64)) for op in range(ops + 1)])
    for first in range(1, ops, LAYER_OPS):
        editor.merge(first + 3, first + 4)
    editor.commit()
    return editor


def seconds(work: Callable[[], object]) -> float:
    return cpu_time(work, repeats=3, least_seconds=0.02)


def times_at(ops: int) -> dict[str, list[float]]:
    """Seconds a call: in 20 layers, which stay in the processor's caches, and in any layer."""
    editor, rng, firsts = prepared(ops), random.Random(0), range(1, ops, LAYER_OPS)
    schedule = editor.schedule
    whole = {
        "clone": [seconds(editor.clone)],
        "fp.evaluate, for comparison": [seconds(lambda: fp.evaluate(editor.graph, schedule))],
    }
    few, anywhere = rng.sample(firsts, 20) * (CALLS // 20), rng.choices(firsts, k=CALLS)

    def each(call: Callable[[int], object], places: list[int]) -> float:
        return seconds(lambda: list(map(call, places))) / CALLS

    return {name: [each(c, few), each(c, anywhere)] for name, c in calls(editor).items()} | whole


def scaling() -> None:
    columns = [times_at(ops) for ops in SIZES]
    rows = [
        [name, *(" / ".join(figure(taken * 1e6) for taken in times[name]) for times in columns)]
        for name in columns[0]
    ]
    print(table(["call", *(f"{ops:,} ops" for ops in SIZES)], rows))


def drift(edits: int) -> None:
    graph = contest_graph(5)
    editor, rng, made = fp.ScheduleEditor(graph), random.Random(0), 0
    while made < edits:
        for op in rng.choices(range(graph.op_count), k=10):
            here = editor.subgraph_of(op)
            if editor.split(here, (op,)) is None and (following := editor.next(here)) is not None:
                editor.merge(here, following)
        made += editor.undo_depth
        if rng.random() < 0.5:
            editor.rollback()
        editor.commit()
    report = fp.evaluate(graph, editor.schedule)
    exact = math.fsum(subgraph.latency for subgraph in report.subgraphs)
    error = editor.total_latency - exact
    print(f"After {made:,} edits, about half of them undone, `total_latency` is off by {error:g}.")


if __name__ == "__main__":
    scaling()
    drift(scaled(1_000_000, 1000))
