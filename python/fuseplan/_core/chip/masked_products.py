"""The bands of a workload's contractions, from the ops that make their operands."""

from collections.abc import Iterable, Mapping, Sequence

from fuseplan._core.chip.bands import Band, Extents, Mask, has_ranks, inside, softmax_band
from fuseplan._core.chip.expressions import Access, Call, Expression, Index, Operand
from fuseplan._core.chip.ops import Op, Tensor

# Past this, a band may be missed, which is safe.
_MOST_FOLLOWED = 16


def bands_of(ops: Iterable[Op], tensors: Mapping[str, Tensor]) -> dict[str, Band]:
    """For each contraction with a dense output whose product is 0 outside a band."""
    makers: dict[str, Op] = {}
    """Of the tensors whose elements may depend on their places."""
    softmaxes, found = set(), {}
    for op in ops:
        is_masked = bool(makers) and not makers.keys().isdisjoint(op.inputs)
        softmaxes.update([op.output.tensor] * (op.kind == "softmax"))
        if op.kind == "contraction":
            if is_masked and _is_dense(op, tensors[op.output.tensor].shape):
                found[op.name] = _product_band(op, _Follower(makers, tensors, op.ranks), softmaxes)
        elif op.kind != "lookup" and not op.reduction and (is_masked or has_ranks(op.value)):
            made = zip(op.output.indices, tensors[op.output.tensor].shape, strict=True)
            if all(op.ranks[x.rank] == size if x.rank else x == Index() for x, size in made):
                makers[op.output.tensor] = op
    return {name: band for name, band in found.items() if band}


def _product_band(op: Op, follower: "_Follower", softmaxes: set[str]) -> Band:
    bands = {x: Mask(follower.value(x), op.ranks).band(lambda x: x == 0) for x in op.operands}
    # A streamed softmax must see every score that counts, even where the other operand is 0.
    streams = [bands[x] for x in bands if any(part.tensor in softmaxes for part in x.parts)]
    every = dict.fromkeys(index for band in bands.values() for index in band)
    return tuple(index for index in every if all(index in band for band in streams))


def _is_dense(op: Op, shape: Sequence[int]) -> bool:
    for index, size in zip(op.output.indices, shape, strict=True):
        length = 1
        for factor, extent in sorted((n, op.ranks[x]) for x, n in index.terms if op.ranks[x] > 1):
            length = length * extent if factor == length else 0
        if index.offset or length != size:
            return False
    return True


class _Follower:
    """Writes out what an op reads, through the elementwise ops and softmaxes that make it."""

    def __init__(
        self, makers: Mapping[str, Op], tensors: Mapping[str, Tensor], extents: Extents
    ) -> None:
        self._makers, self._tensors, self._extents = makers, tensors, extents
        self._known: dict[Operand, Expression] = {}

    def value(self, operand: Operand) -> Expression:
        if operand not in self._known:
            self._known[operand] = operand
            access, *others = operand.parts
            maker = self._makers.get(access.tensor)
            if maker and not others and len(self._known) <= _MOST_FOLLOWED and self._fits(access):
                self._known[operand] = self._made(maker, operand)
        return self._known[operand]

    def _fits(self, access: Access) -> bool:
        box = {rank: range(extent) for rank, extent in self._extents.items()}
        spans = zip(access.indices, self._tensors[access.tensor].shape, strict=True)
        return all(x.span(box).start >= 0 and x.span(box).stop <= size for x, size in spans)

    def _made(self, maker: Op, operand: Operand) -> Expression:
        pairs = zip(maker.output.indices, operand.parts[0].indices, strict=True)
        at = dict.fromkeys(maker.ranks, Index()) | {x.rank: y for x, y in pairs if x.rank}
        if maker.kind != "softmax":
            return self._written_out(maker.value, at)
        own = _Follower(self._makers, self._tensors, maker.ranks)
        # A softmax of a softmax has no zeros, and following it might not end for long.
        own._known = {x: x for x in self._known}
        band, _ = softmax_band(own._written_out(maker.value, {}), maker.ranks, maker.axes)
        return Call("where", (inside(tuple(x.substituted(at) for x in band)), operand, 0.0))

    def _written_out(self, part: Expression, at: Mapping[str, Index]) -> Expression:
        if isinstance(part, Call):
            return Call(part.function, tuple(self._written_out(x, at) for x in part.arguments))
        if isinstance(part, Operand):
            moved = (
                Access(x.tensor, tuple(y.substituted(at) for y in x.indices)) for x in part.parts
            )
            return self.value(Operand(tuple(moved), part.fill))
        return part.substituted(at) if isinstance(part, Index) else part
