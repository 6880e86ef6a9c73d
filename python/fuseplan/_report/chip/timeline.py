"""Kernels over time: what the arrays, the lanes, the links and the cores do, and the room."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import accumulate, groupby, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fuseplan._core.chip.instructions import Instruction
from fuseplan._core.chip.names import short_names
from fuseplan._core.wording import counted, listed, shown
from fuseplan._report.blocks import Memory, Span, Stretch, Timeline, Track, runs
from fuseplan._report.chip.activity import (
    TRANSFER_LIMITS,
    instructions,
    is_simple,
    limit_of,
    units_of,
)
from fuseplan._report.chip.approximated import notice
from fuseplan._report.chip.folding import Kernels, kernel_folds, latency_us
from fuseplan._report.chip.nest import kernel_names
from fuseplan._report.chip.records import (
    KernelRecord,
    MappingRecord,
    op_named,
    overhead_cycles,
    unit_cycles,
)
from fuseplan._report.chip.turns import Turn, shown_cores, turns
from fuseplan._report.chip.wording import cores_of, room, what_binds
from fuseplan._report.text import duration, time_unit

# What keeps a picture and a trace small and quick, whatever the mapping.
_MOST_DRAWN, MOST_TRACED, MOST_EVENTS, _MOST_IN_KERNEL = 600, 4000, 40_000, 20_000
# With more events than this in each slice of a picture, a kernel would look even anyway.
_IN_SLICE = 200
# Writing the events out takes longer than playing them.
_SHARE_FOR_PLAYING = 0.25

_LINKS = "dma", "link"
_UNITS = "matrix", "vector", *_LINKS
# Each track's name and kind.
_TRACKS = {
    "overhead": ("overheads", "overhead"),
    "cores": ("cores in use", "cores"),
    "matrix": ("arrays", "arrays"),
    "vector": ("vector unit", "vector"),
    "dma": ("DMA", "dram"),
    "link": ("link", "shared_bandwidth"),
}

_Spans = Iterator[tuple[str, Span]]
_Turns = dict[int, list[Turn]]


class _Event(NamedTuple):
    what: tuple[str, int]
    """An action, with its tensor's or op's number."""
    units: tuple[str, ...]
    start: float
    end: float
    instruction: Instruction | None = None
    """On a simple chip, it would say nothing more."""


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
        spans += _overheads(run, start, end)
    return _timeline(kernels, stretches, spans)


def traced(explanation: MappingRecord, deadline: float) -> Timeline:
    parts = list(_runs(explanation.kernels, MOST_TRACED))
    played, of_cores, is_cut = _played([run[0] for run, *_ in parts if len(run) == 1], deadline)
    stretches, spans = [], list[tuple[str, Span]]()
    for run, start, end in parts:
        first, args = run[0], _about(run[0]) if len(run) == 1 else {}
        spans += played.get(first.index) or _busy_times(run, start, end)
        spans += _overheads(run, start, end)
        name = shown(first.name) if len(run) == 1 else f"kernels {first.index}-{run[-1].index}"
        span = Span(name, start, end, "kernel", colour=first.same_as, args=args)
        stretches.append(Stretch(span, _room(run)))
    cut = " The time ran out, so some kernels show busy times in place of events." * is_cut
    note = (notice(explanation.mapping.workload) + cut).strip()
    timeline = _timeline(explanation.kernels, stretches, spans)
    tracks = [*timeline.tracks, *_core_tracks(explanation.kernels, of_cores)]
    return timeline._replace(note=note, tracks=tracks)


def _core_tracks(kernels: Kernels, known: Mapping[int, _Turns]) -> Iterator[Track]:
    """A gap is an idle core, so the kernels whose turns are not `known` are covered."""
    parts = [(has, list(run)) for has, run in groupby(kernels, lambda x: x.index in known)]
    for core in shown_cores(kernels[0].mapping.chip.cores):
        spans = list[Span]()
        for is_known, run in parts:
            if is_known:
                spans += (_span(x, y.name, *y[:2]) for x in run for y in known[x.index][core])
            else:
                spans.append(Span("not traced", run[0].start_us, run[-1].end_us, "note"))
        yield Track(f"core {core}", spans)


def _timeline(
    kernels: Kernels, stretches: Sequence[Stretch], spans: Sequence[tuple[str, Span]]
) -> Timeline:
    chip, end = kernels[0].mapping.chip, stretches[-1].span.end
    has = {"link": chip.shared_bytes, "cores": chip.cores > 1, "overhead": chip.cores > 1}
    tracks = [
        Track(name, [span for own, span in spans if own == track], kind)
        for track, (name, kind) in _TRACKS.items()
        if has.get(track, True)
    ]
    sizes = {"scratchpad": chip.scratchpad_bytes, "shared buffer": chip.shared_bytes}
    memories = [Memory(name, size, "bytes", room(size)) for name, size in sizes.items() if size]
    return Timeline(
        f"mapping on {shown(chip.name)}", end, tracks, stretches, memories, time_unit(end)
    )


def _runs(kernels: Kernels, most: int) -> Iterator[tuple[Kernels, float, float]]:
    times = list(accumulate((kernel.cost.latency_us for kernel in kernels), initial=0.0))
    return ((kernels[a:b], times[a], times[b]) for a, b in runs(times, most))


def _room(run: Kernels) -> list[dict[str, int]]:
    """In the scratchpad, and in the shared buffer if there is one. The last has what is held."""

    def parts(peak: Callable[[KernelRecord], int], holds: bool) -> dict[str, int]:
        fullest = max(run, key=peak)
        held = fullest.held_bytes * holds
        return {"held": held, "buffers": peak(fullest) - held}

    has_shared = bool(run[0].mapping.chip.shared_bytes)
    own = parts(lambda kernel: kernel.cost.peak_scratchpad_bytes, not has_shared)
    return [own, parts(lambda x: x.cost.cores.peak_shared_bytes, True)] if has_shared else [own]


def _about(kernel: KernelRecord) -> dict[str, object]:
    ops = [op_named(kernel.mapping.workload, name) for name in kernel.ops]
    about = {"index": kernel.index, "ops": [shown(op.name) for op in ops[:16]]}
    if nodes := [shown(node) for op in ops for node in op.nodes]:
        about["nodes"] = nodes[:64]
    if assumed := [shown(op.name) for op in ops if op.approximates]:
        about["approximated_ops"] = assumed
    more: dict[str, object] = {}
    if not is_simple(kernel.mapping.chip):
        own = kernel.cost.cores
        more = {"waves": own.waves, "tiles": own.tiles, "shared_bytes": own.shared_bytes}
    return about | {"binds": kernel.binds, **kernel.traffic} | more


def _overheads(run: Kernels, start: float, end: float) -> _Spans:
    """A kernel's are drawn at its start."""
    chip, first = run[0].mapping.chip, run[0]
    cycle = 1e6 / chip.clock_hz
    if chip.cores == 1:
        return
    if len(run) > 1:
        busy = sum(overhead_cycles(kernel.cost, chip) for kernel in run) * cycle
        yield "overhead", Span("overheads in all", start, end, "summary", busy, kind="overhead")
        return
    merges = f" and {counted(n, 'merge')}" if (n := first.cost.cores.merges) else ""
    names = {
        "overhead": f"the kernel{merges}",
        "wave_overhead": counted(first.cost.cores.waves, "wave"),
    }
    for kind, name in names.items():
        if busy := first.busy_cycles[kind] * cycle:
            done = min(start + busy, end)
            yield "overhead", Span(f"overhead of {name}", start, done, "overhead", busy, kind=kind)
            start = done


