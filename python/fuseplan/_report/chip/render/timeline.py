"""Kernels over time: how busy each unit is, with the scratchpad under them on the same axis."""

from collections.abc import Callable, Collection, Sequence

from fuseplan._core.wording import shown
from fuseplan._report.chip.records import KernelRecord, busy_cycles
from fuseplan._report.chip.render import tables
from fuseplan._report.chip.render.folding import Kernels, latency_us, stretches
from fuseplan._report.chip.render.nest import short_names
from fuseplan._report.chip.render.units import LIMIT_NAMES, micros, room
from fuseplan._report.markup import Markup, label, picture, rect, tag, time_ticks, tooltip

_MOST_STRETCHES = 600
_LEFT = 86
# The top and the height of each row.
_KERNELS, _ROOM = (0, 22), (140, 64)
_UNITS = {"arrays": (28, 28), "vector": (61, 28), "dram": (94, 28)}
_AXIS = _ROOM[0] + _ROOM[1]


def timeline(kernels: Kernels, linked: Collection[int], width: float) -> Markup:
    """`kernels` are drawn end to end. `linked` are those that have a section to link to."""
    runs, total = stretches(kernels, _MOST_STRETCHES), latency_us(kernels)
    capacity = kernels[0].mapping.chip.scratchpad_bytes

    def x(time: float) -> float:
        return _LEFT + time / total * (width - _LEFT)

    edges, time = [float(_LEFT)], 0.0
    for run in runs:
        edges.append(x(time := time + latency_us(run)))

    def area(row: tuple[int, int], shares: Sequence[float], kind: str) -> Markup:
        floor = row[0] + row[1]
        pairs = zip(shares, edges[1:], strict=True)
        steps = "".join(f"V{floor - row[1] * share:.1f}H{end:.1f}" for share, end in pairs)
        return tag("path", d=f"M{_LEFT} {floor}{steps}V{floor}Z", kind=f"solid {kind}")

    def fullest(size: Callable[[KernelRecord], int]) -> list[float]:
        return [max(map(size, run)) / capacity for run in runs]

    rows = {"kernel": _KERNELS, "scratchpad": _ROOM}
    rows |= {LIMIT_NAMES[unit]: row for unit, row in _UNITS.items()}
    return picture(
        width,
        _AXIS + 22,
        "busy units and scratchpad over time",
        [label(_LEFT - 8, top + high / 2 + 4, name, "end") for name, (top, high) in rows.items()],
        [rect(_LEFT, top, width - _LEFT, high, "track") for top, high in rows.values()],
        [area(row, [_busy(run, unit) for run in runs], unit) for unit, row in _UNITS.items()],
        area(_ROOM, fullest(lambda kernel: kernel.cost.peak_scratchpad_bytes), "sliced"),
        area(_ROOM, fullest(lambda kernel: kernel.held_bytes), "whole"),
        (_stretch(run, edges[at], edges[at + 1], linked) for at, run in enumerate(runs)),
        tag("path", d=f"M{_LEFT} {_ROOM[0]}H{width}", kind="capacity"),
        label(width, _ROOM[0] - 5, room(capacity), "end limit"),
        label(_LEFT - 24, _AXIS + 17, "µs", "end faint"),
        time_ticks(total, x, _AXIS, width),
    )


def _busy(run: Kernels, unit: str) -> float:
    cycles = sum(kernel.cost.latency_cycles for kernel in run)
    return cycles and sum(busy_cycles(kernel.cost)[unit] for kernel in run) / cycles


def _stretch(run: Kernels, left: float, right: float, linked: Collection[int]) -> Markup:
    main, width = max(run, key=lambda kernel: kernel.cost.latency_us), right - left
    about = [f"#{main.index} {shown(main.name)}", tables.findings(main)[0]]
    if len(run) > 1:
        about.insert(0, f"#{run[0].index}-{run[-1].index}: {micros(latency_us(run))}. The longest:")
    names = shown(main.name), short_names([main.name])[main.name]
    name = next((x for x in names if width > 6.5 * len(x) + 4 and len(run) == 1), "")
    target = next((x for x in (main.index, main.same_as) if x in linked), None)
    return tag(
        "a",
        tooltip(*about),
        rect(left, 0, width, _KERNELS[1], f"band {main.binds}{' divided' * (width > 5)}"),
        name and label(left + width / 2, 15, name, "middle"),
        rect(left, 0, width, _AXIS, "column divided" if width > 25 else "column"),
        href=None if target is None else f"#kernel-{target}",
    )
