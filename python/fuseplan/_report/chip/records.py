"""The figures of an explanation. The public classes add what renders them."""

from collections import Counter, abc
from dataclasses import dataclass
from typing import Any

from fuseplan._core.chip.chip import Chip, bits_on, bytes_on
from fuseplan._core.chip.cost import Cost, KernelCost
from fuseplan._core.chip.mapping import Mapping
from fuseplan._core.chip.ops import Op
from fuseplan._core.chip.workload import Workload
from fuseplan._report.chip.activity import Activity
from fuseplan._report.chip.approximated import as_json

TRAFFIC_KINDS = ("weights", "cache", "activations")
LIMITS = (
    *("arrays", "vector", "dram", "transfer_overhead", "overhead", "waiting", "fill"),
    *("shared_bandwidth", "core_bandwidth", "wave_overhead"),
)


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
    `transfer_overhead` of moving them, or the `overhead` of starting the kernel. If even the
    busiest unit is mostly idle, it is `waiting` for the others, or for the arrays' `fill`. With
    cores, it may also be `shared_bandwidth`, `core_bandwidth` or `wave_overhead`."""
    array_macs_by_bits: abc.Mapping[int, int]
    """Its `array_macs`, by the wider operand's width, which sets the arrays' peak rate."""
    operations: float
    """MACs, each counted as one, and vector operations, without repeats and skipped ones."""
    traffic: abc.Mapping[str, int]
    """The DRAM bytes of `weights`, `cache` and `activations`."""
    burst_losses: abc.Mapping[str, int]
    """For each tensor that has any, the bytes that move only because bursts are whole."""
    placed_bytes: int | None
    """The scratchpad that its buffers' addresses cover. None if the mapping is `unplaced`."""
    placed_shared_bytes: int | None
    """The same for the shared buffer."""
    held_bytes: int
    """What is held from the kernel before, or for the next. It is part of the shared buffer's
    peak if there is one, and else of the scratchpad's."""
    same_as: int
    """The first kernel with this tree and cost, room aside, and these names but for numbers."""
    op_us: abc.Mapping[str, float]
    """Its latency, shared among its ops by how long each keeps the units busy."""
    op_traffic: abc.Mapping[str, abc.Mapping[str, float]]
    """Its `traffic`, shared among its ops."""
    _activity: Activity

    @property
    def end_us(self) -> float:
        return self.start_us + self.cost.latency_us

    @property
    def busy_cycles(self) -> dict[str, float]:
        """For how long each of the things that `binds` can name goes on, but for the two waits.

        A transfer counts once, under the slowest rate on its way.
        """
        return busy_cycles(self.cost, self.mapping.chip, self._activity)

    @property
    def cores_at_work(self) -> float:
        """The mean over the time of its computes. A core with half the longest tile counts half."""
        return self._activity.cores

    @property
    def passing_bytes(self) -> int:
        """What goes between DRAM and the cores by way of the shared buffer, with no home there."""
        cost, own = self.cost, self._activity
        homed = sum(own.from_shared.values()) + sum(own.to_shared.values())
        return cost.shared_bytes and cost.shared_bytes - cost.dram_bytes - homed

    @property
    def array_macs(self) -> int:
        """Those on the arrays, without recomputed and skipped ones."""
        return sum(self.array_macs_by_bits.values())

    @property
    def array_utilisation(self) -> float:
        """Its `array_macs` over what all cores' arrays could do in its latency, at their widths."""
        return least_array_cycles(self) / self.cost.latency_cycles if self.array_macs else 0.0

    def to_json(self) -> dict[str, Any]:
        keys = ("index", "name", "layer", "start_us", "binds", "array_macs", "array_utilisation")
        own = {key: getattr(self, key) for key in (*keys, "operations", "held_bytes", "same_as")}
        own |= {"ops": list(self.ops), "op_us": dict(self.op_us), "traffic": dict(self.traffic)}
        own |= {"burst_losses": dict(self.burst_losses), "placed_bytes": self.placed_bytes}
        more = "placed_shared_bytes", "busy_cycles", "cores_at_work", "passing_bytes"
        return own | {key: getattr(self, key) for key in more} | self.cost.to_json()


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
    unplaced: str | None
    """Why no addresses were found for its buffers, if none were."""
    scratchpad_traffic: int | None
    """The bytes that all the cores load and store. None if they are too many to count exactly."""

    @property
    def memories(self) -> dict[str, dict[str, int | None]]:
        """For each that the chip has, the `bytes` that transfers move in and out, `peak_bytes` and
        `capacity_bytes`. Room in the `scratchpad` and the `accumulators` is one core's."""
        chip, cost, own = self.mapping.chip, self.cost, self.cost.cores
        in_dram = max(self.mapping._native.bytes_in_dram(), default=0)
        figures = {
            "dram": (cost.dram_bytes, in_dram, chip.dram_capacity_bytes),
            "shared": (own.shared_bytes, own.peak_shared_bytes, chip.shared_bytes),
            "scratchpad": (
                self.scratchpad_traffic,
                cost.peak_scratchpad_bytes,
                chip.scratchpad_bytes,
            ),
            "accumulators": (None, own.peak_accumulator_bytes, chip.accumulator_bytes),
        }
        return {
            name: {"bytes": moved, "peak_bytes": peak, "capacity_bytes": capacity}
            for name, (moved, peak, capacity) in figures.items()
            if capacity or name == "dram"
        }

    @property
    def cores_at_work(self) -> float:
        """The mean of the kernels that compute, by their latency."""
        own = [(x.cores_at_work, x.cost.latency_us) for x in self.kernels if x.cores_at_work]
        total = sum(time for _, time in own)
        return total and sum(cores * time for cores, time in own) / total

    @property
    def array_utilisation(self) -> float:
        """The MACs on the arrays, without repeats, over all that they could do in the latency."""
        least = sum(map(least_array_cycles, self.kernels))
        return least and least / self.cost.latency_cycles

    @property
    def array_peaks(self) -> dict[int, float]:
        """The peak operations a second of all cores' arrays, at each width that they work in."""
        widths = sorted({bits for kernel in self.kernels for bits in kernel.array_macs_by_bits})
        return {bits: peak_operations(self.mapping.chip, bits) for bits in widths}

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
                counts[kind][bits_on(self.mapping.chip, tensor)] += tensor.size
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
        own = {key: getattr(self, key) for key in (*keys, "unplaced", "memories", "cores_at_work")}
        own |= {"array_peaks": {str(bits): rate for bits, rate in self.array_peaks.items()}}
        own |= as_json(self.mapping.workload)
        return self.cost._figures() | own | {"kernels": [x.to_json() for x in self.kernels]}


