"""Kernels over time: what the arrays, the lanes and the DMA engine do, and the room in use."""

import time
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, takewhile
from typing import NamedTuple

from fuseplan._core.wording import shown
from fuseplan._report.blocks import Memory, Span, Stretch, Timeline, Track, runs
from fuseplan._report.chip.approximated import notice
from fuseplan._report.chip.folding import Kernels, kernel_folds
from fuseplan._report.chip.nest import kernel_names, short_names
from fuseplan._report.chip.records import KernelRecord, MappingRecord, op_named, touched
from fuseplan._report.chip.wording import room, what_binds
from fuseplan._report.text import duration, time_unit
from fuseplan.chip.reference._rules import checked_kernels
from fuseplan.chip.reference._timing import played
from fuseplan.chip.reference._unroll import forecast

# What keeps a picture and a trace small and quick, whatever the mapping.
_MOST_DRAWN, MOST_TRACED, MOST_EVENTS = 600, 4000, 40_000
_MOST_PLAYED, _MOST_PLAYED_IN_KERNEL = 20_000, 4000
# A kernel's play cannot be stopped, so none starts that would not end in time at this speed.
_PLAYED_IN_SECOND = 8000

# Each unit's track, and its kind.
_UNITS = {
    "matrix": ("arrays", "arrays"),
    "vector": ("vector unit", "vector"),
    "dma": ("DMA", "dram"),
}

_Spans = Iterator[tuple[str, Span]]


class _Event(NamedTuple):
    """In cycles from the kernel's first."""

    unit: str
    label: int
    """Its place in `_labels`, which equal kernels share."""
    start: float
    end: float


def drawn(kernels: Kernels, links: Mapping[int, str]) -> Timeline:
    """`kernels` end to end, whether or not they run so."""
    stretches, spans = [], list[tuple[str, Span]]()
    for run, start, end in _runs(kernels, _MOST_DRAWN):
        main = max(run, key=lambda kernel: kernel.cost.latency_us)
        names = shown(main.name), short_names([main.name])[main.name]
        about = [f"#{main.index} {names[0]}", what_binds(main)]
        if len(run) > 1:
            names = "", ""
            about.insert(
                0, f"#{run[0].index}-{run[-1].index}: {duration(end - start)}. The longest:"
            )
        span, link = (
            Span(names[0], start, end, "kernel"),
            links.get(main.index, links.get(main.same_as)),
        )
        stretches.append(Stretch(span, _room(run), main.binds, names[1], about, link))
        spans += _busy_times(run, start, end)
    return _timeline(kernels, stretches, spans)


def traced(explanation: MappingRecord, deadline: float) -> Timeline:
    parts = list(_runs(explanation.kernels, MOST_TRACED))
    alone = [run[0] for run, *_ in parts if len(run) == 1]
    plays, is_cut = _played(explanation, alone, deadline)
    detailed, left = {}, MOST_EVENTS
    # The first of each kind gets its events first.
    for kernel in (*(first for first, _ in plays.values()), *alone):
        events = plays[kernel.same_as][1] if kernel.same_as in plays else ()
        if 0 < len(events) <= left and kernel.index not in detailed:
            detailed[kernel.index], left = events, left - len(events)
    stretches, spans = [], list[tuple[str, Span]]()
    for run, start, end in parts:
        first, args = run[0], _about(run[0]) if len(run) == 1 else {}
        if own := detailed.get(first.index):
            chip = first.mapping.chip
            cycles = chip.kernel_overhead_cycles + max(event.end for event in own)
            args["played_us"] = cycles / chip.clock_hz * 1e6
            spans += _event_spans(first, own, cycles)
        else:
            spans += _busy_times(run, start, end)
        name = shown(first.name) if len(run) == 1 else f"kernels {first.index}-{run[-1].index}"
        span = Span(name, start, end, "kernel", colour=first.same_as, args=args)
        stretches.append(Stretch(span, _room(run)))
    cut = " The time ran out, so some kernels show busy times in place of events." * is_cut
    note = (notice(explanation.mapping.workload) + cut).strip()
    return _timeline(explanation.kernels, stretches, spans)._replace(note=note)


def _timeline(
    kernels: Kernels, stretches: Sequence[Stretch], spans: Sequence[tuple[str, Span]]
) -> Timeline:
    chip, end = kernels[0].mapping.chip, stretches[-1].span.end
    tracks = [
        Track(name, [span for own, span in spans if own == unit], kind)
        for unit, (name, kind) in _UNITS.items()
    ]
    memory = Memory("scratchpad", chip.scratchpad_bytes, "bytes", room(chip.scratchpad_bytes))
    return Timeline(
        f"mapping on {shown(chip.name)}", end, tracks, stretches, memory, time_unit(end)
    )


