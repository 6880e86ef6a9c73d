"""Several workloads that share a chip, as one study."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from fuseplan._core.checks import as_list
from fuseplan._core.chip.chip import Chip
from fuseplan._core.errors import FuseplanError
from fuseplan._core.keys import json_object
from fuseplan._core.values import FrozenDict
from fuseplan._studies.journal import digest
from fuseplan._studies.size.axes import KEYS
from fuseplan._studies.size.point import SizePoint
from fuseplan._studies.size.study import Plan, Sizing
from fuseplan._studies.study import Found, Study

Plans = tuple[Plan, ...]


class Mix(Study[Chip, Plans, SizePoint]):
    """`weights` sum to 1. No mapping depends on them, so a resume file serves for any."""

    keys, apart, in_turn = KEYS, Sizing.apart, Sizing.in_turn

    def __init__(self, models: Mapping[str, Sizing], weights: Sequence[float]) -> None:
        self._names, self._models, self._weights = list(models), list(models.values()), weights
        self.hardware, self.header = self._models[0].hardware, self._models[0].header
        self.header = self.header | {
            "workload": digest([x.header["workload"] for x in self._models])
        }

    def search(self, hardware: Chip, start: Plans | None = None) -> Found[Plans]:
        starts = zip(self._models, start or [None] * len(self._models), strict=True)
        return _together(model.search(hardware, own) for model, own in starts)

    def longer(self, seconds: float) -> "Mix":
        models = (model.longer(seconds / len(self._models)) for model in self._models)
        return Mix(dict(zip(self._names, models, strict=True)), self._weights)

    def bound(self, chip: Chip, goal: str) -> float:
        pairs = zip(self._weights, self._models, strict=True)
        return math.fsum(weight * model.bound(chip, goal) for weight, model in pairs)

    def chooser(self, plans: Sequence[Plans]) -> Callable[[list[Chip]], Iterator[Plans | None]]:
        by_model = zip(self._models, zip(*plans, strict=True), strict=True)
        choosers = [model.chooser(own) for model, own in by_model]

        def choose(curve: list[Chip]) -> Iterator[Plans | None]:
            for chosen in zip(*(own(curve) for own in choosers), strict=True):
                yield _together(map(Found, chosen)).plan

        return choose

    def point(self, hardware: Chip, found: Found[Plans] | None) -> SizePoint:
        if found is None or found.plan is None:
            return self._models[0].point(hardware, Found(None) if found else None)
        points = [
            replace(model.point(hardware, Found(plan)), weight=weight)
            for model, plan, weight in zip(self._models, found.plan, self._weights, strict=True)
        ]
        bounds = FrozenDict(
            (goal, math.fsum(x.weight * x.bounds[goal] for x in points))
            for goal in points[0].bounds
        )
        models = FrozenDict(zip(self._names, points, strict=True))
        return SizePoint(hardware, points[0].objective, "ok", bounds=bounds, models=models)

    def record(self, found: Found[Plans]) -> dict[str, Any]:
        pairs = zip(self._models, found.plan or (), strict=False)
        return {"models": [model.record(Found(plan)) for model, plan in pairs]}

    def parse(self, hardware: Chip, record: Any) -> Found[Plans]:
        stored = as_list(json_object(record, ("models",), "point")["models"], "models")
        if not stored:
            return Found(None)
        if len(stored) != len(self._models):
            raise FuseplanError(f"models has {len(stored):,} entries, for {len(self._models):,}")
        return _together(
            x.parse(hardware, own) for x, own in zip(self._models, stored, strict=True)
        )


def _together(outcomes: Iterator[Found[Plan]]) -> Found[Plans]:
    """It stops at the first that has no plan."""
    plans = []
    for found in outcomes:
        if found.plan is None:
            return Found(None)
        plans.append(found.plan)
    return Found(tuple(plans))
