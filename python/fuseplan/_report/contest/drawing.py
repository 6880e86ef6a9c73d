"""The graph, with a box round each subgraph, folded into strips that fit the page."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from fuseplan._core.contest import OpType, TensorRole
from fuseplan._core.wording import by, counted, listed, percent, shown
from fuseplan._report.contest.layout import Cell, Edge, Link, layered
from fuseplan._report.contest.records import (
    ExplainedOp,
    ExplainedTensor,
    ScheduleRecord,
    SubgraphRecord,
)
from fuseplan._report.contest.wording import findings, tiling
from fuseplan._report.markup import WIDTH, Markup, joined, label, path, picture, rect, tag, tooltip
from fuseplan._report.text import number

MOST_OPS_IN_BOX = 48
# Past this, the edges of a box with room for its ops would hide them.
_MOST_WIRES_IN_BOX = 200
_CHARACTER, _NODE_HEIGHT, _LONGEST_NAME = 6.4, 20, 18
_HEADING, _HEADING_CHARACTER, _MARGIN = 21, 7.6, 7
_TALLEST_COLUMN = 900
_OP_GAP, _BOX_GAP, _FOLD = 13, 26, 30

Run = tuple[int, int]
"""A subgraph's index and an op's id."""


class Wire(NamedTuple):
    tensor: ExplainedTensor
    """As the target's subgraph sees it."""
    source: Run | None
    """None for a graph input."""
    target: Run


def wires(subgraphs: Iterable[SubgraphRecord]) -> Iterator[Wire]:
    """Each op's distinct inputs. `subgraphs` must run from the schedule's start, with no gaps."""
    stored: dict[int, Run] = {}
    previous: dict[int, Run] = {}
    for subgraph in subgraphs:
        tensors = {tensor.id: tensor for tensor in subgraph.tensors}
        here = {id: (subgraph.index, op.id) for op in subgraph.ops for id in op.outputs}
        for op in subgraph.ops:
            for id in dict.fromkeys(op.inputs):
                before = previous if tensors[id].role is TensorRole.RESIDENT else stored
                yield Wire(tensors[id], here.get(id) or before.get(id), (subgraph.index, op.id))
        stored.update((id, run) for id, run in here.items() if tensors[id].moved)
        previous = here


class _Box(NamedTuple):
    width: float
    height: float
    content: Markup
    inlets: dict[Run, float]
    outlets: dict[Run, float]
    """How far from the top the results of each run of an op enter, or leave."""


def drawing(
    explanation: ScheduleRecord, subgraphs: Sequence[SubgraphRecord], links: Mapping[int, str]
) -> Markup:
    places = {subgraph.index: at for at, subgraph in enumerate(subgraphs)}
    arriving: list[dict[tuple[Run, int], Wire]] = [{} for _ in subgraphs]
    leaving: list[dict[Run, None]] = [{} for _ in subgraphs]
    crossing: dict[tuple[Run, int], Wire] = {}
    for wire in wires(explanation.subgraphs[: subgraphs[-1].index + 1]):
        source, (index, op) = wire.source, wire.target
        if source and source[0] in places and index in places:
            arriving[places[index]][source, op] = wire
            if source[0] != index:
                leaving[places[source[0]]][source] = None
                crossing[source, index] = wire
    boxes = [
        _box(explanation, subgraph, arriving[at], list(leaving[at]), links.get(subgraph.index))
        for at, subgraph in enumerate(subgraphs)
    ]

    edges: dict[Edge, Wire] = {}
    for (source, index), wire in crossing.items():
        start, end = places[source[0]], places[index]
        offsets = boxes[start].outlets[source], boxes[end].inlets[source]
        edges[Edge(start, end, *offsets, (start, offsets[0], _kind(wire)))] = wire
    columns = layered(
        [box[:2] for box in boxes], list(edges), gap=7, lane=4, tallest=_TALLEST_COLUMN
    )
    carried = list(edges.values())
    return tag("div", (_strip(strip, boxes, carried) for strip in _folded(columns)), kind="strips")


def _kind(wire: Wire) -> str:
    kinds = {TensorRole.RESIDENT: "wire retained", TensorRole.EPHEMERAL: "wire ephemeral"}
    return kinds.get(wire.tensor.role, "wire")


