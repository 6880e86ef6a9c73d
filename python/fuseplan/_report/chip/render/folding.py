"""Equal kernels and equal layers as one row each, and long runs of kernels as fewer stretches."""

import re
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import NamedTuple

from fuseplan._core.wording import shown
from fuseplan._report.chip.figures import NUMBER
from fuseplan._report.chip.records import KernelRecord

# A path as far as its first numbered module: "layers.3" of "layers.3.mlp.up_proj".
_BLOCK = re.compile(r".*?[./][0-9]+(?=[./]|$)")

Kernels = Sequence[KernelRecord]


class Fold(NamedTuple):
    """Runs of kernels that are all alike. `name` has `*` for the numbers in which they differ."""

    name: str
    runs: Sequence[Kernels]

    @property
    def first(self) -> KernelRecord:
        return self.runs[0][0]

    @property
    def total_us(self) -> float:
        return len(self.runs) * latency_us(self.runs[0])

    @property
    def label(self) -> str:
        return f"{shown(self.name, 44)}{self._times}"

    @property
    def short_label(self) -> str:
        """Without the layer, where the rest still has a module in it."""
        inner = self.name.rpartition("*.")[2]
        return f"{shown(inner if '.' in inner else self.name, 30)}{self._times}"

    @property
    def _times(self) -> str:
        return f" x{len(self.runs):,}" if len(self.runs) > 1 else ""


def latency_us(kernels: Kernels) -> float:
    return sum(kernel.cost.latency_us for kernel in kernels)


def kernel_folds(kernels: Kernels) -> list[Fold]:
    alike: dict[int, list[Kernels]] = {}
    for kernel in kernels:
        alike.setdefault(kernel.same_as, []).append([kernel])
    return [Fold(_starred(run[0].name for run in runs), runs) for runs in alike.values()]


def layer_folds(kernels: Kernels) -> list[Fold]:
    """A layer is the kernels whose main ops lie in one numbered module, or else in one module."""
    layers: dict[str, list[KernelRecord]] = {}
    for kernel in kernels:
        block = _BLOCK.match(kernel.layer or "")
        layers.setdefault(block[0] if block else kernel.layer or "(none)", []).append(kernel)
    alike: dict[tuple[object, ...], list[str]] = {}
    for name, own in layers.items():
        alike.setdefault((*NUMBER.split(name)[::2], *(x.same_as for x in own)), []).append(name)
    return [Fold(_starred(names), [layers[name] for name in names]) for names in alike.values()]


def stretches(kernels: Kernels, most: int) -> list[Kernels]:
    """Each kernel alone if there are no more than `most`; else runs of about equal time."""
    start, length = kernels[0].start_us, latency_us(kernels)
    if len(kernels) <= most:
        return [[kernel] for kernel in kernels]

    def slots(kernel: KernelRecord) -> tuple[int, ...]:
        # A kernel that crosses into another slot stands alone, so each slot gives up to two runs.
        return tuple(
            int((time - start) / length * (most // 2 - 1))
            for time in (kernel.start_us, kernel.end_us)
        )

    return [list(run) for _, run in groupby(kernels, slots)]


def _starred(names: Iterable[str]) -> str:
    pieces = zip(*map(NUMBER.split, names), strict=True)
    return "".join(own[0] if len(set(own)) == 1 else "*" for own in pieces)
