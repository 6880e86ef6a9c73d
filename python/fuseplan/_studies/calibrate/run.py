"""`calibrate`: fits a chip on half of the rows, tests it on the others, and fits it on all."""

import os
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from itertools import count
from statistics import fmean
from typing import Any

import numpy as np

from fuseplan._core.checks import as_list, one_of, real_between, whole_between
from fuseplan._core.chip.chip import Chip
from fuseplan._core.chip.mapping import ChipLike
from fuseplan._core.chip.workload import Workload
from fuseplan._core.errors import FuseplanError, FuseplanWarning
from fuseplan._core.files import StrPath
from fuseplan._core.stopping import stop_rules
from fuseplan._core.values import FrozenDict
from fuseplan._core.wording import assumed, counted
from fuseplan._studies.calibrate.fit import SEARCHES_A_ROW, MapperFit, Roofline
from fuseplan._studies.calibrate.measurements import (
    Measurement,
    given_measurements,
    read_measurements,
)
from fuseplan._studies.calibrate.numbers import NUMBERS
from fuseplan._studies.calibrate.result import CalibratedRow, Calibration, CalibrationError
from fuseplan._studies.journal import digest
from fuseplan._studies.run import Progress, check_progress

MAX_ERROR = 0.3

_FEWEST_ROWS = 8
# Timings in a unit that is 1,000 times too large fit well, with efficiencies below this.
_LEAST_EFFICIENCY = 0.005
_CREDIT = "Calibrated"
_ADVICE = "check the latencies' unit and the chip"


def calibrate(
    measurements: StrPath | Iterable[tuple[Workload, float]],
    chip: ChipLike,
    *,
    fit: str | Iterable[str] | None = None,
    hold_out: Iterable[int] | None = None,
    max_error: float = MAX_ERROR,
    decimal: str | None = None,
    iterations: int | None = None,
    seed: int = 0,
    threads: int | None = None,
    progress: Progress | None = None,
) -> Calibration:
    """Fits a chip's two overheads and two efficiencies, so that the mapper predicts the timings.

    `measurements` is a CSV file, or pairs of a workload and its latency in µs, in any order: at
    least 8 different workloads, and at most 10,000 rows. `decimal` is the file's decimal mark, for
    when its numbers do not show it. `fit` names the numbers to fit, if not all four. One that the
    rows cannot decide keeps its value, with a `FuseplanWarning`.

    A trial fit is tested on rows that it has not seen: those whose indices are in `hold_out`, or by
    default those of every second workload in order of arithmetic intensity. Then the chip is fitted
    on all rows, and gets that error in its `sources`. A mean error above `max_error` raises
    `CalibrationError`, as do timings that the chip's rates cannot explain.

    `iterations`, `seed` and `threads` are for each search. None has a time limit, so the result is
    the same on every run. `progress(finished, total)` is called after each. Needs the extra
    `calibrate`.
    """
    chip, names = Chip.load(chip), _checked_names(fit)
    rules = stop_rules(0, None, iterations, seed, threads)
    max_error = real_between(max_error, "max_error")
    check_progress(progress)
    if isinstance(measurements, str | os.PathLike):
        rows = read_measurements(measurements, chip, decimal)
    else:
        rows = given_measurements(measurements)
    roofline = Roofline(rows, chip)
    order = _in_order(rows, roofline)
    held = _held_out(rows, order, hold_out, len(names))
    used = [at for at in order if at not in held]
    searches, total = count(1), (SEARCHES_A_ROW + 1) * len(rows) + len(used)

    def searched() -> None:
        if progress is not None:
            progress(next(searches), total)

    mapper, baseline = MapperFit(rows, chip, names, rules, searched), roofline.fit(used)
    trial, doubts = mapper.fit(used, baseline)
    final = trial = _rounded(trial, chip)

    # Searched afresh, as a user of the chip would.
    predicted = np.zeros(len(rows))
    predicted[list(held)] = [mapper.solve(at, trial).value for at in held]
    if fmean(abs(predicted[at] / rows[at].latency_us - 1) for at in held) <= max_error:
        final, doubts = mapper.fit(order, trial)
        final = _rounded(final, chip)
    predicted[used] = [mapper.solve(at, final).value for at in used]

    figures = np.column_stack([roofline.measured_us, predicted, roofline.latencies_us(baseline)])
    table = (CalibratedRow(x.name, at in held, *figures[at].tolist()) for at, x in enumerate(rows))
    kept = tuple(name for name in names if getattr(final, name) == getattr(chip, name))
    ops = ((rows[at].name, op) for at in order for op in rows[at].workload.ops if op.approximates)
    approximated = FrozenDict((f"{row}: {op.name}", str(op.approximates)) for row, op in ops)
    fast = [x for x, us in zip(rows, roofline.at_peak_us, strict=True) if x.latency_us < 0.9 * us]
    notes = (*doubts, _too_fast(fast, rows)) if fast else tuple(doubts)
    result = Calibration(final, names, tuple(table), notes, kept, trial, approximated)
    if fault := _fault(result, rows, fast, max_error):
        raise CalibrationError(f"the fit failed: {fault}", result)
    for note in notes:
        warnings.warn(note, FuseplanWarning, stacklevel=2)
    return replace(result, chip=_credited(result))