def _box(
    explanation: ScheduleRecord,
    subgraph: SubgraphRecord,
    arriving: dict[tuple[Run, int], Wire],
    leaving: list[Run],
    anchor: str | None,
) -> _Box:
    heading = f"#{subgraph.index} {percent(subgraph.latency, explanation.total_latency)}"
    least_width = len(heading) * _HEADING_CHARACTER + 2 * _MARGIN
    if len(subgraph.ops) > MOST_OPS_IN_BOX or len(arriving) > _MOST_WIRES_IN_BOX:
        middle = _HEADING + _NODE_HEIGHT / 2
        box = _Box(
            least_width + 40,
            _HEADING + _NODE_HEIGHT + _MARGIN,
            label(_MARGIN, middle + 3, counted(len(subgraph.ops), "op")),
            {run: middle for run, _ in arriving},
            dict.fromkeys(leaving, middle),
        )
    else:
        box = _open_box(subgraph, arriving, leaving, least_width)
    capacity = explanation.graph.hardware.fast_memory_capacity
    about = tooltip(tiling(subgraph), *findings(subgraph, capacity))
    frame = rect(0, 0, box.width, box.height, f"box {subgraph.bound}")
    index, share = heading.split()
    title = label(_MARGIN, 14, [tag("tspan", index, kind="strong"), f" {share}"])
    linked = tag("a", about, frame, title, href=anchor and f"#{anchor}")
    return box._replace(content=joined(linked, box.content))


def _open_box(
    subgraph: SubgraphRecord,
    arriving: dict[tuple[Run, int], Wire],
    leaving: list[Run],
    least_width: float,
) -> _Box:
    """The ops, between a column of inlets and one of outlets. Either may be a blank."""
    runs = [(subgraph.index, op.id) for op in subgraph.ops]
    inlets = _inlets(subgraph, arriving)
    first_op = max(inlets.values(), default=0) + 1
    first_outlet = first_op + len(runs)
    nodes = inlets | {run: at for at, run in enumerate(runs, first_op)}
    sizes = [(0.0, 0.0)] * first_op
    sizes += [(len(_name(op)) * _CHARACTER + 12, _NODE_HEIGHT) for op in subgraph.ops]
    sizes += [(0.0, 0.0)] * max(len(leaving), 1)
    ends: dict[tuple[int, int], Wire | None] = {
        (nodes[run], nodes[subgraph.index, op]): wire for (run, op), wire in arriving.items()
    }
    ends.update(((nodes[run], at), None) for at, run in enumerate(leaving, first_outlet))
    edges = [Edge(a, b, sizes[a][1] / 2, sizes[b][1] / 2, a) for a, b in ends]
    outlets = range(first_outlet, len(sizes))
    columns = layered(sizes, edges, gap=5, lane=0, first=range(first_op), last=outlets)

    cells = [
        cell for column in columns for cell in column if cell.width or cell.arriving or cell.leaving
    ]
    _shift(cells, _HEADING)
    widths = [max(cell.width for cell in column) for column in columns]
    gaps = [_OP_GAP + min(_slope(column) / 6, 24) for column in columns[:-1]]
    gaps[0] -= 4
    gaps[-1] -= 4
    gaps[-1] += max(least_width - sum(widths) - sum(gaps), 0)
    lefts = [sum(widths[:at]) + sum(gaps[:at]) for at in range(len(columns))]
    carried = list(ends.values())
    links = (link for cell in cells for link in cell.leaving)
    content = [_path(link, lefts, widths, carried[link.edge]) for link in links]
    names = {tensor.id: tensor.name for tensor in subgraph.tensors}
    tops = {cell.node: cell.top for cell in cells}
    for cell in cells:
        if cell.node is not None and first_op <= cell.node < first_outlet:
            content.append(
                _node(subgraph.ops[cell.node - first_op], names, cell, lefts[cell.column])
            )
    return _Box(
        lefts[-1],
        max(cell.top + cell.height for cell in cells) + _MARGIN,
        joined(content),
        {run: tops[at] for run, at in inlets.items()},
        {run: tops[at] for at, run in enumerate(leaving, first_outlet)},
    )


def _inlets(subgraph: SubgraphRecord, arriving: dict[tuple[Run, int], Wire]) -> dict[Run, int]:
    """Edges for the same ops share an inlet, so that they need not cross to reach it."""
    readers: dict[Run, list[tuple[int, str]]] = {}
    for (run, op), wire in arriving.items():
        if run[0] != subgraph.index:
            readers.setdefault(run, []).append((op, _kind(wire)))
    numbers: dict[tuple[tuple[int, str], ...], int] = {}
    return {run: numbers.setdefault(tuple(ops), len(numbers)) for run, ops in readers.items()}


def _name(op: ExplainedOp) -> str:
    return shown(op.name, _LONGEST_NAME)


