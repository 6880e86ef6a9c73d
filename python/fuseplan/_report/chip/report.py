"""The report on a mapping, as blocks: a summary for the terminal, and a page."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence

from fuseplan._core.chip.chip import Chip, bits_on, bytes_on
from fuseplan._core.chip.names import short_names
from fuseplan._core.values import brief
from fuseplan._core.wording import by, counted, listed, percent, shown
from fuseplan._report import blocks as b
from fuseplan._report.chip import cores, folding
from fuseplan._report.chip.activity import TRANSFER_LIMITS, is_simple
from fuseplan._report.chip.approximated import notice
from fuseplan._report.chip.folding import Fold, Kernels
from fuseplan._report.chip.fusion_search import verdicts
from fuseplan._report.chip.nest import kernel_names, resident_in, short_nest
from fuseplan._report.chip.records import (
    TRAFFIC_KINDS,
    KernelRecord,
    MappingRecord,
    op_named,
    peak_operations,
    sources,
    tensor_bytes,
)
from fuseplan._report.chip.roofline import roofline
from fuseplan._report.chip.timeline import drawn
from fuseplan._report.chip.verdict import short_reason
from fuseplan._report.chip.wording import (
    LIMIT_NAMES,
    amount,
    burst_loss,
    findings,
    in_each_core,
    joules,
    peak_figure,
    room,
)
from fuseplan._report.text import duration, id_list

# What keeps a report small and quick, whatever the mapping.
_MOST_DOTS, _MOST_KERNELS, _MOST_ROWS, _MOST_PARTS, _MOST_BOUNDARIES = 600, 120, 30, 24, 6
# The share of the time below which a boundary is not worth a search, nor a module a row.
_NEGLIGIBLE = 0.002
_WIDEST_OPS = 30

_Links = Mapping[int, str]


def opening(e: MappingRecord, more: Sequence[b.Figure] = ()) -> Iterator[b.Block]:
    """The headline figures with `more` among them, and what they take on trust."""
    yield b.Figures([*_headlines(e), *more])
    unplaced = f"The mapping has no program, as it is {e.unplaced}." if e.unplaced else ""
    yield b.Text([notice(e.mapping.workload), unplaced], "warning")


def summary(e: MappingRecord, chosen: Kernels | None) -> Iterator[b.Block]:
    folds = folding.kernel_folds(e.kernels)
    yield from (*opening(e), _setting(e), _totals(e), _kernel_table(e, folds, _MOST_ROWS, {}))
    yield from (_section(e, fold, True) for fold in _in_full(folds, chosen, 1))


def page(e: MappingRecord, chosen: Kernels | None, deadline: float) -> Iterator[b.Block]:
    folds = folding.kernel_folds(e.kernels)
    in_full = _in_full(folds, chosen, _MOST_KERNELS)
    links = {fold.first.index: b.anchor("Kernel", fold.first.index) for fold in in_full}
    yield from (_setting(e), *opening(e))
    if e.cost.latency_us:
        yield from (*_roofline(e, folds, links), *_traffic(e), _totals(e), *_timelines(e, links))
    note = (
        "A kernel goes by the slowest op of its slowest module. Equal kernels share a row, with * "
        "where their names differ. The share is of them all; other figures are of one."
    )
    yield from (b.Heading("Kernels", note=note), _kernel_table(e, folds, _MOST_KERNELS, links))
    opened = max(in_full, key=lambda fold: fold.total_us, default=None)
    # Made before the search, which takes whatever time is left.
    sections = [_section(e, fold, fold is opened) for fold in in_full]
    yield from (*_why_not_fused(e, deadline), b.Heading("Loop nests"), *sections)


def _longest(folds: Sequence[Fold], most: int) -> list[Fold]:
    return b.largest(folds, lambda fold: fold.total_us, most)


def _in_full(folds: Sequence[Fold], chosen: Kernels | None, most: int) -> list[Fold]:
    return _longest(folds, most) if chosen is None else [Fold([x]) for x in chosen]


def _headlines(e: MappingRecord) -> Iterator[b.Figure]:
    cost, chip, bound = e.cost, e.mapping.chip, e.lower_bound_us
    yield b.Figure("Latency", duration(cost.latency_us), f"in {counted(len(e.kernels), 'kernel')}")
    ratio = f"the latency is {cost.latency_us / bound:,.2f} times that" if bound else ""
    yield b.Figure("Lower bound", duration(bound), ratio)
    on_arrays, used = sum(kernel.array_macs for kernel in e.kernels), e.array_utilisation
    rate = on_arrays and 2e6 * on_arrays / cost.latency_us
    # With several widths, this is the peak for their mix.
    peak = rate / used if used else peak_operations(chip, chip.float_bits)
    work = f"{amount(rate, 'OPS')} of {amount(peak, 'OPS')}; {amount(cost.macs, 'MAC')}"
    if cost.skipped_macs:
        work += f", {percent(cost.skipped_macs, cost.macs)} skipped"
    if on_lanes := cost.macs - cost.skipped_macs - on_arrays:
        work += f", {percent(on_lanes, cost.macs)} on the vector unit"
    if cost.recomputed_macs:
        work += f", {percent(cost.recomputed_macs, cost.macs)} recomputed"
    yield b.Figure("Array utilisation", percent(e.array_utilisation, 1), work)
    times = sorted(e.bound_us.items(), key=lambda item: -item[1])
    shares = (f"{LIMIT_NAMES[x]} {percent(time, cost.latency_us)}" for x, time in times if time)
    yield b.Figure("Bound by", LIMIT_NAMES[e.binds], f"{', '.join(shares)} of the time")
    kinds = (f"{kind} {percent(n, cost.dram_bytes)}" for kind, n in e.traffic.items() if n)
    lost = burst_loss(e.kernels)
    remark = ", ".join(kinds) + (lost and f"; {lost} lost to bursts")
    yield b.Figure("DRAM traffic", amount(cost.dram_bytes), remark)
    sizes = cost.peak_scratchpad_bytes, chip.scratchpad_bytes
    placed = (kernel.placed_bytes for kernel in e.kernels)
    yield peak_figure("Peak scratchpad", *sizes, placed, in_each_core(chip))
    yield from cores.headlines(e)
    if cost.energy_uj is not None and (rates := chip.sized_energy_pj):
        dram = percent(rates["dram_byte"] * cost.dram_bytes / 1e6, cost.energy_uj)
        others = {
            "the shared buffer": rates.get("shared_byte", 0) * cost.shared_bytes / 1e6,
            "leakage": chip.leakage_mw * cost.latency_us / 1e3,
        }
        rest = "".join(f", {x} {percent(own, cost.energy_uj)}" for x, own in others.items() if own)
        yield b.Figure("Energy", joules(cost.energy_uj), f"DRAM takes {dram}{rest}")
    if chip.area_mm2 is not None:
        areas = (f"{x} {percent(n, chip.area_mm2)}" for x, n in chip.areas_mm2.items() if n)
        yield b.Figure("Area", f"{chip.area_mm2:,.4g} mm²", ", ".join(areas))
    if resident := e.mapping.resident:
        size = sum(bytes_on(chip, e.mapping.workload.tensors[name]) for name in resident)
        remark = f"{counted(len(resident), 'weight')}, loaded once before the first inference"
        yield b.Figure("Resident", room(size), remark)
    widths = [f"{'/'.join(map(str, bits))}-bit {kind}" for kind, bits in e.bits.items() if bits]
    widths.append(f"{chip.accumulator_bits}-bit sums")
    yield b.Figure("Widths", widths[0], ", ".join(widths[1:]))


def _setting(e: MappingRecord) -> b.Text:
    workload, chip = e.mapping.workload, e.mapping.chip
    given = [f"{name}={size:,}" for name, size in workload.dims.items()]
    given += (f"{name}={brief(value)}" for name, value in workload.constants.items())
    dropped = workload.dropped_outputs
    at = f" at {listed(given, len(given), 12, 100)}" * bool(given)
    at += f", without {listed(dropped, len(dropped))}," * bool(dropped)
    line = f"{counted(len(workload.ops), 'op')}{at} on {shown(chip.name)}: {_described(chip)}."
    return b.Text([line], "note")


def _described(chip: Chip) -> str:
    def at(rate: float | None) -> str:
        return f" at {amount(rate, 'B/s')}" if rate else ""

    core = (
        f"{counted(chip.arrays, 'array')} of {by(chip.array)} and "
        f"{counted(chip.vector_lanes, 'lane')} at {amount(chip.clock_hz, 'Hz')}, "
        f"{room(chip.scratchpad_bytes)} of scratchpad{at(chip.core_bytes_per_second)}"
    )
    if chip.accumulator_bytes:
        core += f", {room(chip.accumulator_bytes)} of accumulators"
    if is_simple(chip):
        return f"{core}, {amount(chip.dram_bytes_per_second, 'B/s')}"
    parts = [f"{chip.cores:,} cores, each with {core}" if chip.cores > 1 else core]
    if chip.shared_bytes:
        parts.append(f"{room(chip.shared_bytes)} shared{at(chip.shared_bytes_per_second)}")
    return "; ".join(
        [*parts, f"DRAM{at(chip.dram_bytes_per_second)}", *["multicast"] * chip.multicast]
    )


def _roofline(e: MappingRecord, folds: Sequence[Fold], links: _Links) -> Iterator[b.Block]:
    keys = {x: f"bound by {LIMIT_NAMES[x]}" for x, time in e.bound_us.items() if time}
    dots, chip = _longest(folds, _MOST_DOTS), e.mapping.chip
    notes = ["Equal kernels share a dot, which grows with their time."]
    if min(chip.matrix_efficiency, chip.dram_efficiency) < 1:
        notes.append("The roofs are the chip's peaks times its efficiencies.")
    if e.cost.macs - e.cost.skipped_macs > sum(kernel.array_macs for kernel in e.kernels):
        notes.append("MACs on the vector unit can reach twice its roof.")
    notes.append(b.left_out(len(dots), len(folds), "longest", "distinct kernels"))
    yield from (b.Heading("Roofline", keys), b.Drawing(roofline(e, dots, links)))
    yield b.Text(notes, "note")


def _traffic(e: MappingRecord) -> Iterator[b.Block]:
    texts = {kind: (n, f"{kind} {amount(n)}") for kind, n in e.traffic.items() if n}
    yield b.Heading("Traffic and time", {kind: kind for kind in texts})
    total = e.cost.dram_bytes
    yield b.Bar([b.Segment(x, n / total, text, text) for x, (n, text) in texts.items()], "split")


def _timelines(e: MappingRecord, links: _Links) -> Iterator[b.Block]:
    keys = {"whole": "held between kernels", "sliced": "buffers, at each kernel's peak"}
    chip = e.mapping.chip
    if not is_simple(chip):
        cycles = [kernel.busy_cycles for kernel in e.kernels]
        kinds = *("overhead", "wave_overhead") * (chip.cores > 1), *TRANSFER_LIMITS
        keys = {x: LIMIT_NAMES[x] for x in kinds if any(n[x] for n in cycles)} | keys
    elif chip.transfer_overhead_cycles:
        keys = {x: LIMIT_NAMES[x] for x in ("dram", "transfer_overhead")} | keys
    yield from (b.Heading("Busy units and room over time", keys), drawn(e.kernels, links))
    name, count, kernels = folding.repeated_layer(e.kernels)
    if count * folding.latency_us(kernels) > e.cost.latency_us / 4:
        yield b.Text([f"One of the {count:,} equal layers, {name}"], "note")
        yield drawn(kernels, links)


def _totals(e: MappingRecord) -> b.Tables:
    """Layers and modules show only if there are any, and if they say different things."""
    tables = {"By memory": cores.memory_table(e), "By kind": _kind_table(e)}
    layers = {op.layer for op in e.mapping.workload.ops}
    if any(folding.layer_of(layer) != folding.module_of(layer) for layer in layers):
        tables["By layer"] = _part_table(e, "layer", folding.layer_of)
    if len(layers) > 1:
        tables["By module"] = _part_table(e, "module", folding.module_of)
    return b.Tables(tables)


def _kind_table(e: MappingRecord) -> b.Table:
    loaded, stored, sizes = Counter[str](), Counter[str](), Counter[str]()
    for kernel in e.kernels:
        for total, own in (loaded, kernel.cost.loaded), (stored, kernel.cost.stored):
            for name, size in own.items():
                total[e.tensor_kinds[name]] += size
    for name in e.cost.traffic:
        sizes[e.tensor_kinds[name]] += tensor_bytes(name, e.mapping.workload, e.mapping.chip)
    rows = [
        {
            "traffic": kind,
            "loaded": _bytes(loaded[kind]),
            "stored": _bytes(stored[kind]),
            "share": percent(loaded[kind] + stored[kind], e.cost.dram_bytes),
            "tensors' size": _bytes(sizes[kind]),
        }
        for kind in TRAFFIC_KINDS
        if sizes[kind]
    ]
    return b.Table(rows, ["traffic"])


def _part_table(e: MappingRecord, noun: str, part_of: Callable[[str | None], str]) -> b.Table:
    parts, kinds = folding.parts(e.kernels, part_of), [x for x, n in e.traffic.items() if n]
    chosen = b.largest(parts, lambda part: part.total_us, _MOST_PARTS)
    longest = max(part.total_us for part in chosen)
    rows = [
        {
            noun: shown(folding.starred(part.names), 44),
            "count": len(part.names),
            "mean time": duration(part.total_us / len(part.names)),
            "share": _share(e, part.total_us, longest, "part"),
            **{kind: _bytes(part.traffic(kind) / len(part.names)) for kind in kinds},
        }
        for part in chosen
        if part.total_us > _NEGLIGIBLE * longest
    ]
    return b.Table(rows, [noun], b.left_out(len(rows), len(parts), "longest", f"distinct {noun}s"))


def _kernel_table(e: MappingRecord, folds: Sequence[Fold], most: int, links: _Links) -> b.Table:
    kinds = [kind for kind, size in e.traffic.items() if size]
    longest = max(fold.total_us for fold in folds) or 1

    def traffic(kernel: KernelRecord) -> dict[str, str | None]:
        # The shared buffer's columns take the width that the kinds would need.
        if e.mapping.chip.shared_bytes:
            return {"DRAM": _bytes(kernel.cost.dram_bytes)}
        return {kind: _bytes(kernel.traffic[kind]) for kind in kinds}

    rows = [
        {
            "#": str(first.index),
            "kernel": b.Cell(shown(fold.name, 44), links.get(first.index)),
            "fused with": _fused_with(first),
            "count": len(fold.kernels),
            "time each": duration(first.cost.latency_us),
            "share": _share(e, fold.total_us, longest, first.binds),
            "bound by": LIMIT_NAMES[first.binds],
            "array use": percent(first.array_utilisation, 1) if first.array_macs else None,
            **traffic(first),
            "room": room(max(kernel.cost.peak_scratchpad_bytes for kernel in fold.kernels)),
            **cores.columns(fold.kernels),
        }
        for fold in _longest(folds, most)
        for first in [fold.first]
    ]
    note = b.left_out(len(rows), len(folds), "longest", "distinct kernels")
    return b.Table(rows, ["kernel", "fused with", "bound by"], note)


def _fused_with(kernel: KernelRecord) -> str | None:
    others = [text for op, text in _timed_ops(kernel).items() if op != kernel.name]
    most = 2 if sum(map(len, others[:2])) < _WIDEST_OPS - 6 else 1
    return listed(others, len(others), most, _WIDEST_OPS) or None


def _timed_ops(kernel: KernelRecord) -> dict[str, str]:
    """The slowest first, each with its share of the kernel's time unless that is small."""
    names, total = short_names(kernel.ops), kernel.cost.latency_us
    return {
        op: f"{names[op]} {percent(time, total)}" if time > total / 20 else names[op]
        for op, time in sorted(kernel.op_us.items(), key=lambda item: -item[1])
    }


