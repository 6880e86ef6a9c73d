"""Groups tokens by expert, so that each expert's weights are read once.

As it is written, a mixture of experts looks up a whole matrix for each *pick*, which is one of
the experts that one token goes to:

    Wp[t,k,n] = W[ids[t],k,n]           Y[t,n] += X[t,k] * Wp[t,k,n]

With no more picks than experts, that is what a chip does. With more, it sorts the picks:

    Xg[e,c,k] = X[order[e,c],k]         Yg[e,c,n] += Xg[e,c,k] * W[e,k,n]        Y[t,n] = Yg[...]

Shapes are fixed, so every expert is taken to get as many picks. Where they do not divide, the first
experts get one more, and are a *part* with ops of its own. What lies between two products, such as
an activation, stays grouped.
"""

import math
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import NamedTuple, TypeVar

from fuseplan._core.chip import op_checks
from fuseplan._core.chip.assembly import Assembly, check_op_count
from fuseplan._core.chip.errors import WorkloadError
from fuseplan._core.chip.expressions import (
    Access,
    Call,
    Expression,
    Index,
    Operand,
    distinct_parts,
    ranks_in,
    substituted,
)
from fuseplan._core.chip.functions import LOOKUP, OPAQUE
from fuseplan._core.chip.ops import Op, Tensor
from fuseplan._core.errors import placed
from fuseplan._core.values import brief

UNIFORM = "grouping of tokens by expert, with routing taken to be uniform"
"""What the ops that rest on the assumption say that they approximate."""

_T = TypeVar("_T")

_PLACE_BITS = 32
# A counting sort reads and raises a counter for each pick, in each of its two passes.
_SORTING_OPERATIONS = 4.0


class _Part(NamedTuple):
    """A run of `experts` from the `first`, which get `each` picks."""

    first: int
    experts: int
    each: int


class _Routing(NamedTuple):
    """`pick` is the expert at each point of the ranks `p0`, `p1` and so on."""

    pick: Expression
    extents: tuple[int, ...]
    experts: int

    @property
    def picks(self) -> int:
        return math.prod(self.extents)

    @property
    def parts(self) -> list[_Part]:
        each, left = divmod(self.picks, self.experts)
        both = _Part(0, left, each + 1), _Part(left, self.experts - left, each)
        return [part for part in both if part.experts]


class _Picks(NamedTuple):
    """Which pick an op is at: its ranks are the digits of `number`."""

    routing: _Routing
    number: Index

    @property
    def strides(self) -> dict[str, int]:
        return dict(self.number.terms)


class _Layout(NamedTuple):
    """A tensor that has a value for each pick, whose number its axes give with these `strides`.

    It `is_expert` if the value depends on the expert alone. Each of `parts` holds the same by
    expert, then unless `is_expert` by place in the group, then by the axes whose stride is 0.
    A lookup has no parts, since its table serves.
    """

    routing: _Routing
    strides: tuple[int, ...]
    is_expert: bool
    parts: Sequence[str] = ()


def group_experts(assembly: Assembly) -> dict[str, str]:
    """Changes `assembly`. Gives, for each op that it adds, the op that this comes from."""
    if not any(op.table for op in assembly.ops.values()):
        return {}
    shown = {part.tensor for x in assembly.chosen_outputs() for part in x.value.parts}
    shown.update(x.rows for x in assembly.tensors.values() if x.rows)
    grouping = _Grouping(assembly)
    for op in assembly.ops.values():
        with placed(f"op {brief(op.name)}, grouped by expert", WorkloadError):
            grouping.take(op)
    if not grouping.places:
        return {}
    ops = grouping.needed(shown)
    check_op_count(len(ops))
    sources = {name: x for name, x in assembly.tensors.items() if x.kind != "activation"}
    assembly.tensors = sources | {x.output.tensor: grouping.tensors[x.output.tensor] for x in ops}
    kept = {op.name for op in ops if op is assembly.ops.get(op.name)}
    assembly.unsettled = {name: op for name, op in assembly.unsettled.items() if name in kept}
    assembly.ops = {op.name: op for op in ops}
    return {op.name: grouping.origins[op.name] for op in ops if op.name in grouping.origins}


