"""A model as it has been read."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray
from onnx import TensorProto

from fuseplan._core.errors import ProblemError
from fuseplan._onnx.facts import Fact
from fuseplan._onnx.reader.inference import evaluated
from fuseplan._onnx.reader.model import stored_value
from fuseplan._onnx.reader.node import Node


@dataclass(frozen=True, repr=False)
class Network:
    """`nodes` are the standard ops that the outputs depend on, each after those that it reads.

    `own_nodes` are the model's own, needed or not, as a report should count them: a call gives way
    to its function's nodes, and an `If` is followed by those of the branch that it takes.
    `inputs` leaves out the `initializers`, whose external data is in `folder`, if that is known.
    Inputs that the user set are among those, and in `constants` as numbers or lists.
    `unsized` are inputs that no output needs, and that were given no shape.
    """

    nodes: Sequence[Node]
    own_nodes: Sequence[Node]
    facts: Mapping[str, Fact]
    inputs: Sequence[str]
    outputs: Sequence[str]
    initializers: Mapping[str, TensorProto]
    folder: str | None
    constants: Mapping[str, Any]
    dropped_outputs: tuple[str, ...]
    unsized: Sequence[str]

    def evaluate(
        self, names: Sequence[str], inputs: Mapping[str, NDArray[Any]] | None = None
    ) -> list[NDArray[Any]]:
        """Tensors' values, from ONNX's reference evaluator. Constants need no `inputs`."""
        values = {name: fact.value for name, fact in self.facts.items() if fact.value is not None}
        values.update(inputs or {})

        def value(name: str) -> NDArray[Any]:
            if name not in values:
                if name not in self.initializers:
                    raise ProblemError(f"{name!r} has no value")
                values[name] = stored_value(self.initializers[name], self.folder)
            return values[name]

        unknown = [node for node in self.nodes if not values.keys() >= {*node.outputs} - {""}]
        for node in needed(unknown, names, lambda node: node.inputs):
            try:
                made = evaluated(node, {name: value(name) for name in node.inputs if name})
            except Exception as error:  # The evaluator raises whatever numpy does.
                raise node.blamed(ProblemError(f"it cannot be evaluated: {error}")) from error
            values.update(made)
        return [value(name) for name in names]


def needed(
    nodes: Sequence[Node], names: Iterable[str], reads: Callable[[Node], Iterable[str]]
) -> list[Node]:
    """The nodes, in order, that the tensors `names` depend on."""
    wanted, found = set(names), []
    for node in reversed(nodes):
        if not wanted.isdisjoint(node.outputs):
            wanted.update(filter(None, reads(node)))
            found.append(node)
    return found[::-1]


def data_inputs(node: Node) -> Sequence[str]:
    """The inputs whose elements a node's results depend on."""
    if not any(node.facts[name].size for name in node.outputs if name in node.facts):
        return ()
    count = 1 if node.op_type == "CastLike" else None
    if node.op_type == "Gemm" and not node.attribute("beta", 1):
        count = 2
    return list(filter(None, node.inputs[:count]))
