"""Fits `tpu-v6e` on the even GEMMs of its measurements, and tests it on the other rows.

It also gives the rooflines' errors on the two simulators, which tests/chip/test_measured.py holds
the model to.

With --write, the shipped chip takes the fitted numbers and the manual the plot.
"""

import argparse
import csv
import re
import time
from dataclasses import replace
from statistics import fmean

import fuseplan.chip as fc
from common import ROOT, require_release_build, shared
from fuseplan._studies.calibrate.measurements import read_measurements
from fuseplan._studies.calibrate.roofline import Roofline

CHIP = ROOT / "python" / "fuseplan" / "chip" / "chips" / "tpu-v6e.json"
DATASHEET = {
    "kernel_overhead_cycles": 0,
    "transfer_overhead_cycles": 0,
    "matrix_efficiency": 1,
    "dram_efficiency": 1,
}


def write_numbers(chip: fc.Chip) -> None:
    text = CHIP.read_text(encoding="utf-8")
    for name in DATASHEET:
        text = re.sub(rf'"{name}": [^,]+', f'"{name}": {getattr(chip, name):g}', text)
    CHIP.write_text(text, encoding="utf-8")


def print_simulator_baselines() -> None:
    def table(name: str) -> list[dict[str, int]]:
        rows = csv.DictReader(shared("measured", name).read_text(encoding="utf-8").splitlines())
        return [{key: int(x) for key, x in row.items() if x.isdigit()} for row in rows]

    def rtl_error(row: dict[str, int]) -> float:
        macs = sum(row[f"M{at}"] * row[f"N{at}"] * row[f"K{at}"] for at in "12")
        bits = row["mem_to_buf"] + row["buf_to_mem"]
        return abs(max(macs / (16 * 16), bits / (4 * 16)) / row["rtl_cycles"] - 1)

    def scale_sim_error(row: dict[str, int]) -> float:
        cycles = row["M"] * row["K"] * row["N"] / (row["rows"] * row["columns"])
        return abs(cycles / row["cycles"] - 1)

    for name, error in ("tileflow-rtl.csv", rtl_error), ("scale-sim.csv", scale_sim_error):
        print(f"a roofline on {name}: {fmean(map(error, table(name))):.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--write", action="store_true")
    write = parser.parse_args().write
    require_release_build()
    print_simulator_baselines()
    path = shared("measured", "tpu-v6e.csv")
    measured = read_measurements(path)
    gemms = [at for at, row in enumerate(measured) if row.name.startswith("gemm")]
    ffns = [at for at, row in enumerate(measured) if row.name.startswith("ffn")]
    held_out = {"odd GEMMs": gemms[1::2], "FFNs": ffns}

    started = time.process_time()
    datasheet = replace(fc.Chip.load(CHIP), **DATASHEET)
    fit = fc.calibrate(path, datasheet, hold_out=gemms[1::2] + ffns, threads=1)
    print(f"calibrated on {len(gemms[::2])} rows in {time.process_time() - started:.0f} s of CPU")
    if write:
        write_numbers(fit.chip)
    shipped = fc.Chip.load(CHIP)
    for name in DATASHEET:
        print(f"  {name}: {getattr(fit.chip, name):g} (shipped: {getattr(shipped, name):g})")

    rows = [
        replace(row, predicted_us=fc.solve(x.workload, shipped).value) if row.held_out else row
        for row, x in zip(fit.rows, measured, strict=True)
    ]
    at_peak = Roofline([x.workload for x in measured], datasheet).latencies_us([0, 0, 1, 1])
    print("mean absolute error of the shipped chip, by fc.solve with its default settings")
    for label, chosen in held_out.items():
        errors = [rows[at].error for at in chosen]
        roofline = fmean(abs(rows[at].roofline_error) for at in chosen)
        unfitted = fmean(abs(at_peak[at] / rows[at].measured_us - 1) for at in chosen)
        print(
            f"  {len(chosen)} {label}: {fmean(map(abs, errors)):.1%} (bias {fmean(errors):+.1%}, "
            f"from {min(errors):+.0%} to {max(errors):+.0%}); "
            f"fitted roofline {roofline:.1%}, datasheet roofline {unfitted:.1%}"
        )
    if write:
        replace(fit, rows=tuple(rows)).plot(ROOT / "docs" / "chip-evidence.png")


if __name__ == "__main__":
    main()
