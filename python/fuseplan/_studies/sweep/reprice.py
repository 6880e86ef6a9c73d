"""The final pass: each point takes the best of the schedules that were found anywhere."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import astuple, replace

from fuseplan._core.checks import capped
from fuseplan._core.contest import Graph, HardwareSpec
from fuseplan._core.contest.evaluate import evaluate_batch, pack
from fuseplan._core.errors import FuseplanError
from fuseplan._studies.sweep.point import SweepPoint
from fuseplan._studies.sweep.result import SweepResult
from fuseplan._studies.sweep.task import Outcome


def repriced(
    graph: Graph,
    grid: Sequence[HardwareSpec],
    outcomes: Mapping[HardwareSpec, Outcome],
    threads: int | None,
) -> SweepResult:
    # In the grid's order, so that ties do not depend on which worker finished first.
    found = (outcomes[hardware].schedule for hardware in grid if hardware in outcomes)
    schedules = list(dict.fromkeys(schedule for schedule in found if schedule is not None))
    packed = pack(schedules)

    def point(hardware: HardwareSpec) -> SweepPoint:
        place: tuple[int, float, tuple[int, ...]] = astuple(hardware)
        if hardware not in outcomes:
            return SweepPoint(*place, "unfinished")
        bound = outcomes[hardware].lower_bound
        prices = evaluate_batch(graph.with_hardware(hardware), packed, threads)
        latency = float(prices.latency.min(initial=math.inf))
        if math.isinf(latency):
            return SweepPoint(*place, "infeasible" if math.isinf(bound) else "not_found")
        # Among equals, the one that needs the least memory.
        ties = (prices.latency == latency).nonzero()[0]
        best = ties[prices.working_set[ties].argmin()]
        return SweepPoint(
            *place, "ok", latency, bound, int(prices.working_set[best]), schedules[best]
        )

    return SweepResult(_without_rounding_bumps([point(hardware) for hardware in grid]))


def _without_rounding_bumps(points: list[SweepPoint]) -> tuple[SweepPoint, ...]:
    """A compute-bound latency can rise in its last digit with the bandwidth, or miss its bound."""
    least: dict[object, float] = {}
    for at, point in sorted(enumerate(points), key=lambda pair: pair[1].bandwidth):
        if point.latency is not None and point.lower_bound is not None:
            line = point.capacity, point.native
            place = f"at capacity {point.capacity:,} and bandwidth {point.bandwidth:g}"
            fault = f"the latency {place} is above that with less bandwidth"
            latency = least[line] = capped(point.latency, least.get(line, math.inf), fault)
            fault = f"the lower bound {place} is wrong, since a legal schedule beats it"
            bound = capped(point.lower_bound, latency, fault, FuseplanError)
            bound = latency if bound > latency * (1 - 1e-12) else bound
            points[at] = replace(point, latency=latency, lower_bound=bound)
    return tuple(points)
