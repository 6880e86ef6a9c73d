"""A beam search on `ScheduleBuilder`: python examples/beam_search.py [PROBLEM]"""

import sys
from collections.abc import Iterator
from pathlib import Path

import fuseplan as fp


def sweep(
    start: fp.ScheduleBuilder, estimate: list[float], width: int, wide: bool
) -> tuple[fp.ScheduleBuilder, list[float]]:
    """Keeps a beam for each number of ops run, so that only like progress is compared.

    `estimate` stands in for what each op will cost, to rank partial schedules. The result has a
    better one: each op's least share of any candidate's latency.
    """
    least = estimate.copy()
    beams: list[dict[bytes, tuple[float, fp.ScheduleBuilder]]] = [{} for _ in range(len(least) + 1)]
    beams[0][start.frontier_key] = (0.0, start)
    for beam in beams[:-1]:
        for excess, builder in sorted(beam.values(), key=lambda state: state[0])[:width]:
            ran = builder.state.scheduled_op_ids
            for candidate in builder.candidates(wide=wide):
                new_ops = set(candidate.operation_ids) - ran
                expected = sum(estimate[op] for op in new_ops)
                if candidate.latency < expected:
                    for op in new_ops:
                        least[op] = min(least[op], estimate[op] * candidate.latency / expected)
                builder.apply(candidate)
                score = excess + candidate.latency - expected
                target, key = beams[len(ran) + len(new_ops)], builder.frontier_key
                if key not in target or score < target[key][0]:
                    target[key] = (score, builder.clone())
                builder.undo()
        beam.clear()
    if not beams[-1]:
        raise SystemExit("no schedule is known for this graph")
    return min(beams[-1].values(), key=lambda state: state[0])[1], least


def sweeps(graph: fp.Graph, width: int = 16, wide: bool = True) -> Iterator[fp.ScheduleBuilder]:
    """Two schedules: by what each op costs alone, then by what the first sweep has learnt."""
    start = fp.ScheduleBuilder(graph)
    alone = [graph.subgraph([op]).best() for op in range(graph.op_count)]
    estimate = [0.0 if best is None else best.latency for best in alone]
    for _ in range(2):
        finished, estimate = sweep(start, estimate, width, wide)
        yield finished


def beam_search(graph: fp.Graph, width: int = 16, wide: bool = True) -> fp.ScheduleBuilder:
    return min(sweeps(graph, width, wide), key=lambda builder: builder.total_latency)


if __name__ == "__main__":
    problem = sys.argv[1] if len(sys.argv) > 1 else Path(__file__).with_name("attention_block.json")
    best = beam_search(fp.Graph.from_json_file(problem))
    for entry in best.state.schedule_history:
        print(entry)
    print(f"latency {best.total_latency:.1f}")
