"""What the plots of sweeps share. They need the extra `plot`."""

import io
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from fuseplan._core.errors import FuseplanError
from fuseplan._core.extras import require
from fuseplan._core.files import StrPath, write_atomically

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_FORMATS = ("png", "svg", "pdf")
# Values that span more than this factor get a logarithmic axis.
_LINEAR_SPAN = 10


def plot_format(path: StrPath | None) -> str:
    """The format for `path`. Raises if the plot could not be made, so call it before long work."""
    for module in "figure", "backends.backend_agg":
        require(f"matplotlib.{module}", extra="plot", feature="a plot")
    suffix = os.path.splitext(path or "")[1][1:].lower() or _FORMATS[0]
    if suffix not in _FORMATS:
        raise FuseplanError(f"{path}: a plot's name must end in .png, .svg or .pdf")
    return suffix


def new_figure(path: StrPath | None, width: float, height: float) -> "Figure":
    plot_format(path)
    from matplotlib.figure import Figure

    return Figure(figsize=(width, height), layout="constrained")


def scale_axes(axes: "Axes", xs: Sequence[float], ys: Sequence[float]) -> None:
    from matplotlib.ticker import EngFormatter, LogLocator, NullFormatter

    if xs and max(xs) > _LINEAR_SPAN * min(xs):
        axes.set_xscale("log")
        axes.xaxis.set_minor_formatter(NullFormatter())
    if ys and max(ys) > _LINEAR_SPAN * min(ys) > 0:
        axes.set_yscale("log")
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5), numticks=40))
        axes.yaxis.set_minor_formatter(NullFormatter())
    else:
        axes.set_ylim(0, 1.05 * max(ys, default=0) or 1)
    for axis in axes.xaxis, axes.yaxis:
        axis.set_major_formatter(EngFormatter(sep=""))
    axes.grid(alpha=0.3)


def saved(figure: "Figure", path: StrPath | None) -> "Figure":
    if path is not None:
        image = io.BytesIO()
        figure.savefig(image, format=plot_format(path), dpi=150)
        write_atomically(path, image.getvalue())
    return figure
