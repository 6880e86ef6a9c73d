"""Solving one point, which is all that a worker does."""

import math
from dataclasses import dataclass
from typing import Any

from fuseplan._core.checks import real_between, whole_between, whole_number
from fuseplan._core.contest import Graph, HardwareSpec, Schedule
from fuseplan._core.contest.solve import NoScheduleError, solve


@dataclass(frozen=True)
class SolverSettings:
    """The solver's arguments that a result depends on."""

    time_limit: float | None
    iterations: int | None
    seed: int
    operand_fusion: bool

    @classmethod
    def checked(cls, time_limit: Any, iterations: Any, seed: Any, fusion: Any) -> "SolverSettings":
        if time_limit is not None:
            time_limit = real_between(time_limit, "time_limit")
        if iterations is not None:
            iterations = whole_between(iterations, "iterations", least=0)
        return cls(time_limit, iterations, whole_number(seed, "seed"), bool(fusion))


@dataclass(frozen=True)
class Outcome:
    """What the solver found at one point.

    Without a schedule, `lower_bound` is infinite if there is proved to be none, and else 0.
    """

    schedule: Schedule | None
    lower_bound: float


def solve_point(
    graph: Graph, hardware: HardwareSpec, settings: SolverSettings, threads: int | None
) -> Outcome:
    try:
        solution = solve(graph.with_hardware(hardware), threads=threads, **vars(settings))
    except NoScheduleError as error:
        return Outcome(None, math.inf if error.proved else 0.0)
    if solution.stop_reason == "interrupted":
        # A search that was cut short must not pass for a finished point.
        raise KeyboardInterrupt
    return Outcome(solution.schedule, solution.lower_bound)
