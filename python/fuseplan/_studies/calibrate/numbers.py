"""The numbers of a chip that timings can decide, and the regression that finds them.

The regression sees each number as a *slowness*, which is 1 where the number costs nothing. An
efficiency's is its reciprocal. An overhead adds 1 for each length of the shortest row. So all are
of one size, and a latency is piecewise linear in them.
"""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fuseplan._core.chip.chip import Chip
from fuseplan._core.extras import require

Vector = NDArray[np.float64]
Errors = Callable[[Chip], Vector]
"""From a chip to each row's `predicted / measured - 1`."""


class Number(NamedTuple):
    remedy: str
    """The rows that would decide it."""
    paid: int = 0
    """For an overhead, in cycles, how often the shortest kernel pays it. 0 is an efficiency."""
    shapes_tiles: bool = False
    """Whether the best mapping changes with this overhead."""


# Where the rows cannot tell two apart, the earlier keeps its value.
NUMBERS = {
    "transfer_overhead_cycles": Number("short rows with many tensors", paid=3, shapes_tiles=True),
    "kernel_overhead_cycles": Number("very short rows", paid=1),
    "dram_efficiency": Number("GEMMs with a small M"),
    "matrix_efficiency": Number("large square GEMMs"),
}
_IS_OVERHEAD = np.array([number.paid > 0 for number in NUMBERS.values()])

# Errors count by their squares up to this, and in proportion beyond, so one bad row cannot rule.
_KNEE = 0.25
# A pull towards the given numbers, too weak to move any that the rows decide.
_PULL = 0.02
# However well the rows fit, no timing is taken to be better than the first. Past the second, a few
# rows would excuse any misfit as noise.
_LEAST_NOISE, _MOST_NOISE = 0.02, 0.1
# A number changes only if that explains this many variances, or this many for each row: the
# model's own errors do not average out as noise does.
_EVIDENCE, _EVIDENCE_A_ROW = 9, 0.05
# Putting one number back may not divide an efficiency by more than this.
_FAR = 2


