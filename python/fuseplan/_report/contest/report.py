"""The report on a schedule, as blocks: a summary for the terminal, and a page."""

import heapq
from collections.abc import Iterator, Mapping, Sequence

from fuseplan._core.contest import TensorRole
from fuseplan._core.wording import assumed, by, counted, percent, shown
from fuseplan._report import blocks as b
from fuseplan._report.contest.drawing import MOST_OPS_IN_BOX, drawing
from fuseplan._report.contest.nest import loop_nest
from fuseplan._report.contest.records import ExplainedTensor, ScheduleRecord, SubgraphRecord
from fuseplan._report.contest.timeline import drawn
from fuseplan._report.contest.wording import findings, full_name, layer_name, op_names, tiling
from fuseplan._report.text import number

# What keeps a report small and quick, whatever the graph.
_MOST_SUBGRAPHS, _MOST_DRAWN_OPS = 160, 640
_MOST_ROWS, _MOST_STATEMENTS, _MOST_LAYERS, _MOST_BUSY_TENSORS = 40, 100, 30, 8
_MOST_OCCUPANTS, _WIDEST_OPS = 12, 24

_TIMELINE_KEYS = {
    "compute": "compute busy",
    "memory": "transfer busy",
    "whole": "whole tensors",
    "sliced": "slices",
}
_GRAPH_KEYS = {
    "box compute": "compute-bound",
    "box memory": "memory-bound",
    "matmul": "MatMul",
    "pointwise": "Pointwise",
    "pointwise again": "recomputes",
    "line": "stored",
    "line ephemeral": "ephemeral",
    "line retained": "retained",
}

_Subgraphs = Sequence[SubgraphRecord]


def summary(e: ScheduleRecord, chosen: _Subgraphs | None) -> Iterator[b.Block]:
    yield from (_headlines(e), _setting(e))
    yield _subgraph_table(e, _slowest(e, _MOST_ROWS), {})
    yield _layer_table(e, _MOST_ROWS)
    most = _MOST_ROWS if chosen is None else None
    for subgraph in _slowest(e, 1) if chosen is None else chosen:
        yield _section(e, subgraph, most, most, True)


def page(e: ScheduleRecord, chosen: _Subgraphs | None) -> Iterator[b.Block]:
    yield _setting(e)
    if not e.total_latency:
        return
    in_full = _slowest(e, _MOST_SUBGRAPHS) if chosen is None else chosen
    links = {subgraph.index: b.anchor("Subgraph", subgraph.index) for subgraph in in_full}
    yield from (_headlines(e), b.Heading("Timeline and memory", _TIMELINE_KEYS), drawn(e, links))
    yield from _graph(e, e.subgraphs if chosen is None else chosen, links)
    note = (
        "Padding and recomputed work are shares of the subgraph's compute; the working set and "
        "the ephemeral slices, which the model does not charge, are shares of the capacity."
    )
    yield b.Heading("Subgraphs", note=note, anchor="tables")
    table = _subgraph_table(e, in_full, links)
    yield table if chosen is None else table._replace(note="")
    yield b.Heading("Totals")
    yield b.Tables({"Layers": _layer_table(e, _MOST_LAYERS), "Traffic": _traffic_table(e)})
    yield b.Heading("Each subgraph")
    opened = max(in_full, key=lambda subgraph: subgraph.latency, default=None)
    yield from (_section(e, x, _MOST_ROWS, _MOST_STATEMENTS, x is opened) for x in in_full)


def _slowest(e: ScheduleRecord, most: int) -> _Subgraphs:
    return b.largest(e.subgraphs, lambda subgraph: subgraph.latency, most)


def _setting(e: ScheduleRecord) -> b.Text:
    hardware = e.graph.hardware
    line = (
        f"{counted(e.graph.op_count, 'op')} in {counted(len(e.subgraphs), 'subgraph')}. "
        f"Capacity {hardware.fast_memory_capacity:,} elements, bandwidth "
        f"{hardware.slow_memory_bandwidth:,g}, native size {by(hardware.native_granularity)}."
    )
    return b.Text([line, assumed(e.graph._approximated)], "note")


