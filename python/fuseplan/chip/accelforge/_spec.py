"""`from_spec`: a workload from accelforge's `Spec`, which is read by its attributes alone."""

import ast
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from fuseplan._core.chip.einsum import parse_operand
from fuseplan._core.chip.errors import WorkloadError
from fuseplan._core.chip.expressions import Access, Index
from fuseplan._core.chip.workload import Workload, WorkloadBuilder
from fuseplan._core.errors import placed
from fuseplan._core.values import brief

_UNKNOWN_FUNCTION = "an einsum of accelforge's, which does not say what it computes"


@dataclass
class _Einsum:
    """Each rank starts at 0. `sizes` has those of the axes that were given one."""

    source: Any
    ranks: dict[str, int]
    inputs: list[tuple[Any, dict[str, Index]]]
    output: tuple[Any, dict[str, Index]]
    sizes: dict[str, int]


def from_spec(spec: Any) -> Workload:
    """The workload of an `accelforge.Spec`, with its widths. Persistent inputs become weights.

    Raises `WorkloadError` for what a workload cannot express.
    """
    if not hasattr(spec, "workload") or not hasattr(spec, "_spec_eval_expressions"):
        found = type(spec).__name__
        raise TypeError(f"expected an accelforge Spec, not {found}; Spec.from_yaml reads a file")
    # Widths and sizes are expressions until then. Its public way to this needs an architecture.
    workload = spec._spec_eval_expressions(eval_arch=False).workload
    einsums = []
    for source in workload.einsums:
        with placed(f"einsum {brief(str(source.name))}", WorkloadError):
            einsums.append(_read(source, workload))
    # A tensor's axes go by name there, so each access may list them in another order.
    axes: dict[str, list[str]] = {}
    for einsum in einsums:
        for access, indices in (*einsum.inputs, einsum.output):
            axes.setdefault(str(access.name), list(indices))
    builder = WorkloadBuilder()
    _add_sources(builder, einsums, axes)
    for einsum in einsums:
        with placed(f"einsum {brief(str(einsum.source.name))}", WorkloadError):
            _add_op(builder, einsum, axes)
    return builder.build()


def _read(source: Any, workload: Any) -> _Einsum:
    if (repeats := source.n_instances * workload.n_instances) != 1:
        raise WorkloadError(f"n_instances is {repeats}; a workload runs each op once")
    accesses = [
        (x, {str(axis): _index(str(text)) for axis, text in x.projection.items()})
        for x in source.tensor_accesses
    ]
    if (count := sum(bool(x.output) for x, _ in accesses)) != 1:
        raise WorkloadError(f"it has {count} outputs; an op has one")
    sizes = {str(axis): int(n) for axis, n in {**workload.rank_sizes, **source.rank_sizes}.items()}
    indices = [(axis, index) for _, own in accesses for axis, index in own.items()]
    ranks = list(dict.fromkeys(rank for _, index in indices for rank, _ in index.terms))
    shared = workload.iteration_space_shape
    conditions = [*source.iteration_space_shape, *(shared[r] for r in ranks if r in shared)]
    # On any other index, the axis's size makes padding.
    conditions += [f"0 <= {x} < {sizes[a]}" for a, x in indices if a in sizes and len(x.terms) == 1]
    ranges = _ranges(ranks, conditions)
    shifts = {rank: Index.of(rank) + values.start for rank, values in ranges.items()}
    accesses = [(x, {a: i.substituted(shifts) for a, i in own.items()}) for x, own in accesses]
    inputs = [access for access in accesses if not access[0].output]
    output = next(access for access in accesses if access[0].output)
    if any(access.name == output[0].name for access, _ in inputs):
        raise WorkloadError(f"it reads {brief(str(output[0].name))}, which it writes: a recurrence")
    return _Einsum(source, {r: len(values) for r, values in ranges.items()}, inputs, output, sizes)


def _index(text: str) -> Index:
    try:
        (part,) = parse_operand(f"X[{text}]").parts
        (index,) = part.indices
    except ValueError:
        raise WorkloadError(f"{brief(text)} is not a sum of whole multiples of ranks") from None
    return index


