"""The roofline plot: each kernel's rate of work, against its work for each DRAM byte."""

import math
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from fuseplan._core.wording import percent
from fuseplan._report.chip.records import MappingRecord, array_cells
from fuseplan._report.chip.render import tables
from fuseplan._report.chip.render.folding import Fold
from fuseplan._report.chip.render.units import amount
from fuseplan._report.markup import Markup, label, picture, rect, tag, tooltip

_LEFT, _TOP, _BOTTOM = 86, 8, 330
# The strips beside the logarithmic axes, for kernels with no operations or no traffic.
_STRIP = 56
_MOST_LABELS, _LETTER = 8, 6.3

_Box = tuple[float, float, float, float]


class _Decades(NamedTuple):
    """A logarithmic axis from 10 ** `low` at `start` to 10 ** `high` at `end`."""

    low: float
    high: float
    start: float
    end: float

    def at(self, value: float) -> float:
        share = (math.log10(value) - self.low) / (self.high - self.low)
        return self.start + share * (self.end - self.start)

    def ticks(self) -> Iterator[float]:
        step = math.ceil((self.high - self.low) / 9)
        return (10.0**x for x in range(math.ceil(self.low), math.floor(self.high) + 1, step))


class _Dot(NamedTuple):
    fold: Fold
    x: float
    y: float
    radius: float


def roofline(
    explanation: MappingRecord, folds: Sequence[Fold], linked: Collection[int], width: float
) -> Markup:
    """`linked` are the kernels that have a section to link to."""
    chip, total = explanation.mapping.chip, explanation.cost.latency_us
    bandwidth = chip.dram_bytes_per_second * chip.dram_efficiency
    roofs = {
        "arrays": array_cells(chip) * chip.clock_hz * chip.matrix_efficiency,
        "vector": chip.vector_lanes * chip.clock_hz,
    }
    points = [_point(fold) for fold in folds]
    intensities = [x for x, _ in points if 0 < x < math.inf]
    right = width - _STRIP * any(x == math.inf for x, _ in points)
    bottom = _BOTTOM - _STRIP / 2 * any(y == 0 for _, y in points)
    across = _axis([*intensities, *(x / bandwidth for x in roofs.values())], _LEFT, right, 0.4)
    up = _axis([*(y for _, y in points if y), *roofs.values()], bottom, _TOP, 0.25)
    dots = [
        _Dot(
            fold,
            x=_LEFT + 24 if y == 0 else (right + width) / 2 if x == math.inf else across.at(x),
            y=up.at(y) if y else (bottom + _BOTTOM) / 2,
            radius=3 + 15 * math.sqrt(fold.total_us / total),
        )
        for fold, (x, y) in zip(folds, points, strict=True)
    ]
    dots.sort(key=lambda dot: -dot.radius)
    taken: list[_Box] = []
    return picture(
        width,
        _BOTTOM + 38,
        "operations a second against operations for each DRAM byte",
        _grid(across, up, width),
        _roofs(roofs, bandwidth, across, up, width, taken),
        (_dot(dot, total, dot.fold.first.index in linked) for dot in dots),
        _labels(dots, total, width, taken),
    )


def _point(fold: Fold) -> tuple[float, float]:
    work, cost = fold.first.operations, fold.first.cost
    if not work:
        return 0.0, 0.0
    return work / cost.dram_bytes if cost.dram_bytes else math.inf, work / cost.latency_us * 1e6


def _axis(values: Sequence[float], start: float, end: float, margin: float) -> _Decades:
    return _Decades(math.log10(min(values)) - margin, math.log10(max(values)) + margin, start, end)


