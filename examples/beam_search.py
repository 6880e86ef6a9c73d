"""A beam search on `ScheduleBuilder`: python examples/beam_search.py [PROBLEM]"""

import sys
from pathlib import Path

import fuseplan as fp


def beam_search(graph: fp.Graph, width: int = 16) -> fp.ScheduleBuilder:
    """Keeps a beam for each number of ops run, so that only like progress is compared."""
    start = fp.ScheduleBuilder(graph)
    # What an op costs alone stands in for what it will cost, to rank partial schedules.
    alone = [graph.subgraph([op]).best() for op in range(graph.op_count)]
    estimate = [0.0 if best is None else best.latency for best in alone]

    beams: list[dict[bytes, tuple[float, fp.ScheduleBuilder]]] = [{} for _ in range(len(alone) + 1)]
    beams[0][start.frontier_key] = (0.0, start)
    for beam in beams[:-1]:
        for excess, builder in sorted(beam.values(), key=lambda state: state[0])[:width]:
            ran = builder.state.scheduled_op_ids
            for candidate in builder.candidates():
                new_ops = set(candidate.operation_ids) - ran
                score = excess + candidate.latency - sum(estimate[op] for op in new_ops)
                builder.apply(candidate)
                target, key = beams[len(ran) + len(new_ops)], builder.frontier_key
                if key not in target or score < target[key][0]:
                    target[key] = (score, builder.clone())
                builder.undo()
        beam.clear()
    if not beams[-1]:
        raise SystemExit("no schedule is known for this graph")
    return min(beams[-1].values(), key=lambda state: state[0])[1]


if __name__ == "__main__":
    problem = sys.argv[1] if len(sys.argv) > 1 else Path(__file__).with_name("attention_block.json")
    best = beam_search(fp.Graph.from_json_file(problem))
    for entry in best.state.schedule_history:
        print(entry)
    print(f"latency {best.total_latency:.1f}")
