"""A mapping as a trace: its kernels, and what the DMA engine, the arrays and the lanes do."""

from collections.abc import Sequence
from typing import NamedTuple

from fuseplan._core.wording import shown
from fuseplan._report.chip.records import KernelRecord, MappingRecord, busy_cycles
from fuseplan._report.chip.render.folding import Kernels, kernel_folds, stretches
from fuseplan._report.chip.render.nest import kernel_names
from fuseplan._report.chip.wiring import op_named, touched
from fuseplan._report.trace import Trace
from fuseplan.chip.reference._rules import checked_kernels
from fuseplan.chip.reference._timing import Event, played
from fuseplan.chip.reference._unroll import forecast

# What keeps a trace small and quick, whatever the mapping.
MOST_STRETCHES, MOST_EVENTS = 4000, 40_000
_MOST_PLAYED, _MOST_PLAYED_IN_KERNEL = 20_000, 4000

_TRACKS = {"dram": "DMA", "arrays": "arrays", "vector": "vector unit"}
_VERBS = ("load", "store", "rescale")
_UNITS = {"dma": "dram", "matrix": "arrays", "vector": "vector"}


class _Played(NamedTuple):
    unit: str
    label: int
    """Its place in `_labels`, which equal kernels share."""
    start: float
    end: float


def trace(explanation: MappingRecord) -> Trace:
    out = Trace(f"mapping on {shown(explanation.mapping.chip.name)}")
    top, tracks = out.track("kernels"), {unit: out.track(name) for unit, name in _TRACKS.items()}
    runs = stretches(explanation.kernels, MOST_STRETCHES)
    detailed = _detailed(explanation, [run[0] for run in runs if len(run) == 1])
    for run in runs:
        first, last = run[0], run[-1]
        name, args = f"kernels {first.index}-{last.index}", {}
        if len(run) == 1:
            name, args = shown(first.name), _about(first)
        if first.index in detailed:
            args["played_us"] = _add_events(out, tracks, first, detailed[first.index])
        else:
            _add_busy_times(out, tracks, run)
        out.event(
            top,
            name,
            first.start_us,
            last.end_us,
            category="kernel",
            colour=first.same_as,
            args=args,
        )
        fullest = max(run, key=lambda kernel: kernel.cost.peak_scratchpad_bytes)
        buffers = fullest.cost.peak_scratchpad_bytes - fullest.held_bytes
        out.counter("peak bytes", first.start_us, {"held": fullest.held_bytes, "buffers": buffers})
    out.counter("peak bytes", explanation.kernels[-1].end_us, {"held": 0, "buffers": 0})
    return out


def _about(kernel: KernelRecord) -> dict[str, object]:
    ops = [shown(name) for name in kernel.ops[:16]]
    return {"index": kernel.index, "ops": ops, "binds": kernel.binds, **kernel.traffic}


def _detailed(explanation: MappingRecord, kernels: Kernels) -> dict[int, list[_Played]]:
    """By index. Equal kernels are played once, and the first of each kind gets its events first."""
    mapping, budget = explanation.mapping, _MOST_PLAYED
    tops, chosen = list(checked_kernels(mapping)), []
    for fold in sorted(kernel_folds(kernels), key=lambda fold: -fold.total_us):
        if (count := forecast(tops[fold.first.index])) <= min(budget, _MOST_PLAYED_IN_KERNEL):
            budget -= count
            chosen.append(fold.first)
    plays = played(mapping, [kernel.index for kernel in chosen])
    kinds = {x.same_as: _numbered(x, events) for x, events in zip(chosen, plays, strict=True)}
    detailed, left = {}, MOST_EVENTS
    for kernel in (*chosen, *kernels):
        events = kinds.get(kernel.same_as)
        if events and len(events) <= left and kernel.index not in detailed:
            detailed[kernel.index], left = events, left - len(events)
    return detailed


def _labels(kernel: KernelRecord) -> list[tuple[str, str]]:
    """Each that its events can have, as played and with the names of the loop nest."""
    names, ops = kernel_names(kernel), [op_named(kernel.mapping.workload, x) for x in kernel.ops]
    # A kernel also loads a tensor that it only holds for the next.
    fetched = (x for x in kernel.cost.loaded if x not in touched(ops))
    tensors = [*touched(ops), *fetched]
    return [
        *((f"{verb} {x}", f"{verb} {names[x]}") for x in tensors for verb in _VERBS),
        *((op.name, names[op.output.tensor]) for op in ops),
    ]


def _numbered(kernel: KernelRecord, events: Sequence[Event]) -> list[_Played]:
    places = {label: at for at, (label, _) in enumerate(_labels(kernel))}
    return [
        _Played(_UNITS[x.unit], places[x.label], x.start, x.start + x.cycles)
        for x in events
        if x.unit
    ]


def _add_events(
    out: Trace, tracks: dict[str, int], kernel: KernelRecord, events: Sequence[_Played]
) -> float:
    """Returns the played latency. If it exceeds the closed form's, events are squeezed to fit."""
    chip = kernel.mapping.chip
    overhead, cycle_us = chip.kernel_overhead_cycles, 1e6 / chip.clock_hz
    cycles = overhead + max(event.end for event in events)
    scale = cycle_us * (
        kernel.cost.latency_cycles / cycles if cycles > kernel.cost.latency_cycles else 1
    )
    labels = _labels(kernel)
    for unit, label, *ends in events:
        start, end = (min(kernel.start_us + (overhead + x) * scale, kernel.end_us) for x in ends)
        out.event(tracks[unit], labels[label][1], start, end, category="event")
    return cycles * cycle_us


def _add_busy_times(out: Trace, tracks: dict[str, int], run: Kernels) -> None:
    chip = run[0].mapping.chip
    start = run[0].start_us + chip.kernel_overhead_cycles / chip.clock_hz * 1e6
    for unit, track in tracks.items():
        if busy := sum(busy_cycles(kernel.cost)[unit] for kernel in run) / chip.clock_hz * 1e6:
            end = min(start + busy, run[-1].end_us)
            out.event(track, "busy in all", start, end, category="summary")