def _section(e: MappingRecord, fold: Fold, is_open: bool) -> b.Section:
    kernel, count = fold.first, len(fold.first.ops)
    lines = [*findings(kernel), *cores.findings(kernel)]
    if count > 1:
        lines.append(f"Its time goes to {listed(_timed_ops(kernel).values(), count, 8)}.")
    if others := [other.index for other in fold.kernels[1:]]:
        lines.append(f"Equal kernels: {id_list(others).replace(',', ', ')}.")
    remark = f"{counted(count, 'op')}, {percent(fold.total_us, e.cost.latency_us)} of the time"
    blocks: list[b.Block] = [b.Text(lines), b.Code(short_nest(kernel)), _tensor_table(e, kernel)]
    return b.Section("Kernel", kernel.index, fold.label(shown(fold.name)), remark, blocks, is_open)


def _tensor_table(e: MappingRecord, kernel: KernelRecord) -> b.Table:
    """Each name in the kernel's loop nest."""
    workload, chip, names = e.mapping.workload, e.mapping.chip, kernel_names(kernel)
    loaded, stored = Counter(kernel.cost.loaded), Counter(kernel.cost.stored)
    held = {*resident_in(kernel), *e.mapping.kernels[kernel.index].hold}
    # The new rows of a cache, too, are stored straight into it.
    in_place = {x for own in workload.tensors.values() if own.rows for x in (own.name, own.rows)}
    linked = {"from shared": kernel._activity.from_shared, "to shared": kernel._activity.to_shared}
    losses = Counter(kernel.burst_losses) if burst_loss([kernel]) else None
    rows = [
        {
            "name": names[name],
            "tensor": shown(name),
            "kind": e.tensor_kinds[name].removesuffix("s")
            + ", in place" * (name in in_place)
            + ", held" * (name in held),
            "shape": by(workload.tensors[name].shape),
            "bits": bits_on(chip, workload.tensors[name]),
            "size": _bytes(tensor_bytes(name, workload, chip)),
            "loaded": _bytes(loaded[name]),
            "stored": _bytes(stored[name]),
            **{way: _bytes(sizes.get(name, 0)) for way, sizes in linked.items() if sizes},
            **({"lost to bursts": _bytes(losses[name])} if losses else {}),
        }
        for name in b.largest(list(names), lambda x: loaded[x] + stored[x], _MOST_ROWS)
    ]
    note = b.left_out(len(rows), len(names), "busiest", "tensors")
    return b.Table(rows, ["name", "tensor", "kind"], note)


