"""A kernel's program, once it is known to fit: its traffic, its points and its room."""

import math
from collections import Counter
from typing import NamedTuple

from fuseplan._core.chip.chip import Chip
from fuseplan._core.chip.errors import MappingError
from fuseplan._core.chip.mapping import Mapping
from fuseplan.chip.reference._indices import elements, ranks_of
from fuseplan.chip.reference._prices import Prices
from fuseplan.chip.reference._program import Computed, Instruction, Moved, program
from fuseplan.chip.reference._tree import Body, Room, Work
from fuseplan.chip.reference._unroll import Open, Step, Visit, output_box, unrolled


class Counted(NamedTuple):
    """`loaded` and `stored` are in bytes, by tensor."""

    program: list[Instruction]
    loaded: Counter[str]
    stored: Counter[str]
    points: Counter[Work]
    peak_bytes: int


def fitted(top: Body, at: int, mapping: Mapping) -> Counted:
    """Unrolls kernel number `at`, which must fit the scratchpad."""
    steps, capacity = unrolled(top), mapping.chip.scratchpad_bytes
    peak = _peak_bytes(top, _room_bytes(steps, mapping.chip))
    counted = Counted(program(top, steps, Prices(mapping)), Counter(), Counter(), Counter(), peak)
    for instruction in counted.program:
        about = instruction.about
        if isinstance(about, Moved):
            moved = counted.loaded if instruction.site.verb == "load" else counted.stored
            moved[about.entry.room.tensor.name] += about.bytes
        elif isinstance(about, Computed):
            counted.points[about.work] += math.prod(map(len, about.tile.values()))
            if about.effort.table_bytes:
                counted.loaded[str(about.work.op.table)] += about.effort.table_bytes
    bits = 8 * (counted.loaded.total() + counted.stored.total())
    if max([bits, *counted.points.values()]) >= 2**53:
        raise MappingError("too_large", "the limits are 2^53 bits moved and 2^53 points", at)
    if peak > capacity:
        raise MappingError("out_of_memory", f"it needs {peak:,} bytes of {capacity:,}", at)
    return counted


def _room_bytes(steps: list[Step], chip: Chip) -> Counter[Room]:
    largest: Counter[Room] = Counter()
    in_flight: Counter[Work] = Counter()
    rows: Counter[Work] = Counter()
    for step in steps:
        if isinstance(step, Open):
            largest[step.entry.room] = max(largest[step.entry.room], elements(step.entry.box))
        elif isinstance(step, Visit):
            for work, tile in step.tiles.items():
                if work.in_flight is not step.body:
                    continue
                in_flight[work] = max(in_flight[work], elements(output_box(work, tile)))
                if work.streamed_by:
                    ranks = ranks_of(work.op, work.streamed_by.readers[0][1]) - work.summed
                    rows[work] = max(rows[work], math.prod(len(tile[rank]) for rank in ranks))

    def taken(room: Room) -> int:
        bits, state = largest[room] * room.bits, 0
        if work := room.writer:
            bits += in_flight[work] * (work.partial_bits(chip) - room.bits)
            if work.streamed_by:
                # A maximum and a sum for each row, and a factor beside each copy of the scores.
                numbers = 2 + work.streamed_by.target.copies
                state = rows[work] * numbers * chip.accumulator_bits
        return room.copies * -(-bits // 8) + -(-state // 8)

    return Counter({room: taken(room) for room in largest})


def _peak_bytes(top: Body, taken: Counter[Room]) -> int:
    """Two copies take turns, so one of them is always in use: their room is never free."""

    def single(body: Body) -> int:
        return max(
            sum(taken[x] for x in body.rooms if x.copies == 1 and at in x.life)
            + (single(step) if isinstance(step, Body) else 0)
            for at, step in enumerate(body.steps)
        )

    return single(top) + sum(size for room, size in taken.items() if room.copies == 2)
