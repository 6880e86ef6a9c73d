"""What a workload's parts must satisfy, and the limits below which nothing overflows."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from fuseplan._core.checks import as_list, shown, whole_between
from fuseplan._core.chip.einsum import NAMED_NUMBERS, check_length, check_nesting
from fuseplan._core.chip.errors import WorkloadError
from fuseplan._core.chip.expressions import (
    Access,
    Call,
    Expression,
    Index,
    Operand,
    distinct_parts,
    is_word,
)
from fuseplan._core.chip.functions import LOOKUP, OPAQUE
from fuseplan._core.chip.ops import Op, Tensor, Write
from fuseplan._core.keys import near_miss
from fuseplan._core.values import FrozenDict, brief

MAX_RANKS = MAX_AXES = 16
MAX_EXTENT = 2**40
MAX_ELEMENTS = 2**48
MAX_POINTS = 2**52
MAX_BITS = 128
MAX_PARTS = 256


class Concatenation(NamedTuple):
    shape: tuple[int, ...]
    parts: tuple[tuple[str, tuple[int, ...]], ...]
    """Each tensor, and where it starts on every axis."""


_Tensors = Mapping[str, Tensor]
_Joined = Mapping[str, Concatenation]


def name(value: object) -> str:
    if not isinstance(value, str) or not value or not value.isprintable():
        raise WorkloadError(f"a name is {shown(value)}; it must be printable text")
    return value


def bits(value: object) -> int | None:
    return None if value is None else whole_between(value, "bits", WorkloadError, 1, MAX_BITS)


def shape(value: object) -> tuple[int, ...]:
    sizes = as_list(value, "shape", WorkloadError)
    if len(sizes) > MAX_AXES:
        raise WorkloadError(f"the shape has {len(sizes):,} axes; the limit is {MAX_AXES}")
    checked = tuple(
        whole_between(size, f"shape[{axis}]", WorkloadError, 0, MAX_EXTENT)
        for axis, size in enumerate(sizes)
    )
    if math.prod(filter(None, checked)) > MAX_ELEMENTS:
        raise WorkloadError(f"the shape {list(checked)} is too large; the limit is 2^48 elements")
    return checked


def extents(ranks: Any, least: int = 1) -> FrozenDict[str, int]:
    if not isinstance(ranks, Mapping):
        raise WorkloadError(f"ranks is {shown(ranks)}; it must be a dict of names and extents")
    if len(ranks) > MAX_RANKS:
        raise WorkloadError(f"it has {len(ranks):,} ranks; the limit is {MAX_RANKS}")
    for rank in ranks:
        if not isinstance(rank, str) or not is_word(rank) or rank in NAMED_NUMBERS:
            raise WorkloadError(
                f"{brief(rank)} cannot be a rank; name it in ASCII, such as m or h2"
            )
    return FrozenDict(
        (rank, whole_between(extent, f"the extent of {rank}", WorkloadError, least, MAX_EXTENT))
        for rank, extent in ranks.items()
    )


def shape_of(tensor: str, tensors: _Tensors, joined: _Joined) -> tuple[int, ...]:
    found = tensors.get(name(tensor)) or joined.get(tensor)
    if found is None:
        meant = near_miss(tensor, [*tensors, *joined][-2000:])
        hint = f"; did you mean {brief(meant)}?" if meant else ""
        raise WorkloadError(f"there is no tensor {brief(tensor)} yet{hint}")
    return found.shape


def concatenation(parts: Any, axis: Any, tensors: _Tensors, joined: _Joined) -> Concatenation:
    names = as_list(parts, "parts", WorkloadError)
    if not names:
        raise WorkloadError("it needs at least one part")
    first = shape_of(names[0], tensors, joined)
    axis = whole_between(axis, "axis", WorkloadError, -len(first), len(first) - 1) % len(first)
    placed, end = [], 0
    for part in names:
        sizes = shape_of(part, tensors, joined)
        if len(sizes) != len(first) or _with(sizes, axis, 0) != _with(first, axis, 0):
            raise WorkloadError(
                f"{brief(part)} has the shape {list(sizes)} and {brief(names[0])} {list(first)}; "
                f"they may differ only on axis {axis}"
            )
        for tensor, start in joined[part].parts if part in joined else [(part, (0,) * len(first))]:
            placed.append((tensor, _with(start, axis, start[axis] + end)))
        end += sizes[axis]
        _check_part_count(len(placed))
    return Concatenation(shape(_with(first, axis, end)), tuple(placed))


def _with(sizes: tuple[int, ...], axis: int, size: int) -> tuple[int, ...]:
    return (*sizes[:axis], size, *sizes[axis + 1 :])


def _check_part_count(count: int) -> None:
    if count > MAX_PARTS:
        raise WorkloadError(f"it reads too many tensors; the limit is {MAX_PARTS}")


def completed(op: Op, tensors: _Tensors, joined: _Joined) -> Op:
    """With every rank's extent, and with concatenations replaced by their parts."""
    for label in op.layer, op.approximates, *op.nodes:
        if label is not None:
            name(label)
    ranks = _inferred_ranks(op, tensors, joined)
    if math.prod(ranks.values()) > MAX_POINTS:
        raise WorkloadError("the product of its extents is too large; the limit is 2^52")

    def rewritten(part: Expression, depth: int) -> Expression:
        check_nesting(depth)
        if isinstance(part, Call):
            return Call(part.function, tuple(rewritten(x, depth + 1) for x in part.arguments))
        if isinstance(part, Index):
            _check_index(part, ranks)
        if not isinstance(part, Operand):
            return part
        parts = resolved(part, ranks, tensors, joined).parts
        if not (filled := tuple(access for access in parts if tensors[access.tensor].size)):
            raise WorkloadError(f"it reads {brief(parts[0].tensor)}, which is empty")
        lost = _ranks_of(parts) - _ranks_of(filled) if len(filled) < len(parts) else ()
        if lost:
            raise WorkloadError(f"in a concatenation, only an empty part has the rank {min(lost)}")
        return Operand(filled, part.fill)

    op = replace(op, ranks=ranks, value=rewritten(op.value, 0))
    _check_part_count(sum(len(operand.parts) for operand in op.operands))
    kept = {rank for index in op.output.indices for rank, _ in index.terms}
    if op.reduction is None and (lost := [r for r in ranks if r not in kept and ranks[r] > 1]):
        raise WorkloadError(
            f"the output lacks the rank {lost[0]}; write += or sum(...) to sum over it"
        )
    if len(set(op.axes) & kept) < len(op.axes):
        raise WorkloadError(f"a softmax's axes, {', '.join(op.axes)}, must be its output's ranks")
    # Concatenations have been written out, and a file must be able to hold the result.
    check_length(op.einsum)
    return op


