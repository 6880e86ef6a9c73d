"""Equal kernels, and equal layers, as one row each."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from fuseplan._core.wording import shown
from fuseplan._report.chip.figures import NUMBER
from fuseplan._report.chip.records import KernelRecord, op_named

# A path as far as its first numbered module: "layers.3" of "layers.3.mlp.up_proj".
_LAYER = re.compile(r".*?[./][0-9]+(?=[./]|$)")

Kernels = Sequence[KernelRecord]


class Fold(NamedTuple):
    """Kernels that are all alike."""

    kernels: Kernels

    @property
    def name(self) -> str:
        return starred(kernel.name for kernel in self.kernels)

    @property
    def first(self) -> KernelRecord:
        return self.kernels[0]

    @property
    def total_us(self) -> float:
        return len(self.kernels) * self.first.cost.latency_us

    def label(self, name: str) -> str:
        return f"{name} x{len(self.kernels):,}" if len(self.kernels) > 1 else name


class Part(NamedTuple):
    """Layers or modules with the same work, and each of their ops with its kernel."""

    names: list[str]
    ops: list[tuple[KernelRecord, str]]

    @property
    def total_us(self) -> float:
        return sum(kernel.op_us[op] for kernel, op in self.ops)

    def traffic(self, kind: str) -> float:
        return sum(kernel.op_traffic[op][kind] for kernel, op in self.ops)


def kernel_folds(kernels: Kernels) -> list[Fold]:
    alike: dict[int, list[KernelRecord]] = {}
    for kernel in kernels:
        alike.setdefault(kernel.same_as, []).append(kernel)
    return list(map(Fold, alike.values()))


def module_of(layer: str | None) -> str:
    return layer or "(none)"


def layer_of(layer: str | None) -> str:
    """Up to its first numbered module, or else the whole."""
    return found[0] if layer and (found := _LAYER.match(layer)) else module_of(layer)


def parts(kernels: Kernels, part_of: Callable[[str | None], str]) -> list[Part]:
    """Each op counts in its own part, whichever kernel it is fused into."""
    members: dict[str, list[tuple[KernelRecord, str]]] = {}
    workload = kernels[0].mapping.workload
    for kernel in kernels:
        for op in kernel.ops:
            members.setdefault(part_of(op_named(workload, op).layer), []).append((kernel, op))
    alike: dict[tuple[object, ...], Part] = {}
    for name, own in members.items():
        ops = [op_named(workload, op) for _, op in own]
        # A first layer often has some small ops more, such as those that make a mask.
        main = [op for op in ops if op.kind == "contraction"] or ops
        work = sorted([tuple(op.ranks.values()) for op in main])
        part = alike.setdefault((*NUMBER.split(name)[::2], *work), Part([], []))
        part.names.append(name)
        part.ops.extend(own)
    return list(alike.values())


def repeated_layer(kernels: Kernels) -> tuple[str, int, Kernels]:
    """The equal layers of several kernels that take longest: their name, count and first one."""
    layers: dict[str, list[KernelRecord]] = {}
    for kernel in kernels:
        layers.setdefault(layer_of(kernel.layer), []).append(kernel)
    alike: dict[tuple[int, ...], list[str]] = {}
    for name, own in layers.items():
        alike.setdefault(tuple(kernel.same_as for kernel in own), []).append(name)
    repeated = (names for own, names in alike.items() if len(own) > 1 and len(names) > 1)
    names = max(repeated, key=lambda x: len(x) * latency_us(layers[x[0]]), default=None)
    return (shown(names[0]), len(names), layers[names[0]]) if names else ("", 0, ())


def latency_us(kernels: Kernels) -> float:
    return sum(kernel.cost.latency_us for kernel in kernels)


def starred(names: Iterable[str]) -> str:
    """One name for all, with `*` for the numbers in which they differ."""
    pieces = zip(*map(NUMBER.split, names), strict=True)
    return "".join(own[0] if len(set(own)) == 1 else "*" for own in pieces)
