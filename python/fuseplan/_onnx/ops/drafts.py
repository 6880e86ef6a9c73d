"""An op for each stored value, with copies where no index will do. Nothing has its name yet."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import TypeVar

from fuseplan._core.chip.expressions import Access, Call, Expression, Index, Operand
from fuseplan._core.chip.functions import LOOKUP
from fuseplan._core.chip.op_checks import MAX_RANKS
from fuseplan._core.chip.ops import Op, Output, Write
from fuseplan._core.errors import ProblemError
from fuseplan._onnx.graph import views
from fuseplan._onnx.graph.indices import Shape, composed, digits, every_axis
from fuseplan._onnx.graph.terms import (
    Affine,
    Lookup,
    Map,
    Merge,
    Product,
    Reduce,
    Softmax,
    Term,
    Written,
)
from fuseplan._onnx.ops.plan import StoragePlan
from fuseplan._onnx.ops.reading import Finer, Reader, Space, Stored, Unfit, tensor_of

_T = TypeVar("_T")


@dataclass(eq=False)
class Draft:
    """`op` stores `value` in a tensor of `shape`. `reader` has what it read to do so."""

    value: Term
    op: Op
    shape: Shape
    reader: Reader

    @property
    def is_copy(self) -> bool:
        return isinstance(self.op.value, Operand) and self.op.reduction is None


class Drafts:
    """`made` is by tensor, in an order in which they can run. Some may be read by nothing.

    `writes` has each cache that is written in place, by the tensor of its rows.
    """

    def __init__(self, plan: StoragePlan) -> None:
        self.made: dict[str, Draft] = {}
        self.writes: dict[str, Write] = {}
        self._plan = plan
        self._stored: dict[Term, Stored] = {}
        self._read: set[str] = set()
        self._copying: set[Term] = set()
        for value in plan.stored:
            with blame(value):
                self._write(value) if isinstance(value, Written) else self._store(value)

    def output(self, name: str, value: Term) -> Output:
        shape = value.shape
        # An output's ranks are laid out in order, so a last reshape is free.
        while isinstance(value, Affine | Merge) and value.size == value.x.size:
            if value in self._stored or views.reshape(value.x, value.shape) is not value:
                break
            value = value.x
        reader, operand = self._fitted(_whole(value.shape), lambda reader: reader.view(value))
        return Output(name, reader.space.extents, operand, shape)

    def copy(self, value: Term) -> None:
        """Stores a value in its own shape. If an op makes it for this alone, that is merged in."""
        if value in self._copying:
            raise ProblemError(f"its indices would need more than {MAX_RANKS} ranks")
        self._copying.add(value)
        core, is_alone = value, True
        while isinstance(core, Affine | Merge) and core not in self._stored:
            is_alone = is_alone and not views.repeats(core) and self._plan.has_one_use(core.x)
            core = core.x
        old = self._stored.get(core)
        if is_alone and isinstance(core, Map) and old and old.tensor not in self._read:
            del self._stored[core]
        reader, expression = self._fitted(
            _whole(value.shape), lambda reader: reader.expression(value, reader.space.point)
        )
        if old:
            self._stored.setdefault(core, old)
        self._copying.remove(value)
        layout = [[(size, True)] if size > 1 else [] for size in value.shape]
        indices = [index for index in reader.space.point if index.terms]
        self._add(value, reader, expression, layout, indices, reader.space.extents)

    def _write(self, cache: Written) -> None:
        def read(reader: Reader) -> Write:
            at = reader.space.point
            places = (
                composed(x, at) if isinstance(x, Index) else reader.expression(x, at)
                for x in cache.places
            )
            names = tensor_of(cache), tensor_of(cache.past)
            rows = reader.operand(cache.rows, at)
            return Write(*names, reader.space.extents, rows, tuple(places))

        _, write = self._fitted(_whole(cache.rows.shape), read)
        self.writes[write.value.parts[0].tensor] = write

    def _fitted(
        self, factors: Sequence[Sequence[int]], read: Callable[[Reader], _T]
    ) -> tuple[Reader, _T]:
        """Splits ranks and makes copies until `read` succeeds."""
        space, copied = Space(factors), set()
        while True:
            reader = Reader(space, self._stored)
            try:
                found = read(reader)
            except Finer:
                continue
            except Unfit as unfit:
                if unfit.value in copied:
                    raise ProblemError("no index can read its input") from None
                copied.add(unfit.value)
                self.copy(unfit.value)
                space = Space(factors)
            else:
                self._read.update(reader.tensors)
                return reader, found

    def _store(self, value: Term, factors: Sequence[Sequence[int]] | None = None) -> None:
        shape = value.inputs[0].shape if isinstance(value, Reduce | Product) else value.shape
        reader, expression = self._fitted(factors or _whole(shape), lambda r: _body(value, r))
        if isinstance(value, Product) and self._refined_softmax(value, reader, expression):
            return self._store(value, reader.space.factors)
        space, writes = reader.space, _writes(value)
        # A contraction's work is the model's own, and a softmax is read by all its ranks.
        ranks = set(space.extents) if isinstance(value, Product | Softmax) else reader.ranks
        layout, indices = [], []
        for index, size in zip(writes, value.shape, strict=True):
            if index.rank and shape[int(index.rank)] == size:
                own = space.ranks[int(index.rank)]
                layout.append([(space.extents[rank], rank in ranks) for rank in own])
                indices += [Index.of(rank) for rank in own if rank in ranks]
            else:
                layout.append([(size, True)] if index.terms else [])
                indices += [composed(index, space.point)] if index.terms else []
        extents = {rank: extent for rank, extent in space.extents.items() if rank in ranks}
        op = self._add(value, reader, expression, layout, indices, extents).op
        self.made[op.name].op = _of_kind(op, value, reader)

    def _add(
        self,
        value: Term,
        reader: Reader,
        expression: Expression,
        layout: Sequence[Sequence[tuple[int, bool]]],
        indices: Sequence[Index],
        extents: dict[str, int],
    ) -> Draft:
        stored = self._stored[value] = Stored(f"draft {len(self.made)}", layout)
        op = Op(stored.tensor, "vector", extents, Access(stored.tensor, tuple(indices)), expression)
        draft = self.made[stored.tensor] = Draft(value, op, stored.shape, reader)
        return draft

    def _refined_softmax(self, product: Product, reader: Reader, expression: Expression) -> bool:
        """A softmax streams only if it has its reader's ranks, so it is split as they were."""
        if (softmax := self._plan.streams.get(product)) is None:
            return False
        stored = self._stored[softmax]
        assert isinstance(expression, Call)
        operands = (x for x in expression.arguments if isinstance(x, Operand))
        access = next((x.parts[0] for x in operands if x.parts[0].tensor == stored.tensor), None)
        if access is None or all(index.rank for index in access.indices):
            return False
        ranks = iter(digits(index, reader.extents) or [] for index in access.indices)
        factors = [[reader.extents[r] for _ in axis for r in next(ranks)] for axis in stored.layout]
        del self._stored[softmax]
        self._store(softmax, factors)
        return True


