"""The plot of latency against capacity."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from fuseplan._core.files import StrPath
from fuseplan._core.wording import by
from fuseplan._studies.plot import new_figure, saved, scale_axes
from fuseplan._studies.sweep.point import SweepPoint

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MARKERS = "osD^v"


def draw(curves: Sequence[Sequence[SweepPoint]], path: StrPath | None) -> "Figure":
    """Each curve has one bandwidth and native size, and rising capacities."""
    figure = new_figure(path, 8, 4.5)
    axes = figure.subplots()
    latencies: list[float] = []
    for at, curve in enumerate(curves):
        solved = {point.capacity: point.latency for point in curve if point.latency is not None}
        latencies += solved.values()
        label = f"bandwidth {curve[0].bandwidth:g}, native {by(curve[0].native)}"
        # Colours repeat after ten lines.
        marker = _MARKERS[at // 10 % len(_MARKERS)]
        axes.plot(list(solved), list(solved.values()), marker=marker, markersize=4, label=label)
    points = [point for curve in curves for point in curve]
    capacities = [point.capacity for point in points]
    if unfit := sorted({p.capacity for p in points if p.status in ("infeasible", "not_found")}):
        on_the_axis = axes.get_xaxis_transform()
        axes.plot(unfit, [0.02] * len(unfit), "kx", transform=on_the_axis, label="no schedule")

    scale_axes(axes, capacities, latencies)
    axes.set(xlabel="fast memory capacity (elements)", ylabel="latency")
    if curves:
        figure.legend(loc="outside right upper", fontsize="small")

    return saved(figure, path)
