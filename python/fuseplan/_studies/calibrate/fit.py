"""Fitting a chip's numbers to timings: under a roofline, and under the mapper.

The mapper's mappings change with the numbers. So each workload keeps the mappings found for it so
far, and its latency is the least of theirs. The regression prices those again and again, and the
mapper runs only between regressions, to add to them.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from itertools import compress, product

import numpy as np

from fuseplan._core.chip.chip import Chip
from fuseplan._core.chip.evaluate import evaluate
from fuseplan._core.chip.mapping import Mapping
from fuseplan._core.chip.solve import Solution, lower_bound, solve
from fuseplan._core.errors import FuseplanError, placed
from fuseplan._core.stopping import StopRules
from fuseplan._studies.calibrate.measurements import Measurement
from fuseplan._studies.calibrate.numbers import NUMBERS, Regression, Vector
from fuseplan._studies.study import refuse_interrupted

_ITERATIONS_AN_OP, _FEWEST_ITERATIONS, _MOST_ITERATIONS = 20_000, 2_000, 1_000_000
# A mapping is balanced for the numbers that it was found with, and so holds the fit to them. Each
# round therefore also searches around them, this far away in proportion.
_SPREADS = (0.5, 0.25, 0.1, 0.05)
_PROBES = 2 * sum(not number.paid for number in NUMBERS.values())
# Those searches are short. The last is whole, or the efficiencies would make up for a weak one.
_SHORTER = 10
# A mapping that is this much slower than a workload's best is dropped.
_HOPELESS = 1.25
_ENDLESS_ROOM = 2**48

SEARCHES_A_ROW = _PROBES * len(_SPREADS) + 1


class Roofline:
    """The baseline: a kernel's overhead, and the longer of the arithmetic and the least traffic."""

    def __init__(self, rows: Sequence[Measurement], chip: Chip) -> None:
        roomy, self._chip = replace(chip, scratchpad_bytes=_ENDLESS_ROOM), chip
        least_bytes = np.array([lower_bound(row.workload, roomy, "traffic") for row in rows])
        macs_an_us = chip.arrays * chip.array[0] * chip.array[1] * chip.clock_hz / 1e6
        self.measured_us = np.array([row.latency_us for row in rows])
        self.matrix_us = np.array([row.workload.macs / macs_an_us for row in rows])
        self.dram_us = least_bytes / chip.dram_bytes_per_second * 1e6
        self.at_peak_us = np.maximum(self.matrix_us, self.dram_us)

    def latencies_us(self, chip: Chip) -> Vector:
        busy = self.matrix_us / chip.matrix_efficiency, self.dram_us / chip.dram_efficiency
        return np.asarray(chip.kernel_overhead_cycles / chip.clock_hz * 1e6 + np.maximum(*busy))

    def fit(self, rows: list[int]) -> Chip:
        """From several starts, since a roof that no row touches has no slope to follow."""
        measured, ideal = self.measured_us[rows], replace(self._chip, kernel_overhead_cycles=0)
        free = "kernel_overhead_cycles", "matrix_efficiency", "dram_efficiency"
        regression = Regression(self._chip, free, measured.min())
        touching = (
            np.clip((x[rows] / measured).max(), 1e-6, 1) for x in (self.matrix_us, self.dram_us)
        )
        given = ideal.matrix_efficiency, ideal.dram_efficiency
        starts = (
            regression.slowness(replace(ideal, matrix_efficiency=matrix, dram_efficiency=dram))
            for matrix, dram in product(*zip(given, touching, strict=True))
        )

        def errors(chip: Chip) -> Vector:
            return np.asarray(self.latencies_us(chip)[rows] / measured - 1)

        return regression.chip(regression.fitted(errors, starts, regression.free))


class MapperFit:
    """Fits `chip` to some of `rows`. A later fit builds on the mappings of an earlier one."""

    def __init__(
        self,
        rows: Sequence[Measurement],
        chip: Chip,
        free: Collection[str],
        rules: StopRules,
        searched: Callable[[], None],
    ) -> None:
        self._rows, self._chip, self._free = rows, chip, free
        self._rules, self._searched = rules, searched
        self._known: dict[int, list[Mapping]] = {}

    def solve(self, at: int, chip: Chip, shorter: int = 1) -> Solution:
        row, rules, iterations = self._rows[at], self._rules, self._rules.iterations
        if iterations is None:
            iterations = min(_ITERATIONS_AN_OP * len(row.workload.ops), _MOST_ITERATIONS)
        iterations = max(iterations // shorter, min(iterations, _FEWEST_ITERATIONS))
        with placed(row.place, FuseplanError):
            found = solve(
                row.workload, chip, "latency", None, iterations, rules.seed, rules.threads
            )
        refuse_interrupted(found.stop_reason)
        self._searched()
        return found

    def fit(self, rows: list[int], start: Chip) -> tuple[Chip, list[str]]:
        """The chip, and what the rows leave in doubt."""
        measured = np.array([self._rows[at].latency_us for at in rows])
        regression = Regression(self._chip, self._free, measured.min())
        new = [at for at in rows if at not in self._known]
        known = [self._known.setdefault(at, []) for at in rows]

        def latencies(chip: Chip) -> list[list[float]]:
            return [
                [evaluate(x.with_chip(chip)).latency_us for x in mappings] for mappings in known
            ]

        def errors(chip: Chip) -> Vector:
            return np.asarray([min(row) for row in latencies(chip)] / measured - 1)

        slowness = regression.allowed(regression.slowness(start), regression.free)
        for spread in _SPREADS:
            for probe in regression.around(slowness, spread):
                self._search(new, regression.chip(probe), _SHORTER)
            others = regression.valleys(slowness) if spread in _SPREADS[:2] else ()
            slowness = regression.fitted(errors, [slowness, *others], regression.free)
            for mappings, row in zip(known, latencies(regression.chip(slowness)), strict=True):
                # The first stay, to speak for the given numbers.
                hopeful = (at < 2 or us <= _HOPELESS * min(row) for at, us in enumerate(row))
                mappings[:] = compress(mappings, hopeful)
        slowness = regression.decided(errors, slowness)
        self._search(rows, regression.chip(slowness), 1)
        slowness = regression.fitted(errors, [slowness], slowness != regression.given)
        return regression.chip(slowness), list(regression.doubts(errors, slowness))

    def _search(self, rows: Iterable[int], chip: Chip, shorter: int) -> None:
        for at in rows:
            found = self.solve(at, chip, shorter)
            if all(evaluate(x.with_chip(chip)).latency_us > found.value for x in self._known[at]):
                self._known[at].append(found.mapping)
