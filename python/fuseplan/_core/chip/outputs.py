"""Has every output written in full, and nothing else.

An output starts as a view of some tensors. The ops that make those can store them straight into
it, in any order, so a reshape, a transposition or a concatenation of them is free. That holds as
long as each element of a tensor has exactly one place in the outputs. The rest needs a copy op:
what is repeated, padded or cut out, and what no op makes.

A cache is the exception. It is an input with new rows behind it or written into it, and the input
stays where it is.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, count
from typing import NamedTuple

from fuseplan._core.chip.expressions import Access, Index, Operand
from fuseplan._core.chip.op_checks import MAX_POINTS, MAX_RANKS
from fuseplan._core.chip.ops import Op, Output, Tensor

Box = Mapping[str, range]
"""Some values of each of an output's ranks."""
Region = Sequence[range]
"""Some places on each of a tensor's axes."""


class Copy(NamedTuple):
    """An op that writes all or part of `output`, as a tensor of `shape` and `bits`.

    If it has the name of one of the workload's ops, it takes that one's place.
    """

    op: Op
    shape: tuple[int, ...]
    bits: int | None
    output: str


@dataclass(eq=False)
class _Piece:
    """Within `box`, an output is `operand`. `region` is what that reads, if it reads it once."""

    operand: Operand
    box: Box
    region: Region | None = None

    @property
    def tensor(self) -> str:
        return self.operand.parts[0].tensor


def written(
    outputs: Iterable[Output], tensors: Mapping[str, Tensor], ops: Sequence[Op]
) -> tuple[list[Output], list[Copy]]:
    """The same outputs as free views, and the copies that they need for that."""
    writer = _Writer(tensors, ops)
    layouts = [(output, *writer.layout(output)) for output in outputs]
    every = [piece for _, _, pieces in layouts for piece in pieces]
    direct = writer.direct(every)
    uses = Counter(part.tensor for piece in every for part in piece.operand.parts)
    views = []
    for output, past, pieces in layouts:
        parts = [*past]
        for piece in pieces:
            if piece in direct:
                parts += piece.operand.parts
                continue
            maker = writer.sole_maker(piece, uses)
            if maker and piece.region and _scatters(maker):
                parts.append(writer.cropped(piece, maker, output.name))
            else:
                name = writer.new_name(output.name, is_all=not past and len(pieces) == 1)
                parts.append(writer.copy(piece, name, output.name, is_alone=bool(maker)))
        is_same = not pieces or {*parts} == {*output.value.parts}
        views.append(output if is_same else replace(output, value=Operand(tuple(parts))))
    return views, writer.copies


def cached_tensors(outputs: Iterable[Output], tensors: Mapping[str, Tensor]) -> frozenset[str]:
    """The pasts and new rows among outputs that have been `written`, and of caches in place."""
    joined = ([part.tensor for part in output.value.parts] for output in outputs)
    grown = (names for names in joined if len(names) > 1 and tensors[names[0]].kind == "input")
    in_place = ([x.name, x.write.past, str(x.rows)] for x in tensors.values() if x.write)
    return frozenset(chain(*grown, *in_place))