def _headlines(e: ScheduleRecord) -> b.Figures:
    times = {"compute": e.compute_bound_time, "memory": e.memory_bound_time}
    bound = max(times, key=times.__getitem__)
    padding, again = (percent(x, e.compute_time) for x in (e.padding_time, e.recomputed_time))
    moved = sum(t.moved for subgraph in e.subgraphs for t in subgraph.tensors)
    binding = f"{bound} binds for {percent(times[bound], e.total_latency)} of it"
    full = percent(e.peak_working_set, e.graph.hardware.fast_memory_capacity)
    return b.Figures(
        [
            b.Figure("Latency", number(e.total_latency), binding),
            b.Figure("Compute", number(e.compute_time), f"{padding} padding, {again} recomputed"),
            b.Figure("Memory transfer", number(e.memory_time), f"{moved:,} elements"),
            b.Figure("Peak working set", f"{e.peak_working_set:,}", f"{full} of the capacity"),
        ]
    )


def _graph(e: ScheduleRecord, subgraphs: _Subgraphs, links: Mapping[int, str]) -> Iterator[b.Block]:
    boxed, ops = [], 0
    for subgraph in subgraphs[:_MOST_SUBGRAPHS]:
        ops += min(len(subgraph.ops), MOST_OPS_IN_BOX)
        if ops <= _MOST_DRAWN_OPS:
            boxed.append(subgraph)
    note = (
        f"{len(boxed):,} of {len(e.subgraphs):,} subgraphs are drawn. "
        "The option --subgraphs, or subgraphs= in Python, picks others."
    ) * (len(boxed) < len(e.subgraphs))
    yield b.Heading("Graph", _GRAPH_KEYS, note, skip="tables" if len(boxed) > 30 else None)
    if boxed:
        yield b.Drawing(drawing(e, boxed, links))


def _subgraph_table(e: ScheduleRecord, subgraphs: _Subgraphs, links: Mapping[int, str]) -> b.Table:
    capacity = e.graph.hardware.fast_memory_capacity
    longest = max((subgraph.latency for subgraph in subgraphs), default=0) or 1

    def row(s: SubgraphRecord) -> dict[str, object]:
        times = {"compute": s.compute_bound_time, "memory": s.memory_bound_time}
        bar = b.Bar([b.Segment(kind, time / longest) for kind, time in times.items()])
        return {
            "#": b.Cell(str(s.index), links.get(s.index)),
            "ops": two if len(two := op_names(s, 2, 20)) <= _WIDEST_OPS else op_names(s, 1, 20),
            "w, h, k": f"{s.config.w}, {s.config.h}, {s.config.k}",
            "latency": s.latency,
            "share": b.Cell(percent(s.latency, e.total_latency), bar=bar),
            "compute": s.compute_time,
            "memory": s.memory_time,
            "bound (steps)": f"{s.bound} {percent(s.bound_share, 1)}",
            "padding": _share(s.padding_time, s.compute_time),
            "recomputed": _share(s.recomputed_time, s.compute_time),
            "working set": percent(s.working_set, capacity),
            "ephemeral": _share(s.ephemeral_size, capacity),
        }

    note = b.left_out(len(subgraphs), len(e.subgraphs), "slowest", "subgraphs")
    return b.Table(list(map(row, subgraphs)), ["ops", "w, h, k", "bound (steps)"], note)


