"""The figures of an explanation and of a verdict. The public classes add what renders them."""

from collections import abc
from dataclasses import dataclass
from typing import Any

from fuseplan._core.chip.chip import Chip
from fuseplan._core.chip.cost import Cost, KernelCost
from fuseplan._core.chip.mapping import Mapping
from fuseplan._core.chip.workload import Workload

TRAFFIC_KINDS = ("weights", "cache", "activations")
LIMITS = ("arrays", "vector", "dram", "overhead")

_KERNEL_KEYS = (
    "index",
    "name",
    "layer",
    "start_us",
    "binds",
    "array_macs",
    "array_utilisation",
    "operations",
    "held_bytes",
    "same_as",
)


@dataclass(frozen=True, slots=True, repr=False)
class KernelRecord:
    """The figures of an `ExplainedKernel`."""

    mapping: Mapping
    index: int
    ops: tuple[str, ...]
    name: str
    layer: str | None
    """Both are those of its main op: the largest contraction, or else the op with most work."""
    cost: KernelCost
    start_us: float
    binds: str
    """What takes longest: `arrays`, `vector`, `dram`, or the `overhead` of starting a kernel."""
    array_macs: int
    operations: float
    """MACs and vector operations, without repeats."""
    traffic: abc.Mapping[str, int]
    """The DRAM bytes of `weights`, `cache` and `activations`."""
    held_bytes: int
    """The part of the peak that is held from the kernel before, or for the next."""
    same_as: int
    """The first kernel with this tree and cost, room aside, and these names but for numbers."""

    @property
    def end_us(self) -> float:
        return self.start_us + self.cost.latency_us

    @property
    def array_utilisation(self) -> float:
        return _utilisation(self.array_macs, self.cost, self.mapping.chip)

    def to_json(self) -> dict[str, Any]:
        own = {key: getattr(self, key) for key in _KERNEL_KEYS}
        return own | {"ops": list(self.ops), "traffic": dict(self.traffic)} | self.cost.to_json()


@dataclass(frozen=True, slots=True, repr=False)
class MappingRecord:
    """The figures of an `Explanation`."""

    mapping: Mapping
    objective: str
    """By which the page judges fusions."""
    cost: Cost
    lower_bound_us: float
    kernels: tuple[KernelRecord, ...]
    tensor_kinds: abc.Mapping[str, str]
    """Each tensor's key in `traffic`. What is computed from weights alone is a weight."""

    @property
    def array_utilisation(self) -> float:
        """The MACs on the arrays, without repeats, over all that they could do in the latency."""
        return _utilisation(sum(x.array_macs for x in self.kernels), self.cost, self.mapping.chip)

    @property
    def traffic(self) -> dict[str, int]:
        """The DRAM bytes of `weights`, `cache` and `activations`."""
        return {kind: sum(x.traffic[kind] for x in self.kernels) for kind in TRAFFIC_KINDS}

    @property
    def bound_us(self) -> dict[str, float]:
        """The latency of the kernels, by what binds them."""
        times = dict.fromkeys(LIMITS, 0.0)
        for kernel in self.kernels:
            times[kernel.binds] += kernel.cost.latency_us
        return times

    @property
    def binds(self) -> str:
        """What binds for the most time."""
        times = self.bound_us
        return max(times, key=times.__getitem__)

    def to_json(self) -> dict[str, Any]:
        """Every figure, as dicts and lists."""
        keys = ("lower_bound_us", "array_utilisation", "binds", "bound_us", "traffic")
        kernels = [kernel.to_json() for kernel in self.kernels]
        return self.cost._figures() | {k: getattr(self, k) for k in keys} | {"kernels": kernels}


@dataclass(frozen=True, slots=True, repr=False)
class FusionRecord:
    """The figures of a `FusionVerdict`."""

    reason: str
    """`already_fused`, `forbidden`, `not_searched`, `no_room`, `worse`, `no_gain` or `better`."""
    ops: tuple[str, str]
    kernels: tuple[int, int]
    objective: str
    current: Cost
    detail: str | None = None
    """Why it is `forbidden` or `not_searched`."""
    fused_ops: tuple[str, ...] = ()
    """The ops of the kernel that was searched."""
    room_bytes: int | None = None
    """For `no_room`, a scratchpad in which that kernel would fit, if one is known."""
    mapping: Mapping | None = None
    cost: Cost | None = None
    """Both are of the best whole mapping found with the two ops in one kernel."""

    def to_json(self) -> dict[str, Any]:
        """Everything but the mapping and the costs of single kernels."""
        return {
            **{key: getattr(self, key) for key in ("reason", "objective", "detail", "room_bytes")},
            **{key: list(getattr(self, key)) for key in ("ops", "kernels", "fused_ops")},
            "current": self.current._figures(),
            "cost": self.cost and self.cost._figures(),
        }


def array_cells(chip: Chip) -> int:
    return chip.arrays * chip.array[0] * chip.array[1]


def busy_cycles(cost: Cost | KernelCost) -> dict[str, float]:
    return {"arrays": cost.matrix_cycles, "vector": cost.vector_cycles, "dram": cost.dma_cycles}


def tensor_bytes(name: str, workload: Workload, chip: Chip) -> int:
    tensor = workload.tensors[name]
    return -(-tensor.size * (tensor.bits or chip.float_bits) // 8)


def _utilisation(macs: int, cost: Cost | KernelCost, chip: Chip) -> float:
    return macs / (array_cells(chip) * cost.latency_cycles) if macs else 0.0
