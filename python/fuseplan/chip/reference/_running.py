"""A mapping run on numpy arrays, through its buffers alone. All arithmetic is in float64.

The instructions run in the order in which they are issued, and a buffer has only its own copies.
So a load that came too early, or a compute that came too late, would find its data gone.
"""

import math
from collections import abc
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fuseplan._core.chip.expressions import Access, Call, Expression, Index, Operand, distinct_parts
from fuseplan._core.chip.functions import FUNCTIONS, REDUCTIONS
from fuseplan._core.chip.mapping import Mapping
from fuseplan._core.chip.ops import Output
from fuseplan._core.errors import FuseplanError
from fuseplan._core.values import brief
from fuseplan.chip.reference._counting import fitted
from fuseplan.chip.reference._indices import Box, Tile, ranks_of, terms
from fuseplan.chip.reference._program import Computed, Moved
from fuseplan.chip.reference._rules import checked_kernels
from fuseplan.chip.reference._tree import Body, Room, Work
from fuseplan.chip.reference._unroll import Entry

Array = NDArray[Any]
Fetch = Callable[[Access, list[Array], Array], Array]
"""The elements at some indices. The last argument says which of them are not padding."""


class Memory:
    """A box of one tensor, and which of its elements are there. `split` is as a buffer's."""

    def __init__(
        self, name: str, box: Box, split: Sequence[Sequence[int]], values: Array | None = None
    ) -> None:
        self.name, self.box, self.split = name, box, split
        shape = tuple(map(len, box))
        self.values = np.zeros(shape) if values is None else values
        self.present = np.full(shape, values is not None)
        self.is_zeroed = False
        """Whether an element that was never written may be read, as 0."""
        self.factors = np.ones(())
        """Beside a streamed softmax: what each row's earlier sums must be multiplied by."""

    def places(self, indices: list[Array], wanted: Array) -> tuple[Array, ...]:
        """Where elements lie in `values`. Those that are not `wanted` get some valid place."""
        digits: list[Array] = []
        for at, sizes in zip(indices, self.split, strict=True):
            digits += [at] if len(sizes) == 1 else np.unravel_index(at % math.prod(sizes), sizes)
        found = []
        for at, run in zip(digits, self.box, strict=True):
            place, skipped = np.divmod(at - run.start, run.step)
            outside = (place < 0) | (place >= len(run)) | (skipped > 0)
            if outside.any() and (outside & wanted).any():
                raise RuntimeError(f"an element of {self.name} is outside its buffer's box")
            found.append(np.where(outside, 0, place))
        return tuple(found)

    def under(self, buffer: "Memory") -> tuple[Array, Array]:
        """Views of `values` and `present` of this whole tensor, where a buffer's box lies."""
        shape = [size for sizes in buffer.split for size in sizes]
        part: Any = (*(slice(run.start, run.stop, run.step) for run in buffer.box), ...)
        return self.values.reshape(shape)[part], self.present.reshape(shape)[part]

    def take(self, buffer: "Memory") -> None:
        values, present = self.under(buffer)
        np.copyto(values, buffer.values, where=buffer.present)
        present |= buffer.present | buffer.is_zeroed

    def read(self, indices: list[Array], wanted: Array) -> Array:
        places = self.places(indices, wanted)
        if not (self.is_zeroed or self.present.all()) and (wanted & ~self.present[places]).any():
            raise RuntimeError(f"an element of {self.name} is read, and is not there")
        return np.asarray(self.values[places], float)


def run(mapping: Mapping, sources: abc.Mapping[str, Array]) -> dict[str, Array]:
    """`sources` has every input and weight, in its own shape."""
    machine = _Machine(mapping, sources)
    with np.errstate(all="ignore"):
        for at, top in enumerate(checked_kernels(mapping)):
            program = fitted(top, at, mapping).program
            machine.start(top)
            for instruction in program:
                if isinstance(about := instruction.about, Computed):
                    machine.compute(about)
                elif isinstance(about, Moved):
                    (machine.load if instruction.site.verb == "load" else machine.store)(
                        about.entry
                    )
            machine.write_caches(top)
        return {output.name: machine.result(output) for output in mapping.workload.outputs}


