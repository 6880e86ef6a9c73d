"""Monte Carlo.

10,000 trials of 8 ranks × 64 microbatches with `relative_std=0.1` on one thread, statistics
included, beside 100 trials of the reference in Python.
"""

from functools import partial

from common import cpu_time, peak_megabytes, scaled, table
from fuseplan import pipeline as pl

RANKS, MICROBATCHES = 8, 64
TRIALS, REFERENCE_TRIALS = scaled((10_000, 100), (100, 2))
DURATIONS = pl.Durations(1, 1, 1, transfer=0.05)


def added_megabytes() -> list[float]:
    start, added = peak_megabytes(), []
    for microbatches in (MICROBATCHES, 10 * MICROBATCHES):
        plan = pl.generate("1f1b", RANKS, microbatches)
        pl.monte_carlo(plan, DURATIONS, TRIALS, relative_std=0.1, threads=1)
        added.append(peak_megabytes() - start)
    return added


def speed(schedule: str, distribution: str) -> list[object]:
    plan = pl.generate(schedule, RANKS, MICROBATCHES)
    options = {"relative_std": 0.1, "distribution": distribution}

    def ours() -> object:
        return pl.monte_carlo(plan, DURATIONS, TRIALS, threads=1, **options).to_json()

    theirs = partial(pl.reference.monte_carlo, plan, DURATIONS, REFERENCE_TRIALS, **options)
    rate, reference_rate = TRIALS / cpu_time(ours), REFERENCE_TRIALS / cpu_time(theirs, repeats=3)
    return [schedule, plan.op_count, distribution, rate, reference_rate, rate / reference_rate]


def main() -> None:
    small, large = added_megabytes()  # First, while the process's peak is still low.
    rows = [speed(schedule, "normal") for schedule in ("1f1b", "interleaved", "zb-h1")]
    rows.append(speed("1f1b", "lognormal"))
    print(table(["plan", "ops", "draws", "trials a second", "reference", "ratio"], rows))
    generate = partial(pl.generate, "1f1b", RANKS, MICROBATCHES)
    simulate = partial(pl.simulate, generate(), DURATIONS)
    print(
        f"The trials of `1f1b` raise peak memory by {small:.1f} MB, and by {large:.1f} MB with ten "
        f"times the ops. Generating that plan takes {cpu_time(generate) * 1e6:.0f} µs, and "
        f"simulating it once {cpu_time(simulate) * 1e6:.0f} µs."
    )


if __name__ == "__main__":
    main()
