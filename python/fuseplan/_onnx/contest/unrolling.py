"""Writes each step as an op for each of its pieces, with copies where two layouts differ."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from fuseplan._core.chip.expressions import Access, Index
from fuseplan._core.contest import Graph, HardwareSpec, OpType
from fuseplan._core.contest.graph_builder import MAX_EXTENT, Shape, cuts_before, pointwise_cost
from fuseplan._core.contest.problem_format import HARDWARE_KEYS
from fuseplan._core.contest.profile import HardwareProfile
from fuseplan._core.errors import ProblemError
from fuseplan._onnx.contest.layouts import COLUMN, ROW, Layouts, Step, is_dense, overlaps

MAX_OPS = 1_000_000
MAX_PIECES = 1 << 16
MAX_TENSORS = 1 << 22

_TENSOR_KEYS = ("heights", "widths", "tensor_names", "tensor_layers")
_OP_KEYS = ("op_types", "inputs", "outputs", "base_costs", "op_names", "op_layers")

_Block = tuple[range, ...]
"""A box within an N-D tensor."""


class NoRoom(ProblemError):
    """An op does not fit the scratchpad, or a side is past the limit."""


class _Span(NamedTuple):
    """A `run` of an axis, and the lengths that it has along the rows and along the columns."""

    run: range
    height: int
    width: int


def check_size(pieces: int, ops: int) -> None:
    if pieces > MAX_PIECES:
        raise ProblemError(f"it would unroll into {pieces:,} ops; the limit is {MAX_PIECES:,}")
    if ops > MAX_OPS:
        raise ProblemError(f"it takes the graph past {MAX_OPS:,} ops, the limit")


class Unroller:
    """Tensors are numbers here. `layout_ops` of the ops only copy from one layout to another."""

    def __init__(self, layouts: Layouts, profile: HardwareProfile, spec: HardwareSpec) -> None:
        self.layout_ops = 0
        self._layouts, self._profile, self._spec = layouts, profile, spec
        self._name = ""
        self._layer: str | None = None
        self._shapes: list[Shape] = []
        self._tensors: list[tuple[int, int, str, str | None]] = []
        self._ops: list[tuple[Any, ...]] = []
        self._pieces: dict[str, dict[_Block, int]] = {}
        self._known: dict[object, int] = {}
        self._copiers: dict[object, tuple[list[int], int]] = {}

    def add(self, step: Step, name: str, layer: str | None) -> None:
        self._name, self._layer = name, layer
        axes = []
        for index, size in zip(step.output.indices, self._shape_of(step.output), strict=True):
            side, parts = step.place(index)
            spans = [_span(_part(range(size), at, parts), side) for at in range(parts)]
            axes.append(
                [spans[at] for (at,) in _numbers(step, step.ranks_in(index)[:1])]
                if parts > 1
                else spans
            )
        blocks, shapes = zip(*_boxes(axes, step.pieces), strict=True)
        names = [f"{self._name}.{at}" for at in range(len(shapes))] if shapes[1:] else [self._name]
        write = self._matmuls if step.is_matmul else self._pointwise
        made: dict[_Block, list[int]] = {}
        for block, x in zip(blocks, write(step, shapes, names), strict=True):
            made.setdefault(block, []).append(x)
        self._pieces[step.output.tensor] = {
            block: self._combined(step, parts, self._shapes[parts[0]]) if parts[1:] else parts[0]
            for block, parts in made.items()
        }

    def graph(self) -> Graph:
        """Only what nothing reads is stored, so an output that is read gets a copy."""
        read = {x for op in self._ops for x in op[1]}
        for name in self._layouts.outputs:
            for x in filter(read.__contains__, self._pieces.get(name, {}).values()):
                _, _, label, self._layer = self._tensors[x]
                self._op([x], self._shapes[x], 0, f"{label}.output")
        columns = (*zip(*self._tensors, strict=True), *zip(*self._ops, strict=True))
        problem = dict(zip(_TENSOR_KEYS + _OP_KEYS, columns, strict=True))
        return Graph.from_json(problem | {key: getattr(self._spec, key) for key in HARDWARE_KEYS})

    def _matmuls(self, step: Step, shapes: Sequence[Shape], names: Sequence[str]) -> Iterator[int]:
        depth = math.prod(step.ranks[rank] for rank in step.reduced)
        left = self._matrices(step, 0, [(height, depth) for height, _ in shapes])
        right = self._matrices(step, 1, [(depth, width) for _, width in shapes])
        cost = self._profile.matmul_cost(depth)
        for lhs, rhs, shape, name in zip(left, right, shapes, names, strict=True):
            yield self._append(OpType.MATMUL, [lhs, rhs], shape, 1, cost, name)[0]

    def _matrices(self, step: Step, operand: int, shapes: Sequence[Shape]) -> Iterator[int]:
        """A MatMul cannot join, pad or broadcast its operands as a Pointwise can."""
        accesses = step.operands[operand].parts
        sides = step.sides | dict.fromkeys(step.reduced, ROW if operand else COLUMN)
        starts = tuple(index.offset for index in accesses[0].indices)
        for parts, shape in zip(self._read(accesses, step, sides), shapes, strict=True):
            is_ready = [self._shapes[x] for x in parts] == [shape]
            yield parts[0] if is_ready else self._copy(parts, shape, "gather", starts)

    def _pointwise(
        self, step: Step, shapes: Sequence[Shape], names: Sequence[str]
    ) -> Iterator[int]:
        reads, is_reduction = self._read(step.reads, step, step.sides), bool(step.reduced)
        operations = step.operations * math.prod(step.ranks.values()) / step.pieces
        for inputs, shape, name in zip(reads, shapes, names, strict=True):
            height, width = max(map(self._shapes.__getitem__, inputs), key=math.prod, default=shape)
            if is_reduction and height > shape[0] and width > shape[1]:
                # Columns first, or the op would need its input whole.
                rows = self._op(inputs, (height, shape[1]), operations, f"{name}.columns")
                yield self._combined(step, rows, shape)
            else:
                yield self._op(inputs, shape, operations, name)[0]

    def _combined(self, step: Step, parts: Sequence[int], shape: Shape) -> int:
        """A later stage of a reduction."""
        elements = sum(math.prod(self._shapes[x]) for x in parts)
        return self._op(parts, shape, elements if step.operations else 0, self._name)[0]

    def _read(
        self, accesses: Iterable[Access], step: Step, sides: Mapping[str, int]
    ) -> list[list[int]]:
        """For each op, a tensor for each access that is not all padding, with ranks on `sides`."""
        reads: list[list[int]] = [[] for _ in range(step.pieces)]
        for access in accesses:
            name, sizes = access.tensor, self._shape_of(access)
            places = self._layouts.places.get(name)
            axes = [
                _spans(index, size, step, sides, places is not None)
                for index, size in zip(access.indices, sizes, strict=True)
            ]
            # An axis that is all cut into pieces can be joined along either side.
            lying = tuple(
                side if parts < size else int(spans[0].width > 1)
                for (side, parts), size, spans in zip(places or (), sizes, axes, strict=False)
            )
            is_turned = any(
                (x.width, x.height)[side] > 1 for (x, *_), side in zip(axes, lying, strict=False)
            )
            for inputs, (block, shape) in zip(reads, _boxes(axes, step.pieces), strict=True):
                if all(block) and places is None:
                    inputs.append(self._fetched(name, block, shape))
                elif all(block):
                    x = self._block(name, block, lying)
                    is_ready = not is_turned and self._shapes[x] == shape
                    inputs.append(x if is_ready else self._copy([x], shape, "reshape"))
        return reads

    def _fetched(self, name: str, block: _Block, shape: Shape) -> int:
        """A box of a tensor that has no layout of its own."""
        if other := self._layouts.flattened.get(name):
            sides = tuple(side for side, _ in self._layouts.places[other])
            whole = self._block(other, tuple(map(range, self._layouts.shapes[other])), sides)
            return self._copy([whole], shape, "reshape", block)
        if (key := (name, block, shape)) not in self._known:
            if tuple(map(len, block)) != self._layouts.shapes[name]:
                name += f"[{','.join(f'{run.start}:{run.stop}' for run in block)}]"
            self._known[key] = self._tensor(shape, name)
        return self._known[key]

    def _block(self, name: str, block: _Block, sides: tuple[int, ...]) -> int:
        """Each split or join changes one side only, so that none needs its input whole."""
        key = (name, sides, block)
        if (found := self._pieces[name].get(block, self._known.get(key))) is not None:
            return found
        axes = zip(block, self._layouts.shapes[name], self._layouts.places[name], strict=True)
        met = [_parts_met(run, size, parts) for run, size, (_, parts) in axes]
        height = math.prod(len(run) for run, side in zip(block, sides, strict=True) if side == ROW)
        shape = height, math.prod(map(len, block)) // height
        if joined := [side for side, parts in zip(sides, met, strict=True) if parts[1:]]:
            runs = (
                [range(max(run.start, x.start), min(run.stop, x.stop)) for x in parts]
                if side == min(joined)
                else [run]
                for run, parts, side in zip(block, met, sides, strict=True)
            )
            reads = [self._block(name, part, sides) for part in itertools.product(*runs)]
            made = self._copy(reads, shape, "concat")
        else:
            last = max(side for run, (x,), side in zip(block, met, sides, strict=True) if run != x)
            outer = (
                x if side == last else r for r, (x,), side in zip(block, met, sides, strict=True)
            )
            made = self._copy([self._block(name, tuple(outer), sides)], shape, "split", block)
        return self._known.setdefault(key, made)

    def _copy(self, reads: Sequence[int], shape: Shape, role: str, which: object = None) -> int:
        """Copies of the same tensors into one shape are one op's outputs, told apart by `which`."""
        copier, name = (*reads, shape, role), f"{self._name}.{role}"
        if (key := (copier, which)) not in self._known:
            if copier in self._copiers:
                outputs, room = self._copiers[copier]
                self._check_room(room + len(outputs) + 1)
                outputs.append(self._tensor(shape, f"{name}.{len(outputs)}"))
            else:
                before, outputs = len(self._ops), self._op(reads, shape, 0, name)
                self._copiers[copier] = outputs, self._room(self._ops[-1][1], shape)
                self.layout_ops += len(self._ops) - before
            self._known[key] = outputs[-1]
        return self._known[key]

    def _op(
        self, reads: Iterable[int], shape: Shape, operations: float, name: str, count: int = 1
    ) -> list[int]:
        """A Pointwise, after any that must cut up the inputs that differ from it on both sides."""
        shapes, inputs = {x: self._shapes[x] for x in reads}, []
        cuts = cuts_before(shapes, shape, self._spec.fast_memory_capacity)
        for x in shapes:
            inputs += self._op([x], cuts[x][0], 0, f"{name}.cut", cuts[x][1]) if x in cuts else [x]
        cost = pointwise_cost(self._profile, operations, shape)
        return self._append(OpType.POINTWISE, inputs, shape, count, cost, name)

    def _append(
        self, kind: OpType, reads: list[int], shape: Shape, count: int, cost: float, name: str
    ) -> list[int]:
        self._check_room(count + (2 if kind is OpType.MATMUL else self._room(reads, shape)))
        check_size(0, len(self._ops) + 1)
        made = [self._tensor(shape, f"{name}.{at}" if count > 1 else name) for at in range(count)]
        self._ops.append((kind, reads, made, cost, name, self._layer))
        return made

    def _room(self, reads: Iterable[int], shape: Shape) -> int:
        """What the inputs of a Pointwise take when it runs alone on a 1×1 tile."""
        return sum(
            (1 if height == shape[0] else height) * (1 if width == shape[1] else width)
            for height, width in map(self._shapes.__getitem__, reads)
        )

    def _check_room(self, room: int) -> None:
        if room > (capacity := self._spec.fast_memory_capacity):
            raise NoRoom(
                f"even its smallest tile needs room for {room:,} elements, and the scratchpad "
                f"holds {capacity:,}; use a larger one, or smaller dimensions"
            )

    def _tensor(self, shape: Shape, name: str) -> int:
        if max(shape) > MAX_EXTENT:
            raise NoRoom(f"it has an axis of {max(shape):,}; the limit is {MAX_EXTENT:,}")
        if len(self._shapes) == MAX_TENSORS:
            raise ProblemError(f"it takes the graph past {MAX_TENSORS:,} tensors, the limit")
        self._shapes.append(shape)
        self._tensors.append((*shape, name, self._layer))
        return len(self._shapes) - 1

    def _shape_of(self, access: Access) -> tuple[int, ...]:
        return self._layouts.shapes[access.tensor]