class _Machine:
    def __init__(self, mapping: Mapping, sources: abc.Mapping[str, Array]) -> None:
        self.tensors = mapping.workload.tensors
        self.dram = {name: self._whole(name, values) for name, values in sources.items()}
        self.copies: dict[tuple[Room, int], tuple[Entry, Memory]] = {}
        self.held: dict[str, Memory] = {}
        self.rows: dict[Work, tuple[Array, Array]] = {}
        """A streamed softmax's maximum and sum so far."""
        self.writes = [tensor.write for tensor in self.tensors.values() if tensor.write]
        names = (name for write in self.writes for name in write.positions)
        self.positions = {x: self._whole(x) for x in names if self.tensors[x].kind == "activation"}
        """What ops make of caches' positions. The DMA engine is told them, stored or not."""

    def _whole(self, name: str, values: Array | None = None) -> Memory:
        shape = self.tensors[name].shape
        return Memory(name, tuple(map(range, shape)), [[size] for size in shape], values)

    def _stored(self, name: str) -> Memory:
        if name not in self.dram:
            self.dram[name] = self._whole(name)
        return self.dram[name]

    def start(self, top: Body) -> None:
        """Of the kernel before, only what it held is left."""
        before, self.copies, self.held = self.held, {}, {}
        for room in (room for room in top.rooms if room.held):
            name, is_new = room.tensor.name, room.loads or room.writer
            box = tuple(map(range, room.tensor.shape))
            self.held[name] = _empty(room, box) if is_new else before[name]

    def _buffer(self, entry: Entry) -> Memory:
        """The first instruction that touches a box takes over a copy from an earlier one."""
        room = entry.room
        if room.held:
            return self.held[room.tensor.name]
        copy = room, entry.number % room.copies
        if copy not in self.copies or self.copies[copy][0].number < entry.number:
            self.copies[copy] = entry, _empty(room, entry.box)
        if self.copies[copy][0] is not entry:
            raise RuntimeError(f"a box of {room.tensor.name} is overwritten while it is in use")
        return self.copies[copy][1]

    def load(self, entry: Entry) -> None:
        memory = self._buffer(entry)
        values, present = self._stored(memory.name).under(memory)
        np.copyto(memory.values, values, where=present)
        memory.present |= present

    def store(self, entry: Entry) -> None:
        self._stored(entry.room.tensor.name).take(self._buffer(entry))

    def write_caches(self, top: Body) -> None:
        """The rows that a kernel has stored go to their places in their caches."""

        def fetch(access: Access, at: list[Array], wanted: Array) -> Array:
            return (self.positions.get(access.tensor) or self.dram[access.tensor]).read(at, wanted)

        made = {work.made.name for work in top.works}
        for write in (x for x in self.writes if x.value.parts[0].tensor in made):
            tile = {rank: range(extent) for rank, extent in write.ranks.items()}
            parts = (x for y in (write.value, *write.places) for x in distinct_parts(y))
            known: dict[Expression, Array] = {
                x: operand_values(x, tile, self._shape, fetch)
                for x in parts
                if isinstance(x, Operand)
            }
            picks = [expression_values(place, tile, known) for place in write.places]
            cache = self._whole(write.name, self.dram.pop(write.past).values.astype(float))
            rows, *places = np.broadcast_arrays(
                known[write.value], *_checked(write.name, picks, cache)
            )
            cache.values[tuple(places)] = rows
            self.dram[write.name] = cache

    def result(self, output: Output) -> Array:
        tile = {rank: range(extent) for rank, extent in output.ranks.items()}
        values = operand_values(
            output.value, tile, self._shape, lambda x, *where: self._stored(x.tensor).read(*where)
        )
        return np.broadcast_to(values, tuple(output.ranks.values())).reshape(output.shape).copy()

    def _shape(self, name: str) -> tuple[int, ...]:
        return self.tensors[name].shape

    def compute(self, step: Computed) -> None:
        work, tile, op = step.work, step.tile, step.work.op
        buffers = {room: self._buffer(entry) for room, entry in step.entries.items()}

        def fetch(operand: int, access: Access, at: list[Array], wanted: Array) -> Array:
            if (memory := buffers.get(work.sources[operand, access])) is None:
                raise RuntimeError(f"{access.tensor} is read while its buffer is empty")
            return memory.read(at, wanted)

        sizes = [len(run) for run in tile.values()]
        operands = [
            operand_values(operand, tile, self._shape, partial(fetch, at))
            for at, operand in enumerate(op.operands)
        ]
        known: dict[Expression, Array] = dict(zip(op.operands, operands, strict=True))
        summed = tuple(at for at, rank in enumerate(tile) if rank not in ranks_of(op, op.output))
        if op.kind == "contraction":
            values = summed_product(operands[0], operands[1], summed, sizes) * op.scale
        elif op.table is not None and isinstance(op.value, Call):
            table = buffers[work.table] if work.table else self._stored(op.table)
            picks = [expression_values(x, tile, known) for x in op.value.arguments]
            values = table.read(_checked(op.name, picks, table), np.ones((), bool))
        else:
            values = np.broadcast_to(expression_values(op.value, tile, known), sizes)
            if op.kind == "softmax":
                values, buffers[work.target].factors = self._softmax(step, values)
            elif op.reduction is not None:
                values = REDUCTIONS[op.reduction].reduce(values, summed, keepdims=True)
        if work.target in buffers:
            kept = [1 if at in summed else size for at, size in enumerate(sizes)]
            write = _write if work.is_dense else _scatter
            write(step, np.broadcast_to(values, kept), buffers)
            if work.made.name in self.positions:
                self.positions[work.made.name].take(buffers[work.target])

    def _softmax(self, step: Computed, scores: Array) -> tuple[Array, Array]:
        """Normalised by the sum so far, and the factors. A row that is all masked gives zeros."""
        work, tile, op = step.work, step.tile, step.work.op
        axes = tuple(at for at, rank in enumerate(tile) if rank in op.axes)
        if step.begins is not None or not work.node.streamed:
            shape = [1 if rank in op.axes else op.ranks[rank] for rank in tile]
            self.rows[work] = np.full(shape, -np.inf), np.zeros(shape)
        own = tuple(
            slice(None) if x in op.axes else slice(y.start, y.stop) for x, y in tile.items()
        )
        peak, total = (state[own] for state in self.rows[work])
        new_peak = np.maximum(peak, scores.max(axes, keepdims=True))
        shift = np.where(np.isneginf(new_peak), 0, new_peak)
        weights, carried = np.exp(scores - shift), total * np.exp(peak - shift)
        peak[...], total[...] = new_peak, carried + weights.sum(axes, keepdims=True)
        divisor = np.where(total == 0, 1, total)
        return weights / divisor, carried / divisor


