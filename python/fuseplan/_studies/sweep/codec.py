"""A sweep's lines in a resume file. This is a stored format: change it only with a new version."""

import math
from dataclasses import astuple
from typing import Any

from fuseplan._core.checks import as_list, real_number, shown
from fuseplan._core.contest import Action, Graph, HardwareSpec, Schedule
from fuseplan._core.contest.evaluate import LATENCY_ROUNDING, evaluate
from fuseplan._core.errors import FuseplanError
from fuseplan._core.keys import json_object
from fuseplan._studies.journal import digest
from fuseplan._studies.sweep.task import Outcome, SolverSettings

_POINT_KEYS = ("capacity", "bandwidth", "native", "lower_bound", "schedule")
_ACTION_KEYS = ("ops", "config", "retain", "order")


class SweepCodec:
    def __init__(self, graph: Graph, settings: SolverSettings) -> None:
        # The digest leaves out the hardware, which each point has, and labels, which cost nothing.
        problem = graph.to_json()
        lists = [problem[key] for key in ("widths", "heights", "inputs", "outputs", "op_types")]
        costs = [float(cost).hex() for cost in problem["base_costs"]]
        self._graph = graph
        self.header: dict[str, Any] = {
            "format": "fuseplan-sweep",
            "version": 1,
            "graph": digest([*lists, costs]),
            "settings": vars(settings),
        }

    def place(self, point: HardwareSpec) -> tuple[Any, ...]:
        return astuple(point)

    def record(self, point: HardwareSpec, outcome: Outcome) -> dict[str, Any]:
        def entry(action: Action) -> dict[str, Any]:
            return {
                "ops": action.operation_ids,
                "config": astuple(action.config),
                "retain": action.tensors_to_retain,
                "order": action.traversal_order,
            }

        return {
            **dict(zip(_POINT_KEYS, self.place(point), strict=False)),
            "lower_bound": None if math.isinf(outcome.lower_bound) else outcome.lower_bound,
            "schedule": None if outcome.schedule is None else list(map(entry, outcome.schedule)),
        }

    def parse(self, record: Any) -> tuple[HardwareSpec, Outcome]:
        record = json_object(record, _POINT_KEYS, "point")
        hardware = HardwareSpec(record["capacity"], record["bandwidth"], record["native"])
        bound = record["lower_bound"]
        bound = math.inf if bound is None else real_number(bound, "lower_bound")
        if record["schedule"] is None:
            return hardware, Outcome(None, bound)
        entries = (
            json_object(e, _ACTION_KEYS, "action") for e in as_list(record["schedule"], "schedule")
        )
        schedule = Schedule(Action(*(entry[key] for key in _ACTION_KEYS)) for entry in entries)
        latency = evaluate(self._graph.with_hardware(hardware), schedule).total_latency
        if not 0 <= bound <= latency * (1 + LATENCY_ROUNDING):
            raise FuseplanError(
                f"lower_bound is {shown(record['lower_bound'])}; it must be from 0 to the "
                f"schedule's latency, {latency!r}"
            )
        return hardware, Outcome(schedule, bound)
