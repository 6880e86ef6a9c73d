"""Holds the expansion of one of ONNX Runtime's ops to what ONNX Runtime computes."""

import collections
import copy
import itertools
import os

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import fuseplan as fp
import fuseplan.chip as fc
from chip.mappings import op_by_op
from fuseplan._onnx.facts import Fact
from fuseplan._onnx.runtime_ops import OPSET, expansion

onnxruntime.set_default_logger_severity(3)
_generators = collections.defaultdict(lambda: np.random.default_rng(0))


def _random():
    """One for each test, so that its numbers do not depend on the tests before it."""
    return _generators[os.environ.get("PYTEST_CURRENT_TEST")]


def floats(*shape, dtype=np.float32):
    return np.asarray(_random().normal(size=shape), dtype)


def scales(*shape):
    return np.asarray(_random().uniform(0.01, 0.03, shape), np.float32)


def codes(*shape, dtype=np.uint8, below=None):
    """Integers over the type's whole range, or from 0 to `below`."""
    low, high = (0, below) if below else (np.iinfo(dtype).min, np.iinfo(dtype).max + 1)
    return np.asarray(_random().integers(low, high, shape), dtype)


def int32(values):
    return np.array(values, np.int32)


def stored(array):
    """Marks an input as a weight."""
    return None if array is None else numpy_helper.from_array(np.asarray(array))


def run(model, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    # Without it, products of bytes saturate on some processors.
    options.add_session_config_entry("session.x64quantprecision", "1")
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


class Case:
    """One node. An input is an array, a `stored` one or None; `outputs` has a 0 for each gap."""

    def __init__(self, op_type, *inputs, outputs=(1,), domain="com.microsoft", **attributes):
        names = ["" if x is None else f"x{at}" for at, x in enumerate(inputs)]
        made = [f"y{at}" * wanted for at, wanted in enumerate(outputs)]
        self.node = helper.make_node(op_type, names, made, "it", domain=domain, **attributes)
        self.feeds, self.weights, self.facts = {}, [], []
        for name, x in zip(names, inputs, strict=True):
            if x is None:
                self.facts.append(None)
            elif isinstance(x, onnx.TensorProto):
                self.weights.append(copy.copy(x))
                self.weights[-1].name = name
                value = numpy_helper.to_array(x) if x.data_type == x.INT32 else None
                self.facts.append(Fact(tuple(x.dims), x.data_type, True, value))
            else:
                self.feeds[name] = x
                self.facts.append(Fact(x.shape, helper.np_dtype_to_tensor_dtype(x.dtype), False))

    def nodes(self):
        numbers = itertools.count()
        return expansion(self.node, self.facts, lambda hint: f"{hint}{next(numbers)}")

    def model(self, nodes=None):
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in self.feeds.items()
        ]
        outputs = [onnx.ValueInfoProto(name=name) for name in self.node.output if name]
        if self.node.op_type == "MultiHeadAttention":
            # ONNX Runtime cannot infer the type of its scores.
            outputs[-1].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
        graph = helper.make_graph(nodes or [self.node], "case", inputs, outputs, self.weights)
        opsets = [("", OPSET)] if nodes else [("", 17), ("com.microsoft", 1)]
        imports = [helper.make_opsetid(*opset) for opset in opsets]
        return helper.make_model(graph, opset_imports=imports, ir_version=10)

    def run(self):
        return run(self.model(), self.feeds)

    def check(self, macs=0, expected=None, tolerance=1e-4):
        """`expected` stands in for an op that ONNX Runtime has only for GPUs."""
        expected = self.run() if expected is None else expected
        found = run(self.model(self.nodes()), self.feeds)
        workload = fc.from_onnx(self.model()).workload
        on_chip = fc.run(op_by_op(workload), self.feeds, self.model()).values()
        for ours, theirs in zip([*found, *on_chip], [*expected] * 2, strict=True):
            assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
            if ours.itemsize == 1:
                # A value halfway between two codes may round either way.
                assert len(np.unique(theirs)) > 2
                np.testing.assert_allclose(ours.astype(int), theirs.astype(int), atol=1)
                assert np.mean(ours != theirs) < 0.1
            else:
                np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)
        assert fp.from_onnx(self.model()).matmul_macs == workload.macs == macs
