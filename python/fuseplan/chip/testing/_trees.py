"""A random tree for one kernel's ops. Most are legal."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Literal

from fuseplan._core.chip.nodes import Buffer, Compute, Loop, Node
from fuseplan._core.chip.ops import Op
from fuseplan._core.dice import Dice

_MOST_RUNS = 200
"""About how often the loops above a compute run it."""
_MOST_DEPTH = 6

_Unit = Sequence[Op]
"""Ops that stay in one body: a streamed softmax up to its reader, or else one op."""


@dataclass(eq=False)
class _Nest:
    rank: str = ""
    tile: int = 0
    steps: list[_Nest | Op] = field(default_factory=list)
    buffers: list[tuple[int, Buffer]] = field(default_factory=list)
    """Each with the step before which it stands."""


def tensors_read(op: Op) -> list[str]:
    return [part.tensor for operand in op.operands for part in operand.parts]


def flat_tree(ops: Sequence[Op], held: Collection[str]) -> list[Node]:
    """Whole buffers, and no loops."""
    touched = dict.fromkeys(x for op in ops for x in (*tensors_read(op), op.output.tensor))
    return [*(Buffer(x) for x in touched if x not in held), *(Compute(op.name) for op in ops)]


def random_tree(dice: Dice, ops: Sequence[Op], held: Collection[str]) -> list[Node]:
    return _Grower(dice, ops).tree(held)


class _Grower:
    def __init__(self, dice: Dice, ops: Sequence[Op]) -> None:
        self._dice, self._ops = dice, ops
        self._readers = {
            op.name: [other for other in ops if op.output.tensor in tensors_read(other)]
            for op in ops
        }
        self._streams = {
            op.name: self._readers[op.name][0].name
            for op in ops
            if op.kind == "softmax"
            and [x.kind for x in self._readers[op.name]] == ["contraction"]
            and not dice.one_in(4)
        }
        self._on_chip = [op for op in ops if op.table is not None and dice.one_in(2)]
        # One single copy stops all overlap around it, so some kernels have none.
        self._least_copies = 2 if dice.one_in(3) else 1
        self._paths: dict[str, list[tuple[_Nest, int]]] = {}

    def tree(self, held: Collection[str]) -> list[Node]:
        units: list[list[Op]] = []
        for op in self._ops:
            names = {x.name for x in units[-1]} if units else set()
            if any(x in names and reader not in names for x, reader in self._streams.items()):
                units[-1].append(op)
            else:
                units.append([op])
        top = _Nest()
        self._grow(top, units, [], {}, _MOST_RUNS)
        touched = (x for op in self._ops for x in (*tensors_read(op), op.output.tensor))
        for tensor in dict.fromkeys(touched):
            if tensor not in held:
                self._add_buffers(tensor)
        for op in (op for op in self._on_chip if op.table not in held):
            nest, step = self._place([op], is_made=False)
            nest.buffers.append(
                (step, Buffer(str(op.table), self._dice.between(self._least_copies, 2)))
            )
        return self._nodes(top)

    def _grow(
        self,
        nest: _Nest,
        units: Sequence[_Unit],
        path: list[tuple[_Nest, int]],
        spans: dict[tuple[str, str], int],
        runs: int,
    ) -> None:
        """Adds steps to `nest`. `spans` has the tile of each op and rank that has been cut."""
        dice, ops = self._dice, [op for unit in units for op in unit]
        here, drivers = [*path, (nest, len(nest.steps))], self._drivers(ops)
        ranks = [
            rank
            for op in drivers[:1]
            for rank in op.ranks
            if all(rank in x.ranks and rank not in x.axes for x in drivers)
        ]
        if ranks and len(path) < _MOST_DEPTH and dice.between(0, len(path) + 3) > len(path):
            uncut = [x for x in ranks if (drivers[0].name, x) not in spans]
            rank = dice.pick(ranks + 4 * [x for x in uncut if x in self._telling(drivers[0])])
            span = max(spans.get((op.name, rank), op.ranks[rank]) for op in drivers)
            least = -(-span // runs)
            tile = dice.between(least, max(least, dice.pick([span // 3, span // 2, span + 1])))
            nest.steps.append(inner := _Nest(rank, tile))
            cut = {(op.name, rank): min(tile, span) for op in drivers}
            self._grow(inner, units, here, spans | cut, runs // -(-span // tile))
        elif len(units) > 1:
            for start, end in pairwise([0, dice.between(1, len(units) - 1), len(units)]):
                self._grow(nest, units[start:end], path, spans, runs)
        else:
            for op in ops:
                self._paths[op.name] = [*path, (nest, len(nest.steps))]
                nest.steps.append(op)

    def _telling(self, op: Op) -> set[str]:
        """The ranks that have rules of their own: those that share an axis, or cut a stream."""
        if op.name in self._streams.values():
            return {*op.ranks} - {index.rank for index in op.output.indices}
        return {rank for index in op.output.indices if not index.rank for rank, _ in index.terms}

    def _drivers(self, ops: Sequence[Op]) -> list[Op]:
        """Empty if a loop around `ops` would part the readers of one."""
        names = {op.name for op in ops}
        sides = [{reader.name in names for reader in self._readers[op.name]} for op in ops]
        if any(len(side) > 1 for side in sides):
            return []
        return [op for op, side in zip(ops, sides, strict=True) if True not in side]

    def _add_buffers(self, tensor: str) -> None:
        """One for all of the tensor's accesses, or one for each operand or op."""
        reads = [
            (op, at)
            for op in self._ops
            for at, operand in enumerate(op.operands)
            if any(part.tensor == tensor for part in operand.parts)
        ]
        makers = [op for op in self._ops if op.output.tensor == tensor]
        sharing = "all" if makers else self._dice.pick(["all", "all", "operand", "op"])
        groups: dict[tuple[str | None, int | None], list[Op]] = {}
        for op, at in reads:
            key = op.name if sharing == "op" else None, at if sharing == "operand" else None
            groups.setdefault(key, []).append(op)
        for op in makers:
            groups.setdefault((None, None), []).insert(0, op)
        for (_, operand), users in groups.items():
            nest, step = self._place(users, is_made=bool(makers))
            if sharing != "op" and self._dice.one_in(2):
                step = 0
            nest.buffers.append(
                (step, Buffer(tensor, self._dice.between(self._least_copies, 2), operand))
            )

    def _place(self, users: Sequence[Op], is_made: bool) -> tuple[_Nest, int]:
        """A body above all of `users`, and the first one's step in it."""
        first, levels = users[0], zip(*(self._paths[op.name] for op in users), strict=False)
        shared: list[tuple[_Nest, int]] = [
            own for own, *others in levels if all(nest is own[0] for nest, _ in others)
        ]
        if is_made and first.name in self._streams:
            return shared[-1]
        if is_made and first.name in self._streams.values():
            summed = {*first.ranks} - {x for index in first.output.indices for x, _ in index.terms}
            cuts = (at for at, (nest, _) in enumerate(shared) if nest.rank in summed)
            shared = shared[: next(cuts, None)]
        return self._dice.pick(shared) if self._dice.one_in(2) else shared[-1]

    def _nodes(self, nest: _Nest) -> list[Node]:
        nodes: list[Node] = []
        for at, step in enumerate(nest.steps):
            nodes += [buffer for before, buffer in nest.buffers if before == at]
            if isinstance(step, _Nest):
                nodes.append(Loop(step.rank, step.tile, self._nodes(step)))
            elif step.kind == "contraction":
                on_vector, stationary = self._dice.one_in(5), self._dice.pick([None, 0, 1])
                nodes.append(Compute(step.name, "vector" if on_vector else None, stationary))
            else:
                unit: Literal["vector"] | None = "vector" if step in self._on_chip else None
                nodes.append(Compute(step.name, unit, streamed=step.name in self._streams))
        return nodes
