"""Cores and the shared buffer, on cases that are worked out by hand. A tensor has 16 bits."""

from functools import partial

import pytest
from hypothesis import settings

import fuseplan as fp
import fuseplan.chip as fc
from chip.by_hand import GEMM, cost_of, mapped, workload
from chip.checks import assert_computes_its_workload, assert_is_safe, assert_matches_reference
from contest.simulators import seeded_dice
from fuseplan.chip import Buffer, Compute, Kernel, Loop
from fuseplan.chip.reference import _dealing, _tree
from fuseplan.chip.reference._timing import played

Across, Shared = partial(Loop, spatial=True), partial(Buffer, shared=True)
GPU = {"cores": 4, "shared_bytes": 2**20}
RELU = "Y[m,n] = relu(X[m,n])"
CHAIN = "H[m,n] = relu(X[m,n])", "Y[m,n] = relu(H[m,n])"


def tile(*names, copies=1):
    """A buffer of each tensor, and the op that makes the last."""
    return [*(Buffer(name, copies) for name in names), Compute(names[-1])]


def only(energy):
    """With these rates, `energy_uj` counts one thing in millions."""
    rates = dict.fromkeys(["mac", "vector_op", "scratchpad_byte", "dram_byte"], 0)
    return rates | {energy: 1}


def counted(cost):
    return round(cost.energy_uj * 1e6)


def issued(mapping, label):
    """The reference's instructions of one site."""
    return [x for x in next(played(mapping)) if x.label == label]


@pytest.mark.parametrize(
    ("keys", "cycles", "link_cycles"),
    [
        # Each wave loads, computes for 1 + 16 / 4 cycles, and stores: 128 bytes and then 64.
        ({}, (8 + 5 + 8) + (4 + 5 + 4), 0),
        ({"wave_overhead_cycles": 10}, 34 + 2 * 10, 0),
        ({"core_bytes_per_second": 4e9}, 2 * (8 + 5 + 8), 0),
        ({"shared_bytes": 64}, 34, 24),
        ({"shared_bytes": 64, "shared_bytes_per_second": 8e9}, (16 + 5 + 16) + (8 + 5 + 8), 48),
    ],
)
def test_six_rows_take_two_waves_at_the_slowest_rate_on_the_way(keys, cycles, link_cycles):
    rows = Across("m", 1, tile("X", "Y"))
    cost = cost_of(mapped(workload(RELU, X=(6, 16)), rows, cores=4, **keys))
    assert (cost.latency_cycles, cost.cores.link_cycles) == (cycles, link_cycles)
    assert (cost.cores.waves, cost.cores.tiles, cost.transfers, cost.vector_cycles) == (2, 6, 4, 10)
    assert (cost.dram_bytes, cost.peak_scratchpad_bytes) == (384, 64)
    # What passes through is written and read, and takes no room.
    assert (cost.shared_bytes, cost.cores.peak_shared_bytes) == (768 * bool(link_cycles), 0)


def test_the_link_and_the_dma_engine_work_at_the_same_time():
    """Each step of a row takes 2 cycles but the compute's 5, so only the first row's are seen."""
    body = [Shared("X", 2), Buffer("X", 2), Compute("Y")]
    loops = [Buffer("Y"), Loop("m", 1, body)]
    keys = {"shared_bytes": 64, "shared_bytes_per_second": 16e9}
    cost = cost_of(mapped(workload(RELU, X=(3, 16)), loops, **keys))
    assert cost.latency_cycles == 2 + 2 + 3 * 5 + 6
    assert (cost.dma_cycles, cost.cores.link_cycles, cost.transfers) == (12, 12, 7)


def test_a_home_moves_whole_bytes_and_dram_whole_bursts():
    columns = Across("n", 1, tile("X", "Y"))
    thin = workload(RELU, X=(3, 64), bits={"X": 4})
    assert cost_of(mapped(thin, columns, **GPU)).traffic["X"] == 64 * 3 * 32
    cost = cost_of(mapped(thin, [Shared("X"), Shared("Y"), columns], **GPU))
    assert cost.traffic == {"X": 96, "Y": 384}
    assert cost.shared_bytes == (96 + 64 * 2) + (384 + 64 * 6)


