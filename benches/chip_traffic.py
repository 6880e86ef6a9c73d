"""The least DRAM traffic on the shared workloads, and how soon, beside accelforge's mapper.

Our time is that of the shortest call of `fc.solve` that moves no more than accelforge's best, as a
median over seeds. Both mappers get one core, and run once before any timing.
"""

import argparse
import csv
import dataclasses
import math
import statistics
import sys
import time
from contextlib import ExitStack
from typing import NamedTuple

import fuseplan.chip as fc
from accelforge_peer import VERSION, Ask, Unavailable, add_python_option, installed, worker
from common import require_release_build, shared
from fuseplan._core.chip.expressions import Access, Index
from fuseplan._core.chip.ops import Op
from fuseplan.chip.accelforge import to_yaml

TIME_LIMIT = 2.0
SEEDS = 5
TARGET_RATIO = 100
ROUNDING = 2**-22
"""accelforge's counts are 32-bit floats."""


class Timed(NamedTuple):
    dram_bytes: int
    wall: float
    cpu: float


def first_to_reach(workload: fc.Workload, chip: fc.Chip, goal: int, seed: int) -> Timed:
    """The whole call with the least `iterations` that suffice; infinite times if none do soon.

    A callback would not do, since it is called 50 times a second at most.
    """
    iterations = 16
    while True:
        # A copy, so that nothing of an earlier run is cached.
        workload = fc.Workload.load(workload.to_json())
        wall, cpu = time.perf_counter(), time.process_time()
        found = fc.solve(workload, chip, "traffic", iterations=iterations, seed=seed, threads=1)
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
        if found.value <= goal:
            return Timed(found.cost.dram_bytes, wall, cpu)
        if cpu > TIME_LIMIT or found.stop_reason != "iterations":
            return Timed(found.cost.dram_bytes, math.inf, math.inf)
        iterations += iterations // 3


def with_head_axes(workload: fc.Workload) -> fc.Workload:
    """The same ops, with an axis that is read as `128*h+d` made two, as its examples have it.

    accelforge's mapper tiles and fuses a rank less freely where it stands in a sum.
    """

    def accesses(op: Op) -> list[Access]:
        return [*(operand.parts[0] for operand in op.operands), op.output]

    widths = {
        (access.tensor, axis): index.terms[0][1]
        for op in workload.ops
        for access in accesses(op)
        for axis, index in enumerate(access.indices)
        if index.rank is None
    }
    if not widths:
        return workload
    builder = fc.WorkloadBuilder()
    for op in workload.ops:
        made = op.output
        cut = {x.rank: widths.get((made.tensor, at)) for at, x in enumerate(made.indices)}
        text, ranks = op.einsum, dict(op.ranks)
        for rank, width in cut.items():
            if width:
                ranks |= {f"{rank}0": ranks.pop(rank) // width, f"{rank}1": width}
        for access in accesses(op):
            split = [
                part
                for x in access.indices
                for part in ([f"{x}0", f"{x}1"] if cut.get(x.rank) else dict(x.terms))
            ]
            source = workload.tensors[access.tensor]
            if source.kind != "activation" and source.name not in builder._tensors:
                builder.input(source.name, [ranks[rank] for rank in split], bits=source.bits)
            parts = tuple(map(Index.of, split))
            text = text.replace(str(access), str(dataclasses.replace(access, indices=parts)))
        builder.op(text, ranks, name=op.name)
    rewritten = builder.build()
    sizes = ({name: x.size for name, x in w.tensors.items()} for w in (workload, rewritten))
    assert next(sizes) == next(sizes)
    assert rewritten.macs == workload.macs
    return rewritten


def accelforge_best(ask: Ask, workload: fc.Workload, chip: fc.Chip, target: int) -> Timed:
    """Its search with ragged tiles is slower, so it runs only if the plain one misses the target.

    The time is that of the better search alone.
    """
    text, runs = to_yaml(with_head_axes(workload), chip), []
    for ragged in False, True:
        answer = ask("least_traffic", text=text, ragged=ragged)
        if "error" in answer:
            print(f"accelforge, ragged={ragged}: {answer['error']:.200}", file=sys.stderr)
        else:
            runs.append(Timed(round(answer["bits"] / 8), answer["wall"], answer["cpu"]))
            if runs[-1].dram_bytes <= target * (1 + ROUNDING):
                break
    return min(runs, key=lambda run: (run.dram_bytes, run.cpu))


def measure(rows: list[dict[str, str]], ask: Ask | None) -> int:
    print(
        f"{'workload':13}{'chip':13}{'our bytes':>12}{'/target':>8}{'wall ms':>9}{'CPU ms':>8}"
        + (f"{'its bytes':>13}{'wall s':>8}{'CPU s':>8}{'wall ×':>8}{'CPU ×':>7}" if ask else "")
    )
    shares, ratios = [], []
    for at, row in enumerate(rows):
        workload = fc.from_onnx(shared("workloads", f"{row['workload']}.onnx")).workload
        chip = fc.Chip.load(shared("chips", f"{row['chip']}.json"))
        target = int(row["target_bytes"])
        best = fc.solve(workload, chip, "traffic", TIME_LIMIT).cost.dram_bytes
        theirs = None
        if ask and row["accelforge_seconds"]:
            if at == 0:  # Its first search compiles some of its code.
                warm = fc.from_onnx(shared("workloads", "mlp.onnx")).workload
                accelforge_best(ask, warm, dataclasses.replace(chip, scratchpad_bytes=2**21), 0)
            theirs = accelforge_best(ask, workload, chip, target)
        is_lower = theirs and theirs.dram_bytes < target * (1 - ROUNDING)
        goal = theirs.dram_bytes if theirs and is_lower else target
        runs = [first_to_reach(workload, chip, goal, seed) for seed in range(SEEDS)]
        wall, cpu = (statistics.median(run[column] for run in runs) for column in (1, 2))
        shares.append(best / target)
        line = f"{row['workload']:13}{row['chip']:13}{best:12,}{best / target:8.4f}"
        line += f"{wall * 1e3:9.2f}{cpu * 1e3:8.2f}"
        if theirs:
            ratios.append(theirs.cpu / cpu)
            line += f"{theirs.dram_bytes:13,}{theirs.wall:8.2f}{theirs.cpu:8.2f}"
            line += f"{theirs.wall / wall:8.0f}{ratios[-1]:7.0f}"
        print(line, flush=True)
    met, below = sum(x <= 1 for x in shares), sum(x < 1 for x in shares)
    print(f"at most the target on {met} of {len(rows)} rows, and below it on {below}")
    if ratios:
        print(
            f"CPU time to accelforge's figure: at least {TARGET_RATIO} times less on "
            f"{sum(x >= TARGET_RATIO for x in ratios)} of {len(ratios)} rows; "
            f"least {min(ratios):.0f}, median {statistics.median(ratios):.0f}"
        )
    return int(met < len(rows))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="the workloads whose names start so (default: all)")
    parser.add_argument("--alone", action="store_true", help="leave accelforge out")
    add_python_option(parser)
    args = parser.parse_args()
    require_release_build()
    with shared("workloads", "targets.csv").open(newline="") as file:
        rows = [
            x for x in csv.DictReader(file) if x["workload"].startswith(tuple(args.only or [""]))
        ]
    with ExitStack() as stack:
        ask = None
        try:
            if not args.alone:
                ask = stack.enter_context(worker(installed(args.python)))
                print(f"accelforge {VERSION}")
        except Unavailable as reason:
            print(f"without accelforge: {reason}")
        return measure(rows, ask)


if __name__ == "__main__":
    sys.exit(main())
