"""Areas, budgets, several models and the search."""

import csv
import math
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import pairwise
from types import SimpleNamespace

import pytest

import fuseplan as fp
import fuseplan.chip as fc
from fuseplan._studies.calibrate.kinds import layer
from fuseplan._studies.size.picking import Picker
from support import run_cli

EDGE = replace(fc.Chip.load("edge"), vector_lanes=64)
MODELS = {"wide": layer("gemm", 256, 256, 256), "thin": layer("gemm", 2, 512, 512)}
AXES = {"scratchpad": ["16KiB", "256KiB"], "bandwidth": ["4GB/s", "32GB/s"], "array": [8, 32, 64]}
LARGE = {
    "scratchpad": [2**n for n in range(13, 20)],
    "bandwidth": [2e9, 4e9, 8e9, 16e9, 32e9],
    "array": [8, 16, 32, 48, 64],
    "vary": {"dataflow": ["ws", "os"]},
}


def choose(models=MODELS, chip=EDGE, **options):
    return fc.size(models, chip, **AXES | {"max_area_mm2": 3, "iterations": 300} | options)


@pytest.fixture(autouse=True)
def cache_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


@pytest.fixture(scope="module")
def result():
    return choose(weights={"thin": 3, "wide": 1}, resume=False)


@pytest.fixture
def mapped(monkeypatch):
    chips = []

    def solve(workload, chip, **options):
        chips.append(chip)
        return fc.solve(workload, chip, **options)

    monkeypatch.setattr("fuseplan._studies.size.study.solve", solve)
    return chips


def test_area_by_hand():
    rates = {"mac": 100, "vector_lane": 1000, "scratchpad_byte": 2, "core": 5e4, "fixed": 3e5}
    chip = replace(
        EDGE,
        cores=4,
        array=(10, 20),
        arrays=3,
        vector_lanes=50,
        scratchpad_bytes="90kB",
        accumulator_bytes="10kB",
        shared_bytes="1MB",
        area_um2=rates | {"dram_gb_per_second": 7000},
        leakage_mw_per_mm2=10,
    )
    parts = {"arrays": 0.24, "lanes": 0.2, "scratchpads": 0.8, "shared": 2, "cores": 0.2}
    assert chip.areas_mm2 == pytest.approx(parts | {"dram": 0.7, "fixed": 0.3})
    assert (chip.area_mm2, chip.leakage_mw) == pytest.approx((4.44, 44.4))
    assert fc.Chip.load(chip.to_json()) == pickle.loads(pickle.dumps(chip)) == chip
    assert (EDGE.area_mm2, EDGE.areas_mm2, EDGE.leakage_mw) == (None, {}, 0)
    with pytest.raises(fc.ChipError, match="but no area_um2"):
        replace(EDGE, leakage_mw_per_mm2=1)


def test_a_technology_fills_in_only_what_the_chip_lacks():
    own = {"mac": 1, "vector_lane": 2, "scratchpad_byte": 3}
    chip = replace(EDGE, area_um2=own, leakage_mw_per_mm2=0).with_technology("7nm")
    assert own.items() < chip.area_um2.items()
    assert chip.leakage_mw == 0
    assert chip.sized_energy_pj == EDGE.energy_pj
    larger = replace(chip, scratchpad_bytes="8MiB")
    assert larger.with_technology("7nm") == larger
    assert larger.sized_energy_pj == EDGE.energy_pj | {"scratchpad_byte": 4}
    with pytest.raises(fc.ChipError, match="7nm"):
        EDGE.with_technology("3nm")


def test_energy_follows_the_design():
    chip = replace(EDGE.with_technology("7nm"), scratchpad_bytes="512KiB")
    halved = replace(EDGE, energy_pj=EDGE.energy_pj | {"scratchpad_byte": 1})
    found = fc.solve(MODELS["wide"], chip, "energy", iterations=2000)
    dynamic = fc.evaluate(found.mapping.with_chip(halved))
    leaked = chip.area_mm2 * 20e-3 * dynamic.latency_us
    assert found.value == pytest.approx(dynamic.energy_uj + leaked)
    assert found.value == pytest.approx(fc.reference.evaluate(found.mapping).energy_uj)
    assert dynamic.energy_uj < found.lower_bound <= found.value


