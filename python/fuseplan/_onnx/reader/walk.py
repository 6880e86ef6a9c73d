"""One pass over a model, which writes out its calls and works out every shape.

Exports compute the targets of their Reshapes, and the conditions of their Ifs, from Shape, Gather
and Concat nodes. Inference needs those values, and the values need the shapes before them, so
neither can finish alone. A node that cannot be read passes its error on to whatever reads its
outputs, so it is fatal only if an output of the model needs it.
"""

import os
import shlex
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count, zip_longest
from typing import Any

import onnx
from numpy.typing import ArrayLike, NDArray
from onnx import AttributeProto, NodeProto

from fuseplan._core.errors import ProblemError
from fuseplan._core.files import StrPath
from fuseplan._core.wording import listed
from fuseplan._onnx import runtime_ops
from fuseplan._onnx.facts import Fact, check_shape
from fuseplan._onnx.reader import bodies
from fuseplan._onnx.reader.inference import SHAPED_BY_VALUES, Inference
from fuseplan._onnx.reader.model import InputShapes, dropped_outputs, fixed_inputs, read_model
from fuseplan._onnx.reader.network import Network, needed
from fuseplan._onnx.reader.node import MALFORMED, STANDARD, Node
from fuseplan._onnx.runtime_ops.attention import SHARES_BUFFER

UNSUPPORTED = "this op cannot be mapped: it is not supported"

# No importer has a rule for these, and yet they are fine wherever their inputs' values are known.
_SIZED_BY_VALUES = (*SHAPED_BY_VALUES, "ConstantOfShape", "Range")
# An input that is any larger holds data, and is no flag or size that a user would set.
_LARGEST_FLAG = 8


def read(
    source: StrPath | onnx.ModelProto,
    dims: Mapping[str, int],
    has_rule: Callable[[Node], bool] = lambda node: True,
    *,
    constants: Mapping[str, ArrayLike] | None = None,
    drop_outputs: Iterable[str] = (),
) -> Network:
    """Reads a model, with the arguments of `from_onnx`. Needs no weights' values.

    A node that is not constant, and that `has_rule` declines, gives way to the simpler ops that
    ONNX defines it by. If there are none it stays, for the importer to refuse as `UNSUPPORTED`.
    """
    model, constants = read_model(source), {} if constants is None else constants
    folder = None if isinstance(source, onnx.ModelProto) else os.path.dirname(source)
    shapes = InputShapes(model.graph, dims)
    shapes.check_all_used()
    fixed = fixed_inputs(model.graph, shapes, constants)
    dropped = dropped_outputs(model.graph, drop_outputs)
    reader = _Reader(model, folder, has_rule, dims)
    reader.walk(model.graph, shapes, fixed)
    outputs = [name for info in model.graph.output if (name := str(info.name)) not in dropped]
    reader.check(outputs, shapes)
    return Network(
        nodes=needed(reader.nodes, outputs, lambda node: node.inputs),
        own_nodes=reader.own_nodes,
        facts=reader.facts,
        inputs=reader.inputs,
        outputs=outputs,
        initializers=reader.initializers,
        folder=folder,
        constants={name: _plain(fixed[name]) for name in sorted(fixed)},
        dropped_outputs=tuple(dropped),
        unsized=list(shapes.unbound),
    )