def completed_write(write: Write, tensors: _Tensors, joined: _Joined) -> Write:
    """As `completed` does for an op."""
    sizes, past = shape_of(write.past, tensors, joined), tensors.get(write.past)
    if past is None or past.kind != "input" or past.write or not past.size:
        raise WorkloadError(f"its past, {brief(write.past)}, must be an input, and not empty")
    _check_axes(write.past, len(write.places), sizes)
    reads = Call(LOOKUP, (write.value, *write.places))
    alike = Op(write.name, "vector", write.ranks, Access(write.name, ()), reads, "sum")
    alike = completed(alike, tensors, joined)
    assert isinstance(alike.value, Call)
    value, *places = alike.value.arguments
    assert isinstance(value, Operand)
    if write.past in alike.inputs:
        raise WorkloadError(f"it reads {brief(write.past)}, which it overwrites")
    if any(isinstance(x, Call) and x.function == OPAQUE for x in distinct_parts(alike.value)):
        raise WorkloadError("a place cannot be opaque; give that an op of its own")
    box = {rank: range(extent) for rank, extent in alike.ranks.items()}
    for axis, (place, size) in enumerate(zip(places, sizes, strict=True)):
        if isinstance(place, Index) and ((span := place.span(box)).start < 0 or span.stop > size):
            raise WorkloadError(
                f"{place} runs from {span.start:,} up to {span.stop:,}, and axis {axis} of "
                f"{brief(write.past)} is {size:,} long"
            )
    return replace(write, ranks=alike.ranks, value=value, places=tuple(places))


def _ranks_of(accesses: Iterable[Access]) -> set[str]:
    return {rank for access in accesses for index in access.indices for rank, _ in index.terms}


def resolved(
    operand: Operand, ranks: Mapping[str, int], tensors: _Tensors, joined: _Joined
) -> Operand:
    parts = []
    for access in operand.parts:
        _check_axes(access.tensor, len(access.indices), shape_of(access.tensor, tensors, joined))
        if access.tensor not in joined:
            parts.append(access)
        for tensor, start in joined[access.tensor].parts if access.tensor in joined else ():
            shifted = (index + -at for index, at in zip(access.indices, start, strict=True))
            parts.append(Access(tensor, tuple(shifted)))
        _check_part_count(len(parts))
    for index in (index for access in parts for index in access.indices):
        _check_index(index, ranks)
    return Operand(tuple(parts), operand.fill)


def _check_axes(tensor: str, count: int, sizes: tuple[int, ...]) -> None:
    if count != len(sizes):
        raise WorkloadError(
            f"{brief(tensor)} has the shape {list(sizes)}, so it takes {len(sizes)} indices, "
            f"not {count}"
        )


