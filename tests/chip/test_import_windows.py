"""Convolutions, pools and resizes, against ONNX Runtime."""

import itertools
import math

import numpy as np
import pytest

import fuseplan.chip as fc
from chip.importing import BYTEWISE, Net, einsums
from onnx_reading.onnx_models import Model


def test_a_convolution_has_the_usual_ranks_and_its_bias_is_an_op_after_it():
    m = Net()
    weights = m.weight(4, 3, 3, 3, name="stem.weight"), m.weight(4, name="b")
    y = m.Relu(m.Conv(m.input("x", 2, 3, 8, 8), *weights, pads=[1] * 4, strides=[2, 2]))
    first, second = einsums(m.check(y))
    assert first == "stem[n, k, p, q] += x[n, c, 2*p+r-1, 2*q+s-1] * stem.weight[k, c, r, s]"
    assert second.endswith("[n, k, p, q] = relu(stem[n, k, p, q] + b[k])")


def test_a_depthwise_convolution_is_one_op():
    m = Net()
    y = m.Conv(m.input("x", 1, 6, 5, 5), m.weight(6, 1, 3, 3, name="w"), group=6)
    (line,) = einsums(m.check(y))
    assert line.endswith("[c, p, q] += x[0, c, p+r, q+s] * w[c, 0, r, s]")


def test_a_transposed_convolution_that_overlaps_adds_as_it_goes():
    m = Net()
    y = m.ConvTranspose(
        m.input("x", 1, 2, 5), m.weight(2, 3, 4, name="w"), strides=[2], pads=[1, 1]
    )
    (line,) = einsums(m.check(y))
    assert line.endswith("[k, 2*p+r-1] += x[0, c, p] * w[c, k, r]")


def random_window(m, op):
    def draw(low, high, count=None):
        return m.random.integers(low, high + 1, count).tolist()

    rank, groups = draw(1, 2), draw(1, 2)
    kernel, strides, dilations = draw(1, 4, rank), draw(1, 3, rank), draw(1, 2, rank)
    pads = [draw(0, k - 1) for k in kernel * 2]
    reaches = [(k - 1) * d + 1 for k, d in zip(kernel, dilations, strict=True)]
    channels = groups * draw(1, 2)
    options = {"strides": strides, "dilations": dilations, "pads": pads, "kernel_shape": kernel}
    if op == "ConvTranspose":
        x = m.input(
            "x", draw(1, 2), channels, *(draw(k, 5) if k > 2 else draw(k, 3) for k in kernel)
        )
        options["output_padding"] = [draw(0, stride - 1) for stride in strides]
        weight = m.weight(channels, draw(1, 2), *kernel)
        return m.ConvTranspose(x, weight, group=groups, **options)
    x = m.input("x", draw(1, 2), channels, *(reach + draw(0, 4) for reach in reaches))
    if op == "Conv":
        weight = m.weight(groups * draw(1, 2), channels // groups, *kernel)
        return m.Conv(x, weight, group=groups, **options)
    if op == "AveragePool":
        options["count_include_pad"] = draw(0, 1)
    # A window that starts in the padding may hold nothing else, if it is dilated.
    options["pads"] = [
        pad * (dilation == 1) for pad, dilation in zip(pads, dilations * 2, strict=True)
    ]
    return getattr(m, op)(x, ceil_mode=draw(0, 1), **options)


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose", "MaxPool", "AveragePool"])
def test_random_windows(op):
    for seed in range(40):
        m = Net(seed=seed)
        m.check(m.Neg(random_window(m, op)))


def test_padding_on_an_image_of_one_pixel():
    m = Net()
    pooled = m.GlobalAveragePool(m.input("x", 2, 3, 4, 4))
    m.check(m.Conv(pooled, m.weight(4, 3, 3, 3), pads=[1] * 4))


def resized(m, size, **options):
    nothing = m.weight(values=np.zeros(0, np.float32))
    return m.Resize(m.input("x", 1, 2, 4, 6), nothing, nothing, [1, 2, *size], **options)


def test_nearest_upsampling_is_an_index():
    m = Net()
    y = m.Conv(resized(m, (8, 18)), m.weight(3, 2, 1, 1))
    (op,) = m.check(y).workload.ops
    assert str(op.operands[0]) == "x[0, c, p, q]"


def test_bilinear_upsampling_is_a_window_on_each_axis():
    m = Net()
    ops = m.check(resized(m, (8, 12), mode="linear")).workload.ops
    assert [op.points for op in ops if op.reduction] == [2 * 8 * 6 * 3, 2 * 8 * 12 * 3]


TRANSFORMS = [
    "half_pixel",
    "pytorch_half_pixel",
    "half_pixel_symmetric",
    "asymmetric",
    "align_corners",
]
FILTERS = [
    *(
        {"nearest_mode": how}
        for how in ("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")
    ),
    {"mode": "linear"},
    {"mode": "linear", "antialias": 1},
    {"mode": "cubic"},
    {"mode": "cubic", "antialias": 1, "exclude_outside": 1, "cubic_coeff_a": -0.5},
]


@pytest.mark.parametrize("options", FILTERS)
def test_other_resizes(options):
    for size, transform in itertools.product([(8, 3), (7, 11), (1, 5)], TRANSFORMS):
        m = Net()
        m.check(resized(m, size, coordinate_transformation_mode=transform, **options))


@pytest.mark.parametrize("options", FILTERS)
@pytest.mark.parametrize(("old", "new"), [((28, 13), (38, 14)), ((53, 40), (19, 67))])
def test_a_resize_by_an_uneven_ratio_moves_only_its_input_and_output(old, new, options):
    m = Net()
    y = m.Resize(m.input("x", 1, 1, *old), "", "", [1, 1, *new], **options)
    workload = m.check(y).workload
    cost = fc.solve(workload, BYTEWISE, objective="traffic", iterations=3000, threads=1).cost
    assert cost.dram_bytes <= 1.05 * 2 * (math.prod(old) + math.prod(new))


def test_an_image_far_larger_than_the_scratchpad_is_resized_in_one_pass():
    m = Model()
    y = m.Resize(m.input("x", 1, 3, 720, 1280), "", "", [1, 3, 1081, 1921], mode="linear")
    workload = fc.from_onnx(m.done(y)).workload
    cost = fc.solve(workload, BYTEWISE, objective="traffic", iterations=6000, threads=1).cost
    assert 1 <= cost.dram_bytes / (2 * 3 * (720 * 1280 + 1081 * 1921)) < 1.05


def test_the_windows_of_a_long_axis_stay_short():
    m = Net()
    y = m.Resize(m.input("x", 1, 1009), "", "", [1, 1601], mode="linear")
    assert max(op.points for op in m.check(y, tolerance=1e-3).workload.ops) < 12 * 1601


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_a_resize_that_crops_flips_and_reaches_outside(mode):
    m = Net()
    region = m.weight(values=np.float32([0, 0, 0.13, 1.21, 1, 1, 0.81, -0.1]))
    options = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 3.0}
    m.check(m.Resize(m.input("x", 1, 2, 20, 30), region, "", [1, 2, 9, 23], mode=mode, **options))


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize("scale", [0.6, 1.7])
def test_a_resize_of_opset_10(mode, scale):
    m = Net(10)
    m.check(m.Resize(m.input("x", 1, 2, 9, 14), [1, 1, scale, scale], mode=mode))
