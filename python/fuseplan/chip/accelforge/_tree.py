"""A mapping as one of accelforge's loop trees, which moves the same elements.

There, a loop cuts one variable of every op below it, and each op pays for its own transfers. So
only a tensor that never reaches DRAM can serve two ops from one buffer.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from fuseplan._core.chip.chip import bits_on
from fuseplan._core.chip.mapping import Mapping
from fuseplan._core.chip.nodes import Buffer, Compute, Loop, Node, walk
from fuseplan._core.values import brief
from fuseplan.chip.accelforge._einsums import Einsum, ExportError, results_of

OpRank = tuple[str, str]
Tiles = dict[OpRank, int]


@dataclass
class Storage:
    level: Literal["DRAM", "Scratchpad"]
    tensors: list[str]


@dataclass
class Temporal:
    """`ranks` has the rank that it cuts of each op below it."""

    ranks: list[OpRank]
    tile: int


@dataclass
class Sequential:
    branches: list["Nest"]


Nest = list[Storage | Temporal | Sequential | Compute]
"""Each node holds those after it, so only the last is a `Sequential` or a `Compute`."""


@dataclass
class _Room:
    """A buffer, or a held tensor: the ops that it serves, and the loops above it."""

    tensor: str
    loops: tuple[Temporal, ...] = ()
    operand: int | None = None
    ops: dict[str, None] = field(default_factory=dict)


class Tree:
    """Takes a legal mapping. `nest` is the tree, and `loops` has those of the mapping's own."""

    def __init__(self, mapping: Mapping, einsums: dict[str, Einsum]) -> None:
        self._mapping, self._einsums = mapping, einsums
        self._results = results_of(mapping.workload)
        self._readers: dict[str, list[str]] = defaultdict(list)
        for name, einsum in einsums.items():
            for tensor in einsum.inputs:
                self._readers[tensor].append(name)
        self._on_chip: set[str] = set()
        self.loops: list[Temporal] = []
        branches = list(self._held_runs())
        tensors = dict.fromkeys(tensor for x in einsums.values() for tensor in x.indices)
        in_dram = Storage("DRAM", [tensor for tensor in tensors if tensor not in self._on_chip])
        self.nest: Nest = [in_dram, *_in_turn(branches)]

    def _held_runs(self) -> Iterator[Nest]:
        """A nest for each run of kernels that hand tensors on."""
        kernels = self._mapping.kernels
        rooms: list[_Room] = []
        held: dict[str, _Room] = {}
        run: list[Nest] = []
        for at, kernel in enumerate(kernels):
            for tensor in kernel.hold:
                if tensor not in held:
                    held[tensor] = _Room(tensor)
                    rooms.append(held[tensor])
            tiles = {(op, r): n for op in kernel.ops for r, n in self._einsums[op].ranks.items()}
            run.append(self._body(kernel.body, list(held.values()), (), tiles))
            held = {tensor: held[tensor] for tensor in kernel.hold}
            if not held or at == len(kernels) - 1:
                for room in rooms:
                    self._check(room, is_held=True)
                yield [*_stored(rooms), *_in_turn(run)]
                rooms, run = [], []

    def _body(
        self, body: Sequence[Node], above: list[_Room], loops: tuple[Temporal, ...], tiles: Tiles
    ) -> Nest:
        own: list[_Room] = []
        steps: list[tuple[set[str], Nest]] = []
        for node in body:
            if isinstance(node, Buffer):
                own.append(_Room(node.tensor, loops, node.operand))
            elif isinstance(node, Compute):
                steps.append(({node.op}, self._compute(node, above + own, tiles)))
            else:
                below = [x for _, x in walk(node.body) if isinstance(x, Compute)]
                cut = self._cut(node, below, tiles)
                inner = tiles | {rank: node.tile for loop in cut for rank in loop.ranks}
                nest = self._body(node.body, above + own, (*loops, *cut), inner)
                steps.append(({x.op for x in below}, [*cut, *nest]))
        for room in own:
            self._check(room)
        # A buffer that one step uses goes into its branch, so that the others have its room.
        shared = [room for room in own if not any(ops >= room.ops.keys() for ops, _ in steps)]
        branches = [
            [*_stored(room for room in own if ops >= room.ops.keys()), *nest] for ops, nest in steps
        ]
        return [*_stored(shared), *_in_turn(branches)]

    def _compute(self, node: Compute, rooms: list[_Room], tiles: Tiles) -> Nest:
        einsum = self._einsums[node.op]
        reads = [(at, x.parts[0].tensor) for at, x in enumerate(einsum.op.operands)]
        taken: dict[str, _Room] = {}
        for operand, tensor in [*reads, (None, einsum.output)]:
            fitting = (x for x in reversed(rooms) if x.tensor == tensor)
            room = next(x for x in fitting if x.operand in (None, operand))
            if taken.setdefault(tensor, room) is not room:
                detail = f"op {brief(node.op)} has two of {brief(tensor)}"
                raise ExportError("two buffers of one tensor for one op", detail)
            room.ops[node.op] = None
        # Its computes take a single point.
        ranks = ((node.op, rank) for rank in einsum.ranks)
        return [*(Temporal([rank], 1) for rank in ranks if tiles[rank] > 1), node]

    def _cut(self, loop: Loop, below: list[Compute], tiles: Tiles) -> list[Temporal]:
        """The loop, or nothing if it runs once."""
        names = [compute.op for compute in below]
        readers = {
            op: [x for x in self._readers[self._einsums[op].output] if x in names] for op in names
        }
        drivers = [(op, loop.rank) for op in names if not readers[op]]
        if all(tiles.get(rank, 1) <= loop.tile for rank in drivers):
            return []
        place = f"the loop on {brief(loop.rank)}"
        if len({(tiles.get(x), self._einsums[x[0]].ranks.get(x[1])) for x in drivers}) > 1:
            raise ExportError("one loop on ranks of different extents", f"{place} is one")
        ranks = dict(drivers)
        for compute in reversed(below):
            if readers[compute.op]:
                cuts = [(reader, ranks[reader]) for reader in readers[compute.op]]
                ranks[compute.op] = self._followed(compute, cuts, place)
        for op, rank in ranks.items():
            indices = (index for own in self._einsums[op].indices.values() for index in own)
            in_a_sum = any(x.rank is None and rank in dict(x.terms) for x in indices)
            if in_a_sum and tiles[op, rank] % loop.tile:
                detail = f"{place} cuts {tiles[op, rank]:,} by {loop.tile:,}"
                raise ExportError("a ragged tile of a rank in a sum", detail)
        self.loops.append(Temporal(list(ranks.items()), loop.tile))
        return [self.loops[-1]]

    def _followed(self, compute: Compute, cuts: list[OpRank], place: str) -> str:
        """The rank of an op that goes in step with the ranks that a loop cuts of its readers."""
        einsum = self._einsums[compute.op]
        axes = {
            next((at for at, x in enumerate(indices) if x.rank == rank), None)
            for indices, rank in ((self._einsums[op].indices[einsum.output], r) for op, r in cuts)
        }
        axis = axes.pop()
        rank = None if axes or axis is None else einsum.indices[einsum.output][axis].rank
        if rank is None or (rank in einsum.op.axes and not compute.streamed):
            detail = f"{place} does not cut op {brief(compute.op)} along one of its ranks"
            raise ExportError("recomputation", detail)
        return rank

    def _check(self, room: _Room, *, is_held: bool = False) -> None:
        tensor, name = room.tensor, brief(room.tensor)
        writer = next((op for op in room.ops if self._einsums[op].output == tensor), None)
        if writer is None:
            if is_held:
                raise ExportError("a loaded tensor that is held", f"{name} is one")
            if len(room.ops) > 1:
                first, second, *_ = map(brief, room.ops)
                raise ExportError("one load for several ops", f"{first} and {second} share {name}")
        elif len(room.ops) > 1 or is_held:
            if tensor in self._results or not room.ops.keys() >= set(self._readers[tensor]):
                raise ExportError("a tensor that is both stored and kept", f"{name} is one")
            self._on_chip.add(tensor)
        else:
            self._check_spills(room, self._einsums[writer])

    def _check_spills(self, room: _Room, writer: Einsum) -> None:
        kept = {index.rank for index in writer.indices[room.tensor]}
        spills = any(dict(loop.ranks)[writer.op.name] not in kept for loop in room.loops)
        chip = self._mapping.chip
        bits = bits_on(chip, self._mapping.workload.tensors[room.tensor])
        if spills and writer.op.reduction not in ("max", "min") and chip.accumulator_bits > bits:
            detail = f"{brief(room.tensor)} has {bits} bits, and they have {chip.accumulator_bits}"
            raise ExportError("spilled sums wider than their tensor", detail)


def _stored(rooms: Iterable[_Room]) -> Nest:
    tensors = [room.tensor for room in rooms]
    return [Storage("Scratchpad", tensors)] if tensors else []


def _in_turn(branches: list[Nest]) -> Nest:
    return branches[0] if len(branches) == 1 else [Sequential(branches)]
