"""The cost function against a cycle-level simulator and an RTL simulation, with nothing fitted."""

import csv
import dataclasses

import numpy as np
import pytest

import fuseplan.chip as fc
from fuseplan.chip import Buffer, Compute, Kernel, Loop
from support import shared


def rows_of(name):
    with open(shared("measured", name), newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    return [{key: int(x) if x.isdigit() else x for key, x in row.items()} for row in rows]


def test_matrix_cycles_are_scale_sims_plus_one():
    rows, roomy = rows_of("scale-sim.csv"), {"scratchpad_bytes": "1GiB", "overlap_passes": False}
    assert len(rows) == 120
    for row in rows:
        builder = fc.WorkloadBuilder()
        builder.input("A", (row["M"], row["K"]))
        builder.weight("B", (row["K"], row["N"]))
        builder.op("C[m,n] += A[m,k] * B[k,n]")
        array = {"array": (row["rows"], row["columns"]), "dataflow": row["dataflow"]}
        chip = dataclasses.replace(fc.Chip.load("edge"), **roomy, **array)
        mapping = fc.Mapping(builder.build(), chip, Kernel([*map(Buffer, "ABC"), Compute("C")]))
        assert fc.evaluate(mapping).matrix_cycles == row["cycles"] + 1, row


def two_gemms(row, copies):
    """For each run of rows, it loads those rows, and both weights in slabs."""
    builder = fc.WorkloadBuilder()
    builder.input("A", (row["M1"], row["K1"]))
    builder.weight("B", (row["K1"], row["N1"]))
    builder.weight("D", (row["K2"], row["N2"]))
    builder.op("C[m,n] += A[m,k] * B[k,n]")
    builder.op("E[m,n] += C[m,k] * D[k,n]")
    first = Loop("k", row["tK1"], [Buffer("A", 2), Buffer("B", 2), Compute("C")])
    second = Loop("k", row["tK2"], [Buffer("D", 2), Compute("E")])
    tree = Loop("m", row["tM1"], [Buffer("C"), Buffer("E", copies), first, second])
    # The simulated memory moves single words.
    chip = dataclasses.replace(
        fc.Chip.load(shared("chips", "tileflow-rtl.json")), dram_burst_bytes=1
    )
    return fc.Mapping(builder.build(), chip, Kernel(tree))


# The rows do not say how many copies the output has. With one, its store waits behind early loads.
@pytest.mark.parametrize(("copies", "most_error"), [(1, 0.13), (2, 0.05)])
def test_tileflows_rtl_has_the_same_traffic_and_similar_cycles(copies, most_error):
    rows, errors = rows_of("tileflow-rtl.csv"), []
    assert len(rows) == 131
    for row in rows:
        (cost,) = fc.evaluate(two_gemms(row, copies)).kernels
        bits = [8 * sum(moved.values()) for moved in (cost.loaded, cost.stored)]
        assert bits == [row["mem_to_buf"], row["buf_to_mem"]], row
        errors.append(abs(cost.latency_cycles / row["rtl_cycles"] - 1))
    print(f"mean error {np.mean(errors):.2%}, largest {max(errors):.2%}")
    assert np.mean(errors) < most_error
