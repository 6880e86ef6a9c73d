"""`size`: the chip model's mapper over a grid of chips."""

import math
import warnings
from collections import abc
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

import numpy as np

from fuseplan._core.checks import capped, thread_request
from fuseplan._core.chip.chip import Chip, bits_on
from fuseplan._core.chip.cost import Cost
from fuseplan._core.chip.errors import ChipError, MappingError, NoMappingError
from fuseplan._core.chip.evaluate import evaluate
from fuseplan._core.chip.mapping import (
    ChipLike,
    Mapping,
    kernels_json,
    migrated,
    needs_vector_matmul,
    read_kernels,
)
from fuseplan._core.chip.nodes import Kernel
from fuseplan._core.chip.solve import (
    OBJECTIVES,
    Objective,
    checked_objective,
    lower_bound,
    objective_value,
    solve,
)
from fuseplan._core.chip.workload import Workload, checked_workload
from fuseplan._core.errors import FuseplanWarning
from fuseplan._core.files import StrPath
from fuseplan._core.keys import json_object
from fuseplan._core.stopping import relative_gap
from fuseplan._core.units import has_unit, with_unit
from fuseplan._core.values import FrozenDict
from fuseplan._core.wording import by, counted
from fuseplan._report.chip import approximated
from fuseplan._studies.grid import changed, combinations, read_axes, squared, value_of
from fuseplan._studies.journal import digest
from fuseplan._studies.plot import Panel
from fuseplan._studies.result import StudyResult, unit_of, varied_keys
from fuseplan._studies.run import Progress, run_study
from fuseplan._studies.study import Found, Prices, Study, refuse_interrupted, search_limits

Kernels = tuple[Kernel, ...]
"""A mapping without its workload, which would be slow to send back from a worker."""


class _OlderKernels(Kernels):
    """From a resume file of a release in which every chip had `vector_matmul`. They keep it."""


ALIASES = {"scratchpad": "scratchpad_bytes", "bandwidth": "dram_bytes_per_second", "array": "array"}
_KEYS = tuple(ALIASES.values())
_ADDED_KEYS = ("dram_burst_bytes", "vector_matmul", "units_overlap")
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
# The final pass prices every point's mapping on every curve of its array.
_MAX_POINTS = 2_000
# With no unit, less than this and than a thousandth of the chip's own figure is a slip.
_LEAST_BARE = {"B": 1024, "B/s": 1e6, "Hz": 1e6}
_LARGEST_DEFAULT = 2**30
_FEWEST_DOUBLINGS = 6
# Less than one search gets alone, since points share what they find.
_SECONDS_AN_OP, _LEAST_SECONDS, _MOST_SECONDS = 0.05, 0.1, 0.75


@dataclass(frozen=True, slots=True, repr=False)
class SizePoint:
    """One chip, and the best mapping for it. Unless `status` is `ok`, its figures are None.

    Only the result in a `SweepError` or a `SweepInterrupted` has `unfinished` rows. `bounds` has
    the lower bound of each objective that the chip can price.
    """

    chip: Chip
    objective: str
    status: Literal["ok", "not_found", "unfinished"]
    mapping: Mapping | None = None
    cost: Cost | None = field(default=None, hash=False)
    bounds: abc.Mapping[str, float] = field(default_factory=FrozenDict, hash=False)

    @property
    def scratchpad_bytes(self) -> int:
        return self.chip.scratchpad_bytes

    @property
    def dram_bytes_per_second(self) -> float:
        return self.chip.dram_bytes_per_second

    @property
    def array(self) -> tuple[int, int]:
        return self.chip.array

    @property
    def latency_us(self) -> float | None:
        return None if self.cost is None else self.cost.latency_us

    @property
    def dram_bytes(self) -> int | None:
        return None if self.cost is None else self.cost.dram_bytes

    @property
    def energy_uj(self) -> float | None:
        return None if self.cost is None else self.cost.energy_uj

    @property
    def peak_scratchpad_bytes(self) -> int | None:
        return None if self.cost is None else self.cost.peak_scratchpad_bytes

    @property
    def value(self) -> float | None:
        """In the objective's unit, as `lower_bound` is."""
        return None if self.cost is None else objective_value(self.cost, self.objective)

    @property
    def lower_bound(self) -> float | None:
        return self.bounds.get(self.objective)

    @property
    def gap(self) -> float | None:
        """`value / lower_bound - 1`; 0 means that the mapping is proved optimal."""
        if self.value is None or self.lower_bound is None:
            return None
        return relative_gap(self.value, self.lower_bound)

    def __repr__(self) -> str:
        outcome = self.status if self.value is None else f"{self.objective} {self.value:,.6g}"
        room = with_unit(self.scratchpad_bytes, "B")
        rate = with_unit(self.dram_bytes_per_second, "B/s")
        return f"<SizePoint: {room}, {rate}, {by(self.array)}: {outcome}>"