def test_blocks_are_dealt_longest_first():
    """As in the manual's picture, where the tiles have 16, 4, 8 and 2 points."""
    nest = Across("m", 4, Across("n", 4, tile("X", "Y")))
    mapping = mapped(workload(RELU, X=(10, 13)), nest, cores=4)
    waves = [x.about.shares for x in issued(mapping, "Y")]
    places = [[f"{x.tile['m'].start // 4}{x.tile['n'].start // 4}" for x in own] for own in waves]
    assert [" ".join(own) for own in places] == ["00 01 02 10", "11 12 20 21", "22 03 13 23"]
    assert cost_of(mapping).vector_cycles == 5 + 5 + 3


def attention(mask, rows, keys):
    score = f"where({mask}, S[m,t], -inf)" if mask else "S[m,t]"
    einsums = f"P[m,t] = softmax({score}, t)", "O[m,d] += P[m,t] * V[t,d]"
    return workload(*einsums, S=(rows, keys), V=(keys, 4))


STREAM = [*map(Buffer, "SVP"), Compute("P", streamed=True), Compute("O")]


def test_a_causal_wave_takes_as_many_trips_as_its_longest_tile():
    """The tiles have 1 to 4 trips. Three cores take the longest, and one the other."""
    nest = Across("m", 4, [Buffer("O"), Loop("t", 4, STREAM)])
    cost = cost_of(mapped(attention("t <= m", 16, 16), nest, cores=3))
    assert (cost.matrix_cycles, cost.skipped_macs) == ((4 + 1) * 4, 6 * 64)


@pytest.mark.parametrize(
    ("mask", "boxes"),
    [("t <= m", 4), ("logical_and(t <= m, t > m - 4)", 1 + 2 + 2 + 2)],
    ids=["causal", "window"],
)
def test_cores_share_keys_unless_a_window_puts_them_at_different_places(mask, boxes):
    nest = Across("m", 4, [Buffer("O"), Loop("t", 4, STREAM)])
    cost = cost_of(mapped(attention(mask, 16, 16), nest, cores=4, multicast=True))
    assert cost.traffic["V"] == boxes * 32


def product(*before, rows=3, columns=3, **keys):
    """Boxes of `X` and `W` have 128 bytes."""
    nest = Across("m", 4, Across("n", 4, [*before, *tile("X", "W", "Y")]))
    return mapped(workload(GEMM, X=(4 * rows, 16), W=(16, 4 * columns)), nest, **keys)


def test_multicast_reads_a_box_once_and_every_scratchpad_takes_it():
    """The waves have tiles of 2, 2 and 1 rows, and of 3, 3 and 1 columns."""
    keys = {"cores": 4, "energy_pj": only("scratchpad_byte")}
    each, once = cost_of(product(**keys)), cost_of(product(**keys, multicast=True))
    assert each.traffic == {"X": 9 * 128, "W": 9 * 128, "Y": 9 * 96}
    assert once.traffic == {"X": 5 * 128, "W": 7 * 128, "Y": 9 * 96}
    # A tile reads both boxes, and reads and writes 16 sums in each of 4 passes.
    assert counted(each) == counted(once) == each.dram_bytes + 9 * (256 + 4 * 16 * 8)


@pytest.mark.parametrize(("multicast", "reads"), [(False, 9 + 9), (True, 5 + 7)])
def test_a_shared_buffer_in_a_nest_holds_the_boxes_of_a_wave(multicast, reads):
    keys = GPU | {"multicast": multicast, "energy_pj": only("shared_byte")}
    cost = cost_of(product(Shared("X", 2), Shared("W"), **keys))
    assert cost.traffic == {"X": 5 * 128, "W": 7 * 128, "Y": 9 * 96}
    assert cost.cores.peak_shared_bytes == 2 * 2 * 128 + 3 * 128
    assert counted(cost) == cost.shared_bytes == (5 + 7 + reads) * 128 + 2 * 9 * 96


