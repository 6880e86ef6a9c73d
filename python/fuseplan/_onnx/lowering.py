"""From an ONNX model to a graph of values, node by node."""

from collections.abc import Iterable, Mapping

import onnx
from numpy.typing import ArrayLike

from fuseplan._core.errors import ProblemError
from fuseplan._core.files import StrPath
from fuseplan._onnx import reader, treatments
from fuseplan._onnx.elements import element_of
from fuseplan._onnx.graph import views
from fuseplan._onnx.graph.clones import cloned
from fuseplan._onnx.graph.terms import Source, Term, View
from fuseplan._onnx.node import Operator
from fuseplan._onnx.ops.workload import Widths, workload_of
from fuseplan._onnx.reader.network import data_inputs, needed
from fuseplan._onnx.reader.treatments import Treatment, tallies
from fuseplan._onnx.reader.walk import UNSUPPORTED
from fuseplan._onnx.result import WorkloadImport
from fuseplan._onnx.rules import RULES
from fuseplan._onnx.tensors import Tensors

# After a weight is dequantised, ops of these kinds run on the chip too, so that it stays narrow.
_FOLLOW_DEQUANTIZING = (
    treatments.ELEMENTWISE,
    treatments.LOOKUP,
    treatments.NO_OP,
    treatments.QUANTIZED,
    treatments.VIEW,
)


class ModelGraph:
    """`tensors` has a value for everything that the model's outputs need."""

    def __init__(
        self,
        source: StrPath | onnx.ModelProto,
        dims: Mapping[str, int],
        *,
        constants: Mapping[str, ArrayLike] | None = None,
        drop_outputs: Iterable[str] = (),
    ) -> None:
        self.network = network = reader.read(
            source,
            dims,
            lambda node: node.op_type in RULES,
            constants=constants,
            drop_outputs=drop_outputs,
        )
        self.tensors = Tensors(network)
        self._dims = {str(name): int(size) for name, size in dims.items()}
        self.treated: dict[reader.Node, Treatment] = {}
        nodes = _on_chip(network)
        self._wanted = set(network.outputs).union(*map(data_inputs, nodes))
        for node in nodes:
            with node.blame():
                self._lower(node)

    def imported(self, widths: Widths) -> WorkloadImport:
        network = self.network
        results = {name: self.tensors[name] for name in network.outputs if network.facts[name].size}
        if all(network.facts[name].constant for name in results):
            raise ProblemError("there is nothing to map: every output is constant or empty")
        workload = workload_of(results, network, self._dims, widths)
        return WorkloadImport(workload, **tallies(network, self.treated, treatments.VIEW))

    def _lower(self, node: reader.Node) -> None:
        facts = {name: node.facts[name] for name in node.outputs if name in self._wanted}
        if not any(fact.size for fact in facts.values()):
            # An empty cache may pass through a cast on its way to being appended to.
            if node.op_type in ("Cast", "Identity") and node.inputs[0] in self.tensors:
                self.tensors[node.outputs[0]] = self.tensors[node.inputs[0]]
            return
        if node.op_type not in RULES:
            raise ProblemError(UNSUPPORTED)
        if RULES[node.op_type][1] == treatments.CONTRACTION:
            # A weight that was widened once for two readers would go back to DRAM wide.
            for name in node.inputs:
                if name in self.tensors and node.facts[name].constant:
                    self.tensors[name] = cloned(self.tensors[name])
        made = RULES[node.op_type][0](seen := Operator(node, self.tensors))
        self.treated[node] = seen.treatment
        given = dict(zip(node.outputs, [made] if isinstance(made, Term) else made, strict=False))
        for name, fact in facts.items():
            value = given[name]
            if value.shape != fact.shape and {*value.shape, *fact.shape} != {1}:
                raise ProblemError(
                    f"its inputs give {name!r} the shape {list(value.shape)}, "
                    f"not {list(fact.shape)}"
                )
            core = views.beneath(value)
            if core.origin is None and not isinstance(core, Source | View):
                core.bits = element_of(fact.element).bits or core.bits
            # A scalar may have met a vector of one that stood for a scalar.
            self.tensors[name] = views.reshape(value, fact.shape)
        _claim(node, (self.tensors[name] for name in facts))


def _claim(node: reader.Node, values: Iterable[Term]) -> None:
    """Makes `node` the origin of the values that have none yet."""
    pending = list(values)
    while pending:
        if (value := pending.pop()).origin is None:
            value.origin = node
            pending += value.inputs


def _on_chip(network: reader.Network) -> list[reader.Node]:
    """The nodes that are not constant, and those between a quantised weight and its readers."""
    widened: set[str] = set()
    for node in network.nodes:
        if node.is_constant and node.op_type in RULES and node.facts[node.outputs[0]].size > 1:
            follows = RULES[node.op_type][1] in _FOLLOW_DEQUANTIZING
            if _widens(node) or (follows and not widened.isdisjoint(data_inputs(node))):
                widened.update(filter(None, node.outputs))

    def runs(node: reader.Node) -> bool:
        return not node.is_constant or not widened.isdisjoint(node.outputs)

    found = needed(network.nodes, network.outputs, lambda x: data_inputs(x) if runs(x) else ())
    return list(filter(runs, found))


def _widens(node: reader.Node) -> bool:
    if node.op_type not in ("Cast", "CastLike", "DequantizeLinear"):
        return False
    codes, result = (element_of(node.facts[x].element) for x in (node.inputs[0], node.outputs[0]))
    return codes.is_narrow and not result.is_narrow and result.name != "BOOL"
