"""A mapping's cost, from counting every instruction."""

import math
from collections import Counter
from typing import Any

from fuseplan._core.chip.cost import Cost, KernelCost
from fuseplan._core.chip.errors import MappingError
from fuseplan._core.chip.mapping import Mapping
from fuseplan.chip.reference._formula import kernel_times
from fuseplan.chip.reference._rules import checked_kernels
from fuseplan.chip.reference._tally import Tally, whole_bytes
from fuseplan.chip.reference._tree import Body
from fuseplan.chip.reference._unroll import Instruction, unrolled


def evaluate(mapping: Mapping) -> Cost:
    """As `fc.evaluate`. It refuses a kernel of more than `MAX_INSTRUCTIONS` instructions."""
    kernels = tuple(
        _kernel_cost(top, fitted(top, at, mapping)[1], mapping)
        for at, top in enumerate(checked_kernels(mapping))
    )
    totals: dict[str, Any] = {}
    for key in kernels[0]._figures():
        values = [getattr(kernel, key) for kernel in kernels]
        totals[key] = None if None in values else (max if "peak" in key else sum)(values)
    return Cost(**totals, kernels=kernels)


def fitted(top: Body, at: int, mapping: Mapping) -> tuple[list[Instruction], Tally]:
    """Unrolls kernel number `at`, which must fit the scratchpad."""
    instructions = unrolled(top)
    tally = Tally(instructions, mapping)
    if max(tally.moved_bits(), *tally.points.values()) >= 2**53:
        raise MappingError("too_large", "the limits are 2^53 bits moved and 2^53 points", at)
    peak, capacity = tally.peak_bytes(top), mapping.chip.scratchpad_bytes
    if peak > capacity:
        raise MappingError("out_of_memory", f"it needs {peak:,} bytes of {capacity:,}", at)
    return instructions, tally


def _kernel_cost(top: Body, tally: Tally, mapping: Mapping) -> KernelCost:
    chip = mapping.chip
    loaded: Counter[str] = Counter()
    stored: Counter[str] = Counter()
    for room in tally.loads:
        loaded[room.tensor.name] += sum(tally.loads[room])
        stored[room.tensor.name] += sum(tally.stores[room])
    lookups = 0
    for work, efforts in tally.efforts.items():
        if work.op.table is not None:
            loaded[work.op.table] += sum(effort.table_bits for effort in efforts)
            lookups += len(efforts)
    loads, stores = ({k: whole_bytes(n) for k, n in x.items() if n} for x in (loaded, stored))
    dram_bytes = sum(loads.values()) + sum(stores.values())

    energy = None
    if rates := chip.energy_pj:
        efforts = [effort for own in tally.efforts.values() for effort in own]
        picojoules = (
            rates["mac"] * sum(effort.matrix_macs for effort in efforts)
            + rates["vector_op"] * math.fsum(effort.vector_operations for effort in efforts)
            + rates["scratchpad_byte"] * (dram_bytes + sum(x.scratchpad_bits for x in efforts) / 8)
            + rates["dram_byte"] * dram_bytes
        )
        energy = picojoules / 1e6
    products = [work for work in top.works if work.op.kind == "contraction"]
    macs = sum(work.op.points for work in products)
    cycles, times = kernel_times(top, tally)
    return KernelCost(
        latency_us=cycles / chip.clock_hz * 1e6,
        dram_bytes=dram_bytes,
        energy_uj=energy,
        macs=macs,
        recomputed_macs=sum(tally.points[work] for work in products) - macs,
        skipped_macs=0,
        peak_scratchpad_bytes=tally.peak_bytes(top),
        latency_cycles=cycles,
        dma_cycles=times.busy["dma"],
        matrix_cycles=times.busy["matrix"],
        vector_cycles=times.busy["vector"],
        transfers=lookups + sum(len(tally.transfers(room)) for room in tally.loads),
        loaded=loads,
        stored=stores,
    )
