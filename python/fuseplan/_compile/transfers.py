"""Loads and stores."""

from collections.abc import Iterator
from itertools import zip_longest

import numpy as np

from fuseplan._compile.code import Array, Column, Function
from fuseplan._compile.masks import clear_skipped
from fuseplan._compile.plan import Buffer, Compute, Visits, firsts
from fuseplan._compile.points import fill
from fuseplan._compile.rooms import LOADS, RUNS, STORES, Rooms, Site
from fuseplan._compile.views import Box, Linear, View, points_of
from fuseplan._core.chip.ops import is_weight


def transfer(
    function: Function,
    route: str,
    shape: str,
    box: Box,
    near: View | None,
    far: View,
) -> None:
    """`route` is a direction and a memory. Without `near`, it is streamed."""
    lengths, point = points_of(box)
    own = near and (near, near.locate(point))
    move(function, route, shape, lengths, own, (far, far.locate(point)))


def move(
    function: Function,
    route: str,
    shape: str,
    lengths: dict[str, Column],
    near: tuple[View, Linear] | None,
    far: tuple[View, Linear],
) -> None:
    names = [name for name, length in lengths.items() if np.any(length != 1)]
    sizes = function.values((lengths[name] for name in names), "length")
    bits = far[0].bits or far[0].format.bits
    function.add(
        f"fp_transfer(core, &(fp_move){{{route}, {shape}, {bits}, {len(names)}, {sizes},",
        f"    {near[0].described(function, near[1], names) if near else '{0}'},",
        f"    {far[0].described(function, far[1], names)}}});",
    )


def route(buffer: Buffer, direction: str) -> str:
    return f"FP_{direction}, {'FP_DRAM' if buffer.home is None else 'FP_SHARED'}"


def shape_of(buffer: Buffer) -> str:
    is_laid_out = buffer.kind == "whole" or is_weight(buffer.tensor.name, buffer.tensor.kind)
    return "FP_RUN" if is_laid_out or buffer.home is not None else "FP_STRIDED"


def load(rooms: Rooms, buffer: Buffer) -> Site:
    wanted, leaders = buffer.table[:, LOADS] > 0, np.arange(len(buffer.table))
    if rooms.plan.bodies[buffer.body].nest is not None:
        leaders = rooms.places(buffer)[2]
    if buffer.shared:
        wanted &= leaders == np.arange(len(leaders))
    visits = rooms.plan.visits(buffer.body).where(wanted)
    site = rooms.site(visits, on_every_core=buffer.is_on_every_core)
    function, near, shape = site.function, rooms.view(buffer, visits), shape_of(buffer)
    if buffer.kind == "spilled":
        _load_sums(rooms, buffer, site)
        return site
    if buffer.is_on_every_core and rooms.chip.multicast:
        shape = f"core->id ? FP_FREE : {shape}"
    elif (is_shared := leaders[visits.rows] != visits.rows).any():
        shape = f"{function.value(is_shared, 'is_shared')} ? FP_FREE : {shape}"
    if buffer.tensor.kind == "weight" and buffer.home is None:
        key, offset = rooms.model.dram.tiles(buffer.tensor.name, near.box)
        far = View(rooms.base(key), offset, near.format, near.box)
    else:
        far = rooms.far(buffer, visits)
    transfer(function, route(buffer, "LOAD"), shape, near.box, near, far)
    return site


def store(rooms: Rooms, buffer: Buffer) -> Site:
    assert buffer.writer is not None
    visits = rooms.plan.visits(buffer.body).where(buffer.table[:, STORES] > 0)
    site, writer = rooms.site(visits), rooms.plan.computes[buffer.writer]
    function, near, way = site.function, rooms.view(buffer, visits), route(buffer, "STORE")
    if not buffer.shared and rooms.plan.following(writer) <= buffer.body:
        clear_skipped(rooms, writer, function, visits)
    if buffer.kind == "spilled":
        _store_sums(rooms, buffer, site)
    elif buffer.kind == "part":
        beside = rooms.statistics(writer, visits) if writer.streamed_by is not None else []
        move_part(function, way, [near, *beside], rooms.part(writer, visits))
    elif _is_whole(rooms, buffer, writer):
        transfer(function, way, shape_of(buffer), near.box, near, rooms.far(buffer, visits))
    else:
        function.add("// Its readers leave gaps, so only the tiles that were made may be stored.")
        transfer(function, way, shape_of(buffer), near.box, None, rooms.far(buffer, visits))
        made = rooms.plan.busy(writer, rooms.plan.following(writer))
        for inner, own in each_within(site, made):
            views = rooms.view(buffer, own), rooms.far(buffer, own)
            transfer(inner, way, "FP_FREE", rooms.output_box(writer, own), *views)
    return site


def move_part(function: Function, way: str, near: list[View], far: list[View]) -> None:
    """Its sums and their statistics are one run. With nothing `near`, they are streamed."""
    for there, own in zip_longest(far, near):
        transfer(function, way, "FP_RUN" if there is far[-1] else "FP_OPEN", there.box, own, there)


def each_within(site: Site, visits: Visits) -> Iterator[tuple[Function, Visits]]:
    """Writes its body as a loop over those of some `visits` that lie in the site's current one."""
    around = visits.up(site.visits.body).rows
    order = np.argsort(around, kind="stable")
    sides = np.searchsorted(around[order], [site.visits.rows, site.visits.rows + 1])
    first, end = site.function.value(sides[0], "first"), site.function.value(sides[1], "end")
    inner = Function(site.function.source, np.arange(len(order)), "j")
    yield inner, visits.where(order)
    with site.function.block(f"for (ix j = {first}; j < {end}; j++)"):
        site.function.add(*inner.lines())


