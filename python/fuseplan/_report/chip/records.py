"""The figures of an explanation. The public classes add what renders them."""

from collections import Counter, abc
from dataclasses import dataclass
from typing import Any

from fuseplan._core.chip.chip import Chip
from fuseplan._core.chip.cost import Cost, KernelCost
from fuseplan._core.chip.mapping import Mapping
from fuseplan._core.chip.ops import Op
from fuseplan._core.chip.workload import Workload
from fuseplan._report.chip.approximated import as_json

TRAFFIC_KINDS = ("weights", "cache", "activations")
LIMITS = ("arrays", "vector", "dram", "transfer_overhead", "overhead")


@dataclass(frozen=True, slots=True, repr=False)
class KernelRecord:
    """The figures of an `ExplainedKernel`."""

    mapping: Mapping
    index: int
    ops: tuple[str, ...]
    name: str
    layer: str | None
    """Both are those of the slowest op in the layer that takes most of its time."""
    cost: KernelCost
    start_us: float
    binds: str
    """What takes longest: `arrays`, `vector`, the bytes that pass through `dram`, the
    `transfer_overhead` of moving them, or the `overhead` of starting the kernel."""
    array_macs: int
    operations: float
    """MACs, each counted as one, and vector operations, without repeats."""
    traffic: abc.Mapping[str, int]
    """The DRAM bytes of `weights`, `cache` and `activations`."""
    held_bytes: int
    """The part of the peak that is held from the kernel before, or for the next."""
    same_as: int
    """The first kernel with this tree and cost, room aside, and these names but for numbers."""
    op_us: abc.Mapping[str, float]
    """Its latency, shared among its ops by how long each keeps the units busy."""
    op_traffic: abc.Mapping[str, abc.Mapping[str, float]]
    """Its `traffic`, shared among its ops."""

    @property
    def end_us(self) -> float:
        return self.start_us + self.cost.latency_us

    @property
    def array_utilisation(self) -> float:
        """Its `array_macs` over all that the arrays could do in its latency."""
        return _utilisation(self.array_macs, self.cost, self.mapping.chip)

    def to_json(self) -> dict[str, Any]:
        keys = ("index", "name", "layer", "start_us", "binds", "array_macs", "array_utilisation")
        own = {key: getattr(self, key) for key in (*keys, "operations", "held_bytes", "same_as")}
        own |= {"ops": list(self.ops), "op_us": dict(self.op_us), "traffic": dict(self.traffic)}
        return own | self.cost.to_json()


@dataclass(frozen=True, slots=True, repr=False)
class MappingRecord:
    """The figures of an `Explanation`."""

    mapping: Mapping
    objective: str
    """By which the page judges fusions."""
    cost: Cost
    lower_bound_us: float
    """No legal mapping of this workload on this chip is faster."""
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
    def bits(self) -> dict[str, list[int]]:
        """The widths of `weights`, `cache` and `activations`, the commonest first.

        One that under 1% of the kind's elements have, such as that of token ids, is left out.
        """
        counts = {kind: Counter[int]() for kind in TRAFFIC_KINDS}
        for name, tensor in self.mapping.workload.tensors.items():
            kind = self.tensor_kinds[name]
            # Weights count as they are stored, and not as they are once unpacked.
            if kind != "weights" or tensor.kind != "activation":
                counts[kind][tensor.bits or self.mapping.chip.float_bits] += tensor.size
        return {
            kind: [bits for bits, size in own.most_common() if 100 * size > own.total()]
            for kind, own in counts.items()
        }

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
        keys = ("lower_bound_us", "array_utilisation", "binds", "bound_us", "traffic", "bits")
        own = {key: getattr(self, key) for key in keys} | as_json(self.mapping.workload)
        return self.cost._figures() | own | {"kernels": [x.to_json() for x in self.kernels]}


def array_cells(chip: Chip) -> int:
    return chip.arrays * chip.array[0] * chip.array[1]


def peak_operations(chip: Chip) -> float:
    """Those of the arrays in a second. Datasheets count two for each MAC."""
    return 2 * array_cells(chip) * chip.clock_hz


def busy_cycles(cost: KernelCost, chip: Chip) -> dict[str, float]:
    """By `LIMITS`. The DMA engine's time is that of `dram` and of `transfer_overhead`."""
    waits = cost.transfers * chip.transfer_overhead_cycles
    units = cost.matrix_cycles, cost.vector_cycles, cost.dma_cycles - waits
    return dict(zip(LIMITS, (*units, waits, chip.kernel_overhead_cycles), strict=True))


def sources(op: Op) -> list[str]:
    """The tensors that it reads, a lookup's table last."""
    read = [part.tensor for operand in op.operands for part in operand.parts]
    return read if op.table is None else [*read, op.table]


def op_named(workload: Workload, name: str) -> Op:
    return workload.ops[workload._op_ids[name]]


def touched(ops: abc.Iterable[Op]) -> list[str]:
    """Each tensor once, in the order in which they are first touched."""
    return list(dict.fromkeys(name for op in ops for name in (*sources(op), op.output.tensor)))


def tensor_bytes(name: str, workload: Workload, chip: Chip) -> int:
    tensor = workload.tensors[name]
    return -(-tensor.size * (tensor.bits or chip.float_bits) // 8)


def _utilisation(macs: int, cost: Cost | KernelCost, chip: Chip) -> float:
    return macs / (array_cells(chip) * cost.latency_cycles) if macs else 0.0
