import pickle
from dataclasses import replace
from itertools import product

import numpy as np
import pytest

import fuseplan as fp
import fuseplan.chip as fc
from fuseplan._studies.calibrate.layers import layer
from fuseplan._studies.calibrate.measurements import read_measurements
from fuseplan._studies.calibrate.numbers import NUMBERS, unknowns_of
from fuseplan._studies.calibrate.roofline import Roofline
from support import run_cli, shared

GIVEN = fc.Chip.load("server")
TRUTH = {
    "kernel_overhead_cycles": 3000,
    "transfer_overhead_cycles": 600,
    "matrix_efficiency": 0.7,
    "dram_efficiency": 0.85,
}
SHAPES = list(product((1, 32, 2048), (64, 2048, 4096), (48, 3000, 8192)))
ITERATIONS = 4000


def timings(shapes, **numbers):
    chip = replace(GIVEN, **TRUTH | numbers)
    gemms = [layer("gemm", *shape) for shape in shapes]
    return [(x, fc.solve(x, chip, iterations=ITERATIONS).value) for x in gemms]


def calibrate(rows, **options):
    return fc.calibrate(rows, GIVEN, iterations=ITERATIONS, **options)


@pytest.fixture(scope="module")
def rows():
    return timings(SHAPES)


@pytest.fixture(scope="module")
def result(rows):
    return calibrate(rows, threads=1)


def test_it_recovers_known_numbers(result):
    for name, value in result.to_json()["fitted"].items():
        # An overhead is good to 5% of the shortest row.
        assert value == pytest.approx(TRUTH[name], abs=200 if "overhead" in name else 0.03), name
    assert result.warnings == ()
    assert result.mean_error < min(0.02, result.roofline_mean_error)
    assert replace(result.chip, sources=GIVEN.sources, **TRUTH) == replace(GIVEN, **TRUTH)


def test_noise_and_a_wild_row_move_the_efficiencies_little(rows):
    noise = np.random.default_rng(0).normal(1, 0.03, len(rows))
    noise[8] = 20
    chip = calibrate([(x, us * by) for (x, us), by in zip(rows, noise, strict=True)]).chip
    assert chip.matrix_efficiency == pytest.approx(0.7, rel=0.1)
    assert chip.dram_efficiency == pytest.approx(0.85, rel=0.1)


def test_predictions_are_the_mappers_and_every_run_is_alike(rows, result):
    assert [row.predicted_us for row in result.rows] == [
        fc.solve(x, result.chip, iterations=ITERATIONS).value for x, _ in rows
    ]
    calls = []
    assert calibrate(rows, threads=2, progress=lambda *x: calls.append(x)) == result
    assert calls[-1] == (len(calls), len(calls))
    assert pickle.loads(pickle.dumps(result)) == result
    assert len(repr(result)) < 80


def test_held_out_rows_do_not_reach_the_fit(rows, result):
    changed = calibrate([(x, us * (1.25 if at % 2 else 1)) for at, (x, us) in enumerate(rows)])
    assert changed.chip == result.chip
    assert changed.mean_error == pytest.approx(0.2, abs=0.02)
    assert [row.held_out for row in changed.rows] == [at % 2 == 1 for at in range(len(rows))]


def test_repeats_of_a_row_stay_together(rows):
    twice = calibrate([row for row in rows for _ in range(2)])
    assert [row.held_out for row in twice.rows[:6]] == [False, False, True, True, False, False]


def test_only_the_named_numbers_change():
    own = {name: getattr(GIVEN, name) for name in NUMBERS}
    found = calibrate(timings(SHAPES, **own | {"dram_efficiency": 0.6}), fit="dram_efficiency")
    assert {name: getattr(found.chip, name) for name in NUMBERS} == own | {
        "dram_efficiency": pytest.approx(0.6, rel=0.02)
    }


