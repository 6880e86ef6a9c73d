"""Decides how the N-D ops of a workload lie in two dimensions. Nothing is unrolled yet.

Each rank of an op, and each axis of a tensor, is cut into some *parts*, and a part runs along one
*side* of a 2-D tensor: its rows or its columns. There is such a tensor, a *piece*, for each
combination of parts. Scores `[h, m, t]` have `h` cut into heads, `m` along the rows and `t` along
the columns. The order within a side is not tracked, since no cost depends on it.

A MatMul dictates its layout. Any other op takes that of its largest computed operand, so that a
chain needs no copies. Weights and inputs have none: they arrive as each reader wants them.
"""

import math
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from fuseplan._core import flops
from fuseplan._core.chip.expressions import Access, Call, Index, Operand
from fuseplan._core.chip.ops import Op, operations_of
from fuseplan._core.chip.workload import Workload

ROW, COLUMN = 0, 1
# Query heads that share their keys are unrolled like any others, if there are no more than this.
_MOST_HEADS = 256
# An op that changes the length of a side holds all of it. This many such lines should fit.
_LINES_HELD = 4

PATCHES = ("approximated", "an im2col MatMul; the patches are a tensor, and halos are ignored")
DEPTHWISE = ("approximated", "a depthwise convolution, on the vector unit and not in matmul_macs")
WINDOW = ("approximated", "Pointwise that reads the whole of each axis that it resamples")
SOFTMAX = ("approximated", "a reduction to one statistic a row, then a Pointwise")
LOOKUP = ("approximated", "an input of the gathered shape; only computed indices are read")


@dataclass
class Step:
    """A MatMul, or a Pointwise of so many `operations` a point, for each combination of `parts`.

    Its operands are sure to need so many `copies` first.
    """

    op: Op
    ranks: Mapping[str, int]
    output: Access
    operands: Sequence[Operand]
    operations: float
    suffix: str = ""
    is_matmul: bool = False
    copies: int = 0
    sides: dict[str, int] = field(default_factory=dict)
    parts: dict[str, int] = field(default_factory=dict)

    @property
    def reads(self) -> list[Access]:
        return [part for operand in self.operands for part in operand.parts]

    @property
    def reduced(self) -> list[str]:
        kept = _ranks_of([self.output])
        return [rank for rank in self.ranks if rank not in kept]

    @property
    def pieces(self) -> int:
        return math.prod(self.parts.values())

    def ranks_in(self, index: Index) -> list[str]:
        """Outermost first."""
        terms = sorted(index.terms, key=lambda term: -abs(term[1]) * self.ranks[term[0]])
        return [rank for rank, _ in terms]

    def place(self, index: Index) -> tuple[int, int]:
        """The side and parts of an axis, which are those of its outermost rank."""
        return next(((self.sides[r], self.parts[r]) for r in self.ranks_in(index)), (ROW, 1))


