"""Decides why two ops are apart: by a rule, or by pricing mappings that have them together."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import NamedTuple

from fuseplan._core.chip.cost import Cost
from fuseplan._core.chip.evaluate import evaluate
from fuseplan._core.chip.mapping import Mapping
from fuseplan._core.chip.native import kernel_from_native, native_workload
from fuseplan._core.chip.nodes import MAX_KERNEL_OPS, Kernel
from fuseplan._core.chip.solve import objective_value
from fuseplan._core.chip.workload import Workload
from fuseplan._core.wording import shown
from fuseplan._native import search_kernel
from fuseplan._report.chip.records import sources, tensor_bytes, touched
from fuseplan._report.chip.verdict import FusionVerdict

# Values this close, relative to their size, differ only by rounding.
_SAME_VALUE = 1e-9
_MOST_OPS = 16
# A held tensor of up to this share of the scratchpad is not worth giving up.
_SMALL = 1 / 64

Ops = tuple[int, ...]
Names = frozenset[str]
_NONE: Names = frozenset()


def verdicts(
    mapping: Mapping, cost: Cost, objective: str, pairs: Sequence[tuple[str, str]], deadline: float
) -> Iterator[FusionVerdict]:
    """One for each pair of ops, until `time.perf_counter()` reaches `deadline`.

    A search that is cut short proves nothing, so it gives none.
    """
    splicer, ids = _Splicer(mapping, objective, deadline), mapping.workload._op_ids
    with suppress(TimeoutError):
        yield from (_judged(splicer, cost, objective, ids[a], ids[b]) for a, b in pairs)


def _judged(splicer: "_Splicer", current: Cost, objective: str, a: int, b: int) -> FusionVerdict:
    ops, graph = splicer.mapping.workload.ops, splicer.graph
    names, homes = (ops[a].name, ops[b].name), (splicer.kernel_of[a], splicer.kernel_of[b])
    verdict = partial(FusionVerdict, ops=names, kernels=homes, objective=objective, current=current)
    if homes[0] == homes[1]:
        return verdict("already_fused")
    if rule := _broken_rule(splicer, a, b):
        return verdict("forbidden", detail=rule)
    if not (joins := graph.below([a]) & graph.below([b])):
        detail = "no op depends on both, and the mapper's kernels all lead to one last op"
        return verdict("not_searched", detail=detail)
    fewest = tuple(sorted(graph.below([a, b]) & graph.above([min(joins)])))
    if not (groups := list(filter(splicer.is_searchable, _groups(splicer, fewest)))):
        detail = (
            f"the kernel would have {len(fewest):,} ops, and the search takes {_MOST_OPS}"
            if len(fewest) > _MOST_OPS
            else f"they first meet in {shown(ops[fewest[-1]].name)}, by way of a lookup's table"
        )
        return verdict("not_searched", detail=detail)

    priced, rooms = [], []
    for group in groups:
        fused = tuple(ops[op].name for op in group)
        for found in splicer.attempts(group):
            if isinstance(found, Mapping):
                priced.append((evaluate(found), found, fused))
            elif found.room_bytes:
                rooms.append((found.room_bytes, fused))
    if not priced:
        room, fused = min(rooms, default=(None, tuple(ops[op].name for op in groups[0])))
        return verdict("no_room", fused_ops=fused, room_bytes=room)
    cost, mapping, fused = min(priced, key=lambda x: objective_value(x[0], objective))
    value, now = (objective_value(x, objective) for x in (cost, current))
    is_same = math.isclose(value, now, rel_tol=_SAME_VALUE)
    reason = "no_gain" if is_same else "worse" if value > now else "better"
    return verdict(reason, fused_ops=fused, mapping=mapping, cost=cost)


def _broken_rule(splicer: "_Splicer", a: int, b: int) -> str | None:
    """One that every kernel with both ops breaks. It has all the ops on paths between them."""
    ops, graph = splicer.mapping.workload.ops, splicer.graph
    between = graph.below([min(a, b)]) & graph.above([max(a, b)])
    if not between and b not in graph.linked(a):
        return "no chain of shared tensors links them"
    for op in (ops[at] for at in sorted(between)):
        if op.table is not None and graph.makers.get(op.table) in between:
            return f"{shown(op.name)} looks up {shown(op.table)}, which an earlier kernel must make"
    if len(between) > MAX_KERNEL_OPS:
        return (
            f"with the ops between them they are {len(between):,}, "
            f"and a kernel may have {MAX_KERNEL_OPS}"
        )
    return None


def _groups(splicer: "_Splicer", fewest: Ops) -> Iterator[Ops]:
    """`fewest` alone; with all else in their kernels; and with what leads to them, or from them."""
    graph = splicer.graph
    mates = {op for own in fewest for op in splicer.kernel_ops[splicer.kernel_of[own]]}
    choices = fewest, mates, mates & graph.above(fewest), mates & graph.below(fewest)
    yield from dict.fromkeys(tuple(sorted(graph.below(x) & graph.above(x))) for x in choices)


class _Unfitted(NamedTuple):
    """No tiling of some kernel fits. If it is the fused one, that would fit in `room_bytes`."""

    room_bytes: int | None


class _Splicer:
    """Changes a mapping so that given ops are one kernel, and searches the kernels that change."""

    def __init__(self, mapping: Mapping, objective: str, deadline: float) -> None:
        self.mapping, self._workload, self._objective = mapping, mapping.workload, objective
        self.graph, self._deadline = _OpGraph(mapping.workload), deadline
        ids = mapping.workload._op_ids
        self.kernel_ops = [tuple(sorted(ids[name] for name in x.ops)) for x in mapping.kernels]
        self.kernel_of = {op: at for at, ops in enumerate(self.kernel_ops) for op in ops}
        self._holds = [frozenset(kernel.hold) for kernel in mapping.kernels]
        self._touched, self._searched = cache(self._tensors_of), cache(self._search)

    def is_searchable(self, ops: Ops) -> bool:
        """The mapper's kernels have one last op, to which all the others lead."""
        return len(ops) <= _MOST_OPS and len(self._runs(ops)) == 1

    def attempts(self, fused: Ops) -> Iterator[Mapping | _Unfitted]:
        """One for each way to hold tensors around `fused`, which has every op between its ops."""
        self._time_left()
        homes = {self.kernel_of[op] for op in fused}
        first, end = min(homes), max(homes) + 1
        window = self._window(fused, first, end)
        kernels = [*self.kernel_ops[:first], *window, *self.kernel_ops[end:]]
        was_held = _NONE.union(*self._holds[max(first - 1, 0) : end])
        parted = self._parted(window)
        kept, with_parted = (
            [
                *self._holds[:first],
                *self._carried(window, held, first, end),
                *self._holds[end - 1 :],
            ]
            for held in (was_held | (parted - self._large(parted)), was_held | parted)
        )
        freed = self._freed(kernels, kept, kernels.index(fused))
        for holds in dict.fromkeys(map(tuple, (kept, with_parted, freed))):
            yield self._built(kernels, holds, fused)
            self._time_left()

    def _time_left(self) -> float | None:
        if (seconds := self._deadline - time.perf_counter()) <= 0:
            raise TimeoutError
        return seconds if seconds < math.inf else None

    def _window(self, fused: Ops, first: int, end: int) -> list[Ops]:
        """Those kernels' ops anew: what can run before `fused`, then it, and then the rest."""
        later = self.graph.below(fused)
        sides: tuple[list[Ops], list[Ops]] = [], []
        for ops in self.kernel_ops[first:end]:
            for is_later, side in enumerate(sides):
                part = tuple(op for op in ops if op not in fused and (op in later) == is_later)
                side += [ops] if part == ops else self._runs(part)
        return [*sides[0], fused, *sides[1]]

    def _runs(self, ops: Ops) -> list[Ops]:
        runs: list[list[int]] = [[]]
        for op in reversed(ops):
            readers = [self._workload.ops[x] for x in self.graph.after[op] if x in runs[-1]]
            is_table = any(x.table == self._workload.ops[op].output.tensor for x in readers)
            if not readers or is_table or len(runs[-1]) == _MOST_OPS:
                runs.append([])
            runs[-1].append(op)
        return [tuple(reversed(run)) for run in reversed(runs) if run]

    def _parted(self, window: Sequence[Ops]) -> Names:
        """The tensors that were made and read in one kernel, and now pass between two."""
        return frozenset(
            self._workload.ops[op].output.tensor
            for ops in window
            for op in ops
            for reader in self.graph.after[op]
            if reader not in ops and self.kernel_of[reader] == self.kernel_of[op]
        )

    def _carried(self, window: Sequence[Ops], held: Names, first: int, end: int) -> list[Names]:
        """What each kernel but the last holds: those of `held` that have come and are wanted."""
        come, holds = self._holds[first - 1] if first else _NONE, []
        for at, ops in enumerate(window[:-1]):
            come |= self._touched(ops)
            wanted = self._holds[end - 1].union(*map(self._touched, window[at + 1 :]))
            holds.append(held & come & wanted)
        return holds

    def _freed(self, kernels: Sequence[Ops], holds: Sequence[Names], fused: int) -> list[Names]:
        """With no large tensor held into kernel number `fused`, or out of it."""
        freed = list(holds)
        # A boundary has the number of the kernel before it; `beyond` leads to the one further out.
        for boundaries, beyond in (range(fused - 1, -1, -1), 0), (range(fused, len(holds)), 1):
            dropped = self._large(holds[boundaries[0]]) if boundaries else _NONE
            for at in boundaries:
                freed[at] -= dropped
                if at + beyond < len(kernels):
                    dropped -= self._touched(kernels[at + beyond])
        return freed

    def _built(
        self, kernels: Sequence[Ops], holds: Sequence[Names], fused: Ops
    ) -> Mapping | _Unfitted:
        mapping, residents = self.mapping, [_NONE, *holds[:-1]]
        needed = {part.tensor for x in self._workload.outputs for part in x.value.parts}
        needed.update(op.table for op in self._workload.ops if op.table)
        made = [{self._workload.ops[op].output.tensor for op in ops} for ops in kernels]
        for ops, own, resident, hold in zip(kernels, made, residents, holds, strict=True):
            needed |= (self._touched(ops) | hold) - own - resident
        built = {}
        places = zip(kernels, made, residents, holds, strict=True)
        # If the fused kernel does not fit, the others need no search.
        for ops, own, resident, hold in sorted(places, key=lambda place: place[0] != fused):
            wanted = frozenset(own & needed)
            found = self._unchanged(ops, resident, hold) or self._searched(
                ops, resident, hold, wanted
            )
            if isinstance(found, _Unfitted):
                return found if ops == fused else _Unfitted(None)
            built[ops] = found
        return Mapping._trusted(mapping.workload, mapping.chip, map(built.__getitem__, kernels))

    def _unchanged(self, ops: Ops, resident: Names, hold: Names) -> Kernel | None:
        """The mapping's own tree for `ops`, if it has one that is still legal."""
        at = self.kernel_of[ops[0]]
        kernel, held = self.mapping.kernels[at], resident | hold
        was_held = self._holds[at] | (self._holds[at - 1] if at else _NONE)
        if ops != self.kernel_ops[at] or held - was_held or (was_held - held) & self._touched(ops):
            return None
        return kernel if hold == self._holds[at] else Kernel(kernel.body, sorted(hold))

    def _search(self, ops: Ops, resident: Names, hold: Names, needed: Names) -> Kernel | _Unfitted:
        workload, chip = self._workload, self.mapping.chip
        room = chip.scratchpad_bytes - self._bytes((resident | hold) - self._touched(ops))
        tensors = [sorted(workload._tensor_ids[x] for x in own) for own in (resident, hold, needed)]
        task = native_workload(workload), chip, self._objective, ops, tensors, max(room, 0)
        found, least = search_kernel(*task, self._time_left())
        if found is None:
            return _Unfitted(least and least + self._bytes(resident | hold))
        return kernel_from_native(found, workload)

    def _tensors_of(self, ops: Ops) -> Names:
        return frozenset(touched(self._workload.ops[op] for op in ops))

    def _bytes(self, names: Iterable[str]) -> int:
        return sum(tensor_bytes(name, self._workload, self.mapping.chip) for name in names)

    def _large(self, names: Names) -> Names:
        small = _SMALL * self.mapping.chip.scratchpad_bytes
        return frozenset(name for name in names if self._bytes([name]) > small)


