"""`size`: checks its arguments, and runs the study."""

import math
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor
from typing import Any

from fuseplan._core.checks import as_list, real_between, shown, thread_request, whole_between
from fuseplan._core.chip.chip import Chip
from fuseplan._core.chip.errors import ChipError
from fuseplan._core.chip.mapping import ChipLike
from fuseplan._core.chip.solve import Objective, checked_objective
from fuseplan._core.chip.technology import DEFAULT_TECHNOLOGY
from fuseplan._core.chip.workload import Workload, checked_workload
from fuseplan._core.errors import FuseplanError
from fuseplan._core.files import StrPath
from fuseplan._core.hardware import FLAG
from fuseplan._core.values import brief
from fuseplan._core.wording import counted
from fuseplan._report.chip import approximated
from fuseplan._studies.grid import changed, combinations
from fuseplan._studies.result import varied_keys
from fuseplan._studies.run import Progress, run_study
from fuseplan._studies.size.axes import KEYS, MAX_POINTS, chip_axes
from fuseplan._studies.size.budget import Budget
from fuseplan._studies.size.mix import Mix
from fuseplan._studies.size.point import SizePoint
from fuseplan._studies.size.result import SizeResult
from fuseplan._studies.size.search import Searcher
from fuseplan._studies.size.study import Sizing
from fuseplan._studies.study import search_limits

_SEARCH_SECONDS = 120.0
# About as many mappings as a search makes in that time.
_MOST_UNSEARCHED = 300


def size(
    workload: Workload | Mapping[str, Workload],
    chip: ChipLike,
    scratchpad: int | str | Iterable[int | str] | None = None,
    bandwidth: float | str | Iterable[float | str] | None = None,
    array: int | str | Iterable[int | str | Iterable[int]] | None = None,
    executor: Executor | None = None,
    *,
    vary: Mapping[str, Any] | None = None,
    weights: Mapping[str, float] | Sequence[float] | None = None,
    technology: str | None = None,
    max_area_mm2: float | None = None,
    max_power_w: float | None = None,
    search: bool | None = None,
    search_time: float | None = None,
    search_chips: int | None = None,
    objective: Objective = "latency",
    resident: bool = False,
    time_limit: float | None = None,
    iterations: int | None = None,
    seed: int = 0,
    threads: int | None = None,
    resume: StrPath | bool | None = None,
    progress: Progress | None = None,
) -> SizeResult:
    """Maps `workload` on `chip` with every combination of the values, or searches among those.

    `scratchpad` is in bytes and `bandwidth` in bytes a second, or they have units, as in `"2MiB"`
    and `"100GB/s"`. An `array` is `n` for a square, or `(rows, columns)`. Left out, the bandwidth
    and the array are the chip's own, and the sizes are powers of two that suit the workload. `vary`
    has values for any key of a chip, as in `{"arrays": [1, 2], "energy_pj.mac": [0.2, 0.5]}`.

    `workload` may be a dict of several by name. `weights` then says how often each runs.

    `technology` is as in `Chip.with_technology`. With `max_area_mm2`, a chip that has no areas gets
    `"7nm"`. A chip that is over that budget is not mapped. `max_power_w` holds for each model.

    A grid of chips with areas is searched if it needs over 300 mappings, or as `search` says. That
    needs the extra `search`, and ends after `search_time` seconds or `search_chips` mapped chips;
    with neither, after two minutes. Unless `iterations` is given, the last fifth of that time maps
    the three best chips for longer. Any other grid has at most 2,000 points.

    `objective`, `resident`, the limits, `seed` and `threads` are `solve`'s, for each mapping.
    With no limit, that gets 0.1 to 0.75 s. A point of a grid then chooses among all mappings found
    for its array, so more room never shows a worse latency or traffic as the objective.

    `executor`, Ctrl-C, failed workers, `resume` and `progress` are as for `fuseplan.sweep`.
    """
    models, chip = _models(workload), Chip.load(chip)
    shares = _shares(weights, list(models))
    budget = Budget(_limit(max_area_mm2, "max_area_mm2"), _limit(max_power_w, "max_power_w"))
    if technology is not None or (max_area_mm2 is not None and chip.area_um2 is None):
        chip = chip.with_technology(DEFAULT_TECHNOLOGY if technology is None else technology)
    axes = chip_axes(list(models.values()), chip, (scratchpad, bandwidth, array), vary)
    variants = [changed(chip, {key: value}) for key, values in axes.items() for value in values]
    (goal,) = {checked_objective(objective, variant) for variant in variants}
    for limit, key in (max_area_mm2, "area_um2"), (max_power_w, "energy_pj"):
        if limit is not None and any(getattr(x, key) is None for x in variants):
            raise ChipError(f"that budget needs {key}, which {brief(chip.name)} lacks")
    settings = {"objective": goal, **search_limits(time_limit, iterations, seed)}
    settings |= {"resident": True} if FLAG.read(resident, "resident", FuseplanError) else {}
    threads = thread_request(threads) or (None if executor is None else 1)
    studies = {name: Sizing(x, chip, settings, threads) for name, x in models.items()}
    study: Any = studies[""] if isinstance(workload, Workload) else Mix(studies, shares)

    limits = _search_limits(search, search_time, search_chips)
    grid = None if search or any(limits) else _grid(chip, axes, budget, len(models), search)
    searcher = None
    if grid is None:
        seconds, chips = limits if any(limits) else (_SEARCH_SECONDS, None)
        searcher = Searcher(study, axes, budget, seconds, chips)
        # Chips that a search visits seldom share a curve, and each would price every mapping.
        study.apart = tuple(key for key in axes if key != KEYS[0])

    def result(points: list[SizePoint]) -> SizeResult:
        mapped = {point.chip: budget.judged(point) for point in points}
        chips = sorted(mapped, key=lambda x: x.area_mm2 or 0.0) if grid is None else grid
        return SizeResult(
            tuple(mapped.get(x) or SizePoint(x, goal, "over_area") for x in chips),
            varied_keys(variants, axes, KEYS),
            models.get(""),
            tuple(filter(None, models)),
            searcher.summary() if searcher else None,
            budget,
            approximated_ops=_approximated(models),
        )

    within = list(filter(budget.has_room_for, grid or ()))
    return run_study(study, within, result, executor, resume, progress, searcher)


