"""`fuseplan explain MAPPING`, and the reports of `fuseplan map`."""

import json

import pytest

import fuseplan.chip as fc
from chip.explained import chain, one_by_one
from support import fused_schedule, run_cli, save_json, two_matmuls


@pytest.fixture
def mapping(tmp_path):
    one_by_one(chain(3)).save(tmp_path / "mapping.json")
    return tmp_path / "mapping.json"


def test_it_prints_the_report_and_writes_its_files(mapping, tmp_path):
    run = run_cli("explain", mapping, "--html", tmp_path / "a", "--trace", tmp_path / "b")
    explanation = fc.explain(fc.Mapping.load(mapping))
    assert (run.status, run.stdout) == (0, f"{explanation}\n")
    assert (tmp_path / "a").read_text("utf-8") == explanation.to_html(title="mapping.json")
    assert json.loads((tmp_path / "b").read_text()) == explanation.to_trace()


def test_json_has_the_fields_of_the_cost(mapping):
    found = run_cli("explain", mapping, "--json", "--why-not", "t1", "t2").json
    cost = fc.evaluate(fc.Mapping.load(mapping)).to_json()
    for own, expected in zip(found["kernels"], cost.pop("kernels"), strict=True):
        assert own.items() >= expected.items()
    assert found.items() >= {"valid": True, **cost}.items()
    assert found["why_not"]["reason"] == "better"


def test_why_not_and_chosen_kernels(mapping):
    assert run_cli("explain", mapping, "--why-not", "t1", "t2").stdout.startswith("t1 is in kernel")
    by_energy = run_cli("explain", mapping, "--why-not", "t1", "t2", "--objective", "energy")
    assert "Fused is better: -852 nJ" in by_energy.stdout
    assert run_cli("explain", mapping, "--kernels", "1-2").stdout.count("relu") == 2
    assert run_cli("explain", "--kernels", "all", mapping).stdout.count("relu") == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--kernels", "0-999999999999"], "there is no kernel 3"),
        (["--why-not", "t1", "t9"], "no op is named 't9'"),
        (["--dot", "graph.dot"], "--dot is only for `fuseplan explain PROBLEM SCHEDULE`"),
    ],
)
def test_wrong_options_write_nothing(mapping, tmp_path, options, message):
    run = run_cli("explain", mapping, "--html", tmp_path / "page.html", *options)
    assert run.status == 2
    assert message in run.stderr
    assert not (tmp_path / "page.html").exists()


def test_the_mapping_is_not_overwritten(mapping):
    run = run_cli("explain", mapping, "--html", mapping)
    assert (run.status, "the same file" in run.stderr) == (2, True)


def test_an_illegal_mapping_has_status_1(tmp_path):
    one_by_one(chain(1, size=2**24)).save(tmp_path / "mapping.json")
    run = run_cli("explain", tmp_path / "mapping.json", "--json")
    assert (run.status, run.json["error"]["code"]) == (1, "out_of_memory")


def test_a_problem_still_needs_its_schedule(tmp_path):
    problem = save_json(tmp_path / "problem.json", two_matmuls())
    schedule = save_json(tmp_path / "schedule.json", fused_schedule())
    alone = run_cli("explain", problem)
    assert (alone.status, "SCHEDULE" in alone.stderr) == (2, True)
    assert run_cli("explain", problem, "--json", schedule).json["subgraphs"]
    assert "--kernels is only for" in run_cli("explain", problem, schedule, "--kernels", 0).stderr


def test_map_opens_like_the_report_and_writes_its_files(mapping, tmp_path):
    chain(3).save(workload := tmp_path / "workload.json")
    command = "map", workload, tmp_path / "out.json", "--chip", "edge", "--iterations", 2000
    run = run_cli(*command, "--html", tmp_path / "a", "--trace", tmp_path / "b")
    explanation = fc.explain(fc.Mapping.load(tmp_path / "out.json"))
    assert run.stdout.startswith(str(explanation).split("\n\n")[0])
    assert (tmp_path / "a").read_text("utf-8") == explanation.to_html(title="workload.json")
    assert json.loads((tmp_path / "b").read_text()) == explanation.to_trace()
    assert "Least traffic      16,384 bytes" in run_cli(*command, "--objective", "traffic").stdout
    for taken in workload, tmp_path / "out.json", mapping:
        assert "the same file" in run_cli(*command, "--initial", mapping, "--html", taken).stderr