class _OpGraph:
    """A workload's ops by their numbers, each of which is above those of the ops that it reads."""

    def __init__(self, workload: Workload) -> None:
        self.makers = {op.output.tensor: at for at, op in enumerate(workload.ops)}
        self.readers: dict[str, list[int]] = {name: [] for name in workload.tensors}
        self._before: list[list[int]] = []
        for at, op in enumerate(workload.ops):
            read = sources(op)
            self._before.append([self.makers[name] for name in read if name in self.makers])
            for name in read:
                self.readers[name].append(at)
        self.after = [self.readers[op.output.tensor] for op in workload.ops]
        self._ops = workload.ops

    def below(self, ops: Iterable[int]) -> set[int]:
        """`ops`, and all that depend on them."""
        return _reached(ops, self.after.__getitem__)

    def above(self, ops: Iterable[int]) -> set[int]:
        """`ops`, and all that they depend on."""
        return _reached(ops, self._before.__getitem__)

    def linked(self, op: int) -> set[int]:
        """All that a chain of shared tensors leads to."""
        unseen = set(self.readers)

        def neighbours(at: int) -> list[int]:
            names = unseen.intersection(touched([self._ops[at]]))
            unseen.difference_update(names)
            return [*self._before[at], *(x for name in names for x in self.readers[name])]

        return _reached([op], neighbours)


def _reached(starts: Iterable[int], neighbours: Callable[[int], Iterable[int]]) -> set[int]:
    pending = list(starts)
    seen = set(pending)
    while pending:
        for other in neighbours(pending.pop()):
            if other not in seen:
                seen.add(other)
                pending.append(other)
    return seen
