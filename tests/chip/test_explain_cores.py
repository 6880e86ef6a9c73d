"""The report on chips with cores. A tensor has 16 bits, and DRAM moves 16 bytes a cycle."""

import json
from dataclasses import replace
from functools import partial

import pytest
from hypothesis import given, settings

import fuseplan.chip as fc
from chip.by_hand import CHIP, GEMM, mapped, workload
from chip.test_explain import Page, assert_adds_up, tracks_of
from fuseplan.chip import Buffer, Compute, Kernel, Loop, testing
from support import run_cli

Across, Shared = partial(Loop, spatial=True), partial(Buffer, shared=True)
GPU = {"cores": 4, "shared_bytes": 2**16}


def rows(spatial=True, **keys):
    """Six rows of 32 bytes. On four cores, the waves move 128 and 64 bytes each way."""
    relu = workload("Y[m,n] = relu(X[m,n])", X=(6, 16))
    loop = Loop("m", 1, [Buffer("X", 2), Buffer("Y", 2), Compute("Y")], spatial)
    return mapped(relu, loop, **GPU | {"vector_lanes": 16} | keys)


def product(**keys):
    """Six tiles of 128 bytes in and out, and a `W` of 512 that has a home."""
    tiles = Across("m", 4, [*map(Buffer, "XWY"), Compute("Y")])
    return mapped(workload(GEMM, X=(24, 16), W=(16, 16)), [Shared("W"), tiles], **GPU | keys)


@pytest.mark.parametrize(
    ("keys", "binds", "cycles"),
    [
        ({}, "dram", 384 / 16),
        ({"shared_bytes_per_second": 8e9}, "shared_bandwidth", 384 / 8),
        ({"core_bytes_per_second": 2e9}, "core_bandwidth", 4 * 32 / 2),
        ({"core_bytes_per_second": 2e9, "shared_bytes": None}, "core_bandwidth", 4 * 32 / 2),
        ({"transfer_overhead_cycles": 50}, "transfer_overhead", 4 * 50),
        ({"wave_overhead_cycles": 100}, "wave_overhead", 2 * 100),
    ],
)
def test_it_names_the_link_that_binds(keys, binds, cycles):
    explanation = fc.explain(rows(**keys))
    assert explanation.binds == binds
    assert explanation.kernels[0].busy_cycles[binds] == pytest.approx(cycles)
    assert f"bound by {binds.replace('_', ' ')}" in str(explanation).lower()
    assert f".{binds}" in explanation.to_html(time_limit=0), "it has a colour"


def test_a_ragged_wave_may_have_another_limit_than_a_full_one():
    # A core takes 5 cycles for its row. DRAM takes 8 for four rows, and 4 for two.
    [kernel] = fc.explain(rows(core_bytes_per_second=6.4e9)).kernels
    assert kernel.busy_cycles["dram"] == pytest.approx(2 * 8)
    assert kernel.busy_cycles["core_bandwidth"] == pytest.approx(2 * 5)


def test_a_load_into_the_shared_buffer_is_not_held_to_a_cores_rate():
    [kernel] = fc.explain(product(core_bytes_per_second=1e9)).kernels
    assert kernel.busy_cycles["dram"] == pytest.approx(512 / 16)
    assert kernel.busy_cycles["core_bandwidth"] == pytest.approx(2 * (128 + 512 + 128))


def test_ragged_waves_and_idle_cores():
    explanation = fc.explain(rows())
    assert explanation.cores_at_work == pytest.approx(3)
    assert "3 of 4 (2 waves; ragged ones leave 25% of their places empty)" in str(explanation)
    assert "It deals 6 tiles to 4 cores in 2 waves" in str(explanation)
    alone = fc.explain(rows(spatial=False))
    assert alone.cores_at_work == 1
    assert "It has no spatial loop, so it leaves 3 cores idle." in str(alone)


def test_peaks_are_those_of_all_the_cores():
    explanation = fc.explain(product())
    assert explanation.array_peaks == {16: 4 * 2 * 16 * 1e9}
    least = 24 * 16 * 16 / (4 * 16)
    assert explanation.array_utilisation == pytest.approx(least / explanation.cost.latency_cycles)
    assert "75% of their cells" in str(explanation)
    page = Page(explanation.to_html(time_limit=0)).text
    assert "arrays 128 GOPS" in page
    assert "vector 16 GOPS" in page


