"""A kernel's instructions, what each waits for, and the order in which they are issued."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from fuseplan.chip.reference._indices import Tile
from fuseplan.chip.reference._prices import Effort, Prices
from fuseplan.chip.reference._tree import Body, Room, Work
from fuseplan.chip.reference._unroll import Barrier, Close, Entry, Open, Run, Step, Visit

Verb = Literal["barrier", "load", "store", "release", "compute", "rescale"]


@dataclass(eq=False)
class Site:
    """A place in the tree. Its instructions wait for the latest of other sites."""

    verb: Verb
    label: str = ""
    unit: str | None = None
    fill: int = 0
    """How long after an instruction's end its result is there."""
    results: list[Site] = field(default_factory=list)
    ends: list[Site] = field(default_factory=list)
    """The sites whose results it waits for, and those that need only have ended."""
    is_late: bool = False
    history: list[Instruction] = field(default_factory=list)
    """Its instructions so far."""


@dataclass(eq=False, slots=True)
class Instruction:
    site: Site
    cycles: float
    waits: dict[Instruction, int]
    """Each with the cycles that must pass after its end."""
    about: Moved | Computed | None = None
    start: float = 0.0

    @property
    def unit(self) -> str | None:
        return self.site.unit

    @property
    def label(self) -> str:
        return self.site.label

    def is_after(self, earlier: Instruction) -> bool:
        """Whether the two cannot change places."""
        return earlier.site is self.site or earlier in self.waits


@dataclass(slots=True)
class Moved:
    entry: Entry
    bytes: int


@dataclass(slots=True)
class Computed:
    """`entries` has the box of each buffer that it touches, unless that is empty.

    The first compute of some sums in flight `begins` them: that is their whole tile.
    """

    work: Work
    tile: Tile
    effort: Effort
    entries: dict[Room, Entry]
    begins: Tile | None


def program(top: Body, steps: Iterable[Step], prices: Prices) -> list[Instruction]:
    """In the order in which they are issued."""
    return _with_early_loads(_with_late_computes(_Writer(top, prices).written(steps)))