class _Writer:
    def __init__(self, tensors: Mapping[str, Tensor], ops: Sequence[Op]) -> None:
        self.copies: list[Copy] = []
        self._tensors, self._ops = tensors, ops
        self._pasts: set[str] = set()

    def layout(self, output: Output) -> tuple[list[Access], list[_Piece]]:
        """The parts that are a cache's past, and pieces that make up the rest of the output."""
        box: Box = {rank: range(extent) for rank, extent in output.ranks.items()}
        if not all(box.values()):
            return [], []
        if self._is_in_place(output.value, box):
            return [*output.value.parts], []
        past, box = self._past(output.value, box) or ([], box)
        parts = [part for part in output.value.parts if part not in past]
        live = {x: own for x in parts if (own := _in_range(x, self._shape(x), box)) is not None}
        is_unpadded = all(_stays_in_range(x, self._shape(x), own) for x, own in live.items())
        if is_unpadded and _tile([[*own.values()] for own in live.values()], _volume(box.values())):
            return past, [_Piece(Operand((x,)), own, _region(x, own)) for x, own in live.items()]
        return past, [_Piece(Operand(tuple(live), output.value.fill), box)]

    def direct(self, pieces: Iterable[_Piece]) -> Container[_Piece]:
        """Those that need no copy: a whole tensor that is made, or pieces that add up to one."""
        made: dict[str, dict[_Piece, Region]] = defaultdict(dict)
        for piece in pieces:
            if piece.region is not None and self._tensors[piece.tensor].kind == "activation":
                made[piece.tensor][piece] = piece.region
        found: set[_Piece] = set()
        for name, regions in made.items():
            size = self._tensors[name].size
            whole = [piece for piece, region in regions.items() if _volume(region) == size]
            found.update(whole[:1] or (regions if _tile([*regions.values()], size) else ()))
        return found

    def new_name(self, output: str, is_all: bool) -> str:
        numbered = (f"{output}_copy_{number}" for number in count(2))
        names = chain([output] * is_all, [f"{output}_copy"], numbered)
        self._names.add(name := next(name for name in names if name not in self._names))
        return name

    def sole_maker(self, piece: _Piece, uses: Mapping[str, int]) -> Op | None:
        """The op that makes a tensor for this piece alone. `uses` counts each tensor's pieces."""
        if len(piece.operand.parts) != 1 or uses[piece.tensor] > 1 or piece.tensor in self._read:
            return None
        return self._makers.get(piece.tensor)

    def cropped(self, piece: _Piece, maker: Op, output: str) -> Access:
        """Has an op that scatters its results drop those outside the piece.

        A copy could not follow such an op tile by tile.
        """
        assert piece.region
        starts, shape = [run.start for run in piece.region], tuple(map(len, piece.region))

        def shifted(access: Access) -> Access:
            places = (x + -start for x, start in zip(access.indices, starts, strict=True))
            return Access(access.tensor, tuple(places))

        op = replace(maker, output=shifted(maker.output))
        self.copies.append(Copy(op, shape, self._tensors[piece.tensor].bits, output))
        return shifted(piece.operand.parts[0])

    def copy(self, piece: _Piece, name: str, output: str, is_alone: bool) -> Access:
        """Adds an op that writes the piece, and returns how the output reads that op's tensor."""
        names = self._rank_names(piece)
        ranks = {names[rank]: len(run) for rank, run in piece.box.items()}
        moved = {rank: Index.of(names[rank]) + run.start for rank, run in piece.box.items()}
        moved |= {rank: Index((), run.start) for rank, run in piece.box.items() if len(run) == 1}
        parts = tuple(
            Access(x.tensor, tuple(index.substituted(moved) for index in x.indices))
            for x in piece.operand.parts
        )
        read = [self._tensors[part.tensor] for part in parts]
        maker = next((self._makers[x.name] for x in read if x.name in self._makers), None)
        op = Op(
            name,
            "vector",
            ranks,
            Access(name, tuple(map(Index.of, ranks))),
            Operand(parts, piece.operand.fill) if parts else piece.operand.fill,
            layer=maker.layer if maker else None,
            nodes=maker.nodes[-1:] if maker else (),
        )
        op = _as_crop(op, read[0].shape) if is_alone else op
        units = len(op.output.indices) - len(ranks)
        widths = [tensor.bits for tensor in read if tensor.bits]
        bits = max(widths) if read and len(widths) == len(read) else None
        self.copies.append(Copy(op, (*ranks.values(), *[1] * units), bits, output))
        places = (Index.of(rank) + -run.start for rank, run in piece.box.items())
        return Access(name, (*places, *[Index()] * units))

    def _shape(self, access: Access) -> tuple[int, ...]:
        return self._tensors[access.tensor].shape

    def _is_in_place(self, value: Operand, whole: Box) -> bool:
        """Whether the output is a cache that is written in place, just as that lies."""
        access, cache = value.parts[0], self._tensors[value.parts[0].tensor]
        if not cache.write or len(value.parts) > 1 or cache.name in self._pasts:
            return False
        in_order = Index.flattened(map(Index.of, whole), map(len, whole.values()))
        shift = Index.flattened(access.indices, cache.shape) + in_order * -1
        is_whole = _volume(whole.values()) == cache.size and shift.span(whole) == range(1)
        self._pasts.update([cache.name] * is_whole)
        return is_whole

    def _past(self, value: Operand, whole: Box) -> tuple[list[Access], Box] | None:
        """If the output is a cache: the parts that read its past, and where its new rows are."""
        old = self._tensors[value.parts[0].tensor]
        past = [part for part in value.parts if part.tensor == old.name]
        new = [part for part in value.parts if part.tensor != old.name]
        if old.kind != "input" or old.write or not new:
            return None
        if not old.size:
            return past, whole
        if old.name in self._pasts or (rows := _rows_after(past, old, whole)) is None:
            return None
        if not self._brings_news([x for x in new if _in_range(x, self._shape(x), rows)], old.name):
            return None
        # A cache that is kept transposed has a reader. Without one, these are joined features.
        if old.name not in self._read and len(rows) > 1 and [*rows.values()][-1].start:
            return None
        # A part that comes first hides what it overlaps, so it must keep to the new rows.
        for part in value.parts[: value.parts.index(past[-1])]:
            own = _in_range(part, self._shape(part), whole) if part in new else None
            if own and any(own[rank].start < run.start for rank, run in rows.items()):
                return None
        self._pasts.add(old.name)
        return past, rows

    def _brings_news(self, parts: Sequence[Access], past: str) -> bool:
        """An input is no cache if constants follow it, or what is made of it, as in a DenseNet.

        Nor is it one where two inputs are joined for nothing but the output.
        """
        origins = [self._origins[part.tensor] for part in parts]
        return any(
            origin
            and not origin & self._origins[past]
            and (self._tensors[part.tensor].kind == "activation" or past in self._read)
            for part, origin in zip(parts, origins, strict=True)
        )

    @cached_property
    def _origins(self) -> dict[str, int]:
        """The inputs that each tensor depends on, as a bit for each."""
        inputs = (name for name, x in self._tensors.items() if x.kind == "input")
        found = defaultdict(int, {name: 1 << at for at, name in enumerate(inputs)})
        for op in self._ops:
            for name in op.inputs:
                found[op.output.tensor] |= found[name]
        return found

    @cached_property
    def _makers(self) -> dict[str, Op]:
        return {op.output.tensor: op for op in self._ops}

    @cached_property
    def _read(self) -> set[str]:
        return {name for op in self._ops for name in op.inputs}

    @cached_property
    def _names(self) -> set[str]:
        return {*self._tensors, *(op.name for op in self._ops)}

    def _rank_names(self, piece: _Piece) -> dict[str, str]:
        """A loop cuts several ops only by a name that they share, so a copy takes its source's."""
        names: dict[str, str] = {}
        for part in (x for x in piece.operand.parts if x.tensor in self._makers):
            made = self._makers[part.tensor].output
            for own, theirs in zip(part.indices, made.indices, strict=True):
                if own.terms and theirs.rank and theirs.rank not in {*names.values(), *piece.box}:
                    names.setdefault(max(own.terms, key=lambda x: abs(x[1]))[0], theirs.rank)
        return {rank: names.get(rank, rank) for rank in piece.box}