def _empty(room: Room, box: Box) -> Memory:
    """Sums start from zeros if some tiles may be skipped, or only overlap in part."""
    memory = Memory(room.tensor.name, box, room.split)
    memory.is_zeroed = bool(room.writer and (room.writer.bands or not room.writer.is_dense))
    return memory


def _begins_sums(work: Work, tile: Tile) -> bool:
    return all(tile[rank].start == 0 for rank in work.summed)


def _write(step: Computed, values: Array, buffers: dict[Room, Memory]) -> None:
    """To a dense output."""
    work, tile, memory = step.work, step.tile, buffers[step.work.target]
    everywhere = np.ones((), bool)

    def indices(tile: Tile) -> list[Array]:
        return [index_values(x, tile) for x in work.op.output.indices]

    if work.bands and step.begins is not None and _begins_sums(work, step.begins):
        memory.values[memory.places(indices(step.begins), everywhere)] = 0
    if work.bands or not _begins_sums(work, tile):
        earlier = memory.read(indices(tile), everywhere)
        if work.streamed_by:
            earlier = earlier * _as_ranks_of(work, buffers[work.streamed_by.target].factors, tile)
        values = REDUCTIONS[work.op.reduction or "sum"](earlier, values)
    places = memory.places([np.broadcast_to(x, values.shape) for x in indices(tile)], everywhere)
    memory.values[places] = values if places else values.item()
    memory.present[places] = True


