"""A schedule along the time axis, in few enough pieces to draw."""

from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple

from fuseplan._core.checks import capped
from fuseplan._core.contest import native_graph
from fuseplan._core.wording import run_of
from fuseplan._native import schedule_spans
from fuseplan._report.contest.records import SubgraphRecord
from fuseplan._report.contest.results import ScheduleRecord


class Span(NamedTuple):
    """Steps that follow one another, and the compute and transfer time within them."""

    label: str
    start: float
    end: float
    compute: float
    memory: float


class Stretch(NamedTuple):
    """One subgraph or, in a long schedule, a run of short ones."""

    subgraphs: tuple[SubgraphRecord, ...]
    start: float
    end: float
    spans: list[Span]

    @property
    def indices(self) -> str:
        return run_of(self.subgraphs[0].index, self.subgraphs[-1].index + 1)

    @property
    def bound(self) -> str:
        lead = sum(one.memory_bound_time - one.compute_bound_time for one in self.subgraphs)
        return "memory" if lead > 0 else "compute"

    @property
    def fullest(self) -> SubgraphRecord:
        return max(self.subgraphs, key=lambda subgraph: subgraph.working_set)


def timeline(explanation: ScheduleRecord, *, most_stretches: int, most_spans: int) -> list[Stretch]:
    """The stretches meet end to start, and so do the spans of each."""
    subgraphs = explanation.subgraphs
    times = list(accumulate((subgraph.latency for subgraph in subgraphs), initial=0.0))
    stretches = []
    if len(subgraphs) > most_stretches:
        for first, stop in _runs(times, 2 * times[-1] / (most_stretches - 1)):
            run = subgraphs[first:stop]
            compute, memory = sum(s.compute_time for s in run), sum(s.memory_time for s in run)
            span = Span("all steps", times[first], times[stop], compute, memory)
            stretches.append(Stretch(run, span.start, span.end, [span]))
        return stretches

    native, actions = native_graph(explanation.graph), explanation.schedule.actions
    for subgraph, rows in zip(subgraphs, schedule_spans(native, actions, most_spans), strict=True):
        start, end = times[subgraph.index : subgraph.index + 2]
        # Rounding must not carry a span past its subgraph, nor leave a gap.
        ends = list(accumulate((row[0] for row in rows), initial=start))
        edges = [capped(time, end, "a subgraph's steps outlast it") for time in ends]
        capped(end, ends[-1], "a subgraph outlasts its steps")
        edges[-1] = end
        for duration, compute, memory, *_ in rows:
            capped(max(compute, memory), duration, "a unit is busy for longer than its steps last")
        spans = [
            Span(_label(subgraph, *row[3:]), edges[at], edges[at + 1], *row[1:3])
            for at, row in enumerate(rows)
        ]
        stretches.append(Stretch((subgraph,), start, end, spans))
    return stretches


def _runs(times: list[float], long: float) -> Iterator[tuple[int, int]]:
    """Runs of subgraphs that last no longer than `long`, unless they are a single one."""
    first = 0
    for end in range(1, len(times) - 1):
        if times[end + 1] - times[first] > long:
            yield first, end
            first = end
    yield first, len(times) - 1


def _label(
    subgraph: SubgraphRecord,
    tiles: tuple[int, int],
    first_tile: tuple[int, int],
    steps: tuple[int, int] | None,
) -> str:
    if tiles[1] - tiles[0] > 1:
        return f"{tiles[1] - tiles[0]:,} tiles from {first_tile}"
    if steps is None or subgraph.steps_per_tile == 1:
        return f"tile {first_tile}"
    return f"tile {first_tile} step{'s' * (steps[1] - steps[0] > 1)} {run_of(*steps)}"
