"""The page's sections."""

from collections.abc import Collection, Iterator, Sequence

from fuseplan._core.wording import by, counted, percent, shown
from fuseplan._report.contest.records import SubgraphRecord
from fuseplan._report.contest.render import tables
from fuseplan._report.contest.render.nest import loop_nest
from fuseplan._report.contest.render.page.charts import timeline_chart
from fuseplan._report.contest.render.page.drawing import MOST_OPS_IN_BOX, drawing
from fuseplan._report.contest.results import ScheduleRecord
from fuseplan._report.markup import Content, Markup, legend, tag
from fuseplan._report.page import WIDTH, cards, document, heading, html_table, note, segment
from fuseplan._report.tables import Table
from fuseplan._report.text import number

# What keeps the page small and quick, whatever the graph.
_MOST_SUBGRAPHS, _MOST_DRAWN_OPS = 160, 640
_MOST_ROWS, _MOST_STATEMENTS, _MOST_LAYERS, _MOST_BUSY_TENSORS = 40, 100, 30, 8
_MOST_OCCUPANTS = 12


def page(
    explanation: ScheduleRecord,
    chosen: list[SubgraphRecord] | None,
    title: str | None,
    framed: bool = False,
) -> str:
    return document(title or "Schedule report", _sections(explanation, chosen), framed)


def _sections(explanation: ScheduleRecord, chosen: list[SubgraphRecord] | None) -> Iterator[Markup]:
    graph, hardware = explanation.graph, explanation.graph.hardware
    yield tag(
        "p",
        f"{counted(graph.op_count, 'op')} in {counted(len(explanation.subgraphs), 'subgraph')}. "
        f"Capacity {hardware.fast_memory_capacity:,} elements, bandwidth "
        f"{hardware.slow_memory_bandwidth:,g}, native size {by(hardware.native_granularity)}.",
        kind="note",
    )
    if not explanation.total_latency:
        return
    yield _headlines(explanation)
    detailed = tables.slowest(explanation, _MOST_SUBGRAPHS) if chosen is None else chosen
    linked = {subgraph.index for subgraph in detailed}

    keys = {
        "compute": "compute busy",
        "memory": "transfer busy",
        "whole": "whole tensors",
        "sliced": "slices",
    }
    yield heading("Timeline and memory", legend(keys))
    yield timeline_chart(explanation, linked, WIDTH)
    yield from _graph(explanation, explanation.subgraphs if chosen is None else chosen, linked)

    yield tag("div", heading("Subgraphs"), id="tables")
    yield note(
        "Padding and recomputed work are shares of the subgraph's compute; the working set and "
        "the ephemeral slices, which the model does not charge, are shares of the capacity."
    )
    table = tables.subgraph_table(explanation, detailed)
    yield _subgraph_table(table if chosen is None else table._replace(note=""), detailed)
    totals = {
        "Layers": tables.layer_table(explanation, _MOST_LAYERS),
        "Traffic": tables.traffic_table(explanation, _MOST_BUSY_TENSORS),
    }
    parts = (tag("div", heading(name), html_table(one)) for name, one in totals.items() if one.rows)
    yield tag("div", parts, kind="beside")

    yield heading("Each subgraph")
    opened = max(detailed, key=lambda subgraph: subgraph.latency, default=None)
    yield from (_details(explanation, subgraph, subgraph is opened) for subgraph in detailed)


def _headlines(e: ScheduleRecord) -> Markup:
    capacity = e.graph.hardware.fast_memory_capacity
    figures = [
        ("Latency", number(e.total_latency), tables.what_binds(e)),
        (
            "Compute",
            number(e.compute_time),
            f"{percent(e.padding_time, e.compute_time)} padding, "
            f"{percent(e.recomputed_time, e.compute_time)} recomputed",
        ),
        ("Memory transfer", number(e.memory_time), f"{sum(e.traffic().values()):,} elements"),
        (
            "Peak working set",
            f"{e.peak_working_set:,}",
            f"{percent(e.peak_working_set, capacity)} of the capacity",
        ),
    ]
    return cards(figures)


