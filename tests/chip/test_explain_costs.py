"""The report knows waits, fill, masks, bursts, widths, addresses, caches in place and experts."""

import dataclasses
import re

import pytest

import fuseplan.chip as fc
from chip.explained import EDGE, one_by_one, workload_of
from fuseplan.chip import blocks

FREE = {"kernel_overhead_cycles": 0, "transfer_overhead_cycles": 0}


def product_and_relu(**changes):
    workload = workload_of(
        {"x": (256, 128), "w": (128, 128)}, "t[m,n] += x[m,k] * w[k,n]", "y[m,n] = relu(t[m,n])"
    )
    body = [*map(fc.Buffer, workload.tensors), fc.Compute("t"), fc.Compute("y")]
    chip = dataclasses.replace(EDGE, **FREE, **changes)
    return fc.explain(fc.Mapping(workload, chip, fc.Kernel(body)))


def test_units_that_take_turns_are_bound_by_waiting():
    # 320 cycles of DMA, 256 on the array, 254 of fill and 257 on the lanes, one after another.
    rates = {"dram_bytes_per_second": 512e9, "vector_lanes": 128}
    explanation = product_and_relu(**rates)
    assert explanation.cost.latency_cycles == pytest.approx(1087)
    assert explanation.binds == "waiting"
    waits = "waits 47% of the time for the other units, and 23% of the time for the arrays to fill"
    assert waits in str(explanation)
    assert "bound by waiting" in explanation.to_html()
    # One processor that does everything never waits for another.
    assert product_and_relu(**rates, units_overlap=False).binds == "dram"


def test_a_small_product_on_a_large_array_is_bound_by_its_fill():
    explanation = product_and_relu(dram_bytes_per_second=1e15, array=(128, 1024))
    assert explanation.binds == "fill"
    assert "array fill 100% of the time" in str(explanation)


def test_skipped_macs_are_not_counted_as_work():
    shapes = {"s": (1024, 1024), "v": (1024, 128)}
    ops = "p[m,t] = where(t <= m, s[m,t], 0)", "y[m,d] += p[m,t] * v[t,d]"
    inner = [fc.Buffer("s", 2), fc.Buffer("p", 2), fc.Compute("p"), fc.Compute("y")]
    outer = fc.Loop("m", 128, [fc.Buffer("y", 2), fc.Loop("t", 128, inner)])
    kernel = fc.Kernel([fc.Buffer("v"), outer])
    explanation = fc.explain(fc.Mapping(workload_of(shapes, *ops), EDGE, kernel))
    # 36 of the 64 tiles reach the diagonal.
    assert explanation.kernels[0].array_macs == 36 * 128**3
    assert explanation.array_utilisation == pytest.approx(
        36 * 128 / explanation.cost.latency_cycles
    )
    text = str(explanation)
    assert "134 MMAC, 44% skipped)" in text
    assert "It skips 44% of the MACs, under a mask." in text
    assert "100% of their cells" in text


def test_short_rows_lose_bytes_to_bursts():
    workload = workload_of({"x": (64, 256)}, "y[m,n] = relu(x[m,n])")
    body = [fc.Buffer("x"), fc.Buffer("y"), fc.Compute("y")]
    narrow, wide = (
        fc.explain(fc.Mapping(workload, EDGE, fc.Kernel(fc.Loop("n", tile, body))))
        for tile in (4, 16)
    )
    assert narrow.kernels[0].burst_losses == {"x": 3 * 32_768, "y": 3 * 32_768}
    assert "75% lost to bursts" in str(narrow)
    assert "wastes 75% of its traffic" in str(narrow)
    assert "burst" not in str(wide)


@pytest.mark.parametrize(
    ("bits", "peak", "roof"), [(16, 32.8, ""), (8, 65.5, " at 8 bits"), (6, 65.5, " at 6 bits")]
)
def test_the_peak_rate_follows_the_wider_operand(bits, peak, roof):
    builder = fc.WorkloadBuilder()
    builder.input("x", (256, 128), bits=bits)
    builder.weight("w", (128, 128), bits=4)
    builder.op("y[m,n] += x[m,k] * w[k,n]")
    explanation = fc.explain(one_by_one(builder.build()))
    cost = explanation.cost
    assert explanation.array_utilisation == pytest.approx(cost.matrix_cycles / cost.latency_cycles)
    assert f"of {peak} TOPS;" in str(explanation)
    assert re.findall(r">arrays (\S+ TOPS[^<]*)<", explanation.to_html()) == [f"{peak} TOPS{roof}"]


def test_the_placed_room_counts_an_accumulator():
    shapes = {"x": (16, 16), "w": (16, 16)}
    workload = workload_of(shapes, "t[m,n] += x[m,k] * w[k,n]", "y[()] = max(t[m,n])")
    loop = fc.Loop("k", 1, [fc.Buffer("x"), fc.Buffer("w"), fc.Compute("t")])
    kernels = fc.Kernel(loop, hold=["t"]), fc.Kernel([fc.Buffer("y"), fc.Compute("y")])
    explanation = fc.explain(fc.Mapping(workload, EDGE, kernels))
    first = explanation.kernels[0]
    assert (first.cost.peak_scratchpad_bytes, first.placed_bytes) == (1088, 1088 + 512)
    assert "1.06 KiB (of 2 MiB; 1.56 KiB once placed)" in str(explanation)


def test_a_cache_in_place_is_cache_traffic():
    builder = fc.WorkloadBuilder()
    for name, shape in {"x": (1, 64), "past": (128, 64)}.items():
        builder.input(name, shape)
    builder.input("at", (), bits=32)
    builder.op("new[m,d] = relu(x[m,d])")
    builder.output(builder.write("keys[at[()] + m, d] = new[m, d]", past="past"))
    builder.output(builder.op("y[t] = sum(keys[t,d])"))
    explanation = fc.explain(one_by_one(builder.build()))
    assert explanation.traffic["cache"] == 128 + 128 * 128
    assert explanation.to_text(kernels=[0, 1]).count("cache, in place") == 2


def test_uniform_routing_is_said_to_be_assumed():
    builder = fc.WorkloadBuilder()
    builder.output(blocks.mixture_of_experts(builder, builder.input("x", (16, 32)), 64, 4, 2))
    mapping = one_by_one(builder.build())
    assert "routing taken to be uniform" in str(fc.explain(mapping))