def test_a_space_derives_the_energies_of_each_rows_chip():
    chip = replace(EDGE, shared_bytes="4MiB", energy_pj=EDGE.energy_pj | {"shared_byte": 5})
    mapping = fc.solve(MODELS["wide"], chip := chip.with_technology("7nm"), iterations=100).mapping
    changes = {"scratchpad_bytes": "8MiB", "shared_bytes": "9MiB", "clock_hz": 2e9, "arrays": 2}
    chips = [replace(chip, **{key: value}) for key, value in changes.items()]
    space = fc.MapSpace(mapping.workload, chip)
    found = space.evaluate(space.encode(mapping), chips).energy_uj
    assert list(found) == pytest.approx(
        [fc.evaluate(mapping.with_chip(x)).energy_uj for x in chips]
    )


def test_a_chip_that_leaks_much_is_mapped_to_be_fast():
    workload = layer("ffn_erf", 256, 512, 1024)
    chip = replace(EDGE.with_technology("7nm"), scratchpad_bytes="256KiB", leakage_mw_per_mm2=0)
    frugal, leaky, fast = (
        fc.solve(workload, replace(chip, leakage_mw_per_mm2=rate), goal, iterations=30_000).cost
        for rate, goal in ((0, "energy"), (1e6, "energy"), (0, "latency"))
    )
    assert leaky.latency_us < 1.15 * fast.latency_us < frugal.latency_us


def test_the_least_energy_is_not_at_the_largest_memory():
    sizes = [2**n for n in range(12, 26, 2)]
    found = choose(
        MODELS["wide"],
        scratchpad=sizes,
        bandwidth=None,
        array=32,
        max_area_mm2=99,
        objective="energy",
    )
    assert sizes[0] < found.best.scratchpad_bytes < sizes[-2]
    assert all(x.cost == fc.evaluate(x.mapping) for x in found)


def test_a_point_is_the_weighted_mean_of_its_models(result):
    for point in (x for x in result if x.status == "ok"):
        wide, thin = (fc.evaluate(x.mapping) for x in point.models.values())
        assert all(x.mapping.chip == point.chip for x in point.models.values())
        assert point.latency_us == pytest.approx(wide.latency_us / 4 + thin.latency_us * 3 / 4)
        assert point.power_w == max(x.energy_uj / x.latency_us for x in (wide, thin))
        assert point.lower_bound <= point.value
    assert pickle.loads(pickle.dumps(result)) == result


def test_a_chip_over_the_area_is_not_mapped(mapped):
    found = choose()
    assert {x.status for x in found} == {"ok", "over_area"}
    assert all((x.status == "over_area") == (x.area_mm2 > 3) for x in found)
    assert {*mapped} == {x.chip for x in found if x.status == "ok"}


def test_the_front_has_just_the_chips_that_nothing_beats(result):
    within = [x for x in result if x.status == "ok"]
    unbeaten = [
        x for x in within if not any(y.area_mm2 < x.area_mm2 and y.value <= x.value for y in within)
    ]
    assert 2 < len(unbeaten) < len(within)
    assert list(result.front) == sorted(unbeaten, key=lambda x: x.area_mm2)
    assert result.front[-1] == result.best
    areas, latencies = result.plot().axes[0].lines[1].get_data()
    assert list(zip(areas, latencies, strict=True)) == [
        (x.area_mm2, x.value / 1e6) for x in result.front
    ]
    with pytest.raises(fp.FuseplanError, match="a front needs areas"):
        _ = choose(max_area_mm2=None, array=8).front


def test_a_budget_of_power(result):
    limit = result.best.power_w * 0.9
    found = choose(weights=[1, 3], max_power_w=limit)
    assert [x.status == "over_power" for x in found] == [(x.power_w or 0) > limit for x in result]
    assert found.best.power_w <= limit
    assert all(x.status == "ok" for x in (*found.front, *found.smallest()))
    searched = choose(**LARGE, max_power_w=limit, search_chips=24)
    assert searched.best.power_w <= limit
    assert searched.best.value <= 1.1 * choose(max_power_w=limit).best.value