@dataclass(frozen=True, repr=False)
class SizeResult(StudyResult[SizePoint]):
    """A sequence of points, for `workload`. The scratchpad varies fastest, then the bandwidth, the
    array, and the other keys in their order. Each of those has a column in the tables.
    """

    workload: Workload | None = None

    _KEYS, _COST, _WITHIN = _KEYS, "value", 0.05
    _FIGURES = (
        *("status", "latency_us", "dram_bytes", "energy_uj", "peak_scratchpad_bytes"),
        *("objective", "lower_bound", "gap"),
    )
    _NOTHING = "no_mapping", "no mapping was found at any point"

    def smallest(self, *, within: float = _WITHIN) -> list[SizePoint]:
        """For each combination of the other keys that has a mapping, the point with the least
        scratchpad whose objective is at most `1 + within` times the best of theirs.
        """
        return self._least_room(within)

    def to_json(self) -> dict[str, Any]:
        """The rows of `points` and of `smallest()`, without mappings, and `approximated_ops`."""
        return super().to_json() | {"smallest": list(map(self._row, self.smallest()))}

    def _panels(self) -> list[Panel]:
        def figures(goal: str, scale: float, point: Any) -> tuple[float, float]:
            return objective_value(point.cost, goal) / scale, point.bounds[goal] / scale

        title = f"mapped for the least {self[0].objective}" if self else ""
        panels = [
            Panel("latency", "s", partial(figures, "latency", 1e6), title),
            Panel("DRAM traffic", "B", partial(figures, "traffic", 1)),
            Panel("energy", "J", partial(figures, "energy", 1e6)),
        ]
        return panels if all(point.chip.energy_pj for point in self) else panels[:2]

    def __repr__(self) -> str:
        mapped = sum(point.status == "ok" for point in self.points)
        return f"<SizeResult: {counted(len(self), 'point')}, {mapped:,} with a mapping>"


