"""A mapping run on numpy arrays, through its buffers alone. All arithmetic is in float64."""

from collections import abc
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fuseplan._core.chip.expressions import Access, Call, Expression, Index, Operand
from fuseplan._core.chip.functions import FUNCTIONS, REDUCTIONS
from fuseplan._core.chip.mapping import Mapping
from fuseplan._core.chip.ops import Op, Output
from fuseplan._core.errors import FuseplanError
from fuseplan._core.values import brief
from fuseplan.chip.reference._counting import fitted
from fuseplan.chip.reference._indices import Box, Tile, ranks_of, terms
from fuseplan.chip.reference._prices import slices
from fuseplan.chip.reference._rules import checked_kernels
from fuseplan.chip.reference._tree import Room, Work
from fuseplan.chip.reference._unroll import Close, Entry, Open, Run, begins_sums

Array = NDArray[Any]
Fetch = Callable[[Access, list[Array], Array], Array]
"""The elements at some indices. The last argument says which of them are not padding."""


class Memory:
    """A box of one tensor, and which of its elements are there."""

    def __init__(self, name: str, box: Box, values: Array | None = None) -> None:
        self.name, self.box = name, box
        shape = tuple(map(len, box))
        self.values = np.zeros(shape) if values is None else values
        self.present = np.full(shape, values is not None)

    def places(self, indices: list[Array], wanted: Array) -> tuple[Array, ...]:
        """Where elements lie in `values`. Those that are not `wanted` get some valid place."""
        found = []
        for at, run in zip(indices, self.box, strict=True):
            place, skipped = np.divmod(at - run.start, run.step)
            outside = (place < 0) | (place >= len(run)) | (skipped > 0)
            if outside.any() and (outside & wanted).any():
                raise RuntimeError(f"an element of {self.name} is outside its buffer's box")
            found.append(np.where(outside, 0, place))
        return tuple(found)

    def read(self, indices: list[Array], wanted: Array) -> Array:
        places = self.places(indices, wanted)
        if not self.present.all() and (wanted & ~self.present[places]).any():
            raise RuntimeError(f"an element of {self.name} is read, and is not there")
        return np.asarray(self.values[places], float)


def run(mapping: Mapping, sources: abc.Mapping[str, Array]) -> dict[str, Array]:
    """`sources` has every input and weight, in its own shape."""
    machine = _Machine(mapping, sources)
    with np.errstate(all="ignore"):
        for at, top in enumerate(checked_kernels(mapping)):
            for instruction in fitted(top, at, mapping)[0]:
                match instruction:
                    case Open(entry):
                        machine.open(entry)
                    case Run(work, tile):
                        machine.compute(work, tile)
                    case Close(entry):
                        machine.close(entry)
            machine.held = {name: machine.held[name] for name in mapping.kernels[at].hold}
        return {output.name: machine.result(output) for output in mapping.workload.outputs}