def _busy_times(run: Kernels, start: float, end: float) -> _Spans:
    chip = run[0].mapping.chip
    cycle = 1e6 / chip.clock_hz
    start += overhead_cycles(run[0].cost, chip) * cycle
    for unit in _UNITS:
        busy = sum(unit_cycles(kernel.cost)[unit] for kernel in run) * cycle
        waits, kind = _limits(run, unit)
        args = {"transfer_overhead_us": waits * cycle} if unit in _LINKS else {}
        yield (
            unit,
            Span("busy in all", start, end, "summary", busy, waits * cycle, args=args, kind=kind),
        )
    used = sum(kernel.cores_at_work * kernel.cost.latency_us for kernel in run)
    mean = used and used / latency_us(run)
    name, busy = f"{cores_of(mean, chip)} in the mean", (end - start) * mean / chip.cores
    yield "cores", Span(name, start, end, "summary", busy)


def _limits(run: Kernels, unit: str) -> tuple[float, str]:
    """The cycles in which a unit starts transfers, and the rate that holds it up for longest."""
    if unit not in _LINKS:
        return 0.0, ""
    cycles = {x: sum(own._activity.limits[unit][x] for own in run) for x in TRANSFER_LIMITS}
    return cycles.pop("transfer_overhead"), max(cycles, key=cycles.__getitem__)


