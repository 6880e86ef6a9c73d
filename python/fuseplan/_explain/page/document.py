"""The page's sections."""

from collections.abc import Collection, Iterator, Sequence
from importlib.resources import files

from fuseplan._cli.output import number
from fuseplan._explain import tables
from fuseplan._explain.explanation import Explanation
from fuseplan._explain.nest import loop_nest
from fuseplan._explain.page.charts import timeline_chart
from fuseplan._explain.page.drawing import MOST_OPS_IN_BOX, drawing
from fuseplan._explain.page.markup import Content, Markup, joined, legend, tag
from fuseplan._explain.records import ExplainedSubgraph
from fuseplan._explain.tables import Table
from fuseplan._explain.wording import by, counted, percent, shown

_WIDTH = 1120
# What keeps the page small and quick, whatever the graph.
_MOST_SUBGRAPHS, _MOST_DRAWN_OPS = 160, 640
_MOST_ROWS, _MOST_STATEMENTS, _MOST_LAYERS, _MOST_BUSY_TENSORS = 40, 100, 30, 8
_MOST_OCCUPANTS = 12
_HEAD = (
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    '<meta http-equiv="Content-Security-Policy" content="default-src \'none\'; '
    "style-src 'unsafe-inline'\">"
)


def page(
    explanation: Explanation,
    chosen: list[ExplainedSubgraph] | None,
    title: str | None,
    head: str = "",
) -> str:
    title = shown(title or "Schedule report", 200)
    style = Markup(files(__package__).joinpath("style.css").read_text(encoding="utf-8"))
    document = tag(
        "html",
        tag("head", Markup(_HEAD + head), tag("title", title), tag("style", style)),
        tag("body", tag("h1", title), _sections(explanation, chosen)),
        lang="en",
    )
    return f"<!DOCTYPE html>\n{document}\n"


def framed_page(explanation: Explanation) -> str:
    """In a frame of its own, so that its styles and a notebook's do not mix."""
    # Without a base of its own, a link within the frame would load the notebook into it.
    source = page(explanation, None, None, '<base href="about:srcdoc">')
    style = "width: 100%; height: 720px; border: 1px solid #ccc; resize: vertical"
    return str(tag("iframe", srcdoc=source, sandbox="", title="Schedule report", style=style))


def _sections(explanation: Explanation, chosen: list[ExplainedSubgraph] | None) -> Iterator[Markup]:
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
    yield _heading("Timeline and memory", legend(keys))
    yield timeline_chart(explanation, linked, _WIDTH)
    yield from _graph(explanation, explanation.subgraphs if chosen is None else chosen, linked)

    yield tag("div", _heading("Subgraphs"), id="tables")
    yield _note(
        "Padding and recomputed work are shares of the subgraph's compute; the working set and "
        "the ephemeral slices, which the model does not charge, are shares of the capacity."
    )
    table = tables.subgraph_table(explanation, detailed)
    yield _subgraph_table(table if chosen is None else table._replace(note=""), detailed)
    totals = {
        "Layers": tables.layer_table(explanation, _MOST_LAYERS),
        "Traffic": tables.traffic_table(explanation, _MOST_BUSY_TENSORS),
    }
    parts = (tag("div", _heading(name), _table(one)) for name, one in totals.items() if one.rows)
    yield tag("div", parts, kind="beside")

    yield _heading("Each subgraph")
    opened = max(detailed, key=lambda subgraph: subgraph.latency, default=None)
    yield from (_details(explanation, subgraph, subgraph is opened) for subgraph in detailed)


def _heading(text: str, *beside: Content) -> Markup:
    return tag("header", tag("h2", text), beside)


def _note(text: str) -> Markup:
    return tag("p", text, kind="note") if text else Markup()


def _headlines(e: Explanation) -> Markup:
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
    cards = (
        tag("div", tag("span", name), tag("b", value), tag("span", more))
        for name, value, more in figures
    )
    return tag("div", cards, kind="figures")


def _graph(
    explanation: Explanation, subgraphs: Sequence[ExplainedSubgraph], linked: Collection[int]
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
    yield _heading("Graph", skip, legend(keys))
    if len(drawn) < len(explanation.subgraphs):
        yield _note(
            f"{len(drawn):,} of {len(explanation.subgraphs):,} subgraphs are drawn. "
            "The option --subgraphs, or subgraphs= in Python, picks others."
        )
    if drawn:
        yield tag("div", drawing(explanation, drawn, linked, _WIDTH), kind="strips")


def _table(table: Table, rows: Sequence[Sequence[Content]] | None = None) -> Markup:
    """`rows` stand in for the table's own, where they hold markup."""
    kinds = ["left" if header in table.left else None for header in table.headers]

    def row(name: str, cells: Sequence[Content]) -> Markup:
        return tag(
            "tr", (tag(name, cell, kind=kind) for cell, kind in zip(cells, kinds, strict=True))
        )

    body = tag(
        "table", row("th", table.headers), (row("td", cells) for cells in rows or table.rows)
    )
    return joined(tag("div", body, kind="scroll"), _note(table.note))


def _subgraph_table(table: Table, subgraphs: list[ExplainedSubgraph]) -> Markup:
    longest = max((subgraph.latency for subgraph in subgraphs), default=0) or 1
    share, rows = table.headers.index("share"), []
    for subgraph, texts in zip(subgraphs, table.rows, strict=True):
        cells: list[Content] = [tag("a", texts[0], href=f"#subgraph-{subgraph.index}"), *texts[1:]]
        times = {"compute": subgraph.compute_bound_time, "memory": subgraph.memory_bound_time}
        bar = (_segment(kind, time / longest) for kind, time in times.items())
        cells[share] = [texts[share], tag("span", bar, kind="bar")]
        rows.append(cells)
    return _table(table, rows)


def _segment(kind: str, share: float, text: str = "", about: str | None = None) -> Markup:
    return tag("i", text, kind=kind, style=f"width:{share:.2%}", title=about)


def _details(explanation: Explanation, subgraph: ExplainedSubgraph, is_open: bool) -> Markup:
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
        _table(tables.tensor_table(subgraph, _MOST_ROWS)),
        tag("pre", loop_nest(subgraph, _MOST_STATEMENTS)),
        id=f"subgraph-{subgraph.index}",
    )
    return tag("details", summary, body, open="" if is_open else None)


def _working_set(subgraph: ExplainedSubgraph, capacity: int) -> Markup:
    """A bar as long as the capacity."""
    held = sorted((t for t in subgraph.tensors if t.working_set), key=lambda t: -t.working_set)
    parts = [
        ("whole" if t.working_set >= t.size else "sliced", shown(t.name), t.working_set)
        for t in held[:_MOST_OCCUPANTS]
    ]
    if rest := held[_MOST_OCCUPANTS:]:
        parts.append(("sliced", f"{len(rest):,} more", sum(t.working_set for t in rest)))
    segments = (
        _segment(
            kind,
            size / capacity,
            name if size / capacity * _WIDTH > 7 * len(name) + 8 else "",
            f"{name}: {size:,}",
        )
        for kind, name, size in parts
    )
    return tag("div", segments, kind="bar room", title=f"capacity {capacity:,}")
