"""An op as accelforge sees it: which elements it touches, and not what it does with them."""

import math
from dataclasses import dataclass

from fuseplan._core.chip.expressions import Access, Index
from fuseplan._core.chip.ops import Op
from fuseplan._core.chip.workload import Workload
from fuseplan._core.errors import FuseplanError
from fuseplan._core.values import brief


class ExportError(FuseplanError):
    """accelforge has no form for something. `feature` names it, and `detail` says where it is."""

    def __init__(self, feature: str, detail: str) -> None:
        super().__init__(feature, detail)
        self.feature = feature
        self.detail = detail

    def __str__(self) -> str:
        return f"accelforge cannot express {self.feature}: {self.detail}"


@dataclass(frozen=True)
class Einsum:
    """Ranks and axes of extent 1 are left out. `indices` has the output last."""

    op: Op
    ranks: dict[str, int]
    indices: dict[str, tuple[Index, ...]]

    @property
    def output(self) -> str:
        return self.op.output.tensor

    @property
    def inputs(self) -> list[str]:
        return list(self.indices)[:-1]


def einsum_of(op: Op, workload: Workload) -> Einsum:
    place = f"op {brief(op.name)}"
    if op.kind == "lookup":
        raise ExportError("a lookup", f"{place} picks from {brief(op.table)}")
    ranks = {rank: extent for rank, extent in op.ranks.items() if extent > 1}
    indices: dict[str, tuple[Index, ...]] = {}
    for parts in [*(operand.parts for operand in op.operands), (op.output,)]:
        if len(parts) > 1:
            raise ExportError("a concatenation", f"{place} reads {brief(parts[0].tensor)} in one")
        tensor, own = parts[0].tensor, _indices(parts[0], ranks, workload, place)
        if indices.setdefault(tensor, own) != own:
            raise ExportError("a tensor read in two ways", f"{place} reads {brief(tensor)} so")
    if any(index.rank is None for index in indices[op.output.tensor]):
        raise ExportError("a scattered output", f"{place} writes {brief(str(op.output))}")
    used = {rank for own in indices.values() for index in own for rank, _ in index.terms}
    if unused := [rank for rank in ranks if rank not in used]:
        raise ExportError("a rank on no axis", f"{place} has {brief(unused[0])}")
    if not ranks:
        raise ExportError("an op without ranks", f"{place} has a single point")
    return Einsum(op, ranks, indices)


def results_of(workload: Workload) -> set[str]:
    return {part.tensor for output in workload.outputs for part in output.value.parts}


def _indices(
    access: Access, ranks: dict[str, int], workload: Workload, place: str
) -> tuple[Index, ...]:
    tensor, detail = workload.tensors[access.tensor], f"{place} has {brief(str(access))}"
    indices = []
    for index, size in zip(access.indices, tensor.shape, strict=True):
        terms = tuple(term for term in index.terms if term[0] in ranks)
        spans = [factor * (ranks[rank] - 1) for rank, factor in terms]
        least = index.offset + sum(span for span in spans if span < 0)
        most = index.offset + sum(span for span in spans if span > 0)
        if least < 0 or most >= size:
            raise ExportError("padding", detail)
        if size == 1:
            continue
        if any(span < 0 for span in spans):
            raise ExportError("a reversed axis", detail)
        # It sizes a tile from index 0 to the last, so it would count what is skipped.
        if math.gcd(*(factor for _, factor in terms)) > 1:
            raise ExportError("a stride that skips elements", detail)
        if least > 0 or not terms or (most < size - 1 and tensor.kind == "activation"):
            raise ExportError("a slice", detail)
        indices.append(Index(terms))
    used = [rank for index in indices for rank, _ in index.terms]
    if len(set(used)) < len(used):
        raise ExportError("a diagonal", detail)
    return tuple(indices)
