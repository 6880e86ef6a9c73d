"""Fitting the numbers to the mapper's latencies, although its mappings change with the numbers.

Each row keeps the mappings found for it so far, and its latency is the least of theirs. The fit
prices those again and again, and the mapper runs only between fits, to add to them.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from fuseplan._core.chip.chip import Chip
from fuseplan._core.chip.evaluate import Repricer
from fuseplan._core.chip.solve import Solution, solve
from fuseplan._core.errors import FuseplanError, placed
from fuseplan._studies.calibrate.measurements import Measurement
from fuseplan._studies.calibrate.numbers import with_numbers
from fuseplan._studies.calibrate.regression import Unknowns, Vector, fitted, slopes

_ITERATIONS_AN_OP, _FEWEST_ITERATIONS, _MOST_ITERATIONS = 20_000, 2_000, 1_000_000
# A mapping is balanced for the numbers that it was found with, and so holds the fit to them. Each
# round therefore also searches around them, this far away in proportion.
_SPREADS = (0.5, 0.25, 0.1, 0.05)
# Those searches are short. The last is whole, or the efficiencies would make up for a weak one.
_SHORTER = 10
# A mapping that is this much slower than a row's best is dropped.
_HOPELESS = 1.25
SEARCHES_A_ROW = 4 * len(_SPREADS) + 1


@dataclass(frozen=True)
class Mapper:
    iterations: int | None
    seed: int
    threads: int | None
    searched: Callable[[], None]

    def solve(self, row: Measurement, chip: Chip, shorter: int = 1) -> Solution:
        iterations = self.iterations
        if iterations is None:
            iterations = min(_ITERATIONS_AN_OP * len(row.workload.ops), _MOST_ITERATIONS)
        iterations = max(iterations // shorter, min(iterations, _FEWEST_ITERATIONS))
        with placed(row.place, FuseplanError):
            found = solve(row.workload, chip, "latency", None, iterations, self.seed, self.threads)
        if found.stop_reason == "interrupted":
            raise KeyboardInterrupt
        self.searched()
        return found


def fit_to_mapper(
    rows: Sequence[Measurement], chip: Chip, start: Vector, unknowns: Unknowns, mapper: Mapper
) -> tuple[Vector, Vector]:
    """The numbers, and the rows' slopes there."""
    known: list[list[Repricer]] = [[] for _ in rows]
    measured = np.array([row.latency_us for row in rows])

    def search(numbers: Vector, shorter: int) -> None:
        variant = with_numbers(chip, numbers)
        for row, mappings in zip(rows, known, strict=True):
            found = mapper.solve(row, variant, shorter)
            if all(x.cost_on(variant).latency_us > found.value for x in mappings):
                mappings.append(Repricer(found.mapping))

    def latencies(numbers: Vector) -> list[list[float]]:
        variant = with_numbers(chip, numbers)
        return [[x.cost_on(variant).latency_us for x in mappings] for mappings in known]

    def ratios(numbers: Vector) -> Vector:
        return np.asarray([min(row) for row in latencies(numbers)] / measured)

    numbers = start
    for spread in _SPREADS:
        for probe in _around(numbers, spread, unknowns):
            search(probe, _SHORTER)
        others = [_other_valley(numbers)] if spread in _SPREADS[:2] else []
        numbers = fitted(ratios, [numbers, *others], unknowns)
        for mappings, row in zip(known, latencies(numbers), strict=True):
            mappings[:] = compress(mappings, (us <= _HOPELESS * min(row) for us in row))
    search(numbers, 1)
    numbers = fitted(ratios, [numbers], unknowns)
    # Downwards: a unit that is just keeping up matters if it gets slower, but not if faster.
    return numbers, slopes(ratios, numbers, unknowns, -_SPREADS[-1])


def _around(numbers: Vector, spread: float, unknowns: Unknowns) -> Iterator[Vector]:
    """Dearer and cheaper transfers, with slower arrays or slower DRAM."""
    kernel, transfer, matrix, dram = numbers
    reach = 1 + 4 * spread
    dearer = max(transfer * reach, spread**2 * unknowns.scale[1])
    for overhead in dearer, transfer / reach:
        for slowness in (matrix * (1 + spread), dram), (matrix, dram * (1 + spread)):
            yield np.minimum([kernel, overhead, *slowness], unknowns.most)


def _other_valley(numbers: Vector) -> list[float]:
    """A start that blames the transfers for what a roofline puts down to kernels and arrays."""
    kernel, transfer, _, dram = numbers
    # The shortest kernel has two loads and a store.
    return [0, transfer + kernel / 3, 1, dram]
