"""Tile orders as a file holds them: it has no name for a snake, so every tile is listed."""

import dataclasses
import json
import math
from collections.abc import Sequence

import numpy as np

from fuseplan._core.contest.graph import Graph
from fuseplan._core.contest.records import MAX_LISTED_TILES, Action, Traversal
from fuseplan._core.errors import FuseplanError
from fuseplan._core.files import JsonPieces
from fuseplan._native import tile_list_json

_SNAKES = (Traversal.ROW_SNAKE, Traversal.COLUMN_SNAKE)


def tile_lists(graph: Graph, schedule: Sequence[Action]) -> list[list[int] | None]:
    """A legal schedule's `traversal_orders`."""
    grids = _listed_grids(graph, schedule)
    lists: list[list[int] | None] = []
    for at, action in enumerate(schedule):
        order = action.traversal_order
        if at in grids:
            lists.append(_snake(*grids[at], by_rows=order is Traversal.ROW_SNAKE))
        else:
            lists.append(list(order) if isinstance(order, tuple) else None)
    return lists


def tile_lists_json(graph: Graph, schedule: Sequence[Action]) -> JsonPieces:
    """`tile_lists` as text. Millions of tiles would take seconds as Python's integers."""
    grids = _listed_grids(graph, schedule)
    pieces = []
    for at, order in enumerate(action.traversal_order for action in schedule):
        if at in grids:
            pieces += [b", ", tile_list_json(order, *grids[at])]
        else:
            pieces += [b", ", json.dumps(order).encode() if isinstance(order, tuple) else b"null"]
    return JsonPieces([b"[", *pieces[1:], b"]"])


def listable(
    graph: Graph, schedule: Sequence[Action], most: int = MAX_LISTED_TILES
) -> Sequence[Action]:
    """`schedule` itself or, if its snakes have over `most` tiles, with the longest made raster.

    It stays legal, since no rule depends on which named order is used.
    """
    tiles = {at: math.prod(grid) for at, grid in _snake_grids(graph, schedule).items()}
    excess = sum(tiles.values()) - most
    if excess <= 0:
        return schedule
    actions = list(schedule)
    for at in sorted(tiles, key=tiles.__getitem__, reverse=True):
        if excess > 0:
            actions[at] = dataclasses.replace(actions[at], traversal_order=None)
            excess -= tiles[at]
    return tuple(actions)


def _listed_grids(graph: Graph, schedule: Sequence[Action]) -> dict[int, tuple[int, int]]:
    grids = _snake_grids(graph, schedule)
    tiles = sum(map(math.prod, grids.values()))
    if tiles > MAX_LISTED_TILES:
        raise FuseplanError(
            f"the schedule's snake orders have {tiles:,} tiles, too many to list in a file; "
            f"the limit is {MAX_LISTED_TILES:,}. Raster order needs no list"
        )
    return grids


def _snake_grids(graph: Graph, schedule: Sequence[Action]) -> dict[int, tuple[int, int]]:
    return {
        at: graph.subgraph(action.operation_ids).grid(action.config)
        for at, action in enumerate(schedule)
        if action.traversal_order in _SNAKES
    }


def _snake(rows: int, columns: int, *, by_rows: bool) -> list[int]:
    numbers = np.arange(rows * columns).reshape(rows, columns)
    lines = numbers if by_rows else numbers.T
    lines[1::2] = lines[1::2, ::-1]
    tiles: list[int] = lines.ravel().tolist()
    return tiles
