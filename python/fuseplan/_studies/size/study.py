"""One workload's mappings on many chips: how each is searched, stored and chosen."""

import contextlib
import copy
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from fuseplan._core.checks import bound_below
from fuseplan._core.chip.chip import Chip
from fuseplan._core.chip.cost import Cost
from fuseplan._core.chip.errors import MappingError, NoMappingError
from fuseplan._core.chip.evaluate import evaluate
from fuseplan._core.chip.mapping import (
    Mapping,
    kernels_json,
    migrated,
    needs_vector_matmul,
    read_kernels,
)
from fuseplan._core.chip.nodes import Kernel
from fuseplan._core.chip.resident import checked_resident
from fuseplan._core.chip.solve import OBJECTIVES, lower_bound, objective_value, solve
from fuseplan._core.chip.workload import Workload
from fuseplan._core.errors import FuseplanWarning
from fuseplan._core.keys import json_object
from fuseplan._core.values import FrozenDict
from fuseplan._studies.journal import digest
from fuseplan._studies.size.axes import KEYS
from fuseplan._studies.size.picking import Picker
from fuseplan._studies.size.point import SizePoint
from fuseplan._studies.study import Found, Study, refuse_interrupted

_ADDED_KEYS = (
    *("dram_burst_bytes", "vector_matmul", "units_overlap"),
    *("cores", "multicast", "wave_overhead_cycles"),
)
# The shipped chips have gained these since then.
_GAINED_KEYS = ("dram_capacity_bytes", "matrix_speedup")
# And this one has been fitted again. Its stored points are mappings, which are priced anew.
_FORMER_VALUES = {
    "tpu-v6e": {
        "vector_lanes": 4096,
        "overlap_passes": True,
        "kernel_overhead_cycles": 0.0,
        "transfer_overhead_cycles": 2196.0,
        "matrix_efficiency": 0.8319,
        "dram_efficiency": 0.8894,
    }
}
# Less than one search gets alone, since points share what they find.
_SECONDS_AN_OP, _LEAST_SECONDS, _MOST_SECONDS = 0.05, 0.1, 0.75
_MOST_LONGER = 4


class Plan(NamedTuple):
    """A mapping without its workload, which would be slow to send back from a worker."""

    kernels: tuple[Kernel, ...]
    resident: tuple[str, ...] = ()
    is_older: bool = False
    """From a resume file of a release in which every chip had `vector_matmul`. It keeps that."""


