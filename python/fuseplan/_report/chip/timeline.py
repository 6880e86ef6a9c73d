"""Kernels over time: what the arrays, the lanes and the DMA engine do, and the room in use."""

import time
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, pairwise

import numpy as np

from fuseplan._core.chip.names import short_names
from fuseplan._core.wording import listed, shown
from fuseplan._report.blocks import Memory, Span, Stretch, Timeline, Track, runs
from fuseplan._report.chip.approximated import notice
from fuseplan._report.chip.folding import Kernels, kernel_folds
from fuseplan._report.chip.nest import kernel_names
from fuseplan._report.chip.records import KernelRecord, MappingRecord, op_named
from fuseplan._report.chip.wording import room, what_binds
from fuseplan._report.text import duration, time_unit

# What keeps a picture and a trace small and quick, whatever the mapping.
_MOST_DRAWN, MOST_TRACED, MOST_EVENTS, _MOST_IN_KERNEL = 600, 4000, 40_000, 20_000
# With more events than this in each slice of a picture, a kernel would look even anyway.
_IN_SLICE = 200
# Writing the events out takes longer than playing them.
_SHARE_FOR_PLAYING = 0.25

# Each unit's track, and its kind.
_UNITS = {
    "matrix": ("arrays", "arrays"),
    "vector": ("vector unit", "vector"),
    "dma": ("DMA", "dram"),
}

_Spans = Iterator[tuple[str, Span]]
# An action with its tensor's or op's number, a unit, and the cycles of its start, end and result.
_Event = tuple[tuple[str, int], str, float, float, float]


def drawn(kernels: Kernels, links: Mapping[int, str]) -> Timeline:
    """`kernels` end to end, whether or not they run so. Wide ones are played, and cut in slices."""
    stretches, spans, parts = [], list[tuple[str, Span]](), list(_runs(kernels, _MOST_DRAWN))
    for run, start, end in parts:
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
        slices = int(_MOST_DRAWN * (end - start) / parts[-1][2]) if len(run) == 1 else 0
        events = _events(main, min(_IN_SLICE * slices, _MOST_IN_KERNEL)) if slices > 3 else None
        spans += (
            _slices(main, events, start, end, slices) if events else _busy_times(run, start, end)
        )
    return _timeline(kernels, stretches, spans)


def traced(explanation: MappingRecord, deadline: float) -> Timeline:
    parts = list(_runs(explanation.kernels, MOST_TRACED))
    played, is_cut = _played([run[0] for run, *_ in parts if len(run) == 1], deadline)
    stretches, spans = [], list[tuple[str, Span]]()
    for run, start, end in parts:
        first, args = run[0], _about(run[0]) if len(run) == 1 else {}
        spans += played.get(first.index) or _busy_times(run, start, end)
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
    if nodes := [shown(node) for op in ops for node in op.nodes]:
        about["nodes"] = nodes[:64]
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


def _events(kernel: KernelRecord, most: int) -> list[_Event] | None:
    """Those of its program, which needs no addresses for them. None if there are over `most`."""
    return kernel.mapping._native.events(kernel.index, most)


def _slices(
    kernel: KernelRecord, events: Sequence[_Event], start: float, end: float, count: int
) -> _Spans:
    """For how long each unit is busy, in each of `count` equal slices of the kernel."""
    chip, edges = kernel.mapping.chip, np.linspace(start, end, count + 1)
    cycle = 1e6 / chip.clock_hz

    def within(starts: Sequence[float], lengths: Sequence[float]) -> list[float]:
        times = np.column_stack([starts, np.add(starts, lengths)]).ravel()
        done = np.repeat(np.cumsum([0.0, *lengths]), 2)[1:-1]
        at = (edges - start) / cycle - chip.kernel_overhead_cycles
        return list(map(float, np.diff(np.interp(at, times, done)) * cycle))

    for unit in _UNITS:
        if own := [event for event in events if event[1] == unit]:
            starts, wait = [x[2] for x in own], chip.transfer_overhead_cycles * (unit == "dma")
            busy, waits = (
                within(starts, [x[3] - x[2] for x in own]),
                within(starts, [wait] * len(own)),
            )
            for ends, *times in zip(pairwise(edges.tolist()), busy, waits, strict=True):
                yield unit, Span("", ends[0], ends[1], "slice", times[0], times[1])


def _played(kernels: Kernels, deadline: float) -> tuple[dict[int, list[tuple[str, Span]]], bool]:
    """The events of as many kernels as fit, by their index; and whether the time left any out."""
    now, played, left = time.perf_counter(), dict[int, list[tuple[str, Span]]](), MOST_EVENTS
    stop = now + (deadline - now) * _SHARE_FOR_PLAYING
    folds = sorted(kernel_folds(kernels), key=lambda fold: -fold.total_us)
    firsts = {fold.first.index: fold.first for fold in folds}
    # The first of each kind gets its events first.
    for kernel in (*firsts.values(), *(x for x in kernels if x.index not in firsts)):
        if time.perf_counter() >= stop:
            return played, True
        if events := _events(kernel, min(left, _MOST_IN_KERNEL)):
            played[kernel.index], left = list(_event_spans(kernel, events)), left - len(events)
    return played, False


def _event_spans(kernel: KernelRecord, events: Sequence[_Event]) -> _Spans:
    workload, chip, names = kernel.mapping.workload, kernel.mapping.chip, kernel_names(kernel)
    cycle = 1e6 / chip.clock_hz
    first = kernel.start_us + chip.kernel_overhead_cycles * cycle
    labels: dict[tuple[str, int], tuple[str, dict[str, object]]] = {}
    for action, number in {event[0] for event in events}:
        if action in ("load", "store"):
            labels[action, number] = f"{action} {names[workload._tensor_names[number]]}", {}
        else:
            op, verb = workload.ops[number], "rescale " * (action == "rescale")
            nodes: dict[str, object] = {"nodes": listed(op.nodes, len(op.nodes))}
            labels[action, number] = verb + names[op.output.tensor], nodes if op.nodes else {}
    for what, unit, start, end, _ in events:
        name, args = labels[what]
        # Rounding may carry the last a hair past the kernel's end.
        start, end = (min(first + x * cycle, kernel.end_us) for x in (start, end))
        yield unit, Span(name, start, end, "event", args=args)
