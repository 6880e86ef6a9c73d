"""A sizing's table."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, overload

from fuseplan._core.checks import real_between
from fuseplan._core.files import StrPath
from fuseplan._core.wording import by, counted
from fuseplan._studies.size.grid import SWEPT, curves
from fuseplan._studies.size.plot import draw
from fuseplan._studies.size.point import SizePoint
from fuseplan._studies.table import csv_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

WITHIN = 0.05

_FIGURES = ("latency_us", "dram_bytes", "energy_uj", "peak_scratchpad_bytes")
_COLUMNS = (*SWEPT, "status", *_FIGURES, "objective", "lower_bound", "gap")


@dataclass(frozen=True, slots=True, repr=False)
class SizeResult(Sequence[SizePoint]):
    """A sequence of points. The scratchpad varies fastest, then the bandwidth, then the array."""

    points: tuple[SizePoint, ...]

    def smallest(self, *, within: float = WITHIN) -> list[SizePoint]:
        """For each bandwidth and array that has a mapping, the point with the least scratchpad
        whose objective is at most `1 + within` times the best of theirs.
        """
        slack, chosen = 1 + real_between(within, "within"), []
        for curve in curves(self.points):
            if values := [(point, point.value) for point in curve if point.value is not None]:
                best = min(value for _, value in values)
                chosen.append(next(point for point, value in values if value <= best * slack))
        return chosen

    def to_json(self) -> dict[str, Any]:
        """The rows of `points` and of `smallest()`, without the mappings."""
        return {"points": list(map(_row, self)), "smallest": list(map(_row, self.smallest()))}

    def to_csv(self, path: StrPath | None = None) -> str:
        """The table as text, which is also written to `path` if that is given."""
        return csv_text(_COLUMNS, (_row(x) | {"array": by(x.array)} for x in self), path)

    def plot(self, path: StrPath | None = None) -> "Figure":
        """Latency, traffic and energy against the scratchpad, each with its lower bound.

        It is also saved to `path`, if given. Needs the extra `plot`.
        """
        return draw(curves(self.points), self.smallest(), WITHIN, path)

    @overload
    def __getitem__(self, index: int) -> SizePoint: ...
    @overload
    def __getitem__(self, index: slice) -> "SizeResult": ...
    def __getitem__(self, index: int | slice) -> "SizePoint | SizeResult":
        return SizeResult(self.points[index]) if isinstance(index, slice) else self.points[index]

    def __len__(self) -> int:
        return len(self.points)

    def __repr__(self) -> str:
        mapped = sum(point.status == "ok" for point in self.points)
        return f"<SizeResult: {counted(len(self), 'point')}, {mapped:,} with a mapping>"


def _row(point: SizePoint) -> dict[str, Any]:
    row = {name: getattr(point, name) for name in _COLUMNS}
    return row | {"array": list(point.array), "gap": None if point.gap == math.inf else point.gap}
