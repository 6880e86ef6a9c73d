"""The plot of latency, traffic and energy against the scratchpad."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from fuseplan._core.chip.solve import objective_value
from fuseplan._core.files import StrPath
from fuseplan._core.units import with_unit
from fuseplan._studies.plot import new_figure, saved, scale_axes
from fuseplan._studies.size.point import SizePoint, curve_name

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Each objective's label, its unit in the plot, and how many of its own make one of those.
_PANELS = {
    "latency": ("latency", "s", 1e6),
    "traffic": ("DRAM traffic", "B", 1),
    "energy": ("energy", "J", 1e6),
}
_MARKERS = "osD^v"

_Curves = Sequence[Sequence[SizePoint]]


def draw(
    curves: _Curves, smallest: Sequence[SizePoint], within: float, path: StrPath | None
) -> "Figure":
    points = [point for curve in curves for point in curve]
    has_energy = any(point.chip.energy_pj for point in points)
    goals = [goal for goal in _PANELS if has_energy or goal != "energy"]
    figure = new_figure(path, 9, 0.6 + 2.6 * len(goals))
    panels = figure.subplots(len(goals), sharex=True)
    for goal, axes in zip(goals, panels, strict=True):
        _panel(axes, goal, curves, smallest, within)
    panels[-1].set_xlabel("scratchpad")
    if points:
        panels[0].set_title(f"mapped for the least {points[0].objective}", fontsize="medium")
        handles, labels = panels[0].get_legend_handles_labels()
        figure.legend(handles, labels, loc="outside right upper", fontsize="small")
    return saved(figure, path)


def _panel(
    axes: "Axes", goal: str, curves: _Curves, smallest: Sequence[SizePoint], within: float
) -> None:
    from matplotlib.ticker import EngFormatter, LogLocator, NullLocator

    label, symbol, unit = _PANELS[goal]

    def line(points: Sequence[SizePoint]) -> tuple[list[int], list[float]]:
        sizes = [x.scratchpad_bytes for x in points if x.cost]
        return sizes, [objective_value(x.cost, goal) / unit for x in points if x.cost]

    heights = []
    for at, curve in enumerate(curves):
        sizes, values = line(curve)
        bounds = [point.bounds[goal] / unit for point in curve if point.cost]
        # Colours repeat after ten lines.
        colour, marker = f"C{at % 10}", _MARKERS[at // 10 % len(_MARKERS)]
        axes.plot(sizes, values, color=colour, marker=marker, ms=4, label=curve_name(curve[0]))
        axes.plot(sizes, bounds, "--", color=colour, linewidth=1)
        heights += values + bounds
    axes.plot([], [], "k--", linewidth=1, label="lower bound")
    axes.plot(*line(smallest), "ko", ms=11, mfc="none", label=f"smallest within {within:.0%}")
    unfit = sorted({x.scratchpad_bytes for c in curves for x in c if x.status == "not_found"})
    if unfit:
        on_the_axis = axes.get_xaxis_transform()
        axes.plot(unfit, [0.04] * len(unfit), "kx", transform=on_the_axis, label="no mapping")

    scale_axes(axes, [], heights)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_locator(LogLocator(base=2, numticks=9))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_formatter(lambda size, _: with_unit(size, "B"))
    axes.yaxis.set_major_formatter(EngFormatter(symbol))
    axes.set_ylabel(label)
