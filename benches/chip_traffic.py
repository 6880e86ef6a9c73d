"""Least DRAM traffic.

ONNX workloads on chips with no overheads, with `objective="traffic"`. Our bytes are the best within
1 s. Our time is that of the call with the fewest `iterations` that reach the target, on one core,
as a median of five seeds; a search that does not know the target goes on until its limit.

Where accelforge's time is given, the target is the least that accelforge 1.0.467 found, and the
time is the CPU time of its whole search. Both are on record from an AMD EPYC, and are not measured
here; [its mapper beside ours](#its-mapper-beside-ours) measures both. The other targets are a
little above moving each input and output once.
"""

import dataclasses
import math
import statistics
import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import fuseplan.chip as fc
from common import scaled, shared, shared_rows, table

TIME_LIMIT = scaled(1.0, 0.1)
SEEDS = scaled(5, 1)


class Timed(NamedTuple):
    dram_bytes: int
    cpu: float


def first_to_reach(workload: fc.Workload, chip: fc.Chip, goal: int, seed: int) -> Timed:
    """The whole call with the least `iterations` that suffice; infinite times if none do soon.

    A callback would not do, since it is called 50 times a second at most.
    """
    iterations = 16
    while True:
        # A copy, so that nothing of an earlier run is cached.
        workload = fc.Workload.load(workload.to_json())
        start = time.process_time()
        found = fc.solve(workload, chip, "traffic", iterations=iterations, seed=seed, threads=1)
        cpu = time.process_time() - start
        if found.value <= goal:
            return Timed(found.cost.dram_bytes, cpu)
        if cpu > TIME_LIMIT or found.stop_reason != "iterations":
            return Timed(found.cost.dram_bytes, math.inf)
        iterations += iterations // 3


def cases() -> Iterator[tuple[dict[str, str], fc.Workload, fc.Chip]]:
    for row in shared_rows("workloads", "targets.csv")[: scaled(None, 2)]:
        workload = fc.from_onnx(shared("workloads", f"{row['workload']}.onnx")).workload
        chip = fc.Chip.load(shared("chips", f"{row['chip']}.json"))
        # accelforge has no bursts.
        yield row, workload, dataclasses.replace(chip, dram_burst_bytes=1)


def compare(results: Iterable[tuple[str, fc.Workload, fc.Chip, Timed]]) -> None:
    """Prints our search beside each target. A peer's time of 0 means that it has none."""
    rows, shares, ratios = [], [], []
    for name, workload, chip, theirs in results:
        best = fc.solve(workload, chip, "traffic", TIME_LIMIT).cost.dram_bytes
        runs = [first_to_reach(workload, chip, theirs.dram_bytes, seed) for seed in range(SEEDS)]
        cpu = statistics.median(run.cpu for run in runs)
        shares.append(best / theirs.dram_bytes)
        ratios += [theirs.cpu / cpu] if theirs.cpu else []
        peer = [theirs.cpu, ratios[-1]] if theirs.cpu else ["", ""]
        rows.append([name, chip.scratchpad_bytes >> 10, f"{shares[-1]:.3f}", cpu * 1e3, *peer])
    print(table(["workload", "KiB", "bytes / target", "our ms", "accelforge's s", "ratio"], rows))
    print(
        f"We move at most the target on {sum(x <= 1 for x in shares)} of {len(rows)} rows, and "
        f"less on {sum(x < 1 for x in shares)}. The least ratio of times is {min(ratios):,.0f}, "
        f"and the median {statistics.median(ratios):,.0f}."
    )


def recorded(row: dict[str, str]) -> Timed:
    return Timed(int(row["target_bytes"]), float(row["accelforge_seconds"] or 0))


if __name__ == "__main__":
    compare((row["workload"], workload, chip, recorded(row)) for row, workload, chip in cases())
