"""One pass over a model, which writes out its calls and works out every shape.

Exports compute the targets of their Reshapes, and the conditions of their Ifs, from Shape, Gather
and Concat nodes. Inference needs those values, and the values need the shapes before them, so
neither can finish alone. A node that cannot be read passes its error on to whatever reads its
outputs, so it is fatal only if an output of the model needs it.
"""

import os
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count, zip_longest

import onnx
from onnx import AttributeProto, NodeProto

from fuseplan._core.errors import ProblemError
from fuseplan._core.files import StrPath
from fuseplan._onnx import runtime_ops
from fuseplan._onnx.facts import Fact, check_shape
from fuseplan._onnx.reader import bodies
from fuseplan._onnx.reader.inference import SHAPED_BY_VALUES, Inference
from fuseplan._onnx.reader.model import input_shapes, read_model
from fuseplan._onnx.reader.network import Network, needed
from fuseplan._onnx.reader.node import MALFORMED, STANDARD, Node
from fuseplan._onnx.reader.order import in_order

UNSUPPORTED = "this op cannot be mapped: it is not supported"

# No importer has a rule for these, and yet they are fine wherever their inputs' values are known.
_SIZED_BY_VALUES = (*SHAPED_BY_VALUES, "ConstantOfShape", "Range")


def read(
    source: StrPath | onnx.ModelProto,
    dims: Mapping[str, int],
    has_rule: Callable[[Node], bool] = lambda node: True,
) -> Network:
    """Reads a model, with `dims` as the sizes of its inputs' axes. Needs no weights' values.

    A node that is not constant, and that `has_rule` declines, gives way to the simpler ops that
    ONNX defines it by. If there are none it stays, for the importer to refuse as `UNSUPPORTED`.
    """
    model = read_model(source)
    folder = None if isinstance(source, onnx.ModelProto) else os.path.dirname(source)
    shapes, reader = input_shapes(model.graph, dims), _Reader(model, folder, has_rule)
    for info in model.graph.input:
        if (name := str(info.name)) in shapes:
            element = info.type.tensor_type.elem_type
            reader.define(name, reader.inference.fact(shapes[name], element, False))
    reader.walk(model.graph, _Scope(bodies.standard_opset(model.opset_import, 0)))
    outputs = [str(info.name) for info in model.graph.output]
    for name in outputs:
        if name in reader.faults:
            raise reader.faults[name]
        if name not in reader.facts:
            raise ProblemError(f"no node makes the output {name!r}")
    inputs = list(filter(None, shapes))
    nodes = needed(reader.nodes, outputs, lambda node: node.inputs)
    return Network(
        nodes, reader.own_nodes, reader.facts, inputs, outputs, reader.initializers, folder
    )


@dataclass(frozen=True)
class _Scope:
    """What a body's names stand for, and where its nodes belong."""

    opset: int
    names: MutableMapping[str, str] = field(default_factory=dict)
    attributes: Mapping[str, AttributeProto] = field(default_factory=dict)
    parent: Node | None = None
    own: bool = True


_Body = Iterator[tuple[NodeProto, _Scope]]