def _ranges(ranks: list[str], conditions: list[Any]) -> dict[str, range]:
    least: dict[str, list[int]] = {rank: [] for rank in ranks}
    most: dict[str, list[int]] = {rank: [] for rank in ranks}
    for condition in map(str, conditions):
        for index in _never_negative(condition):
            if len(index.terms) != 1 or index.terms[0][0] not in ranks:
                raise WorkloadError(f"{brief(condition)} does not bound one rank by numbers")
            ((rank, factor),) = index.terms
            if factor > 0:
                least[rank].append(-(index.offset // factor))
            else:
                most[rank].append(index.offset // -factor)
    if unbounded := [rank for rank in ranks if not least[rank] or not most[rank]]:
        raise WorkloadError(f"the rank {brief(unbounded[0])} has no bounds of its own")
    return {rank: range(max(least[rank]), min(most[rank]) + 1) for rank in ranks}


def _never_negative(condition: str) -> Iterator[Index]:
    """Indices that are all at least 0 exactly where the condition holds."""
    unreadable = WorkloadError(f"{brief(condition)} is not inequalities joined by `and`")
    try:
        tree = ast.parse(condition.strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError):
        raise unreadable from None
    is_and = isinstance(tree, ast.BoolOp) and isinstance(tree.op, ast.And)
    for part in tree.values if is_and else [tree]:  # type: ignore[attr-defined]
        if not isinstance(part, ast.Compare):
            raise unreadable
        sides = [_index(ast.unparse(side)) for side in (part.left, *part.comparators)]
        for operator, (left, right) in zip(part.ops, itertools.pairwise(sides), strict=True):
            if not isinstance(operator, ast.Lt | ast.LtE | ast.Gt | ast.GtE):
                raise unreadable
            low, high = (left, right) if isinstance(operator, ast.Lt | ast.LtE) else (right, left)
            yield high + low * -1 + -isinstance(operator, ast.Lt | ast.Gt)


def _shape(einsum: _Einsum, indices: dict[str, Index], axes: list[str]) -> list[int]:
    """An axis without a size ends where its index does."""

    def end(index: Index) -> int:
        return 1 + index.offset + sum(max(0, n * (einsum.ranks[r] - 1)) for r, n in index.terms)

    return [einsum.sizes.get(axis, end(indices[axis])) for axis in axes]


def _add_sources(
    builder: WorkloadBuilder, einsums: list[_Einsum], axes: dict[str, list[str]]
) -> None:
    made = {str(einsum.output[0].name) for einsum in einsums}
    sources: dict[str, tuple[Any, list[int]]] = {}
    for einsum in einsums:
        for access, indices in einsum.inputs:
            if (name := str(access.name)) not in made:
                shape = _shape(einsum, indices, axes[name])
                _, known = sources.get(name, (access, shape))
                sources[name] = access, list(map(max, known, shape))
    for name, (access, shape) in sources.items():
        add = builder.weight if access.persistent else builder.input
        add(name, shape, bits=access.bits_per_value)


def _add_op(builder: WorkloadBuilder, einsum: _Einsum, axes: dict[str, list[str]]) -> None:
    *inputs, output = (
        Access(str(x.name), tuple(indices[axis] for axis in axes[str(x.name)]))
        for x, indices in (*einsum.inputs, einsum.output)
    )
    sums = bool(einsum.ranks.keys() - {index.rank for index in output.indices})
    is_known = einsum.source.is_copy_operation or (sums and len(inputs) == 2)
    access, indices = einsum.output
    builder.op(
        f"{output} {'+=' if sums else '='} {' * '.join(map(str, inputs)) or 0}",
        einsum.ranks,
        name=str(einsum.source.name),
        shape=_shape(einsum, indices, axes[output.tensor]),
        bits=access.bits_per_value,
        approximates=None if is_known else _UNKNOWN_FUNCTION,
    )
