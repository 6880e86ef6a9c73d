"""From an ONNX model to a graph of values, node by node."""

import contextlib
import gc
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

import onnx
from numpy.typing import ArrayLike

from fuseplan._core.chip.experts import UNIFORM
from fuseplan._core.errors import ProblemError
from fuseplan._core.files import StrPath
from fuseplan._onnx import reader, skipping, treatments
from fuseplan._onnx.folding import Folding
from fuseplan._onnx.graph import idioms, masks, views
from fuseplan._onnx.graph.products import made_apart
from fuseplan._onnx.graph.terms import Lookup, Number, Softmax, Source, Term, View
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

_CUTTING = ("Slice", "Split")


class ModelGraph:
    """`tensors` has a value for everything that the model's outputs need.

    Unless it `skips`, masks are plain arithmetic and a scatter makes a whole new tensor.
    """

    def __init__(
        self,
        source: StrPath | onnx.ModelProto,
        dims: Mapping[str, int],
        *,
        constants: Mapping[str, ArrayLike] | None = None,
        drop_outputs: Iterable[str] = (),
        skips: bool = True,
    ) -> None:
        self.network = network = reader.read(
            source,
            dims,
            lambda node: node.op_type in RULES,
            constants=constants,
            drop_outputs=drop_outputs,
        )
        folding = Folding(network)
        self.tensors = Tensors(network, folding.code_bits, folding.distinct)
        self._dims = {str(name): int(size) for name, size in dims.items()}
        self.treated: dict[reader.Node, Treatment] = {}
        self.origins: dict[str, reader.Node] = {}
        self._wanted = set(network.outputs).union(*map(data_inputs, folding.nodes))
        self._skips = skips
        self._in_place = skipping.scatters_in_place(folding.nodes, network) if skips else set()
        self.tensors.update([*skipping.stored_masks(folding.nodes, self.tensors)] if skips else [])
        cuts = _Cuts(folding.nodes, network)
        for first in folding.nodes:
            if first in self.treated:
                continue
            for node in (group := cuts.of(first)) or [first]:
                # What no rule can make on the chip is stored after all.
                with contextlib.suppress(*MALFORMED) if node.is_constant else node.blame():
                    self._lower(node)
            if names := [name for node in group for name in node.outputs]:
                private = cuts.private(first.inputs[0], self.tensors[first.inputs[0]])
                parts = made_apart([self.tensors[name] for name in names], private)
                self.tensors.update(zip(names, parts, strict=True))
                _claim(first, parts)

    def imported(self, widths: Widths, *, groups_experts: bool = False) -> WorkloadImport:
        network = self.network
        results = {name: self.tensors[name] for name in network.outputs if network.facts[name].size}
        if all(network.facts[name].constant for name in results):
            raise ProblemError("there is nothing to map: every output is constant or empty")
        with _collector_paused():
            workload = workload_of(
                results, network, self._dims, widths, self.origins, groups_experts
            )
        check_widths(widths, workload, results.values(), network)
        grouped = (self.origins[op.name] for op in workload.ops if op.approximates == UNIFORM)
        treated = self.treated | dict.fromkeys(grouped, treatments.EXPERTS)
        return WorkloadImport(workload, **tallies(network, treated, treatments.VIEW))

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
        seen = Operator(node, self.tensors, skips=self._skips, is_in_place=node in self._in_place)
        given = seen.results()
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
            core = views.beneath(value := _banded(value) if self._skips else value)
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
            elif value and self._skips and node.op_type in ("Einsum", "MatMul"):
                self.tensors[name] = masks.banded_operand(value)


def _banded(value: Term) -> Term:
    """A softmax that has just been made, however it was written, with its mask as a band."""
    old = views.beneath(value)
    if not isinstance(old, Softmax) or (scores := masks.banded_scores(old.x, old.axes)) is old.x:
        return value
    return views.like(value)(idioms.softmax(scores, old.axes, guarded=old.is_guarded))


class _Cuts:
    """Finds the tensors that are only cut into parts, of which some go to outputs and some do not.

    Queries, keys and values from one projection are such parts. Made apart, the keys and values are
    stored straight into their caches, and need no copy.
    """

    def __init__(self, nodes: Sequence[reader.Node], network: reader.Network) -> None:
        self._facts, self._outputs = network.facts, {*network.outputs}
        self._makers = {name: node for node in nodes for name in node.outputs}
        self._readers: dict[str, list[reader.Node]] = defaultdict(list)
        self._shown = {*network.outputs}
        for node in reversed(nodes):
            for name in {*data_inputs(node)}:
                self._readers[name].append(node)
            is_view = node.op_type in RULES and RULES[node.op_type][1] == treatments.VIEW
            if is_view and not self._shown.isdisjoint(node.outputs):
                self._shown.update(node.inputs)

    def of(self, node: reader.Node) -> Sequence[reader.Node]:
        """All the nodes that cut such a tensor, if this is one of them."""
        if node.op_type not in _CUTTING or node.is_constant or node.inputs[0] in self._outputs:
            return ()
        group = self._readers[node.inputs[0]]
        if node not in group[-1:] or any(x.op_type not in _CUTTING for x in group):
            return ()
        parts = [name for x in group for name in x.outputs]
        is_used = all(name in self._outputs or self._readers.get(name) for name in parts)
        is_mixed = 0 < len(self._shown.intersection(parts)) < len(parts)
        return group if is_used and is_mixed and all(self._facts[x].size for x in parts) else ()

    def private(self, whole: str, value: Term) -> set[Term]:
        """The steps towards the tensor `whole`, whose value this is, that have only one reader."""
        nodes, names = set(), [whole]
        while names:
            if (node := self._makers.get(names.pop())) and len(node.outputs) == 1:
                nodes.add(node)
                alone = (x for x in {*node.inputs} if self._readers.get(x) == [node])
                names += (x for x in alone if x not in self._outputs)
        readers, pending = Counter[Term](), [value]
        while pending:
            readers[core := views.beneath(pending.pop())] += 1
            if core.origin in nodes and readers[core] == 1:
                pending += {*core.inputs}
        return {x for x, count in readers.items() if count == 1 and x.origin in nodes}


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """The graph stays alive, and Python's searches of it for garbage took a third of the time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def _claim(node: reader.Node, values: Iterable[Term]) -> None:
    """Makes `node` the origin of the values that have none yet."""
    pending = list(values)
    while pending:
        if (value := pending.pop()).origin is None:
            value.origin = node
            pending += value.inputs