def _models(given: Workload | Mapping[str, Workload]) -> dict[str, Workload]:
    """A workload that is alone has no name."""
    if not isinstance(given, Mapping):
        return {"": checked_workload(given)}
    if not given:
        raise FuseplanError("there are no models; give a workload, or a dict of them by name")
    for name in given:
        if not isinstance(name, str) or not name:
            raise FuseplanError(f"a model's name is {shown(name)}; it must be some text")
    return {name: checked_workload(x) for name, x in given.items()}


def _shares(weights: object, names: list[str]) -> list[float]:
    if isinstance(weights, Mapping):
        if weights.keys() != {*names}:
            raise FuseplanError(f"weights has {brief([*weights])}, for the models {brief(names)}")
        weights = [weights[name] for name in names]
    listed = [1] * len(names) if weights is None else as_list(weights, "weights")
    if len(listed) != len(names):
        raise FuseplanError(
            f"there are {counted(len(listed), 'weight')} for {counted(len(names), 'model')}"
        )
    own = [real_between(x, f"weights[{at}]", most=1e18) for at, x in enumerate(listed)]
    if not (total := math.fsum(own)):
        raise FuseplanError("the weights are all 0")
    return [x / total for x in own]


def _limit(given: object, name: str) -> float:
    return math.inf if given is None else real_between(given, name, least=1e-9)


def _search_limits(search: object, seconds: object, chips: object) -> tuple[Any, Any]:
    if not isinstance(search, bool | None):
        raise FuseplanError(f"search is {shown(search)}; it must be True, False or None")
    if search is False and (seconds is not None or chips is not None):
        raise FuseplanError("a search has a limit, but is turned off")
    return (
        None if seconds is None else _limit(seconds, "search_time"),
        None if chips is None else whole_between(chips, "search_chips"),
    )


def _grid(
    chip: Chip, axes: Mapping[str, list[Any]], budget: Budget, models: int, search: bool | None
) -> list[Chip] | None:
    """None if it is better searched."""
    may_search = search is None and chip.area_um2 is not None
    if math.prod(map(len, axes.values())) > MAX_POINTS:
        if may_search:
            return None
        raise FuseplanError(
            f"the grid has too many points; the limit is {MAX_POINTS:,}, unless it is searched, "
            "as it is by default with a budget of area"
        )
    grid = combinations(chip, axes, MAX_POINTS)
    if not (within := sum(map(budget.has_room_for, grid))):
        raise budget.too_small(grid)
    return None if may_search and within * models > _MOST_UNSEARCHED else grid


def _approximated(models: Mapping[str, Workload]) -> dict[str, str]:
    return {
        f"{name}: {op}" if name else op: kind
        for name, workload in models.items()
        for op, kind in approximated.as_json(workload)["approximated_ops"].items()
    }