def _spans(
    index: Index, size: int, step: Step, sides: Mapping[str, int], is_computed: bool
) -> list[_Span]:
    """What each op of a step reads of an axis, or what they all do."""
    ranks = step.ranks_in(index)
    cut = [rank for rank in ranks if step.parts[rank] > 1]
    whole = {rank: range(step.ranks[rank]) for rank in ranks}
    reached, has_window = _reach(index, whole, size), overlaps(index, step.ranks)
    each, found = _numbers(step, cut), {}
    for number, at in enumerate(different := sorted(set(each))):
        values = whole | {
            r: _part(whole[r], i, step.parts[r]) for r, i in zip(cut, at, strict=True)
        }
        run, extents = _reach(index, values, size), {r: len(x) for r, x in values.items()}
        if is_computed and reached and (has_window or not is_dense(index, extents)):
            # Windows and strides share the axis out evenly, with no halo. To leave out a little
            # at its ends is not worth a copy.
            run = _part(range(size) if 2 * len(reached) > size else reached, number, len(different))
        points = math.prod(extents.values())
        if points == len(run) or (points < len(run) and not is_computed):
            height = math.prod(n for rank, n in extents.items() if sides[rank] == ROW)
            found[at] = _Span(run, height, points // height)
        else:
            found[at] = _span(run, sides[ranks[0]] if ranks else ROW)
    return [found[at] for at in each]


def _numbers(step: Step, ranks: Sequence[str]) -> list[tuple[int, ...]]:
    """For each op of a step, which part it has of each of the ranks."""
    if not ranks:
        return [()]
    each = itertools.product(*map(range, step.parts.values()))
    columns = dict(zip(step.parts, zip(*each, strict=True), strict=True))
    return [*zip(*map(columns.__getitem__, ranks), strict=True)]


def _span(run: range, side: int) -> _Span:
    return _Span(run, len(run), 1) if side == ROW else _Span(run, 1, len(run))


def _boxes(axes: Sequence[list[_Span]], count: int) -> list[tuple[_Block, Shape]]:
    """For each op, its runs of all the axes, and their 2-D shape."""
    if not axes:
        return [((), (1, 1))] * count
    each = (zip(*x, strict=True) for x in zip(*(x * (count // len(x)) for x in axes), strict=True))
    return [(block, (math.prod(heights), math.prod(widths))) for block, heights, widths in each]


def _reach(index: Index, values: Mapping[str, range], size: int) -> range:
    """From the least value of an index to its greatest, within an axis of `size`."""
    least = greatest = index.offset
    for rank, factor in index.terms:
        ends = factor * values[rank][0], factor * values[rank][-1]
        least, greatest = least + min(ends), greatest + max(ends)
    return range(max(least, 0), min(greatest + 1, size))


def _part(whole: range, at: int, parts: int) -> range:
    """One of so many runs, which are as even as can be, and never empty."""
    start = at * len(whole) // parts
    return whole[start : max((at + 1) * len(whole) // parts, start + 1)]


def _parts_met(run: range, size: int, parts: int) -> list[range]:
    if parts == 1:
        return [range(size)]
    first, last = (((x + 1) * parts - 1) // size for x in (run[0], run[-1]))
    return [_part(range(size), at, parts) for at in range(first, last + 1)]
