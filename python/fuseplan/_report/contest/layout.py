"""A left-to-right layered layout of a small DAG."""

import math
from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

_SWEEPS = 6


class Edge(NamedTuple):
    """From an earlier node to a later one. Offsets are from a node's top."""

    source: int
    target: int
    source_offset: float
    target_offset: float
    bundle: Hashable
    """Edges of one bundle share a lane through the columns that they cross."""


@dataclass(eq=False)
class Cell:
    """A node, or a lane through one column."""

    width: float
    height: float
    column: int = 0
    top: float = 0.0
    arriving: list["Link"] = field(default_factory=list)
    leaving: list["Link"] = field(default_factory=list)
    node: int | None = None


class Link(NamedTuple):
    """The piece of an edge between two neighbouring columns."""

    source: Cell
    target: Cell
    source_offset: float
    target_offset: float
    edge: int

    @property
    def heights(self) -> tuple[float, float]:
        return self.source.top + self.source_offset, self.target.top + self.target_offset


def layered(
    sizes: Sequence[tuple[float, float]],
    edges: Sequence[Edge],
    *,
    gap: float,
    lane: float,
    tallest: float = math.inf,
    first: Collection[int] = (),
    last: Collection[int] = (),
) -> list[list[Cell]]:
    """The columns, each from the top down. `first` and `last` are nodes for the outer columns."""
    nodes = [Cell(width, height, node=node) for node, (width, height) in enumerate(sizes)]
    _choose_columns(nodes, edges, tallest, first, last)
    used = {column: at for at, column in enumerate(sorted({node.column for node in nodes}))}
    for node in nodes:
        node.column = used[node.column]
    columns: list[list[Cell]] = [[] for _ in used]
    for cell in _depth_first(nodes + _link(nodes, edges, lane)):
        columns[cell.column].append(cell)
    for column in columns:
        _stack(column, [0.0] * len(column), gap)
    for _ in range(_SWEEPS):
        for column in reversed(columns):
            _align(column, gap, left=False, right=True)
        for column in columns:
            _align(column, gap, left=True, right=False)
    for _ in range(_SWEEPS):
        for column in [*reversed(columns), *columns]:
            _align(column, gap, left=True, right=True)
    return columns


def _choose_columns(
    nodes: list[Cell],
    edges: Sequence[Edge],
    tallest: float,
    first: Collection[int],
    last: Collection[int],
) -> None:
    """As early as possible, and then as late as shortens the edges. Full columns are skipped."""
    loads: dict[int, float] = defaultdict(float)

    def put(node: Cell, columns: range) -> None:
        room = max(tallest - node.height, 0)
        node.column = next((at for at in columns if loads[at] <= room), node.column)
        loads[node.column] += node.height

    before: list[set[int]] = [set() for _ in nodes]
    after: list[set[int]] = [set() for _ in nodes]
    for edge in edges:
        before[edge.target].add(edge.source)
        after[edge.source].add(edge.target)
    for at, node in enumerate(nodes):
        least = 1 if first and at not in first else 0
        least = max((nodes[source].column + 1 for source in before[at]), default=least)
        put(node, range(least, least + len(nodes)))
    end = max(node.column for at, node in enumerate(nodes) if at not in last) + 1
    for at in reversed(range(len(nodes))):
        if at in last:
            nodes[at].column = end
        elif at not in first and after[at] - set(last):
            # An input that others need as well has its lane already.
            own_lanes = sum(len(after[source]) == 1 for source in before[at])
            if own_lanes <= 1:
                latest = min(nodes[target].column for target in after[at]) - 1
                loads[nodes[at].column] -= nodes[at].height
                put(nodes[at], range(latest, nodes[at].column, -1))


def _link(nodes: list[Cell], edges: Sequence[Edge], lane: float) -> list[Cell]:
    """Joins the nodes, and returns the lanes that this takes."""
    lanes: dict[tuple[Hashable, int], Cell] = {}

    def join(link: Link) -> None:
        link.source.leaving.append(link)
        link.target.arriving.append(link)

    for at, edge in enumerate(edges):
        cell, offset, target = nodes[edge.source], edge.source_offset, nodes[edge.target]
        for column in range(cell.column + 1, target.column):
            if (edge.bundle, column) not in lanes:
                lanes[edge.bundle, column] = Cell(0, lane, column)
                join(Link(cell, lanes[edge.bundle, column], offset, lane / 2, at))
            cell, offset = lanes[edge.bundle, column], lane / 2
        join(Link(cell, target, offset, edge.target_offset, at))
    return list(lanes.values())


def _depth_first(cells: list[Cell]) -> list[Cell]:
    """Back from the ends, so that what feeds one node starts out together."""
    seen: dict[Cell, None] = {}
    pending = [cell for cell in reversed(cells) if not cell.leaving]
    while pending:
        if (cell := pending.pop()) not in seen:
            seen[cell] = None
            links = sorted(cell.arriving, key=lambda link: link.target_offset)
            pending += (link.source for link in reversed(links))
    return list(seen)


def _align(column: list[Cell], gap: float, *, left: bool, right: bool) -> None:
    """Moves each cell towards its neighbours on those sides."""

    def wanted(cell: Cell) -> float:
        pulls = [link.heights[0] - link.target_offset for link in cell.arriving if left]
        pulls += (link.heights[1] - link.source_offset for link in cell.leaving if right)
        return sum(pulls) / len(pulls) if pulls else cell.top

    tops = {cell: wanted(cell) for cell in column}
    column.sort(key=lambda cell: round(tops[cell] + cell.height / 2, 3))
    _stack(column, [tops[cell] for cell in column], gap)


def _stack(column: list[Cell], tops: list[float], gap: float) -> None:
    """Puts the cells as near to `tops` as their order allows: an isotonic regression."""
    offsets, pools, used = [], list[tuple[float, int]](), 0.0
    for cell, top in zip(column, tops, strict=True):
        offsets.append(used)
        total, count = top - used, 1
        while pools and pools[-1][0] / pools[-1][1] > total / count:
            more, others = pools.pop()
            total, count = total + more, count + others
        pools.append((total, count))
        used += cell.height + gap
    shifts = (total / count for total, count in pools for _ in range(count))
    for cell, offset, shift in zip(column, offsets, shifts, strict=True):
        cell.top = offset + shift