def _checked_names(fit: Any) -> tuple[str, ...]:
    if fit is None:
        return tuple(NUMBERS)
    chosen = {one_of(x, NUMBERS, "a name in fit") for x in ([fit] if isinstance(fit, str) else fit)}
    if not chosen:
        raise FuseplanError("fit is empty; leave it out to fit every number")
    return tuple(name for name in NUMBERS if name in chosen)


def _in_order(rows: Sequence[Measurement], roofline: Roofline) -> list[int]:
    """An order that owes nothing to the file's. Alike rows are near, so each half gets some."""
    identity = cache(lambda workload: digest(workload._contents()))

    def key(at: int) -> tuple[Any, ...]:
        matrix, dram = roofline.matrix_us[at], roofline.dram_us[at]
        return matrix / (dram or 1), dram, identity(rows[at].workload), rows[at].latency_us

    return sorted(range(len(rows)), key=key)


def _held_out(rows: Sequence[Measurement], order: list[int], hold_out: Any, free: int) -> set[int]:
    # Repeats of a workload stay together, or the fit would have seen what it is tested on.
    seen: dict[Workload, int] = {}
    kinds = {at: seen.setdefault(rows[at].workload, len(seen)) for at in order}
    if len(seen) < _FEWEST_ROWS:
        raise FuseplanError(
            f"too few rows: {counted(len(seen), 'different workload')} cannot both fit a chip and "
            f"test it; give at least {_FEWEST_ROWS}"
        )
    if hold_out is None:
        return {at for at, kind in kinds.items() if kind % 2}
    listed = as_list(list(hold_out) if isinstance(hold_out, set) else hold_out, "hold_out")
    held = {whole_between(at, "a row in hold_out", least=0, most=len(rows) - 1) for at in listed}
    if not held:
        raise FuseplanError("hold_out is empty, so no row would test the fit")
    if (left := len({kind for at, kind in kinds.items() if at not in held})) < free:
        raise FuseplanError(f"too few rows: hold_out leaves {left} to fit {free} numbers")
    return held


def _rounded(fitted: Chip, given: Chip) -> Chip:
    """To four digits, which is more than any timings decide."""
    moved = (name for name in NUMBERS if getattr(fitted, name) != getattr(given, name))
    values: dict[str, Any] = {name: float(f"{getattr(fitted, name):.4g}") for name in moved}
    return replace(given, **values)


def _too_fast(fast: list[Measurement], rows: list[Measurement]) -> str:
    which = f"{len(fast):,} of {len(rows):,} rows, from {fast[0].place} on,"
    return f"{which} ran faster than the chip's peak rates allow; {_ADVICE}"


def _fault(
    result: Calibration, rows: list[Measurement], fast: list[Measurement], max_error: float
) -> str:
    # A few may, when a cache has kept their inputs.
    if 2 * len(fast) >= len(rows):
        return _too_fast(fast, rows)
    for name in result.fitted:
        value = getattr(result.chip, name)
        if not NUMBERS[name].paid and name not in result.kept and value < _LEAST_EFFICIENCY:
            return f"{name} would be {value:g}; {_ADVICE}"
    others = fmean(abs(row.error) for row in result.rows if not row.held_out)
    for which, mean in ("held out", result.mean_error), ("fitted", others):
        if mean > max_error:
            row, worst = max(zip(rows, result.rows, strict=True), key=lambda x: abs(x[1].error))
            return (
                f"it is {mean:,.0%} off on the rows that were {which}, and {worst.error:+,.0%} on "
                f"{row.place}; {_ADVICE}, or allow more than {max_error:.0%} with --max-error (in "
                "Python, max_error=)"
            )
    return ""


def _credited(result: Calibration) -> Chip:
    """The chip with this fit in its sources. A fit of the same numbers before it is superseded."""
    chip, held = result.chip, sum(row.held_out for row in result.rows)
    sources = [chip.sources] if isinstance(chip.sources, str) else chip.sources
    start = f"{_CREDIT} ({', '.join(result.fitted)}) on "
    kept = f" The rows left {', '.join(result.kept)} as given." if result.kept else ""
    credit = (
        f"{start}{counted(len(result.rows), 'timing')}. The mean error was "
        f"{result.mean_error:.1%} on {held:,} of them, held out of a trial fit.{kept} "
        f"{assumed(result.approximated_ops)}"
    )
    earlier = (x for x in sources if x and not x.startswith(start))
    return replace(chip, sources=(*earlier, credit.strip()))
