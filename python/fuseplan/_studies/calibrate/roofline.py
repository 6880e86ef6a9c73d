"""The baseline: one overhead, plus the longer of the arithmetic and the least traffic."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from fuseplan._core.chip.chip import Chip
from fuseplan._core.chip.solve import lower_bound
from fuseplan._core.chip.workload import Workload
from fuseplan._studies.calibrate.regression import Unknowns, Vector, fitted

_ENDLESS_ROOM = 2**48


class Roofline:
    """It takes the chip's numbers, and has no use for the overhead of a transfer."""

    def __init__(self, workloads: Sequence[Workload], chip: Chip) -> None:
        roomy = replace(chip, scratchpad_bytes=_ENDLESS_ROOM)
        least_bytes = np.array([lower_bound(x, roomy, "traffic") for x in workloads])
        cells = chip.arrays * chip.array[0] * chip.array[1]
        self._cycle_us = 1e6 / chip.clock_hz
        self._matrix_us = np.array([x.macs / cells for x in workloads]) * self._cycle_us
        self._dram_us = least_bytes / chip.dram_bytes_per_second * 1e6

    def latencies_us(self, numbers: Sequence[float] | Vector) -> Vector:
        overhead, _, matrix, dram = numbers
        busy = np.maximum(self._matrix_us * matrix, self._dram_us * dram)
        return np.asarray(overhead * self._cycle_us + busy)

    def fit(self, measured_us: Vector, rows: Sequence[int], unknowns: Unknowns) -> Vector:
        """From several starts, since a roof that no row touches has no slope to follow."""

        def ratios(numbers: Vector) -> Vector:
            return (self.latencies_us(numbers) / measured_us)[list(rows)]

        roofs = (np.maximum(x, 1e-30) for x in (self._matrix_us, self._dram_us))
        touching = [(measured_us / roof)[list(rows)].min() for roof in roofs]
        slownesses = product(*zip(unknowns.given[2:], touching, strict=True))
        return fitted(ratios, ([0, unknowns.given[1], *x] for x in slownesses), unknowns)