def test_tiles_in_which_different_ops_run_share_no_box():
    """No loop moves `X`, but two cores read its start, and two its end."""
    einsums = "H[n,p] = X[p] * A[n]", "G[n,p] = X[p+5] * A[n]", "Y[n,p] = (H[n,p] | G[n-2,p])"
    builder = fc.WorkloadBuilder()
    builder.input("X", (8,))
    builder.input("A", (2,))
    for einsum, rows in zip(einsums, (2, 2, 4), strict=True):
        builder.op(einsum, {"n": rows, "p": 3})
    nest = Across("n", 1, [*map(Buffer, "XAHGY"), *map(Compute, "HGY")])
    mapping = mapped(builder.build(), nest, cores=4, multicast=True, dram_burst_bytes=1)
    assert cost_of(mapping).traffic["X"] == 2 * 6


def test_a_load_from_a_home_rises_to_the_store_that_it_waits_for():
    """It passes the release of the last `X`, so the next `X` is loaded after it."""
    makes = Across("n", 16, [Shared("X", 2), *tile("X", "H", copies=2)])
    body = [Shared("H", 2), makes, Across("n", 16, tile("H", "Y", copies=2))]
    mapping = mapped(workload(*CHAIN, X=(4, 16)), Loop("m", 1, body), **GPU)
    events = fc.program(mapping).events(0)
    sites = [x.instruction.site for x in events if x.instruction.site.unit == "link"]
    order = [f"{site.action} {site.tensor}" for site in sites[:5]]
    assert order == ["load X", "load X", "store H", "load H", "load X"]
    cost_of(mapping)


