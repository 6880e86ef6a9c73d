"""From an ONNX model to a graph of values, node by node."""

import contextlib
from collections.abc import Iterable, Mapping

import onnx
from numpy.typing import ArrayLike

from fuseplan._core.errors import ProblemError
from fuseplan._core.files import StrPath
from fuseplan._onnx import reader, treatments
from fuseplan._onnx.folding import Folding
from fuseplan._onnx.graph import views
from fuseplan._onnx.graph.terms import Lookup, Number, Source, Term, View
from fuseplan._onnx.node import Operator
from fuseplan._onnx.ops.workload import Widths, workload_of
from fuseplan._onnx.reader.network import data_inputs
from fuseplan._onnx.reader.node import MALFORMED
from fuseplan._onnx.reader.walk import UNSUPPORTED
from fuseplan._onnx.result import WorkloadImport
from fuseplan._onnx.rules import RULES
from fuseplan._onnx.tensors import Tensors, cloned, is_cheap
from fuseplan._onnx.treatments import Treatment, tallies
from fuseplan._onnx.widths import check_widths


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
        folding = Folding(network)
        self.tensors = Tensors(network, folding.code_bits)
        self._dims = {str(name): int(size) for name, size in dims.items()}
        self.treated: dict[reader.Node, Treatment] = {}
        self.origins: dict[str, reader.Node] = {}
        self._wanted = set(network.outputs).union(*map(data_inputs, folding.nodes))
        for node in folding.nodes:
            # What no rule can make on the chip is stored after all.
            with contextlib.suppress(*MALFORMED) if node.is_constant else node.blame():
                self._lower(node)

    def imported(self, widths: Widths) -> WorkloadImport:
        network = self.network
        results = {name: self.tensors[name] for name in network.outputs if network.facts[name].size}
        if all(network.facts[name].constant for name in results):
            raise ProblemError("there is nothing to map: every output is constant or empty")
        workload = workload_of(results, network, self._dims, widths, self.origins)
        check_widths(widths, workload, results.values(), network)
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
        if not (is_constant := node.is_constant):
            self._make_afresh(node)
        made = RULES[node.op_type][0](seen := Operator(node, self.tensors))
        given = dict(zip(node.outputs, [made] if isinstance(made, Term) else made, strict=False))
        # A lookup moves as much as its stored result would.
        is_lookup = is_constant and isinstance(views.beneath(given[next(iter(facts))]), Lookup)
        if is_lookup or (is_constant and seen.treatment == treatments.OPAQUE):
            return
        self.treated[node] = seen.treatment
        for name, fact in facts.items():
            value = given[name]
            if value.shape != fact.shape and {*value.shape, *fact.shape} != {1}:
                raise ProblemError(
                    f"its inputs give {name!r} the shape {list(value.shape)}, "
                    f"not {list(fact.shape)}"
                )
            core = views.beneath(value)
            if is_constant and isinstance(core, Number):
                value = self.tensors.filled(name, core.number)
            elif core.origin is None and not isinstance(core, Source | View):
                core.bits = self.tensors.bits(name) or core.bits
            # A scalar may have met a vector of one that stood for a scalar.
            self.tensors[name] = views.reshape(value, fact.shape)
        _claim(node, (self.tensors[name] for name in facts))

    def _make_afresh(self, node: reader.Node) -> None:
        """A constant that was widened or spread once for two readers would go to DRAM that way."""
        is_product = RULES[node.op_type][1] == treatments.CONTRACTION
        for name in node.inputs:
            value = self.tensors.get(name)
            if value and value.constant and value.inputs and (is_product or is_cheap(value)):
                self.tensors[name] = cloned(value)


def _claim(node: reader.Node, values: Iterable[Term]) -> None:
    """Makes `node` the origin of the values that have none yet."""
    pending = list(values)
    while pending:
        if (value := pending.pop()).origin is None:
            value.origin = node
            pending += value.inputs
