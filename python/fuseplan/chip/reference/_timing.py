"""A kernel played as events on the DMA engine, the arrays and the vector unit."""

import heapq
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from fuseplan._core.checks import whole_between
from fuseplan._core.chip.mapping import Mapping
from fuseplan.chip.reference._counting import fitted
from fuseplan.chip.reference._indices import Box
from fuseplan.chip.reference._prices import effort, moves, transfer_cycles
from fuseplan.chip.reference._rules import checked_kernels
from fuseplan.chip.reference._tree import Room, Work
from fuseplan.chip.reference._unroll import Barrier, Close, Entry, Instruction, Open, Run


@dataclass(eq=False, slots=True)
class Event:
    """One without a unit takes no time, and only stands for all those that it waits for."""

    unit: str | None
    cycles: float
    label: str
    order: int
    waiting: int
    followers: list["Event"] = field(default_factory=list)
    start: float = 0.0


def timed_latencies_us(mapping: Mapping, kernels: Iterable[int] | None = None) -> list[float]:
    """The latency of each kernel, or of those with the given indices, when it is played.

    An instruction waits for its data and for a free copy of its buffer. A free unit takes the
    earliest that is ready, in program order, and is never interrupted.
    """
    chip = mapping.chip
    ends = (max(x.start + x.cycles for x in events) for events in played(mapping, kernels))
    return [(end + chip.kernel_overhead_cycles) / chip.clock_hz * 1e6 for end in ends]


def played(mapping: Mapping, kernels: Iterable[int] | None = None) -> Iterable[list[Event]]:
    """Each chosen kernel's events, with their starts."""
    tops = list(checked_kernels(mapping))
    for index in range(len(tops)) if kernels is None else kernels:
        at = whole_between(index, "a kernel's index", least=0, most=len(tops) - 1)
        events = _Events(fitted(tops[at], at, mapping)[0], mapping).all
        _play(events)
        yield events


class _Events:
    """Turns instructions into events that wait for one another."""

    def __init__(self, instructions: Sequence[Instruction], mapping: Mapping) -> None:
        self.all: list[Event] = []
        self._mapping, self._moves = mapping, moves(instructions, mapping.chip)
        self._barrier: Event | None = None
        self._before_barrier: list[Event] = []
        self._filled: dict[Room, Event | None] = {}
        self._users: dict[Room, list[Event]] = {}
        self._released: dict[Room, list[Event]] = {}
        self._latest: dict[Work, Event] = {}
        self._spilled: dict[tuple[Room, Box | None], Event] = {}
        for instruction in instructions:
            match instruction:
                case Barrier():
                    self._barrier = self._add(None, 0, "", self._before_barrier)
                    self._before_barrier = [self._barrier]
                case Open(entry):
                    self._open(entry)
                case Run():
                    self._run(instruction)
                case Close(entry):
                    self._close(entry)

    def _add(
        self, unit: str | None, cycles: float, label: str, after: Iterable[Event | None]
    ) -> Event:
        earlier = {event for event in after if event}
        self.all.append(event := Event(unit, cycles, label, len(self.all), len(earlier)))
        for other in earlier:
            other.followers.append(event)
        return event

    def _transfer(self, verb: str, room: Room, bits: int, after: Iterable[Event | None]) -> Event:
        cycles = transfer_cycles(bits, self._mapping.chip)
        return self._add("dma", cycles, f"{verb} {room.tensor.name}", after)

    def _open(self, entry: Entry) -> None:
        room, released = entry.room, self._released.setdefault(entry.room, [])
        ready = self._barrier if room.copies == 1 else released[-2] if len(released) > 1 else None
        if (bits := self._moves[entry].load) is not None:
            ready = self._transfer("load", room, bits, [ready, self._spilled.get(_region(entry))])
        self._filled[room], self._users[room] = ready, [ready] if ready else []

    def _run(self, run: Run) -> None:
        work, mapping = run.work, self._mapping
        rooms = [room for room in (*work.sources.values(), work.target) if room in self._filled]
        after = [self._barrier, self._latest.get(work), *(self._filled[room] for room in rooms)]
        taken = effort(work, run.tile, mapping.workload, mapping.chip)
        if work.streamed_by:
            needs = [
                self._latest.get(work),
                self._latest[work.streamed_by],
                self._filled[work.target],
            ]
            after.append(
                self._add("vector", taken.rescale_cycles, f"rescale {work.made.name}", needs)
            )
        event = self._latest[work] = self._add(work.unit, taken.cycles, work.op.name, after)
        self._before_barrier.append(event)
        for room in rooms:
            self._users[room].append(event)
        if work.target in rooms:
            self._filled[work.target] = event

    def _close(self, entry: Entry) -> None:
        room = entry.room
        filled, users = self._filled.pop(room), self._users.pop(room)
        if (bits := self._moves[entry].store) is not None:
            # A buffer is not drained while it is in use.
            users = [self._transfer("store", room, bits, [filled, *users])]
            self._spilled[_region(entry)] = users[0]
        self._released[room].append(self._add(None, 0, "", users))
        if room.copies == 1:
            self._before_barrier.append(self._released[room][-1])


def _region(entry: Entry) -> tuple[Room, Box | None]:
    """Entries of one region may share elements."""
    writer = entry.room.writer
    plain = writer.plain_axes if writer else [True] * len(entry.box)
    return entry.room, tuple(run for run, keep in zip(entry.box, plain, strict=True) if keep)


def _play(events: list[Event]) -> None:
    ready: dict[str | None, list[int]] = {unit: [] for unit in (None, "dma", "matrix", "vector")}
    running: list[tuple[float, int]] = []
    busy: set[str | None] = set()
    for event in events:
        if not event.waiting:
            ready[event.unit].append(event.order)
    now = 0.0
    while True:
        # All that ends now does so before any unit chooses.
        while ready[None] or (running and running[0][0] <= now):
            ended = events[ready[None].pop() if ready[None] else heapq.heappop(running)[1]]
            busy.discard(ended.unit)
            for event in ended.followers:
                event.waiting -= 1
                if not event.waiting:
                    heapq.heappush(ready[event.unit], event.order)
        for unit, queue in ready.items():
            if queue and unit not in busy:
                event = events[heapq.heappop(queue)]
                event.start = now
                busy.add(unit)
                heapq.heappush(running, (now + event.cycles, event.order))
        if not running:
            return
        now = running[0][0]