def _events(kernel: KernelRecord, most: int) -> list[_Event] | None:
    """Those of its program, which needs no addresses for them. None if there are over `most`."""
    mapping = kernel.mapping
    if (played := mapping._native.events(kernel.index, most)) is None:
        return None
    if is_simple(mapping.chip):
        return [_Event(what, (unit,), start, end) for what, unit, start, end, _ in played]
    timed = (x for x in instructions(mapping, kernel.index).unrolled() if x.site.unit)
    return [
        _Event(what, units_of(own.site), start, end, own)
        for (what, _, start, end, _), own in zip(played, timed, strict=True)
    ]


def _cores_in_use(events: Sequence[_Event]) -> list[tuple[float, float, float]]:
    """Starts, ends and cores. Those of a compute stay in use until the next compute starts."""
    computes = [x for x in events if x.units[0] not in _LINKS]
    ordered = sorted((x.start, x.instruction.cores) for x in computes if x.instruction)
    steps = [next(own) for _, own in groupby(ordered, key=lambda step: step[1])]
    edges = [*(start for start, _ in steps), max((x.end for x in computes), default=0.0)]
    return [(*ends, cores) for ends, (_, cores) in zip(pairwise(edges), steps, strict=True)]


def _slices(
    kernel: KernelRecord, events: Sequence[_Event], start: float, end: float, count: int
) -> _Spans:
    """For how long each unit is busy, in each of `count` equal slices of the kernel."""
    chip, edges = kernel.mapping.chip, np.linspace(start, end, count + 1)
    cycle, slices = 1e6 / chip.clock_hz, list(pairwise(edges.tolist()))

    def within(starts: Sequence[float], lengths: ArrayLike, shares: ArrayLike = 1.0) -> list[float]:
        times = np.column_stack([starts, np.add(starts, lengths)]).ravel()
        done = np.repeat(np.cumsum(np.append(0.0, np.multiply(lengths, shares))), 2)[1:-1]
        at = (edges - start) / cycle - overhead_cycles(kernel.cost, chip)
        return list(map(float, np.diff(np.interp(at, times, done)) * cycle))

    for unit in _UNITS:
        if own := [event for event in events if unit in event.units]:
            starts, wait = [x.start for x in own], chip.transfer_overhead_cycles * (unit in _LINKS)
            busy, waits = (
                within(starts, [x.end - x.start for x in own]),
                within(starts, [wait] * len(own)),
            )
            _, kind = _limits([kernel], unit)
            for ends, *times in zip(slices, busy, waits, strict=True):
                yield unit, Span("", ends[0], ends[1], "slice", times[0], times[1], kind=kind)
    if steps := _cores_in_use(events):
        begun, ended, cores = zip(*steps, strict=True)
        used = within(begun, np.subtract(ended, begun), np.divide(cores, chip.cores))
        yield from (
            ("cores", Span("", *ends, "slice", x)) for ends, x in zip(slices, used, strict=True)
        )