def _check_index(index: Index, ranks: Mapping[str, int]) -> None:
    for rank, _ in index.terms:
        if rank not in ranks:
            raise WorkloadError(f"the rank {rank} has no extent")
    if abs(index.offset) + sum(abs(n) * ranks[rank] for rank, n in index.terms) > MAX_ELEMENTS:
        raise WorkloadError("an index reaches too far; the limit is 2^48")


def _inferred_ranks(op: Op, tensors: _Tensors, joined: _Joined) -> FrozenDict[str, int]:
    """The output's ranks come first, then the others as they appear."""
    given = extents(op.ranks)
    found: dict[str, tuple[int, str]] = {}
    used = dict.fromkeys(rank for index in op.output.indices for rank, _ in index.terms)
    for index, tensor, size in _indices(op, tensors, joined):
        used.update(dict.fromkeys(rank for rank, _ in index.terms))
        rank = index.rank
        if tensor and rank and rank not in given:
            extent, other = found.setdefault(rank, (size, tensor))
            if extent != size:
                raise WorkloadError(
                    f"the rank {rank} is {extent:,} long in {brief(other)}, "
                    f"but {size:,} in {brief(tensor)}"
                )
    if unused := [rank for rank in given if rank not in used]:
        raise WorkloadError(f"it has no rank {unused[0]}; its ranks are {', '.join(used)}")
    if unknown := [rank for rank in used if rank not in given and rank not in found]:
        raise WorkloadError(
            f"no axis gives the extent of {', '.join(unknown)}; pass ranks={{{unknown[0]!r}: ...}}"
        )
    return extents({rank: given[rank] if rank in given else found[rank][0] for rank in used})


def _indices(op: Op, tensors: _Tensors, joined: _Joined) -> Iterator[tuple[Index, str | None, int]]:
    """Each index that is read, with the tensor and size of its axis if it must span that."""
    if op.table is not None and isinstance(op.value, Call):
        sizes = shape_of(op.table, tensors, joined)
        _check_axes(op.table, len(op.value.arguments), sizes)
        if op.table in joined or 0 in sizes:
            raise WorkloadError(f"the table {brief(op.table)} must be one tensor, and not empty")
        for pick, size in zip(op.value.arguments, sizes, strict=True):
            if isinstance(pick, Index):
                yield pick, op.table, size
    for part in distinct_parts(op.value):
        if isinstance(part, Index):
            yield part, None, 0
        for access in part.parts if isinstance(part, Operand) else ():
            sizes = shape_of(access.tensor, tensors, joined)
            _check_axes(access.tensor, len(access.indices), sizes)
            spans = isinstance(part, Operand) and len(part.parts) == 1
            for index, size in zip(access.indices, sizes, strict=True):
                yield index, access.tensor if spans else None, size


def output_shape(op: Op, given: object) -> tuple[int, ...]:
    """Every element of the output must be written, or storing it would store what is not there."""
    indices = op.output.indices
    for index in indices:
        _check_index(index, op.ranks)
    uses = Counter(rank for index in indices for rank, _ in index.terms)
    if twice := [rank for rank, count in uses.items() if count > 1]:
        raise WorkloadError(f"the output has the rank {twice[0]} on two axes")
    runs = [_written(index, op.ranks) for index in indices]
    sizes = shape([max(run.stop, 0) for run in runs] if given is None else given)
    _check_axes(op.output.tensor, len(indices), sizes)
    may_add = op.kind in ("contraction", "vector") and op.reduction in (None, "sum")
    for axis, (index, run, size) in enumerate(zip(indices, runs, sizes, strict=True)):
        if size == 0 or run.start > 0 or run.stop < size:
            raise WorkloadError(
                f"{index} does not write all of the output's axis {axis}: it runs from "
                f"{run.start:,} up to {run.stop:,}, and the shape says {size:,}"
            )
        is_plain = run == range(size) and (index.rank is not None or not index.terms)
        if not is_plain and not may_add:
            raise WorkloadError(
                f"the output's index {index} must be one whole rank; only sums may overlap or "
                f"crop, and it has {len(run):,} values where the shape says {size:,}"
            )
    return sizes


def _written(index: Index, ranks: Mapping[str, int]) -> range:
    """The values of an index. It raises if they have gaps."""
    length = 1
    for step, extent in sorted((abs(n), ranks[rank]) for rank, n in index.terms):
        if extent > 1 and step > length:
            raise WorkloadError(f"the output's index {index} leaves gaps")
        length += step * (extent - 1)
    start = index.offset + sum(min(n, 0) * (ranks[rank] - 1) for rank, n in index.terms)
    return range(start, start + length)