class _Machine:
    def __init__(self, mapping: Mapping, sources: abc.Mapping[str, Array]) -> None:
        self.tensors = mapping.workload.tensors
        self.dram = {name: self._whole(name, values) for name, values in sources.items()}
        self.buffers: dict[Room, Memory] = {}
        self.held: dict[str, Memory] = {}
        self.running: dict[tuple[Work, Box], tuple[Array, Array]] = {}
        self.factors: dict[Work, Array] = {}

    def _whole(self, name: str, values: Array | None = None) -> Memory:
        return Memory(name, tuple(map(range, self.tensors[name].shape)), values)

    def _stored(self, name: str) -> Memory:
        if name not in self.dram:
            self.dram[name] = self._whole(name)
        return self.dram[name]

    def open(self, entry: Entry) -> None:
        room, name = entry.room, entry.room.tensor.name
        is_resident = room.held and not room.loads and not room.writer
        memory = self.buffers[room] = self.held[name] if is_resident else Memory(name, entry.box)
        if room.loads or entry.resumes:
            source, part = self._stored(name), slices(entry.box)
            memory.values[...], memory.present[...] = source.values[part], source.present[part]
        if room.writer and not all(room.writer.plain_axes):
            # Overlapping sums start from 0, wherever no earlier entry has been.
            memory.present[...] = True

    def close(self, entry: Entry) -> None:
        room, memory = entry.room, self.buffers.pop(entry.room)
        if room.stores:
            target, part = self._stored(memory.name), slices(entry.box)
            np.copyto(target.values[part], memory.values, where=memory.present)
            target.present[part] |= memory.present
        if room.held:
            self.held[memory.name] = memory

    def result(self, output: Output) -> Array:
        tile = {rank: range(extent) for rank, extent in output.ranks.items()}
        values = operand_values(
            output.value, tile, self._shape, lambda x, *where: self._stored(x.tensor).read(*where)
        )
        return np.broadcast_to(values, tuple(output.ranks.values())).reshape(output.shape).copy()

    def _shape(self, name: str) -> tuple[int, ...]:
        return self.tensors[name].shape

    def _fetch(
        self, work: Work, operand: int, access: Access, at: list[Array], wanted: Array
    ) -> Array:
        if (memory := self.buffers.get(work.sources[operand, access])) is None:
            raise RuntimeError(f"{access.tensor} is read while its buffer is empty")
        return memory.read(at, wanted)

    def compute(self, work: Work, tile: Tile) -> None:
        op, sizes = work.op, [len(run) for run in tile.values()]
        operands = [
            operand_values(operand, tile, self._shape, partial(self._fetch, work, at))
            for at, operand in enumerate(op.operands)
        ]
        known: dict[Expression, Array] = dict(zip(op.operands, operands, strict=True))
        summed = tuple(at for at, rank in enumerate(tile) if rank not in ranks_of(op, op.output))
        if op.kind == "contraction":
            values = summed_product(operands[0], operands[1], summed, sizes) * op.scale
        elif op.table is not None and isinstance(op.value, Call):
            values = self._picked(
                op, [expression_values(x, tile, known) for x in op.value.arguments]
            )
        else:
            values = np.broadcast_to(expression_values(op.value, tile, known), sizes)
            if op.kind == "softmax":
                values = self._softmax(work, tile, values)
            elif op.reduction is not None:
                values = REDUCTIONS[op.reduction].reduce(values, summed, keepdims=True)
        kept = [1 if at in summed else size for at, size in enumerate(sizes)]
        if work.target in self.buffers:
            self._write(work, tile, np.broadcast_to(values, kept))

    def _write(self, work: Work, tile: Tile, values: Array) -> None:
        op, memory = work.op, self.buffers[work.target]
        indices = [np.broadcast_to(index_values(x, tile), values.shape) for x in op.output.indices]
        inside = np.ones(values.shape, bool)
        for at, size in zip(indices, work.made.shape, strict=True):
            inside &= (at >= 0) & (at < size)
        places = memory.places(indices, inside)
        if not all(work.plain_axes):
            if begins_sums(work, tile):
                pairs = zip(places, work.plain_axes, strict=True)
                memory.values[
                    tuple(
                        slice(x.min(), x.max() + 1) if plain else slice(None) for x, plain in pairs
                    )
                ] = 0
            np.add.at(memory.values, tuple(x[inside] for x in places), values[inside])
            return
        if not begins_sums(work, tile):
            earlier = memory.read(indices, inside)
            if work.streamed_by:
                earlier = earlier * self._as_ranks_of(work, self.factors[work.streamed_by], tile)
            values = REDUCTIONS[op.reduction or "sum"](earlier, values)
        memory.values[places] = values if places else values.item()
        memory.present[places] = True

    def _picked(self, op: Op, picks: list[Array]) -> Array:
        table = self._stored(str(op.table))
        for pick, size in zip(picks, table.values.shape, strict=True):
            if (wrong := ~((pick >= -size) & (pick < size) & (pick == np.floor(pick)))).any():
                raise FuseplanError(
                    f"{brief(op.name)} picks number {pick[wrong][0]:g} of the {size:,} on an axis "
                    f"of {brief(op.table)}"
                )
        indices = [x.astype(np.int64) % n for x, n in zip(picks, table.values.shape, strict=True)]
        return table.read(indices, np.ones((), bool))

    def _softmax(self, work: Work, tile: Tile, scores: Array) -> Array:
        """Normalised by the sum so far. A row that is masked throughout gives zeros."""
        op = work.op
        axes = tuple(at for at, rank in enumerate(tile) if rank in op.axes)
        rows = work, tuple(run for rank, run in tile.items() if rank not in op.axes)
        is_first = all(tile[rank].start == 0 for rank in op.axes)
        peak, total = (np.array(-np.inf), np.array(0.0)) if is_first else self.running.pop(rows)
        new_peak = np.maximum(peak, scores.max(axes, keepdims=True))
        shift = np.where(np.isneginf(new_peak), 0, new_peak)
        weights, carried = np.exp(scores - shift), total * np.exp(peak - shift)
        new_total = carried + weights.sum(axes, keepdims=True)
        if any(tile[rank].stop < op.ranks[rank] for rank in op.axes):
            self.running[rows] = new_peak, new_total
        divisor = np.where(new_total == 0, 1, new_total)
        self.factors[work] = carried / divisor
        return np.asarray(weights / divisor)

    def _as_ranks_of(self, reader: Work, factors: Array, tile: Tile) -> Array:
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