class Regression:
    """Fits the numbers of `chip` that are named in `free`."""

    def __init__(self, chip: Chip, free: Collection[str], shortest_us: float) -> None:
        self._chip, self._cycles = chip, min(shortest_us * chip.clock_hz / 1e6, 1e12)
        self.free = np.array([name in free for name in NUMBERS])
        # The ends of a `Chip`'s ranges, less a little for rounding.
        self._most = np.where(_IS_OVERHEAD, 1 + 0.99e12 / self._cycles, 0.99e6)
        self.given = self.slowness(chip)

    def slowness(self, chip: Chip) -> Vector:
        values = ((getattr(chip, name), number.paid) for name, number in NUMBERS.items())
        return np.array([1 + x / self._cycles if paid else 1 / x for x, paid in values])

    def chip(self, slowness: Vector) -> Chip:
        values = np.where(_IS_OVERHEAD, (slowness - 1) * self._cycles, 1 / slowness)
        moved = zip(NUMBERS, values, slowness != self.given, strict=True)
        changes: dict[str, Any] = {name: value for name, value, has_moved in moved if has_moved}
        return replace(self._chip, **changes)

    def allowed(self, slowness: Vector, free: NDArray[np.bool_]) -> Vector:
        return np.where(free, np.clip(slowness, 1, self._most), self.given)

    def fitted(self, errors: Errors, starts: Iterable[Vector], free: NDArray[np.bool_]) -> Vector:
        """The best of the minima that are reached from `starts`."""
        optimize = require("scipy.optimize", extra="calibrate", feature="calibrate")

        def whole(values: Vector) -> Vector:
            slowness = self.given.copy()
            slowness[free] = values
            return slowness

        def residuals(values: Vector) -> Vector:
            pull = _PULL * np.arcsinh(values - self.given[free])
            return np.concatenate([errors(self.chip(whole(values))), pull])

        if not free.any():
            return self.given
        options = {"loss": "huber", "f_scale": _KNEE, "diff_step": 1e-4, "ftol": 1e-3}
        options |= {"bounds": (1, self._most[free]), "method": "dogbox", "max_nfev": 30}
        firsts = (self.allowed(start, free)[free] for start in starts)
        found = (optimize.least_squares(residuals, first, **options) for first in firsts)
        return whole(min(found, key=lambda minimum: minimum.cost).x)

    def decided(self, errors: Errors, slowness: Vector) -> Vector:
        """The fit `slowness`, with each number put back unless the rows then fit clearly worse."""
        free, enough = self.free, self._as_good(errors(self.chip(slowness)))
        for at in np.flatnonzero(free):
            fewer = free & (np.arange(len(free)) != at)
            without = self.fitted(errors, [slowness], fewer)
            # On tiny rows one pass of the arrays is a fixed cost too, and could stand in for one.
            is_far = without > _FAR * np.maximum(slowness, self.given)
            if _loss(errors(self.chip(without))) <= enough and not is_far[~_IS_OVERHEAD].any():
                free, slowness = fewer, without
        return slowness

    def around(self, slowness: Vector, spread: float) -> Iterator[Vector]:
        """Dearer and cheaper overheads, with each unit slower in turn."""
        shaping = np.array([number.shapes_tiles for number in NUMBERS.values()])
        reach = 1 + 4 * spread
        overheads = np.maximum((slowness - 1) * reach, spread**2), (slowness - 1) / reach
        for overhead, slower in product(overheads, np.eye(len(NUMBERS))[~_IS_OVERHEAD]):
            probe = np.where(shaping, 1 + overhead, slowness) * (1 + spread * slower)
            yield np.minimum(probe, self._most)

    def valleys(self, slowness: Vector) -> Iterator[Vector]:
        """Starts that blame one overhead for all of the fixed cost, and for slow arrays."""
        paid = np.array([number.paid for number in NUMBERS.values()])
        for at, number in enumerate(NUMBERS.values()):
            if number.shapes_tiles:
                start = np.where(_IS_OVERHEAD, 1, slowness)
                start[at] += (slowness - 1) @ paid / number.paid
                start[list(NUMBERS).index("matrix_efficiency")] = 1
                yield start

    def doubts(self, errors: Errors, slowness: Vector) -> Iterator[str]:
        """What the rows leave open, from the standard errors of the fit."""
        here, free, names = errors(self.chip(slowness)), np.flatnonzero(self.free), list(NUMBERS)
        # The standard error that is too much: half of an overhead or 5% of the shortest row, and
        # 15% of an efficiency.
        tolerance = np.where(_IS_OVERHEAD, np.maximum((slowness - 1) / 2, 0.05), 0.15 * slowness)
        # Downwards if it can: a unit that just keeps up matters if it slows, but not if it speeds.
        steps = np.where(slowness - tolerance / 3 >= 1, -tolerance / 3, tolerance / 3)
        moved = (errors(self.chip(slowness + step)) for step in np.diag(steps)[free])
        slopes = np.column_stack([3 * (there - here) / self._noise(here) for there in moved])
        information = slopes.T @ slopes + 1e-6 * np.eye(len(free))
        covariance = np.linalg.pinv(information, hermitian=True)
        spreads = np.sqrt(covariance.diagonal())
        correlation = np.abs(covariance) / np.outer(spreads, spreads) - np.eye(len(free))
        # Slopes do not show that a dearer transfer, with larger tiles, may fit as well.
        shaping = np.array([number.shapes_tiles for number in NUMBERS.values()])
        is_kept, is_open = slowness == self.given, spreads > 1
        if (shaping & is_kept & self.free).any():
            other = self.fitted(errors, self.valleys(slowness), self.free)
            if _loss(errors(self.chip(other))) <= self._as_good(here):
                is_open |= (shaping & (abs(other - slowness) > tolerance))[free]
        for at in np.flatnonzero(is_open & is_kept[free]):
            name, rival = names[free[at]], names[free[correlation[at].argmax()]]
            is_idle = information[at, at] <= 1
            cause = f"hardly depend on {name}" if is_idle else f"cannot tell {name} from {rival}"
            has_remedy = is_idle or NUMBERS[name].shapes_tiles
            remedy = NUMBERS[name].remedy if has_remedy else "rows of other sizes and shapes"
            yield f"the rows {cause}, so {name} keeps its value; to fit it, add {remedy}"

    def _as_good(self, errors: Vector) -> float:
        """The most loss that is not clearly worse than that of these errors."""
        variances = max(_EVIDENCE, _EVIDENCE_A_ROW * len(errors))
        return _loss(errors) + self._noise(errors) ** 2 * variances

    def _noise(self, errors: Vector) -> float:
        """A standard deviation that one wild row cannot inflate, nor a fit to few rows shrink."""
        spare = max(len(errors) - self.free.sum(), 1) / len(errors)
        deviation = 1.5 * np.median(np.abs(errors)) / np.sqrt(spare)
        return float(np.clip(deviation, _LEAST_NOISE, _MOST_NOISE))


def _loss(errors: Vector) -> float:
    sizes = np.abs(errors)
    return float(np.where(sizes < _KNEE, sizes**2, _KNEE * (2 * sizes - _KNEE)).sum())
