"""The editor's calls at growing sizes, and how near the example's annealer gets to the solver."""

import math
import random
import runpy
import statistics
import time
from collections.abc import Callable

import fuseplan as fp
from common import ROOT, best_time, contest_graph, require_release_build

SIZES = (100, 1_000, 10_000, 100_000)
LAYER_OPS = 5
CALLS = 2_000
ANNEAL = runpy.run_path(str(ROOT / "examples" / "local_search.py"))["anneal"]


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
    return best_time(work, repeats=3, least_seconds=0.02, clock=time.process_time)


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
    print("µs a call: in 20 layers spread over the graph / in any layer")
    print(f"  {'ops':32}" + "".join(f"{ops:14,}" for ops in SIZES))
    for name in columns[0]:
        cells = (" / ".join(f"{taken * 1e6:,.1f}" for taken in times[name]) for times in columns)
        print(f"  {name:32}" + "".join(f"{cell:>14}" for cell in cells))


def drift(edits: int = 1_000_000) -> None:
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
    print(f"after {made:,} edits, total_latency is off by {editor.total_latency - exact}")


def annealing(title: str, graphs: dict[str, fp.Graph]) -> None:
    print(f"{title}: latency over fp.solve's, with 1 s and one thread each")
    ratios = []
    for name, graph in graphs.items():
        solved = fp.solve(graph, time_limit=1, threads=1).latency
        unfused = fp.ScheduleEditor(graph).total_latency
        ratios.append(fp.evaluate(graph, ANNEAL(graph)).total_latency / solved)
        print(f"  {name:20} unfused {unfused / solved:6.3f}, annealed {ratios[-1]:6.3f}")
    within = [sum(ratio <= 1 + share for ratio in ratios) for share in (0.001, 0.01, 0.02)]
    print(
        f"  within 0.1%, 1% and 2%: {within} of {len(ratios)}; worst {max(ratios):.3f}, "
        f"geometric mean {statistics.geometric_mean(ratios):.4f}"
    )


if __name__ == "__main__":
    require_release_build()
    scaling()
    drift()
    annealing("the contest", {f"problem {n}": contest_graph(n) for n in range(1, 25)})
    generated = {
        f"{family}, {memory}": fp.generate.graph(family, ops=60, memory=memory)
        for family in fp.generate.FAMILIES
        for memory in ("tight", "loose")
    }
    annealing("generated graphs of 60 ops", generated)
