"""The figures, sentences and tables that the text and the page share."""

from collections import Counter
from collections.abc import Sequence

from fuseplan._core.chip.cost import Cost, KernelCost
from fuseplan._core.wording import by, counted, listed, percent, shown
from fuseplan._report.chip.records import (
    TRAFFIC_KINDS,
    KernelRecord,
    MappingRecord,
    array_cells,
    busy_cycles,
    tensor_bytes,
)
from fuseplan._report.chip.render.folding import Fold, Kernels, latency_us, layer_folds
from fuseplan._report.chip.render.nest import kernel_names, resident_in, short_names
from fuseplan._report.chip.render.units import LIMIT_NAMES, amount, joules, micros, room
from fuseplan._report.chip.wiring import op_named
from fuseplan._report.tables import Table, largest, left_out
from fuseplan._report.text import id_list, number

_KERNEL_HEADERS = (
    "#",
    "kernel",
    "fused with",
    "count",
    "µs each",
    "share",
    "bound by",
    "array use",
)


def headlines(e: MappingRecord) -> list[tuple[str, str, str]]:
    """Each a name, a value and a remark."""
    cost, chip = e.cost, e.mapping.chip
    ratio = (
        f"the latency is {cost.latency_us / e.lower_bound_us:,.2f} times that"
        if e.lower_bound_us
        else ""
    )
    times = sorted(e.bound_us.items(), key=lambda item: -item[1])
    shares = [f"{LIMIT_NAMES[x]} {percent(time, cost.latency_us)}" for x, time in times if time]
    work = amount(cost.macs, "MAC")
    if on_lanes := cost.macs - sum(kernel.array_macs for kernel in e.kernels):
        work += f", {percent(on_lanes, cost.macs)} on the vector unit"
    if cost.recomputed_macs:
        work += f", {percent(cost.recomputed_macs, cost.macs)} recomputed"
    kinds = (f"{kind} {percent(n, cost.dram_bytes)}" for kind, n in e.traffic.items() if n)
    peak = cost.peak_scratchpad_bytes
    figures = [
        ("Latency", micros(cost.latency_us), f"in {counted(len(e.kernels), 'kernel')}"),
        ("Lower bound", micros(e.lower_bound_us), ratio),
        ("Array utilisation", percent(e.array_utilisation, 1), work),
        ("Bound by", LIMIT_NAMES[e.binds], f"{', '.join(shares)} of the time"),
        ("DRAM traffic", amount(cost.dram_bytes), ", ".join(kinds)),
        ("Peak scratchpad", room(peak), f"of {room(chip.scratchpad_bytes)}"),
    ]
    if cost.energy_uj is not None and chip.energy_pj:
        dram = percent(chip.energy_pj["dram_byte"] * cost.dram_bytes / 1e6, cost.energy_uj)
        figures.append(("Energy", joules(cost.energy_uj), f"DRAM takes {dram}"))
    return figures


def setting(e: MappingRecord) -> str:
    workload, chip = e.mapping.workload, e.mapping.chip
    dims = ", ".join(f"{shown(k, 30)}={n:,}" for k, n in list(workload.dims.items())[:8])
    return (
        f"{counted(len(workload.ops), 'op')}{dims and f' at {dims}'} on {shown(chip.name)}: "
        f"{counted(chip.arrays, 'array')} of {by(chip.array)} and "
        f"{counted(chip.vector_lanes, 'lane')} at {amount(chip.clock_hz, 'Hz')}, "
        f"{room(chip.scratchpad_bytes)} of scratchpad, {amount(chip.dram_bytes_per_second, 'B/s')}."
    )


def busy_shares(cost: Cost | KernelCost) -> str:
    busy = busy_cycles(cost).items()
    return ", ".join(f"{LIMIT_NAMES[x]} {percent(n, cost.latency_cycles)}" for x, n in busy)


def findings(kernel: KernelRecord) -> list[str]:
    cost, chip = kernel.cost, kernel.mapping.chip
    lines = [
        f"{micros(cost.latency_us)}, bound by {LIMIT_NAMES[kernel.binds]}. "
        f"Busy: {busy_shares(cost)}."
    ]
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


def longest(folds: Sequence[Fold], most: int) -> list[Fold]:
    return largest(folds, lambda fold: fold.total_us, most)


def places(fold: Fold) -> str:
    indices = id_list([run[0].index for run in fold.runs]).replace(",", ", ")
    return f"Kernel{'s' * (len(fold.runs) > 1)} {indices}"