def _node(op: ExplainedOp, names: dict[int, str], cell: Cell, left: float) -> Markup:
    kind = "matmul" if op.op_type is OpType.MATMUL else "pointwise"
    about = [
        f"{shown(op.name, 200)}: {op.op_type.value}, op {op.id}",
        *([f"layer {shown(op.layer, 200)}"] if op.layer else []),
        f"reads {listed(map(names.__getitem__, op.inputs), len(op.inputs), 4) or 'nothing'}",
        f"makes {listed(map(names.__getitem__, op.outputs), len(op.outputs), 4)}",
        f"compute {number(op.compute_time)}, of which {number(op.recomputed_time)} recomputed",
    ]
    return tag(
        "g",
        tooltip(*about),
        rect(
            left, cell.top, cell.width, cell.height, "node again" if op.recomputed_time else "node"
        ),
        label(left + cell.width / 2, cell.top + 14, _name(op), "middle"),
        kind=kind,
    )


def _shift(cells: list[Cell], top: float) -> None:
    shift = top - min(cell.top for cell in cells)
    for cell in cells:
        cell.top += shift


def _slope(column: list[Cell]) -> float:
    """The largest rise or fall of an edge that leaves it."""
    links = (link.heights for cell in column for link in cell.leaving)
    return max((abs(end - start) for start, end in links), default=0.0)


def _path(
    link: Link,
    lefts: Sequence[float] | dict[int, float],
    widths: Sequence[float] | dict[int, float],
    wire: Wire | None,
) -> Markup:
    """Level to the end of the source's column, and then a curve."""
    column = link.source.column
    (start, end), bend, stop = link.heights, lefts[column] + widths[column], lefts[column + 1]
    middle = (bend + stop) / 2
    steps = f"M{lefts[column] + link.source.width:.1f} {start:.1f}H{bend:.1f}"
    return _wire(
        f"{steps}C{middle:.1f} {start:.1f} {middle:.1f} {end:.1f} {stop:.1f} {end:.1f}", wire
    )


def _wire(steps: str, wire: Wire | None) -> Markup:
    if wire is None:
        return path(steps, "wire")
    return path(steps, _kind(wire), tooltip(f"{shown(wire.tensor.name)}, {by(wire.tensor.shape)}"))


def _gap_after(column: list[Cell]) -> float:
    return _BOX_GAP + min(_slope(column) / 6, 50)


def _folded(columns: list[list[Cell]]) -> Iterator[list[list[Cell]]]:
    strip: list[list[Cell]] = []
    used = 0.0
    for column in columns:
        needed = max(cell.width for cell in column)
        if strip and used + needed > WIDTH - 2 * _FOLD:
            yield strip
            strip, used = [], 0.0
        strip.append(column)
        used += needed + _gap_after(column)
    yield strip


def _strip(columns: list[list[Cell]], boxes: list[_Box], carried: list[Wire]) -> Markup:
    """An edge that goes on in the next strip ends in its source's number, and starts with it."""
    cells = [cell for column in columns for cell in column]
    lefts, widths, left = {}, {}, _FOLD + 1.0 if columns[0][0].column else 1.0
    for column in columns:
        at = column[0].column
        lefts[at], widths[at] = left, max(cell.width for cell in column)
        left += widths[at] + _gap_after(column)
    right = lefts[at] + widths[at] + 6
    _shift(cells, 6)

    def source(link: Link) -> tuple[str, Wire]:
        wire = carried[link.edge]
        return f"#{wire.source[0]}" if wire.source else "", wire

    content = [
        _path(link, lefts, widths, carried[link.edge])
        for column in columns[:-1]
        for cell in column
        for link in cell.leaving
    ]
    entries: dict[float, list[str]] = {}
    for link in (link for cell in columns[0] for link in cell.arriving):
        (name, wire), height = source(link), link.heights[1]
        content.append(_wire(f"M{_FOLD - 5} {height:.1f}H{_FOLD + 1}", wire))
        entries.setdefault(height, []).append(name)
    exits: dict[float, list[str]] = {}
    for link in (link for cell in columns[-1] for link in cell.leaving):
        (name, wire), height = source(link), link.heights[0]
        content.append(
            _wire(f"M{lefts[at] + link.source.width:.1f} {height:.1f}H{right:.1f}", wire)
        )
        exits[height] = [name]
    content += _marks(entries, _FOLD - 7, "fold end")
    content += _marks(exits, right + 2, "fold")
    for cell in cells:
        if cell.node is not None:
            place = f"translate({lefts[cell.column]:.1f} {cell.top:.1f})"
            content.append(tag("g", boxes[cell.node].content, transform=place))
    height = max(cell.top + cell.height for cell in cells) + 6
    return picture(max(WIDTH, right + _FOLD - 6), height, "the graph and its subgraphs", content)


def _marks(names: dict[float, list[str]], x: float, kind: str) -> Iterator[Markup]:
    """Those that have room."""
    taken = -100.0
    for height in sorted(names):
        if height - taken >= 9:
            taken = height
            yield label(x, height + 3, names[height][0], kind)