def _runs(kernels: Kernels, most: int) -> Iterator[tuple[Kernels, float, float]]:
    times = list(accumulate((kernel.cost.latency_us for kernel in kernels), initial=0.0))
    return ((kernels[a:b], times[a], times[b]) for a, b in runs(times, most))


def _room(run: Kernels) -> dict[str, int]:
    fullest = max(run, key=lambda kernel: kernel.cost.peak_scratchpad_bytes)
    held = fullest.held_bytes
    return {"held": held, "buffers": fullest.cost.peak_scratchpad_bytes - held}


def _about(kernel: KernelRecord) -> dict[str, object]:
    ops = [op_named(kernel.mapping.workload, name) for name in kernel.ops]
    about = {"index": kernel.index, "ops": [shown(op.name) for op in ops[:16]]}
    if assumed := [shown(op.name) for op in ops if op.approximates]:
        about["approximated_ops"] = assumed
    return about | {"binds": kernel.binds, **kernel.traffic}


def _busy_times(run: Kernels, start: float, end: float) -> _Spans:
    chip = run[0].mapping.chip
    cycle = 1e6 / chip.clock_hz
    start += chip.kernel_overhead_cycles * cycle
    waits = sum(kernel.cost.transfers for kernel in run) * chip.transfer_overhead_cycles * cycle
    for unit in _UNITS:
        busy = sum(getattr(kernel.cost, f"{unit}_cycles") for kernel in run) * cycle
        args = {"transfer_overhead_us": waits} if unit == "dma" else {}
        yield unit, Span("busy in all", start, end, "summary", busy, sum(args.values()), args=args)


def _event_spans(kernel: KernelRecord, events: Sequence[_Event], cycles: float) -> _Spans:
    """If their `cycles` exceed the closed form's, the events are squeezed to fit."""
    labels, overhead = _labels(kernel), kernel.mapping.chip.kernel_overhead_cycles
    scale = kernel.cost.latency_us / max(cycles, kernel.cost.latency_cycles)
    for unit, label, *ends in events:
        start, end = (min(kernel.start_us + (overhead + x) * scale, kernel.end_us) for x in ends)
        yield unit, Span(labels[label][1], start, end, "event")


def _played(
    explanation: MappingRecord, kernels: Kernels, deadline: float
) -> tuple[dict[int, tuple[KernelRecord, list[_Event]]], bool]:
    """By `same_as`, the kinds of kernel that were played; and whether the time left any out."""
    mapping, budget, chosen = explanation.mapping, _MOST_PLAYED, []
    # Playing checks every kernel once more, so this may take only half of the time.
    halfway = (time.perf_counter() + deadline) / 2
    in_time = takewhile(lambda _: time.perf_counter() < halfway, mapping.kernels)
    tops = [top for _, top in zip(in_time, checked_kernels(mapping), strict=False)]
    if len(tops) < len(mapping.kernels):
        return {}, True
    timely, is_cut = (deadline - time.perf_counter()) * _PLAYED_IN_SECOND, False
    for fold in sorted(kernel_folds(kernels), key=lambda fold: -fold.total_us):
        if time.perf_counter() > deadline:
            return {}, True
        if (count := forecast(tops[fold.first.index])) <= min(budget, _MOST_PLAYED_IN_KERNEL):
            is_cut |= count > timely
            if count <= timely:
                budget, timely = budget - count, timely - count
                chosen.append(fold.first)
    plays = {}
    for kernel, events in zip(chosen, played(mapping, [x.index for x in chosen]), strict=False):
        places = {label: at for at, (label, _) in enumerate(_labels(kernel))}
        own = [
            _Event(x.unit, places[x.label], x.start, x.start + x.cycles) for x in events if x.unit
        ]
        plays[kernel.same_as] = kernel, own
        if time.perf_counter() > deadline:
            break
    return plays, is_cut or len(plays) < len(chosen)


def _labels(kernel: KernelRecord) -> list[tuple[str, str]]:
    """Each that its events can have, as played and with the names of the loop nest."""
    names, ops = kernel_names(kernel), [op_named(kernel.mapping.workload, x) for x in kernel.ops]
    # A kernel also loads a tensor that it only holds for the next.
    fetched = (x for x in kernel.cost.loaded if x not in touched(ops))
    tensors = [*touched(ops), *fetched]
    return [
        *(
            (f"{verb} {x}", f"{verb} {names[x]}")
            for x in tensors
            for verb in ("load", "store", "rescale")
        ),
        *((op.name, names[op.output.tensor]) for op in ops),
    ]
