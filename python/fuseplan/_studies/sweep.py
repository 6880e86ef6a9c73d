"""`sweep`: the contest model's solver over a grid of hardware."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import astuple, dataclass, field, fields, replace
from typing import Any, Literal

import numpy as np

from fuseplan._core.checks import (
    as_list,
    bound_below,
    capped,
    real_number,
    shown,
    thread_request,
    whole_number,
    whole_numbers,
)
from fuseplan._core.contest import Action, Graph, HardwareSpec, Schedule, native_graph
from fuseplan._core.contest.evaluate import LATENCY_ROUNDING, evaluate, evaluate_batch, pack
from fuseplan._core.contest.solve import NoScheduleError, solve
from fuseplan._core.errors import FuseplanError, ProblemError
from fuseplan._core.files import StrPath
from fuseplan._core.keys import json_object
from fuseplan._core.units import quantity
from fuseplan._core.values import brief_fields
from fuseplan._studies.grid import combinations, read_axes, squared
from fuseplan._studies.journal import digest
from fuseplan._studies.plot import Panel
from fuseplan._studies.result import StudyResult
from fuseplan._studies.run import Progress, run_study
from fuseplan._studies.study import Found, Study, refuse_interrupted, search_limits

_KEYS = ("capacity", "bandwidth", "native")
_ALIASES = dict(zip((field.name for field in fields(HardwareSpec)), _KEYS, strict=True))
_ACTION_KEYS = ("ops", "config", "retain", "order")
# The final pass prices every point's schedule on every curve.
_MAX_POINTS = 10_000


@dataclass(frozen=True, slots=True, repr=False)
class SweepPoint:
    """One row. Unless `status` is `ok`, the fields after it are None.

    `infeasible` means that no schedule exists, and `not_found` that none was found. Only the
    result in a `SweepError` or a `SweepInterrupted` has `unfinished` rows. `working_set` is the
    most fast memory that `schedule` uses.
    """

    capacity: int
    bandwidth: float
    native: tuple[int, ...]
    status: Literal["ok", "infeasible", "not_found", "unfinished"]
    latency: float | None = None
    lower_bound: float | None = None
    working_set: int | None = None
    schedule: Schedule | None = field(default=None, repr=False)

    __repr__ = brief_fields

    @property
    def feasible(self) -> bool:
        """Whether the row has a schedule."""
        return self.schedule is not None

    @property
    def gap(self) -> float | None:
        """`latency / lower_bound - 1`; 0 means that the schedule is proved optimal."""
        if self.latency is None or self.lower_bound is None:
            return None
        if self.lower_bound == 0:
            return None if self.latency else 0.0
        return self.latency / self.lower_bound - 1

    @property
    def hardware(self) -> HardwareSpec:
        return HardwareSpec(self.capacity, self.bandwidth, self.native)


class SweepResult(StudyResult[SweepPoint]):
    """A sequence of points. Capacity varies fastest, then bandwidth, then the native size."""

    _KEYS, _COST, _WITHIN = _KEYS, "latency", 0.01
    _FIGURES = ("status", "feasible", "latency", "lower_bound", "gap", "working_set")
    _NOTHING = "no_schedule", "no schedule was found at any point"

    def least_capacity(self, *, within: float = _WITHIN) -> list[SweepPoint]:
        """For each bandwidth and native size that has a schedule, the point of least capacity whose
        latency is at most `1 + within` times the best.
        """
        return self._least_room(within)

    def _panels(self) -> list[Panel]:
        return [Panel("latency", "", lambda point: (point.latency, point.lower_bound))]

    def __repr__(self) -> str:
        feasible = sum(point.feasible for point in self.points)
        return f"<SweepResult: {len(self):,} points, {feasible:,} with a schedule>"


def sweep(
    graph: Graph,
    capacity: int | Iterable[int] | None = None,
    bandwidth: float | Iterable[float] | None = None,
    native: int | Iterable[int | Iterable[int]] | None = None,
    executor: Executor | None = None,
    *,
    vary: Mapping[str, Any] | None = None,
    time_limit: float | None = None,
    iterations: int | None = None,
    seed: int = 0,
    threads: int | None = None,
    operand_fusion: bool = True,
    resume: StrPath | bool | None = None,
    progress: Progress | None = None,
) -> SweepResult:
    """Solves `graph` at every combination of the values; an axis left out keeps the graph's own.

    `capacity` is in elements, and `bandwidth` in elements a time unit. A `native` size is `n` for a
    square, `(w, h)` or `(w, h, k)`. `vary` gives the same axes by the names of `HardwareSpec`'s
    fields, as in `{"fast_memory_capacity": [20_000, 50_000]}`. The limit is 10,000 points.

    `time_limit`, `iterations`, `seed`, `threads` and `operand_fusion` are `solve`'s, for each
    point. `executor` is any `concurrent.futures.Executor`; on one, `threads` is 1 by default. Each
    point then takes the best of all the schedules found, so more capacity or bandwidth never shows
    a worse latency.

    Ctrl-C raises `SweepInterrupted` and a failed worker `SweepError`, each with the result so far.
    The finished points then wait in the user's cache folder for the same call, unless `resume` is
    False. If `resume` names a file, that gets each point as it finishes, and so survives a kill.

    `progress(finished, total)` is called at the start and after each point.
    """
    native_graph(graph)
    settings = search_limits(time_limit, iterations, seed)
    settings["operand_fusion"] = bool(operand_fusion)
    study = Sweep(graph, settings, thread_request(threads) or (None if executor is None else 1))
    named = dict(zip(_KEYS, (capacity, bandwidth, native), strict=True))
    axes = read_axes(study.hardware, named, vary, _ALIASES, _MAX_POINTS)
    grid = combinations(study.hardware, {k: axes[k] for k in _KEYS if k in axes}, _MAX_POINTS)
    for hardware in grid:
        study.graph_on(hardware)

    def result(points: list[SweepPoint]) -> SweepResult:
        return replace(sweep_result(points), approximated_ops=dict(graph._approximated))

    return run_study(study, grid, result, executor, resume, progress)


@dataclass(frozen=True)
class Machine:
    """A `HardwareSpec` under the names that a sweep's table gives its fields."""

    capacity: int
    bandwidth: float
    native: tuple[int, ...]

    def __post_init__(self) -> None:
        for key, read in ("capacity", whole_number), ("bandwidth", real_number):
            number = quantity(getattr(self, key), "", key, ProblemError)
            vars(self)[key] = read(number, key, ProblemError)
        sizes = whole_numbers(squared(self.native, "native"), "native", ProblemError)
        # A k that equals w is left out, since that is its default.
        vars(self)["native"] = sizes[:2] if len(sizes) == 3 and sizes[2] == sizes[0] else sizes


