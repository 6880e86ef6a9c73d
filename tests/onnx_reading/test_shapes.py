"""Shapes where ONNX's inference has none, or is stricter than runtimes; and ONNX's own cases."""

import re

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper

import fuseplan as fp
from fuseplan._onnx.reader import walk as reader
from fuseplan._onnx.rules import RULES
from onnx_reading import onnx_models
from onnx_reading.onnx_models import Model
from onnx_reading.standard_cases import standard_cases


def int32(m, values):
    return m.Constant(value=numpy_helper.from_array(np.array(values, np.int32)))


def half(m, x):
    return m.Cast(x, to=TensorProto.FLOAT16)


SHAPE = (1, 2, 4, 6)
CASES = {
    "GreaterOrEqual": (14, lambda m, x: m.GreaterOrEqual(x, m.weight(5, 1, 1, 1)), (5, 2, 4, 6)),
    "LessOrEqual": (12, lambda m, x: m.Where(m.LessOrEqual(0.0, x), x, 1.0), SHAPE),
    "MeanVarianceNormalization": (13, lambda m, x: m.MeanVarianceNormalization(x), SHAPE),
    "GroupNormalization": (
        18,
        lambda m, x: m.GroupNormalization(x, m.weight(2), m.weight(2), num_groups=2),
        SHAPE,
    ),
    "norm with a cast": (11, lambda m, x: m.LayerNormalization(half(m, x), m.weight(6)), SHAPE),
    "range": (13, lambda m, x: m.Add(x, m.Range([1.0], [13.0], [2.0])), SHAPE),
    "dropout": (13, lambda m, x: m.Dropout(x, [0.5]), SHAPE),
    "clip": (13, lambda m, x: m.Clip(m.ReduceMax(x, keepdims=0), [0.0], [6.0]), ()),
    "triangle": (14, lambda m, x: m.Trilu(x, [1]), SHAPE),
    "running sum": (14, lambda m, x: m.CumSum(x, [1]), SHAPE),
    "one hot": (11, lambda m, x: m.OneHot(m.ArgMax(x), [3], [0.0, 1.0]), (1, 2, 4, 6, 3)),
    "scalar axes": (13, lambda m, x: m.Unsqueeze(m.Squeeze(x, 0), -1), (2, 4, 6, 1)),
    "pad": (18, lambda m, x: m.Pad(x, [1, 2], [0.0], int32(m, [-1])), (1, 2, 4, 9)),
    "pad with no value": (18, lambda m, x: m.Pad(x, [1, 2], "", int32(m, [2])), (1, 2, 7, 6)),
    "slice with no axes": (13, lambda m, x: m.Slice(x, [0, 0], [1, 2], "", [1, 2]), (1, 1, 4, 6)),
    "resize": (13, lambda m, x: m.Resize(x, "", "", [1, 2, 5, 9]), (1, 2, 5, 9)),
    "identity": (13, lambda m, x: m.Mul(x, m.EyeLike(m.ReduceSum(x, [0, 1], keepdims=0))), SHAPE),
}


@pytest.mark.parametrize("case", CASES)
def test_shapes(case):
    opset, write, expected = CASES[case]
    m = Model(opset)
    model = m.done(write(m, m.input("x", *SHAPE)))
    assert reader.read(model, {}).nodes[-1].shape == expected
    graph = fp.from_onnx(model).graph
    assert [graph.tensors[t].size for t in graph.graph_output_tensor_ids] == [np.prod(expected)]


def test_every_op_with_a_rule_and_no_inference_is_among_those_cases():
    schemas = {
        onnx.defs.get_schema(op, opset)
        for op in RULES
        for opset in range(7, onnx.defs.onnx_opset_version() + 1)
        if onnx.defs.has(op, opset)
    }
    lacking = {s.name for s in schemas if not s.has_type_and_shape_inference_function}
    assert "GreaterOrEqual" in lacking <= set(CASES)


def test_equal_nodes_are_worked_out_once(monkeypatch):
    def inferences(layers):
        m = Model()
        x, calls = m.input("x", 2, 8), []
        for _ in range(layers):
            x = m.Reshape(m.linear(x, 8, 8), m.Concat(m.size(x, 0), [-1], axis=0))
        with monkeypatch.context() as patch:
            patch.setattr(onnx.shape_inference, "infer_node_outputs", spy(calls))
            reader.read(m.done(x), {})
        return len(calls)

    def spy(calls, infer=onnx.shape_inference.infer_node_outputs):
        return lambda *args, **options: calls.append(args) or infer(*args, **options)

    assert 0 < inferences(1) == inferences(30)


def test_reading_leaves_a_loaded_model_alone():
    model = onnx_models.decoder()
    reader.read(model, {"batch": 1, "tokens": 4})
    assert model == onnx_models.decoder()


def is_true_cause(message, model):
    blamed = re.match(r"node .*?\((\w+)\)(?: in .*?\))?(?:, at its (\w+))?: (.*)", message)
    if not blamed:
        if "nothing to map" in message:
            facts = (network := reader.read(model, {})).facts
            return all(facts[name].constant or not facts[name].size for name in network.outputs)
        return not all(info.type.HasField("tensor_type") for info in model.graph.input)
    op, cause = blamed[2] or blamed[1], blamed[3]
    return any(
        [
            "not supported" in cause and op not in RULES,
            "control flow" in cause and op in ("If", "Loop", "Scan", "SequenceMap"),
            "depends on values" in cause
            and op in ("Compress", "ConstantOfShape", "NonZero", "Range", "Unique"),
            "diagonal" in cause and op == "Einsum",
            re.search(r"is empty, of shape .*\b0\b", cause),
        ]
    )


@pytest.mark.slow
def test_each_of_onnx_s_own_cases_has_its_shapes_or_is_refused_for_a_true_cause():
    imported = 0
    for model, dims, _, outputs in standard_cases():
        try:
            fp.from_onnx(model, dims)
        except fp.ProblemError as error:
            refusal = str(error)
        else:
            network, refusal, imported = reader.read(model, dims), None, imported + 1
            shapes = [tuple(y.dims) if isinstance(y, TensorProto) else y.shape for y in outputs]
            assert [network.facts[name].shape for name in network.outputs] == shapes
        assert refusal is None or is_true_cause(refusal, model), model.graph.name
    assert imported > 700
