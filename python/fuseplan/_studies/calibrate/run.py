"""`calibrate`: splits the rows, fits on some, and reports on the rest."""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np

from fuseplan._core.checks import as_list, one_of, shown, whole_between
from fuseplan._core.chip.chip import Chip
from fuseplan._core.chip.mapping import ChipLike
from fuseplan._core.chip.workload import Workload
from fuseplan._core.errors import FuseplanError, FuseplanWarning
from fuseplan._core.files import StrPath
from fuseplan._core.stopping import stop_rules
from fuseplan._core.wording import counted
from fuseplan._studies.calibrate.doubts import doubts
from fuseplan._studies.calibrate.fit import SEARCHES_A_ROW, Mapper, fit_to_mapper
from fuseplan._studies.calibrate.measurements import (
    Measurement,
    given_measurements,
    read_measurements,
)
from fuseplan._studies.calibrate.numbers import NUMBERS, unknowns_of, with_numbers
from fuseplan._studies.calibrate.regression import Vector
from fuseplan._studies.calibrate.result import CalibratedRow, Calibration
from fuseplan._studies.calibrate.roofline import Roofline

_FEWEST_ROWS = 8
_POOR_FIT = 0.3
_CREDIT = "Calibrated: "


def calibrate(
    measurements: StrPath | Iterable[tuple[Workload, float]],
    chip: ChipLike,
    *,
    fit: str | Iterable[str] | None = None,
    hold_out: Iterable[int] | None = None,
    decimal: str | None = None,
    iterations: int | None = None,
    seed: int = 0,
    threads: int | None = None,
    progress: Callable[[int, int], object] | None = None,
) -> Calibration:
    """Fits a chip's two overheads and two efficiencies, so that the mapper predicts the timings.

    `measurements` is a CSV file, or pairs of a workload and its latency in µs. `fit` names the
    numbers to fit, if not all four. `hold_out` has the indices of the rows that only test the fit;
    by default, those of every second workload. `decimal` is the file's decimal mark, for when its
    numbers do not show it.

    `iterations` limits each search, so the result is the same on every run. `progress(finished,
    total)` is called after each search. What the rows leave in doubt is a `FuseplanWarning`.
    """
    chip, names = Chip.load(chip), _checked_names(fit)
    rules = stop_rules(0, None, iterations, seed, threads)
    if progress is not None and not callable(progress):
        raise TypeError(f"progress is {shown(progress)}; it must take (finished, total)")
    if isinstance(measurements, str | os.PathLike):
        rows = read_measurements(measurements, decimal)
    else:
        rows = given_measurements(measurements)
    held = _held_out(rows, hold_out, len(names))
    used = [at for at in range(len(rows)) if at not in held]
    searches, total = count(1), SEARCHES_A_ROW * len(used) + len(rows)

    def searched() -> None:
        if progress is not None:
            progress(next(searches), total)

    mapper = Mapper(rules.iterations, rules.seed, rules.threads, searched)
    measured = np.array([row.latency_us for row in rows])
    unknowns = unknowns_of(chip, names, measured[used].min())
    roofline = Roofline([row.workload for row in rows], chip)
    # The baseline may always use all of its numbers.
    baseline = roofline.fit(measured, used, unknowns._replace(is_free=np.ones(len(NUMBERS), bool)))
    start = np.where(unknowns.is_free, baseline, unknowns.given)
    numbers, slopes = fit_to_mapper([rows[at] for at in used], chip, start, unknowns, mapper)
    chip = _calibrated(chip, numbers, names, len(used))

    # Searched afresh, as a user of the chip would.
    predicted = np.array([mapper.solve(row, chip).value for row in rows])
    errors = predicted / measured - 1
    notes = (
        *_misfits(rows, errors, roofline.latencies_us([0, 0, 1, 1])),
        *doubts(numbers, slopes, errors[used], unknowns),
    )
    for note in notes:
        warnings.warn(note, FuseplanWarning, stacklevel=2)
    figures = np.column_stack([measured, predicted, roofline.latencies_us(baseline)]).tolist()
    table = (CalibratedRow(row.name, at in held, *figures[at]) for at, row in enumerate(rows))
    return Calibration(chip, names, tuple(table), notes)


def _checked_names(fit: Any) -> tuple[str, ...]:
    if fit is None:
        return NUMBERS
    chosen = {one_of(x, NUMBERS, "a name in fit") for x in ([fit] if isinstance(fit, str) else fit)}
    if not chosen:
        raise FuseplanError("fit is empty; leave it out to fit all four numbers")
    return tuple(name for name in NUMBERS if name in chosen)


def _held_out(rows: Sequence[Measurement], hold_out: Any, unknowns: int) -> set[int]:
    # Repeats of a workload stay together, or the fit would have seen what it is tested on.
    seen: dict[Workload, int] = {}
    kinds = [seen.setdefault(row.workload, len(seen)) for row in rows]
    if len(seen) < _FEWEST_ROWS:
        raise FuseplanError(
            f"too few rows: {counted(len(seen), 'different workload')} cannot both fit a chip and "
            f"test it; give at least {_FEWEST_ROWS}"
        )
    if hold_out is None:
        return {at for at, kind in enumerate(kinds) if kind % 2}
    listed = as_list(list(hold_out) if isinstance(hold_out, set) else hold_out, "hold_out")
    held = {whole_between(at, "a row in hold_out", least=0, most=len(rows) - 1) for at in listed}
    if not held:
        raise FuseplanError("hold_out is empty, so no row would test the fit")
    if (left := len({kind for at, kind in enumerate(kinds) if at not in held})) < unknowns:
        raise FuseplanError(f"too few rows: hold_out leaves {left} to fit {unknowns} numbers")
    return held


def _calibrated(chip: Chip, numbers: Vector, names: Sequence[str], rows: int) -> Chip:
    """To four digits, which is more than any timings decide."""
    exact = with_numbers(chip, numbers)
    values: dict[str, Any] = {name: float(f"{getattr(exact, name):.4g}") for name in names}
    sources = [chip.sources] if isinstance(chip.sources, str) else chip.sources
    credit = f"{_CREDIT}{', '.join(names)}, on {counted(rows, 'timing')}."
    return replace(chip, sources=(*(x for x in sources if x and x != credit), credit), **values)


def _misfits(rows: Sequence[Measurement], errors: Vector, at_peak_us: Vector) -> Iterator[str]:
    too_fast = [row for row, us in zip(rows, at_peak_us, strict=True) if row.latency_us < 0.9 * us]
    if too_fast:
        yield (
            f"{counted(len(too_fast), 'row')}, from {too_fast[0].place} on, ran faster than the "
            "chip's peak rates allow; check the latencies' unit and the chip"
        )
    if (mean := np.abs(errors).mean()) > _POOR_FIT:
        worst = int(np.abs(errors).argmax())
        yield (
            f"the fitted chip is still {mean:.0%} off on average, and {errors[worst]:+.0%} on "
            f"{rows[worst].place}"
        )