def size(
    workload: Workload,
    chip: ChipLike,
    scratchpad: int | str | Iterable[int | str] | None = None,
    bandwidth: float | str | Iterable[float | str] | None = None,
    array: int | str | Iterable[int | str | Iterable[int]] | None = None,
    executor: Executor | None = None,
    *,
    vary: abc.Mapping[str, Any] | None = None,
    objective: Objective = "latency",
    time_limit: float | None = None,
    iterations: int | None = None,
    seed: int = 0,
    threads: int | None = None,
    resume: StrPath | bool | None = None,
    progress: Progress | None = None,
) -> SizeResult:
    """Maps `workload` on `chip` with every combination of the values, up to 2,000 of them.

    `scratchpad` is in bytes and `bandwidth` in bytes a second, or they have units, as in `"2MiB"`
    and `"100GB/s"`. An `array` is `n` for a square, or `(rows, columns)`. Left out, the bandwidth
    and the array are the chip's own, and the sizes are powers of two that suit the workload. `vary`
    has values for any key of a chip, as in `{"arrays": [1, 2], "energy_pj.mac": [0.2, 0.5]}`.

    `objective`, `time_limit`, `iterations`, `seed` and `threads` are `solve`'s, for each point.
    With no limit, a point gets 0.1 to 0.75 s. Each point then takes the best of all mappings found
    for its array, so more room or bandwidth never shows a worse objective.

    `executor`, Ctrl-C, failed workers, `resume` and `progress` are as for `fuseplan.sweep`.
    """
    workload, chip = checked_workload(workload), Chip.load(chip)
    named = dict(zip(ALIASES, (scratchpad, bandwidth, array), strict=True))
    axes = read_axes(chip, named, vary, ALIASES, _MAX_POINTS, partial(_meant, workload, chip))
    if "scratchpad_bytes" not in axes:
        cells = min(map(math.prod, axes.get("array", [chip.array])))
        axes["scratchpad_bytes"] = _default_sizes(workload, chip, cells)
    grid = combinations(chip, {k: axes[k] for k in (*_KEYS, *axes) if k in axes}, _MAX_POINTS)
    (goal,) = {checked_objective(objective, variant) for variant in grid}
    settings = {"objective": goal, **search_limits(time_limit, iterations, seed)}
    threads = thread_request(threads) or (None if executor is None else 1)

    def result(points: list[SizePoint]) -> SizeResult:
        varied = varied_keys(grid, axes, _KEYS)
        return SizeResult(tuple(points), varied, workload, **approximated.as_json(workload))

    study = Sizing(workload, chip, settings, threads)
    return run_study(study, grid, result, executor, resume, progress)


def _meant(workload: Workload, chip: Chip, key: str, value: Any) -> Any:
    """A value as its author meant it. A number that has plainly lost its prefix is refused."""
    own, unit, is_text = value_of(chip, key), unit_of(key), isinstance(value, str)
    if key == "array":
        return squared(value, key)
    if isinstance(own, bool) and is_text:
        return {"true": True, "false": False}.get(value.lower(), value)
    # A program counts its bytes on purpose.
    if not unit or (has_unit(value) if is_text else unit == "B"):
        return value
    variant = changed(chip, {key: value})
    amount, prefixes = value_of(variant, key), ("Ki", "Mi") if unit == "B" else ("M", "G")
    is_tiny = amount and amount < min(_LEAST_BARE[unit], (own or math.inf) / 1000)
    # A size in which nothing fits is not priced, and its row says so.
    if is_tiny and (unit != "B" or _has_mapping(workload, variant)):
        readings = " or ".join(f"{amount:g}{prefix}{unit}" for prefix in prefixes)
        raise ChipError(
            f"with no unit it is {with_unit(amount, unit)}; write {readings}, or {amount:g}{unit} "
            "if you do mean that"
        )
    return value


def _has_mapping(workload: Workload, chip: Chip) -> bool:
    try:
        refuse_interrupted(solve(workload, chip, iterations=0).stop_reason)
    except NoMappingError:
        return False
    return True


