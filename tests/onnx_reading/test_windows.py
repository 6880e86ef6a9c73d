"""Pools, convolutions and resizes on random attributes, against what ONNX Runtime runs."""

import math
import random

import numpy as np
import pytest

import fuseplan as fp
from fuseplan._onnx.reader import walk as reader
from fuseplan._onnx.reader.windows import windows
from onnx_reading.onnx_models import Model

onnxruntime = pytest.importorskip("onnxruntime")


def numbers(draw, count, low, high):
    return [draw.randint(low, high) for _ in range(count)]


def window(draw, rank, *, dilates=True):
    attributes = {"kernel_shape": numbers(draw, rank, 1, 4), "strides": numbers(draw, rank, 1, 4)}
    if dilates and draw.random() < 0.5:
        attributes["dilations"] = numbers(draw, rank, 1, 3)
    mode = draw.choice(["NOTSET", "NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"])
    if mode == "NOTSET":
        return attributes | {"pads": [draw.randrange(k) for k in attributes["kernel_shape"] * 2]}
    return attributes | {"auto_pad": mode}


def pool(draw, m, x, rank):
    op, ceil_mode, dilations = draw.choice(
        [("MaxPool", 10, 10), ("AveragePool", 10, 19), ("LpPool", 18, 18)]
    )
    attributes = window(draw, rank, dilates=m.opset >= dilations)
    if "SAME" in attributes.get("auto_pad", ""):
        # The runtime pads these as if they were not dilated, against the standard.
        attributes.pop("dilations", None)
    if m.opset >= ceil_mode:
        attributes["ceil_mode"] = draw.randint(0, 1)
    return getattr(m, op)(x, **attributes)


def convolution(draw, m, x, rank):
    attributes, group = window(draw, rank), draw.randint(1, 2)
    weights = np.ones((4, 2 // group, *attributes.pop("kernel_shape")))
    return m.Conv(x, weights, group=group, **attributes)


def transposed_convolution(draw, m, x, rank):
    attributes, group = window(draw, rank), draw.randint(1, 2)
    weights = np.ones((2, 3, *attributes["kernel_shape"]))
    if draw.random() < 0.6:
        attributes["output_padding"] = [draw.randrange(step) for step in attributes["strides"]]
    if draw.random() < 0.2:
        attributes["output_shape"] = numbers(draw, rank, 4, 16)
    return m.ConvTranspose(x, weights, group=group, **attributes)


def resize(draw, m, x, rank):
    scales = [draw.choice([0.3, 0.5, 0.6, 0.7, 0.9, 1.1, 4 / 3, 1.7, 2, 2.1]) for _ in range(rank)]
    scales, sizes = [float(scale) for scale in scales], numbers(draw, rank, 1, 15)
    if m.opset < 11:
        op = m.Upsample if m.opset < 10 else m.Resize
        return op(x, [1.0, 1.0, *(scales if m.opset == 10 else (1 + s for s in scales))])
    attributes, nothing = {}, "" if m.opset >= 13 else np.zeros(0)
    if m.opset >= 18 and draw.random() < 0.7:
        attributes["axes"] = draw.sample(range(2, 2 + rank), rank)
        policy = draw.choice(["stretch", "not_larger", "not_smaller"])
    else:
        scales, sizes, policy = [1.0, 1.0, *scales], [1, 2, *sizes], "stretch"
    if draw.random() < 0.5:
        if policy != "stretch":
            attributes["keep_aspect_ratio_policy"] = policy
        return m.Resize(x, nothing, nothing, sizes, **attributes)
    if draw.random() < 0.3:
        region = [0.0 if scale == 1 else 0.25 for scale in scales] + [1.0] * len(scales)
        mode = "tf_crop_and_resize"
        return m.Resize(x, region, scales, coordinate_transformation_mode=mode, **attributes)
    return m.Resize(x, nothing, scales, **attributes)


def runs(write, count):
    """Random models that the runtime accepts, each with an input and the runtime's output."""
    draw, options = random.Random(write.__name__), onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    accepted = 0
    for _ in range(count):
        m, rank = Model(draw.choice([9, 10, 11, 13, 17, 18, 19, 22])), draw.randint(1, 3)
        x = np.random.default_rng(0).random((1, 2, *numbers(draw, rank, 2, 11)), np.float32)
        model = m.done(write(draw, m, m.input("x", *x.shape), rank))
        model.ir_version = 10
        try:
            session = onnxruntime.InferenceSession(model.SerializeToString(), options)
            (y,) = session.run(None, {"x": x})
        except Exception:  # Its errors have no common base.
            continue
        accepted += 1
        yield model, x, y
    assert accepted > count // 2


@pytest.mark.parametrize("write", [pool, convolution, transposed_convolution, resize])
def test_shapes_are_those_that_run(write):
    for model, _, y in runs(write, 400):
        assert reader.read(model, {}).nodes[-1].shape == y.shape, model.graph
        if y.size:
            graph = fp.from_onnx(model).graph
            assert sum(graph.tensors[t].size for t in graph.graph_output_tensor_ids) == y.size


def test_a_dilated_pool_with_same_padding_keeps_its_size():
    m = Model()
    y = m.MaxPool(m.input("x", 1, 2, 9), kernel_shape=[3], dilations=[2], auto_pad="SAME_UPPER")
    (window,) = windows(reader.read(m.done(y), {}).nodes[-1])
    assert (window.before, window.size, window.after) == (2, 9, 2)


@pytest.mark.parametrize("write", [convolution, transposed_convolution])
def test_windows_meet_the_elements_that_run(write):
    for model, x, y in runs(write, 150):
        node = reader.read(model, {}).nodes[-1]
        # The weights are all ones, so each axis is a sum over its taps, apart from the others.
        expected = x[0, : 2 // node.attribute("group")].sum(0)
        for axis, w in enumerate(windows(node)):
            length = expected.shape[axis]
            near, far = (w.size, length) if write is convolution else (length, w.size)
            taps = np.zeros((near, far))
            for p, r in np.ndindex(near, w.kernel):
                if 0 <= (at := p * w.stride + r * w.dilation - w.before) < far:
                    taps[p, at] += 1
            taps = taps if write is convolution else taps.T
            expected = np.moveaxis(np.tensordot(taps, expected, (1, axis)), 0, axis)
        assert math.isclose(np.abs(y[0, 0] - expected).sum(), 0, abs_tol=0.1), model.graph
