"""The views of one kernel's buffers, sums, statistics and parts, and of its tensors in DRAM."""

from collections.abc import Hashable, Mapping
from typing import NamedTuple

import numpy as np

from fuseplan._compile.code import Array, Column, Function, Source
from fuseplan._compile.dram import Dram
from fuseplan._compile.formats import CompileError, Format, float_format
from fuseplan._compile.plan import Buffer, Compute, Plan, Visits
from fuseplan._compile.views import Box, Side, View, elements, whole_box
from fuseplan._core.chip.expressions import Access
from fuseplan._core.chip.instructions import PlacedBuffer
from fuseplan._core.chip.mapping import Mapping as ChipMapping
from fuseplan._core.chip.ops import Tensor
from fuseplan._core.values import brief

THERE, LOADS, STORES, SHARER, RUNS = range(5)
"""The columns of a buffer's table."""

_BASES = {"scratchpad": "core->pad", "accumulators": "core->accumulators", "shared": "shared"}


class Model(NamedTuple):
    """What all kernels share. `picks` gains a message for each pick that can be out of range."""

    mapping: ChipMapping
    formats: Mapping[str, Format]
    source: Source
    dram: Dram
    picks: list[str]


class Pointers:
    """A kernel's pointers into DRAM. They are its arguments, so equal layers can share it."""

    def __init__(self, model: Model, kernel: int) -> None:
        self.model, self.kernel = model, kernel
        self.keys: dict[Hashable, int] = {}

    def base(self, key: Hashable) -> str:
        return f"DRAM({self.keys.setdefault(key, len(self.keys))})"

    def whole(self, tensor: Tensor) -> View:
        base = self.base(self.model.dram.tensor(tensor, self.kernel))
        return View(base, 0, self.model.formats[tensor.name], whole_box(tensor.shape), True)

    def pick(self, value: str, size: int, picker: str, table: str) -> str:
        """A computed index, checked."""
        self.model.picks.append(
            f"{brief(picker)} picks a number that is not among the {size:,} on an axis of "
            f"{brief(table)}"
        )
        return f"fp_pick(core, {value}, {size}, {len(self.model.picks)})"


class Site(NamedTuple):
    """The function of a site, which has an instruction for each step of `visits`."""

    function: Function
    visits: Visits
    first: list[str]
    """The lines by which a core finds its tile."""
    steps: int


