"""The totals of one unrolled kernel, by buffer, compute and body."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence

from fuseplan._core.chip.mapping import Mapping
from fuseplan.chip.reference._indices import ranks_of
from fuseplan.chip.reference._prices import Effort, effort, elements, moves, transfer_cycles
from fuseplan.chip.reference._tree import Body, Room, Work
from fuseplan.chip.reference._unroll import Instruction, Run, Visit, output_box


class Tally:
    def __init__(self, instructions: Sequence[Instruction], mapping: Mapping) -> None:
        self.chip = mapping.chip
        self.visits: Counter[Body] = Counter()
        self.shortfall: dict[Body, float] = defaultdict(float)
        self.efforts: dict[Work, list[Effort]] = {}
        self.points: Counter[Work] = Counter()
        self.loads: dict[Room, list[int]] = {}
        self.stores: dict[Room, list[int]] = {}
        self.largest: Counter[Room] = Counter()
        self._in_flight: Counter[Work] = Counter()
        self._rows: Counter[Work] = Counter()
        for entry, (load, store) in moves(instructions, self.chip).items():
            room = entry.room
            self.largest[room] = max(self.largest[room], elements(entry.box))
            self.loads.setdefault(room, []).extend([] if load is None else [load])
            self.stores.setdefault(room, []).extend([] if store is None else [store])
        for instruction in instructions:
            if isinstance(instruction, Visit):
                self._visit(instruction)
            elif isinstance(instruction, Run):
                work, tile = instruction
                done = effort(work, tile, mapping.workload, self.chip)
                self.efforts.setdefault(work, []).append(done)
                self.points[work] += math.prod(map(len, tile.values()))

    def _visit(self, visit: Visit) -> None:
        self.visits[visit.body] += 1
        self.shortfall[visit.body] += visit.shortfall
        for work, tile in visit.tiles.items():
            if work.in_flight is visit.body:
                self._in_flight[work] = max(self._in_flight[work], elements(output_box(work, tile)))
                if work.streamed_by:
                    ranks = ranks_of(work.op, work.streamed_by.readers[0][1]) - work.summed
                    self._rows[work] = max(self._rows[work], math.prod(len(tile[r]) for r in ranks))

    def transfers(self, room: Room) -> list[int]:
        return self.loads.get(room, []) + self.stores.get(room, [])

    def moved_bits(self) -> int:
        picked = sum(effort.table_bits for own in self.efforts.values() for effort in own)
        return picked + sum(sum(self.transfers(room)) for room in self.loads)

    def transfer_cycles(self, room: Room) -> float:
        return math.fsum(transfer_cycles(bits, self.chip) for bits in self.transfers(room))

    def room_bytes(self, room: Room) -> int:
        bits, state = self.largest[room] * room.bits, 0
        if work := room.writer:
            bits += self._in_flight[work] * (work.partial_bits(self.chip) - room.bits)
            if work.streamed_by:
                # A maximum and a sum for each row, and a factor beside each copy of the scores.
                numbers = 2 + work.streamed_by.target.copies
                state = self._rows[work] * numbers * self.chip.accumulator_bits
        return room.copies * whole_bytes(bits) + whole_bytes(state)

    def peak_bytes(self, top: Body) -> int:
        """Two copies take turns, so one of them is always in use: their room is never free."""

        def single(body: Body) -> int:
            return max(
                sum(self.room_bytes(x) for x in body.rooms if x.copies == 1 and at in x.life)
                + (single(step) if isinstance(step, Body) else 0)
                for at, step in enumerate(body.steps)
            )

        rooms = (room for body in top.bodies() for room in body.rooms)
        return single(top) + sum(self.room_bytes(room) for room in rooms if room.copies == 2)


def whole_bytes(bits: int) -> int:
    return -(-bits // 8)
