"""A chip's four adjustable numbers, as the fit sees them.

An efficiency appears as its reciprocal, so that a latency is piecewise linear in all four.
"""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from fuseplan._core.chip.chip import Chip
from fuseplan._studies.calibrate.regression import Unknowns, Vector

OVERHEADS = ("kernel_overhead_cycles", "transfer_overhead_cycles")
EFFICIENCIES = ("matrix_efficiency", "dram_efficiency")
NUMBERS = (*OVERHEADS, *EFFICIENCIES)


def unknowns_of(chip: Chip, free: Collection[str], shortest_us: float) -> Unknowns:
    """An overhead is large if it is as long as the shortest row. The ranges are a `Chip`'s."""
    given = [getattr(chip, x) for x in OVERHEADS] + [1 / getattr(chip, x) for x in EFFICIENCIES]
    cycles = min(shortest_us * chip.clock_hz / 1e6, 1e12)
    return Unknowns(
        given=np.array(given),
        least=np.array([0.0, 0.0, 1.0, 1.0]),
        most=np.array([1e12, 1e12, 1e6, 1e6]),
        scale=np.array([cycles, cycles, 1.0, 1.0]),
        is_free=np.array([name in free for name in NUMBERS]),
    )


def with_numbers(chip: Chip, numbers: Vector) -> Chip:
    values: dict[str, Any] = dict(zip(NUMBERS, [*numbers[:2], *1 / numbers[2:]], strict=True))
    return replace(chip, **values)