def _graph(
    explanation: ScheduleRecord, subgraphs: Sequence[SubgraphRecord], linked: Collection[int]
) -> Iterator[Markup]:
    drawn, ops = [], 0
    for subgraph in subgraphs[:_MOST_SUBGRAPHS]:
        ops += min(len(subgraph.ops), MOST_OPS_IN_BOX)
        if ops <= _MOST_DRAWN_OPS:
            drawn.append(subgraph)
    keys = {
        "box compute": "compute-bound",
        "box memory": "memory-bound",
        "matmul": "MatMul",
        "pointwise": "Pointwise",
        "pointwise again": "recomputes",
        "line": "stored",
        "line ephemeral": "ephemeral",
        "line retained": "retained",
    }
    skip = tag("a", "skip to the tables", href="#tables", kind="skip") if len(drawn) > 30 else ""
    yield heading("Graph", skip, legend(keys))
    if len(drawn) < len(explanation.subgraphs):
        yield note(
            f"{len(drawn):,} of {len(explanation.subgraphs):,} subgraphs are drawn. "
            "The option --subgraphs, or subgraphs= in Python, picks others."
        )
    if drawn:
        yield tag("div", drawing(explanation, drawn, linked, WIDTH), kind="strips")


def _subgraph_table(table: Table, subgraphs: list[SubgraphRecord]) -> Markup:
    longest = max((subgraph.latency for subgraph in subgraphs), default=0) or 1
    share, rows = table.headers.index("share"), []
    for subgraph, texts in zip(subgraphs, table.rows, strict=True):
        cells: list[Content] = [tag("a", texts[0], href=f"#subgraph-{subgraph.index}"), *texts[1:]]
        times = {"compute": subgraph.compute_bound_time, "memory": subgraph.memory_bound_time}
        bar = (segment(kind, time / longest) for kind, time in times.items())
        cells[share] = [texts[share], tag("span", bar, kind="bar")]
        rows.append(cells)
    return html_table(table, rows)


def _details(explanation: ScheduleRecord, subgraph: SubgraphRecord, is_open: bool) -> Markup:
    capacity = explanation.graph.hardware.fast_memory_capacity
    summary = tag(
        "summary",
        tag("b", f"#{subgraph.index}"),
        f" {tables.op_names(subgraph, 4)} ",
        tag("span", tables.tiling(subgraph), kind="note"),
    )
    # A browser opens the section when a link leads inside it.
    body = tag(
        "div",
        tag("p", " ".join(tables.findings(subgraph, capacity))),
        _working_set(subgraph, capacity),
        html_table(tables.tensor_table(subgraph, _MOST_ROWS)),
        tag("pre", loop_nest(subgraph, _MOST_STATEMENTS)),
        id=f"subgraph-{subgraph.index}",
    )
    return tag("details", summary, body, open="" if is_open else None)


def _working_set(subgraph: SubgraphRecord, capacity: int) -> Markup:
    """A bar as long as the capacity."""
    held = sorted((t for t in subgraph.tensors if t.working_set), key=lambda t: -t.working_set)
    parts = [
        ("whole" if t.working_set >= t.size else "sliced", shown(t.name), t.working_set)
        for t in held[:_MOST_OCCUPANTS]
    ]
    if rest := held[_MOST_OCCUPANTS:]:
        parts.append(("sliced", f"{len(rest):,} more", sum(t.working_set for t in rest)))
    segments = (
        segment(
            kind,
            size / capacity,
            name if size / capacity * WIDTH > 7 * len(name) + 8 else "",
            f"{name}: {size:,}",
        )
        for kind, name, size in parts
    )
    return tag("div", segments, kind="bar room", title=f"capacity {capacity:,}")
