"""Pricing whole schedules."""

from collections.abc import Iterable

import numpy as np

from fuseplan._base.errors import FuseplanError
from fuseplan._base.graph import Graph, native_graph
from fuseplan._base.models import MAX_LISTED_TILES, BatchResult, Report, Traversal
from fuseplan._base.packed import PackedSchedules, pack
from fuseplan._base.schedule import Schedule, ScheduleLike, as_schedule
from fuseplan._base.values import thread_request
from fuseplan._native import evaluate_schedule

_SNAKES = (Traversal.ROW_SNAKE, Traversal.COLUMN_SNAKE)


def evaluate(graph: Graph, schedule: ScheduleLike) -> Report:
    """What a schedule costs. Raises `ScheduleError` for the first rule that it breaks."""
    return Report(*evaluate_schedule(native_graph(graph), as_schedule(schedule).actions))


def evaluate_batch(
    graph: Graph, schedules: PackedSchedules | Iterable[ScheduleLike], threads: int | None = None
) -> BatchResult:
    """What each schedule costs. An illegal one gets a status and does not raise.

    `threads=None` uses all cores on a large batch; the result does not depend on it.
    """
    native, count = native_graph(graph), thread_request(threads)
    return BatchResult(*pack(schedules)._native.evaluate(native, count))


def tile_lists(graph: Graph, schedule: Schedule) -> list[list[int] | None]:
    """A legal schedule's orders as a file holds them."""
    grids = {
        at: graph.subgraph(action.operation_ids).grid(action.config)
        for at, action in enumerate(schedule)
        if action.traversal_order in _SNAKES
    }
    tiles = sum(rows * columns for rows, columns in grids.values())
    if tiles > MAX_LISTED_TILES:
        raise FuseplanError(
            f"the schedule's snake orders have {tiles:,} tiles, too many to list in a file; "
            f"the limit is {MAX_LISTED_TILES:,}. Raster order needs no list"
        )
    lists: list[list[int] | None] = []
    for at, action in enumerate(schedule):
        order = action.traversal_order
        if at in grids:
            lists.append(_snake(*grids[at], by_rows=order is Traversal.ROW_SNAKE))
        else:
            lists.append(list(order) if isinstance(order, tuple) else None)
    return lists


def _snake(rows: int, columns: int, *, by_rows: bool) -> list[int]:
    numbers = np.arange(rows * columns).reshape(rows, columns)
    lines = numbers if by_rows else numbers.T
    lines[1::2] = lines[1::2, ::-1]
    tiles: list[int] = lines.ravel().tolist()
    return tiles
