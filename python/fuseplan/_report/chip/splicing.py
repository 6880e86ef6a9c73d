"""Changes a mapping so that given ops are one kernel, and searches the kernels that change."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from fuseplan._core.chip.mapping import Mapping
from fuseplan._core.chip.native import kernel_from_native, native_workload
from fuseplan._core.chip.nodes import Kernel
from fuseplan._native import search_kernel
from fuseplan._report.chip.records import tensor_bytes
from fuseplan._report.chip.wiring import OpGraph, touched

MOST_SEARCHED_OPS = 16
# A held tensor of up to this share of the scratchpad is not worth giving up.
_SMALL = 1 / 64

Ops = tuple[int, ...]
Names = frozenset[str]
_NONE: Names = frozenset()


class Unfitted(NamedTuple):
    """No tiling of some kernel fits. If it is the fused one, that would fit in `room_bytes`."""

    room_bytes: int | None


class Splicer:
    def __init__(self, mapping: Mapping, objective: str) -> None:
        self.mapping, self._workload, self._objective = mapping, mapping.workload, objective
        self.graph = OpGraph(mapping.workload)
        ids = mapping.workload._op_ids
        self.kernel_ops = [tuple(sorted(ids[name] for name in x.ops)) for x in mapping.kernels]
        self.kernel_of = {op: at for at, ops in enumerate(self.kernel_ops) for op in ops}
        self._holds = [frozenset(kernel.hold) for kernel in mapping.kernels]
        self._touched, self._searched = cache(self._tensors_of), cache(self._search)

    def is_searchable(self, ops: Ops) -> bool:
        """The mapper's kernels have one last op, to which all the others lead."""
        return len(ops) <= MOST_SEARCHED_OPS and len(self._runs(ops)) == 1

    def attempts(self, fused: Ops) -> Iterator[Mapping | Unfitted]:
        """One for each way to hold tensors around `fused`, which has every op between its ops."""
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
            if not readers or is_table or len(runs[-1]) == MOST_SEARCHED_OPS:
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
    ) -> Mapping | Unfitted:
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
            if isinstance(found, Unfitted):
                return found if ops == fused else Unfitted(None)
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

    def _search(self, ops: Ops, resident: Names, hold: Names, needed: Names) -> Kernel | Unfitted:
        workload, chip = self._workload, self.mapping.chip
        room = chip.scratchpad_bytes - self._bytes((resident | hold) - self._touched(ops))
        tensors = [sorted(workload._tensor_ids[x] for x in own) for own in (resident, hold, needed)]
        native = native_workload(workload)
        found, least = search_kernel(native, chip, self._objective, ops, tensors, max(room, 0))
        if found is None:
            return Unfitted(least and least + self._bytes(resident | hold))
        return kernel_from_native(found, workload)

    def _tensors_of(self, ops: Ops) -> Names:
        return frozenset(touched(self._workload.ops[op] for op in ops))

    def _bytes(self, names: Iterable[str]) -> int:
        return sum(tensor_bytes(name, self._workload, self.mapping.chip) for name in names)

    def _large(self, names: Names) -> Names:
        small = _SMALL * self.mapping.chip.scratchpad_bytes
        return frozenset(name for name in names if self._bytes([name]) > small)