class _Writer:
    def __init__(self, top: Body, prices: Prices) -> None:
        self._prices, chip = prices, prices.chip
        self._barrier = Site("barrier")
        self._sites: dict[tuple[Verb, Room | Work], Site] = {}
        rooms = [room for body in top.bodies() for room in body.rooms]
        writers: dict[Room, list[Site]] = defaultdict(list)
        readers: dict[Room, list[Site]] = defaultdict(list)
        for room in rooms:
            writers[room].append(self._site("load", room, "dma"))
            self._site("store", room, "dma")
            self._site("release", room, None)
        reads: dict[Site, tuple[Work, list[Room]]] = {}
        for work in top.works:
            if work.streamed_by:
                reads[self._site("rescale", work, "vector")] = work, [work.streamed_by.target]
            site = self._site("compute", work, work.unit)
            site.fill = sum(chip.array) - 2 if work.unit == "matrix" and chip.overlap_passes else 0
            reads[site] = work, [*work.sources.values(), *filter(None, [work.table])]
        for site, (work, own) in reads.items():
            writers[work.target].append(site)
            for room in own:
                readers[room].append(site)

        self._touched = {work: [*own, work.target] for work, own in reads.values()}
        self._barrier.results += reads
        for site, (work, own) in reads.items():
            others = (x for room in (*own, work.target) for x in writers[room] if x is not site)
            site.results += [self._barrier, *others]
            site.ends += readers[work.target] if work.overwrites else ()
            if work.body.loop and chip.units_overlap:
                site.is_late = len({x.unit for x in self._leading(site, reads, writers)}) > 1
        for room in rooms:
            load, store, release = (self._sites[x, room] for x in ("load", "store", "release"))
            store.results, store.ends = writers[room], readers[room]
            release.results, release.ends = [*writers[room], store], readers[room]
            if room.copies == 1:
                load.results.append(self._barrier)
                self._barrier.results += [load, store]

    def _site(self, verb: Verb, of: Room | Work, unit: str | None) -> Site:
        if isinstance(of, Room):
            label = f"{verb} {of.tensor.name}"
        else:
            label = of.op.name if verb == "compute" else f"{verb} {of.made.name}"
        site = self._sites[verb, of] = Site(verb, label, unit)
        return site

    def _leading(
        self,
        site: Site,
        reads: dict[Site, tuple[Work, list[Room]]],
        writers: dict[Room, list[Site]],
    ) -> list[Site]:
        """A site, and the computes and rescales in its loop that lead to it."""
        loop, found = reads[site][0].body, [site]
        for later in found:
            work, rooms = reads[later]
            before = [x for room in rooms for x in writers[room] if x in reads]
            before += [self._sites["rescale", work]] if work.streamed_by else []
            found += {x for x in before if reads[x][0] in loop.works and x not in found}
        return found

    def written(self, steps: Iterable[Step]) -> list[Instruction]:
        """In program order."""
        prices, sites = self._prices, self._sites
        program: list[Instruction] = []
        entries: dict[Room, Entry] = {}
        unbegun: dict[Work, Tile] = {}

        def add(site: Site, cycles: float, about: Moved | Computed | None = None) -> Instruction:
            waits = {x.history[-1]: 0 for x in site.ends if x.history}
            waits.update({x.history[-1]: x.fill for x in site.results if x.history})
            program.append(instruction := Instruction(site, cycles, waits, about))
            site.history.append(instruction)
            return instruction

        def wait_for_copy(instruction: Instruction, room: Room) -> None:
            for release in sites["release", room].history[-2:-1]:
                instruction.waits[release] = 0

        for step in steps:
            if isinstance(step, Open):
                entry = entries[step.entry.room] = step.entry
                if moved := prices.loaded_bytes(entry):
                    cycles = prices.transfer_cycles(moved)
                    load = add(sites["load", entry.room], cycles, Moved(entry, moved))
                    wait_for_copy(load, entry.room)
                    if entry.in_turn and entry.room.copies == 2:
                        load.waits.update(dict.fromkeys(sites["store", entry.room].history[-1:], 0))
            elif isinstance(step, Close):
                entry = entries.pop(step.entry.room)
                if moved := prices.stored_bytes(entry):
                    add(
                        sites["store", entry.room],
                        prices.transfer_cycles(moved),
                        Moved(entry, moved),
                    )
                if entry.room.copies == 2:
                    add(sites["release", entry.room], 0)
            elif isinstance(step, Run):
                work, tile = step
                effort = prices.effort(work, tile)
                if work.streamed_by:
                    wait_for_copy(add(sites["rescale", work], effort.rescale_cycles), work.target)
                own = {room: entries[room] for room in self._touched[work] if room in entries}
                done = Computed(work, tile, effort, own, unbegun.pop(work, None))
                wait_for_copy(add(sites["compute", work], effort.cycles, done), work.target)
            elif isinstance(step, Visit):
                for work, tile in step.tiles.items():
                    if work.in_flight is step.body and work.op.kind == "contraction":
                        unbegun[work] = tile
                        if work.streamed_by:
                            unbegun[work.streamed_by] = tile
            elif isinstance(step, Barrier):
                add(self._barrier, 0)
        return program


def _with_late_computes(program: Sequence[Instruction]) -> list[Instruction]:
    issued: list[Instruction] = []
    aside: list[Instruction] = []

    def issue(at: int) -> None:
        """The one put aside at this place, behind those that it cannot pass."""
        going = [aside.pop(at)]
        for before in reversed(range(at)):
            if any(x.is_after(aside[before]) for x in going):
                going.append(aside.pop(before))
        issued.extend(reversed(going))

    for instruction in program:
        site = instruction.site
        if not aside and not site.is_late:
            issued.append(instruction)
            continue
        count = len(issued)
        if site.is_late:
            for at in [at for at, x in enumerate(aside) if x.site is site]:
                issue(at)
        is_held_up = site.verb in ("store", "release") and any(map(instruction.is_after, aside))
        aside.append(instruction)
        if not site.is_late and not is_held_up:
            issue(len(aside) - 1)
        if len(issued) > count:
            kept: list[Instruction] = []
            for x in aside:
                (kept if x.site.is_late or any(map(x.is_after, kept)) else issued).append(x)
            aside[:] = kept
    return issued + aside


def _with_early_loads(program: Sequence[Instruction]) -> list[Instruction]:
    backwards: list[Instruction] = []
    carried: list[Instruction] = []
    for instruction in reversed(program):
        if instruction.site.verb in ("load", "barrier"):
            carried.insert(0, instruction)
            continue
        stopped = [instruction]
        if any(instruction in x.waits for x in carried):
            moving, carried = carried, []
            for x in moving:
                (stopped if any(map(x.is_after, stopped)) else carried).append(x)
        backwards += reversed(stopped)
    return carried + backwards[::-1]