class Sweep(Study[Machine, Schedule, SweepPoint]):
    # No point waits for another's schedule: the solver does as well from nothing.
    keys = _KEYS

    def __init__(self, graph: Graph, settings: dict[str, Any], threads: int | None) -> None:
        self._graph, self._settings, self._threads = graph, settings, threads
        self.hardware = Machine(*astuple(graph.hardware))
        # The digest leaves out the hardware, which each point has, and labels, which cost nothing.
        problem = graph.to_json()
        lists = [problem[key] for key in ("widths", "heights", "inputs", "outputs", "op_types")]
        inputs = {"graph": digest([*lists, [float(x).hex() for x in problem["base_costs"]]])}
        self.header = {"format": "fuseplan-sweep", "version": 1, **inputs, "settings": settings}

    def graph_on(self, hardware: Machine) -> Graph:
        return self._graph.with_hardware(HardwareSpec(*vars(hardware).values()))

    def search(self, hardware: Machine, start: Schedule | None = None) -> Found[Schedule]:
        options: dict[str, Any] = self._settings | {"threads": self._threads, "initial": start}
        try:
            solution = solve(self.graph_on(hardware), **options)
        except NoScheduleError as error:
            return Found(None, math.inf if error.proved else 0.0)
        refuse_interrupted(solution.stop_reason)
        return Found(solution.schedule, solution.lower_bound)

    def chooser(
        self, plans: Sequence[Schedule]
    ) -> Callable[[list[Machine]], Iterable[Schedule | None]]:
        packed = pack(plans)

        def choose(curve: list[Machine]) -> Iterable[Schedule | None]:
            # Capacity decides whether a schedule is legal, and nothing of what it costs.
            batch = evaluate_batch(self.graph_on(curve[-1]), packed, self._threads)
            needs, latency = batch.working_set, batch.latency
            order = np.lexsort([needs, latency])[: np.isfinite(latency).sum()]
            for hardware in curve:
                fitting = order[needs[order] <= hardware.capacity]
                yield plans[fitting[0]] if len(fitting) else None

        return choose

    def point(self, hardware: Machine, found: Found[Schedule] | None) -> SweepPoint:
        place = hardware.capacity, hardware.bandwidth, hardware.native
        if found is None:
            return SweepPoint(*place, "unfinished")
        bound = found.lower_bound
        if found.plan is None:
            return SweepPoint(*place, "infeasible" if math.isinf(bound) else "not_found")
        batch = evaluate_batch(self.graph_on(hardware), [found.plan])
        latency, working_set = batch.latency.item(), batch.working_set.item()
        return SweepPoint(*place, "ok", latency, bound, working_set, found.plan)

    def record(self, found: Found[Schedule]) -> dict[str, Any]:
        actions = (
            (x.operation_ids, astuple(x.config), x.tensors_to_retain, x.traversal_order)
            for x in found.plan or ()
        )
        entries = [dict(zip(_ACTION_KEYS, action, strict=True)) for action in actions]
        return {
            "lower_bound": None if math.isinf(found.lower_bound) else found.lower_bound,
            "schedule": None if found.plan is None else entries,
        }

    def parse(self, hardware: Machine, record: Any) -> Found[Schedule]:
        record = json_object(record, ("lower_bound", "schedule"), "point")
        stored, actions = record["lower_bound"], record["schedule"]
        bound = math.inf if stored is None else real_number(stored, "lower_bound")
        if actions is None:
            return Found(None, bound)
        entries = (json_object(x, _ACTION_KEYS, "action") for x in as_list(actions, "schedule"))
        schedule = Schedule(Action(*(entry[key] for key in _ACTION_KEYS)) for entry in entries)
        latency = evaluate(self.graph_on(hardware), schedule).total_latency
        if not 0 <= bound <= latency * (1 + LATENCY_ROUNDING):
            raise FuseplanError(
                f"lower_bound is {shown(stored)}; it must be from 0 to the schedule's latency, "
                f"{latency!r}"
            )
        return Found(schedule, bound)


def sweep_result(points: list[SweepPoint]) -> SweepResult:
    """A compute-bound latency can rise in its last digit with the bandwidth, or miss its bound."""
    least: dict[object, float] = {}
    for at, point in sorted(enumerate(points), key=lambda pair: pair[1].bandwidth):
        if point.latency is not None and point.lower_bound is not None:
            line = point.capacity, point.native
            place = f"at capacity {point.capacity:,} and bandwidth {point.bandwidth:g}"
            fault = f"the latency {place} is above that with less bandwidth"
            latency = least[line] = capped(point.latency, least.get(line, math.inf), fault)
            fault = f"the lower bound {place} is wrong, since a legal schedule beats it"
            bound = bound_below(point.lower_bound, latency, fault, FuseplanError)
            points[at] = replace(point, latency=latency, lower_bound=bound)
    return SweepResult(tuple(points))