def test_a_resume_file_serves_other_weights_and_budgets(result, tmp_path, mapped):
    choose(resume=(path := tmp_path / "resume.jsonl"))
    mapped.clear()
    assert choose(weights=[1, 3], resume=path) == result
    assert choose(max_area_mm2=2, resume=path).best.area_mm2 <= 2
    assert mapped == []
    with pytest.raises(fp.FuseplanError, match="another workload"):
        choose({"wide": MODELS["wide"]}, resume=path)


def test_a_search_finds_the_best_of_the_grid_in_a_tenth_of_it():
    whole = choose(**LARGE, search=False)
    found = choose(**LARGE, search_chips=24)
    assert len(found) == 24 < sum(x.status == "ok" for x in whole) / 8
    assert found.best.value <= 1.03 * whole.best.value
    assert found.search.grid == len(whole)
    assert found.search.ruled_out > 0
    assert all(a.area_mm2 <= b.area_mm2 <= 3 for a, b in pairwise(found))


def test_a_search_ends_when_the_bound_rules_out_the_rest():
    options = {"scratchpad": [2**n for n in range(14, 20)], "array": [8, 16, 32], "max_area_mm2": 9}
    whole, found = (choose(MODELS["thin"], **options, search=x) for x in (False, True))
    assert len(found) + found.search.ruled_out == len(whole) > len(found)
    for left in (x for x in whole if x.chip not in {y.chip for y in found}):
        assert any(x.area_mm2 <= left.area_mm2 and x.value <= left.lower_bound for x in found)


def test_a_search_is_the_same_on_threads_and_after_ctrl_c(mapped):
    def interrupt(finished, total):
        assert total == 12
        if finished == 10:
            raise KeyboardInterrupt

    options = LARGE | {"search_chips": 12}
    with pytest.raises(fp.SweepInterrupted) as stop:
        choose(**options, progress=interrupt)
    assert sum(x.status == "unfinished" for x in stop.value.result) == 2
    resumed = choose(**options)
    assert len(mapped) == 2 * 12
    with ThreadPoolExecutor(2) as pool:
        assert choose(**options, executor=pool) == resumed


@pytest.mark.slow
def test_a_search_is_the_same_on_dask(tmp_path):
    from distributed import Client, LocalCluster

    local = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": tmp_path}
    health = {"dashboard_address": "127.0.0.1:0"}
    options = LARGE | {"search_chips": 12}
    with (
        LocalCluster(n_workers=1, scheduler_kwargs=health, **local) as cluster,
        Client(cluster) as client,
    ):
        assert choose(**options, executor=client.get_executor(pure=False)) == choose(**options)


def test_a_timed_search_maps_its_best_chips_again_for_longer(monkeypatch, tmp_path):
    calls = []

    def solve(workload, chip, time_limit, iterations, initial, **options):
        calls.append((chip, time_limit))
        more = 3000 if time_limit > 1 else 0
        return fc.solve(workload, chip, iterations=more, initial=initial, **options)

    monkeypatch.setattr("fuseplan._studies.size.study.solve", solve)
    options = LARGE | {"search_chips": 8, "iterations": None, "time_limit": 1}
    plain = choose(**options, resume=(path := tmp_path / "resume.jsonl"))
    calls.clear()
    found = choose(**options, search_time=90, resume=path)
    assert [seconds for _, seconds in calls] == pytest.approx([90 / 5 / 3 / 2] * 3 * 2)
    assert calls[0][0] == plain.best.chip
    assert found.best.value < plain.best.value
    with ThreadPoolExecutor(2) as pool:
        assert choose(**options, search_time=90, resume=path, executor=pool) == found


