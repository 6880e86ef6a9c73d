"""A kernel with its names resolved: who touches which buffer, and what follows from that."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from fuseplan._core.chip.chip import Chip
from fuseplan._core.chip.expressions import Access, Index
from fuseplan._core.chip.nodes import Compute, Loop
from fuseplan._core.chip.ops import Op, Tensor
from fuseplan.chip.reference._indices import covers, digits, is_plain, ranks_of, terms

Readers = list[tuple["Work", Access]]


@dataclass(eq=False)
class Body:
    """The kernel's top, or the inside of a loop."""

    loop: Loop | None
    parent: Body | None
    steps: list[Body | Work] = field(default_factory=list)
    rooms: list[Room] = field(default_factory=list)

    @cached_property
    def works(self) -> list[Work]:
        """Every compute below, in order."""
        return [w for x in self.steps for w in (x.works if isinstance(x, Body) else [x])]

    @cached_property
    def drivers(self) -> list[Work]:
        """Those whose output nothing here reads. The loop cuts their rank."""
        return [w for w in self.works if not any(x in self.works for x, _ in w.readers)]

    @cached_property
    def path(self) -> list[Body]:
        """From the top down to this body."""
        return [*(self.parent.path if self.parent else ()), self]

    @property
    def is_spatial(self) -> bool:
        return self.loop is not None and self.loop.spatial

    @cached_property
    def nest(self) -> Body | None:
        """The outermost spatial loop that it is, or is in."""
        return next((body for body in self.path if body.is_spatial), None)

    @cached_property
    def barriers(self) -> set[tuple[int, bool]]:
        """The steps at which a buffer with one copy starts its life, and whether it is shared."""
        return {(room.life[0], room.shared) for room in self.rooms if room.copies == 1}

    @cached_property
    def merged(self) -> list[Work]:
        """The computes whose parts are merged after this loop."""
        return [work for work in self.works if work.merged_after is self]

    @cached_property
    def skipping(self) -> list[Work]:
        """The drivers that pass over this loop's tiles outside their bands."""

        def is_kept(work: Work) -> bool:
            makers = ((room.home or room).writer for room in work.sources.values())
            inside = (x for x in makers if x is not None and x in self.works)
            return any(x.target.stores or x.target.held or is_kept(x) for x in inside)

        masked = (x for x in self.drivers if x.bands and x.target.body in self.path[:-1])
        # A tensor that outlives the kernel must be made in full.
        return [work for work in masked if not is_kept(work)]

    def bodies(self) -> Iterator[Body]:
        yield self
        for step in self.steps:
            if isinstance(step, Body):
                yield from step.bodies()


