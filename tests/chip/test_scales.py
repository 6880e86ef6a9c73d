"""Narrow weights under wider activations cost what they do in a quantised file."""

import numpy as np
import onnx
import pytest

import fuseplan.chip as fc
from chip.checks import random_inputs
from chip.importing import Net, decoder
from chip.mappings import op_by_op
from fuseplan.chip import blocks
from support import run_cli, shared


def layer(depth, columns, block=None):
    """Of floats, or as ONNX Runtime stores it at 4 bits."""
    m = Net()
    x = m.input("x", 1, depth)
    if not block:
        return m.done(m.MatMul(x, m.weight(depth, columns, name="w")))
    codes = m.weight(values=np.zeros((columns, depth // block, block // 2), np.uint8))
    sizes = {"K": depth, "N": columns, "block_size": block}
    scales = m.weight(columns * depth // block)
    return m.done(m.MatMulNBits(x, codes, scales, domain="com.microsoft", **sizes))


def figures(workload):
    cost = fc.evaluate(op_by_op(workload))
    return cost.macs, cost.dram_bytes, cost.vector_cycles, cost.matrix_cycles


def test_four_bits_cost_what_an_int4_file_does():
    narrowed = fc.from_onnx(layer(256, 64), weight_bits=4).workload
    builder = fc.WorkloadBuilder()
    blocks.linear(builder, builder.input("x", (1, 256)), 64, bias=False, weight_bits=4)
    real = figures(fc.from_onnx(layer(256, 64, block=32)).workload)
    assert figures(narrowed) == real == figures(builder.build())


@pytest.mark.parametrize(
    ("depth", "widths", "scales", "operations"),
    [
        (96, {"weight_bits": 4}, (3, 8), 2),
        (32, {"weight_bits": 2}, (8,), 2),
        (50, {"weight_bits": 4}, (8,), 2),
        (96, {"weight_bits": 8}, (8,), 1),
        (96, {"weight_bits": 4, "activation_bits": 8}, (3, 8), 2),
        (96, {"weight_bits": 16, "activation_bits": 32}, (8,), 1),
    ],
)
def test_the_scales_and_the_work(depth, widths, scales, operations):
    workload = fc.from_onnx(layer(depth, 8), **widths).workload
    widening, product = workload.ops
    assert (workload.tensors["w:scales"].shape, widening.operations) == (scales, operations)
    assert workload.tensors[widening.name].bits == widths.get("activation_bits")
    assert (widening.points, product.points) == (depth * 8, depth * 8)


@pytest.mark.parametrize(("weights", "activations"), [(8, 8), (4, 4), (8, 4), (16, None)])
def test_activations_as_narrow_multiply_the_codes(weights, activations):
    imported = fc.from_onnx(layer(64, 8), weight_bits=weights, activation_bits=activations)
    assert [op.inputs for op in imported.workload.ops] == [("x", "w")]


def test_a_narrowed_decoder_keeps_its_values():
    m, outputs = decoder(layers=1)
    workload = m.check(*outputs, weight_bits=4).workload
    assert sum(name.endswith(":scales") for name in workload.tensors) == 7


def test_a_narrowed_convolution_and_a_shared_weight_keep_their_values():
    m = Net()
    w = m.weight(64, 64, 3, name="w")
    y = m.Conv(m.Conv(m.input("x", 1, 64, 5), w, pads=[1, 1]), w)
    tensors = m.check(y, weight_bits=4).workload.tensors
    assert [x.shape for name, x in tensors.items() if ":scales" in name] == [(64, 2, 3)]


def test_scales_that_are_given_take_effect():
    builder = fc.WorkloadBuilder()
    blocks.linear(builder, builder.input("x", (3, 64)), 5, bias=False, weight_bits=4, name="y")
    inputs = random_inputs(workload := builder.build())
    weight = inputs["y.weight"] * inputs["y.weight:scales"].repeat(32, 0)
    np.testing.assert_allclose(fc.run(op_by_op(workload), inputs)["y"], inputs["x"] @ weight)


def test_the_command_runs_it(tmp_path):
    model, out = tmp_path / "model.onnx", tmp_path / "out.json"
    onnx.save(layer(64, 8), model)
    run_cli("map", model, out, "--chip", "edge", "--weight-bits", 4, "--iterations", 500)
    ran = run_cli("run", out, model, "--json")
    assert (ran.status, ran.json["compared_with"]) == (0, "ONNX Runtime")


def test_the_shared_layer_is_bound_by_its_dequantising():
    workload = fc.from_onnx(shared("faults", "chip", "plain_gemv.onnx"), weight_bits=4).workload
    found = fc.solve(workload, shared("chips", "npu.json"), iterations=20_000)
    assert found.value == pytest.approx(17.8, rel=0.05)
