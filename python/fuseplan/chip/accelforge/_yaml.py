"""`to_yaml`: the text of a file that accelforge's `Spec.from_yaml` reads."""

from collections.abc import Iterable, Iterator

from fuseplan._core.chip.chip import Chip
from fuseplan._core.chip.evaluate import evaluate
from fuseplan._core.chip.expressions import Index
from fuseplan._core.chip.mapping import ChipLike, Mapping
from fuseplan._core.chip.workload import Workload, checked_workload
from fuseplan.chip.accelforge._einsums import Einsum, einsum_of, results_of
from fuseplan.chip.accelforge._names import Names, inert
from fuseplan.chip.accelforge._tree import Nest, Sequential, Storage, Temporal, Tree


def to_yaml(source: Mapping | Workload, chip: ChipLike | None = None) -> str:
    """A mapping with its workload and chip, for accelforge's evaluator; or a workload and `chip`,
    for its mapper. With a mapping, `chip` takes the place of the mapping's own.

    Raises `ExportError` for what accelforge cannot express, and `MappingError` if the mapping is
    not legal.
    """
    mapping = None
    if isinstance(source, Mapping):
        mapping = source if chip is None else source.with_chip(chip)
        evaluate(mapping)
        workload, chip = mapping.workload, mapping.chip
        # It runs the einsums in the order in which they are listed.
        ops = [workload.ops[workload._op_ids[op]] for x in mapping.kernels for op in x.ops]
    else:
        workload = checked_workload(source)
        if chip is None:
            raise TypeError("a workload needs a chip: to_yaml(workload, chip)")
        chip, ops = Chip.load(chip), list(workload.ops)
    einsums = {op.name: einsum_of(op, workload) for op in ops}
    tree = Tree(mapping, einsums) if mapping else None
    names = Names(einsums, tree.loops if tree else ())
    lines = [*_arch(chip, _read_results(workload, einsums, names)), "", "workload:", "  einsums:"]
    for einsum in einsums.values():
        lines += _indented(_einsum(einsum, workload, chip, names))
    if tree:
        lines += ["", "mapping:", *_indented(_nodes(tree.nest, names))]
    return "\n".join(lines) + "\n"


def _read_results(workload: Workload, einsums: dict[str, Einsum], names: Names) -> list[str]:
    """Results that an op reads as well, which accelforge would not otherwise have to store."""
    made = {einsum.output for einsum in einsums.values()} & results_of(workload)
    read = {tensor for einsum in einsums.values() for tensor in einsum.inputs}
    return sorted(names.tensors[tensor] for tensor in made & read)


def _arch(chip: Chip, results: list[str]) -> Iterator[str]:
    # Its memories count bits, joules and seconds. Without energies, least energy is least traffic.
    dram, scratchpad, mac = 1.0, 0.0, 0.0
    if (pj := chip.energy_pj) is not None:
        dram, scratchpad = pj["dram_byte"] / 8e12, pj["scratchpad_byte"] / 8e12
        mac = pj["mac"] / 1e12
    bit_rate = 8 * chip.dram_bytes_per_second * chip.dram_efficiency
    mac_rate = chip.arrays * chip.array[0] * chip.array[1] * chip.clock_hz * chip.matrix_efficiency

    def component(tag: str, name: str, actions: str, joules: float, rate: float) -> Iterator[str]:
        yield from (f"  - !{tag}", f"    name: {name}", "    area: 0", "    leak_power: 0")
        yield "    actions:"
        for action in actions.split():
            yield f"    - {{name: {action}, energy: {joules!r}, throughput: {rate!r}}}"

    yield from (f"arch:  # {inert(chip.name)}", "  nodes:")
    yield from component("Memory", "DRAM", "read write", dram, bit_rate)
    yield "    size: inf"
    yield f"    tensors: {{keep: {' | '.join(['~Intermediates', *results])}, may_keep: All}}"
    yield from component("Memory", "Scratchpad", "read write", scratchpad, float("inf"))
    yield from (f"    size: {8 * chip.scratchpad_bytes}", "    tensors: {keep: All}")
    yield from component("Compute", "Array", "compute", mac, mac_rate)


def _einsum(einsum: Einsum, workload: Workload, chip: Chip, names: Names) -> Iterator[str]:
    op = einsum.op.name
    variables = {rank: Index.of(names.variables[op, rank]) for rank in einsum.ranks}
    bounds = (f"0 <= {variables[rank]} < {extent}" for rank, extent in einsum.ranks.items())
    yield f"- name: {names.ops[op]}  # {inert(op)}"
    yield f"  iteration_space_shape: [{', '.join(bounds)}]"
    yield "  tensor_accesses:"
    for tensor, indices in einsum.indices.items():
        # Quoted, since YAML 1.1 takes `y` and `n` for truth values.
        axes = zip(names.axes[tensor], indices, strict=True)
        projection = ", ".join(f'"{axis}": "{x.substituted(variables)}"' for axis, x in axes)
        bits = workload.tensors[tensor].bits or chip.float_bits
        fields = f"name: {names.tensors[tensor]}, projection: {{{projection}}}"
        fields += f", bits_per_value: {bits}" + ", output: true" * (tensor == einsum.output)
        yield f"  - {{{fields}}}  # {inert(tensor)}"


def _nodes(nest: Nest, names: Names) -> Iterator[str]:
    yield "nodes:"
    for node in nest:
        if isinstance(node, Storage):
            tensors = ", ".join(names.tensors[tensor] for tensor in node.tensors)
            yield f"- !Storage {{component: {node.level}, tensors: [{tensors}]}}"
        elif isinstance(node, Temporal):
            variable = names.variables[node.ranks[0]]
            yield f'- !Temporal {{rank_variable: "{variable}", tile_shape: {node.tile}}}'
        elif isinstance(node, Sequential):
            yield from ("- !Sequential", "  nodes:")
            for branch in node.branches:
                yield from _indented(["- !Nested", *_indented(_nodes(branch, names))])
        else:
            yield f"- !Compute {{component: Array, einsum: {names.ops[node.op]}}}"


def _indented(lines: Iterable[str]) -> Iterator[str]:
    return (f"  {line}" for line in lines)
