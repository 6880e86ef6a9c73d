"""Each search example runs as a script, and beats the baseline that it should."""

import re
import runpy
import sys

import pytest

import fuseplan as fp
from support import EXAMPLES, contest_problem

GRAPH = fp.Graph.from_json_file(EXAMPLES / "attention_block.json")


def figures(name, label, capsys, monkeypatch):
    monkeypatch.setattr(sys, "argv", [name])
    runpy.run_path(str(EXAMPLES / name), run_name="__main__")
    return [float(found) for found in re.findall(rf"{label} (\S+)\n", capsys.readouterr().out)]


def unfused_latency():
    return fp.evaluate(GRAPH, fp.unfused_schedule(GRAPH)).total_latency


def test_beam_search(capsys, monkeypatch):
    (latency,) = figures("beam_search.py", "latency", capsys, monkeypatch)
    assert fp.lower_bound(GRAPH) - 0.1 <= latency < 0.6 * unfused_latency()


def test_annealer(capsys, monkeypatch):
    (latency,) = figures("annealer.py", "latency", capsys, monkeypatch)
    assert fp.lower_bound(GRAPH) - 0.1 <= latency < 0.8 * unfused_latency()


def test_masked_agent(capsys, monkeypatch):
    untrained, trained = figures("masked_agent.py", "return", capsys, monkeypatch)
    assert untrained * 0.9 < trained <= -1


@pytest.mark.parametrize("number", [8, 10, 12, 15])
def test_beam_search_nears_the_solver_only_with_the_wide_list(number):
    beam_search = runpy.run_path(str(EXAMPLES / "beam_search.py"))["beam_search"]
    graph = fp.Graph.from_json_file(contest_problem(number))
    solved = fp.solve(graph, iterations=100_000, threads=1).latency
    default, wide = (beam_search(graph, wide=wide).total_latency for wide in (False, True))
    assert wide < min(default, 1.01 * solved)
