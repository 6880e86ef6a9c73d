"""The facts about a node's outputs, from those about its inputs."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from fuseplan._core.errors import ProblemError
from fuseplan._onnx.facts import Fact, Shape
from fuseplan._onnx.reader import windows
from fuseplan._onnx.reader.model import stored_value
from fuseplan._onnx.reader.node import Node

# Values are kept only for tensors that might decide a shape.
_MOST_INTEGERS = 1 << 16
_MOST_FLOATS = 64
_INTEGERS = (TensorProto.INT32, TensorProto.INT64, TensorProto.BOOL)
# Other types decide no shapes, and old releases of onnx cannot write them all.
_PLAIN_NUMBERS = set(range(TensorProto.FLOAT, TensorProto.UINT64 + 1)) - {TensorProto.STRING}
# Once a model has computed this many elements, only the smallest values are still computed.
_MOST_FOLDED = 1 << 25

SHAPED_BY_VALUES = ("NonZero", "Unique", "Compress")
_RANDOM = (
    *("RandomNormal", "RandomUniform", "RandomNormalLike", "RandomUniformLike"),
    *("Bernoulli", "Multinomial"),
)
# These can be slow on small tensors, and decide no shapes.
_NOT_FOLDED = {*_RANDOM, *windows.POOLS, *windows.CONVOLUTIONS, "Attention", "Einsum"}

# Inputs that are scalars by their schemas. Exporters write vectors of one, and runtimes take them.
_SCALARS = {
    **dict.fromkeys(["BlackmanWindow", "HammingWindow", "HannWindow", "Range"], (0, 1, 2)),
    **dict.fromkeys(["Clip", "CumProd", "CumSum", "DFT", "Dropout", "Trilu"], (1, 2)),
    "MelWeightMatrix": (0, 1, 2, 3, 4),
    "STFT": (1, 3),
}


class Inference:
    """Layers repeat, so equal facts are made one object, and equal nodes are worked out once."""

    def __init__(self, folder: str | None) -> None:
        self.missing_data = False
        self._folder = folder
        self._facts: dict[object, Fact] = {}
        self._results: dict[object, list[Fact | None]] = {}
        self._folded = 0

    def fact(
        self, shape: Shape, element: int, constant: bool, value: NDArray[Any] | None = None
    ) -> Fact:
        key = (shape, element, constant, None if value is None else value.tobytes())
        return self._facts.get(key) or self._facts.setdefault(key, Fact(*key[:3], value))

    def stored(self, tensor: TensorProto) -> Fact:
        shape, value = tuple(tensor.dims), None
        if math.prod(shape) <= (_MOST_INTEGERS if tensor.data_type in _INTEGERS else _MOST_FLOATS):
            try:
                value = stored_value(tensor, self._folder)
            except ProblemError:
                # It is an error only if a shape turns out to depend on this value.
                self.missing_data = True
        return self.fact(shape, tensor.data_type, True, value)

    def results(self, node: Node) -> list[Fact | None]:
        """A fact for each output, or None where it is no tensor of a known shape."""
        if node.op_type == "Constant" and "value" in node.attributes:
            return [self.stored(node.attributes["value"].t)]
        key = (
            node.op_type,
            node.opset,
            tuple(map(node.facts.get, node.inputs)),
            tuple(map(bool, node.outputs)),
            *((name, each.SerializeToString()) for name, each in node.attributes.items()),
        )
        if key not in self._results:
            self._results[key] = self._worked_out(_normalized(node))
        return self._results[key]

    def _worked_out(self, node: Node) -> list[Fact | None]:
        kinds = _inferred(node)
        read = {name: node.facts[name] for name in node.inputs if name}
        constant = node.op_type not in _RANDOM and all(fact.constant for fact in read.values())
        shapes = [shape for name, (shape, _) in zip(node.outputs, kinds, strict=True) if name]
        most = _MOST_INTEGERS if self._folded < _MOST_FOLDED else _MOST_FLOATS
        small = all(shape is not None and math.prod(shape) <= most for shape in shapes)
        values = {}
        if node.op_type == "Shape":
            start, end = node.attribute("start"), node.attribute("end")
            values[node.outputs[0]] = np.array(node.fact(0).shape[start:end], np.int64)
        elif node.op_type == "Size":
            values[node.outputs[0]] = np.array(node.fact(0).size, np.int64)
        elif (small or node.op_type in SHAPED_BY_VALUES) and node.op_type not in _NOT_FOLDED:
            known = {name: fact.value for name, fact in read.items() if fact.value is not None}
            # As with missing data, only a shape that needs the value makes a failure fatal.
            with contextlib.suppress(Exception):
                values = evaluated(node, known) if len(known) == len(read) else {}
        facts: list[Fact | None] = []
        for name, (shape, element) in zip(node.outputs, kinds, strict=True):
            if name in values and shape in (None, values[name].shape):
                self._folded += values[name].size
                element = element or helper.np_dtype_to_tensor_dtype(values[name].dtype)
                facts.append(self.fact(values[name].shape, element, True, values[name]))
            else:
                facts.append(None if shape is None else self.fact(shape, element, constant))
        return facts


def schema_of(node: Node) -> onnx.defs.OpSchema:
    return onnx.defs.get_schema(node.op_type, node.opset)


def evaluated(node: Node, values: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    """The outputs' values by name, from the inputs'."""
    from onnx.reference import ReferenceEvaluator

    # Given a bare node, the evaluator would assume the newest opset.
    wanted = list(filter(None, node.outputs))
    reads, writes = ([onnx.ValueInfoProto(name=n) for n in names] for names in (values, wanted))
    alone = helper.make_graph([node.standalone()], "alone", reads, writes)
    # It has these two only as of opset 19, which added to them and changed nothing.
    opset = max(node.opset, 19 * (node.op_type in ("QuantizeLinear", "DequantizeLinear")))
    with np.errstate(all="ignore"):
        made = ReferenceEvaluator(alone, opsets={"": opset}).run(None, dict(values))
    return dict(zip(wanted, map(np.asarray, made), strict=True))


def _normalized(node: Node) -> Node:
    """The node with inputs of its own, in the forms that ONNX's inference expects."""
    facts = {}
    for at, name in enumerate(node.inputs):
        if not name:
            continue
        fact, value = node.facts[name], node.facts[name].value
        if at in _SCALARS.get(node.op_type, ()) and fact.size == 1:
            fact = replace(fact, shape=(), value=None if value is None else value.reshape(()))
        elif (node.op_type, at) == ("Pad", 3) and value is not None:
            fact = replace(fact, element=TensorProto.INT64, value=value.astype(np.int64))
        elif (node.op_type, at) == ("CastLike", 1):
            # Only its type matters.
            sample = np.zeros((), helper.tensor_dtype_to_np_dtype(fact.element))
            fact = Fact((), fact.element, True, sample)
        elif (node.op_type, at) == ("LayerNormalization", 0):
            # ONNX Runtime folds a Cast into this op, whose result then has the scale's type.
            fact = replace(fact, element=node.fact(1).element)
        elif node.op_type == "EyeLike":
            fact = replace(fact, constant=True)
        facts[f"input {at}"] = fact
    inputs = tuple(name and f"input {at}" for at, name in enumerate(node.inputs))
    outputs = tuple(name and f"output {at}" for at, name in enumerate(node.outputs))
    return replace(node, inputs=inputs, outputs=outputs, facts=facts)