def _played(
    kernels: Kernels, deadline: float
) -> tuple[dict[int, list[tuple[str, Span]]], dict[int, _Turns], bool]:
    """By a kernel's index, as many events and cores' turns as fit; and whether the time ran out."""
    now, played, left = time.perf_counter(), dict[int, list[tuple[str, Span]]](), MOST_EVENTS
    stop = now + (deadline - now) * _SHARE_FOR_PLAYING
    of_kinds, of_cores, turns_left = dict[int, _Turns | None](), dict[int, _Turns](), MOST_EVENTS
    folds = sorted(kernel_folds(kernels), key=lambda fold: -fold.total_us)
    firsts = {fold.first.index: fold.first for fold in folds}
    # The first of each kind gets its events first.
    for kernel in (*firsts.values(), *(x for x in kernels if x.index not in firsts)):
        if time.perf_counter() >= stop:
            return played, of_cores, True
        chip = kernel.mapping.chip
        if events := _events(kernel, min(left, _MOST_IN_KERNEL)):
            played[kernel.index], left = list(_event_spans(kernel, events)), left - len(events)
            fits = kernel.cost.cores.waves * len(shown_cores(chip.cores)) <= turns_left
            if chip.cores > 1 and fits and kernel.same_as not in of_kinds:
                of_kinds[kernel.same_as] = _turns(kernel, events)
        own = of_kinds.get(kernel.same_as)
        if own and (count := sum(map(len, own.values()))) <= turns_left:
            of_cores[kernel.index], turns_left = own, turns_left - count
    return played, of_cores, False


def _turns(kernel: KernelRecord, events: Sequence[_Event]) -> _Turns | None:
    computes, adds = defaultdict[int, list[tuple[float, float]]](list), []
    for (action, number), _, start, end, own in events:
        if action == "compute":
            computes[number].append((start, end))
        elif action == "add" and own:
            adds.append((start, end, own.cores))
    return turns(kernel, computes, adds)


def _span(
    kernel: KernelRecord, name: str, start: float, end: float, args: Mapping[str, object] = {}
) -> Span:
    """From cycles of its program."""
    chip = kernel.mapping.chip
    cycle = 1e6 / chip.clock_hz
    first = kernel.start_us + overhead_cycles(kernel.cost, chip) * cycle
    # Rounding may carry the last a hair past the kernel's end.
    start, end = (min(first + x * cycle, kernel.end_us) for x in (start, end))
    return Span(name, start, end, "event", args=args)


def _event_spans(kernel: KernelRecord, events: Sequence[_Event]) -> _Spans:
    workload, chip, names = kernel.mapping.workload, kernel.mapping.chip, kernel_names(kernel)
    span = partial(_span, kernel)
    labels: dict[tuple[str, int], tuple[str, dict[str, object]]] = {}
    for action, number in {event.what for event in events}:
        if action in ("load", "store"):
            labels[action, number] = f"{action} {names[workload._tensor_names[number]]}", {}
        else:
            op, verb = workload.ops[number], f"{action} " * (action != "compute")
            nodes: dict[str, object] = {"nodes": listed(op.nodes, len(op.nodes))}
            labels[action, number] = verb + names[op.output.tensor], nodes if op.nodes else {}
    for what, units, start, end, own in events:
        name, args = labels[what]
        if own and own.site.unit in _LINKS:
            args = args | {"bytes": own.bytes, "limit": limit_of(own, chip)}
        elif own:
            args = args | {"cores": own.cores}
        yield from ((unit, span(name, start, end, args)) for unit in units)
    for start, end, cores in _cores_in_use(events):
        yield "cores", span(cores_of(cores, chip), start, end, {"cores": cores})
