"""Which chips of a large grid to map.

To map a chip takes far longer than to bound it. So a chip's *hope* is its lower bound, times a
hopeful guess at its gap from the chips mapped so far. pymoo's NSGA-II breeds chips for little area
and a low hope, and each round maps those that promise most: half for the best chip, and half for
the rest of the front. A chip is never mapped if one no larger already beats its bound.

The best few chips differ by less than a longer mapping gains, so they get the last of the time.
"""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import numpy as np

from fuseplan._core.chip.chip import Chip
from fuseplan._core.extras import require
from fuseplan._studies.grid import changed
from fuseplan._studies.size.budget import Budget
from fuseplan._studies.size.mix import Mix
from fuseplan._studies.size.study import Sizing
from fuseplan._studies.size.surrogate import Floats, Surrogate, coordinates
from fuseplan._studies.study import Found

Row = tuple[int, ...]
"""A chip, by the number of its value on each axis."""

_ROUND, _LEADERS = 8, 3
_FINAL_SHARE = 0.2
# How many standard deviations a hope is below the guess. To miss the best chip is the worse loss.
_BOLD, _CAUTIOUS = 2, 1
_POPULATION, _GENERATIONS = 48, 8
# The gap that a chip with no mapping teaches, so that its neighbours are put off.
_UNMAPPED_GAP = 1.5


@dataclass(frozen=True, slots=True)
class ChipSearch:
    """How much of its grid a search saw."""

    grid: int
    """The combinations of the values."""
    bounded: int
    """The chips within the budget whose lower bound it worked out."""
    ruled_out: int
    """Those that it did not map because a chip no larger beats their bound."""


class _Candidate(NamedTuple):
    chip: Chip
    area: float
    bound: float
    """Its logarithm."""
    power: float
    """The logarithm of the bound on energy over that on latency, if power has a budget."""


class _Mapped(NamedTuple):
    """Logarithms. With no mapping, they are guesses."""

    value: float
    power: float
    is_ok: bool