def _scatter(step: Computed, values: Array, buffers: dict[Room, Memory]) -> None:
    """To an output on which values add."""
    work, tile, memory = step.work, step.tile, buffers[step.work.target]
    indices = [np.broadcast_to(index_values(x, tile), values.shape) for x, _ in work.axes]
    inside = np.ones(values.shape, bool)
    for at, (_, size) in zip(indices, work.axes, strict=True):
        inside &= (at >= 0) & (at < size)
    places = memory.places(indices, inside)
    if _begins_sums(work, tile):
        pairs = zip(work.digits, memory.split, strict=True)
        is_dense = [ranks is not None for ranks, sizes in pairs for _ in sizes]
        axes = zip(places, is_dense, memory.values.shape, strict=True)
        memory.values[np.ix_(*(np.unique(x) if own else np.arange(n) for x, own, n in axes))] = 0
    written = tuple(x[inside] for x in places)
    np.add.at(memory.values, written, values[inside])
    memory.present[written] = True


def _checked(picker: str, picks: list[Array], table: Memory) -> list[Array]:
    """Computed indices. A negative one counts from the end."""
    for pick, size in zip(picks, table.values.shape, strict=True):
        if (wrong := ~((pick >= -size) & (pick < size) & (pick == np.floor(pick)))).any():
            raise FuseplanError(
                f"{brief(picker)} picks number {pick[wrong][0]:g} of the {size:,} on an axis "
                f"of {brief(table.name)}"
            )
    return [x.astype(np.int64) % n for x, n in zip(picks, table.values.shape, strict=True)]


def _as_ranks_of(reader: Work, factors: Array, tile: Tile) -> Array:
    """A streamed softmax's factor for each row, laid out along its reader's ranks."""
    assert reader.streamed_by
    softmax, access = reader.streamed_by.op, reader.streamed_by.readers[0][1]
    picks = dict.fromkeys(softmax.ranks, np.zeros((1,) * len(tile), int))
    for own, theirs in zip(softmax.output.indices, access.indices, strict=True):
        for rank, _ in terms(softmax, own):
            if rank not in softmax.axes:
                at = index_values(theirs, tile)
                picks[rank] = at - at.min()
    return np.asarray(factors[tuple(picks.values())])


def index_values(index: Index, tile: Tile) -> Array:
    """An axis is 1 long where the index does not depend on its rank."""
    values = np.full((1,) * len(tile), index.offset)
    for rank, factor in index.terms:
        shape = [-1 if other == rank else 1 for other in tile]
        values = values + factor * np.arange(tile[rank].start, tile[rank].stop).reshape(shape)
    return values


def operand_values(
    operand: Operand, tile: Tile, shape_of: Callable[[str], Sequence[int]], fetch: Fetch
) -> Array:
    values = np.full((1,) * len(tile), operand.fill)
    for access in reversed(operand.parts):
        indices = [index_values(index, tile) for index in access.indices]
        inside = np.ones((1,) * len(tile), bool)
        for at, size in zip(indices, shape_of(access.tensor), strict=True):
            inside = inside & (at >= 0) & (at < size)
        values = np.where(inside, fetch(access, indices, inside) if inside.any() else 0, values)
    return values


def expression_values(expression: Expression, tile: Tile, known: dict[Expression, Array]) -> Array:
    """`known` must have every operand."""
    if expression not in known:
        if isinstance(expression, Call):
            arguments = (expression_values(x, tile, known) for x in expression.arguments)
            values = FUNCTIONS[expression.function].apply(*arguments)
        elif isinstance(expression, Index):
            values = index_values(expression, tile)
        else:
            values = np.full((1,) * len(tile), expression)
        known[expression] = np.asarray(values, float)
    return known[expression]


def summed_product(left: Array, right: Array, summed: Sequence[int], sizes: Sequence[int]) -> Array:
    """The sum of `left * right` over the axes `summed`, without holding every product."""
    axes = [[at for at, size in enumerate(x.shape) if size > 1] for x in (left, right)]
    kept = sorted({*axes[0], *axes[1]} - {*summed})
    total = np.einsum(left.squeeze(), axes[0], right.squeeze(), axes[1], kept, optimize=True)
    for at in {*summed} - {*axes[0], *axes[1]}:
        total = total * sizes[at]
    return np.reshape(total, [size if at in kept else 1 for at, size in enumerate(sizes)])
