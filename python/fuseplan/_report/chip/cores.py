"""What a report says of cores and of a shared buffer. For a chip without them, it is nothing."""

from collections.abc import Iterator, Sequence

from fuseplan._core.chip.chip import Chip
from fuseplan._core.chip.cost import CoreCost
from fuseplan._core.wording import counted, percent
from fuseplan._report import blocks as b
from fuseplan._report.chip.records import KernelRecord, MappingRecord
from fuseplan._report.chip.wording import NOTABLE, amount, cores_of, peak_figure, room


def headlines(e: MappingRecord) -> Iterator[b.Figure]:
    chip, own = e.mapping.chip, e.cost.cores
    if chip.shared_bytes:
        passing = sum(kernel.passing_bytes for kernel in e.kernels)
        remark = f"{percent(2 * passing, own.shared_bytes)} only passes through" * bool(passing)
        yield b.Figure("Shared traffic", amount(own.shared_bytes), remark)
        placed = (kernel.placed_shared_bytes for kernel in e.kernels)
        yield peak_figure("Peak shared", own.peak_shared_bytes, chip.shared_bytes, placed)
    if chip.cores > 1:
        remarks = [counted(own.waves, "wave")] * bool(own.waves)
        if empty := _empty_places(own, chip):
            remarks.append(f"ragged ones leave {empty} of their places empty")
        if alone := sum(x.cost.latency_us for x in e.kernels if not x.cost.cores.waves):
            remarks.append(f"{percent(alone, e.cost.latency_us)} of the time has no spatial loop")
        yield b.Figure("Cores at work", cores_of(e.cores_at_work, chip), "; ".join(remarks))


def memory_table(e: MappingRecord) -> b.Table:
    chip, memories = e.mapping.chip, e.memories
    each = " each" * (chip.cores > 1)
    rows = [
        {
            "memory": name.replace("dram", "DRAM").replace("shared", "shared buffer"),
            "traffic": None if own["bytes"] is None else amount(own["bytes"]),
            "peak": room(own["peak_bytes"] or 0),
            "capacity": own["capacity_bytes"]
            and room(own["capacity_bytes"]) + each * (name not in ("dram", "shared")),
        }
        for name, own in memories.items()
    ]
    return b.Table(
        rows if chip.cores > 1 or len(rows) > 2 or chip.dram_capacity_bytes else [], ["memory"]
    )


def columns(kernels: Sequence[KernelRecord]) -> dict[str, object]:
    """For the row of some equal kernels."""
    first, row = kernels[0], dict[str, object]()
    if first.mapping.chip.shared_bytes:
        peak = max(kernel.cost.cores.peak_shared_bytes for kernel in kernels)
        row |= {
            "shared": amount(first.cost.shared_bytes),
            "shared room": room(peak) if peak else None,
        }
    if first.mapping.chip.cores > 1:
        row |= {
            "cores": f"{cores:,g}" if (cores := round(first.cores_at_work, 1)) else None,
            "waves": first.cost.cores.waves or None,
        }
    return row


def findings(kernel: KernelRecord) -> Iterator[str]:
    chip, own = kernel.mapping.chip, kernel.cost.cores
    if chip.shared_bytes:
        held = f", of which {room(kernel.held_bytes)} is held" * bool(kernel.held_bytes)
        yield (
            f"In the shared buffer it moves {amount(own.shared_bytes)}, and takes "
            f"{room(own.peak_shared_bytes) if own.peak_shared_bytes else 'no room'}{held}."
        )
        if (placed := kernel.placed_shared_bytes or 0) > (1 + NOTABLE) * own.peak_shared_bytes:
            yield f"At fixed addresses, its shared buffers cover {room(placed)}."
    if own.peak_accumulator_bytes:
        yield f"Its sums in flight take {room(own.peak_accumulator_bytes)} of accumulators."
    if own.merges:
        yield f"It cuts a sum across cores, which takes {counted(own.merges, 'merge')}."
    if chip.cores == 1:
        return
    if not own.waves:
        yield f"It has no spatial loop, so it leaves {counted(chip.cores - 1, 'core')} idle."
        return
    empty = _empty_places(own, chip)
    yield (
        f"It deals {counted(own.tiles, 'tile')} to {chip.cores:,} cores in "
        f"{counted(own.waves, 'wave')}{empty and f', which leaves {empty} of their places empty'}."
    )
    if kernel.cores_at_work:
        is_uneven = kernel.cores_at_work < (1 - NOTABLE) * own.tiles / own.waves
        why = ", as tiles are unequal or some work is outside the waves" * is_uneven
        yield f"While it computes, {cores_of(kernel.cores_at_work, chip)} cores are at work{why}."


def _empty_places(own: CoreCost, chip: Chip) -> str:
    places = own.waves * chip.cores
    return percent(places - own.tiles, places) if places > own.tiles else ""
