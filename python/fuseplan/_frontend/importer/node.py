"""One ONNX node as a rule sees it, and the table of rules."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import onnx

from fuseplan._base import ProblemError
from fuseplan._frontend.importer import views
from fuseplan._frontend.importer.facts import Facts
from fuseplan._frontend.importer.lowering import Lowering
from fuseplan._frontend.importer.views import Source, Value

# Which list of the report a node goes in, and under which heading.
Treatment = tuple[str, str]


class Node:
    """`node[i]` is the value of input `i`. A rule may replace `treatment` with a truer one."""

    def __init__(
        self, proto: onnx.NodeProto, facts: Facts, values: Mapping[str, Value], treatment: Treatment
    ) -> None:
        self.proto, self.opset, self.treatment = proto, facts.opset, treatment
        self._facts, self._values = facts, values
        self.output_shapes = [facts[name].shape if name in facts else () for name in proto.output]
        self.shape = self.output_shapes[0]

    def __getitem__(self, at: int) -> Value:
        name = self.proto.input[at]
        if not self.has(at):
            raise ProblemError(
                f"its input {name!r} is empty, of shape {list(self._facts[name].shape)}"
            )
        return value_of(name, self._facts, self._values)

    def has(self, at: int) -> bool:
        """Whether input `at` is given, and holds anything."""
        names = self.proto.input
        return at < len(names) and bool(names[at]) and math.prod(self._facts[names[at]].shape) > 0

    def given(self, *positions: int) -> list[Value]:
        """The inputs at `positions`, or all, less those that are left out or empty."""
        return [self[at] for at in positions or range(len(self.proto.input)) if self.has(at)]

    def attribute(self, name: str, default: Any = None) -> Any:
        for attribute in self.proto.attribute:
            if attribute.name == name:
                return onnx.helper.get_attribute_value(attribute)
        return default

    def integers(self, name: str, at: int) -> list[int] | None:
        """What old opsets give as the attribute `name` and newer ones as input `at`."""
        if not self.has(at):
            given = self.attribute(name)
            return None if given is None else list(given)
        return self.constant(at)

    def constant(self, at: int) -> list[Any] | None:
        """The elements of input `at`, if they are known."""
        value = self._facts[self.proto.input[at]].value
        return None if value is None else list(value.ravel().tolist())

    @property
    def keeps_element_type(self) -> bool:
        return self._facts[self.proto.input[0]].element == self._facts[self.proto.output[0]].element

    def axis(self, default: int) -> int:
        axis: int = self.attribute("axis", default)
        return self.axes([axis])[0]

    def axes(self, axes: Sequence[int]) -> list[int]:
        """Axes of the first input, counted from the front."""
        rank = len(self._facts[self.proto.input[0]].shape)
        if not all(-rank <= axis < rank for axis in axes):
            raise ProblemError(f"its input has {rank} axes, so {list(axes)} is out of range")
        return [axis % rank for axis in axes]


def value_of(name: str, facts: Facts, values: Mapping[str, Value]) -> Value:
    if name in values:
        return values[name]
    if not facts[name].constant:
        raise ProblemError(f"{name!r} is an optional output of its node, which cannot be mapped")
    return views.from_source(Source(str(name) or "constant", True), facts[name].shape)


Rule = Callable[[Lowering, Node], Value | Sequence[Value]]

RULES: dict[str, tuple[Rule, Treatment]] = {}


def rule(op_types: str, treatment: Treatment) -> Callable[[Rule], Rule]:
    """Registers a function as the rule for the op types, which are separated by spaces."""

    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(op_types.split(), (function, treatment)))
        return function

    return register
