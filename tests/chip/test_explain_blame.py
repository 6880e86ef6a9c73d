"""The report blames the right unit and the right op, and says what it assumed or left untried."""

import dataclasses
import itertools
import json
import re
import time

import pytest

import fuseplan.chip as fc
from chip.explained import EDGE, chain, one_by_one, workload_of
from fuseplan._report.chip import fusion_search
from support import run_cli, shared

SLOW_TRANSFERS = dataclasses.replace(
    fc.Chip.load("tpu-v6e"), transfer_overhead_cycles=2000, kernel_overhead_cycles=0
)


def all_in_one(workload, chip=EDGE):
    """Every op untiled, in one kernel."""
    body = [*map(fc.Buffer, workload.tensors), *(fc.Compute(op.name) for op in workload.ops)]
    return fc.explain(fc.Mapping(workload, chip, fc.Kernel(body)))


def row_of(text, name):
    [line] = [line for line in text.splitlines() if line.startswith(f"{name}  ")]
    return re.split(r"\s{2,}", line)


def test_a_few_bytes_are_bound_by_overhead_and_not_by_dram(tmp_path):
    model = shared("faults", "chip", "overhead_as_dram.json")
    SLOW_TRANSFERS.save(slow := tmp_path / "slow.json")
    for chip, limit in ("tpu-v6e", "kernel overhead"), (slow, "transfer overhead"):
        text = run_cli("map", model, "--chip", chip, "--iterations", 500).stdout
        assert row_of(text, "Bound by")[1] == f"{limit} ({limit} 100% of the time)"
        assert "of 918 TOPS" in text


def test_the_overhead_of_transfers_is_not_shown_as_dram_being_busy():
    explanation = fc.explain(one_by_one(chain(1, size=16), SLOW_TRANSFERS))
    assert "DRAM <1%, transfer overhead >99%." in str(explanation)
    assert "bound by DRAM" not in explanation.to_html()


def test_the_roofline_counts_two_operations_for_a_mac():
    workload = workload_of({"x": (2**18, 128), "w": (128, 128)}, "y[m,n] += x[m,k] * w[k,n]")
    ideal = {
        "scratchpad_bytes": "1GiB",
        "dram_bytes_per_second": 1e15,
        "transfer_overhead_cycles": 0,
    }
    page = all_in_one(
        workload, dataclasses.replace(EDGE, kernel_overhead_cycles=0, **ideal)
    ).to_html()
    assert "arrays 32.8 TOPS" in page
    roof = re.search(r'<path d="M\S+ (\S+)H\d+" class="roof arrays"', page)[1]
    assert float(re.search(r'cy="(\S+)"', page)[1]) == pytest.approx(float(roof), abs=0.5)


def test_a_kernel_goes_by_its_slowest_op_and_not_by_its_most_macs():
    builder = fc.WorkloadBuilder()
    for name, shape in {"x": (256, 128), "w": (128, 128), "keys": (16, 16, 8)}.items():
        builder.input(name, shape)
    builder.op("wide[m,n] += x[m,k] * w[k,n]", layer="layers.0.mlp")
    builder.op("thin[h,m,t] += wide[m,8*h+d] * keys[h,t,d]", layer="layers.0.attention")
    chip = dataclasses.replace(EDGE, dram_bytes_per_second=1e15, transfer_overhead_cycles=0)
    explanation = all_in_one(builder.build(), chip)
    [kernel] = explanation.kernels
    # An eighth of the MACs, in 16 passes through the array where `wide` takes one.
    assert (kernel.name, kernel.layer) == ("thin", "layers.0.attention")
    assert kernel.op_us["thin"] / kernel.op_us["wide"] == pytest.approx(16, rel=1e-3)
    text = str(explanation)
    assert [row_of(text, f"layers.0.{x}")[3] for x in ("mlp", "attention")] == ["6%", "94%"]
    assert "Its time goes to thin 94%, wide 6%." in text


def test_a_kernel_goes_by_the_layer_whose_ops_together_take_longest():
    builder = fc.WorkloadBuilder()
    for name, shape in {"x": (1, 512), "w": (512, 64), "k": (384, 64), "v": (384, 64)}.items():
        builder.input(name, shape)
    builder.op("q[m,d] += x[m,e] * w[e,d]", layer="attention.q_proj")
    builder.op("scores[m,t] += q[m,d] * k[t,d]", layer="attention")
    builder.op("context[m,d] += scores[m,t] * v[t,d]", layer="attention")
    [kernel] = all_in_one(builder.build()).kernels
    assert max(kernel.op_us, key=kernel.op_us.get) == "q"
    assert (kernel.name, kernel.layer) == ("context", "attention")


