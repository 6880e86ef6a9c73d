"""Choosing a chip

`fc.size` searches 3,000 variants of `edge` for the least mean latency of MobileNetV2, ResNet-50 and
MiniLM at 8 bits, within 4 mm² at `7nm`. Six keys vary. Each seed has the default two minutes, on
all cores. For the grid's best, every chip within the budget is mapped with 300,000 iterations for
each model, until its lower bounds show that it is not among the best three. Those are then mapped
again with 2,000,000, as a search gives its finalists longer.

The second table maps each model at 16 sizes from 128 KiB to 23 MiB, at 16 bits and for latency, and
gives the largest rise from one size to the next. The third lets MobileNetV2's weights stay.
"""

import math
import time
from dataclasses import replace
from itertools import pairwise, product
from statistics import fmean

import fuseplan.chip as fc
from common import scaled, shared, table

DIMS = {
    "mobilenet-v2": {},
    "resnet50": {"batch": 1, "h": 224, "w": 224},
    "minilm": {"batch_size": 1, "sequence_length": 128},
}
AXES = {
    "scratchpad_bytes": [2**n for n in range(16, 21)],
    "dram_bytes_per_second": [4e9, 8e9, 16e9, 32e9],
    "array": [(8, 8), (16, 16), (32, 16), (32, 32), (32, 64)],
    "arrays": [1, 2, 4],
    "vector_lanes": [16, 32, 64, 128, 256],
    "dataflow": ["weight_stationary", "output_stationary"],
}
AREA = 4


def imported(**widths: int) -> dict[str, fc.Workload]:
    return {
        name: fc.from_onnx(shared("models", f"{name}.onnx"), dims, **widths).workload
        for name, dims in list(DIMS.items())[: scaled(3, 1)]
    }


def best_of_the_grid(models: dict[str, fc.Workload]) -> tuple[int, fc.Chip, float]:
    base = fc.Chip.load("edge").with_technology("7nm")
    chips = [replace(base, **dict(zip(AXES, x, strict=True))) for x in product(*AXES.values())]
    bounds = {
        chip: {name: fc.lower_bound(x, chip) for name, x in models.items()}
        for chip in chips[:: scaled(1, 1500)]
        if chip.area_mm2 <= AREA
    }

    def value(chip: fc.Chip, iterations: int, ceiling: float = math.inf) -> float:
        """Once it is sure to be over the ceiling, the models that are left count their bounds."""
        own = dict(bounds[chip])
        for name in sorted(own, key=own.get, reverse=True):
            if fmean(own.values()) <= ceiling:
                own[name] = fc.solve(models[name], chip, iterations=scaled(iterations, 0)).value
        return fmean(own.values())

    values = {}
    for chip in sorted(bounds, key=lambda x: fmean(bounds[x].values())):
        third = sorted([*values.values(), *[math.inf] * 3])[2]
        if fmean(bounds[chip].values()) <= third:
            values[chip] = value(chip, 300_000, third)
    finals = {chip: value(chip, 2_000_000) for chip in sorted(values, key=values.get)[:3]}
    best = min(finals, key=finals.get)
    return len(values), best, finals[best]


def described(chip: fc.Chip) -> str:
    return (
        f"{chip.scratchpad_bytes >> 10} KiB, {chip.dram_bytes_per_second / 1e9:g} GB/s, "
        f"{chip.arrays} of {chip.array[0]}×{chip.array[1]}, {chip.vector_lanes} lanes, "
        f"{chip.dataflow.partition('_')[0]} stationary"
    )


def searches(models: dict[str, fc.Workload]) -> str:
    started = time.process_time()
    count, chip, least = best_of_the_grid(models)
    rows = [["the grid", count, time.process_time() - started, described(chip), least, 1.0]]
    limits = scaled({}, {"search_chips": 1, "iterations": 0})
    for seed in range(scaled(3, 1)):
        started = time.process_time()
        found = fc.size(
            models, "edge", vary=AXES, max_area_mm2=AREA, seed=seed, resume=False, **limits
        )
        best, cpu = found.best, time.process_time() - started
        rows.append(
            [f"seed {seed}", len(found), cpu, described(best.chip), best.value, best.value / least]
        )
    return table(["", "chips mapped", "CPU s", "best chip", "latency, µs", "to the grid's"], rows)


def rises() -> str:
    sizes, rows = [round(2 ** (17 + step / 2)) for step in range(scaled(16, 2))], []
    for name, workload in imported().items():
        curve = fc.size(workload, "edge", sizes, iterations=scaled(200_000, 0), resume=False)
        steps = [
            (b.dram_bytes / a.dram_bytes, b.energy_uj / a.energy_uj) for a, b in pairwise(curve)
        ]
        rows.append([name, *(f"{max(1, *own) - 1:.1%}" for own in zip(*steps, strict=True))])
    return table(["largest rise", "of traffic", "of energy"], rows)


def resident(workload: fc.Workload) -> str:
    rows = []
    for size in scaled(["512KiB", "2MiB", "4MiB", "8MiB"], ["8MiB"]):
        chip = replace(fc.Chip.load("edge"), scratchpad_bytes=size)
        costs = [
            fc.solve(workload, chip, time_limit=scaled(3, 0), resident=x).cost
            for x in (False, True)
        ]
        rows.append([size, *(x.dram_bytes / 1e6 for x in costs), *(x.latency_us for x in costs)])
    return table(["scratchpad", "DRAM, MB", "if resident", "latency, µs", "if resident"], rows)


def main() -> None:
    models = imported(weight_bits=8, activation_bits=8)
    print(searches(models))
    print(rises())
    print(resident(models["mobilenet-v2"]))


if __name__ == "__main__":
    main()
