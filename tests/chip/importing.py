"""Small ONNX models with weights, and the check that an import computes what they do."""

import dataclasses

import numpy as np
from onnx import TensorProto, helper, numpy_helper

import fuseplan as fp
import fuseplan.chip as fc
from chip.mappings import op_by_op
from onnx_reading.onnx_models import CURRENT, Model
from onnx_reading.runtime_cases import run as run_in_runtime

BYTEWISE = dataclasses.replace(fc.Chip.load("edge"), dram_burst_bytes=1)
"""For tests that count the elements that move."""


class Net(Model):
    """Its weights have values, and `feeds` has some for its inputs."""

    def __init__(self, opset=CURRENT, seed=0):
        super().__init__(opset)
        self.random, self.feeds = np.random.default_rng(seed), {}

    def floats(self, *shape):
        return self.random.normal(size=shape).astype(np.float32)

    def input(self, name, *shape, values=None):
        array = self.feeds[name] = self.floats(*shape) if values is None else np.asarray(values)
        return super().input(name, *array.shape, kind=helper.np_dtype_to_tensor_dtype(array.dtype))

    def weight(self, *shape, name=None, values=None):
        array = self.floats(*shape) / 3 if values is None else np.asarray(values)
        self.weights.append(numpy_helper.from_array(array, name or f"w{len(self.weights)}"))
        return self.weights[-1].name

    def done(self, *outputs):
        model = super().done(*outputs)
        model.ir_version = 10
        return model

    def cut(self, x, axis, start, end, step=1):
        return self.Slice(x, [start], [end], [axis], [step])

    def check(self, *outputs, expected=None, tolerance=1e-4, **options):
        """The import, which must give ONNX Runtime's values, or the `expected` ones."""
        model = self.done(*outputs)
        imported = fc.from_onnx(model, **options)
        workload = imported.workload
        assert not imported.approximated
        assert workload.macs == fp.from_onnx(model).matmul_macs
        assert fc.Workload.load(workload.to_json()) == workload
        found = fc.run(op_by_op(workload), self.feeds, model)
        assert list(found) == list(outputs)
        expected = run_in_runtime(model, self.feeds) if expected is None else expected
        for ours, theirs in zip(found.values(), expected, strict=True):
            assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
            np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)
        return imported


def rotary(m, x, cos, sin, features):
    half = features // 2
    turned = m.Concat(m.Neg(m.cut(x, -1, half, features)), m.cut(x, -1, 0, half), axis=-1)
    return m.Add(m.Mul(x, cos), m.Mul(turned, sin))


def rms_norm(m, x, features):
    root = m.Sqrt(m.Add(m.ReduceMean(m.Pow(x, 2.0), [-1]), 1e-5))
    return m.Mul(m.weight(features), m.Mul(x, m.Reciprocal(root)))


def decoder(batch=2, tokens=3, past=5, layers=2, groups=2, members=3, features=4):
    """A Llama as PyTorch exports it. Returns the net and its outputs."""
    m, width, total = Net(), groups * members * features, past + tokens
    m.scope = "/model/embed/"
    x = m.Gather(
        m.weight(50, width), m.input("ids", values=m.random.integers(0, 50, (batch, tokens)))
    )
    m.scope = "/model/angles/"
    places = m.input("places", values=np.tile(np.arange(past, total), (batch, 1)))
    places = m.Cast(m.Unsqueeze(places, [2]), to=TensorProto.FLOAT)
    angles = m.Mul(places, m.weight(features // 2))
    cos, sin = (m.Unsqueeze(f(m.Concat(angles, angles, axis=-1)), [1]) for f in (m.Cos, m.Sin))
    mask, caches = m.input("mask", batch, 1, tokens, total), []

    def linear(module, x, inputs, outputs):
        m.scope = f"/model/layers.{layer}/{module}/"
        y = m.MatMul(x, m.weight(inputs, outputs))
        m.scope = f"/model/layers.{layer}/{module.partition('/')[0]}/"
        return y

    def heads(module, x, count):
        y = linear(f"attn/{module}", x, width, count * features)
        return m.Transpose(m.Reshape(y, [batch, tokens, count, features]), perm=[0, 2, 1, 3])

    def cached(name, new):
        old = m.input(f"{name}{layer}", batch, groups, past, features)
        caches.append(m.Concat(old, new, axis=2))
        copies = m.Expand(m.Unsqueeze(caches[-1], [2]), [batch, groups, members, total, features])
        return m.Reshape(copies, [batch, groups * members, total, features])

    for layer in range(layers):
        m.scope = f"/model/layers.{layer}/norm/"
        normed = rms_norm(m, x, width)
        query = rotary(m, heads("q_proj", normed, groups * members), cos, sin, features)
        key = cached("key", rotary(m, heads("k_proj", normed, groups), cos, sin, features))
        value = cached("value", heads("v_proj", normed, groups))
        scores = m.MatMul(m.Mul(query, 0.7), m.Mul(m.Transpose(key, perm=[0, 1, 3, 2]), 0.7))
        weights = m.Softmax(m.Add(scores, mask))
        mixed = m.MatMul(m.Where(m.IsNaN(weights), 0.0, weights), value)
        mixed = m.Reshape(m.Transpose(mixed, perm=[0, 2, 1, 3]), [batch, tokens, width])
        x = m.Add(x, linear("attn/o_proj", mixed, width, width))
        gate, up = (linear(f"mlp/{name}", x, width, 32) for name in ("gate_proj", "up_proj"))
        hidden = m.Mul(m.Mul(gate, m.Sigmoid(gate)), up)
        x = m.Add(x, m.Div(linear("mlp/down_proj", hidden, 32, width), 20.0))
    return m, [x, *caches]


def einsums(imported):
    return str(imported.workload).replace("'", "").splitlines()


def operations(imported):
    return [op.operations for op in imported.workload.ops]