def test_the_overhead_of_transfers_goes_to_the_ops_that_have_most():
    inputs = {"big": (64, 64), "a": (64,), "b": (64,), "c": (64,)}
    ops = "t[m] = sum(big[m,n])", "y[()] = sum(t[m] * a[m] + b[m] + c[m])"
    [kernel] = all_in_one(workload_of(inputs, *ops), SLOW_TRANSFERS).kernels
    assert (kernel.binds, kernel.name) == ("transfer_overhead", "y")
    assert kernel.op_us["y"] / kernel.cost.latency_us == pytest.approx(4 / 5, abs=0.01)


def test_units_that_are_busy_at_once_share_that_time():
    inputs = {"x": (1000, 128), "w": (128, 128)}
    workload = workload_of(inputs, "t[m,n] += x[m,k] * w[k,n]", "y[m,n] = relu(t[m,n])")
    free = {"dram_bytes_per_second": 1e18, "transfer_overhead_cycles": 0}
    [kernel] = all_in_one(workload, dataclasses.replace(EDGE, vector_lanes=320, **free)).kernels
    assert (kernel.cost.matrix_cycles, kernel.cost.vector_cycles) == (1000, 401)
    assert kernel.op_us["y"] / kernel.cost.latency_us == pytest.approx(0.2005)


@pytest.mark.parametrize(
    ("ops", "name"),
    [
        (["w[k,n] = big[k,n] * 0.5", "y[n] += row[k] * w[k,n]"], "y"),
        (["t[m,n] += row[m] * row[n]", "y[m,n] = t[m,n] + big[m,n]"], "t"),
        (["pooled[k] = sum(big[k,n])", "y[j] += pooled[k] * few[k,j]"], "pooled"),
        (["gate[k] += few[k,j] * few[k,j]", "y[k,n] = gate[k] * big[k,n]"], "y"),
    ],
    ids=["unpacked weights", "a residual", "a pool", "a broadcast gate"],
)
def test_traffic_counts_for_the_op_that_needs_it(ops, name):
    shapes = {"big": (256, 256), "row": (256,), "few": (256, 2)}
    inputs = {x: shape for x, shape in shapes.items() if any(f"{x}[" in op for op in ops)}
    chip = dataclasses.replace(EDGE, dram_bytes_per_second=1e8)
    [kernel] = all_in_one(workload_of(inputs, *ops), chip).kernels
    assert (kernel.binds, kernel.name) == ("dram", name)
    assert kernel.op_us[name] > 0.95 * kernel.cost.latency_us


@pytest.mark.slow
def test_the_attention_of_a_decode_step_has_its_row():
    dims = {"batch": 16, "seq": 1, "past": 2048, "total": 2049}
    workload = fc.from_onnx(shared("models", "llama-8b.onnx"), dims).workload
    explanation = fc.explain(fc.solve(workload, "server", iterations=100_000, threads=1).mapping)
    _, count, _, share, *_, cache, _ = row_of(str(explanation), "layers.*.self_attn")
    # It reads the cache, which is 22% of all the traffic.
    assert (count, cache) == ("32", "134 MB")
    assert 12 <= int(share[:-1]) <= 40


def test_the_widths_in_use_are_shown():
    builder = fc.WorkloadBuilder()
    builder.input("x", (64, 128), bits=8)
    builder.weight("codes", (128, 128), bits=4)
    builder.weight("scales", (128,))
    builder.op("w[k,n] = codes[k,n] * scales[n]")
    builder.op("y[m,n] += x[m,k] * w[k,n]", shape=(64, 128), bits=8)
    explanation = all_in_one(builder.build())
    assert explanation.to_json()["bits"] == {"weights": [4], "cache": [], "activations": [8]}
    assert row_of(str(explanation), "Widths")[1] == "4-bit weights (8-bit activations, 32-bit sums)"


