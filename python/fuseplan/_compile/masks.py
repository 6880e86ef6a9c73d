"""Under a mask, sums start as zeros, since some or all of their tiles may be skipped."""

import math

import numpy as np

from fuseplan._compile.code import Function
from fuseplan._compile.plan import Compute, Visits
from fuseplan._compile.points import fill
from fuseplan._compile.rooms import LOADS, Rooms


def is_masked(rooms: Rooms, compute: Compute) -> bool:
    return bool(rooms.model.mapping.workload.bands.get(compute.op.name))


def making(rooms: Rooms, compute: Compute) -> int:
    """The body in one visit of which its output's tile is made in full, before it is read."""
    return max(rooms.plan.following(compute), rooms.plan.buffers[compute.target].body)


def clear_skipped(rooms: Rooms, writer: Compute, function: Function, visits: Visits) -> None:
    """For what reads or stores a tile: clears that if the writer had no instruction to do so."""
    if not is_masked(rooms, writer):
        return
    plan, buffer = rooms.plan, rooms.plan.buffers[writer.target]
    around, computed = visits.up(making(rooms, writer)), plan.busy(writer, writer.body)
    is_skipped = around.is_busy(writer) & ~np.isin(around.rows, computed.up(around.body).rows)
    for _ in function.when(is_skipped & (visits.boxes(buffer)[LOADS] == 0), "is_skipped"):
        fill(function, rooms.view(buffer, visits), rooms.output_box(writer, around))
        if buffer.kind == "part" and writer.streamed_by is not None:
            for view, value in zip(rooms.statistics(writer, visits), [-math.inf, 0], strict=True):
                fill(function, view, view.box, value)