@dataclass(eq=False)
class Room:
    """A buffer. That of a `held` tensor stands at the top, and its box is the whole tensor.

    It `loads` from its `home` and `stores` there, or uses DRAM if it has none. A `shared` one has
    the accesses of all whose home it is.
    """

    tensor: Tensor
    bits: int
    copies: int
    body: Body
    operand: int | None = None
    held: bool = False
    shared: bool = False
    home: Room | None = None
    loads: bool = False
    stores: bool = False
    writer: Work | None = None
    readers: Readers = field(default_factory=list)
    pickers: list[Work] = field(default_factory=list)
    """The lookups on the chip whose table it holds."""
    movers: list[Body] = field(default_factory=list)
    """The spatial loops that move its box."""

    @cached_property
    def users(self) -> list[Work]:
        """The computes that read it."""
        return list(dict.fromkeys([*(work for work, _ in self.readers), *self.pickers]))

    @cached_property
    def split(self) -> list[list[int]]:
        """For each axis of the tensor, the sizes of the axes that stand for it in a box."""
        if self.writer is None or self.held:
            return [[size] for size in self.tensor.shape]
        pairs = zip(self.writer.digits, self.tensor.shape, strict=True)
        return [[self.writer.op.ranks[x] for x in own] if own else [size] for own, size in pairs]

    @cached_property
    def shape(self) -> list[int]:
        """That of the tensor, in the axes of a box."""
        return [size for sizes in self.split for size in sizes]

    @cached_property
    def life(self) -> range:
        """The steps of its body, from the first that touches it to the last."""
        steps = self.body.steps
        if self.held:
            return range(len(steps))
        users = {self.writer, *self.users, self.softmax}
        below = (step.works if isinstance(step, Body) else [step] for step in steps)
        touching = [at for at, works in enumerate(below) if not users.isdisjoint(works)]
        return range(touching[0], touching[-1] + 1)

    @cached_property
    def strides(self) -> list[tuple[int, int]]:
        """For each axis of a loaded tensor, the `(step, start)` by which all readers skip."""
        found = []
        for axis in range(len(self.tensor.shape)):
            indices = [(work.op, access.indices[axis]) for work, access in self.readers]
            start = indices[0][1].offset
            factors = [factor for op, index in indices for _, factor in terms(op, index)]
            step = math.gcd(*factors, *(index.offset - start for _, index in indices)) or 1
            found.append((step, start % step))
        return found

    def span_in(self, body: Body) -> range:
        """The steps of its own body, or of one above, during which it lives."""
        if body is self.body:
            return self.life
        at = body.steps.index(self.body.path[len(body.path)])
        return range(at, at + 1)

    @property
    def may_spill(self) -> bool:
        return self.writer is not None and not self.readers and not self.held

    @cached_property
    def has_parts(self) -> bool:
        return not self.shared and self.writer is not None and self.writer.merged_after is not None

    @property
    def softmax(self) -> Work | None:
        """The one that writes its parts' maxima and sums."""
        reads = self.writer.reads if self.writer and self.has_parts else []
        return next((x.writer for x in reads if x.writer and x.writer.node.streamed), None)

    @cached_property
    def is_on_every_core(self) -> bool:
        """Whether it is a core's, and stands above a nest that reads it."""
        is_above = not self.shared and self.body.nest is None
        return is_above and any(work.body.nest for work in self.users)

    def saves(self, chip: Chip) -> bool:
        """Whether one read serves the cores that share a box."""
        return self.writer is None and (self.shared or chip.multicast)

    @cached_property
    def in_flight(self) -> Body:
        """The body whose tile has all the sums that are begun and not finished at one time."""
        work = self.writer
        assert work
        if not work.is_dense:
            return self.body
        outside = work.summing_loops[0].path[-2] if work.summing_loops else work.body
        if self.shared and outside.nest:
            outside = outside.nest.path[-2]
        return max(outside, self.body, key=lambda body: len(body.path))


