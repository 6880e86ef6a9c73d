"""One ONNX node as a rule sees it, and the table of rules."""

from collections.abc import Callable, Container, Mapping, Sequence

from fuseplan._core.errors import ProblemError
from fuseplan._onnx import reader
from fuseplan._onnx.contest import views
from fuseplan._onnx.contest.lowering import Lowering
from fuseplan._onnx.contest.views import SlowData, Value
from fuseplan._onnx.reader.treatments import RuleTable


class RuleNode(reader.Node):
    """`node[i]` is the value of input `i`. A rule may replace `treatment` with a truer one."""

    def __init__(
        self, node: reader.Node, values: Mapping[str, Value], wanted: Container[str]
    ) -> None:
        super().__init__(**vars(node))
        self._values, self._wanted = values, wanted
        self.treatment = RULES[node.op_type][1]

    def __getitem__(self, at: int) -> Value:
        if not self.has(at):
            shape = list(self.fact(at).shape)
            raise ProblemError(f"its input {self.inputs[at]!r} is empty, of shape {shape}")
        return value_of(self.inputs[at], self.facts, self._values)

    def given(self, *positions: int) -> list[Value]:
        """The inputs at `positions`, or all, less those that are left out or empty."""
        return [self[at] for at in positions or range(len(self.inputs)) if self.has(at)]

    def wants(self, at: int) -> bool:
        """Whether anything needs output `at`."""
        return at < len(self.outputs) and self.outputs[at] in self._wanted


def value_of(name: str, facts: Mapping[str, reader.Fact], values: Mapping[str, Value]) -> Value:
    if facts[name].constant:
        return views.from_source(SlowData(name, True), facts[name].shape)
    return values[name]


Rule = Callable[[Lowering, RuleNode], Value | Sequence[Value]]

RULES = RuleTable[Rule]()
rule = RULES.rule
