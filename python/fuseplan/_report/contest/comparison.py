"""`compare` and its result."""

import heapq
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fuseplan._core.contest import Graph, ScheduleError, ScheduleLike
from fuseplan._core.values import FrozenDict, brief_fields
from fuseplan._core.wording import listed, shown
from fuseplan._report.blocks import Block, Table, Text, left_out
from fuseplan._report.contest.explanation import ExplainedSubgraph, Explanation, explain
from fuseplan._report.contest.records import plain
from fuseplan._report.contest.wording import change, full_name, layer_name
from fuseplan._report.text import as_text, id_list

_MOST_CHANGES = 15
_TOTALS = {
    "latency": "total_latency",
    "compute": "compute_time",
    "  padding": "padding_time",
    "  recomputed": "recomputed_time",
    "memory": "memory_time",
    "peak working set": "peak_working_set",
}


@dataclass(frozen=True, slots=True, repr=False)
class ComparedRegion:
    """Ops that both schedules keep apart from all others. Pairs are (first, second)."""

    operation_ids: tuple[int, ...]
    subgraphs: tuple[tuple[int, ...], tuple[int, ...]]
    latencies: tuple[float, float]
    changes: tuple[str, ...]
    """`grouping`, or else any of `config`, `order`, `resident` and `retained`."""

    __repr__ = brief_fields


@dataclass(frozen=True, slots=True, repr=False)
class Comparison:
    """How two schedules of one graph differ. `print` gives a summary."""

    first: Explanation
    second: Explanation
    regions: tuple[ComparedRegion, ...]
    """Those that differ, the largest change of latency first."""
    traffic: Mapping[int, tuple[int, int]]
    """The elements that each schedule moves, for the tensors where they differ."""

    @property
    def latency_change(self) -> float:
        """Negative if the second is faster."""
        return self.second.total_latency - self.first.total_latency

    def to_json(self) -> dict[str, Any]:
        return {
            "latencies": [self.first.total_latency, self.second.total_latency],
            "latency_change": self.latency_change,
            "regions": plain(self.regions),
            "traffic": [{"tensor": id, "moved": list(pair)} for id, pair in self.traffic.items()],
        }

    def __str__(self) -> str:
        return as_text(_report(self))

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


def _report(comparison: Comparison) -> Iterator[Block]:
    first, second, regions = comparison.first, comparison.second, comparison.regions
    totals = {name: (getattr(first, key), getattr(second, key)) for name, key in _TOTALS.items()}
    totals["subgraphs"] = len(first.subgraphs), len(second.subgraphs)
    yield Table([{"": name, **_sides(pair)} for name, pair in totals.items()], [""])
    if not regions:
        yield Text(["The two schedules have the same subgraphs."])
        return
    graph = first.graph
    rows = [
        {
            "ops": listed((full_name(graph.get_op(id)) for id in ids), len(ids), 2, 32),
            "subgraphs": " -> ".join(id_list(indices, most=4) for indices in region.subgraphs),
            "differ in": ", ".join(region.changes),
            **_sides(region.latencies),
        }
        for region in regions[:_MOST_CHANGES]
        for ids in [region.operation_ids]
    ]
    note = left_out(len(rows), len(regions), "most changed", "regions")
    yield Table(rows, ["ops", "subgraphs", "differ in"], note)
    if any(after := {layer.name: layer.latency for layer in second.layers()}):
        layers = [(layer_name(x.name), (x.latency, after[x.name])) for x in first.layers()]
        yield _most_changed("layer", layers, "layers")
    moved = [(shown(full_name(graph.get_tensor(id))), x) for id, x in comparison.traffic.items()]
    yield _most_changed("elements moved", moved, "tensors")


def _most_changed(
    header: str, pairs: Sequence[tuple[str, tuple[float, float]]], things: str
) -> Table:
    most = heapq.nlargest(_MOST_CHANGES, pairs, lambda pair: abs(pair[1][1] - pair[1][0]))
    rows = [{header: name, **_sides(pair)} for name, pair in most]
    return Table(rows, [header], left_out(len(most), len(pairs), "most changed", things))


def _sides(pair: tuple[float, float]) -> dict[str, object]:
    return {"first": pair[0], "second": pair[1], "change": change(*pair)}
