"""Figures with their units, and what a report says of a kernel."""

import math
from collections.abc import Sequence

from fuseplan._core.wording import counted, percent
from fuseplan._report.chip.records import KernelRecord, array_cells, busy_cycles
from fuseplan._report.text import duration

LIMIT_NAMES = {
    "arrays": "arrays",
    "vector": "vector unit",
    "dram": "DRAM",
    "transfer_overhead": "transfer overhead",
    "overhead": "kernel overhead",
}


def amount(value: float, unit: str = "B") -> str:
    """`4.72 MB`, in powers of 1,000."""
    return _scaled(value, 1000, ("", *"kMGTPE"), unit)


def room(size: float) -> str:
    """`1.5 MiB`, since scratchpads come in powers of two."""
    return _scaled(size, 1024, ("", "Ki", "Mi", "Gi", "Ti"), "B")


def joules(energy_uj: float) -> str:
    return _scaled(energy_uj * 1e6, 1000, ("p", "n", "µ", "m", "", "k"), "J")


def _scaled(value: float, base: int, prefixes: Sequence[str], unit: str) -> str:
    # What would round to four digits takes the next prefix.
    steps = math.ceil(math.log(value / 999.5, base)) if value > 999.5 else 0
    steps = min(steps, len(prefixes) - 1)
    return f"{value / base**steps:.3g} {prefixes[steps]}{unit}"


def what_binds(kernel: KernelRecord) -> str:
    cost, busy = kernel.cost, busy_cycles(kernel.cost, kernel.mapping.chip).items()
    shares = (f"{LIMIT_NAMES[x]} {percent(n, cost.latency_cycles)}" for x, n in busy if n)
    bound = f"{duration(cost.latency_us)}, bound by {LIMIT_NAMES[kernel.binds]}"
    return f"{bound}. Busy: {', '.join(shares) or 'nothing'}."


def findings(kernel: KernelRecord) -> list[str]:
    cost, chip, lines = kernel.cost, kernel.mapping.chip, [what_binds(kernel)]
    if kernel.array_macs:
        useful = percent(kernel.array_macs, array_cells(chip) * cost.matrix_cycles)
        lines.append(f"While the arrays are busy, {useful} of their cells do useful work.")
    if cost.recomputed_macs:
        lines.append(f"Recomputing adds {percent(cost.recomputed_macs, cost.macs)} to the MACs.")
    held = f", of which {room(kernel.held_bytes)} is held" if kernel.held_bytes else ""
    lines.append(
        f"It moves {amount(cost.dram_bytes)} in {counted(cost.transfers, 'transfer')}, and takes "
        f"{room(cost.peak_scratchpad_bytes)} of room{held}."
    )
    return lines
