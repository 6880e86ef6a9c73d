"""The mappings written by hand move what they should, and compute what they should."""

import runpy
import sys

import numpy as np
import pytest

import fuseplan.chip as fc
from chip.checks import assert_matches_reference, example, random_inputs, softmax
from support import EXAMPLES, run_cli

NAMES = ["blocked_gemm", "fused_mlp", "flash_attention", "fused_convolutions", "decode_step"]


def ran(mapping):
    inputs = random_inputs(mapping.workload)
    return inputs.values(), fc.run(mapping, inputs)


@pytest.mark.parametrize("name", NAMES)
def test_the_price_is_the_played_time(name):
    cost = assert_matches_reference(mapping := example(name))
    assert cost.latency_us == pytest.approx(sum(fc.reference.timed_latencies_us(mapping)), rel=1e-9)


def test_blocked_gemm():
    cost, matrix = fc.evaluate(example("blocked_gemm")), 2 * 4096**2
    assert cost.traffic == {"A": 8 * matrix, "B": 8 * matrix, "C": matrix}
    assert cost.matrix_cycles == 4096**3 / 128**2
    assert cost.peak_scratchpad_bytes == 4 * 512 * 512 + 2 * 2 * 2 * 512 * 128
    (a, b), out = ran(example("blocked_gemm", m=21, k=30, n=17, tile=8, slab=7))
    np.testing.assert_allclose(out["C"], a @ b)


def test_fused_mlp():
    rows, weights = 2 * 1024 * 512, 4 * 2 * 512 * 2048
    traffic = fc.evaluate(example("fused_mlp")).traffic
    assert traffic == {"X": rows, "Up": weights, "Down": weights, "Y": rows}
    (x, up, down), out = ran(example("fused_mlp", tokens=11, width=6, hidden=20, rows=4, slab=7))
    h = x @ up
    gelu = h / 2 * (1 + np.tanh(0.7978846 * (h + 0.044715 * h**3)))
    np.testing.assert_allclose(out["Y"], gelu @ down, atol=0.01)


def test_flash_attention():
    cost, once = fc.evaluate(example("flash_attention")), 2 * 8 * 4096 * 128
    assert cost.traffic == {"Q": once, "K": 8 * once, "V": 8 * once, "O": once}
    longer = fc.evaluate(example("flash_attention", tokens=2**20))
    assert longer.peak_scratchpad_bytes == cost.peak_scratchpad_bytes
    (q, k, v), out = ran(example("flash_attention", heads=2, tokens=19, size=4, rows=8, keys=5))
    np.testing.assert_allclose(out["O"], softmax(q @ k.swapaxes(1, 2) / 2) @ v)


def test_fused_convolutions():
    cost, row, weights = fc.evaluate(example("fused_convolutions")), 2 * 128 * 56, 2 * 128**2 * 9
    # Seven bands have six borders. At each, H has two rows twice, and X four.
    assert cost.traffic == {"X": (56 + 24) * row, "W1": weights, "W2": weights, "Y": 56 * row}
    assert cost.recomputed_macs == 12 * 56 * 128**2 * 9

    def convolved(x, w):
        windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, 1)[1:-1], (3, 3), (1, 2))
        return np.einsum("cpqrs,kcrs->kpq", windows, w)

    (x, w1, w2), out = ran(example("fused_convolutions", channels=3, side=10, rows=3))
    np.testing.assert_allclose(out["Y"], convolved(convolved(x, w1), w2))


def test_decode_step():
    project, attend = fc.evaluate(example("decode_step")).kernels
    assert project.stored == {"NewK": 2 * 4 * 64, "NewV": 2 * 4 * 64}
    assert project.loaded["Wq"] == 1024 * 1024
    assert attend.loaded == {"OldK": 2 * 4 * 8191 * 64, "OldV": 2 * 4 * 8191 * 64}
    small = example("decode_step", width=6, groups=2, group=3, size=4, cached=10, keys=4)
    (x, wq, wk, old_k, wv, old_v), out = ran(small)
    k, v = (np.hstack([old, np.tensordot(x, w, 1)]) for old, w in ((old_k, wk), (old_v, wv)))
    np.testing.assert_allclose(out["K"], k)
    np.testing.assert_allclose(out["O"], softmax(np.tensordot(x, wq, 1) @ k.swapaxes(1, 2) / 2) @ v)


def test_the_script_saves_files_that_the_command_prices(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["chip_mappings.py", str(tmp_path)])
    runpy.run_path(str(EXAMPLES / "chip_mappings.py"), run_name="__main__")
    assert "softmax(S[h, m, t] * 0.0883" in capsys.readouterr().out
    for name in NAMES:
        found = run_cli("evaluate", tmp_path / f"{name}.json", "--json").json
        cost = fc.evaluate(example(name)).to_json()
        assert found == {"valid": True, "approximated_ops": {}, **cost}