@dataclass(eq=False)
class Work:
    """A compute. `readers` are those of its output within the kernel."""

    node: Compute
    op: Op
    made: Tensor
    body: Body
    bands: tuple[Index, ...]
    """Its product is zero wherever one of these is negative."""
    readers: Readers = field(default_factory=list)
    sources: dict[tuple[int, Access], Room] = field(default_factory=dict)
    """By operand and part."""
    target: Room = field(init=False)
    table: Room | None = None
    """For a lookup on the chip."""
    streamed_by: Work | None = None
    """For a contraction, the softmax that is streamed into it."""

    @cached_property
    def unit(self) -> str:
        return self.node.unit or {"lookup": "dma", "contraction": "matrix"}.get(
            self.op.kind, "vector"
        )

    @cached_property
    def reads(self) -> list[Room]:
        return [*self.sources.values(), *filter(None, [self.table])]

    @cached_property
    def axes(self) -> list[tuple[Index, int]]:
        """The output's, with their sizes."""
        return list(zip(self.op.output.indices, self.made.shape, strict=True))

    @cached_property
    def digits(self) -> list[list[str] | None]:
        """The ranks of each dense axis of the output, and None for any other."""
        return [digits(self.op, index, size) for index, size in self.axes]

    @cached_property
    def is_dense(self) -> bool:
        return None not in self.digits

    @cached_property
    def lacking(self) -> set[str]:
        """The ranks that the output lacks."""
        return self.summed - ranks_of(self.op, self.op.output)

    @cached_property
    def summed(self) -> set[str]:
        """The ranks whose tiles may meet in one element of the output."""
        apart = {rank for ranks in self.digits for rank in ranks or ()}
        return {rank for rank, extent in self.op.ranks.items() if extent > 1} - apart

    @cached_property
    def followed(self) -> list[tuple[int, str]]:
        """The axes of the output, with their ranks, on which it makes only what is read."""
        return [
            (axis, rank)
            for axis, (index, size) in enumerate(self.axes)
            for rank, _ in terms(self.op, index)
            if is_plain(self.op, index, size)
            and (self.node.streamed or rank not in self.op.axes)
            and all(covers(work.op, access, axis, size) for work, access in self.readers)
        ]

    @cached_property
    def summing_loops(self) -> list[Body]:
        """The loops that cut one of its sums, from the top down."""
        return [
            body
            for body in self.body.path
            if body.loop and body.loop.rank in self.summed and self in body.drivers
        ]

    @cached_property
    def merged_after(self) -> Body | None:
        """If cores make parts of its sums, the loop or nest after which those are added up."""
        if not any(body.is_spatial for body in self.summing_loops):
            return None
        return self.summing_loops[0].nest or self.summing_loops[0]

    @cached_property
    def spills(self) -> bool:
        """Whether unfinished sums can leave its buffer, and come back."""
        return not self.merged_after and self.inner_sums != self.summing_loops

    @cached_property
    def inner_sums(self) -> list[Body]:
        """Those of `summing_loops` that are below its buffer."""
        return [body for body in self.summing_loops if body not in self.target.body.path]

    @cached_property
    def begins_in(self) -> Body:
        """The body that begins some sums anew each time that it runs."""
        if not self.merged_after:
            return self.target.in_flight
        return self.inner_sums[0].path[-2] if self.inner_sums else self.body

    @cached_property
    def row_ranks(self) -> set[str]:
        """The ranks that tell the rows of a softmax apart, if one is streamed into it."""
        assert self.streamed_by
        return ranks_of(self.op, self.streamed_by.readers[0][1]) - self.summed

    @cached_property
    def overwrites(self) -> bool:
        """Whether it and a reader take turns in one box, which they do in a loop below that."""
        below = self.body.path[len(self.target.body.path) :]
        return any(reader in loop.works for loop in below for reader in self.target.users)

    @cached_property
    def letters(self) -> dict[str, list[str]]:
        """A contraction's ranks as `B` products of `M×K` by `K×N`, the second being stationary."""
        moving, stationary = self.op.operands[:: -1 if self.node.stationary == 0 else 1]
        sides = ranks_of(self.op, *moving.parts), ranks_of(self.op, *stationary.parts)
        kept = ranks_of(self.op, self.op.output)
        letters: dict[str, list[str]] = {letter: [] for letter in "BMKN"}
        for rank in self.op.ranks:
            side = {(True, False): "M", (False, True): "N"}.get(
                (rank in sides[0], rank in sides[1])
            )
            letters[(side or "B") if rank in kept else "K"].append(rank)
        return letters

    def keeps_partial_sums(self, chip: Chip) -> bool:
        if not self.is_dense or self.merged_after:
            return True
        loops = [body.loop for body in self.summing_loops if body.loop]
        if any(loop.tile < self.op.ranks[loop.rank] for loop in loops):
            return True
        if self.unit != "matrix" or chip.dataflow != "weight_stationary":
            return False
        return math.prod(self.op.ranks[rank] for rank in self.letters["K"]) > chip.array[0]

    def partial_bits(self, chip: Chip) -> int:
        """The width of its output until that is finished. A maximum or minimum needs no more."""
        widens = self.keeps_partial_sums(chip) and self.op.reduction not in ("max", "min")
        return max(self.target.bits, chip.accumulator_bits if widens else 0)