def blame(value: Term) -> AbstractContextManager[None]:
    """Puts the value's node in front of errors. An input that is an output has none."""
    return value.origin.blame() if value.origin else nullcontext()


def _whole(shape: Sequence[int]) -> list[list[int]]:
    return [[size] for size in shape]


def _writes(value: Term) -> Sequence[Index]:
    if isinstance(value, Product):
        return value.writes
    reduced = value.axes if isinstance(value, Reduce) else ()
    return [Index() if a in reduced else x for a, x in enumerate(every_axis(value.rank))]


def _body(value: Term, reader: Reader) -> Expression:
    """What the op computes at one point."""
    point = reader.space.point
    if isinstance(value, Map):
        return reader.computed(value, point)
    if isinstance(value, Lookup):
        return _picks(value, reader)
    if isinstance(value, Product):
        body: Expression = Call("mul", tuple(reader.operand(x, point) for x in value.inputs))
    else:
        body = reader.expression(value.inputs[0], point)
    kept = {int(axis) for index in _writes(value) for axis, _ in index.terms}
    for axis, ranks in enumerate(reader.space.ranks):
        # A rank that is summed must index something.
        if axis not in kept and not reader.ranks.issuperset(ranks):
            raise Unfit(value.inputs[0])
    return body


def _picks(lookup: Lookup, reader: Reader) -> Call:
    """The table comes first among the reader's tensors. A pick must be all of one of its axes."""
    point, table = reader.space.point, lookup.table
    picks = {f"pick {axis}": x for axis, x in enumerate(lookup.places) if isinstance(x, Term)}
    reader.extents |= {f"pick {axis}": size for axis, size in enumerate(table.shape)}
    place = tuple(
        composed(x, point) if isinstance(x, Index) else Index.of(f"pick {axis}")
        for axis, x in enumerate(lookup.places)
    )
    access, *others = reader.operand(table, place).parts
    sizes = reader.tensors[access.tensor]
    axes = list(zip(access.indices, sizes, strict=False))
    whole = [x.rank for x, size in axes if x.rank in picks and reader.extents[x.rank] == size]
    uses = [rank for index in access.indices for rank, _ in index.terms if rank in picks]
    if others or reader.is_guarded or not sorted(whole) == sorted(uses) == sorted(picks):
        raise Unfit(table)
    arguments = (reader.operand(picks[x.rank], point) if x.rank in picks else x for x, _ in axes)
    return Call(LOOKUP, tuple(arguments))


def _of_kind(op: Op, value: Term, reader: Reader) -> Op:
    match value:
        case Product():
            return replace(op, kind="contraction", reduction="sum")
        case Reduce():
            return replace(op, reduction=value.reduction)
        case Softmax():
            axes = tuple(rank for axis in value.axes for rank in reader.space.ranks[axis])
            return replace(op, kind="softmax", axes=axes)
        case Lookup():
            return replace(op, kind="lookup", table=next(iter(reader.tensors)))
    return op