def test_waves_with_equally_many_boxes_run_together():
    """Of five waves over rows of five tiles, the first and the last lie in one row."""
    mapping = product(rows=4, columns=5, cores=4, multicast=True)
    assert [x.transfer.bytes // 128 for x in issued(mapping, "load X")] == [1, 1, 2, 2, 2]
    assert cost_of(mapping).traffic["X"] == 8 * 128


@pytest.mark.parametrize(("multicast", "boxes"), [(False, 4), (True, 1)])
def test_every_core_loads_a_box_above_a_nest_even_if_it_gets_no_tile(multicast, boxes):
    body = [Buffer("W"), Across("m", 4, tile("X", "Y"))]
    gemm = workload(GEMM, X=(8, 16), W=(16, 4))
    assert cost_of(mapped(gemm, body, cores=4, multicast=multicast)).traffic["W"] == boxes * 128


def test_split_sums_are_gathered_added_and_put():
    """Four cores load 512 + 256 bytes, compute for 8 + 6 cycles, and have parts of 64 bytes."""
    gemm, nest = workload(GEMM, X=(4, 32), W=(32, 4)), Across("k", 8, tile("X", "W", "Y"))
    add = 1 + 4 * 16 / 4 / 4
    cost = cost_of(mapped(gemm, nest, cores=4, energy_pj=only("scratchpad_byte")))
    assert (cost.kernels[0].loaded["Y"], cost.kernels[0].stored["Y"]) == (256, 256 + 32)
    assert cost.latency_cycles == 48 + 14 + 16 + (16 + add + 2)
    assert counted(cost) == 768 + 4 * (64 + 64 + 2 * 16 * 8) + 256 + 2 * (256 + 32)

    cost = cost_of(mapped(gemm, [Shared("Y"), nest], **GPU, shared_bytes_per_second=32e9))
    assert (cost.traffic["Y"], cost.cores.peak_shared_bytes) == (32, 32 + 256)
    assert cost.latency_cycles == 48 + 14 + 8 + (8 + add + 1) + 2


def test_a_merge_waits_for_the_outermost_loop_that_cuts_the_sum():
    loops = Loop("k", 16, Across("k", 8, tile("X", "W", "Y")))
    cost = cost_of(mapped(workload(GEMM, X=(4, 32), W=(32, 4)), [Shared("Y"), loops], **GPU))
    assert (cost.cores.waves, cost.cores.peak_shared_bytes) == (2, 32 + 4 * 64)
    assert (cost.transfers, cost.vector_cycles) == (2 * 3 + 2 + 1, 5)


def test_one_element_is_merged_on_one_core():
    nest = Across("m", 16, tile("X", "Y"))
    cost = cost_of(mapped(workload("Y[()] = max(X[m])", X=(64,)), [Shared("Y"), nest], **GPU))
    # A maximum keeps its own width.
    assert (cost.vector_cycles, cost.cores.peak_shared_bytes) == ((1 + 4) + (1 + 1), 2 + 4 * 2)


def test_flash_decoding_merges_parts_with_their_statistics():
    body = [Shared("O"), Across("t", 8, [Buffer("O"), Loop("t", 4, STREAM)])]
    cost = cost_of(mapped(attention(None, 2, 32), body, **GPU, energy_pj=only("vector_op")))
    assert cost.cores.peak_shared_bytes == 16 + 4 * (8 * 4 + 2 * 2 * 4)
    softmax, rescales, add = 13 * 64, 8 * 8, 2 * 4 * 8
    assert counted(cost) == softmax + rescales + add


def test_a_parts_statistics_have_room_while_the_softmax_writes_them():
    def flash(copies):
        body = [Shared("O"), Across("t", 8, [Buffer("O", copies), *STREAM])]
        return mapped(attention(None, 8, 128), body, **GPU, shared_bytes_per_second=1e8)

    scores, shares, sums, statistics = 128, 128, 128, 8 * 3 * 4
    assert cost_of(flash(1)).peak_scratchpad_bytes == scores + shares + sums + statistics
    for copies in 1, 2:
        assert_is_safe(flash(copies))


def test_accumulators_take_sums_in_flight_once_but_not_those_that_move():
    gemm, operands = workload(GEMM, X=(8, 16), W=(16, 4)), [Buffer("X"), Buffer("W"), Compute("Y")]

    def peaks(*nodes, **keys):
        cost = cost_of(mapped(gemm, Loop("m", 4, nodes), **keys))
        return cost.peak_scratchpad_bytes, cost.cores.peak_accumulator_bytes

    kept, moved = [Buffer("Y", 2), Loop("k", 4, operands)], [Buffer("Y", 2), *operands]
    assert peaks(*kept) == (64 + 2 * 64, 0)
    assert peaks(*kept, accumulator_bytes=64) == (64 + 2 * 32, 64)
    assert peaks(Loop("k", 4, moved), accumulator_bytes=64) == (64 + 2 * 64, 0)
    assert peaks(Across("k", 4, moved), accumulator_bytes=64) == (64 + 2 * 64, 0)


def test_sums_that_spill_into_a_home_are_wide_there():
    loops = Loop("m", 4, Loop("k", 8, Across("m", 2, tile("X", "W", "Y"))))
    cost = cost_of(mapped(workload(GEMM, X=(8, 16), W=(16, 4)), [Shared("Y"), loops], **GPU))
    assert (cost.traffic["Y"], cost.cores.peak_shared_bytes) == (64, 16 * 2 + 16 * 4)
    # The 32 sums go there and back at 4 bytes, there at 2, and on to DRAM.
    assert cost.shared_bytes == 2 * (cost.traffic["X"] + cost.traffic["W"]) + 32 * (4 + 4 + 2 + 2)


def test_a_home_or_a_hold_passes_a_tensor_from_one_nest_to_the_next():
    chain = workload(*CHAIN, X=(4, 16))
    rows, columns = Across("m", 1, tile("X", "H")), Across("n", 4, tile("H", "Y"))
    fused = cost_of(mapped(chain, [Shared("H"), rows, columns], **GPU))
    held = cost_of(mapped(chain, Kernel(rows, ["H"]), columns, **GPU))
    for cost in fused, held:
        assert cost.traffic == {"X": 128, "Y": 4 * 128}
        assert (cost.shared_bytes, cost.cores.peak_shared_bytes) == (2 * (128 + 128 + 512), 128)
        assert cost.latency_cycles == 8 + 5 + 5 + 32


def test_a_held_tensor_is_loaded_before_the_buffers_that_it_serves():
    gemm = workload(GEMM, X=(8, 16), W=(16, 4))
    kernel = Kernel([Buffer("W"), Across("m", 4, tile("X", "Y"))], ["W"])
    cost = cost_of(mapped(gemm, kernel, **GPU))
    assert (cost.traffic["W"], cost.shared_bytes) == (128, 5 * 128 + 2 * (256 + 64))


def rows_of(*nodes):
    return Across("m", 1, nodes)


X, H, Y, MAKE_H, MAKE_Y = *map(Buffer, "XHY"), Compute("H"), Compute("Y")
FUSED = X, H, Y, MAKE_H, MAKE_Y
ILLEGAL = {
    "cores hold with no shared buffer": ("bad_hold", Kernel(FUSED, ["X"]), {"shared_bytes": None}),
    "a node beside an inner spatial loop": ("bad_loop", rows_of(X, Across("n", 4, FUSED[1:])), {}),
    "a nest inside another": ("bad_loop", rows_of(Loop("n", 8, Across("n", 4, FUSED))), {}),
    "no shared buffer": ("bad_buffer", [Shared("X"), *FUSED], {"shared_bytes": None}),
    "a compute on a shared buffer": ("bad_buffer", [Shared("X"), *FUSED[1:]], {}),
    "a shared buffer that serves none": ("bad_buffer", [X, Shared("X"), *FUSED[1:]], {}),
    "a home for another operand": ("bad_buffer", [Shared("X", operand=0), *FUSED], {}),
    "a shared buffer of a held tensor": ("bad_buffer", Kernel([Shared("X"), *FUSED], ["X"]), {}),
    "a held tensor with no core's buffer": ("bad_buffer", Kernel(FUSED[1:], ["X"]), {}),
    "cores write one box": ("bad_buffer", [Y, rows_of(X, H, MAKE_H, MAKE_Y)], {}),
    "cores read the first one's box": ("bad_buffer", [X, H, MAKE_H, rows_of(Y, MAKE_Y)], {}),
    "a made tensor's home in a nest": ("bad_buffer", rows_of(Shared("Y"), *FUSED), {}),
    "a reader with no home": ("bad_buffer", [rows_of(X, H, MAKE_H), rows_of(H, Y, MAKE_Y)], {}),
    "a reader with another home": (
        "bad_buffer",
        [Shared("H"), rows_of(X, H, MAKE_H), Shared("H"), rows_of(H, Y, MAKE_Y)],
        {},
    ),
    "a load in the step that makes it": (
        "bad_buffer",
        [Shared("H"), rows_of(X, H, MAKE_H, H, Y, MAKE_Y)],
        {},
    ),
    "too little shared room": ("out_of_memory", [Shared("X"), *FUSED], {"shared_bytes": 127}),
}


@pytest.mark.parametrize(("code", "kernel", "keys"), ILLEGAL.values(), ids=ILLEGAL)
def test_what_is_illegal(code, kernel, keys):
    mapping = mapped(workload(*CHAIN, X=(4, 16)), kernel, **GPU | keys)
    assert assert_matches_reference(mapping) == (code, 0)


def test_what_is_illegal_for_sums():
    gemm, nest = workload(GEMM, X=(4, 32), W=(32, 4)), Across("k", 8, tile("X", "W", "Y"))
    below_its_merge = mapped(gemm, Loop("k", 16, [Shared("Y"), nest]), **GPU)
    assert assert_matches_reference(below_its_merge) == ("bad_buffer", 0)
    no_room_for_parts = mapped(gemm, [Shared("Y"), nest], shared_bytes=32 + 255)
    assert assert_matches_reference(no_room_for_parts) == ("out_of_memory", 0)
    few_accumulators = mapped(gemm, tile("X", "W", "Y"), accumulator_bytes=63)
    assert assert_matches_reference(few_accumulators) == ("out_of_memory", 0)


def test_a_streams_inner_loops_are_ruled_from_the_first_below_its_buffer():
    def on_cores(*nodes):
        return mapped(attention(None, 2, 32), Across("t", 8, [Buffer("O"), *nodes]), cores=4)

    assert cost_of(on_cores(Loop("d", 2, Loop("t", 4, STREAM)))).cores.tiles == 4
    repeated = on_cores(Loop("t", 4, Loop("d", 2, STREAM)))
    assert assert_matches_reference(repeated) == ("bad_stream", 0)


def layer(dice):
    """A product, a convolution or attention, with more tiles and cores than the strategies give."""
    a, b, c, d = (dice.between(1, 14) for _ in range(4))
    copies, kind = dice.between(1, 2), dice.pick(["product", "convolution", *["attention"] * 2])
    if kind == "product":
        work = workload("O[h,m,d] += S[h,m,t] * V[t,d]", S=(a, b, c), V=(c, d))
    elif kind == "convolution":
        einsum = "O[h,m,d] += S[h,m+t-2] * V[t,d]"
        work = workload(einsum, ranks={"m": b}, S=(a, b), V=(min(c, 5), d))
    else:
        mask = dice.pick(["t <= m", "t > m - 3", "logical_and(t <= m + 1, t > m - 4)", "0 <= t"])
        einsums = (
            f"P[h,m,t] = softmax(where({mask}, S[h,m,t], -inf), t)",
            "O[h,m,d] += P[h,m,t] * V[t,d]",
        )
        work = workload(*einsums, S=(min(a, 4), b + 6, c + 6), V=(c + 6, min(d, 4)))
    homes = [Shared(name, copies) for name in "SV" if dice.one_in(2)]
    computes = STREAM[2:] if kind == "attention" else [Compute("O")]
    node = Loop("t", dice.between(1, 4), [*homes, *tile("S", "V", copies=copies)[:2], *computes])
    node = [Buffer("O", copies), node]
    for _ in range(dice.between(1, 4)):
        node = [Across(dice.pick("hhmmmddt"), dice.between(2, 5), node)]
    keys = GPU | {"cores": dice.between(2, 24), "multicast": dice.one_in(2), "dram_burst_bytes": 2}
    return mapped(work, [Shared("O")] * dice.one_in(2) + node, **keys, core_bytes_per_second=2e9)


def test_layers_on_many_cores_have_the_references_cost_and_compute_their_workload():
    for seed in range(settings().max_examples // 3):
        print(f"seed {seed}")
        cost_of(mapping := layer(seeded_dice(seed)))
        assert_is_safe(mapping)


def test_running_fails_if_cores_share_a_box_that_they_should_not(monkeypatch):
    monkeypatch.setattr(_dealing.Job, "share", lambda *_: ())
    for mapping in product(cores=4, multicast=True), product(Shared("X"), **GPU):
        with pytest.raises(RuntimeError, match="X is outside its buffer's box"):
            assert_computes_its_workload(mapping)


def test_running_fails_if_cores_cut_a_sum_and_do_not_merge_it(monkeypatch):
    monkeypatch.setattr(_tree.Work, "merged_after", None)
    nest = Across("k", 8, tile("X", "W", "Y"))
    with pytest.raises(RuntimeError, match="Y is read, and is not there"):
        assert_computes_its_workload(mapped(workload(GEMM, X=(4, 32), W=(32, 4)), nest, cores=4))


def test_the_reference_counts_every_core_towards_its_limit():
    body = [Buffer("X"), Across("m", 1, tile("Y"))]
    with pytest.raises(fp.FuseplanError, match="too many tiles to unroll"):
        fc.reference.evaluate(mapped(workload(RELU, X=(4, 16)), body, cores=2**20))
