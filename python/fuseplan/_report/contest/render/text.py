"""Explanations, verdicts and comparisons as plain text."""

import heapq
from collections.abc import Sequence

from fuseplan._core.wording import counted, listed, percent, shown
from fuseplan._report.contest.records import SubgraphRecord
from fuseplan._report.contest.render import tables
from fuseplan._report.contest.render.nest import loop_nest
from fuseplan._report.contest.results import ComparisonRecord, ScheduleRecord, VerdictRecord
from fuseplan._report.contest.wording import full_name
from fuseplan._report.tables import Table, left_out
from fuseplan._report.text import id_list, number, table

_MOST_ROWS = 40
_MOST_CHANGES = 15
_OUTCOMES = {
    "slower": "but it is slower",
    "no_gain": "but it gains nothing",
    "faster": "and it is faster",
}
_ATTEMPTS = {
    "merge": "Merge the two subgraphs",
    "merge_between": "Merge them and the subgraphs between them",
    "recompute": "Recompute {early} in the later subgraph",
    "move_later": "Move {early} to the later subgraph",
    "move_earlier": "Move {late} to the earlier subgraph",
    "pair": "Give the two a subgraph of their own",
}


def report(explanation: ScheduleRecord, chosen: list[SubgraphRecord] | None) -> str:
    e, capacity = explanation, explanation.graph.hardware.fast_memory_capacity
    parts = [
        f"Total latency {number(e.total_latency)} in {counted(len(e.subgraphs), 'subgraph')}; "
        f"{tables.what_binds(e)}.\n"
        f"Compute {number(e.compute_time)} ({percent(e.padding_time, e.compute_time)} padding, "
        f"{percent(e.recomputed_time, e.compute_time)} recomputed), "
        f"memory {number(e.memory_time)}; they overlap.\n"
        f"Peak working set {e.peak_working_set:,} of {capacity:,}.",
        tables.subgraph_table(e, tables.slowest(e, _MOST_ROWS)).text(),
        tables.layer_table(e, _MOST_ROWS).text(),
    ]
    most = _MOST_ROWS if chosen is None else None
    for subgraph in tables.slowest(e, 1) if chosen is None else chosen:
        which = ", the slowest" if chosen is None and len(e.subgraphs) > 1 else ""
        heading = f"Subgraph {subgraph.index}{which}: {tables.tiling(subgraph)}."
        parts.append("\n".join([heading, *tables.findings(subgraph, capacity)]))
        parts += [tables.tensor_table(subgraph, most).text(), loop_nest(subgraph, most)]
    return "\n\n".join(filter(None, parts))


def verdict_report(verdict: VerdictRecord) -> str:
    (a, b), (at_a, at_b) = map(shown, verdict.names), verdict.subgraphs
    if not verdict.attempts:
        return f"{a} and {b} are fused already, in subgraph {at_a}."
    current = verdict.current_latency

    def cost(latency: float) -> str:
        return f"total latency {number(latency)} ({_change(current, latency)})"

    if verdict.latency is None:
        answer = "cannot be fused in any of the ways tried"
    else:
        answer = f"can be fused, {_OUTCOMES[verdict.reason]}: {cost(verdict.latency)}"
    lines = [f"{a} (subgraph {at_a}) and {b} (subgraph {at_b}) {answer}.", ""]
    early, late = (a, b) if at_a < at_b else (b, a)
    for attempt in verdict.attempts:
        how = _ATTEMPTS[attempt.how].format(early=early, late=late)
        rule = f"{attempt.code}: {attempt.detail}"
        lines.append(f"{how} ({counted(len(attempt.operation_ids), 'op')}):")
        lines.append(f"  {rule if attempt.latency is None else cost(attempt.latency)}")
    return "\n".join(lines)


def comparison_report(comparison: ComparisonRecord) -> str:
    first, second = comparison.first, comparison.second
    figures = {
        "latency": "total_latency",
        "compute": "compute_time",
        "  padding": "padding_time",
        "  recomputed": "recomputed_time",
        "memory": "memory_time",
        "peak working set": "peak_working_set",
    }
    totals = {name: (getattr(first, key), getattr(second, key)) for name, key in figures.items()}
    totals["subgraphs"] = len(first.subgraphs), len(second.subgraphs)
    parts = [_pairs("", list(totals.items()))]
    if not comparison.regions:
        return f"{parts[0]}\n\nThe two schedules have the same subgraphs."
    parts.append(_region_table(comparison).text())

    after = {layer.name: layer.latency for layer in second.layers()}
    layers = [(tables.layer_name(x.name), (x.latency, after[x.name])) for x in first.layers()]
    if any(after):
        parts.append(_largest_changes("layer", layers, "layers"))
    tensors = map(first.graph.get_tensor, comparison.traffic)
    moved = [(shown(full_name(t)), comparison.traffic[t.id]) for t in tensors]
    if moved:
        parts.append(_largest_changes("elements moved", moved, "tensors"))
    return "\n\n".join(parts)


def _region_table(comparison: ComparisonRecord) -> Table:
    graph, regions = comparison.first.graph, comparison.regions
    rows = []
    for region in regions[:_MOST_CHANGES]:
        names = (full_name(graph.get_op(id)) for id in region.operation_ids)
        rows.append(
            [
                listed(names, len(region.operation_ids), 2, 32),
                " -> ".join(id_list(indices, most=4) for indices in region.subgraphs),
                ", ".join(region.changes),
                *map(number, region.latencies),
                _change(*region.latencies),
            ]
        )
    headers = ["ops", "subgraphs", "differ in", "first", "second", "change"]
    note = left_out(len(rows), len(regions), "most changed", "regions")
    return Table(headers, rows, headers[:3], note)


_Pairs = Sequence[tuple[str, tuple[float, float]]]


def _largest_changes(header: str, pairs: _Pairs, things: str) -> str:
    most = heapq.nlargest(_MOST_CHANGES, pairs, lambda pair: abs(pair[1][1] - pair[1][0]))
    note = left_out(len(most), len(pairs), "most changed", things)
    return f"{_pairs(header, most)}\n{note}".rstrip()


def _pairs(header: str, pairs: _Pairs) -> str:
    rows = ([name, *pair, _change(*pair)] for name, pair in pairs)
    return table([header, "first", "second", "change"], rows, left=[header])


def _change(before: float, after: float) -> str:
    size = abs(after - before)
    if size <= 1e-9 * before:
        return "no change"
    sign = "+" if after > before else "-"
    amount = f"{size:,}" if isinstance(size, int) else number(size)
    return f"{sign}{amount}, {sign}{size / before:,.1%}" if before else f"{sign}{amount}"
