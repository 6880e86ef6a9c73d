"""Mapping one point, which is all that a worker does."""

from dataclasses import dataclass
from typing import Any

from fuseplan._core.checks import real_between, whole_between, whole_number
from fuseplan._core.chip.chip import Chip
from fuseplan._core.chip.errors import NoMappingError
from fuseplan._core.chip.mapping import Mapping
from fuseplan._core.chip.nodes import Kernel
from fuseplan._core.chip.solve import checked_objective, solve
from fuseplan._core.chip.workload import Workload

Found = tuple[Kernel, ...]
"""A mapping without its workload, which would be slow to send back. Empty if none was found."""

# Less than one search gets alone, since points share what they find.
_SECONDS_AN_OP, _LEAST_SECONDS, _MOST_SECONDS = 0.05, 0.1, 0.75


@dataclass(frozen=True)
class MapperSettings:
    """The mapper's arguments that a result depends on."""

    objective: Any
    time_limit: float | None
    iterations: int | None
    seed: int

    @classmethod
    def checked(
        cls, chip: Chip, objective: Any, time_limit: Any, iterations: Any, seed: Any
    ) -> "MapperSettings":
        return cls(
            checked_objective(objective, chip),
            None if time_limit is None else real_between(time_limit, "time_limit"),
            None if iterations is None else whole_between(iterations, "iterations", least=0),
            whole_number(seed, "seed"),
        )


def map_point(
    workload: Workload, chip: Chip, settings: MapperSettings, threads: int | None, start: Found = ()
) -> Found:
    options = dict(vars(settings))
    if settings.time_limit is None and settings.iterations is None:
        seconds = _SECONDS_AN_OP * len(workload.ops)
        options["time_limit"] = min(max(seconds, _LEAST_SECONDS), _MOST_SECONDS)
    initial = Mapping._trusted(workload, chip, start) if start else None
    try:
        solution = solve(workload, chip, threads=threads, initial=initial, **options)
    except NoMappingError:
        return ()
    if solution.stop_reason == "interrupted":
        # A search that was cut short must not pass for a finished point.
        raise KeyboardInterrupt
    return solution.mapping.kernels