class Searcher:
    def __init__(
        self,
        study: Sizing | Mix,
        axes: Mapping[str, list[Any]],
        budget: Budget,
        seconds: float | None,
        chips: int | None,
    ) -> None:
        require("pymoo", extra="search", feature="a search of a large grid")
        self._study, self._budget, self._most = study, budget, chips
        # A count of iterations asks for a result that repeats.
        is_timed = study.header["settings"]["iterations"] is None
        self._final_seconds = _FINAL_SHARE * (seconds or 0.0) * is_timed
        self._seconds = seconds and seconds - self._final_seconds
        self._axes = {key: _in_order(values) for key, values in axes.items()}
        self._coordinates = list(map(coordinates, self._axes.values()))
        self._objective, seed = (study.header["settings"][x] for x in ("objective", "seed"))
        self._dice, self._started = np.random.default_rng(seed % 2**64), time.perf_counter()
        self._candidates: dict[Row, _Candidate] = {}
        self._excess: dict[Row, float] = {}
        """Of the chips that cannot be candidates: how far they are over the budget."""
        self._asked: list[Row] = []
        self._mapped: dict[Row, _Mapped] = {}
        self._population: list[Row] = []
        self.identity: object = repr((self._axes, budget))

    def is_over(self) -> bool:
        return self._seconds is not None and time.perf_counter() - self._started > self._seconds

    def total(self, finished: int) -> int:
        share = (time.perf_counter() - self._started) / self._seconds if self._seconds else 0
        by_time = math.ceil(finished / min(share, 1)) if share and finished else math.inf
        return int(min(by_time, self._most or math.inf, self._grid()))

    def summary(self) -> ChipSearch:
        rest = [row for row in self._candidates if row not in self._mapped]
        return ChipSearch(self._grid(), len(self._candidates), len(rest) - len(self._open(rest)))

    def proposed(self, outcomes: Mapping[Chip, Found[Any]]) -> dict[Chip, Chip | None]:
        self._learn(outcomes)
        room = min(_ROUND, (self._most or math.inf) - len(self._mapped))
        if not room or (self._mapped and self.is_over()):
            return {}
        self._breed()
        self._admit_near_the_best()
        if not self._candidates:
            raise self._budget.too_small(map(self._chip, self._excess))
        self._asked = self._promising(int(room))
        return {self._candidates[row].chip: self._nearest(row, outcomes) for row in self._asked}

    def finalists(
        self, outcomes: Mapping[Chip, Found[Any]]
    ) -> dict[Chip, Callable[[Chip], Found[Any]]]:
        if not self._final_seconds:
            return {}
        study = self._study.longer(self._final_seconds / _LEADERS)
        chips = (self._candidates[row].chip for row in self._leaders())
        return {chip: partial(_improved, study, self._budget, outcomes[chip]) for chip in chips}

    def _leaders(self) -> list[Row]:
        good = (row for row, x in self._mapped.items() if x.is_ok)
        return sorted(good, key=lambda row: self._mapped[row].value)[:_LEADERS]

    def _grid(self) -> int:
        return math.prod(map(len, self._axes.values()))

    def _learn(self, outcomes: Mapping[Chip, Found[Any]]) -> None:
        for row in self._asked:
            chip, _, bound, power = self._candidates[row]
            if chip not in outcomes:
                continue
            point = self._budget.judged(self._study.point(chip, outcomes[chip]))
            self._mapped[row] = (
                _Mapped(bound + _UNMAPPED_GAP, power, False)
                if point.value is None
                else _Mapped(_log(point.value), _log(point.power_w), point.status == "ok")
            )
        self._asked = []

    def _chip(self, row: Row) -> Chip:
        values = {key: own[at] for (key, own), at in zip(self._axes.items(), row, strict=True)}
        return changed(self._study.hardware, values)

    def _admit(self, row: Row) -> None:
        if row in self._candidates or row in self._excess:
            return
        chip, budget, bound = self._chip(row), self._budget, self._study.bound
        area = chip.area_mm2 or 0.0
        excess = max(area / budget.area_mm2, chip.leakage_mw / 1e3 / budget.power_w) - 1
        if excess > 0:
            self._excess[row] = excess
            return
        has_limit = math.isfinite(budget.power_w)
        power = _log(bound(chip, "energy")) - _log(bound(chip, "latency")) if has_limit else 0.0
        self._candidates[row] = _Candidate(chip, area, _log(bound(chip, self._objective)), power)

    def _places(self, rows: list[Row]) -> Floats:
        columns = np.array(rows, int).reshape(-1, len(self._axes)).T
        return np.hstack([own[at] for own, at in zip(self._coordinates, columns, strict=True)])

    def _hopes(
        self, rows: list[Row], known: Mapping[Row, _Mapped], boldness: int = _BOLD
    ) -> Floats:
        """Three rows: the candidates' hopes, their expected values, and their least power."""
        known_places, places = self._places(list(known)), self._places(rows)

        def guess(prior: str, figure: str) -> tuple[Floats, Floats, Floats]:
            own = (getattr(self._candidates[row], prior) for row in known)
            gaps = [getattr(x, figure) - y for x, y in zip(known.values(), own, strict=True)]
            priors = np.array([getattr(self._candidates[row], prior) for row in rows])
            return priors, *Surrogate(known_places, np.array(gaps)).at(places)

        bounds, gaps, doubt = guess("bound", "value")
        powers, more, power_doubt = guess("power", "power")
        # With nothing mapped, only doubt keeps a round from being eight chips of one kind.
        hopes = bounds + np.maximum(gaps - boldness * doubt, 0 if self._mapped else -math.inf)
        return np.array([hopes, bounds + gaps, powers + more - power_doubt])

    def _breed(self) -> None:
        """Adds to the candidates."""
        from pymoo.algorithms.moo.nsga2 import NSGA2
        from pymoo.core.problem import Problem
        from pymoo.operators.crossover.ux import UniformCrossover
        from pymoo.operators.mutation.pm import PM
        from pymoo.operators.repair.rounding import RoundingRepair
        from pymoo.optimize import minimize

        def scores(genes: Floats, out: dict[str, Any], *_: Any, **__: Any) -> None:
            rows: list[Row] = list(map(tuple, genes.astype(int).tolist()))
            for row in rows:
                self._admit(row)
            is_in = np.array([row in self._candidates for row in rows])
            within = [row for row in rows if row in self._candidates]
            hopes, _values, powers = self._hopes(within, self._mapped)
            out["F"] = np.zeros((len(rows), 2))
            out["F"][is_in] = np.column_stack([[self._candidates[x].area for x in within], hopes])
            out["G"] = np.array([self._excess.get(row, 0.0) for row in rows])
            out["G"][is_in] = np.maximum(powers - math.log(self._budget.power_w), 0)

        counts = np.array(list(map(len, self._axes.values())))
        # Each value has an equal share of a gene's range.
        problem = Problem(len(counts), 2, n_ieq_constr=1, xl=-0.499, xu=counts - 0.501)
        problem._evaluate = scores
        fresh = self._dice.integers(counts, size=(_POPULATION, len(counts))).tolist()
        algorithm = NSGA2(
            _POPULATION,
            sampling=np.array([*self._population, *fresh, counts * 0], float),
            crossover=UniformCrossover(),
            mutation=PM(prob=1.0, eta=3, vtype=float, repair=RoundingRepair()),
            eliminate_duplicates=False,
        )
        seed = int(self._dice.integers(2**31))
        bred = minimize(problem, algorithm, ("n_gen", _GENERATIONS), seed=seed).pop.get("X")
        self._population = list(dict.fromkeys(map(tuple, bred.astype(int).tolist())))

    def _admit_near_the_best(self) -> None:
        """At the edge of a budget, a better chip has more of one thing and less of another."""
        counts = list(map(len, self._axes.values()))
        steps = [(axis, step) for axis in range(len(counts)) for step in (-1, 1)]
        for row in self._leaders():
            for moves in combinations_with_replacement([(0, 0), *steps], 2):
                near = list(row)
                for axis, step in moves:
                    near[axis] += step
                if all(0 <= at < count for at, count in zip(near, counts, strict=True)):
                    self._admit(tuple(near))

    def _front_at(self, rows: list[Row], known: Mapping[Row, _Mapped]) -> Floats:
        """For each, the least value of the known chips that are no larger."""
        good = sorted((self._candidates[row].area, x.value) for row, x in known.items() if x.is_ok)
        areas, values = np.array([(-math.inf, math.inf), *good]).T
        own = [self._candidates[row].area for row in rows]
        return np.asarray(np.minimum.accumulate(values)[np.searchsorted(areas, own, "right") - 1])

    def _open(self, rows: list[Row]) -> list[Row]:
        fronts = zip(rows, self._front_at(rows, self._mapped), strict=True)
        return [row for row, front in fronts if self._candidates[row].bound < front]

    def _promising(self, count: int) -> list[Row]:
        rows = self._open([row for row in self._candidates if row not in self._mapped])
        known, chosen, limit = dict(self._mapped), list[Row](), math.log(self._budget.power_w)
        while rows and len(chosen) < count:
            is_for_front = len(chosen) % 2 == 1
            boldness = _CAUTIOUS if is_for_front and self._mapped else _BOLD
            hopes, values, powers = self._hopes(rows, known, boldness)
            best = min((x.value for x in known.values() if x.is_ok), default=math.inf)
            is_within = powers <= limit
            is_for_best = not is_for_front and (hopes[is_within] < best).any()
            # Below the smallest chip that is known, the front is taken to be the worst of them all.
            front = np.minimum(self._front_at(rows, known), values.max())
            gains = -hopes if is_for_best else front - hopes
            at = int(np.lexsort([-gains, np.maximum(powers - limit, 0)])[0])
            chosen.append(row := rows.pop(at))
            # As if it had come out as expected, so that the next is not its twin.
            known[row] = _Mapped(values[at], powers[at], bool(is_within[at]))
        return chosen

    def _nearest(self, row: Row, outcomes: Mapping[Chip, Found[Any]]) -> Chip | None:
        """The mapped chip of the same array that is most like it."""
        chips = {x: self._candidates[x].chip for x in self._mapped}
        array = self._candidates[row].chip.array
        kin = [x for x, chip in chips.items() if chip.array == array and outcomes[chip].plan]
        distances = ((self._places(kin) - self._places([row])) ** 2).sum(1)
        return chips[kin[distances.argmin()]] if kin else None


def _improved(study: Sizing | Mix, budget: Budget, before: Found[Any], chip: Chip) -> Found[Any]:
    """A faster mapping may draw too much power."""
    found: Found[Any] = study.search(chip, before.plan)
    return found if budget.judged(study.point(chip, found)).status == "ok" else before


def _in_order(values: list[Any]) -> list[Any]:
    """So that a gene's neighbours are alike."""
    sizes = coordinates(values).sum(1)
    return [values[at] for at in np.argsort(sizes.round(9), kind="stable")]


def _log(figure: float | None) -> float:
    """Energies may all be 0."""
    return math.log(figure or 1e-300)