def kernel_table(e: MappingRecord, folds: Sequence[Fold], rows: int) -> Table:
    """`rows` is how many there would be if none were left out."""
    kinds = [kind for kind, size in e.traffic.items() if size]
    cells = [
        [
            str(fold.first.index),
            shown(fold.name, 44),
            _fused_with(fold.first),
            *_times(e, fold),
            LIMIT_NAMES[fold.first.binds],
            percent(fold.first.array_utilisation, 1) if fold.first.array_macs else "-",
            *_traffic(fold.runs[0], kinds),
            room(max(run[0].cost.peak_scratchpad_bytes for run in fold.runs)),
        ]
        for fold in folds
    ]
    note = left_out(len(folds), rows, "longest", "distinct kernels")
    return Table(
        [*_KERNEL_HEADERS, *kinds, "room"], cells, ("kernel", "fused with", "bound by"), note
    )


def layer_table(e: MappingRecord, most: int) -> Table:
    """It has no rows unless some layer has several kernels, and so says more than they do."""
    kinds, folds = [kind for kind, size in e.traffic.items() if size], layer_folds(e.kernels)
    chosen = longest(folds, most)
    if not any(len(fold.runs[0]) > 1 and fold.first.layer for fold in folds):
        chosen = []
    rows = [
        [shown(x.name, 44), f"{len(x.runs[0]):,}", *_times(e, x), *_traffic(x.runs[0], kinds)]
        for x in chosen
    ]
    headers = ["layer", "kernels", "count", "µs each", "share", *kinds]
    note = left_out(len(chosen), len(folds), "longest", "distinct layers")
    return Table(headers, rows, ("layer",), note)


def traffic_table(e: MappingRecord) -> Table:
    loaded, stored, sizes = Counter[str](), Counter[str](), Counter[str]()
    for kernel in e.kernels:
        for total, own in (loaded, kernel.cost.loaded), (stored, kernel.cost.stored):
            for name, size in own.items():
                total[e.tensor_kinds[name]] += size
    for name in e.cost.traffic:
        sizes[e.tensor_kinds[name]] += tensor_bytes(name, e.mapping.workload, e.mapping.chip)
    rows = [
        [
            kind,
            *(_bytes(total[kind]) for total in (loaded, stored)),
            percent(loaded[kind] + stored[kind], e.cost.dram_bytes),
            _bytes(sizes[kind]),
        ]
        for kind in TRAFFIC_KINDS
        if sizes[kind]
    ]
    return Table(["traffic", "loaded", "stored", "share", "tensors' size"], rows, ("traffic",), "")


def tensor_table(e: MappingRecord, kernel: KernelRecord, most: int) -> Table:
    """Each name in the kernel's loop nest."""
    workload, cost, names = e.mapping.workload, kernel.cost, kernel_names(kernel)
    held = {*resident_in(kernel), *e.mapping.kernels[kernel.index].hold}
    chosen = largest(list(names), lambda x: cost.loaded.get(x, 0) + cost.stored.get(x, 0), most)
    rows = [
        [
            names[name],
            shown(name),
            e.tensor_kinds[name].removesuffix("s") + ", held" * (name in held),
            by(workload.tensors[name].shape),
            _bytes(tensor_bytes(name, workload, e.mapping.chip)),
            *(_bytes(own.get(name, 0)) for own in (cost.loaded, cost.stored)),
        ]
        for name in chosen
    ]
    headers = ["name", "tensor", "kind", "shape", "size", "loaded", "stored"]
    return Table(headers, rows, headers[:3], left_out(len(rows), len(names), "busiest", "tensors"))


def _fused_with(kernel: KernelRecord) -> str:
    """Contractions first."""
    names, workload = short_names(kernel.ops), kernel.mapping.workload
    others = [name for name in kernel.ops if name != kernel.name]
    others.sort(key=lambda name: op_named(workload, name).kind != "contraction")
    most = 2 if sum(len(names[name]) for name in others[:2]) < 24 else 1
    return listed((names[name] for name in others), len(others), most, 26) or "-"


def _times(e: MappingRecord, fold: Fold) -> list[str]:
    share = percent(fold.total_us, e.cost.latency_us)
    return [f"{len(fold.runs):,}", number(latency_us(fold.runs[0])), share]


def _traffic(kernels: Kernels, kinds: Sequence[str]) -> list[str]:
    return [_bytes(sum(kernel.traffic[kind] for kernel in kernels)) for kind in kinds]


def _bytes(size: int) -> str:
    return amount(size) if size else "-"
