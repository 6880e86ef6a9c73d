"""A sweep's table."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, overload

from fuseplan._core.checks import real_between
from fuseplan._core.files import StrPath
from fuseplan._core.wording import by
from fuseplan._studies.sweep.plot import draw
from fuseplan._studies.sweep.point import SweepPoint
from fuseplan._studies.table import csv_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_COLUMNS = (
    "capacity",
    "bandwidth",
    "native",
    "status",
    "feasible",
    "latency",
    "lower_bound",
    "gap",
    "working_set",
)


@dataclass(frozen=True, slots=True, repr=False)
class SweepResult(Sequence[SweepPoint]):
    """A sequence of points. Capacity varies fastest, then bandwidth, then the native size."""

    points: tuple[SweepPoint, ...]

    def least_capacity(self, *, within: float = 0.01) -> list[SweepPoint]:
        """For each bandwidth and native size that has a schedule, the point of least capacity whose
        latency is at most `1 + within` times the best.
        """
        within = real_between(within, "within")
        return [
            next(p for p in curve if _latency(p) <= _latency(curve[-1]) * (1 + within))
            for curve in ([p for p in line if p.feasible] for line in self._curves())
            if curve
        ]

    def to_json(self) -> dict[str, Any]:
        """`{"points": [row, ...]}`, without the schedules."""
        rows = ({name: getattr(point, name) for name in _COLUMNS} for point in self.points)
        return {"points": [row | {"native": list(row["native"])} for row in rows]}

    def to_csv(self, path: StrPath | None = None) -> str:
        """The table as text, which is also written to `path` if that is given."""
        rows = (row | {"native": by(row["native"])} for row in self.to_json()["points"])
        return csv_text(_COLUMNS, rows, path)

    def plot(self, path: StrPath | None = None) -> "Figure":
        """Latency against capacity, also saved to `path` if given. Needs the extra `plot`."""
        return draw(self._curves(), path)

    def _curves(self) -> list[list[SweepPoint]]:
        """The points of each bandwidth and native size, by rising capacity."""
        curves: dict[object, list[SweepPoint]] = {}
        for point in self.points:
            curves.setdefault((point.bandwidth, point.native), []).append(point)
        return [sorted(curve, key=lambda point: point.capacity) for curve in curves.values()]

    @overload
    def __getitem__(self, index: int) -> SweepPoint: ...
    @overload
    def __getitem__(self, index: slice) -> "SweepResult": ...
    def __getitem__(self, index: int | slice) -> "SweepPoint | SweepResult":
        return SweepResult(self.points[index]) if isinstance(index, slice) else self.points[index]

    def __len__(self) -> int:
        return len(self.points)

    def __repr__(self) -> str:
        feasible = sum(point.feasible for point in self.points)
        return f"<SweepResult: {len(self):,} points, {feasible:,} with a schedule>"


def _latency(point: SweepPoint) -> float:
    return math.inf if point.latency is None else point.latency