def table_axes(lookup: Op, tensors: Mapping[str, Tensor]) -> list[tuple[Expression, int]]:
    """What it picks on each axis of its table, and among how many."""
    assert isinstance(lookup.value, Call)
    return list(zip(lookup.value.arguments, tensors[str(lookup.table)].shape, strict=True))


def ranks_at(lookup: Op, access: Access) -> dict[str, Index]:
    """The values of its ranks at an element of its result."""
    axes = zip(map(str, lookup.output.indices), access.indices, strict=True)
    return dict.fromkeys(lookup.ranks, Index()) | dict(axes)


def unused(name: str, *taken: Container[str]) -> str:
    names = (f"{name}_{number}" if number > 1 else name for number in count(1))
    return next(x for x in names if not any(x in names for names in taken))


class _Grouping:
    """Writes each op in every form that a later one might read. `needed` drops the others."""

    def __init__(self, assembly: Assembly) -> None:
        self.tensors = dict(assembly.tensors)
        self.origins: dict[str, str] = {}
        self.places: dict[_Routing, tuple[str, list[str]]] = {}
        self._given = assembly.ops
        self._ops: dict[str, Op] = {}
        self._layouts: dict[str, _Layout] = {}
        self._gathered: dict[object, str] = {}
        self._source = next(iter(assembly.ops.values()))

    def needed(self, shown: set[str]) -> list[Op]:
        was_read = {name for op in self._given.values() for name in op.inputs}
        wanted, ops = set(shown), []
        for tensor, op in reversed(self._ops.items()):
            is_spare = op.name not in self._given or (
                tensor in self._layouts and tensor in was_read
            )
            if tensor in wanted or not is_spare:
                wanted.update(op.inputs)
                ops.append(op)
        return ops[::-1]

    def take(self, op: Op) -> None:
        self._source = op
        picks = next(filter(None, (self._picks(x, op) for x in op.operands)), None)
        if op.table:
            self._ops[op.output.tensor] = op
            if picks := self._picks_of_lookup(op):
                self._layouts[op.output.tensor] = _Layout(picks.routing, _strides(op, picks), True)
        elif op.kind == "contraction" and (picks := self._picks_of_product(op)):
            self._group_product(op, picks)
        elif op.kind == "vector" and picks and self._stays_grouped(op, picks):
            self._group(op, picks)
        else:
            self._ops[op.output.tensor] = op

    def _picks_of_lookup(self, op: Op) -> _Picks | None:
        axes = table_axes(op, self.tensors)
        picked = [(x, size) for x, size in axes if not isinstance(x, Index)]
        makers = (self._ops.get(x.tensor) for operand in op.operands for x in operand.parts)
        if len(picked) != 1 or any(x and x.approximates == UNIFORM for x in makers):
            return None
        ((pick, experts),) = picked
        ranks = [rank for rank in ranks_in(pick) if op.ranks[rank] > 1]
        if any(isinstance(x, Index) and {*ranks} & {*ranks_in(x)} for x, _ in axes):
            return None
        names = dict.fromkeys(op.ranks, Index()) | {
            x: Index.of(f"p{at}") for at, x in enumerate(ranks)
        }
        extents = tuple(op.ranks[rank] for rank in ranks)
        routing = _Routing(substituted(pick, names), extents, experts)
        number = Index.flattened(map(Index.of, ranks), extents)
        return _Picks(routing, _long(number, op)) if routing.picks > experts else None

    def _picks(self, operand: Operand, op: Op) -> _Picks | None:
        """If the operand has a layout, and the op goes through its picks once each."""
        access, *others = operand.parts
        if others or not (layout := self._layouts.get(access.tensor)):
            return None
        axes = list(zip(access.indices, layout.strides, strict=True))
        number = _long(sum((index * stride for index, stride in axes), Index()), op)
        step = 1
        for rank, stride in reversed(number.terms):
            step = step * op.ranks[rank] if stride == step else 0
        rest = {rank for index, stride in axes if not stride for rank in ranks_in(index)}
        is_whole = step == layout.routing.picks and self._is_in_range(access, op)
        is_apart = rest.isdisjoint(ranks_in(number))
        return _Picks(layout.routing, number) if is_whole and is_apart else None

    def _is_in_range(self, access: Access, op: Op) -> bool:
        values = {rank: range(extent) for rank, extent in op.ranks.items()}
        axes = zip(access.indices, self.tensors[access.tensor].shape, strict=True)
        return all((span := x.span(values)).start >= 0 and span.stop <= n for x, n in axes)

    def _is_expert(self, operand: Operand) -> bool:
        return self._layouts[operand.parts[0].tensor].is_expert

    def _picks_of_product(self, op: Op) -> _Picks | None:
        """If it multiplies tokens by experts, and sorting them moves less than it saves."""
        kept = {rank for index in op.output.indices for rank in ranks_in(index)}
        for weights, tokens in op.operands[::-1], op.operands:
            if not (picks := self._picks(weights, op)) or not self._is_expert(weights):
                continue
            if self._picks(tokens, op) == picks and not self._is_expert(tokens):
                return picks
            matrix, row, result = (
                math.prod(op.ranks[rank] for rank in ranks if rank not in picks.strides)
                for ranks in (ranks_in(weights), ranks_in(tokens), kept)
            )
            total, experts = picks.routing.picks, picks.routing.experts
            has_tokens = not picks.strides.keys().isdisjoint(ranks_in(tokens))
            if has_tokens and (total - experts) * matrix > total * (row + result):
                return picks
        return None

    def _stays_grouped(self, op: Op, picks: _Picks) -> bool:
        """Whether all that it reads for a pick is there by expert already."""
        leaves = (x for x in distinct_parts(op.value) if isinstance(x, Operand | Index))
        return _keeps(op, picks) and all(
            isinstance(x, Operand) and self._picks(x, op) == picks
            for x in leaves
            if not picks.strides.keys().isdisjoint(ranks_in(x))
        )

    def _group_product(self, op: Op, picks: _Picks) -> None:
        if _keeps(op, picks):
            return self._group(op, picks)
        # It also adds up a token's picks, which must first be put back.
        ranks = dict.fromkeys([*picks.strides, *ranks_in(Operand((op.output,)))])
        bits = self.tensors[op.output.tensor].bits
        each = self._add(op, "each", [*map(Index.of, ranks)], op.ranks, bits)
        self._group(each, picks)
        self._rewrite(_vector(op, Operand((each.output,)), "sum"), op.ranks)

    def _group(self, op: Op, picks: _Picks) -> None:
        routing, strides = picks.routing, _strides(op, picks)
        made = self.tensors[op.output.tensor]
        laid_out = [x for x in op.operands if self._picks(x, op) == picks]
        is_expert = op.kind == "vector" and all(map(self._is_expert, laid_out))
        e, c = (Index.of(unused(rank, op.ranks)) for rank in "ec")
        parts = []
        for at, part in enumerate(routing.parts):
            value = _with_operands(op.value, self._reader(op, picks, at, e, c))
            first = {str(e): part.experts} | ({} if is_expert else {str(c): part.each})
            indices = [*map(Index.of, first), *_others(op.output.indices, strides)]
            shape = (*first.values(), *_others(made.shape, strides))
            label = op.approximates or (UNIFORM if op.kind == "contraction" else None)
            own = replace(op, value=value, approximates=label)
            parts.append(
                self._add(own, "grouped", indices, {**op.ranks, **first}, made.bits, shape)
            )
        self._layouts[made.name] = _Layout(routing, strides, is_expert, [x.name for x in parts])
        if is_expert:
            self._ops[made.name] = op
        else:
            self._put_back(op, made, self._layouts[made.name])

    def _reader(
        self, op: Op, picks: _Picks, at: int, e: Index, c: Index
    ) -> Callable[[Operand], Operand]:
        """What stands for each operand in the op for the part `at`."""

        def read(operand: Operand) -> Operand:
            access = operand.parts[0]
            if picks.strides.keys().isdisjoint(ranks_in(operand)):
                return operand
            if self._picks(operand, op) != picks:
                tensor, others = self._gather(operand, op, picks, at)
                return _element(tensor, e, c, *others)
            layout = self._layouts[access.tensor]
            if layout.parts:
                first = [e] if layout.is_expert else [e, c]
                return _element(layout.parts[at], *first, *_others(access.indices, layout.strides))
            lookup = self._ops[access.tensor]
            ranks = ranks_at(lookup, access)
            expert = e + picks.routing.parts[at].first
            axes = (
                x.substituted(ranks) if isinstance(x, Index) else expert
                for x, _ in table_axes(lookup, self.tensors)
            )
            return _element(str(lookup.table), *axes)

        return read

    def _gather(self, operand: Operand, op: Op, picks: _Picks, at: int) -> tuple[str, list[Index]]:
        """The tokens of a part's groups, and the operand's indices after `e` and `c`."""
        access, *more = operand.parts
        bits, strides = self.tensors[access.tensor].bits, picks.strides
        digits = [[rank in strides for rank, _ in _long(x, op).terms] for x in access.indices]
        if more or not self._is_in_range(access, op) or any(len({*x}) > 1 for x in digits):
            # A lookup picks whole rows of one tensor.
            if (key := (op.name, operand)) not in self._gathered:
                indices = [*map(Index.of, ranks_in(operand))]
                self._gathered[key] = self._add(
                    _vector(op, operand), "rows", indices, op.ranks, bits
                ).name
            access = self._ops[self._gathered[key]].output
            digits = [[x.rank in strides] for x in access.indices]
        part, is_picked = picks.routing.parts[at], [int(any(x)) for x in digits]
        order = _element(self._sorted(picks.routing)[1][at], Index.of("e"), Index.of("c"))
        sizes = _others(self.tensors[access.tensor].shape, is_picked)
        others: dict[str, int] = {}
        for index, size in zip(_others(access.indices, is_picked), sizes, strict=True):
            others[unused(index.rank or "i", others, ("e", "c"))] = size
        rest = map(Index.of, others)
        places = tuple(
            _coordinate(_long(index, op), order, picks, op.ranks) if picked else next(rest)
            for index, picked in zip(access.indices, is_picked, strict=True)
        )
        if (rows := (access.tensor, places)) not in self._gathered:
            ranks = {"e": part.experts, "c": part.each, **others}
            lookup = _lookup(op, access.tensor, places)
            self._gathered[rows] = self._add(
                lookup, "tokens", [*map(Index.of, ranks)], ranks, bits
            ).name
        return self._gathered[rows], _others(access.indices, is_picked)

    def _sorted(self, routing: _Routing) -> tuple[str, list[str]]:
        """Tensors that have each pick's place in the groups, and for each part the reverse."""
        if routing not in self.places:

            def sorting(word: str, value: Call, indices: list[Index], ranks: dict[str, int]) -> str:
                op = replace(_vector(self._source, value), approximates=UNIFORM)
                return self._add(op, word, indices, ranks, _PLACE_BITS).name

            ranks = {f"p{at}": extent for at, extent in enumerate(routing.extents)}
            number = Index.flattened(map(Index.of, ranks), routing.extents)
            value = Call(OPAQUE, (_SORTING_OPERATIONS, routing.pick))
            places, orders, start = sorting("place", value, [number], ranks), [], 0
            for part in routing.parts:
                e, c = map(Index.of, "ec")
                value = Call(OPAQUE, (1.0, _element(places, e * part.each + c + start)))
                orders.append(sorting("order", value, [e, c], {"e": part.experts, "c": part.each}))
                start += part.experts * part.each
            self.places[routing] = places, orders
        return self.places[routing]

    def _put_back(self, op: Op, made: Tensor, layout: _Layout) -> None:
        """Makes the op's own tensor out of the groups."""
        routing, (table, *second) = layout.routing, layout.parts
        ranks = {
            index.rank or unused(f"i{axis}", op.ranks): size
            for axis, (index, size) in enumerate(zip(op.output.indices, made.shape, strict=True))
        }
        point = tuple(map(Index.of, ranks))
        others, most = _others(point, layout.strides), routing.parts[0]
        if second:
            e, c = (Index.of(unused(rank, ranks)) for rank in "ec")
            starts = zip(layout.parts, routing.parts, strict=True)
            both = Operand(tuple(Access(x, (e + -part.first, c, *others)) for x, part in starts))
            extents = {str(e): routing.experts, str(c): most.each, **ranks}
            table = self._add(_vector(op, both), "joined", [e, c, *others], extents, made.bits).name
        number = sum((x * n for x, n in zip(point, layout.strides, strict=True)), Index())
        place, each = _element(self._sorted(routing)[0], number), float(most.each)
        places = Call("floor", (Call("div", (place, each)),)), Call("mod", (place, each))
        lookup = _lookup(op, table, (*places, *others))
        self._rewrite(replace(lookup, output=Access(made.name, point)), ranks)

    def _add(
        self,
        op: Op,
        word: str,
        indices: Sequence[Index],
        extents: Mapping[str, int],
        bits: int | None,
        shape: Sequence[int] | None = None,
    ) -> Op:
        """A new op, with a tensor of its own."""
        name = unused(f"{self._source.name}.{word}", self.tensors, self._given)
        op = self._rewrite(replace(op, name=name, output=Access(name, tuple(indices))), extents)
        self.tensors[name] = Tensor(name, op_checks.output_shape(op, shape), "activation", bits)
        self.origins[name] = self._source.name
        return op

    def _rewrite(self, op: Op, extents: Mapping[str, int]) -> Op:
        used = ranks_in(Call("", (Operand((op.output,)), op.value)))
        op = replace(op, ranks={rank: extents[rank] for rank in used})
        self._ops.pop(op.output.tensor, None)
        self._ops[op.output.tensor] = op = op_checks.completed(op, self.tensors, {})
        return op


