"""A kernel with its names resolved: who touches which buffer, and what follows from that."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from fuseplan._core.chip.chip import Chip
from fuseplan._core.chip.expressions import Access
from fuseplan._core.chip.nodes import Compute, Loop
from fuseplan._core.chip.ops import Op, Tensor
from fuseplan.chip.reference._indices import covers, is_plain, ranks_of, terms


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

    def bodies(self) -> Iterator[Body]:
        yield self
        for step in self.steps:
            if isinstance(step, Body):
                yield from step.bodies()


@dataclass(eq=False)
class Room:
    """A buffer. That of a `held` tensor stands at the top, and its box is the whole tensor."""

    tensor: Tensor
    bits: int
    copies: int
    body: Body
    operand: int | None = None
    held: bool = False
    loads: bool = False
    stores: bool = False
    writer: Work | None = None
    readers: list[tuple[Work, Access]] = field(default_factory=list)

    @cached_property
    def life(self) -> range:
        """The steps of its body, from the first that touches it to the last."""
        steps = self.body.steps
        if self.held:
            return range(len(steps))
        users = {self.writer, *(work for work, _ in self.readers)}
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

    @property
    def may_spill(self) -> bool:
        return self.writer is not None and not self.readers and not self.held


@dataclass(eq=False)
class Work:
    """A compute. `readers` are those of its output within the kernel."""

    node: Compute
    op: Op
    made: Tensor
    body: Body
    readers: list[tuple[Work, Access]] = field(default_factory=list)
    sources: dict[tuple[int, Access], Room] = field(default_factory=dict)
    """By operand and part."""
    target: Room = field(init=False)
    streamed_by: Work | None = None
    """For a contraction, the softmax that is streamed into it."""

    @property
    def unit(self) -> str:
        if self.op.kind == "lookup":
            return "dma"
        return (
            "matrix" if self.op.kind == "contraction" and self.node.unit != "vector" else "vector"
        )

    @cached_property
    def plain_axes(self) -> list[bool]:
        pairs = zip(self.op.output.indices, self.made.shape, strict=True)
        return [is_plain(self.op, index, size) for index, size in pairs]

    @cached_property
    def summed(self) -> set[str]:
        """The ranks whose tiles may meet in one element of the output."""
        pairs = zip(self.op.output.indices, self.plain_axes, strict=True)
        apart = ranks_of(self.op, Access("", tuple(index for index, plain in pairs if plain)))
        return {rank for rank, extent in self.op.ranks.items() if extent > 1} - apart

    @cached_property
    def followed(self) -> list[tuple[int, str]]:
        """The axes of the output, with their ranks, on which it makes only what is read."""
        return [
            (axis, rank)
            for axis, (index, size) in enumerate(
                zip(self.op.output.indices, self.made.shape, strict=True)
            )
            for rank, _ in terms(self.op, index)
            if self.plain_axes[axis]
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
    def in_flight(self) -> Body:
        """The body whose tile has all the sums that are begun and not finished at one time."""
        if not all(self.plain_axes):
            return self.target.body
        outside = self.summing_loops[0].path[-2] if self.summing_loops else self.body
        return max(outside, self.target.body, key=lambda body: len(body.path))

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
        if not all(self.plain_axes):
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