@pytest.mark.parametrize(("multicast", "reads"), [(False, 6), (True, 2)])
def test_each_memory_has_its_traffic_and_room(multicast, reads):
    explanation = fc.explain(product(multicast=multicast, accumulator_bytes=1024))
    assert {name: tuple(own.values()) for name, own in explanation.memories.items()} == {
        "dram": (512 + 2 * 768, 512 + 2 * 768, None),
        "shared": ((1 + reads) * 512 + 4 * 768, 512, 2**16),
        "scratchpad": (6 * 512 + 2 * 768, 512 + 2 * 128, 2**20),
        "accumulators": (None, 256, 1024),
    }
    [kernel] = explanation.kernels
    assert (kernel.placed_bytes, kernel.placed_shared_bytes) == (768, 512)
    assert kernel.passing_bytes == 2 * 768
    assert "shared buffer W  # loads 512 B\n" in kernel.loop_nest()
    assert f"buffer W  # loads {reads * 0.512:.3g} kB from shared\n" in kernel.loop_nest()


def test_what_is_held_lies_in_the_shared_buffer():
    chain = workload("H[m,n] = relu(X[m,n])", "Y[m,n] = relu(H[m,n])", X=(6, 16))
    first, second = (Across("m", 1, [*map(Buffer, x), Compute(x[1])]) for x in ("XH", "HY"))
    explanation = fc.explain(mapped(chain, Kernel(first, ["H"]), second, **GPU))
    text = explanation.to_text(kernels=[0])
    assert "and takes 192 B, of which 192 B is held" in text
    assert "buffer H  # stores 192 B to shared" in text
    counters = [x for x in explanation.to_trace()["traceEvents"] if x["ph"] == "C" and not x["ts"]]
    used = {x["name"]: x["args"] for x in counters}
    assert used["scratchpad"] == {"held": 0, "buffers": 64}
    assert used["shared buffer"] == {"held": 192, "buffers": 0}


def test_an_op_answers_for_its_time_on_the_link():
    ops = "A[m] = sum(X[m,n])", "Y[m] = sum(W[m,n] * A[m])"
    body = [Shared("X"), Shared("W"), *map(Buffer, "XAWY"), Compute("A"), Compute("Y")]
    keys = GPU | {"vector_lanes": 1024, "dram_bytes_per_second": 1e15, "dram_burst_bytes": 1}
    both = workload(*ops, X=(4, 900), W=(4, 100))
    [kernel] = fc.explain(mapped(both, body, **keys, shared_bytes_per_second=1e9)).kernels
    assert kernel.op_us["A"] / kernel.cost.latency_us == pytest.approx(0.9, abs=0.03)


def test_the_trace_has_the_link_and_the_cores():
    tracks = tracks_of(fc.explain(product(wave_overhead_cycles=100)))
    names = {track: [x["name"] for x in spans] for track, spans in tracks.items()}
    assert names["cores in use"] == ["4 of 4", "2 of 4"]
    assert names["overheads"] == ["overhead of 2 waves"]
    assert [names[f"core {x}"] for x in range(4)] == [["wave 0", "wave 1"]] * 2 + [["wave 0"]] * 2
    assert [(x["ts"], x["dur"]) for x in tracks["core 0"]] == [
        (x["ts"], x["dur"]) for x in tracks["arrays"]
    ]
    assert names["DMA"] == ["load W", *["load X", "store Y"] * 2]
    assert sorted(names["link"]) == sorted(["load X", "load W", "store Y"] * 2)
    assert [x["args"]["cores"] for x in tracks["arrays"]] == [4, 2]
    assert (tracks["DMA"][0]["ts"], tracks["DMA"][0]["args"]) == (
        0.2,
        {"bytes": 512, "limit": "dram"},
    )
    last, [kernel] = tracks["DMA"][-1], tracks["kernels"]
    assert last["ts"] + last["dur"] == pytest.approx(kernel["dur"])


def relu_tracks(count, tile, **keys):
    relu = workload("Y[m,n] = relu(X[m,n])", X=(count, 16))
    loop = Across("m", tile, [*map(Buffer, "XY"), Compute("Y")])
    return tracks_of(fc.explain(mapped(relu, loop, **GPU | keys)))


def test_a_core_with_a_shorter_tile_is_not_idle():
    # Four rows and one: the work of 1.25 cores, on two.
    tracks = relu_tracks(5, 4)
    assert [len(tracks[f"core {x}"]) for x in range(4)] == [1, 1, 0, 0]


def test_many_cores_have_some_tracks_and_the_last_is_one():
    tracks = relu_tracks(263, 1, cores=132)
    waves = {name: len(own) for name, own in tracks.items() if name.startswith("core ")}
    assert (waves.pop("core 131"), len(waves), {*waves.values()}) == (1, 31, {2})


def test_a_kernel_with_too_many_tiles_does_not_look_idle():
    assert [x["name"] for x in relu_tracks(10**6, 1)["core 3"]] == ["not traced"]


