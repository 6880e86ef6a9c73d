"""Decides which values are stored. The others are merged into the one op that reads them."""

import heapq
import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from fuseplan._onnx.graph import views
from fuseplan._onnx.graph.indices import digits
from fuseplan._onnx.graph.terms import (
    COPY,
    Affine,
    Lookup,
    Map,
    Merge,
    Product,
    Reduce,
    Softmax,
    Source,
    Term,
    View,
    Written,
)
from fuseplan._onnx.ops.reading import Finer, Reader, Space, Stored, Unfit

# An expression is written out as a tree, which must stay within what an einsum may hold.
_MOST_CALLS = 64
_DEEPEST = 60


@dataclass(frozen=True)
class _Use:
    """The op that stores `reader` reads a value through `path`, in `count` places of its tree."""

    reader: Term | None
    path: tuple[Term, ...] = ()
    may_merge: bool = False
    count: int = 1
    depth: int = 0


_SHARED = _Use(None)


class StoragePlan:
    """`stored` lists the values that get an op, each after those that it reads."""

    def __init__(self, outputs: Iterable[Term]) -> None:
        self.stored: list[Term] = []
        self.sources: list[Source] = []
        self.streams: dict[Product, Softmax] = {}
        self._uses: dict[Term, _Use] = {}
        self._pending: list[tuple[int, Term]] = []
        self._calls: Counter[Term | None] = Counter()
        for value in outputs:
            self._note(value, _SHARED)
        while self._pending:
            _, value = heapq.heappop(self._pending)
            for source, use in self._reads(value, self._uses[value]):
                self._note(source, use)
        self.stored.reverse()
        self.sources.reverse()

    def has_one_use(self, value: Term) -> bool:
        return self._uses.get(value, _SHARED) is not _SHARED

    def _note(self, value: Term, use: _Use) -> None:
        if (other := self._uses.get(value)) is None:
            heapq.heappush(self._pending, (-value.serial, value))
        elif use.reader and (use.reader, use.path) == (other.reader, other.path):
            may_merge, depth = use.may_merge and other.may_merge, max(use.depth, other.depth)
            use = _Use(use.reader, use.path, may_merge, use.count + other.count, depth)
        else:
            use = _SHARED
        self._uses[value] = use

    def _reads(self, value: Term, use: _Use) -> Iterator[tuple[Term, _Use]]:
        inputs = value.inputs
        if isinstance(value, View):
            may_merge = use.may_merge and isinstance(value, Affine | Merge)
            if use.reader:
                may_merge = may_merge and not views.repeats(value)
                use = _Use(use.reader, (*use.path, value), may_merge, use.count, use.depth + 1)
        elif isinstance(value, Softmax) and not self._is_streamed(value, use):
            inputs = [value.pieces]
        elif isinstance(value, Map) and self._is_merged(value, use):
            use = replace(use, depth=use.depth + 1)
        elif isinstance(value, Map | Reduce | Softmax | Product | Lookup):
            self.stored.append(value)
            inputs = [value.x] if isinstance(value, Softmax) else inputs
            use = _Use(value, may_merge=not isinstance(value, Product | Lookup))
        elif isinstance(value, Source):
            self.sources.append(value)
            self.stored += [value] * isinstance(value, Written)
            use = _SHARED
        return ((source, use) for source in inputs)

    def _is_merged(self, value: Map, use: _Use) -> bool:
        if not use.may_merge or value.function == COPY or use.depth > _DEEPEST:
            return False
        self._calls[use.reader] += use.count
        return self._calls[use.reader] <= _MOST_CALLS

    def _is_streamed(self, softmax: Softmax, use: _Use) -> bool:
        """Whether one contraction alone reads all of it, and sums over exactly its axes."""
        product = use.reader
        if not isinstance(product, Product) or use.count > 1 or product in self.streams:
            return False
        if not all(isinstance(view, Affine | Merge) for view in use.path):
            return False
        operand = use.path[0] if use.path else softmax
        space = Space([[size] for size in operand.shape])
        whole: dict[Term, Stored] = {
            softmax: Stored("", [[(size, True)] for size in softmax.shape])
        }
        while True:
            try:
                (access,) = Reader(space, whole).operand(operand, space.point).parts
                break
            except Finer:
                continue
            except Unfit:
                return False
        ranks = [digits(index, space.extents) or [] for index in access.indices]
        read = {rank for axis in ranks for rank in axis}
        kept = {int(axis) for index in product.writes for axis, _ in index.terms}
        summed = {rank for at, axis in enumerate(space.ranks) if at not in kept for rank in axis}
        is_plain = all(index.rank for index in product.writes)
        is_whole = math.prod(space.extents[rank] for rank in read) == softmax.size
        along = {rank for axis in softmax.axes for rank in ranks[axis]}
        if is_streamed := bool(is_plain and is_whole and summed and summed == along):
            self.streams[product] = softmax
        return is_streamed