def _why_not_fused(e: MappingRecord, deadline: float) -> Iterator[b.Block]:
    if not (boundaries := _costliest_boundaries(e)):
        return
    found = verdicts(e.mapping, e.cost, e.objective, list(boundaries), deadline)
    rows = [
        {
            "from": shown(verdict.ops[0], 36),
            "to": shown(verdict.ops[1], 36),
            "count": count,
            "traffic each": amount(moved) if moved else "held",
            "verdict": short_reason(verdict),
        }
        for verdict, (count, moved) in zip(found, boundaries.values(), strict=False)
    ]
    note = (
        "The costliest boundaries. For each, a kernel with both ops was searched and put into "
        "the mapping at one place. Where that is better, fc.why_not_fused gives the mapping."
    )
    yield b.Heading("Why not fused", note=note if rows else "")
    yield b.Table(rows, ["from", "to", "verdict"])
    if untried := [f"{shown(x)} to {shown(y)}" for x, y in boundaries][len(rows) :]:
        hint = "A longer --time-limit, or time_limit= in Python, tries more."
        yield b.Text([f"Left untried when the time ran out: {'; '.join(untried)}.", hint], "note")


def _costliest_boundaries(e: MappingRecord) -> dict[tuple[str, str], tuple[int, int]]:
    """Pairs of a maker and a reader in two kernels, with how many are alike and the bytes of one.

    They rank by the time of their traffic and of starting the reader's kernel, at all like places.
    """
    workload, chip = e.mapping.workload, e.mapping.chip
    makers: dict[str, tuple[KernelRecord, str]] = {}
    places: dict[tuple[int, int], tuple[int, str, str]] = {}
    for kernel in e.kernels:
        ops = [op_named(workload, name) for name in kernel.ops]
        for reader, name in ((op.name, x) for op in ops for x in sources(op) if x in makers):
            (home, maker), loaded = makers[name], kernel.cost.loaded.get(name, 0)
            moved, place = (
                loaded and loaded + home.cost.stored.get(name, 0),
                (home.index, kernel.index),
            )
            if moved > places.get(place, (-1,))[0] and (moved or kernel.index == home.index + 1):
                places[place] = moved, maker, reader
        makers.update((op.output.tensor, (kernel, op.name)) for op in ops)
    alike: dict[tuple[int, ...], list[tuple[int, str, str]]] = {}
    for (first, second), own in places.items():
        key = e.kernels[first].same_as, e.kernels[second].same_as, second - first, own[0]
        alike.setdefault(key, []).append(own)

    def time_us(own: list[tuple[int, str, str]]) -> float:
        launch = chip.kernel_overhead_cycles / chip.clock_hz
        return 1e6 * len(own) * (own[0][0] / chip.dram_bytes_per_second + launch)

    costly = [x for x in alike.values() if time_us(x) >= _NEGLIGIBLE * e.cost.latency_us]
    ranked = sorted(costly, key=time_us, reverse=True)[:_MOST_BOUNDARIES]
    return {own[0][1:]: (len(own), own[0][0]) for own in ranked}


def _share(e: MappingRecord, time_us: float, longest_us: float, kind: str) -> b.Cell:
    bar = b.Bar([b.Segment(kind, time_us / longest_us)])
    return b.Cell(percent(time_us, e.cost.latency_us), bar=bar)


def _bytes(size: float) -> str | None:
    return amount(round(size)) if round(size) else None