class Layouts:
    """The `steps` of a workload, and the `places` of the axes of each tensor that one makes.

    A tensor that only lays another out in one long line is not made: `flattened` names the other.
    `losses` says of some ops what two dimensions cannot express. Long rows are cut into bands for
    ops with windows; with `all_in_bands`, both sides are, for every op.
    """

    def __init__(
        self, workload: Workload, capacity: int, on_vector_unit: Container[str], all_in_bands: bool
    ) -> None:
        self.steps: list[Step] = []
        self.shapes = {name: tensor.shape for name, tensor in workload.tensors.items()}
        self.outputs = dict.fromkeys(x.tensor for y in workload.outputs for x in y.value.parts)
        self.places: dict[str, list[tuple[int, int]]] = {}
        self.flattened: dict[str, str] = {}
        self.losses: dict[str, tuple[str, str]] = {}
        self._longest, self._all_in_bands = capacity / _LINES_HELD, all_in_bands
        self._tensors, self._copied = workload.tensors, set[str]()
        self._weights = {name for name, x in workload.tensors.items() if x.kind == "weight"}
        for op in workload.ops:
            # Nothing is skipped here, so a mask is work like any other.
            step = Step(op, op.ranks, op.output, op.operands, operations_of(op, op.value))
            if op.name in on_vector_unit:
                self.losses[op.name] = DEPTHWISE
                self._pointwise(replace(step, operations=2))
            else:
                getattr(self, f"_{op.kind}")(step)

    def _vector(self, step: Step) -> None:
        made, read = step.output.tensor, {x.tensor for x in step.reads}
        if made in self.outputs:
            return self._pointwise(self._uncropped(step))
        # All elements have one size here, so nothing is saved by unpacking a weight on chip.
        # That makes up to eight codes of one; anything larger is a broadcast.
        size = sum(x.size * (8 if x.bits else 1) for x in map(self._tensors.__getitem__, read))
        if read <= self._weights and self._tensors[made].size <= size:
            return self._weights.add(made)
        is_copy = not step.operations and self._tensors[made].size <= size
        if is_copy and not any(map(self._is_computed, read)):
            # Its readers fetch from slow memory what they need.
            return
        if [len(x.terms) > 1 for x in step.output.indices] != [True] or self._all_in_bands:
            return self._pointwise(step)
        kept = [rank for rank in step.ranks if rank not in step.reduced]
        self.flattened[made] = self._staged(step, "flat", kept).parts[0].tensor

    def _uncropped(self, step: Step) -> Step:
        """The copy of a slice may pass over all of its tensor. Here it reads only what it keeps."""
        axes = zip(step.output.indices, self.shapes[step.output.tensor], strict=True)
        kept = {x.terms[0][0]: (x.offset, n) for x, n in axes if [f for _, f in x.terms] == [1]}
        moved = {rank: Index.of(rank) + -offset for rank, (offset, _) in kept.items()}

        def shifted(access: Access) -> Access:
            return Access(access.tensor, tuple(x.substituted(moved) for x in access.indices))

        ranks = {**step.ranks, **{rank: size for rank, (_, size) in kept.items()}}
        operands = [Operand(tuple(map(shifted, x.parts))) for x in step.operands]
        return replace(step, ranks=ranks, output=shifted(step.output), operands=operands)

    def _softmax(self, step: Step) -> None:
        self.losses[step.op.name] = SOFTMAX
        if before := step.operations - flops.SOFTMAX_STATISTICS - flops.SOFTMAX_APPLY:
            step.operands = [self._staged(replace(step, operations=before), "scores", step.ranks)]
        rows = [rank for rank in step.ranks if rank not in step.op.axes]
        first = self._staged(replace(step, operations=flops.SOFTMAX_STATISTICS), "statistics", rows)
        operands = [*step.operands, first]
        self._pointwise(replace(step, operands=operands, operations=flops.SOFTMAX_APPLY))

    def _lookup(self, step: Step) -> None:
        table, value = step.op.table, step.op.value
        assert table
        assert isinstance(value, Call)
        if self._is_computed(table):
            # Any row may be picked, as if through a window that is as long as the table.
            indices = [x if isinstance(x, Index) else Index() for x in value.arguments]
            fixed = _ranks_of([Access(table, tuple(indices))])
            picks = [rank for rank in step.ranks if rank not in fixed]
            for at, size in enumerate(self.shapes[table]):
                if size > 1 and not isinstance(value.arguments[at], Index):
                    indices[at] = Index((*((rank, size - 1) for rank in picks), (str(at), 1)))
                    step.ranks, picks = {**step.ranks, str(at): size}, []
            read = Access(table, tuple(indices))
        else:
            self.losses[step.op.name] = LOOKUP
            step.operands = [x for x in step.operands if self._any_computed(x)]
            if not step.operands and step.output.tensor not in self.outputs:
                return
            read = self._tensor(step, "picked", step.ranks)
        self._pointwise(replace(step, operands=[Operand((read,)), *step.operands]))

    def _contraction(self, step: Step) -> None:
        depth, (left, right) = step.reduced, step.operands

        def has_windows(operand: Operand) -> bool:
            return any(overlaps(i, step.ranks) for x in operand.parts for i in x.indices)

        def copies(lhs: Operand, rhs: Operand) -> tuple[bool, bool, int]:
            lying = (self._as_they_lie(x.parts, step) for x in (lhs, rhs))
            turned = sum(
                any(sides.get(r, side) != side and parts[r] < step.ranks[r] for r in depth)
                for (sides, parts), side in zip(lying, (COLUMN, ROW), strict=True)
            )
            return has_windows(rhs), not has_windows(lhs), turned

        # (A·B)ᵀ = Bᵀ·Aᵀ may read both as they lie.
        if copies(right, left) < copies(left, right):
            left, right = right, left
        on_left, on_right = _ranks_of(left.parts), _ranks_of(right.parts)
        rows = [r for r in step.ranks if r not in on_right and r not in depth]
        columns = [r for r in step.ranks if r in on_right - on_left and r not in depth]
        if is_gathered := has_windows(left):
            self.losses[step.op.name] = PATCHES
            sides = {r: ROW if r in rows else COLUMN for r in step.ranks}
            gather = replace(step, operands=[left], operations=0, sides=sides)
            gather.parts = dict.fromkeys(depth, 1)
            left = self._staged(gather, "patches", [r for r in step.ranks if r in on_left])
        lying, cut = self._as_they_lie([*left.parts, *right.parts], step)
        # What is in both operands, such as heads or groups, is unrolled.
        sides = {r: COLUMN if r in depth else lying.get(r, ROW) for r in step.ranks}
        parts = {r: 1 if r in depth else extent for r, extent in step.ranks.items()}
        for side, own, other in ((ROW, rows, right), (COLUMN, columns, left)):
            along = {r for r in own if lying.get(r, side) == side}
            are_heads = along and self._any_computed(other)
            # Pieces that fit together are joined, so that the other operand is read once.
            beside = (r for r in depth if r in lying and lying[r] in map(lying.get, own))
            length = math.prod(step.ranks[r] for r in (*own, *beside))
            is_joined = length <= self._longest and not (is_gathered and side == ROW)
            for rank in own:
                if rank in along or not are_heads or step.ranks[rank] > _MOST_HEADS:
                    sides[rank], parts[rank] = side, 1 if is_joined else cut[rank]
        product = replace(step, operands=[left, right], is_matmul=True, sides=sides, parts=parts)
        product.copies = self._copies(product, left, COLUMN) + self._copies(product, right, ROW)
        if all(index.rank or not index.terms for index in step.output.indices):
            return self._add(product)
        # Products that land on one element, as in a transposed convolution, are added afterwards.
        self.losses[step.op.name] = PATCHES
        kept = {rank: extent for rank, extent in step.ranks.items() if rank not in depth}
        self._add(replace(product, output=(terms := self._tensor(step, "terms", kept))))
        self._pointwise(Step(step.op, kept, step.output, [Operand((terms,))], 1, ".scatter"))

    def _copies(self, step: Step, operand: Operand, depth_side: int) -> int:
        """To turn and join each piece. None are counted that other ops or pieces might share."""
        sides = step.sides | dict.fromkeys(step.reduced, depth_side)
        indices = (index for part in operand.parts for index in part.indices if index.offset)
        tensors = {part.tensor for part in operand.parts}
        if tensors & self._copied or any(step.place(index)[1] > 1 for index in indices):
            return 0
        lying, cut = self._as_they_lie(operand.parts, step)
        is_turned = any(
            lying[r] != sides[r] and max(cut[r], step.parts[r]) < step.ranks[r] for r in lying
        )
        if count := is_turned + (len(operand.parts) > 1):
            self._copied |= tensors
        return count * math.prod(step.parts[r] for r in _ranks_of(operand.parts))

    def _pointwise(self, step: Step) -> None:
        """Any sides and parts that the step has already are kept."""
        sides, parts = self._as_they_lie(step.reads, step)
        sides, parts, reduced = sides | step.sides, parts | step.parts, set(step.reduced)
        indices = [(i, set(step.ranks_in(i))) for x in step.reads for i in x.indices]
        slides = {r for i, ranks in indices if not is_dense(i, step.ranks) for r in ranks}
        windows = slides.union(*(x for _, x in indices if x & reduced and x - reduced))
        axes = [step.ranks_in(index) for index in step.output.indices]
        # Unless the columns are taken, they go to the last axis that no window slides along.
        if all(side == ROW or rank in reduced for rank, side in sides.items()):
            last_first = [*axes, *([rank] for rank in step.reduced)][::-1]
            free = (x for x in last_first if x and not {*x} & {*sides, *windows})
            sides |= dict.fromkeys(next(free, ()), COLUMN)
        for ranks in axes:
            # Only the outermost rank of an axis can cut it into runs.
            side = next((sides[rank] for rank in ranks if rank in sides), ROW)
            sides = dict.fromkeys(ranks, side) | sides
            parts |= dict.fromkeys(ranks[1:], 1)
        sides = {rank: sides.get(rank, ROW) for rank in step.ranks}
        for rank in reduced:
            # Bands that do not fit together are reduced one by one.
            length = math.prod(n for r, n in step.ranks.items() if sides[r] == sides[rank])
            parts[rank] = 1 if rank in slides or length <= self._longest else parts[rank]
        if slides:
            self.losses.setdefault(step.op.name, WINDOW)
        # A constant scalar is part of the instruction.
        read = (x.tensor for x in step.reads if x.tensor in self._weights)
        scalars = {name for name in read if math.prod(self.shapes[name]) == 1}
        operands = [x for x in step.operands if any(p.tensor not in scalars for p in x.parts)]
        parts = {rank: parts[rank] for rank in step.ranks}
        self._add(replace(step, operands=operands, sides=sides, parts=parts))

    def _add(self, step: Step) -> None:
        accesses = [step.output, *(step.operands[0].parts if step.is_matmul else step.reads)]
        if self._all_in_bands:
            self._cut_into_bands(step, accesses, COLUMN)
        indices = (index for access in accesses for index in access.indices)
        if self._all_in_bands or not all(is_dense(index, step.ranks) for index in indices):
            self._cut_into_bands(step, accesses, ROW)
        self.steps.append(step)
        self.places[step.output.tensor] = list(map(step.place, step.output.indices))

    def _cut_into_bands(self, step: Step, accesses: Iterable[Access], side: int) -> None:
        whole = {r for index in step.output.indices for r in step.ranks_in(index)[1:]}
        whole.update(step.reduced if step.is_matmul else ())
        for access in accesses:
            axes = zip(access.indices, self.shapes[access.tensor], strict=True)
            along = [(step.ranks_in(i)[0], n) for i, n in axes if i.terms]
            along = [(rank, n) for rank, n in along if step.sides[rank] == side]
            for rank in (rank for rank, _ in along if rank not in whole):
                length = math.prod(size / step.parts[r] for r, size in along)
                # Powers of two keep the bands of one op within those of the next.
                more = 2 ** max(0, math.ceil(math.log2(length / self._longest)))
                step.parts[rank] = min(step.parts[rank] * more, step.ranks[rank])

    def _as_they_lie(
        self, accesses: Iterable[Access], step: Step
    ) -> tuple[dict[str, int], dict[str, int]]:
        """The sides and parts at which computed tensors need no copy. The largest has its way."""

        def claim(access: Access) -> tuple[int, int]:
            points = math.prod(step.ranks[rank] for rank in _ranks_of([access]))
            pieces = math.prod(count for _, count in self.places[access.tensor])
            return -min(points, math.prod(self.shapes[access.tensor])), pieces

        sides, parts = {}, dict.fromkeys(step.ranks, 1)
        for x in sorted((x for x in accesses if x.tensor in self.places), key=claim)[::-1]:
            axes = zip(x.indices, self.shapes[x.tensor], self.places[x.tensor], strict=True)
            for index, size, (side, count) in axes:
                is_cut = count > 1 and not overlaps(index, step.ranks)
                for rank, factor in index.terms if size > 1 else ():
                    met = round(step.ranks[rank] * abs(factor) * count / size) if is_cut else 1
                    sides[rank], parts[rank] = side, min(max(met, 1), step.ranks[rank])
        return sides, parts

    def _is_computed(self, tensor: str) -> bool:
        return tensor in self.places or tensor in self.flattened

    def _any_computed(self, operand: Operand) -> bool:
        return any(self._is_computed(part.tensor) for part in operand.parts)

    def _staged(self, step: Step, role: str, ranks: Iterable[str]) -> Operand:
        """Adds the step as a Pointwise that writes a new tensor, with an axis for each rank."""
        made = self._tensor(step, role, ranks)
        used = _ranks_of([made, *step.reads])
        extents = {rank: extent for rank, extent in step.ranks.items() if rank in used}
        self._pointwise(replace(step, ranks=extents, output=made, suffix=f".{role}"))
        return Operand((made,))

    def _tensor(self, step: Step, role: str, ranks: Iterable[str]) -> Access:
        name = f"{step.output.tensor}.{role}"
        while name in self.shapes:
            name += "'"
        self.shapes[name] = tuple(step.ranks[rank] for rank in ranks)
        return Access(name, tuple(map(Index.of, ranks)))


def is_dense(index: Index, extents: Mapping[str, int]) -> bool:
    """Whether it takes each value of a range once, with no gaps and no overlap."""
    length = 1
    for step, extent in sorted((abs(factor), extents[rank]) for rank, factor in index.terms):
        if extent > 1 and step != length:
            return False
        length *= extent
    return True


def overlaps(index: Index, extents: Mapping[str, int]) -> bool:
    span = 1 + sum(abs(factor) * (extents[rank] - 1) for rank, factor in index.terms)
    return math.prod(extents[rank] for rank, _ in index.terms) > span


def _ranks_of(accesses: Iterable[Access]) -> set[str]:
    return {rank for access in accesses for index in access.indices for rank, _ in index.terms}
