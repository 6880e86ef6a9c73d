"""`fuseplan compile`, the chip `host` and `fuseplan calibrate --host`."""

import dataclasses
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import fuseplan.chip as fc
from fuseplan._core.chip import host
from fuseplan._studies.calibrate import host as timings
from support import run_cli


@pytest.fixture
def mapped(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fc.solve(timings.product(40, 24, 8), "host", iterations=100).mapping.save("m.json")


def test_the_folder_builds_as_it_says_and_computes_the_product(mapped):
    weight = np.arange(24 * 8).reshape(24, 8) / 100
    np.savez("w.npz", W=weight)
    build = run_cli("compile", "m.json", "w.npz", "out", "--json").json["build"]
    script = f"{build} -O0 && ./model 2 inputs.bin outputs.bin"
    printed = subprocess.check_output(script, shell=True, cwd="out", text=True)
    assert printed.endswith(" ms, the least of 2 runs\n")
    x, y = (np.fromfile(f"out/{name}.bin", "f").reshape(40, -1) for name in ("inputs", "outputs"))
    np.testing.assert_allclose(y, x @ weight, atol=1e-4)


def test_a_port_of_the_hooks_is_kept_and_run(mapped):
    assert "random weights" in run_cli("compile", "m.json", "out").stdout
    hooks = Path("out/hooks.c")
    ported = hooks.read_text().replace(
        "fp_portable_product(tile);", "core->report.fault = 1, (void)tile;"
    )
    assert run_cli("compile", "m.json", "out", "--run", "--json").json["milliseconds"] > 0
    hooks.write_text(ported)
    run = run_cli("compile", "m.json", "out", "--run")
    assert (run.status, hooks.read_text()) == (1, ported)
    assert "kept your hooks.c" in run.stdout


def test_compiling_again_loses_no_change_and_renews_the_rest(mapped):
    run_cli("compile", "m.json", "out")
    changed = {name: Path("out", name) for name in ("main.c", "product.c", "inputs.bin", "notes")}
    for path in changed.values():
        path.write_text("mine")
    fc.solve(timings.product(8, 8, 8), "host", iterations=9).mapping.save("m.json")
    kept = run_cli("compile", "m.json", "out", "--json").json["kept"]
    assert sorted(kept) == ["inputs.bin", "main.c", "product.c"]
    assert {path.read_text() for path in changed.values()} == {"mine"}
    assert Path("out/weights.bin").stat().st_size == 8 * 8 * 4
    (source := Path("out/model.c")).write_text("mine")
    run = run_cli("compile", "m.json", "out")
    assert (run.status, source.read_text()) == (2, "mine")
    assert "model.c has been changed" in run.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("compile m.json .", "holds files that this command did not write"),
        ("compile m.json m.json", "which is a file; is the folder missing?"),
        ("compile m.json model.onnx", "which names a model"),
        ("compile model.onnx m.json out", "are the two swapped?"),
        ("calibrate a.csv c.json --host", "either MEASUREMENTS or --host"),
        ("calibrate c.json --chip edge", "either MEASUREMENTS or --host"),
        ("calibrate a.csv c.json", "--chip is missing"),
    ],
)
def test_a_slip_is_refused_and_writes_nothing(mapped, arguments, message):
    run = run_cli(*arguments.split())
    assert (run.status, os.listdir()) == (2, ["m.json"])
    assert message in run.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="it reads Linux's files")
def test_the_host_counts_a_cores_threads_once_and_divides_a_shared_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(host, "_CPUS", tmp_path)
    monkeypatch.setattr(host, "_FEATURES", features := tmp_path / "cpuinfo")
    features.write_text("flags : fma avx2\n")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(4))
    with pytest.raises(fc.ChipError, match="does not tell its cores and L2 cache"):
        fc.Chip.load("host")
    for cpu in range(4):
        files = {"topology/thread_siblings": ["0,03", "0,0c"][cpu // 2], "cache/index0/level": "1"}
        cache = {"level": "2", "size": "2048K", "shared_cpu_map": "0,0f"}
        for name, text in (files | {f"cache/index2/{x}": y for x, y in cache.items()}).items():
            (path := tmp_path / f"cpu{cpu}" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text + "\n")
    chip = fc.Chip.load("host")
    assert (chip.cores, chip.scratchpad_bytes, chip.float_bits, chip.units_overlap) == (
        2,
        2**20,
        32,
        False,
    )
    features.write_text("flags : fma avx2 avx512f\n")
    widths = [(x.array, x.vector_lanes) for x in (chip, fc.Chip.load("host"))]
    assert widths == [((24, 16), 8), ((24, 32), 16)]


@pytest.mark.slow
def test_calibrating_the_host_finds_the_rates_that_its_kernels_ran_at(tmp_path, monkeypatch):
    true = dataclasses.replace(fc.Chip.load("host"), matrix_efficiency=0.02, dram_efficiency=0.1)
    monkeypatch.setattr(timings, "_ITERATIONS", 500)
    monkeypatch.setattr(timings, "runner", lambda x: fc.evaluate(x.with_chip(true)).latency_us)
    monkeypatch.setattr(timings, "least_times_us", lambda runs, *_: [x + 50 for x in runs])
    assert run_cli("calibrate", "--host", tmp_path / "mine.json").status == 0
    fitted = fc.Chip.load(tmp_path / "mine.json")
    assert (fitted.matrix_efficiency, fitted.dram_efficiency) == pytest.approx((0.02, 0.1), 0.05)
