"""The runner of the benchmarks, and the page that it writes."""

import pytest

from support import ROOT, run_python, shared

RUNNER, PAGE = ROOT / "benches" / "run.py", ROOT / "docs" / "benchmarks.md"


def test_the_page_has_the_methods_that_the_scripts_state(tmp_path):
    page = tmp_path / "page.md"
    page.write_bytes(PAGE.read_bytes())
    assert run_python(RUNNER, "--no-run", "--page", page).status == 0
    assert page.read_bytes() == PAGE.read_bytes(), "run `python benches/run.py --no-run`"


def test_a_run_replaces_only_its_own_section(tmp_path):
    page = tmp_path / "page.md"
    old = "<!-- {0} -->\n\nold {0}\n\n<!-- end -->\n\n"
    page.write_text(old.format("solver") + old.format("pipeline"))
    assert run_python(RUNNER, "--smoke", "--page", page, "pipeline").status == 0
    text = page.read_text(encoding="utf-8")
    assert old.format("solver") in text
    assert "old pipeline" not in text
    assert "| zb-h1 | 1,536 | normal |" in text


@pytest.mark.slow
def test_every_benchmark_runs():
    shared()
    run = run_python(RUNNER, "--smoke", timeout=900)
    assert run.status == 0, run.stderr
