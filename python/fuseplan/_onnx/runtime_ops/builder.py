"""What a rule reads its node with, and writes standard nodes with."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from fuseplan._core.errors import ProblemError
from fuseplan._onnx.facts import Fact

OPSET = 23

# A tensor's name, "" for an omitted input, or a constant. Plain integers are int64.
Operand = str | int | Sequence[int] | NDArray[Any]
# A rule takes an `Expansion` and the names of its inputs, and returns the names of its outputs.
Rule = Callable[..., str | Sequence[str]]
RULES: dict[str, Rule] = {}

_R = TypeVar("_R", bound=Rule)
_T = TypeVar("_T")


def rule(op_types: str) -> Callable[[_R], _R]:
    def register(function: _R) -> _R:
        RULES.update(dict.fromkeys(op_types.split(), function))
        return function

    return register


class Expansion:
    """One node, and its expansion so far. Calling it adds a node, and names that node's output.

    Any input, output or attribute that the rule leaves out is refused, since ONNX Runtime adds
    options to its ops with each release.
    """

    def __init__(
        self, node: onnx.NodeProto, inputs: Sequence[Fact | None], fresh: Callable[[str], str]
    ) -> None:
        self.type = node.op_type
        self.facts = {name: fact for name, fact in zip(node.input, inputs, strict=False) if fact}
        self._node, self._fresh = node, fresh
        self._unread = {given.name: helper.get_attribute_value(given) for given in node.attribute}
        self._nodes: list[onnx.NodeProto] = []

    def shape(self, name: str, *ranks: int) -> tuple[int, ...]:
        """An input's shape, which must have one of `ranks`, if there are any."""
        shape = self.facts[name].shape
        if ranks and len(shape) not in ranks:
            allowed = " or ".join(map(str, ranks))
            raise ProblemError(f"{name!r} has the shape {list(shape)}; it needs {allowed} axes")
        return shape

    def wants(self, *outputs: int) -> bool:
        return any(name and at in outputs for at, name in enumerate(self._node.output))

    def take(self, attribute: str, default: _T) -> _T:
        value = self._unread.pop(attribute, default)
        if not isinstance(value, type(default)):
            raise ProblemError(f"its attribute {attribute} has the wrong type")
        return value

    def count(self, attribute: str, default: int = 0) -> int:
        if (value := self.take(attribute, default)) < 1:
            raise ProblemError(f"its attribute {attribute} must be given, and be at least 1")
        return value

    def passed(self, attributes: str = "") -> dict[str, Any]:
        """Takes those of the attributes that are given; by default, all that are left."""
        names = attributes.split() or list(self._unread)
        return {name: self._unread.pop(name) for name in names if name in self._unread}

    def __call__(self, op_type: str, *inputs: Operand, **attributes: Any) -> str:
        return self.several(1, op_type, *inputs, **attributes)[0]

    def several(self, count: int, op_type: str, *inputs: Operand, **attributes: Any) -> list[str]:
        names = [x if isinstance(x, str) else self._constant(x) for x in inputs]
        while names and not names[-1]:
            names.pop()
        outputs = [self._fresh(f"{self._node.output[0]}/{op_type}") for _ in range(count)]
        self._nodes.append(helper.make_node(op_type, names, outputs, **attributes))
        return outputs

    def scalar(self, value: float, like: str) -> str:
        """A constant of the same type as the input `like`."""
        return self("Constant", value=helper.make_tensor("", self.facts[like].element, [], [value]))

    def sum(self, x: str, *terms: str) -> str:
        """`x` plus those of the terms that are given."""
        for term in filter(None, terms):
            x = self("Add", x, term)
        return x

    def first(self, x: str, size: int, axis: int) -> str:
        return self("Slice", x, [0], [size], [axis])

    def channels_first(self, x: str, rank: int) -> str:
        return x and self("Transpose", x, perm=[0, rank - 1, *range(1, rank - 1)])

    def channels_last(self, x: str, rank: int) -> str:
        return self("Transpose", x, perm=[0, *range(2, rank), 1])

    def expanded(self) -> list[onnx.NodeProto]:
        made = RULES[self.type](self, *self._arguments())
        # An option at 0 is off.
        if options := [name for name, value in self._unread.items() if value]:
            raise ProblemError(f"its attribute {options[0]} cannot be expressed in standard ops")
        results = dict(enumerate([made] if isinstance(made, str) else made))
        renamed: dict[str, str] = {}
        for at, name in enumerate(self._node.output):
            if name and not results.get(at):
                raise ProblemError(f"its output {name!r} cannot be expressed in standard ops")
            if name:
                taken = results[at] in self.facts or results[at] in renamed
                renamed[self("Identity", results[at]) if taken else results[at]] = name
        # Rules make optional outputs whether or not they are wanted.
        needed, kept = set(renamed), []
        for node in reversed(self._nodes):
            if not needed.isdisjoint(node.output):
                needed.update(node.input)
                for names in node.input, node.output:
                    names[:] = [renamed.get(name, name) for name in names]
                kept.append(node)
        return kept[::-1]

    def _arguments(self) -> list[str]:
        """The inputs, checked against the rule's parameters. One with a default is optional."""
        given = list(self._node.input)
        _, *parameters = inspect.signature(RULES[self.type]).parameters.values()
        for at, parameter in enumerate(parameters):
            if parameter.kind is parameter.VAR_POSITIONAL:
                return given
            if parameter.default is parameter.empty and not any(given[at : at + 1]):
                raise ProblemError(f"it lacks input {at} ({parameter.name})")
        for name in filter(None, given[len(parameters) :]):
            raise ProblemError(f"its input {name!r} cannot be expressed in standard ops")
        return given[: len(parameters)]

    def _constant(self, value: Operand) -> str:
        array = value if isinstance(value, np.ndarray) else np.array(value, np.int64)
        return self("Constant", value=numpy_helper.from_array(array))