def _inferred(node: Node) -> list[tuple[Shape | None, int]]:
    """The shape, if it is known, and the element type of each output."""
    op, count = node.op_type, len(node.outputs)
    if op in windows.CONVOLUTIONS or op in windows.POOLS:
        element = node.fact(7 if op == "QLinearConv" else 0).element
        shape = windows.windowed_shape(node)
        first = (shape, TensorProto.INT32 if op == "ConvInteger" else element)
        return [first, *[(shape, TensorProto.INT64)] * (count - 1)]
    if op in ("Resize", "Upsample"):
        return [(windows.resized_shape(node), node.fact(0).element)]
    # In some opsets, the ops named below have no inference, or none for their later outputs.
    if op in ("GroupNormalization", "MeanVarianceNormalization"):
        return [(node.fact(0).shape, node.fact(0).element)]
    if op in ("GreaterOrEqual", "LessOrEqual"):
        return _from_schema(replace(node, op_type="Less"))
    kinds = _from_schema(node)
    if op == "Reshape" and (target := kinds[0][0]) is not None:
        if math.prod(target) != node.fact(0).size:
            raise ProblemError(f"it cannot turn {list(node.fact(0).shape)} into {list(target)}")
    elif op == "Dropout" and count == 2:
        kinds[1] = (kinds[0][0], TensorProto.BOOL if node.opset >= 10 else kinds[0][1])
    elif op == "BatchNormalization":
        kinds[1:] = [(node.fact(3).shape, node.fact(3).element)] * (count - 1)
    return kinds


def _from_schema(node: Node) -> list[tuple[Shape | None, int]]:
    schema, facts = schema_of(node), node.facts.items()
    if not schema.has_type_and_shape_inference_function and node.opset < 7:
        raise ProblemError(f"opset {node.opset} gives it no shape; convert the model to 7 or later")
    types = {name: helper.make_tensor_type_proto(fact.element, fact.shape) for name, fact in facts}
    opsets = [helper.make_opsetid("", node.opset)]
    known = ((n, f.value) for n, f in facts if f.value is not None and f.element in _PLAIN_NUMBERS)
    try:
        values = {name: numpy_helper.from_array(value) for name, value in known}
        made = onnx.shape_inference.infer_node_outputs(
            schema, node.standalone(), types, values, opset_imports=opsets
        )
    except Exception as error:  # The C++ side raises many types for a malformed node.
        shapes = ", ".join(str(list(fact.shape)) for _, fact in facts)
        cause = str(error).strip().partition("\n")[0]
        raise ProblemError(f"it cannot take inputs of shapes {shapes}: {cause}") from None
    tensors = [made.get(name, onnx.TypeProto()).tensor_type for name in node.outputs]
    return [(_fixed_shape(tensor), tensor.elem_type) for tensor in tensors]


def _fixed_shape(tensor: onnx.TypeProto.Tensor) -> Shape | None:
    dims = tensor.shape.dim
    known = tensor.HasField("shape") and all(dim.HasField("dim_value") for dim in dims)
    return tuple(dim.dim_value for dim in dims) if known else None
