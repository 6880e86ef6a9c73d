"""Simulated annealing on a `ScheduleEditor`: python examples/local_search.py [PROBLEM]

A step makes a few random edits close to each other, and then keeps them all or takes them all back.
"""

import random
import sys
import time
from pathlib import Path

import fuseplan as fp


def edit_near(editor: fp.ScheduleEditor, op: int, rng: random.Random) -> None:
    """Tries one random edit of the op's subgraph. A refused edit does no harm."""
    here = editor.subgraph_of(op)
    ops, kind = editor.ops(here), rng.random()
    if kind < 0.15:
        editor.split(here, ops[rng.randrange(len(ops)) :] if kind < 0.08 else [op])
    elif kind < 0.2:
        for tensor in editor.retained(here):
            editor.release(here, tensor)
    else:
        flow = editor.producers(here) + editor.consumers(here, 4)
        siblings = editor.siblings(here, 4) if rng.random() < 0.3 else ()
        other = rng.choice(siblings or flow or [here])
        lost = rng.choice(["refuse", "refuse", "retain", "recompute"])
        if kind < 0.5:
            editor.merge(here, other, lost=lost)
        elif kind < 0.75:
            editor.move(op, other, lost=lost)
        elif editor.reorder(other, after=here) is None:
            editor.reorder(here, after=editor.previous(other))
    here = editor.subgraph_of(op)
    if rng.random() < 0.4:
        for maker in here, editor.previous(here):
            if maker is not None:
                for tensor in editor.retainable(maker):
                    editor.retain(maker, tensor)


def anneal(graph: fp.Graph, seconds: float = 1.0, seed: int = 0) -> fp.Schedule:
    editor, rng = fp.ScheduleEditor(graph, exact=False), random.Random(seed)
    best, lowest = editor.schedule, editor.total_latency
    start, per_op = time.process_time(), lowest / graph.op_count
    while (progress := (time.process_time() - start) / seconds) < 1:
        temperature = 0.3 * per_op * 0.01**progress
        for _ in range(20):
            before, op = editor.total_latency, rng.randrange(graph.op_count)
            edit_near(editor, op, rng)
            while rng.random() < 0.5:
                op = rng.choice(editor.ops(editor.subgraph_of(op)))
                edit_near(editor, op, rng)
            if editor.total_latency - before > temperature * rng.expovariate(1):
                editor.rollback()
            editor.commit()
            if editor.total_latency < lowest:
                best, lowest = editor.schedule, editor.total_latency
    return best


if __name__ == "__main__":
    problem = sys.argv[1] if len(sys.argv) > 1 else Path(__file__).with_name("attention_block.json")
    graph = fp.Graph.from_json_file(problem)
    schedule = anneal(graph)
    for action in schedule:
        print(action)
    print(f"latency {fp.evaluate(graph, schedule).total_latency:.1f}")
