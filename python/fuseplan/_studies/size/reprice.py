"""The final pass: each point takes the best of the mappings that were found for its array."""

from collections import abc
from collections.abc import Sequence
from typing import NamedTuple

from fuseplan._core.checks import capped
from fuseplan._core.chip.chip import Chip
from fuseplan._core.chip.cost import Cost
from fuseplan._core.chip.evaluate import Repricer
from fuseplan._core.chip.mapping import Mapping
from fuseplan._core.chip.solve import OBJECTIVES, lower_bound, objective_value
from fuseplan._core.chip.workload import Workload
from fuseplan._core.values import FrozenDict
from fuseplan._studies.size.grid import curves
from fuseplan._studies.size.point import SizePoint
from fuseplan._studies.size.result import SizeResult
from fuseplan._studies.size.task import Found


class _Offer(NamedTuple):
    mapping: Mapping
    cost: Cost


def repriced(
    workload: Workload, grid: Sequence[Chip], objective: str, outcomes: abc.Mapping[Chip, Found]
) -> SizeResult:
    # In the grid's order, so that ties do not depend on which worker finished first.
    found: dict[tuple[int, int], dict[Found, Repricer]] = {chip.array: {} for chip in grid}
    for chip in filter(outcomes.get, grid):
        mapping = Mapping._trusted(workload, chip, outcomes[chip])
        found[chip.array].setdefault(mapping.kernels, Repricer(mapping))

    points = {}
    for curve in curves(grid):
        # The scratchpad decides whether a mapping fits, and nothing of what it costs. Every curve
        # has the same sizes, so all mappings fit its last point.
        offers = _best_first(found[curve[0].array].values(), curve[-1], objective)
        for chip in curve:
            fitting = (x for x in offers if x.cost.peak_scratchpad_bytes <= chip.scratchpad_bytes)
            if chip not in outcomes:
                points[chip] = SizePoint(chip, objective, "unfinished")
            elif best := next(fitting, None):
                points[chip] = _point(best.mapping.with_chip(chip), best.cost, objective)
            else:
                points[chip] = SizePoint(chip, objective, "not_found")
    return SizeResult(tuple(points[chip] for chip in grid))


def _best_first(found: abc.Iterable[Repricer], chip: Chip, objective: str) -> list[_Offer]:
    def rank(offer: _Offer) -> tuple[float, ...]:
        cost = offer.cost
        return objective_value(cost, objective), cost.dram_bytes, cost.latency_us

    return sorted((_Offer(x.mapping, x.cost_on(chip)) for x in found), key=rank)


def _point(mapping: Mapping, cost: Cost, objective: str) -> SizePoint:
    def bound(goal: str) -> float:
        value = objective_value(cost, goal)
        least = lower_bound(mapping.workload, mapping.chip, goal)  # type: ignore[arg-type]
        least = capped(least, value, f"the lower bound on {goal} is above a legal mapping")
        # A bound that is met may still differ in its last digits.
        return value if least > value * (1 - 1e-12) else least

    goals = ("latency", "traffic") if cost.energy_uj is None else OBJECTIVES
    bounds = FrozenDict((goal, bound(goal)) for goal in goals)
    return SizePoint(mapping.chip, objective, "ok", mapping, cost, bounds)
