"""A kernel as the boxes that it fills and the tiles that it computes, in program order."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from fuseplan._core.errors import FuseplanError
from fuseplan.chip.reference._indices import Box, Tile, extremes, hull, reach, whole_tile
from fuseplan.chip.reference._tree import Body, Room, Work

MAX_INSTRUCTIONS = 1_000_000
"""In one kernel."""

Tiles = dict[Work, Tile]
"""An op with nothing to do is left out."""


@dataclass(eq=False, slots=True)
class Entry:
    """One box of a buffer. `tile` is its writer's, if it has one.

    It is `in_turn` if the box that the buffer had just before may hold some of the same sums.
    """

    room: Room
    box: Box
    tile: Tile | None = None
    in_turn: bool = False
    number: int = 0
    """How many boxes the buffer had before."""


class Visit(NamedTuple):
    """A body starts to run."""

    body: Body
    tiles: Tiles


class Barrier(NamedTuple):
    """A buffer with one copy is about to take room, which earlier ones must have given up."""


class Open(NamedTuple):
    entry: Entry


class Run(NamedTuple):
    work: Work
    tile: Tile


class Close(NamedTuple):
    entry: Entry


Step = Visit | Barrier | Open | Run | Close


def unrolled(top: Body) -> list[Step]:
    too_many = FuseplanError(
        "a kernel has too many tiles to unroll; the limit is "
        f"{MAX_INSTRUCTIONS:,} computes and buffer fillings"
    )
    if forecast(top) > MAX_INSTRUCTIONS:
        raise too_many
    steps, count, filled = [], 0, Counter[Room]()
    for step in _body(top, _whole_tiles(top), {}):
        steps.append(step)
        if isinstance(step, Open):
            step.entry.number = filled[step.entry.room]
            filled[step.entry.room] += 1
        count += type(step) in (Open, Run)
        if count > MAX_INSTRUCTIONS:
            raise too_many
    return steps


def forecast(top: Body) -> int:
    """The instructions if each loop had only its full tiles, all like the middle one."""
    return _forecast(top, _whole_tiles(top))


def _whole_tiles(top: Body) -> Tiles:
    return {work: whole_tile(work.op) for work in top.works}


def _forecast(body: Body, tiles: Tiles) -> int:
    count = len(body.rooms)
    for step in body.steps:
        if isinstance(step, Work):
            count += 1
        elif starts := _starts(step, tiles):
            middle = _cut(step, tiles, starts[(len(starts) - 1) // 2], starts.step)
            count += max(1, (starts.stop - starts.start) // starts.step) * _forecast(step, middle)
    return count


def _body(body: Body, tiles: Tiles, cut: dict[Work, str]) -> Iterator[Step]:
    """`cut` has, for each driver, the rank of the nearest loop that gives it several tiles."""
    yield Visit(body, tiles)
    entries = [entry for room in body.rooms if (entry := _entry(room, tiles, cut))]
    for at, step in enumerate(body.steps):
        if at in body.barriers:
            yield Barrier()
        yield from [Open(entry) for entry in entries if entry.room.life[0] == at]
        if isinstance(step, Body):
            assert step.loop
            rank = step.loop.rank
            for start in (starts := _starts(step, tiles)):
                if inner := _cut(step, tiles, start, starts.step):
                    active = (work for work in step.drivers if work in inner)
                    split = {x: rank for x in active if inner[x][rank] != tiles[x][rank]}
                    yield from _body(step, inner, cut | split)
        elif step in tiles:
            yield Run(step, tiles[step])
        ending = [entry for entry in entries if entry.room.life[-1] == at]
        yield from map(Close, sorted(ending, key=lambda entry: not entry.room.stores))


def _starts(body: Body, tiles: Tiles) -> range:
    """Where each of a loop's tiles starts."""
    assert body.loop
    runs = [tiles[work][body.loop.rank] for work in body.drivers if work in tiles]
    return hull(runs, body.loop.tile) if runs else range(0)


def _cut(body: Body, tiles: Tiles, start: int, length: int) -> Tiles:
    """Drivers get their share of the loop's tile. The others make what their readers need."""
    assert body.loop
    inner: Tiles = {}
    for work in (work for work in reversed(body.works) if work in tiles):
        if work in body.drivers:
            run = tiles[work][body.loop.rank]
            if run := range(max(run.start, start), min(run.stop, start + length)):
                tile = tiles[work] | {body.loop.rank: run}
                bands = work.bands if work in body.skipping else ()
                if all(extremes(band, tile)[1] >= 0 for band in bands):
                    inner[work] = tile
            continue
        needs = [
            [
                reach(read.indices[axis], inner[reader], work.made.shape[axis])
                for axis, _ in work.followed
            ]
            for reader, read in work.readers
            if reader in inner
        ]
        if needs := [need for need in needs if all(need)]:
            runs = {
                rank: hull([need[at] for need in needs])
                for at, (_, rank) in enumerate(work.followed)
            }
            inner[work] = tiles[work] | runs
    return inner


def output_box(work: Work, tile: Tile) -> Box:
    """Each rank of a dense axis is an axis of its own."""
    box: list[range] = []
    for ranks, (index, size) in zip(work.digits, work.axes, strict=True):
        box += [tile[rank] for rank in ranks] if ranks else [reach(index, tile, size)]
    return tuple(box)


def _entry(room: Room, tiles: Tiles, cut: dict[Work, str]) -> Entry | None:
    if room.held or any(work in tiles for work in room.pickers):
        return Entry(room, tuple(map(range, room.tensor.shape)))
    if (work := room.writer) is not None:
        if work not in tiles or not all(box := output_box(work, tiles[work])):
            return None
        return Entry(room, box, tiles[work], cut.get(work) in work.summed)
    boxes = []
    for reader, access in room.readers:
        if reader in tiles:
            axes = zip(access.indices, room.tensor.shape, room.strides, strict=True)
            runs = [(reach(index, tiles[reader], size), *stride) for index, size, stride in axes]
            boxes.append([run[(start - run.start) % step :: step] for run, step, start in runs])
    if not (boxes := [runs for runs in boxes if all(runs)]):
        return None
    if len(boxes) == 1:
        return Entry(room, tuple(boxes[0]))
    steps = enumerate(step for step, _ in room.strides)
    return Entry(room, tuple(hull([runs[axis] for runs in boxes], step) for axis, step in steps))