def _plain(array: NDArray[Any]) -> Any:
    """As JSON has it, and the same however it was given."""
    array = (
        array if array.dtype.kind in "iu" else array.astype(int if array.dtype == bool else float)
    )
    return array.flat[0].item() if array.size and (array == array.flat[0]).all() else array.tolist()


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
        self,
        model: onnx.ModelProto,
        folder: str | None,
        has_rule: Callable[[Node], bool],
        dims: Mapping[str, int],
    ) -> None:
        self._dims = dims
        self._declared = {x.name: x.type.tensor_type.shape.dim for x in model.graph.output}
        self.inference = Inference(folder)
        self.facts: dict[str, Fact] = {}
        self.faults: dict[str, ProblemError] = {}
        self.initializers: dict[str, onnx.TensorProto] = {}
        self.inputs: list[str] = []
        self.nodes: list[Node] = []
        self.own_nodes: list[Node] = []
        self._functions, self._has_rule = bodies.LocalFunctions(model), has_rule
        self._written = {name for node in model.graph.node for name in node.output}
        self._opset, self._serial = bodies.standard_opset(model.opset_import, 0), count(1)
        # For a fault that comes of unknown values, the tensors that lack them.
        self._unknown: dict[ProblemError, Sequence[str]] = {}

    def define(self, name: str, fact: Fact) -> None:
        check_shape(name, fact.shape)
        if name:
            self.facts[name] = fact

    def walk(
        self, graph: onnx.GraphProto, shapes: InputShapes, fixed: Mapping[str, NDArray[Any]]
    ) -> None:
        top = _Scope(self._opset)
        self._fail(shapes.unbound, shapes.unbound_error())
        for info in graph.input:
            if (name := str(info.name)) and name in shapes and name not in fixed:
                element = info.type.tensor_type.elem_type
                self.define(name, self.inference.fact(shapes[name], element, False))
                self.inputs.append(name)
        self._store(graph, top)
        for name, array in fixed.items():
            self._store_tensor(name, onnx.numpy_helper.from_array(array, name))
        # A stack, since calls can nest more deeply than Python's.
        pending: list[_Body] = [((proto, top) for proto in bodies.in_order(graph.node))]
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

    def check(self, outputs: Sequence[str], shapes: InputShapes) -> None:
        """Raises the first fault that an output needs, with what the user could do about it."""
        for name in outputs:
            if name not in self.faults and name not in self.facts:
                raise ProblemError(f"no node makes the output {name!r}")
        if not (faulty := [name for name in outputs if name in self.faults]):
            return
        fault = self.faults[faulty[0]]
        parts = [str(fault)]
        if flags := self._flags(self._unknown.get(fault, ())):
            words = " ".join(f"--set {shlex.quote(name)}=VALUE" for name in flags)
            parts.append(
                f"fix what decides it with {words}, or constants={{NAME: VALUE}} in Python"
            )
        if len(faulty) < len(outputs) and fault not in map(self.faults.get, shapes.unbound):
            parts.append(
                f"or leave out {listed(map(repr, faulty), len(faulty))} with --drop-output NAME, "
                "or drop_outputs=[NAME] in Python"
            )
        raise ProblemError("; ".join(parts))

    def _flags(self, names: Sequence[str]) -> list[str]:
        """The inputs whose values would decide those of `names`, if they are all small."""
        unknown = [node for node in self.nodes if not node.is_constant]
        makers = needed(unknown, names, lambda node: node.inputs)
        if any(node.op_type.startswith("Random") for node in makers):
            return []
        read = {*names}.union(*(node.inputs for node in makers))
        found = [name for name in self.inputs if name in read]
        return found if all(self.facts[name].size <= _LARGEST_FLAG for name in found) else []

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
                sizes = node.inputs if node.op_type in _SIZED_BY_VALUES else node.inputs[1:]
                self._lack_values(node, [name], cause, sizes)
        self.nodes.append(node)
        return None

    def _runtime_op(self, node: Node) -> _Body:
        inputs = [self.facts.get(name) for name in node.inputs]
        proto = node.standalone()
        if node.op_type == "GroupQueryAttention" and self._shares_buffer(node):
            proto.attribute.append(onnx.helper.make_attribute(SHARES_BUFFER, 1))
        parts = runtime_ops.expansion(proto, inputs, self._fresh)
        if parts is None and node.proto.domain in STANDARD:
            raise ProblemError(f"opset {node.opset} has no such op, in onnx {onnx.__version__}")
        if parts is None:
            raise ProblemError(f"{UNSUPPORTED}, and is of the domain {node.proto.domain!r}")
        return self._body(node, parts, node.outputs, _Scope(runtime_ops.OPSET, own=False))

    def _shares_buffer(self, node: Node) -> bool:
        """Whether the present is declared as long as the past, or all the tokens fit in that."""
        if not node.has(3) or len(shape := node.fact(3).shape) != 4:
            return False
        total = node.constant(6) if node.has(6) else None
        declared = self._declared.get(node.outputs[1]) if node.outputs[1:] else None
        if declared and len(declared) == 4 and (declared[2].dim_value or declared[2].dim_param):
            length = declared[2].dim_value or self._dims.get(declared[2].dim_param)
            if length is not None:
                return bool(length == shape[2])
        return bool(total and total[0] <= shape[2])

    def _branch(self, node: Node, scope: _Scope) -> _Body | None:
        if node.op_type != "If":
            raise ProblemError("control flow cannot be mapped; export it with its loops unrolled")
        if (condition := node.constant(0)) is None:
            cause = "control flow cannot be mapped, except an If that shapes and constants decide"
            self._lack_values(node, node.outputs, cause, node.inputs)
            return None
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
        yield from ((proto, scope) for proto in bodies.in_order(protos))
        # A body may hand back what it was given, or one tensor twice.
        for result, name in zip(map(str, results), node.outputs, strict=False):
            if name and (inner := scope.names.get(result, result)) != name:
                copy = NodeProto(op_type="Identity", input=[inner], output=[name])
                yield copy, _Scope(scope.opset, parent=node, own=False)

    def _store(self, graph: onnx.GraphProto, scope: _Scope) -> None:
        for tensor in graph.initializer:
            self._store_tensor(scope.names.get(str(tensor.name), str(tensor.name)), tensor)
        for sparse in graph.sparse_initializer:
            name = scope.names.get(str(sparse.values.name), str(sparse.values.name))
            self.define(name, Fact(tuple(sparse.dims), sparse.values.data_type, True))

    def _store_tensor(self, name: str, tensor: onnx.TensorProto) -> None:
        self.initializers[name] = tensor
        self.define(name, self.inference.stored(tensor))

    def _fresh(self, hint: str) -> str:
        names = (f"{hint}__{serial}" for serial in self._serial)
        return next(n for n in names if n not in self._written and n not in self.facts)

    def _fail(self, names: Iterable[str], error: ProblemError) -> None:
        self.faults.update(dict.fromkeys(filter(None, names), error))

    def _lack_values(
        self, node: Node, outputs: Iterable[str], cause: str, unknown: Sequence[str]
    ) -> None:
        self._fail(outputs, fault := node.blamed(ProblemError(cause)))
        self._unknown[fault] = unknown