def _is_whole(rooms: Rooms, buffer: Buffer, writer: Compute) -> bool:
    """Whether every element of each box is made."""
    if buffer.held or (body := rooms.plan.following(writer)) <= buffer.body:
        return True
    visits = rooms.plan.busy(writer, body)
    sides = zip(
        rooms.output_box(writer, visits), rooms.box(buffer, visits.boxes(buffer)), strict=True
    )
    runs = [(x.start - y.start, x.start - y.start + x.length, y.length) for x, y in sides]
    around = visits.up(buffer.body).rows
    if not np.isin(np.flatnonzero(buffer.table[:, STORES]), around).all():
        return False
    order = np.argsort(around, kind="stable")
    table = np.reshape(runs, (len(runs), 3, len(around))).transpose(2, 0, 1)[order]
    boxes = np.split(table, np.flatnonzero(np.diff(around[order])) + 1)
    for tiles in {x.tobytes(): x for x in boxes}.values():
        made = np.zeros(tiles[0, :, 2], bool)
        for tile in tiles.tolist():
            made[tuple(slice(start, end) for start, end, _ in tile)] = True
        if not made.all():
            return False
    return True


def _settled(rooms: Rooms, buffer: Buffer, visits: Visits) -> tuple[Box, Box, Box, Array]:
    """A box of spilled sums, the fresh ones, the finished ones, and whether all stay unfinished."""
    columns = visits.boxes(buffer)
    box = rooms.box(buffer, columns)
    at = RUNS + 2 * len(box)
    fresh, finished = (rooms.box(buffer, columns, at + 1 + x) for x in (0, 2 * len(box)))
    return box, fresh, finished, columns[at] > 0


def _without(box: Box, hole: Box, is_all: Array) -> list[Box]:
    """As boxes, of which some are empty in some rows. Where `is_all`, there is no hole."""
    slabs: list[Box] = []
    rest = list(box)
    if is_all.all() or not box:
        return [box]
    for at, (side, gap) in enumerate(zip(box, hole, strict=True)):
        end = side.start + side.length
        low, high = np.where(is_all, end, gap.start), np.where(is_all, end, gap.start + gap.length)
        for start, length in (side.start, low - side.start), (high, end - high):
            slab = [*rest[:at], side._replace(start=start, length=length), *rest[at + 1 :]]
            if np.all([x.length > 0 for x in slab], 0).any():
                slabs.append(slab)
        rest[at] = side._replace(start=low, length=high - low)
    return slabs


def _in_one_run(function: Function, way: str, boxes: list[Box], near: View, far: View) -> None:
    for box in boxes:
        transfer(function, way, "FP_RUN" if box is boxes[-1] else "FP_OPEN", box, near, far)


def _load_sums(rooms: Rooms, buffer: Buffer, site: Site) -> None:
    function, visits, near = site.function, site.visits, rooms.view(buffer, site.visits)
    box, fresh, _, _ = _settled(rooms, buffer, visits)
    has_fresh = np.all([x.length > 0 for x in fresh], 0) & np.full(len(visits.rows), bool(fresh))
    _clear_far(rooms, buffer, site, np.ones(len(buffer.table), bool))
    for _ in function.when(has_fresh, "has_fresh"):
        fill(function, near, fresh)
    boxes = _without(box, fresh, ~has_fresh)
    _in_one_run(function, route(buffer, "LOAD"), boxes, near, rooms.far_sums(buffer, visits))


def _store_sums(rooms: Rooms, buffer: Buffer, site: Site) -> None:
    function, visits, near = site.function, site.visits, rooms.view(buffer, site.visits)
    way, (box, _, finished, is_all) = route(buffer, "STORE"), _settled(rooms, buffer, visits)
    _clear_far(rooms, buffer, site, buffer.table[:, LOADS] == 0)
    has_rest = is_all | np.any([x.length < y.length for x, y in zip(finished, box, strict=True)], 0)
    for _ in function.when(has_rest, "has_unfinished"):
        boxes = _without(box, finished, is_all | ~has_rest)
        _in_one_run(function, way, boxes, near, rooms.far_sums(buffer, visits))
    ends = np.all([x.length > 0 for x in finished], 0) if finished else ~is_all
    for _ in function.when(ends, "has_finished"):
        transfer(function, way, shape_of(buffer), finished, near, rooms.far(buffer, visits))


def _clear_far(rooms: Rooms, buffer: Buffer, site: Site, is_mine: Array) -> None:
    """Where boxes overlap, one may load sums that none has begun. So the first to come clears all
    that those with its dense ranks can reach."""
    assert buffer.writer is not None
    writer, plan = rooms.plan.computes[buffer.writer], rooms.plan
    if all(writer.dense_axes):
        return
    every = plan.visits(buffer.body).where(buffer.table[:, STORES] > 0)
    home = None if buffer.home is None else plan.buffers[buffer.home]
    keys = [x.start for x in rooms.box(buffer, every.boxes(buffer)) if x.rank]
    is_first = np.zeros(len(buffer.table), bool)
    is_first[every.rows] = firsts(np.stack([every.up(home.body if home else 0).rows, *keys], 1))
    if home:
        is_first[every.rows] &= every.boxes(home)[LOADS] == 0
    for _ in site.function.when((is_first & is_mine)[site.visits.rows], "is_first"):
        far = rooms.far_sums(buffer, site.visits)
        reach = {x.axis: x for x in far.box}
        own = rooms.box(buffer, site.visits.boxes(buffer))
        fill(site.function, far, [x if x.rank else reach[x.axis] for x in own])
