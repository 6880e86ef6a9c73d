"""One row of a sizing."""

from collections import abc
from dataclasses import dataclass, field
from typing import Literal

from fuseplan._core.chip.chip import Chip
from fuseplan._core.chip.cost import Cost
from fuseplan._core.chip.mapping import Mapping
from fuseplan._core.chip.solve import objective_value
from fuseplan._core.stopping import relative_gap
from fuseplan._core.units import with_unit
from fuseplan._core.values import FrozenDict


@dataclass(frozen=True, slots=True, repr=False)
class SizePoint:
    """One chip, and the best mapping for it. Unless `status` is `ok`, its figures are None.

    Only the result in a `SweepError` or a `SweepInterrupted` has `unfinished` rows. `bounds` has
    the lower bound of each objective that the chip can price.
    """

    chip: Chip
    objective: str
    status: Literal["ok", "not_found", "unfinished"]
    mapping: Mapping | None = None
    cost: Cost | None = field(default=None, hash=False)
    bounds: abc.Mapping[str, float] = field(default_factory=FrozenDict, hash=False)

    @property
    def scratchpad_bytes(self) -> int:
        return self.chip.scratchpad_bytes

    @property
    def dram_bytes_per_second(self) -> float:
        return self.chip.dram_bytes_per_second

    @property
    def array(self) -> tuple[int, int]:
        return self.chip.array

    @property
    def latency_us(self) -> float | None:
        return None if self.cost is None else self.cost.latency_us

    @property
    def dram_bytes(self) -> int | None:
        return None if self.cost is None else self.cost.dram_bytes

    @property
    def energy_uj(self) -> float | None:
        return None if self.cost is None else self.cost.energy_uj

    @property
    def peak_scratchpad_bytes(self) -> int | None:
        return None if self.cost is None else self.cost.peak_scratchpad_bytes

    @property
    def value(self) -> float | None:
        """In the objective's unit, as `lower_bound` is."""
        return None if self.cost is None else objective_value(self.cost, self.objective)

    @property
    def lower_bound(self) -> float | None:
        return self.bounds.get(self.objective)

    @property
    def gap(self) -> float | None:
        """`value / lower_bound - 1`; 0 means that the mapping is proved optimal."""
        if self.value is None or self.lower_bound is None:
            return None
        return relative_gap(self.value, self.lower_bound)

    def __repr__(self) -> str:
        outcome = self.status if self.value is None else f"{self.objective} {self.value:,.6g}"
        size = with_unit(self.scratchpad_bytes, "B")
        return f"<SizePoint: {size}, {curve_name(self)}: {outcome}>"


def curve_name(point: SizePoint) -> str:
    return f"{with_unit(point.dram_bytes_per_second, 'B/s')}, {point.array[0]}x{point.array[1]}"
