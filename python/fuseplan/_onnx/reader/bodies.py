"""Lists of nodes: their order, the model's functions, and those that define ONNX's larger ops."""

import graphlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import onnx
from onnx import FunctionProto, GraphProto, NodeProto, helper

from fuseplan._core.errors import ProblemError
from fuseplan._onnx.reader.inference import schema_of
from fuseplan._onnx.reader.node import STANDARD, Node

MAX_NODES = 1_000_000
LOOPS = ("Loop", "Scan", "SequenceMap")

FunctionId = tuple[str, str, str]


def in_order(nodes: Sequence[NodeProto]) -> Iterator[NodeProto]:
    """Each node after those that it reads, except in a cycle. A sorted list stays as it is.

    ONNX asks that of a file, but runtimes do not, and converters forget.
    """
    # Slicing a protobuf list is much quicker than iterating over it.
    nodes = nodes[:]
    makers = {name: at for at in reversed(range(len(nodes))) for name in nodes[at].output[:]}
    makers.pop("", None)
    pending = [(at, False) for at in reversed(range(len(nodes)))]
    seen = set()
    while pending:
        at, is_ready = pending.pop()
        if is_ready:
            yield nodes[at]
        elif at not in seen:
            seen.add(at)
            pending.append((at, True))
            pending += [(makers[name], False) for name in names_read(nodes[at]) if name in makers]


def names_read(node: NodeProto) -> list[str]:
    names: list[str] = node.input[:]
    if node.op_type == "If":
        names += (name for branch in node.attribute for name in _outer_names(branch.g))
    return names


def _outer_names(graph: GraphProto) -> list[str]:
    own = {each.name for each in (*graph.input, *graph.initializer)}
    own.update(name for node in graph.node for name in node.output)
    read = [name for node in graph.node for name in names_read(node)]
    return [name for name in (*read, *(info.name for info in graph.output)) if name not in own]


def callee(node: NodeProto) -> FunctionId:
    return node.domain, node.op_type, node.overload


def standard_opset(imports: Iterable[onnx.OperatorSetIdProto], default: int) -> int:
    return max((entry.version for entry in imports if entry.domain in STANDARD), default=default)


def check_size(count: int) -> None:
    if count > MAX_NODES:
        raise ProblemError(
            f"with its functions written out, the model has more than {MAX_NODES:,} nodes, "
            "the limit"
        )


class LocalFunctions(dict[FunctionId, FunctionProto]):
    """The model's functions. What their calls come to is counted before any is written out."""

    def __init__(self, model: onnx.ModelProto) -> None:
        super().__init__(((f.domain, f.name, f.overload), f) for f in model.functions)
        bodies = {key: list(_callees(function.node)) for key, function in self.items()}
        try:
            order = list(graphlib.TopologicalSorter(bodies).static_order())
        except graphlib.CycleError as cycle:
            raise ProblemError(f"the function {cycle.args[1][0][1]!r} calls itself") from None
        self._uses = Counter(_callees(model.graph.node) if bodies else ())
        for caller in reversed(order):
            check_size(self._uses[caller])
            for key in bodies.get(caller, ()):
                self._uses[key] += self._uses[caller]
        self._size = self._uses.total()
        check_size(self._size)

    def count_expansion(self, node: NodeProto, parts: int) -> None:
        """An op's expansion depends on its inputs, so the first stands for all of its type."""
        self._size += self._uses.pop(callee(node), 0) * parts
        check_size(self._size)


def _callees(nodes: Iterable[NodeProto]) -> Iterator[FunctionId]:
    for node in nodes:
        yield callee(node)
        for attribute in node.attribute:
            yield from _callees(attribute.g.node)


def schema_function(node: Node) -> FunctionProto | None:
    """The simpler ops that ONNX defines `node` by, if it does so without a loop."""
    schema: onnx.defs.OpSchema = schema_of(node)
    fixed: list[int] = schema.function_opset_versions  # type: ignore[attr-defined]
    versions = fixed + schema.context_dependent_function_opset_versions  # type: ignore[attr-defined]
    if not versions:
        return None
    version = max((each for each in versions if each <= node.opset), default=min(versions))
    if version in fixed:
        body = schema.get_function_with_opset_version(version)  # type: ignore[attr-defined]
    else:
        types = [
            helper.make_tensor_type_proto(fact.element, fact.shape) if fact else onnx.TypeProto()
            for fact in map(node.facts.get, node.inputs)
        ]
        body = schema.get_context_dependent_function_with_opset_version(  # type: ignore[attr-defined]
            version, node.standalone().SerializeToString(), [t.SerializeToString() for t in types]
        )
    function = FunctionProto.FromString(body)
    defaults = (attribute.default_value for attribute in schema.attributes.values())
    function.attribute_proto.extend(default for default in defaults if default.name)
    ops = {part.op_type for part in function.node}
    return function if ops and ops.isdisjoint(LOOPS) else None