class Rooms(Pointers):
    def __init__(self, model: Model, plan: Plan) -> None:
        super().__init__(model, plan.program.index)
        self.plan, self.chip = plan, model.mapping.chip
        self.orders: dict[int, list[int]] = {}
        """For buffers whose axes do not lie in their tensor's order."""
        self._places: dict[int, tuple[Array, Array, Array]] = {}

    def site(self, visits: Visits, *, on_every_core: bool = False) -> Site:
        steps, step = np.unique(visits.step, return_inverse=True)
        grid = np.full((int(visits.core.max()) + 1, len(steps)), -1)
        grid[visits.core, step] = np.arange(len(step))
        # An idle core gets a busy one's numbers, which keeps the formulas short.
        rows = np.where(grid < 0, grid.max(0), grid).ravel()
        first = [f"if (core->id >= {len(grid)}) return;"]
        first *= len(grid) < self.chip.cores and not on_every_core
        if len(grid) > 1:
            first.append(f"n += {len(steps)} * core->id;")
        if (grid < 0).any():
            idle = Function(self.model.source, np.arange(grid.size))
            idle.add(f"if ({idle.value(grid.ravel() < 0, 'is_idle')}) return;")
            first += idle.lines()
        return Site(Function(self.model.source, rows), visits, first, len(steps))

    def output_box(self, compute: Compute, visits: Visits) -> Box:
        """What its tile writes."""
        tile, box = visits.tile(compute), []
        shape = self.plan.buffers[compute.target].tensor.shape
        for side in self._sides(compute):
            if side.rank:
                box.append(side._replace(start=tile[side.rank][0], length=tile[side.rank][1]))
                continue
            index = compute.op.output.indices[side.axis]
            ends = [(n * tile[x][0], n * (sum(tile[x]) - 1)) for x, n in index.terms]
            zero = np.zeros(len(visits.rows), np.int64) + index.offset
            start = np.maximum(sum((np.minimum(*x) for x in ends), zero), 0)
            end = np.minimum(sum((np.maximum(*x) for x in ends), zero) + 1, shape[side.axis])
            box.append(side._replace(start=start, length=np.maximum(end - start, 0)))
        return box

    def _sides(self, compute: Compute) -> list[Side]:
        op, sides = compute.op, []
        for axis, (index, is_dense) in enumerate(
            zip(op.output.indices, compute.dense_axes, strict=True)
        ):
            terms = sorted((x for x in index.terms if op.ranks[x[0]] > 1), key=lambda x: -x[1])
            digits = [Side(axis, 0, 0, factor, 0, rank) for rank, factor in terms]
            sides += digits if is_dense else [Side(axis, 0, 0)]
        return sides

    def box(self, buffer: Buffer, columns: Array, at: int = RUNS) -> Box:
        """From its table's `columns`, of which number `at` is the first run's start."""
        if buffer.kind == "whole":
            return whole_box(buffer.tensor.shape)
        if buffer.writer is None:
            sides = [Side(axis, 0, 0, *stride) for axis, stride in enumerate(buffer.strides)]
        else:
            sides = self._sides(self.plan.computes[buffer.writer])
        runs = zip(sides, columns[at::2], columns[at + 1 :: 2], strict=False)
        box = [x._replace(start=start, length=np.maximum(end - start, 0)) for x, start, end in runs]
        return [box[x] for x in self.orders.get(buffer.number, range(len(box)))]

    def places(self, buffer: Buffer) -> tuple[Array, Array, Array]:
        """For each visit: the box's number, its place in its wave, and the visit that loads it."""
        if buffer.number not in self._places:
            visits, there = self.plan.visits(buffer.body), buffer.table[:, THERE] > 0
            numbers = np.searchsorted(np.unique(visits.step[there]), visits.step)
            # Of the cores that share a box, the one that needs most of it reads it.
            sizes = elements(self.box(buffer, buffer.table.T)) * there
            order = np.lexsort((-sizes, buffer.table[:, SHARER], visits.step))
            steps, sharers = visits.step[order], buffer.table[order, SHARER]
            is_new = (np.diff(steps, prepend=-1) != 0) | (np.diff(sharers, prepend=-1) != 0)
            groups, slots, leaders = np.cumsum(is_new) - 1, 0 * order, 0 * order
            slots[order] = groups - groups[np.searchsorted(steps, steps)]
            leaders[order] = order[is_new][groups]
            self._places[buffer.number] = numbers, slots, leaders
        return self._places[buffer.number]

    def _in_piece(self, piece: PlacedBuffer | None, visits: Visits, own: Format, box: Box) -> View:
        if piece is None:
            # No box of it ever has an element.
            return View(_BASES["scratchpad"], 0, own, box)
        offset: Column = piece.address
        if piece.copies > 1:
            buffer = self.plan.buffers[piece.buffer]
            offset = offset + self.copy(buffer, visits) * piece.bytes
        return View(_BASES[piece.memory], offset, own, box, piece.memory == "shared")

    def copy(self, buffer: Buffer, visits: Visits) -> Column:
        piece = self.plan.pieces.get((buffer.number, "box"))
        if piece is None or piece.copies == 1:
            return 0
        return self.places(buffer)[0][visits.up(buffer.body).rows] % 2

    def view(self, buffer: Buffer, visits: Visits) -> View:
        """Of its box. One that is all sums in flight stays at their width until it is stored."""
        own, piece = (
            self.model.formats[buffer.tensor.name],
            self.plan.pieces.get((buffer.number, "box")),
        )
        if buffer.writer is not None and (buffer.number, "accumulator") not in self.plan.pieces:
            writer = self.plan.computes[buffer.writer]
            if not buffer.held and (not buffer.shared or writer.in_flight_at_home is not None):
                own = self.partial(writer)
        if not buffer.shared or self.plan.bodies[buffer.body].nest is None:
            return self._in_piece(piece, visits, own, self.box(buffer, visits.boxes(buffer)))
        (_, slots, leaders), rows = self.places(buffer), visits.up(buffer.body).rows
        every, read = self.box(buffer, buffer.table.T), self.box(buffer, buffer.table[leaders].T)
        there = buffer.table[:, THERE] > 0
        for a, b in zip(every, read, strict=True):
            if np.any(there & ((a.start < b.start) | (a.start + a.length > b.start + b.length))):
                raise CompileError(
                    f"in kernel {self.kernel}, cores share a box of {brief(buffer.tensor.name)} of "
                    "which they need different parts; put its shared buffer above the spatial loops"
                )
        view = self._in_piece(piece, visits, own, self.box(buffer, buffer.table[leaders[rows]].T))
        size = own.bytes(np.max(elements(every) * there))
        return view._replace(offset=view.offset + slots[rows] * size)

    def partial(self, compute: Compute) -> Format:
        """Of its sums while they are not finished."""
        own, bits = self.model.formats[compute.op.output.tensor], compute.partial_bits
        if bits == own.bits:
            return own
        if own.kind != "float" and bits < 32:
            return Format("int", bits)
        return float_format(bits, f"the partial sums of {brief(compute.op.name)}")

    def sums(self, buffer: Buffer, visits: Visits) -> View:
        """Where the sums in flight of a buffer's writer lie."""
        if (piece := self.plan.pieces.get((buffer.number, "accumulator"))) is None:
            return self.view(buffer, visits)
        assert buffer.writer is not None
        writer = self.plan.computes[buffer.writer]
        body = writer.in_flight_at_home if buffer.shared else writer.in_flight
        assert body is not None
        box = self.output_box(writer, visits.up(body))
        return self._in_piece(piece, visits, self.partial(writer), box)

    def far(self, buffer: Buffer, visits: Visits) -> View:
        """What a buffer loads from and stores to."""
        if buffer.home is None:
            return self.whole(buffer.tensor)
        bits = self.model.formats[buffer.tensor.name].bits
        return self.view(self.plan.buffers[buffer.home], visits)._replace(bits=bits)

    def far_sums(self, buffer: Buffer, visits: Visits) -> View:
        """Where its sums are spilled."""
        if buffer.home is not None:
            return self.sums(self.plan.buffers[buffer.home], visits)
        assert buffer.writer is not None
        own, tensor = self.partial(self.plan.computes[buffer.writer]), buffer.tensor
        if own == self.model.formats[tensor.name]:
            return self.whole(tensor)
        key = self.model.dram.room((tensor.name, "sums"), own.bytes(tensor.size), self.kernel)
        return View(self.base(key), 0, own, whole_box(tensor.shape), True)

    def merging(self, compute: Compute) -> int:
        """The body in which its parts are merged."""
        assert compute.merged_after is not None
        return self.plan.bodies[compute.merged_after].parent

    def part(self, compute: Compute, visits: Visits) -> list[View]:
        """Where a part waits: its sums, and a streamed softmax's maxima and totals."""
        buffer, own = self.plan.buffers[compute.target], self.partial(compute)
        every = self.plan.visits(buffer.body)
        sizes = own.bytes(elements(self.box(buffer, buffer.table.T)))
        if compute.streamed_by is not None:
            sizes = sizes + self.statistic(compute).bytes(2 * elements(self.rows(compute, every)))
        sizes, merges = sizes * buffer.table[:, THERE], every.up(self.merging(compute)).rows
        starts = np.cumsum(sizes) - sizes
        starts -= starts[np.searchsorted(merges, merges)]
        offset, box = starts[visits.up(buffer.body).rows], self.box(buffer, visits.boxes(buffer))
        if buffer.home is None:
            size = int((starts + sizes).max())
            key = self.model.dram.room((buffer.tensor.name, "parts"), size, self.kernel)
            views = [View(self.base(key), offset, own, box)]
        else:
            piece = self.plan.pieces[buffer.home, "parts"]
            views = [View(_BASES["shared"], piece.address + offset, own, box)]
        for _ in range(2 * (compute.streamed_by is not None)):
            end = views[-1].offset + views[-1].format.bytes(elements(views[-1].box))
            rows = self.rows(compute, visits.up(buffer.body))
            views.append(View(views[0].base, end, self.statistic(compute), rows))
        return views

    def statistic(self, reader: Compute) -> Format:
        what = f"the statistics of the softmax that is streamed into {brief(reader.op.name)}"
        return float_format(self.chip.accumulator_bits, what)

    def scores(self, reader: Compute) -> Access:
        """How it reads the softmax that is streamed into it."""
        assert reader.streamed_by is not None
        name = self.plan.computes[reader.streamed_by].op.output.tensor
        return next(x for operand in reader.op.operands for x in operand.parts if x.tensor == name)

    def rows(self, reader: Compute, visits: Visits) -> Box:
        """The rows of a streamed softmax in its reader's tile, on the softmax's axes."""
        tile, ranks = visits.tile(reader), list(reader.op.ranks)
        kept = {
            x for at, x in enumerate(ranks) if at not in reader.summed and reader.op.ranks[x] > 1
        }
        indices = enumerate(self.scores(reader).indices)
        return [
            Side(axis, *tile[x]) for axis, index in indices for x, _ in index.terms if x in kept
        ]

    def statistics(self, reader: Compute, visits: Visits) -> list[View]:
        """For each row in flight, the maximum and the total. Each copy of a part has its own."""
        sums = self.plan.buffers[reader.target]
        first = 2 * self.copy(sums, visits) if sums.kind == "part" else 0
        return [self._for_each_row(reader, visits, first + at) for at in range(2)]

    def factors(self, reader: Compute, visits: Visits) -> View:
        """For each row in flight, that for the sums so far."""
        assert reader.streamed_by is not None
        sums = self.plan.buffers[reader.target]
        pairs = self.plan.pieces[reader.target, "box"].copies if sums.kind == "part" else 1
        scores = self.plan.buffers[self.plan.computes[reader.streamed_by].target]
        return self._for_each_row(reader, visits, 2 * pairs + self.copy(scores, visits))

    def _for_each_row(self, reader: Compute, visits: Visits, place: Column) -> View:
        own, piece = self.statistic(reader), self.plan.pieces[reader.target, "statistics"]
        size = own.bytes(
            np.max(elements(self.rows(reader, self.plan.busy(reader, reader.in_flight))))
        )
        box = self.rows(reader, visits.up(reader.in_flight))
        return View(_BASES["scratchpad"], piece.address + place * size, own, box)