def _scatters(op: Op) -> bool:
    long = ([rank for rank, _ in x.terms if op.ranks[rank] > 1] for x in op.output.indices)
    return any(len(ranks) > 1 for ranks in long)


def _as_crop(copy: Op, shape: Sequence[int]) -> Op:
    """A copy of a slice, as one that passes over all of its tensor and drops the rest.

    An op is tiled only along the axes that its reader covers. So this form lets the copy share any
    loop with the op before it, and their tensor need never be stored. What is skipped between the
    elements that are kept goes to a further axis of the output, which is 1 long.
    """
    assert isinstance(copy.value, Operand)
    (access,), ranks = copy.value.parts, dict(copy.ranks)
    whole = {rank: range(extent) for rank, extent in ranks.items()}
    uses = Counter(rank for index in access.indices for rank, _ in index.terms)
    spare = (rank for number in count() if (rank := f"r{number}") not in copy.ranks)
    writes, reads = {rank: Index.of(rank) for rank in ranks}, list(access.indices)
    for axis, (index, size) in enumerate(zip(access.indices, shape, strict=True)):
        rank, step = index.terms[0] if index.terms else ("", size)
        span = index.span(whole)
        is_slice = len(index.terms) <= 1 and step > 0 and uses[rank] <= 1
        if not is_slice or span.start < 0 or span.stop > size or len(ranks) == MAX_RANKS:
            continue
        start, phase = divmod(index.offset, step)
        reads[axis] = Index()
        if rank:
            ranks[rank], writes[rank] = -(-size // step), Index.of(rank) + -start
            reads[axis] = Index.of(rank) * step
        if step > 1:
            skipped = next(spare)
            ranks[skipped], writes[skipped] = step, Index.of(skipped) + -phase
            reads[axis] += Index.of(skipped)
    if math.prod(ranks.values()) > MAX_POINTS:
        return copy
    value = replace(copy.value, parts=(Access(access.tensor, tuple(reads)),))
    return replace(copy, ranks=ranks, output=Access(copy.name, (*writes.values(),)), value=value)


def _rows_after(parts: Sequence[Access], past: Tensor, whole: Box) -> Box | None:
    """Where the new rows are, if the parts show all of `past` as it is, with one rank to spare."""
    boxes = [box for part in parts if (box := _in_range(part, past.shape, whole)) is not None]
    if len(boxes) < len(parts) or not _tile([[*box.values()] for box in boxes], past.size):
        return None
    ends = {rank: max(box[rank].stop for box in boxes) for rank in whole}
    grown = [rank for rank in whole if ends[rank] < len(whole[rank])]
    if len(grown) != 1 or math.prod(ends.values()) != past.size:
        return None
    in_order = Index.flattened(map(Index.of, ends), ends.values())
    for part, box in zip(parts, boxes, strict=True):
        shift = Index.flattened(part.indices, past.shape) + in_order * -1
        if shift.span(box) != range(1) or not _stays_in_range(part, past.shape, box):
            return None
    return {**whole, grown[0]: whole[grown[0]][ends[grown[0]] :]}


def _in_range(access: Access, shape: Sequence[int], box: Box) -> Box | None:
    """A box around the points of `box` at which the access is in range. None if there are none."""
    own = dict(box)
    # Narrowing one rank may narrow another that shares its index, so each has a second turn.
    for index, size in [*zip(access.indices, shape, strict=True)] * 2:
        span = index.span(own)
        if span.stop <= 0 or span.start >= size or not size:
            return None
        for rank, factor in index.terms:
            rest = (index + Index.of(rank) * -factor).span(own)
            least, most = -rest[-1], size - 1 - rest[0]
            least, most = (least, most) if factor > 0 else (-most, -least)
            start, stop = -(-least // abs(factor)), most // abs(factor) + 1
            own[rank] = range(max(start, own[rank].start), min(stop, own[rank].stop))
            if not own[rank]:
                return None
    return own


def _stays_in_range(access: Access, shape: Sequence[int], box: Box) -> bool:
    spans = (index.span(box) for index in access.indices)
    return all(x.start >= 0 and x.stop <= size for x, size in zip(spans, shape, strict=True))


def _region(access: Access, box: Box) -> Region | None:
    """What the access reads, if that has no gaps and each point reads another element of it."""
    used = []
    for index in access.indices:
        length = 1
        for rank, factor in sorted(index.terms, key=lambda term: abs(term[1])):
            if len(box[rank]) > 1:
                if abs(factor) != length:
                    return None
                length *= len(box[rank])
                used.append(rank)
    is_once = sorted(used) == sorted(rank for rank, run in box.items() if len(run) > 1)
    return [index.span(box) for index in access.indices] if is_once else None


def _volume(runs: Iterable[range]) -> int:
    return math.prod(map(len, runs))


def _tile(regions: Sequence[Region], volume: int) -> bool:
    """Whether the regions have so many elements between them, and none in common."""
    if sum(map(_volume, regions)) != volume:
        return False
    if len(regions) == 1:
        return True
    # In order along the axis that parts them best, each need only be held against the next few.
    axes = range(len(regions[0]))
    axis = max(axes, key=lambda at: len({region[at].start for region in regions}))
    ordered = sorted(regions, key=lambda region: region[axis].start)
    for at, region in enumerate(ordered):
        for other in map(ordered.__getitem__, range(at + 1, len(ordered))):
            if other[axis].start >= region[axis].stop:
                break
            if all(
                a.start < b.stop and b.start < a.stop for a, b in zip(region, other, strict=True)
            ):
                return False
    return True
