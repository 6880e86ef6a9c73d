"""Many runs of a plan, with random durations."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple, SupportsIndex

import numpy as np

from fuseplan._core.values import Immutable
from fuseplan.pipeline._durations import Durations, Floats, op_times
from fuseplan.pipeline._ops import PipelineError, not_negative, one_of, whole
from fuseplan.pipeline._plan import Plan
from fuseplan.pipeline._timeline import Figures, Timeline, timeline_of

DISTRIBUTIONS = ("normal", "lognormal")
STATISTICS = ("count", "mean", "std", "min", "max", "p50", "p90", "p95", "p99")
_MAX_RESULT_BYTES = 4 * 2**30
_MAX_RELATIVE_STD = 1000


class _Statistic:
    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, samples: "Samples | None", owner: type) -> float:
        if samples is None:
            raise AttributeError(self._name)
        return samples._statistics[self._name]


class Samples(Immutable):
    """One figure over all trials. `values` is a read-only array with an entry for each.

    `count`, `mean`, `min` and `max` are of those. `std` is their sample standard deviation, and 0
    for one trial. The percentiles `p50`, `p90`, `p95` and `p99` interpolate linearly.
    """

    values: Floats
    mean, std, min, max = _Statistic(), _Statistic(), _Statistic(), _Statistic()
    p50, p90, p95, p99 = _Statistic(), _Statistic(), _Statistic(), _Statistic()

    def __init__(self, values: Floats) -> None:
        self.__dict__["values"] = values.view()
        self.values.flags.writeable = False

    @cached_property
    def _statistics(self) -> dict[str, float]:
        ordered = np.sort(self.values)
        least, most = ordered[0], ordered[-1]
        percentiles = [_percentile(ordered, percent) for percent in (50, 90, 95, 99)]
        # Measured from the least, equal values have exactly that mean and no deviation.
        ordered -= least
        std = ordered.std(ddof=1) if self.count > 1 else 0
        numbers = (least + ordered.mean(), std, least, most, *percentiles)
        return dict(zip(STATISTICS[1:], map(float, numbers), strict=True))

    @property
    def count(self) -> int:
        return len(self.values)

    def to_json(self) -> dict[str, float]:
        """The statistics, without the values."""
        return {"count": self.count, **self._statistics}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.values,)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Samples):
            return NotImplemented
        return np.array_equal(self.values, other.values)

    def __repr__(self) -> str:
        return f"<{self.count:,} samples: mean {self.mean:g}, std {self.std:g}>"


class Trials(Figures[Samples]):
    """What `monte_carlo` returns: the figures of a `Timeline`, each as `Samples`."""

    _rows: Floats
    _peaks: Sequence[tuple[int, int]]
    _replay: Callable[[int], Timeline]

    def __init__(
        self,
        plan: Plan,
        rows: Floats,
        peaks: Sequence[tuple[int, int]],
        replay: Callable[[int], Timeline],
    ) -> None:
        constant = {n: Samples(np.broadcast_to(float(n), len(rows))) for n in set().union(*peaks)}
        peak_samples = [[constant[n] for n in peak] for peak in peaks]
        self._unpack(plan, list(map(Samples, rows.T)), peak_samples)
        self.__dict__.update(_rows=rows, _peaks=peaks, _replay=replay)

    def timeline(self, trial: SupportsIndex) -> Timeline:
        """Runs one trial again in full: `trials.timeline(trials.makespan.values.argmax())`."""
        return self._replay(whole(trial, "trial", least=0, most=len(self._rows) - 1))

    def to_json(self) -> dict[str, Any]:
        """The statistics of every figure."""
        return self._figures_to_json(Samples.to_json)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.plan, self._rows, self._peaks, self._replay)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Trials):
            return NotImplemented
        return self.plan == other.plan and np.array_equal(self._rows, other._rows)

    def __repr__(self) -> str:
        return f"<Trials: {len(self._rows):,}, mean makespan {self.makespan.mean:g}>"


class Draws(NamedTuple):
    """All that decides a trial's durations, but for its number."""

    means: Floats
    variances: Floats
    log_normal: bool
    minimum: float
    seed: int


def monte_carlo(
    plan: Plan,
    durations: Durations,
    trials: int,
    *,
    relative_std: float = 0.0,
    distribution: str = "normal",
    minimum: float = 0.0,
    seed: int = 0,
    threads: int | None = None,
) -> Trials:
    """Simulates `trials` runs, drawing every op's duration anew for each.

    A `Varying` time has its own variance; a plain one has `relative_std` times itself as its
    standard deviation. `distribution` is `normal` or `lognormal`, and a draw below `minimum` is
    raised to it. The result depends on `seed`, and never on `threads` (all cores by default).
    """
    trials, draws, transfers = checked_run(
        plan, durations, trials, relative_std, distribution, minimum, seed
    )
    threads = None if threads is None else whole(threads, "threads")
    rows = plan._native.monte_carlo(draws, transfers, trials, threads)
    return Trials(plan, rows, plan._peaks, partial(_replay, plan, draws, transfers))


def checked_run(
    plan: Plan,
    durations: Durations,
    trials: int,
    relative_std: float,
    distribution: str,
    minimum: float,
    seed: int,
) -> tuple[int, Draws, Floats]:
    """The number of trials, what to draw, and the transfer times."""
    relative_std = not_negative(relative_std, "relative_std", most=_MAX_RELATIVE_STD)
    means, variances, transfers = op_times(plan, durations, relative_std)
    trials = whole(trials, "trials", most=2**63)
    most = _MAX_RESULT_BYTES // (means.itemsize * plan._native.figure_count())
    if trials > most:
        raise PipelineError(
            f"trials is {trials:,}; the limit is {most:,} for {plan.rank_count:,} ranks, whose "
            f"results then take {_MAX_RESULT_BYTES >> 30} GiB. For more, run several seeds"
        )
    log_normal = one_of(distribution, DISTRIBUTIONS, "distribution") == "lognormal"
    if log_normal and (impossible := (means == 0) & (variances > 0)).any():
        op = plan.ops[impossible.argmax()]
        raise PipelineError(f"{op} has a variance but a mean of 0, which no log-normal has")
    minimum, seed = not_negative(minimum, "minimum"), whole(seed, "seed", least=0, most=2**64 - 1)
    return trials, Draws(means, variances, log_normal, minimum, seed), transfers


def _percentile(ordered: Floats, percent: int) -> float:
    """As `np.percentile`, whose overhead would outlast the trials themselves on many ranks."""
    at, hundredths = divmod((len(ordered) - 1) * percent, 100)
    low, high = ordered.item(at), ordered.item(at + (hundredths > 0))
    return low + (high - low) * hundredths / 100


def _replay(plan: Plan, draws: Draws, transfers: Floats, trial: int) -> Timeline:
    return timeline_of(plan, plan._native.trial_durations(draws, trial), transfers)
