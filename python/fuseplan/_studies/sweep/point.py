"""One row of a sweep."""

from dataclasses import dataclass, field
from typing import Literal

from fuseplan._core.contest import HardwareSpec, Schedule
from fuseplan._core.values import brief_fields


@dataclass(frozen=True, slots=True, repr=False)
class SweepPoint:
    """One row. Unless `status` is `ok`, the fields after it are None.

    `infeasible` means that no schedule exists, and `not_found` that none was found. Only the
    result in a `SweepError` or a `SweepInterrupted` has `unfinished` rows. `working_set` is the
    most fast memory that `schedule` uses.
    """

    capacity: int
    bandwidth: float
    native: tuple[int, ...]
    status: Literal["ok", "infeasible", "not_found", "unfinished"]
    latency: float | None = None
    lower_bound: float | None = None
    working_set: int | None = None
    schedule: Schedule | None = field(default=None, repr=False)

    __repr__ = brief_fields

    @property
    def feasible(self) -> bool:
        """Whether the row has a schedule."""
        return self.schedule is not None

    @property
    def gap(self) -> float | None:
        """`latency / lower_bound - 1`; 0 means that the schedule is proved optimal."""
        if self.latency is None or self.lower_bound is None:
            return None
        if self.lower_bound == 0:
            return None if self.latency else 0.0
        return self.latency / self.lower_bound - 1

    @property
    def hardware(self) -> HardwareSpec:
        return HardwareSpec(self.capacity, self.bandwidth, self.native)
