"""A kernel as the instructions that it runs, in program order."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from fuseplan._core.errors import FuseplanError
from fuseplan.chip.reference._indices import Box, Tile, hull, reach, whole_tile
from fuseplan.chip.reference._tree import Body, Room, Work

MAX_INSTRUCTIONS = 1_000_000
"""In one kernel."""

Tiles = dict[Work, Tile]
"""An op with nothing to do is left out."""


@dataclass(eq=False)
class Entry:
    """One filling of a buffer. It `resumes` sums that an earlier entry stored."""

    room: Room
    box: Box
    resumes: bool = False
    finishes: bool = True


class Visit(NamedTuple):
    """A body starts to run. `shortfall` is the share of a full tile that a ragged one lacks."""

    body: Body
    tiles: Tiles
    shortfall: float


class Barrier(NamedTuple):
    """A buffer with one copy is about to take room, which earlier ones must have given up."""


class Open(NamedTuple):
    entry: Entry


class Run(NamedTuple):
    work: Work
    tile: Tile


class Close(NamedTuple):
    entry: Entry


Instruction = Visit | Barrier | Open | Run | Close


def unrolled(top: Body) -> list[Instruction]:
    too_many = FuseplanError(
        "a kernel has too many tiles to unroll; the limit is "
        f"{MAX_INSTRUCTIONS:,} computes and buffer fillings"
    )
    if forecast(top) > MAX_INSTRUCTIONS:
        raise too_many
    instructions, count = [], 0
    for instruction in _body(top, _whole_tiles(top)):
        instructions.append(instruction)
        count += isinstance(instruction, Open | Run)
        if count > MAX_INSTRUCTIONS:
            raise too_many
    return instructions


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


def _body(body: Body, tiles: Tiles, shortfall: float = 0) -> Iterator[Instruction]:
    yield Visit(body, tiles, shortfall)
    entries = [entry for room in body.rooms if (entry := _entry(room, tiles))]
    for at, step in enumerate(body.steps):
        if any(room.copies == 1 and room.life[0] == at for room in body.rooms):
            yield Barrier()
        yield from (Open(entry) for entry in entries if entry.room.life[0] == at)
        if isinstance(step, Body):
            for start in (starts := _starts(step, tiles)):
                if inner := _cut(step, tiles, start, starts.step):
                    lacking = max(start + starts.step - starts.stop, 0) if len(starts) > 1 else 0
                    yield from _body(step, inner, lacking / starts.step)
        elif step in tiles:
            yield Run(step, tiles[step])
        yield from (Close(entry) for entry in entries if entry.room.life[-1] == at)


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
                inner[work] = tiles[work] | {body.loop.rank: run}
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
    pairs = zip(work.op.output.indices, work.made.shape, strict=True)
    return tuple(reach(index, tile, size) for index, size in pairs)


def begins_sums(work: Work, tile: Tile) -> bool:
    return all(tile[rank].start == 0 for rank in work.summed)


def _entry(room: Room, tiles: Tiles) -> Entry | None:
    if room.held:
        return Entry(room, tuple(map(range, room.tensor.shape)))
    if (work := room.writer) is not None:
        if work not in tiles or not all(box := output_box(work, tiles[work])):
            return None
        finishes = all(tiles[work][rank].stop == work.op.ranks[rank] for rank in work.summed)
        return Entry(room, box, not begins_sums(work, tiles[work]), finishes)
    boxes = []
    for reader, access in room.readers:
        if reader in tiles:
            axes = zip(access.indices, room.tensor.shape, room.strides, strict=True)
            runs = [(reach(index, tiles[reader], size), *stride) for index, size, stride in axes]
            boxes.append([run[(start - run.start) % step :: step] for run, step, start in runs])
    if not (boxes := [runs for runs in boxes if all(runs)]):
        return None
    steps = enumerate(step for step, _ in room.strides)
    return Entry(room, tuple(hull([runs[axis] for runs in boxes], step) for axis, step in steps))
