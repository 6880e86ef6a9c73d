"""The examples that ship in the package."""

import pytest

import fuseplan as fp
import fuseplan.chip as fc
from support import EXAMPLES, run_cli, run_python


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_problem_is_the_one_in_the_checkout():
    assert run_cli("example", "attention_block.json").stdout == "wrote attention_block.json\n"
    paths = "attention_block.json", EXAMPLES / "attention_block.json"
    written, kept = (fp.Graph.from_json_file(path).to_json() for path in paths)
    assert written == kept == fp.examples.attention_block().to_json()


def test_the_workload_reads_back():
    assert run_cli("example", "decoder.json", "other.json", "--json").json == {"out": "other.json"}
    assert fc.Workload.load("other.json").to_json() == fp.examples.decoder().to_json()


def test_the_model_has_the_products_that_it_says():
    fp.examples.save("encoder.onnx")
    tokens, width = 10, 256
    macs = tokens * width * (4 * width + 2 * tokens + 2 * 1024)
    assert fc.from_onnx("encoder.onnx", {"tokens": tokens}).workload.macs == macs


def test_an_edited_example_is_not_replaced(tmp_path):
    for _ in range(2):
        assert run_cli("example", "decoder.json").status == 0
    edited = (tmp_path / "decoder.json").read_text() + "\n"
    (tmp_path / "decoder.json").write_text(edited)
    run = run_cli("example", "decoder.json")
    assert (run.status, (tmp_path / "decoder.json").read_text()) == (2, edited)
    assert "decoder.json: this file holds something else" in run.stderr


def test_standard_output_gets_the_file_alone():
    run = run_python("-m", "fuseplan", "example", "attention_block.json", "/dev/stdout")
    assert run.json == fp.examples.attention_block().to_json()


def test_an_unknown_name_lists_the_others():
    with pytest.raises(fp.FuseplanError, match=r"no example 'bert'; there are attention_block\."):
        fp.examples.save("bert")
