"""One node of a model, with its attributes and the facts about its tensors at hand."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import onnx
from onnx import AttributeProto, NodeProto

from fuseplan._core.errors import ProblemError
from fuseplan._onnx.facts import Fact, Shape

STANDARD = ("", "ai.onnx")

# What code that trusts a node raises for a malformed one, which shape inference often lets by.
MALFORMED = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


@dataclass(eq=False)
class Node:
    """An input or output that is left out has the name "".

    `proto` is the node as it was written, so its tensors' names may be those of a function's body.
    `parent` is the call, `If` or expanded op that holds it. A node is the model's `own` unless it
    is part of an expansion. `number` counts the model's own nodes, and is shared by their parts.
    """

    op_type: str
    opset: int
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, AttributeProto] = field(repr=False)
    facts: Mapping[str, Fact] = field(repr=False)
    proto: NodeProto = field(repr=False)
    parent: Node | None = field(repr=False)
    own: bool
    number: int = 0

    @property
    def origin(self) -> Node:
        """The model's own node that this one is, or is part of."""
        return self if self.own or not self.parent else self.parent.origin

    @property
    def name(self) -> str:
        if self.origin is not self:
            return f"{self.origin.name}.{self.op_type}"
        if not self.proto.name:
            return f"{self.op_type}_{self.number}"
        return f"{self.proto.name}__{self.number}" if self.parent else str(self.proto.name)

    @property
    def output_shapes(self) -> list[Shape]:
        return [self.facts[name].shape if name in self.facts else () for name in self.outputs]

    @property
    def shape(self) -> Shape:
        """Of the first output."""
        return self.facts[self.outputs[0]].shape

    @property
    def is_constant(self) -> bool:
        return all(self.facts[name].constant for name in self.outputs if name in self.facts)

    def fact(self, at: int) -> Fact:
        return self.facts[self.inputs[at]]

    def has(self, at: int) -> bool:
        """Whether input `at` is given, and holds anything."""
        return at < len(self.inputs) and bool(self.inputs[at]) and self.fact(at).size > 0

    def constant(self, at: int) -> list[Any] | None:
        """The elements of input `at`, if they are known."""
        value = self.fact(at).value
        return None if value is None else list(value.ravel().tolist())

    def attribute(self, name: str, default: Any = None) -> Any:
        """A number, a `str`, a list, or a protobuf message."""
        if name not in self.attributes:
            return default
        value = onnx.helper.get_attribute_value(self.attributes[name])
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    def integers(self, name: str, at: int) -> list[int] | None:
        """What old opsets give as the attribute `name` and newer ones as input `at`."""
        return self.constant(at) if self.has(at) else self.attribute(name)

    def axis(self, default: int) -> int:
        return self.axes([self.attribute("axis", default)])[0]

    def axes(self, axes: Sequence[int]) -> list[int]:
        """Axes of the first input, counted from the front."""
        rank = len(self.fact(0).shape)
        if not all(-rank <= axis < rank for axis in axes):
            raise ProblemError(f"its input has {rank} axes, so {list(axes)} is out of range")
        return [axis % rank for axis in axes]

    def standalone(self) -> NodeProto:
        """The node with its tensors' real names, and the attributes that its caller gave."""
        proto = NodeProto(op_type=self.op_type, input=self.inputs, output=self.outputs)
        proto.domain = "" if self.proto.domain in STANDARD else self.proto.domain
        for name, attribute in self.attributes.items():
            proto.attribute.append(attribute)
            proto.attribute[-1].name = name
        return proto

    def blamed(self, error: Exception) -> ProblemError:
        """`error`, with this node's place in the model in front."""
        outermost = origin = self.origin
        while outermost.parent:
            outermost = outermost.parent
        place = origin._label()
        if outermost is not origin:
            place += f" in {outermost._label()}"
        if origin is not self:
            place += f", at its {self.op_type}"
        if isinstance(error, ProblemError):
            return ProblemError(f"{place}: {error}")
        return ProblemError(f"{place}: its inputs and attributes do not fit together ({error})")

    @contextlib.contextmanager
    def blame(self) -> Iterator[None]:
        try:
            yield
        except MALFORMED as error:
            raise self.blamed(error) from error

    def _label(self) -> str:
        unnamed = f"number {self.number}, which makes {list(self.proto.output)}"
        return f"node {repr(self.proto.name) if self.proto.name else unnamed} ({self.op_type})"