def _long(index: Index, op: Op) -> Index:
    """Without the ranks of extent 1, and with the largest factor first."""
    terms = (term for term in index.terms if op.ranks[term[0]] > 1)
    return Index(tuple(sorted(terms, key=lambda term: -term[1])), index.offset)


def _strides(op: Op, picks: _Picks) -> tuple[int, ...]:
    return tuple(picks.strides.get(index.rank or "", 0) for index in op.output.indices)


def _keeps(op: Op, picks: _Picks) -> bool:
    return picks.strides.keys() <= {index.rank for index in op.output.indices}


def _others(axes: Sequence[_T], strides: Sequence[int]) -> list[_T]:
    return [axis for axis, stride in zip(axes, strides, strict=True) if not stride]


def _coordinate(
    index: Index, number: Operand, picks: _Picks, ranks: Mapping[str, int]
) -> Expression:
    """The value of an index at the pick whose number is read from a tensor."""
    total: Expression | None = float(index.offset) if index.offset else None
    for rank, factor in index.terms:
        stride, term = picks.strides[rank], number
        digit: Expression = (
            Call("floor", (Call("div", (term, float(stride))),)) if stride > 1 else term
        )
        if stride * ranks[rank] < picks.routing.picks:
            digit = Call("mod", (digit, float(ranks[rank])))
        digit = digit if factor == 1 else Call("mul", (digit, float(factor)))
        total = digit if total is None else Call("add", (total, digit))
    assert total is not None
    return total


def _with_operands(value: Expression, read: Callable[[Operand], Operand]) -> Expression:
    if isinstance(value, Call):
        return Call(value.function, tuple(_with_operands(x, read) for x in value.arguments))
    return read(value) if isinstance(value, Operand) else value


def _element(tensor: str, *indices: Index) -> Operand:
    return Operand((Access(tensor, indices),))


def _vector(like: Op, value: Expression, reduction: str | None = None) -> Op:
    return replace(like, kind="vector", value=value, reduction=reduction, scale=1.0)


def _lookup(like: Op, table: str, places: tuple[Expression, ...]) -> Op:
    return replace(_vector(like, Call(LOOKUP, places)), kind="lookup", table=table)