def _grid(across: _Decades, up: _Decades, width: float) -> Iterator[Markup]:
    yield rect(_LEFT, _TOP, across.end - _LEFT, up.start - _TOP, "track")
    for value in across.ticks():
        yield tag("path", d=f"M{across.at(value):.1f} {_TOP}V{up.start}", kind="grid")
        yield label(across.at(value), _BOTTOM + 15, f"{value:,g}", "middle faint")
    for value in up.ticks():
        yield tag("path", d=f"M{_LEFT} {up.at(value):.1f}H{across.end}", kind="grid")
        yield label(_LEFT - 8, up.at(value) + 4, amount(value, "Op/s"), "end faint")
    if across.end < width:
        yield rect(across.end + 4, _TOP, _STRIP - 4, up.start - _TOP, "track")
        yield label(width, _BOTTOM + 15, "no traffic", "end faint")
    if up.start < _BOTTOM:
        yield rect(_LEFT, up.start + 4, across.end - _LEFT, _STRIP / 2 - 4, "track")
        yield label(_LEFT - 8, _BOTTOM - 8, "only moves", "end faint")
    about = "operations for each DRAM byte (a MAC is one)"
    yield label((_LEFT + across.end) / 2, _BOTTOM + 33, about, "middle faint")


def _roofs(
    roofs: dict[str, float],
    bandwidth: float,
    across: _Decades,
    up: _Decades,
    width: float,
    taken: list[_Box],
) -> Iterator[Markup]:
    foot, ridge = max(10**across.low * bandwidth, 10**up.low), max(roofs.values())
    (x, y), end = ((across.at(rate / bandwidth), up.at(rate)) for rate in (foot, ridge))
    yield tag("path", d=f"M{x:.1f} {y:.1f}L{end[0]:.1f} {end[1]:.1f}", kind="roof dram")
    names = [(end[0] - 40, end[1] - 1, f"DRAM {amount(bandwidth, 'B/s')}")]
    for unit, rate in roofs.items():
        start = f"M{across.at(rate / bandwidth):.1f} {up.at(rate):.1f}"
        yield tag("path", d=f"{start}H{width}", kind=f"roof {unit}")
        taken.append((across.at(rate / bandwidth), up.at(rate) - 1, width, up.at(rate) + 1))
        names.append((across.end - 6, up.at(rate) - 6, f"{unit} {amount(rate, 'Op/s')}"))
    for x, y, text in names:
        taken.append((x - _LETTER * 1.15 * len(text), y - 11, x, y + 3))
        yield label(x, y, text, "end strong")


def _dot(dot: _Dot, total_us: float, is_linked: bool) -> Markup:
    fold, kernel = dot.fold, dot.fold.first
    about = f"#{kernel.index} {fold.label}: {percent(fold.total_us, total_us)} of the time"
    return tag(
        "a",
        tooltip(about, tables.findings(kernel)[0]),
        tag("circle", cx=float(dot.x), cy=float(dot.y), r=dot.radius, kind=f"dot {kernel.binds}"),
        href=f"#kernel-{kernel.index}" if is_linked else None,
    )


def _labels(
    dots: Sequence[_Dot], total_us: float, width: float, taken: list[_Box]
) -> Iterator[Markup]:
    """Names the largest dots, each at the nearest place that is free, if there is one."""
    taken += [(x - r, y - r, x + r, y + r) for _, x, y, r in dots]
    for fold, x, y, radius in dots[:_MOST_LABELS]:
        if fold.total_us < total_us / 100:
            return
        length = _LETTER * len(fold.short_label)
        for drop, side in ((d, s) for d in (0, 16, -16, 32, -32, 48, 64, 80, 96) for s in (1, -1)):
            near, level = x + side * (radius + 5 + abs(drop) / 3), y + drop
            box = (
                min(near, near + side * length),
                level - 7,
                max(near, near + side * length),
                level + 7,
            )
            is_inside = box[0] > _LEFT and box[2] < width and box[1] > _TOP and box[3] < _BOTTOM
            if is_inside and not any(_overlap(box, other) for other in taken):
                taken.append(box)
                if drop:
                    yield tag("path", d=f"M{x:.1f} {y:.1f}L{near:.1f} {level:.1f}", kind="leader")
                yield label(
                    near + side * 2, level + 4, fold.short_label, "halo" if side > 0 else "halo end"
                )
                break


def _overlap(a: _Box, b: _Box) -> bool:
    return a[0] < b[2] and b[0] < a[2] and a[1] < b[3] and b[1] < a[3]
