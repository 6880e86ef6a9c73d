"""Puts the drafts together as a workload, with their names and widths."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from fuseplan._core import wording
from fuseplan._core.chip.assembly import Assembly
from fuseplan._core.chip.experts import group_experts
from fuseplan._core.chip.expressions import Access, Call, Expression, Index, Operand
from fuseplan._core.chip.functions import OPAQUE
from fuseplan._core.chip.ops import Op, Output, Tensor, Write, is_weight
from fuseplan._core.chip.outputs import cached_tensors
from fuseplan._core.chip.products import contracted_if_matrices
from fuseplan._core.chip.scales import dequantised
from fuseplan._core.chip.workload import Workload, finished
from fuseplan._onnx.facts import element_of
from fuseplan._onnx.graph import views
from fuseplan._onnx.graph.indices import ZERO
from fuseplan._onnx.graph.terms import COPY, Map, Product, Term, View, Written
from fuseplan._onnx.ops.drafts import Draft, Drafts, blame
from fuseplan._onnx.ops.letters import rank_names
from fuseplan._onnx.ops.names import op_names
from fuseplan._onnx.ops.plan import StoragePlan
from fuseplan._onnx.ops.reading import tensor_of
from fuseplan._onnx.reader import Network, Node

_LONGEST_NAME = 200


class Widths(NamedTuple):
    """The bits of floats. None leaves them to the chip."""

    weight: int | None = None
    activation: int | None = None
    cache: int | None = None


def workload_of(
    results: Mapping[str, Term],
    network: Network,
    dims: Mapping[str, int],
    widths: Widths,
    origins: dict[str, Node],
    groups_experts: bool,
) -> Workload:
    """Notes in `origins` the node that each op comes from."""
    results = _as_written(results, network)
    plan = StoragePlan(results.values())
    _name_attention(plan)
    made = Drafts(plan)
    outputs = [made.output(name, value) for name, value in results.items()]
    drafts = _in_order(made.made, outputs, made.writes)

    read = [part for draft in drafts for x in draft.op.operands for part in x.parts]
    read += [part for output in outputs for part in output.value.parts]
    needed = {part.tensor for part in read} | {draft.op.table for draft in drafts}
    needed |= {name for x in made.writes.values() for name in (x.name, x.past)}
    sources = {tensor_of(x): x for x in plan.sources if tensor_of(x) in needed}
    labels = op_names(drafts, network, (source.name for source in sources.values()))
    names = {tensor: source.name for tensor, source in sources.items()}
    names |= {draft.op.name: name for draft, (name, _) in zip(drafts, labels, strict=True)}
    axis_counts = {draft.op.name: len(draft.shape) for draft in drafts}
    for part in read:
        axis_counts[part.tensor] = max(axis_counts.get(part.tensor, 0), len(part.indices))
    own_widths: set[str] = set()

    def bits(name: str, own: int | None, otherwise: int | None) -> int | None:
        own_widths.update([name] if own else ())
        return own or otherwise

    assembly = Assembly()
    for source in sources.values():
        if isinstance(source, Written):
            continue
        default = widths.weight if is_weight(source.name, source.kind) else widths.activation
        assembly.add_source(
            source.name, source.shape, source.kind, bits(source.name, source.bits, default)
        )
    narrow = {x.name for x in sources.values() if is_weight(x.name, x.kind)} - own_widths

    def settled(is_reduction: bool, op: Op, tensors: Mapping[str, Tensor]) -> Op:
        # A model may spell a matrix product as a Mul and a ReduceSum.
        op = contracted_if_matrices(op, tensors) if is_reduction else op
        return dequantised(op, assembly, narrow, widths.activation) if widths.weight else op

    letters = rank_names(drafts)
    for draft, (name, layer) in zip(drafts, labels, strict=True):
        op, ranks = draft.op, letters[draft.op.name]
        renaming = _Renaming(names, axis_counts, ranks)
        shape = (*draft.shape, *[1] * (axis_counts[op.name] - len(draft.shape)))
        final = replace(
            op,
            name=name,
            ranks={ranks[rank]: extent for rank, extent in op.ranks.items()},
            output=renaming.access(op.output),
            value=renaming.expression(op.value, op.table),
            axes=tuple(ranks[rank] for rank in op.axes),
            table=op.table and names[op.table],
            layer=layer,
            approximates=_approximated(draft),
            nodes=_nodes(draft),
        )
        if node := draft.value.origin:
            origins[name] = node
        is_reduction = bool(node and node.op_type.startswith("Reduce"))
        width = bits(name, views.beneath(draft.value).bits, widths.activation)
        with blame(draft.value):
            assembly.add_op(final, shape, width, partial(settled, is_reduction))
            if write := made.writes.get(op.name):
                if write.ranks != op.ranks:
                    ranks = {rank: f"i{at}" for at, rank in enumerate(write.ranks)}
                assembly.add_write(_Renaming(names, axis_counts, ranks).write(write))
                bits(names[write.name], draft.value.bits, None)
    for output in outputs:
        ranks = {rank: f"i{at}" for at, rank in enumerate(output.ranks)}
        operand = _Renaming(names, axis_counts, ranks).operand(output.value)
        extents = {ranks[rank]: extent for rank, extent in output.ranks.items()}
        assembly.add_output(Output(output.name, extents, operand, output.shape))
    for added in assembly.write_outputs():
        if node := results[added.output].origin:
            origins[added.op.name] = node
        declared = _declared_bits(added.output, network)
        assembly.set_bits(added.op.name, bits(added.op.name, declared, widths.activation))
    if widths.cache:
        for name in cached_tensors(assembly.outputs.values(), assembly.tensors) - own_widths:
            assembly.set_bits(name, widths.cache)
    added_from = group_experts(assembly) if groups_experts else {}
    origins |= {name: origins[old] for name, old in added_from.items() if old in origins}
    return finished(assembly, dims, network.constants, network.dropped_outputs)


def _declared_bits(output: str, network: Network) -> int | None:
    return element_of(network.facts[output].element).bits


def _as_written(results: Mapping[str, Term], network: Network) -> dict[str, Term]:
    """Has an elementwise op write an output itself, where its own result would be the wrong thing.

    A slice then loads only what it needs, and a dequantised value gets its full width. What else
    needs a copy gets it when the workload is assembled.
    """
    shown = Counter(map(views.beneath, results.values()))
    written = dict(results)
    for name, value in results.items():
        core, bits = views.beneath(value), _declared_bits(name, network)
        is_slice = value.size < core.size and shown[core] == 1 and _is_map_of_sources(core)
        if core.origin and (is_slice or value.bits not in (None, bits)):
            own = written[name] = Map(value.shape, COPY, (value,))
            own.bits, own.origin = bits, core.origin
            own.role = core.role or (core.function if isinstance(core, Map) else None)
    return written


def _is_map_of_sources(value: Term) -> bool:
    pending, seen = [value], {value}
    while pending:
        fresh = set(pending.pop().inputs) - seen
        if any(x.inputs and not isinstance(x, Map | View) for x in fresh):
            return False
        pending += fresh
        seen |= fresh
    return isinstance(value, Map)


def _name_attention(plan: StoragePlan) -> None:
    """Gives the contractions around each softmax the names that attention's usually have."""
    stored = set(plan.stored)
    for context, softmax in plan.streams.items():
        _rename(context, "context", "dt")
        pending = [softmax.x]
        while pending:
            value = views.beneath(pending.pop())
            if isinstance(value, Product) and value.size == softmax.size:
                _rename(value, "scores", "td")
            elif isinstance(value, Map) and value not in stored:
                pending += dict.fromkeys(value.inputs)


