"""Every tensor's shape, from one pass that alternates shape inference with constant folding.

Exports compute the targets of their Reshapes from Shape, Gather and Concat nodes. Inference needs
those values, and the values need the shapes before them, so neither can finish alone.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from fuseplan._base import ProblemError

# Values are kept only for tensors that might decide a shape.
_MOST_INTEGERS = 1 << 16
_MOST_FLOATS = 64
_INTEGERS = (TensorProto.INT32, TensorProto.INT64, TensorProto.BOOL)
_MOST_AXES = 16

_CONTROL_FLOW = ("If", "Loop", "Scan", "SequenceMap")
_SHAPED_BY_VALUES = ("NonZero", "Unique", "Compress")
_RANDOM = ("RandomNormal", "RandomUniform", "RandomNormalLike", "RandomUniformLike", "Bernoulli")
_STANDARD = ("", "ai.onnx")


@dataclass(frozen=True)
class Fact:
    """A `constant` does not depend on the values of the model's inputs."""

    shape: tuple[int, ...]
    element: int
    constant: bool
    value: NDArray[Any] | None = None


class Facts(dict[str, Fact]):
    """What is known of each tensor, by name."""

    def __init__(
        self, model: onnx.ModelProto, inputs: Mapping[str, tuple[int, ...]], folder: str | None
    ) -> None:
        super().__init__()
        self.opset = max(
            (s.version for s in model.opset_import if s.domain in _STANDARD), default=0
        )
        if not 1 <= self.opset < 2**31:
            raise ProblemError("the model does not import the standard ONNX opset")
        self._folder = folder
        self._missing_data = False
        for info in model.graph.input:
            if info.name in inputs:
                self[info.name] = Fact(inputs[info.name], info.type.tensor_type.elem_type, False)
        for tensor in model.graph.initializer:
            self[tensor.name] = self._stored(tensor)
        for sparse in model.graph.sparse_initializer:
            self[sparse.values.name] = Fact(tuple(sparse.dims), sparse.values.data_type, True)
        for name, fact in self.items():
            _check_shape(name, fact.shape)

    def learn(self, node: onnx.NodeProto) -> None:
        """Adds the facts about a node's outputs."""
        _check_standard(node)
        for name in filter(None, node.input):
            if name not in self:
                raise ProblemError(f"it reads {name!r}, whose shape no earlier node gives")
        inputs = {name: self[name] for name in node.input if name}
        constant = node.op_type not in _RANDOM and all(fact.constant for fact in inputs.values())
        types = self._inferred(node, inputs)
        shapes = [_fixed_shape(types.get(name)) for name in node.output]
        if node.op_type == "CastLike" and all(node.input) and len(set(node.input)) == 2:
            # Only the type of its second input matters.
            constant, like = self[node.input[0]].constant, self[node.input[1]]
            with contextlib.suppress(KeyError):
                sample = np.zeros((), helper.tensor_dtype_to_np_dtype(like.element))
                inputs[node.input[1]] = Fact((), like.element, True, sample)
        values = self._folded(node, inputs, shapes)
        for at, (name, shape) in enumerate(zip(node.output, shapes, strict=True)):
            if name in self:
                raise ProblemError(f"it makes {name!r}, which already exists")
            if name and at < len(values):
                element = helper.np_dtype_to_tensor_dtype(values[at].dtype)
                self[name] = Fact(values[at].shape, element, True, values[at])
            elif name and shape is not None:
                self[name] = Fact(shape, types[name].tensor_type.elem_type, constant)
            elif at == 0:
                hint = "; some of the model's external data is missing" * self._missing_data
                raise ProblemError(f"its output's shape depends on values that are unknown{hint}")
            if name in self:
                _check_shape(name, self[name].shape)

    def _stored(self, tensor: TensorProto) -> Fact:
        shape, value = tuple(tensor.dims), None
        if math.prod(shape) <= (_MOST_INTEGERS if tensor.data_type in _INTEGERS else _MOST_FLOATS):
            try:
                if self._folder is not None or tensor.data_location != TensorProto.EXTERNAL:
                    value = numpy_helper.to_array(tensor, self._folder or "")
            except (OSError, KeyError, TypeError, ValueError, onnx.checker.ValidationError):
                # It is an error only if a shape turns out to depend on this value.
                pass
            self._missing_data |= value is None
        return Fact(shape, tensor.data_type, True, value)

    def _inferred(
        self, node: onnx.NodeProto, inputs: Mapping[str, Fact]
    ) -> dict[str, onnx.TypeProto]:
        if not onnx.defs.has(node.op_type, self.opset):
            raise ProblemError(f"opset {self.opset} has no such op, in onnx {onnx.__version__}")
        schema = onnx.defs.get_schema(node.op_type, self.opset)
        types = {
            name: helper.make_tensor_type_proto(fact.element, fact.shape)
            for name, fact in inputs.items()
        }
        if node.op_type == "GroupNormalization" and node.input and node.input[0]:
            # Its schema has no inference of its own.
            return {node.output[0]: types[node.input[0]]}
        values = {
            name: numpy_helper.from_array(fact.value)
            for name, fact in inputs.items()
            if fact.value is not None
        }
        opsets = [helper.make_opsetid("", self.opset)]
        try:
            return onnx.shape_inference.infer_node_outputs(
                schema, node, types | {"": onnx.TypeProto()}, values, opset_imports=opsets
            )
        except Exception as error:  # The C++ side raises many types for a malformed node.
            shapes = ", ".join(str(list(self[name].shape)) for name in node.input if name)
            cause = str(error).strip().partition("\n")[0]
            raise ProblemError(f"it cannot take inputs of shapes {shapes}: {cause}") from None

    def _folded(
        self,
        node: onnx.NodeProto,
        inputs: Mapping[str, Fact],
        shapes: Sequence[tuple[int, ...] | None],
    ) -> list[NDArray[Any]]:
        """The outputs' values, if they are small and can be known; otherwise none."""
        given = {attribute.name: attribute for attribute in node.attribute}
        if node.op_type == "Shape":
            start, end = (given[key].i if key in given else None for key in ("start", "end"))
            return [np.array(self[node.input[0]].shape[start:end], np.int64)]
        if node.op_type == "Size":
            return [np.array(math.prod(self[node.input[0]].shape), np.int64)]
        if node.op_type == "Constant" and "value" in given:
            value = self._stored(given["value"].t).value
            return [] if value is None else [value]
        values = {name: fact.value for name, fact in inputs.items()}
        if node.op_type in _RANDOM or any(value is None for value in values.values()):
            return []
        small = all(shape is not None and math.prod(shape) <= _MOST_INTEGERS for shape in shapes)
        if not small and node.op_type not in _SHAPED_BY_VALUES:
            return []
        # Given a bare node, the evaluator would assume the newest opset.
        reads, writes = (
            [onnx.ValueInfoProto(name=name) for name in names] for names in (values, node.output)
        )
        alone = helper.make_graph([node], "alone", reads, writes)
        try:
            with np.errstate(all="ignore"):
                made = ReferenceEvaluator(alone, opsets={"": self.opset}).run(None, values)
        except Exception:  # As with missing data, only a shape that needs the value makes it fatal.
            return []
        return [np.asarray(value) for value in made]


def _check_standard(node: onnx.NodeProto) -> None:
    if node.domain not in _STANDARD:
        raise ProblemError(
            f"ops of the domain {node.domain!r} cannot be mapped; "
            "export the model without a runtime's own fusions"
        )
    if node.op_type in _CONTROL_FLOW:
        raise ProblemError("control flow cannot be mapped; export one branch, with loops unrolled")
    if not isinstance(node.op_type, str) or not node.output:
        raise ProblemError("it is malformed")


def _check_shape(name: str, shape: tuple[int, ...]) -> None:
    if len(shape) > _MOST_AXES or min(shape, default=0) < 0 or math.prod(shape) >= 2**62:
        raise ProblemError(
            f"{name!r} has the shape {list(shape[:20])}; sizes cannot be negative, and the limits "
            f"are {_MOST_AXES} axes and 2^62 elements"
        )


def _fixed_shape(kind: onnx.TypeProto | None) -> tuple[int, ...] | None:
    if kind is None or not kind.tensor_type.HasField("shape"):
        return None
    dims = kind.tensor_type.shape.dim
    known = all(dim.HasField("dim_value") for dim in dims)
    return tuple(dim.dim_value for dim in dims) if known else None