def test_a_core_ends_early_under_a_causal_mask():
    softmax = "P[m,t] = softmax(where(t <= index(m), S[m,t], -inf), t)"
    ops = "S[m,t] += Q[m,d] * K[t,d]", softmax, "O[m,d] += P[m,t] * V[t,d]"
    computes = Compute("S"), Compute("P", streamed=True), Compute("O")
    tiles = Across("m", 4, [*map(Buffer, "QO"), Loop("t", 4, [*map(Buffer, "KVSP"), *computes])])
    attention = workload(*ops, **dict.fromkeys("QKV", (16, 4)))
    tracks = tracks_of(fc.explain(mapped(attention, tiles, **GPU)))
    times = [span["dur"] for x in range(4) for span in tracks[f"core {x}"]]
    assert times[0] > times[1] > times[2] > times[3] > 0


def test_a_merge_is_named():
    split = Across("k", 4, [*map(Buffer, "XWY"), Compute("Y")])
    explanation = fc.explain(mapped(workload(GEMM, X=(4, 16), W=(16, 4)), split, **GPU))
    assert "It cuts a sum across cores, which takes 1 merge." in str(explanation)
    tracks = tracks_of(explanation)
    assert [x["name"] for x in tracks["DMA"][-2:]] == ["gather Y", "put Y"]
    assert [x["name"] for x in tracks["vector unit"]] == ["add Y"]
    assert [x["name"] for x in tracks["core 3"]] == ["wave 0", "merge"]


def test_evaluate_prints_each_memory(tmp_path):
    product(accumulator_bytes=1024).save(tmp_path / "mapping.json")
    text = run_cli("evaluate", tmp_path / "mapping.json").stdout
    assert "peak 768 of 1,048,576 bytes in each core." in text
    assert "The shared buffer moves 6,656 bytes, with a peak of 512 of 65,536." in text
    assert "The accumulators' peak is 256 of 1,024 bytes." in text


@settings(max_examples=30)
@given(testing.mappings(cores=True))
def test_any_mapping_adds_up_and_renders(mapping):
    explanation, chip = fc.explain(mapping), mapping.chip
    assert_adds_up(explanation)
    for kernel in explanation.kernels:
        limits = kernel._activity.limits
        assert sum(limits["dma"].values()) == pytest.approx(kernel.cost.dma_cycles)
        assert sum(limits["link"].values()) == pytest.approx(kernel.cost.cores.link_cycles)
        assert 0 <= kernel.passing_bytes <= kernel.cost.dram_bytes
        assert kernel.cores_at_work <= chip.cores * (1 + 1e-9)
    json.dumps([explanation.to_json(), explanation.to_trace()], allow_nan=False)
    if 1 < chip.cores <= 32:
        own = (x for name, x in tracks_of(explanation).items() if name.startswith("core "))
        turns = sum(span["name"].startswith("wave") for spans in own for span in spans)
        assert turns == explanation.cost.cores.tiles
    assert explanation.to_text(kernels=range(len(mapping.kernels)))
    page = Page(explanation.to_html(time_limit=0))
    assert ("cores in use" in page.text) == (chip.cores > 1 and explanation.cost.latency_us > 0)


def test_a_fusion_without_room_names_a_scratchpad_for_each_core():
    ops = "P[m,t] = softmax(X[m,t], t)", "Q[m,t] = softmax(P[m,t], m)"
    chip = replace(CHIP, **GPU, scratchpad_bytes=1024)
    mapping = fc.solve(workload(*ops, X=(64, 64)), chip, iterations=5000).mapping
    verdict = fc.why_not_fused(mapping, "P", "Q")
    assert verdict.reason == "no_room"
    roomy = mapping.with_chip(replace(chip, scratchpad_bytes=verdict.room_bytes))
    assert fc.why_not_fused(roomy, "P", "Q").mapping is not None


def test_a_fusion_without_room_names_the_memory_that_is_short():
    # Each product has a sum in flight, and there is room for one.
    ops = "P[m,t] += X[m,k] * V[k,t]", "Q[m,t] = softmax(P[m,t], t)", "Y[m,n] += Q[m,t] * W[t,n]"
    chip = replace(CHIP, **GPU, accumulator_bytes=4)
    chain = workload(*ops, X=(4, 8), V=(8, 8), W=(8, 4))
    mapping = fc.solve(chain, chip, iterations=2000, kernels=[["P"], ["Q"], ["Y"]]).mapping
    verdict = fc.why_not_fused(mapping, "P", "Y")
    assert (verdict.reason, verdict.room_bytes) == ("no_room", None)
    assert verdict.to_json()["needed_bytes"] == {"accumulators": 8}
    assert "it would in accumulators of 8 B." in str(verdict)
