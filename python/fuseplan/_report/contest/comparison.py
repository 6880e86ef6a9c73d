"""`compare` and its result."""

from collections.abc import Iterator
from typing import Any

from fuseplan._core.contest import Graph, ScheduleError, ScheduleLike
from fuseplan._core.values import FrozenDict
from fuseplan._report.contest.explanation import ExplainedSubgraph, Explanation, explain
from fuseplan._report.contest.render.text import comparison_report
from fuseplan._report.contest.results import ComparedRegion, ComparisonRecord


class Comparison(ComparisonRecord):
    """How two schedules of one graph differ. `print` gives a summary."""

    __slots__ = ()
    first: Explanation
    second: Explanation

    def __str__(self) -> str:
        return comparison_report(self)

    def __repr__(self) -> str:
        return (
            f"<Comparison: latency {self.first.total_latency:g} to {self.second.total_latency:g}, "
            f"{len(self.regions):,} regions differ>"
        )


def compare(graph: Graph, first: ScheduleLike, second: ScheduleLike) -> Comparison:
    """Where two legal schedules of `graph` differ, and what each difference costs."""
    pair = _explained(graph, first, "first"), _explained(graph, second, "second")
    regions = [
        ComparedRegion(
            tuple(sorted({op.id for subgraph in ones for op in subgraph.ops})),
            (tuple(one.index for one in ones), tuple(other.index for other in others)),
            (sum(one.latency for one in ones), sum(other.latency for other in others)),
            changes,
        )
        for ones, others in _regions(*pair)
        if (changes := _changes(pair, ones, others))
    ]
    regions.sort(key=lambda region: -abs(region.latencies[1] - region.latencies[0]))
    before, after = pair[0].traffic(), pair[1].traffic()
    moved = ((id, (before.get(id, 0), after.get(id, 0))) for id in sorted(before.keys() | after))
    traffic = FrozenDict((id, both) for id, both in moved if both[0] != both[1])
    return Comparison(*pair, tuple(regions), traffic)


def _explained(graph: Graph, schedule: ScheduleLike, which: str) -> Explanation:
    try:
        return explain(graph, schedule)
    except ScheduleError as error:
        detail = f"{error.detail} (in the {which} schedule)"
        raise ScheduleError(error.code, detail, error.subgraph) from None


_Subgraphs = list[ExplainedSubgraph]


def _regions(first: Explanation, second: Explanation) -> Iterator[tuple[_Subgraphs, _Subgraphs]]:
    """The subgraphs of both schedules, in the smallest sets that share no op with another."""
    both = first.subgraphs + second.subgraphs
    count = len(first.subgraphs)
    running: dict[int, list[int]] = {}
    for at, subgraph in enumerate(both):
        for op in subgraph.ops:
            running.setdefault(op.id, []).append(at)
    seen = [False] * len(both)
    for start in range(count):
        linked, pending = [], [start]
        while pending:
            if not seen[at := pending.pop()]:
                seen[at] = True
                linked.append(at)
                for op in both[at].ops:
                    pending += running.pop(op.id, ())
        if linked:
            linked.sort()
            yield (
                [both[at] for at in linked if at < count],
                [both[at] for at in linked if at >= count],
            )


def _changes(
    pair: tuple[Explanation, Explanation], ones: _Subgraphs, others: _Subgraphs
) -> tuple[str, ...]:
    before = sorted((_choices(pair[0], one) for one in ones), key=lambda c: c["grouping"])
    after = sorted((_choices(pair[1], other) for other in others), key=lambda c: c["grouping"])
    changed = tuple(key for key in before[0] if [c[key] for c in before] != [c[key] for c in after])
    return ("grouping",) if "grouping" in changed else changed


def _choices(explanation: Explanation, subgraph: ExplainedSubgraph) -> dict[str, Any]:
    schedule, index = explanation.schedule.actions, subgraph.index
    return {
        "grouping": [op.id for op in subgraph.ops],
        "config": subgraph.config,
        "order": subgraph.traversal or schedule[index].traversal_order,
        "resident": set(schedule[index - 1].tensors_to_retain if index else ()),
        "retained": set(schedule[index].tensors_to_retain),
    }