def _default_sizes(workload: Workload, chip: Chip, cells: int) -> list[int]:
    """The chip's own, and powers of two from one array of floats to twice any op's tensors."""
    bits = {name: tensor.size * bits_on(chip, tensor) for name, tensor in workload.tensors.items()}
    touched = (
        {op.output.tensor, *(part.tensor for operand in op.operands for part in operand.parts)}
        for op in workload.ops
    )
    most = max(sum(bits[name] for name in names) for names in touched) // 8
    last = (min(2 * most, _LARGEST_DEFAULT) - 1).bit_length()
    first = min((cells * chip.float_bits // 8).bit_length() - 1, last - _FEWEST_DOUBLINGS)
    return sorted({chip.scratchpad_bytes, *(2**n for n in range(max(first, 0), last + 1))})


class Sizing(Study[Chip, Kernels, SizePoint]):
    # Longer runs would leave workers idle.
    keys, apart, in_turn = _KEYS, ("array",), 3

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
        fixed = {k: v for k, v in chip.to_json().items() if k not in (*_KEYS, "name", "sources")}
        # So are keys that were added since the first resume files, unless they are in use.
        fixed = {k: v for k, v in fixed.items() if k not in _ADDED_KEYS or v != getattr(Chip, k)}
        inputs = {"workload": digest(workload._contents()), "chip": digest(fixed)}
        former = fixed | _FORMER_VALUES.get(chip.name, {})
        self._former_chip = digest({k: v for k, v in former.items() if k not in _GAINED_KEYS})
        self.header = {"format": "fuseplan-size", "version": 1, **inputs, "settings": settings}

    def _mapping(self, chip: Chip, kernels: Sequence[Kernel]) -> Mapping:
        return Mapping._trusted(self._workload, _chip_for(kernels, chip), kernels)

    def search(self, hardware: Chip, start: Kernels | None = None) -> Found[Kernels]:
        is_own = not isinstance(start, _OlderKernels)
        initial = self._mapping(hardware, start) if start and is_own else None
        try:
            solution = solve(self._workload, hardware, initial=initial, **self._options)
        except NoMappingError:
            return Found(None)
        refuse_interrupted(solution.stop_reason)
        return Found(solution.mapping.kernels)

    def pricer(self, plans: Sequence[Kernels]) -> Callable[[Chip], Prices]:
        mappings = [self._mapping(self.hardware, kernels) for kernels in plans]

        def row(mapping: Mapping, plan: Kernels, chip: Chip) -> Sequence[float]:
            try:
                cost = evaluate(mapping.with_chip(_chip_for(plan, chip)))
            except MappingError:
                # As one for narrower floats can be too large.
                return [math.inf] * 4
            value = objective_value(cost, self._objective)
            return cost.peak_scratchpad_bytes, value, cost.dram_bytes, cost.latency_us

        return lambda chip: np.array(
            [row(*x, chip) for x in zip(mappings, plans, strict=True)], float
        )

    def point(self, hardware: Chip, found: Found[Kernels] | None) -> SizePoint:
        if found is None or found.plan is None:
            return SizePoint(hardware, self._objective, "not_found" if found else "unfinished")
        mapping = self._mapping(hardware, found.plan)
        cost = evaluate(mapping.with_chip(mapping.chip))

        def bound(goal: Any) -> float:
            value, least = (
                objective_value(cost, goal),
                lower_bound(self._workload, mapping.chip, goal),
            )
            least = capped(least, value, f"the lower bound on {goal} is above a legal mapping")
            # A bound that is met may still differ in its last digits.
            return value if least > value * (1 - 1e-12) else least

        goals = ("latency", "traffic") if cost.energy_uj is None else OBJECTIVES
        bounds = FrozenDict((goal, bound(goal)) for goal in goals)
        return SizePoint(hardware, self._objective, "ok", mapping, cost, bounds)

    def record(self, found: Found[Kernels]) -> dict[str, Any]:
        return {"kernels": kernels_json(found.plan or ())}

    def parse(self, hardware: Chip, record: Any) -> Found[Kernels]:
        stored = json_object(record, ("kernels",), "point")["kernels"]
        kernels = read_kernels(stored, self._workload)
        return Found(self._checked(hardware, tuple(kernels)) if kernels else None)

    def _checked(self, hardware: Chip, plan: Kernels) -> Kernels:
        is_older = not hardware.vector_matmul and needs_vector_matmul(plan, self._workload)
        evaluate(self._mapping(hardware, plan := _OlderKernels(plan) if is_older else plan))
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

    def parse_former(self, hardware: Chip, record: Any) -> Found[Kernels] | None:
        workload, stored = self._workload, json_object(record, ("kernels",), "point")["kernels"]
        if not (kernels := read_kernels(stored, workload)):
            return Found(None)
        given = (workload._former or workload).ops
        contracted = [op.name for op in given if op.kind != workload.op(op.name).kind]
        try:
            return Found(self._checked(hardware, migrated(kernels, workload, hardware, contracted)))
        except MappingError:
            return None


def _chip_for(kernels: Sequence[Kernel], chip: Chip) -> Chip:
    return replace(chip, vector_matmul=True) if isinstance(kernels, _OlderKernels) else chip
