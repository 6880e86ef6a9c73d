"""Monte Carlo on 8 ranks × 64 microbatches, against the reference, and the memory that it takes."""

import resource
import sys
import time
from functools import partial

from common import best_time, require_release_build
from fuseplan import pipeline as pl

RANKS, MICROBATCHES, TRIALS, REFERENCE_TRIALS = 8, 64, 10_000, 100
TARGET = 200
DURATIONS = pl.Durations(1, 1, 1, transfer=0.05)


def peak_megabytes() -> float:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def report_memory() -> None:
    """First, while the process's peak is still low."""
    start = peak_megabytes()
    for microbatches in (MICROBATCHES, 10 * MICROBATCHES):
        plan = pl.generate("1f1b", RANKS, microbatches)
        pl.monte_carlo(plan, DURATIONS, TRIALS, relative_std=0.1, threads=1)
        print(
            f"{TRIALS:,} trials of {plan.op_count:,} ops: peak memory up by "
            f"{peak_megabytes() - start:.1f} MB; one float for each op of each trial would be "
            f"{TRIALS * plan.op_count * 8 / 1e6:,.0f} MB"
        )


def report_speed(schedule: str, distribution: str) -> None:
    plan = pl.generate(schedule, RANKS, MICROBATCHES)
    options = {"relative_std": 0.1, "distribution": distribution}

    def ours() -> object:
        return pl.monte_carlo(plan, DURATIONS, TRIALS, threads=1, **options).to_json()

    theirs = partial(pl.reference.monte_carlo, plan, DURATIONS, REFERENCE_TRIALS, **options)
    rate = TRIALS / best_time(ours, clock=time.process_time)
    reference_rate = REFERENCE_TRIALS / best_time(theirs, repeats=3, clock=time.process_time)
    print(
        f"{schedule}, {distribution}, {plan.op_count:,} ops: {rate:,.0f} trials/s on one thread, "
        f"reference {reference_rate:,.0f}/s, {rate / reference_rate:,.0f}x (target {TARGET}x)"
    )


def main() -> None:
    require_release_build()
    report_memory()
    for schedule in ("1f1b", "interleaved", "zb-h1"):
        report_speed(schedule, "normal")
    report_speed("1f1b", "lognormal")
    generate = partial(pl.generate, "1f1b", RANKS, MICROBATCHES)
    simulate = partial(pl.simulate, generate(), DURATIONS)
    print(
        f"1f1b: generate {best_time(generate) * 1e6:.0f} us, "
        f"simulate {best_time(simulate) * 1e6:.0f} us"
    )


if __name__ == "__main__":
    main()