def test_a_search_with_no_time_maps_one_chip_of_a_vast_grid():
    axes = {"scratchpad": range(4096, 2**21, 4096), "array": range(4, 200), "bandwidth": None}
    found = choose(**axes, max_area_mm2=5, search_time=1e-6)
    assert (len(found), found.search.grid, found.best.status) == (1, 511 * 196, "ok")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"models": {}}, "no models"),
        ({"models": {3: MODELS["thin"]}}, "a model's name is 3"),
        ({"weights": [1]}, "1 weight for 2 models"),
        ({"weights": {"wide": 1, "fat": 1}}, "'fat'"),
        ({"weights": [0, 0]}, "all 0"),
        ({"weights": [1, -1]}, r"weights\[1\]"),
        ({"max_area_mm2": math.nan}, "max_area_mm2"),
        ({"max_area_mm2": 0.1}, r"the smallest has 0.801 mm2 \(arrays 0.0547, lanes 0.0891"),
        ({"max_area_mm2": 0.1, "search": True}, "the smallest has 0.801 mm2"),
        ({"max_power_w": 1, "chip": replace(EDGE, energy_pj=None)}, "needs energy_pj"),
        ({"search": False, "search_time": 1}, "turned off"),
        ({"search_chips": 0}, "search_chips is 0"),
    ],
)
def test_bad_arguments_fail_before_any_work(mapped, options, message):
    with pytest.raises(fp.FuseplanError, match=message):
        choose(**options)
    assert mapped == []


def test_a_large_grid_asks_for_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pymoo", None)
    with pytest.raises(fp.MissingExtraError, match=r"\.\[search\]"):
        choose(**LARGE, max_area_mm2=9)


def test_a_curve_keeps_its_traffic_unless_that_costs_much_time():
    def picks(*latencies, picker=None, chip=EDGE):
        """With more room comes a mapping that moves half as much again."""
        lean, greedy = (
            SimpleNamespace(latency_us=x, dram_bytes=y, energy_uj=y)
            for x, y in zip(latencies, (100, 150), strict=True)
        )
        return (picker or Picker("latency")).pick(chip, {"lean": lean, "greedy": greedy}, "lean")

    assert (picks(100, 98), picks(100, 96)) == ("lean", "greedy")
    assert picks(100, 96, picker=(picker := Picker("latency"))) == "greedy"
    assert picks(97, 95, picker=picker, chip=replace(EDGE, vector_lanes=2048)) == "greedy"


def test_the_command(result, tmp_path):
    for name, workload in MODELS.items():
        workload.save(tmp_path / f"{name}.json")
    EDGE.save(chip := tmp_path / "chip.json")
    paths = [tmp_path / f"{name}.json" for name in MODELS]
    command = ["size", *paths, "--chip", chip, "--weights", "1,3", "--iterations", 300]
    command += ["--scratchpad", "16,256KiB", "--bandwidth", "4,32GB/s", "--array", "8,32,64"]
    assert run_cli(*command, "--max-area", 3, "--json").json == result.to_json()
    files = ["--front", tmp_path / "f.csv", "--save", tmp_path / "best.json"]
    run = run_cli(*command, "--max-area", 3, *files, "--plot", tmp_path / "p.svg")
    assert "thin, 75% of the runs" in run.stdout
    assert "rough, for 7nm" in run.stdout
    assert fc.Chip.load(tmp_path / "best.json") == result.best.chip
    rows = list(csv.DictReader((tmp_path / "f.csv").read_text().splitlines()))
    assert [float(x["latency_us.thin"]) for x in rows] == [
        x.models["thin"].latency_us for x in result.front
    ]
    run = run_cli(*command, "--max-area", 3, "--max-power", 1e-3, *files, "--json")
    assert (run.status, run.json["error"]["code"], run.json["best"]) == (1, "over_budget", None)
    assert "needs areas" in run_cli(*command, *files).stderr
    assert "same file" in run_cli(*command, "--save", paths[1]).stderr
    assert "both be called wide" in run_cli(*command, paths[0]).stderr


def test_each_model_takes_the_dimensions_that_it_has(tmp_path):
    for name in "ab":
        fp.examples.save("encoder.onnx", tmp_path / f"{name}.onnx")
    MODELS["thin"].save(tmp_path / "c.json")
    command = ["size", *(tmp_path / x for x in ("a.onnx", "b.onnx", "c.json")), "--chip", "edge"]
    command += ["--scratchpad", "1MiB", "--iterations", 0, "--weight-bits", 8, "--json"]
    row = run_cli(*command, "--dim", "tokens=8", "b:tokens=512").json["best"]
    assert row["latency_us.b"] > 3 * row["latency_us.a"]
    assert "no model has a dimension 'w'" in run_cli(*command, "--dim", "tokens=8", "w=1").stderr
    assert "c.json" in run_cli(*command, "--dim", "tokens=8", "c:w=1").stderr