class _Reader:
    def __init__(
        self, model: onnx.ModelProto, folder: str | None, has_rule: Callable[[Node], bool]
    ) -> None:
        self.inference = Inference(folder)
        self.facts: dict[str, Fact] = {}
        self.faults: dict[str, ProblemError] = {}
        self.initializers: dict[str, onnx.TensorProto] = {}
        self.nodes: list[Node] = []
        self.own_nodes: list[Node] = []
        self._functions, self._has_rule = bodies.LocalFunctions(model), has_rule
        self._written = {name for node in model.graph.node for name in node.output}
        self._serial = count(1)

    def define(self, name: str, fact: Fact) -> None:
        check_shape(name, fact.shape)
        if name:
            self.facts[name] = fact

    def walk(self, graph: onnx.GraphProto, top: _Scope) -> None:
        self._store(graph, top)
        # A stack, since calls can nest more deeply than Python's.
        pending: list[_Body] = [((proto, top) for proto in in_order(graph.node))]
        walked = 0
        while pending:
            if (entry := next(pending[-1], None)) is None:
                pending.pop()
                continue
            bodies.check_size(walked := walked + 1)
            node = self._bound(*entry)
            try:
                if body := self._take(node, entry[1]):
                    pending.append(body)
            except MALFORMED as error:
                self._fail(node.outputs, node.blamed(error))

    def _bound(self, proto: NodeProto, scope: _Scope) -> Node:
        attributes = {}
        for attribute in proto.attribute:
            if not attribute.ref_attr_name:
                attributes[attribute.name] = attribute
            elif attribute.ref_attr_name in scope.attributes:
                attributes[attribute.name] = scope.attributes[attribute.ref_attr_name]
        inputs, outputs = (
            tuple([scope.names.get(name, name) for name in map(str, names)])
            for names in (proto.input, proto.output)
        )
        parent, op_type = scope.parent, str(proto.op_type)
        number = parent.number if parent and not scope.own else len(self.own_nodes)
        # ONNX Runtime has had this op in every opset, and its optimiser leaves the opset alone.
        opset = max(scope.opset, 17) if op_type == "LayerNormalization" else scope.opset
        return Node(
            op_type,
            opset,
            inputs,
            outputs,
            attributes,
            self.facts,
            proto,
            parent,
            scope.own,
            number,
        )

    def _take(self, node: Node, scope: _Scope) -> _Body | None:
        """Adds a node, or returns the nodes that it stands for."""
        if self._functions and (function := self._functions.get(bodies.callee(node.proto))):
            return self._called(node, function, own=node.own)
        if node.own:
            self.own_nodes.append(node)
        for name in node.inputs:
            if name in self.faults:
                self._fail(node.outputs, self.faults[name])
                return None
            if name and name not in self.facts:
                raise ProblemError(f"it reads {name!r}, which no node makes, or only in a cycle")
        for name in node.outputs:
            if name in self.facts:
                raise ProblemError(f"it makes {name!r}, which already exists")
        standard = node.proto.domain in STANDARD
        if standard and not 1 <= node.opset < 2**31:
            raise ProblemError("the model does not import the standard ONNX opset")
        if not standard or not onnx.defs.has(node.op_type, node.opset):
            return self._runtime_op(node)
        if node.op_type == "If" or node.op_type in bodies.LOOPS:
            return self._branch(node, scope)
        return self._standard_op(node)

    def _standard_op(self, node: Node) -> _Body | None:
        results = self.inference.results(node)
        made = [(name, fact) for name, fact in zip(node.outputs, results, strict=True) if name]
        constant = all(fact and fact.constant for _, fact in made)
        if not (constant or node.op_type in _SIZED_BY_VALUES or self._has_rule(node)):
            if function := bodies.schema_function(node):
                return self._called(node, function, own=False)
            if not all(fact for _, fact in made):
                raise ProblemError(UNSUPPORTED)
        for name, fact in made:
            if fact:
                self.define(name, fact)
            else:
                hint = (
                    "; some of the model's external data is missing" * self.inference.missing_data
                )
                cause = f"its output's shape depends on values that are unknown{hint}"
                self._fail([name], node.blamed(ProblemError(cause)))
        self.nodes.append(node)
        return None

    def _runtime_op(self, node: Node) -> _Body:
        inputs = [self.facts.get(name) for name in node.inputs]
        parts = runtime_ops.expansion(node.standalone(), inputs, self._fresh)
        if parts is None and node.proto.domain in STANDARD:
            raise ProblemError(f"opset {node.opset} has no such op, in onnx {onnx.__version__}")
        if parts is None:
            raise ProblemError(f"{UNSUPPORTED}, and is of the domain {node.proto.domain!r}")
        return self._body(node, parts, node.outputs, _Scope(runtime_ops.OPSET, own=False))

    def _branch(self, node: Node, scope: _Scope) -> _Body:
        if node.op_type != "If" or (condition := node.constant(0)) is None:
            raise ProblemError(
                "control flow cannot be mapped, except an If that shapes alone decide; "
                "export one branch, with loops unrolled"
            )
        (taken,) = condition
        graph = node.attributes["then_branch" if taken else "else_branch"].g
        results = [info.name for info in graph.output]
        names = self._locals(node, graph.node, results)
        for tensor in (*graph.initializer, *(each.values for each in graph.sparse_initializer)):
            names[str(tensor.name)] = self._fresh(tensor.name)
        scope = replace(scope, names=ChainMap(names, scope.names))
        self._store(graph, scope)
        return self._body(node, graph.node, results, scope)

    def _called(self, node: Node, function: onnx.FunctionProto, *, own: bool) -> _Body:
        if len(node.inputs) > len(function.input):
            raise ProblemError(f"it has too many inputs; its function takes {len(function.input)}")
        names = self._locals(node, function.node, function.output)
        names.update(zip_longest(map(str, function.input), node.inputs, fillvalue=""))
        attributes = {**{each.name: each for each in function.attribute_proto}, **node.attributes}
        opset = bodies.standard_opset(function.opset_import, node.opset)
        scope = _Scope(opset, names, attributes, own=own)
        return self._body(node, function.node, function.output, scope)

    def _locals(
        self, node: Node, body: Iterable[NodeProto], results: Sequence[str]
    ) -> dict[str, str]:
        """A name for each tensor that `body` makes. Its `results` are the outputs of `node`."""
        if len(node.outputs) > len(results):
            raise ProblemError(f"it has too many outputs; its body gives {len(results)}")
        outer = dict(zip(results, node.outputs, strict=False))
        made = (name for proto in body for name in proto.output if name)
        return {str(name): outer.get(name) or self._fresh(name) for name in made}

    def _body(
        self, node: Node, protos: Sequence[NodeProto], results: Iterable[str], scope: _Scope
    ) -> _Body:
        if node.own and not scope.own:
            self._functions.count_expansion(node.proto, len(protos))
        scope = replace(scope, parent=node)
        yield from ((proto, scope) for proto in in_order(protos))
        # A body may hand back what it was given, or one tensor twice.
        for result, name in zip(map(str, results), node.outputs, strict=False):
            if name and (inner := scope.names.get(result, result)) != name:
                copy = NodeProto(op_type="Identity", input=[inner], output=[name])
                yield copy, _Scope(scope.opset, parent=node, own=False)

    def _store(self, graph: onnx.GraphProto, scope: _Scope) -> None:
        for tensor in graph.initializer:
            name = scope.names.get(str(tensor.name), str(tensor.name))
            self.initializers[name] = tensor
            self.define(name, self.inference.stored(tensor))
        for sparse in graph.sparse_initializer:
            name = scope.names.get(str(sparse.values.name), str(sparse.values.name))
            self.define(name, Fact(tuple(sparse.dims), sparse.values.data_type, True))

    def _fresh(self, hint: str) -> str:
        names = (f"{hint}__{serial}" for serial in self._serial)
        return next(n for n in names if n not in self._written and n not in self.facts)

    def _fail(self, names: Iterable[str], error: ProblemError) -> None:
        self.faults.update(dict.fromkeys(filter(None, names), error))