def _rename(product: Product, role: str, letters: str) -> None:
    product.role = role
    if list(product.letters[-2:]) == ["n", "k"]:
        batch = product.letters[:-3]
        product.letters = [*(["h"] if len(batch) == 1 else batch), "m", *letters]


def _in_order(
    drafts: Mapping[str, Draft], outputs: Sequence[Output], rows: Iterable[str]
) -> list[Draft]:
    """Those that are needed. An op on weights alone stands just before its first reader."""
    first_read = {part.tensor: len(drafts) for output in outputs for part in output.value.parts}
    first_read |= dict.fromkeys(rows, len(drafts))
    placed = []
    for at, (tensor, draft) in reversed(list(enumerate(drafts.items()))):
        # A runtime does all of a contraction, even if none of it is read.
        if tensor in first_read or draft.op.kind == "contraction":
            place = first_read.get(tensor, at) if draft.value.constant else at
            placed.append((place, at, draft))
            for source in draft.reader.tensors:
                first_read[source] = min(place, first_read.get(source, place))
    return [draft for _, _, draft in sorted(placed, key=lambda entry: entry[:2])]


def _nodes(draft: Draft) -> tuple[str, ...]:
    """The model's own nodes whose arithmetic the op does, in the model's order."""
    nodes = {x.origin.origin for x in (draft.value, *draft.reader.merged) if x.origin}
    return tuple(
        wording.shown(x.name, _LONGEST_NAME) for x in sorted(nodes, key=lambda x: x.number)
    )


def _approximated(draft: Draft) -> str | None:
    nodes = (x.origin for x in draft.reader.merged if x.function == OPAQUE)
    return next((node.op_type for node in nodes if node), None)


class _Renaming(NamedTuple):
    """A tensor may have gained axes of size 1, by which a concatenation tells its parts apart."""

    tensors: Mapping[str, str]
    axis_counts: Mapping[str, int]
    ranks: Mapping[str, str]

    def expression(self, part: Expression, table: str | None = None) -> Expression:
        if isinstance(part, Call):
            arguments = tuple(map(self.expression, part.arguments))
            extra = self.axis_counts.get(table, 0) - len(arguments) if table else 0
            return Call(part.function, arguments + (ZERO,) * extra)
        if isinstance(part, Operand):
            return self.operand(part)
        return self.place(part) if isinstance(part, Index) else part

    def write(self, write: Write) -> Write:
        ranks = {self.ranks[rank]: extent for rank, extent in write.ranks.items()}
        places = tuple(map(self.expression, write.places))
        name, past = self.tensors[write.name], self.tensors[write.past]
        return Write(name, past, ranks, self.operand(write.value), places)

    def operand(self, operand: Operand) -> Operand:
        return Operand(tuple(map(self.access, operand.parts)), operand.fill)

    def access(self, access: Access) -> Access:
        extra = (ZERO,) * (self.axis_counts[access.tensor] - len(access.indices))
        return Access(self.tensors[access.tensor], (*map(self.place, access.indices), *extra))

    def place(self, index: Index) -> Index:
        terms = sorted(index.terms, key=lambda term: (-abs(term[1]), term[0]))
        return Index(tuple((self.ranks[rank], factor) for rank, factor in terms), index.offset)
