"""`fuseplan evaluate MAPPING`."""

import pytest

import fuseplan.chip as fc
from chip.checks import example
from support import fused_schedule, run_cli, save_json, two_matmuls


@pytest.fixture
def evaluated(tmp_path):
    return lambda data, *flags: run_cli("evaluate", save_json(tmp_path / "m.json", data), *flags)


def test_a_legal_mapping_gets_a_row_for_each_kernel(evaluated):
    mapping = example("decode_step")
    run, cost = evaluated(mapping.to_json()), fc.evaluate(mapping)
    assert (run.status, run.stderr) == (0, "")
    assert run.stdout.splitlines()[2].split()[:4] == ["1", "S,", "P,", "O"]
    assert f"legal: latency {cost.latency_us:.4g} µs, energy " in run.stdout
    assert f"{cost.dram_bytes:,} DRAM bytes, peak 792,320 of 2,097,152 bytes" in run.stdout


def test_a_chip_without_energies_gives_none(evaluated):
    data = example("blocked_gemm").to_json()
    del data["chip"]["energy_pj"]
    assert "energy" not in evaluated(data).stdout
    assert evaluated(data, "--json").json["energy_uj"] is None


@pytest.mark.parametrize(
    ("change", "status", "code", "kernel", "message"),
    [
        (lambda x: x["chip"].update(scratchpad_bytes=9), 1, "out_of_memory", 0, "792,320 bytes"),
        (lambda x: x["kernels"][0].update(hold=["Q"]), 1, "bad_buffer", 0, "NewK"),
        (lambda x: x["kernels"][1]["body"][0].update(loop="z"), 1, "bad_loop", 1, "over z"),
        (lambda x: x["kernels"].pop(), 1, "ops_missing", None, "S, P, O"),
        (lambda x: x["kernels"][1].update(hold=["Z"]), 2, "malformed", None, "kernels[1]: the"),
        (lambda x: x["kernels"][1].update(body=3), 2, "malformed", None, "kernels[1]: body is 3"),
        (lambda x: x["chip"].update(array=[1]), 2, "malformed", None, "m.json: chip: array is"),
        (lambda x: x["workload"]["ops"].pop(0), 2, "malformed", None, "workload: op 'S'"),
        (lambda x: x.update(x.pop("workload")), 2, "malformed", None, "this is not a mapping"),
    ],
)
def test_an_illegal_mapping_is_1_and_a_malformed_one_2(
    evaluated, change, status, code, kernel, message
):
    change(data := example("decode_step").to_json())
    plain, run = evaluated(data), evaluated(data, "--json")
    assert (plain.status, run.status, plain.stdout, run.json["valid"]) == (
        status,
        status,
        "",
        False,
    )
    assert (run.json["error"]["code"], run.json["error"]["kernel"]) == (code, kernel)
    assert message in plain.stderr
    assert message in run.json["error"]["message"]


@pytest.mark.parametrize(
    ("data", "hint"), [(two_matmuls(), "its schedule"), (fused_schedule(), "its problem")]
)
def test_a_contest_file_alone_is_told_what_it_lacks(evaluated, data, hint):
    run = evaluated(data, "--json")
    assert (run.status, run.json["error"]["code"]) == (2, "usage")
    assert "usage: fuseplan evaluate PROBLEM SCHEDULE" in run.stderr
    assert f"needs {hint} too" in run.stderr


def test_a_bad_workload_or_chip_is_2_and_no_mapping_1(tmp_path):
    workload, chip = example("blocked_gemm").workload.to_json(), fc.Chip.load("edge").to_json()
    for changed_workload, changed_chip, expected in [
        ({"ops": []}, {}, (2, "bad_workload")),
        ({}, {"arrays": 0}, (2, "bad_chip")),
        ({}, {"scratchpad_bytes": 1}, (1, "no_mapping")),
    ]:
        model = save_json(tmp_path / "workload.json", workload | changed_workload)
        hardware = save_json(tmp_path / "chip.json", chip | changed_chip)
        run = run_cli("map", model, "--chip", hardware, "--json")
        assert (run.status, run.json["error"]["code"]) == expected
