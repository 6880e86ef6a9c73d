import math
import statistics
import sys
from dataclasses import astuple

import numpy as np
import pytest

from fuseplan import pipeline as pl
from fuseplan.pipeline import reference
from support import run_python

PLAN = pl.generate("zb-h1", 3, 6)
DURATIONS = pl.Durations([1, 2, pl.Varying(1, 0.5)], 1, 0.5, transfer=0.1)
ONE_OP = pl.Plan([["F0"]])


def draws(time, **options):
    return pl.monte_carlo(ONE_OP, pl.Durations(time, 0), 100_000, **options).makespan


@pytest.mark.parametrize("distribution", ["normal", "lognormal"])
def test_each_trial_is_what_the_reference_makes_of_its_durations(distribution):
    trials = pl.monte_carlo(PLAN, DURATIONS, 10_001, relative_std=0.3, distribution=distribution)
    for trial in (0, 1, 2, 3, 4, 5000, 10_000):
        replayed = trials.timeline(trial)
        times = {timed.op: timed.end - timed.start for timed in replayed.ops}
        expected = reference.simulate(PLAN, pl.Durations(0, 0, transfer=0.1, overrides=times))
        assert trials.makespan.values[trial] == replayed.makespan
        assert replayed.makespan == pytest.approx(expected.makespan)
        assert trials.bubble_share.values[trial] == pytest.approx(expected.bubble_share)
        for kind, samples in trials.time_by_kind.items():
            assert samples.values[trial] == pytest.approx(expected.time_by_kind[kind])
        for rank, figures in zip(trials.ranks, expected.ranks, strict=True):
            found = [samples.values[trial] for samples in vars(rank).values()]
            assert found == pytest.approx(astuple(figures))


@pytest.mark.parametrize("distribution", ["normal", "lognormal"])
def test_the_reference_draws_from_the_same_distribution(distribution):
    options = {"relative_std": 0.4, "distribution": distribution, "minimum": 0.3}
    plan = pl.generate("1f1b", 3, 4)
    ours = pl.monte_carlo(plan, DURATIONS, 50_000, **options).makespan
    theirs = reference.monte_carlo(plan, DURATIONS, 2000, **options)
    assert theirs.makespan.mean == pytest.approx(ours.mean, abs=4 * ours.std / math.sqrt(2000))
    assert theirs.makespan.std == pytest.approx(ours.std, rel=0.08)
    assert theirs.timeline(5).makespan == theirs.makespan.values[5]


def test_draws_have_the_stated_mean_and_variance():
    normal = draws(pl.Varying(10, 4), relative_std=0.5)
    assert (normal.mean, normal.std, normal.p50) == pytest.approx((10, 2, 10), rel=0.01)
    skewed = draws(10, relative_std=0.5, distribution="lognormal")
    expected = (10, 5, 10 / math.sqrt(1.25))
    assert (skewed.mean, skewed.std, skewed.p50) == pytest.approx(expected, rel=0.015)


def test_draws_are_raised_to_the_minimum():
    assert draws(pl.Varying(1, 100)).min == 0
    assert np.mean(draws(pl.Varying(5, 1), minimum=5).values == 5) == pytest.approx(0.5, abs=0.01)


def test_without_variance_every_trial_is_the_plain_run():
    durations = pl.Durations(0.1, 0.7, 0.3)
    makespan = pl.monte_carlo(PLAN, durations, 7, minimum=5).makespan
    assert (makespan.mean, makespan.std) == (pl.simulate(PLAN, durations).makespan, 0)


def test_extreme_variances_stay_finite():
    for time in (pl.Varying(1e-300, 1e100), pl.Varying(1e100, 1e100), 1e100):
        samples = draws(time, distribution="lognormal", relative_std=1000)
        assert all(map(math.isfinite, samples.to_json().values()))


def test_statistics():
    samples = pl.monte_carlo(PLAN, DURATIONS, 333).makespan
    values = samples.values.tolist()
    cuts = statistics.quantiles(values, n=100, method="inclusive")
    expected = {"count": 333, "mean": statistics.mean(values), "std": statistics.stdev(values)}
    expected |= {"min": min(values), "max": max(values)}
    expected |= {f"p{at}": cuts[at - 1] for at in (50, 90, 95, 99)}
    assert samples.to_json() == pytest.approx(expected)
    assert {key: getattr(samples, key) for key in expected} == samples.to_json()
    assert pl.monte_carlo(PLAN, DURATIONS, 1).makespan.std == 0


def test_a_trial_depends_only_on_the_seed_and_its_number():
    def run(trials=20_001, **options):
        return pl.monte_carlo(PLAN, DURATIONS, trials, relative_std=0.2, **options)

    one = run(threads=1)
    assert one == run(threads=2) == run(threads=7) == run()
    assert np.array_equal(run(5).makespan.values, one.makespan.values[:5])
    together = np.concatenate([run(seed=seed).makespan.values for seed in range(3)])
    assert len(np.unique(together)) == len(together)


@pytest.mark.skipif(sys.platform == "win32", reason="needs interval timers")
def test_a_long_run_answers_ctrl_c():
    # Uninterrupted, this would run for many minutes.
    script = """
import signal
from fuseplan import pipeline as pl
plan = pl.generate("1f1b", 2, 50_000)
signal.signal(signal.SIGALRM, signal.default_int_handler)
signal.setitimer(signal.ITIMER_REAL, 0.3)
try:
    pl.monte_carlo(plan, pl.Durations(1, 2), 2_000_000, relative_std=0.1, threads=2)
except KeyboardInterrupt:
    print("interrupted")
"""
    assert run_python("-c", script, timeout=30).stdout == "interrupted\n"