def _layer_table(e: ScheduleRecord, most: int) -> b.Table:
    """Nested as deeply as fits in `most` rows; empty if no op is in a layer."""
    layers = e.layers()
    depth = max((layer.name.count("/") for layer in layers if layer.name), default=-1)
    for shallower in range(min(depth, 4), 0, -1):
        if len(layers) > most and len(fewer := e.layers(depth=shallower)) > 1:
            layers = fewer
    rows = [
        {
            "layer": layer_name(layer.name),
            "ops": layer.op_count,
            "latency": layer.latency,
            "share": percent(layer.latency, e.total_latency),
            "compute": layer.compute_time,
            "memory": layer.memory_time,
        }
        for layer in b.largest(layers, lambda layer: layer.latency, most)
        if depth >= 0
    ]
    return b.Table(rows, ["layer"], b.left_out(len(rows), len(layers), "slowest", "layers"))


def _traffic_table(e: ScheduleRecord) -> b.Table:
    """The tensors that move most, over the whole schedule."""
    traffic = e.traffic()
    total, busiest = (
        sum(traffic.values()),
        heapq.nlargest(_MOST_BUSY_TENSORS, traffic, traffic.__getitem__),
    )
    rows = [
        {
            "tensor": shown(full_name(t)),
            "shape": by((t.height, t.width)),
            **_moved(traffic[t.id], t.size),
            "share": percent(traffic[t.id], total),
        }
        for t in map(e.graph.get_tensor, busiest)
    ]
    note = b.left_out(len(rows), len(traffic), "busiest", "tensors")
    return b.Table(rows, ["tensor", "shape"], note)


def _section(
    e: ScheduleRecord, s: SubgraphRecord, rows: int | None, statements: int | None, is_open: bool
) -> b.Section:
    """With at most so many `rows` of tensors, and `statements` in its loop nest."""
    capacity = e.graph.hardware.fast_memory_capacity
    busiest = b.largest(s.tensors, lambda t: t.moved + t.working_set + t.ephemeral_size, rows)
    words = ["tensor", "role", "shape", "slice", "loops"]
    note = b.left_out(len(busiest), len(s.tensors), "largest", "tensors")
    blocks: list[b.Block] = [
        b.Text(findings(s, capacity)),
        _working_set(s, capacity),
        b.Table(list(map(_tensor_row, busiest)), words, note),
        b.Code(loop_nest(s, statements)),
    ]
    return b.Section("Subgraph", s.index, op_names(s, 4), tiling(s), blocks, is_open)


def _working_set(subgraph: SubgraphRecord, capacity: int) -> b.Bar:
    """As long as the capacity."""
    held = sorted((t for t in subgraph.tensors if t.working_set), key=lambda t: -t.working_set)
    parts = [
        ("whole" if t.working_set >= t.size else "sliced", shown(t.name), t.working_set)
        for t in held[:_MOST_OCCUPANTS]
    ]
    if rest := held[_MOST_OCCUPANTS:]:
        parts.append(("sliced", f"{len(rest):,} more", sum(t.working_set for t in rest)))
    segments = [b.Segment(kind, n / capacity, name, f"{name}: {n:,}") for kind, name, n in parts]
    return b.Bar(segments, "room", f"capacity {capacity:,}")


def _tensor_row(t: ExplainedTensor) -> dict[str, object]:
    ways = dict.fromkeys((piece.shape, piece.loops) for piece in t.slices)
    is_unread = t.role is TensorRole.RESIDENT and not t.read
    notes = {"retained": t.retained, "in place": t.in_place, "unread": is_unread}
    role = t.role.value.removeprefix("boundary_")
    return {
        "tensor": shown(t.name, 40),
        "role": ", ".join([role, *(note for note, applies in notes.items() if applies)]),
        "shape": by(t.shape),
        "slice": "; ".join(by(shape) for shape, _ in ways),
        "loops": "; ".join(" ".join(loops) or "-" for _, loops in ways),
        "transfers": t.transfers or None,
        **_moved(t.moved, t.size),
        "working set": t.working_set or None,
        "ephemeral": t.ephemeral_size or None,
    }


def _share(part: float, whole: float) -> str | None:
    return percent(part, whole) if part else None


def _moved(moved: int, size: int) -> dict[str, object]:
    times = f"{moved / size:,.2f}" if moved % size else moved // size
    return {"moved": moved or None, "x size": times or None}