def _macs_in_cycle(chip: Chip, bits: int) -> float:
    speedups = {chip.float_bits: 1.0, **(chip.matrix_speedup or {})}
    width = min((x for x in speedups if x >= bits), default=max(speedups))
    return chip.cores * chip.arrays * chip.array[0] * chip.array[1] * speedups[width]


def peak_operations(chip: Chip, bits: int) -> float:
    """Those of all the arrays in a second. Datasheets count two for each MAC."""
    return 2 * _macs_in_cycle(chip, bits) * chip.clock_hz


def least_array_cycles(kernel: KernelRecord) -> float:
    """Those that its `array_macs` would take at the arrays' peak."""
    chip, macs = kernel.mapping.chip, kernel.array_macs_by_bits
    return sum((count / _macs_in_cycle(chip, bits) for bits, count in macs.items()), 0.0)


def busy_cycles(cost: KernelCost, chip: Chip, activity: Activity) -> dict[str, float]:
    return {
        "arrays": cost.matrix_cycles,
        "vector": cost.vector_cycles,
        **activity.limits["all"],
        "overhead": (1 + cost.cores.merges) * chip.kernel_overhead_cycles,
        "wave_overhead": cost.cores.waves * chip.wave_overhead_cycles,
    }


def overhead_cycles(cost: KernelCost, chip: Chip) -> float:
    """Those of the kernel, its merges and its waves, in which no unit works."""
    starts = 1 + cost.cores.merges
    return starts * chip.kernel_overhead_cycles + cost.cores.waves * chip.wave_overhead_cycles


def unit_cycles(cost: KernelCost) -> dict[str, float]:
    own = {"matrix": cost.matrix_cycles, "vector": cost.vector_cycles, "dma": cost.dma_cycles}
    return own | {"link": cost.cores.link_cycles}


def idle_cycles(cost: KernelCost, chip: Chip, activity: Activity) -> dict[str, float]:
    """Those of the busiest unit, as `waiting` and `fill`.

    What the other units' work cannot account for is spent waiting for the arrays' results.
    """
    work = cost.matrix_cycles + cost.vector_cycles + sum(activity.limits["all"].values())
    span = cost.latency_cycles - overhead_cycles(cost, chip)
    idle = span - (max(unit_cycles(cost).values()) if chip.units_overlap else work)
    fill = max(span - work, 0.0)
    return {"waiting": idle - fill, "fill": fill}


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
    return bytes_on(chip, workload.tensors[name])