def outputs_of(model, folder):
    """Everything that the commands print or write, by name."""
    saved, page, trace = (folder / name for name in ("mapping.json", "page.html", "trace.json"))
    mapper = "map", model, saved, "--chip", "edge", "--iterations", 500
    found = {"map": run_cli(*mapper, "--html", page, "--trace", trace).stdout}
    found |= {"page": page.read_text("utf-8"), "trace": trace.read_text()}
    ops = [op.name for op in fc.Mapping.load(saved).workload.ops]
    found["why not"] = run_cli("explain", saved, "--why-not", ops[0], ops[-1]).stdout
    found |= {command: run_cli(command, saved).stdout for command in ("explain", "evaluate")}
    commands = mapper, ("explain", saved), ("evaluate", saved)
    return found, [run_cli(*x, "--json").json["approximated_ops"] for x in commands]


@pytest.mark.parametrize("approximates", [None, "Sort"])
def test_every_output_names_an_approximated_op(approximates, tmp_path):
    builder = fc.WorkloadBuilder()
    builder.input("x", (64,))
    builder.op("ranked[m] = relu(x[m])", approximates=approximates)
    builder.op("y[m] = abs(ranked[m])")
    builder.build().save(tmp_path / "model.json")
    texts, listed = outputs_of(tmp_path / "model.json", tmp_path)
    naming = {x for x, text in texts.items() if "approximated op is assumed: ranked (Sort)" in text}
    assert naming == {x for x, text in texts.items() if "approximated" in text}
    assert naming == (set(texts) if approximates else set())
    assert listed == [{"ranked": "Sort"} if approximates else {}] * 3


def test_every_output_names_a_top_k(tmp_path):
    texts, listed = outputs_of(shared("faults", "commands", "topk.onnx"), tmp_path)
    assert all("(TopK)" in text for text in texts.values())
    assert all(set(ops.values()) == {"TopK"} for ops in listed)


def test_without_time_nothing_is_judged_or_played():
    explanation = fc.explain(one_by_one(chain(3)))
    page = explanation.to_html(time_limit=0)
    assert "Left untried when the time ran out: t1 to t2." in page
    assert "verdict" not in page
    assert "untried" not in explanation.to_html()
    verdict = fc.why_not_fused(explanation.mapping, "t3", "t1", time_limit=0)
    assert (verdict.reason, verdict.kernels) == ("not_searched", (2, 0))
    events = explanation.to_trace(time_limit=0)["traceEvents"]
    assert {x["cat"] for x in events if x["ph"] == "X"} == {"note", "kernel", "summary"}
    assert "The time ran out" in json.dumps(events)


@pytest.fixture
def slow_searches(monkeypatch):
    """Each search of a fusion takes 6 s of a false clock. Gives the limits that they were set."""
    limits, search = [], fusion_search.search_fusion

    def slow(*arguments):
        limits.append(arguments[-1])
        return search(*arguments[:-1], None if arguments[-1] >= 6 else 0)

    monkeypatch.setattr(fusion_search, "search_fusion", slow)
    monkeypatch.setattr(time, "perf_counter", lambda: 6.0 * len(limits))
    return limits


def test_a_search_that_is_cut_short_gives_no_verdict(slow_searches):
    ops = (f"{b}[m] = relu({a}[m])" for a, b in itertools.pairwise("xabcd"))
    page = fc.explain(one_by_one(workload_of({"x": (4096,)}, *ops))).to_html()
    assert slow_searches == [10, 4]
    assert page.count("Fused is better") == 1
    assert "Left untried when the time ran out: b to c; c to d." in page


def test_the_commands_pass_their_limit_on(slow_searches, tmp_path):
    one_by_one(chain(3)).save(saved := tmp_path / "mapping.json")
    run_cli("explain", saved, "--html", tmp_path / "page.html", "--time-limit", 2)
    assert slow_searches == [2]
    assert "Left untried" in (tmp_path / "page.html").read_text("utf-8")
    refused = run_cli("explain", saved, "--time-limit", -1)
    assert (refused.status, "--time-limit is -1" in refused.stderr) == (2, True)


def test_the_time_limit_of_map_covers_its_page(tmp_path):
    model, page = shared("faults", "commands", "dilated3d.json"), tmp_path / "page.html"
    assert run_cli("map", model, "--chip", "edge", "--time-limit", 0.01, "--html", page).status == 0
    assert "Left untried when the time ran out" in page.read_text("utf-8")