@pytest.mark.parametrize(
    ("shapes", "scale", "message"),
    [
        ([(8, 8, n) for n in range(8, 18)], 1, "cannot tell kernel_overhead_cycles from transfer"),
        ([(1, 4096, 512 * n) for n in range(4, 14)], 1, "hardly depend on matrix_efficiency"),
        (SHAPES, 1e-3, "faster than the chip's peak rates allow; check the latencies' unit"),
    ],
)
def test_it_warns_of_what_the_rows_cannot_show(shapes, scale, message):
    with pytest.warns(fp.FuseplanWarning) as caught:
        found = calibrate([(x, us * scale) for x, us in timings(shapes)])
    assert found.warnings == tuple(str(x.message) for x in caught)
    assert message in " ".join(found.warnings)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda x: x[:7], {}, "too few rows: 7 different workloads"),
        (lambda x: x[:2] * 10, {}, "too few rows: 2 different"),
        (lambda x: x[:8], {"hold_out": range(5)}, "leaves 3 to fit 4"),
        (list, {"hold_out": []}, "no row would test"),
        (list, {"hold_out": [27]}, "the limit is 26"),
        (list, {"fit": ["clock_hz"]}, "must be one of"),
        (lambda x: [*x, (x[0][0], 0)], {}, r"latency of measurements\[27\]"),
    ],
)
def test_refusals(rows, change, options, message):
    with pytest.raises(fp.FuseplanError, match=message):
        calibrate(change(rows), **options)


def test_the_command(rows, result, tmp_path):
    lines = [f"gemm,{m},{k},{n},{us!r}" for (m, k, n), (_, us) in zip(SHAPES, rows, strict=True)]
    (sheet := tmp_path / "t.csv").write_text("\n".join(["op,M,K,N,latency_us", *lines]))
    out, options = tmp_path / "chip.json", ["--chip", "server", "--iterations", ITERATIONS]
    assert (
        run_cli("calibrate", sheet, out, *options, "--json").json["mean_error"] == result.mean_error
    )
    assert fc.Chip.load(out) == result.chip
    run = run_cli("calibrate", sheet, out, *options, "--plot", tmp_path / "p.png")
    assert f"{result.roofline_mean_error:.1%}" in run.stdout
    assert (tmp_path / "p.png").read_bytes().startswith(b"\x89PNG")
    for pair in (sheet, sheet), (out, sheet):
        assert run_cli("calibrate", *pair, *options).status == 2
    assert sheet.read_text().startswith("op,")


@pytest.fixture(scope="module")
def tpu():
    """The measurements, and the indices of the even GEMMs, the odd ones and the FFNs."""
    rows = read_measurements(shared("measured", "tpu-v6e.csv"))
    gemms = [at for at, row in enumerate(rows) if row.name.startswith("gemm")]
    return rows, gemms[::2], gemms[1::2], sorted(set(range(len(rows))) - set(gemms))


def test_the_roofline_is_as_good_as_the_known_baseline(tpu):
    rows, even, odd, ffns = tpu
    chip, measured = fc.Chip.load("tpu-v6e"), np.array([row.latency_us for row in rows])
    roofline = Roofline([row.workload for row in rows], chip)
    fitted = roofline.fit(measured, even, unknowns_of(chip, NUMBERS, measured.min()))
    errors = np.abs(roofline.latencies_us(fitted) / measured - 1)
    assert (errors[odd].mean(), errors[ffns].mean()) == pytest.approx((0.121, 0.144), abs=0.002)
    at_peak = np.abs(roofline.latencies_us([0, 0, 1, 1]) / measured - 1)
    assert at_peak.mean() == pytest.approx(0.32, abs=0.005)


def test_the_shipped_tpu_beats_the_roofline_on_rows_that_it_never_saw(tpu):
    rows, _, odd, ffns = tpu

    def error(row):
        found = fc.solve(row.workload, "tpu-v6e", iterations=5000 * len(row.workload.ops) ** 2)
        return abs(found.value / row.latency_us - 1)

    assert np.mean([error(rows[at]) for at in odd[::2]]) < 0.12
    assert np.mean([error(rows[at]) for at in ffns]) < 0.14