class Sizing(Study[Chip, Plan, SizePoint]):
    # Longer runs would leave workers idle.
    keys, apart, in_turn = KEYS, ("array",), 3

    def __init__(
        self, workload: Workload, chip: Chip, settings: dict[str, Any], threads: int | None
    ) -> None:
        self._workload, self.hardware = workload, chip
        self._objective = settings["objective"]
        self._options: dict[str, Any] = settings | {"threads": threads}
        if settings["time_limit"] is None and settings["iterations"] is None:
            seconds = _SECONDS_AN_OP * len(workload.ops)
            self._options["time_limit"] = min(max(seconds, _LEAST_SECONDS), _MOST_SECONDS)
        # What each point has for itself is left out, and so are labels.
        fixed = {k: v for k, v in chip.to_json().items() if k not in (*KEYS, "name", "sources")}
        # So are keys that were added since the first resume files, unless they are in use.
        fixed = {k: v for k, v in fixed.items() if k not in _ADDED_KEYS or v != getattr(Chip, k)}
        inputs = {"workload": digest(workload._contents()), "chip": digest(fixed)}
        former = fixed | _FORMER_VALUES.get(chip.name, {})
        self._former_chip = digest({k: v for k, v in former.items() if k not in _GAINED_KEYS})
        self.header = {"format": "fuseplan-size", "version": 1, **inputs, "settings": settings}

    def _mapping(self, chip: Chip, plan: Plan) -> Mapping:
        return Mapping._trusted(self._workload, _chip_for(plan, chip), plan.kernels, plan.resident)

    def search(self, hardware: Chip, start: Plan | None = None) -> Found[Plan]:
        initial = self._mapping(hardware, start) if start and not start.is_older else None
        try:
            solution = solve(self._workload, hardware, initial=initial, **self._options)
        except NoMappingError:
            return Found(None)
        refuse_interrupted(solution.stop_reason)
        return Found(Plan(solution.mapping.kernels, solution.mapping.resident))

    def longer(self, seconds: float) -> "Sizing":
        """The same, with more time for a chip, but at most this much."""
        twin, most = copy.copy(self), _MOST_LONGER * self._options["time_limit"]
        twin._options = self._options | {"time_limit": min(most, seconds)}
        return twin

    def bound(self, chip: Chip, goal: Any) -> float:
        return lower_bound(self._workload, chip, goal, resident="resident" in self._options)

    def chooser(self, plans: Sequence[Plan]) -> Callable[[list[Chip]], Iterator[Plan | None]]:
        mappings = {plan: self._mapping(self.hardware, plan) for plan in plans}

        def costs_on(chip: Chip) -> dict[Plan, Cost]:
            costs = {}
            for plan, mapping in mappings.items():
                # One for narrower floats can be too large.
                with contextlib.suppress(MappingError):
                    costs[plan] = evaluate(mapping.with_chip(_chip_for(plan, chip)))
            return costs

        picker = Picker(self._objective)

        def choose(curve: list[Chip]) -> Iterator[Plan | None]:
            largest, plan = costs_on(curve[-1]), None
            for chip in curve:
                # Room changes no price but an energy.
                is_alike = self._objective in ("latency", "traffic") or chip is curve[-1]
                is_alike |= not (chip.energy_at_bytes or chip.leakage_mw)
                costs, room = largest if is_alike else costs_on(chip), chip.scratchpad_bytes
                fitting = {k: x for k, x in costs.items() if x.peak_scratchpad_bytes <= room}
                yield (plan := picker.pick(chip, fitting, plan))

        return choose

    def point(self, hardware: Chip, found: Found[Plan] | None) -> SizePoint:
        if found is None or found.plan is None:
            return SizePoint(hardware, self._objective, "not_found" if found else "unfinished")
        mapping = self._mapping(hardware, found.plan)
        cost = evaluate(mapping.with_chip(mapping.chip))

        def bound(goal: Any) -> float:
            value, least = objective_value(cost, goal), self.bound(mapping.chip, goal)
            return bound_below(least, value, f"the lower bound on {goal} is above a legal mapping")

        goals = ("latency", "traffic") if cost.energy_uj is None else OBJECTIVES
        bounds = FrozenDict((goal, bound(goal)) for goal in goals)
        return SizePoint(hardware, self._objective, "ok", mapping, cost, bounds)

    def record(self, found: Found[Plan]) -> dict[str, Any]:
        kernels, resident, _ = found.plan or Plan(())
        return {"kernels": kernels_json(kernels)} | ({"resident": resident} if resident else {})

    def parse(self, hardware: Chip, record: Any) -> Found[Plan]:
        stored = json_object(record, ("kernels",), "point")["kernels"]
        kernels = read_kernels(stored, self._workload)
        resident = checked_resident(record.get("resident", ()), self._workload)
        return Found(self._checked(hardware, tuple(kernels), resident) if kernels else None)

    def _checked(
        self, hardware: Chip, kernels: tuple[Kernel, ...], resident: tuple[str, ...] = ()
    ) -> Plan:
        is_older = not hardware.vector_matmul and needs_vector_matmul(kernels, self._workload)
        evaluate(self._mapping(hardware, plan := Plan(kernels, resident, is_older)))
        if is_older:
            warnings.warn(
                "the resume file has matrix products on the vector unit, as an older fuseplan "
                "mapped them, and their chips get vector_matmul; delete it to map them on the "
                "arrays",
                FuseplanWarning,
                stacklevel=1,
            )
        return plan

    def former_header(self) -> dict[str, str]:
        former = self._workload._former
        header = {"chip": self._former_chip} if self.hardware.name in Chip.names() else {}
        return header | ({} if former is None else {"workload": digest(former._contents())})

    def parse_former(self, hardware: Chip, record: Any) -> Found[Plan] | None:
        workload, stored = self._workload, json_object(record, ("kernels",), "point")["kernels"]
        if not (kernels := read_kernels(stored, workload)):
            return Found(None)
        given = (workload._former or workload).ops
        contracted = [op.name for op in given if op.kind != workload.op(op.name).kind]
        try:
            return Found(self._checked(hardware, migrated(kernels, workload, hardware, contracted)))
        except MappingError:
            return None


def _chip_for(plan: Plan, chip: Chip) -> Chip:
    return replace(chip, vector_matmul=True) if plan.is_older else chip
