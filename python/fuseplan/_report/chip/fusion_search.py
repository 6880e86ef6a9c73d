"""Asks the mapper why two ops are apart, and turns its answer into a verdict."""

import math
import time
from collections.abc import Iterator, Sequence
from functools import partial

from fuseplan._core.chip.chip import Chip
from fuseplan._core.chip.cost import Cost
from fuseplan._core.chip.evaluate import evaluate
from fuseplan._core.chip.mapping import Mapping
from fuseplan._core.chip.native import native_workload
from fuseplan._core.chip.nodes import MAX_KERNEL_OPS
from fuseplan._core.chip.solve import objective_value
from fuseplan._core.chip.workload import Workload
from fuseplan._core.values import FrozenDict
from fuseplan._core.wording import shown
from fuseplan._native import search_fusion
from fuseplan._report.chip.verdict import FusionVerdict

# Values this close, relative to their size, differ only by rounding.
_SAME_VALUE = 1e-9


def verdicts(
    mapping: Mapping, cost: Cost, objective: str, pairs: Sequence[tuple[str, str]], deadline: float
) -> Iterator[FusionVerdict]:
    """One for each pair of ops, until `time.perf_counter()` reaches `deadline`.

    A search that is cut short proves nothing, so it gives none.
    """
    workload, chip = mapping.workload, mapping.chip
    task = native_workload(workload, mapping.resident), chip, objective, mapping._native.kernels()
    homes = {op: at for at, kernel in enumerate(mapping.kernels) for op in kernel.ops}
    for a, b in pairs:
        verdict = partial(
            FusionVerdict,
            ops=(a, b),
            kernels=(homes[a], homes[b]),
            objective=objective,
            current=cost,
        )
        if homes[a] == homes[b]:
            yield verdict("already_fused")
            continue
        seconds = None if deadline == math.inf else max(deadline - time.perf_counter(), 0.0)
        pair = workload._op_ids[a], workload._op_ids[b]
        kind, ids, figures, native = search_fusion(*task, pair, seconds)
        ops = tuple(workload.ops[op].name for op in ids)
        if kind == "out_of_time":
            return
        if native is not None:
            found = Mapping._of_native(workload, chip, native, mapping.resident)
            own = evaluate(found)
            value, now = (objective_value(x, objective) for x in (own, cost))
            is_same = math.isclose(value, now, rel_tol=_SAME_VALUE)
            reason = "no_gain" if is_same else "worse" if value > now else "better"
            yield verdict(reason, fused_ops=ops, mapping=found, cost=own)
        elif kind == "no_room":
            short = FrozenDict(_shortages(chip, figures))
            yield verdict(
                kind, fused_ops=ops, room_bytes=short.get("scratchpad"), needed_bytes=short
            )
        else:
            reason, detail = _obstacle(workload, kind, ops, figures)
            yield verdict(reason, detail=detail)


def _shortages(chip: Chip, needs: Sequence[int]) -> dict[str, int]:
    """The memories that are smaller than the fused kernel `needs`, if that is known."""
    sizes = {
        "scratchpad": chip.scratchpad_bytes,
        "shared": chip.shared_bytes,
        "accumulators": chip.accumulator_bytes,
    }
    pairs = zip(sizes.items(), needs, strict=False)
    return {name: need for (name, size), need in pairs if size and need > size}


def _obstacle(
    workload: Workload, kind: str, ops: Sequence[str], figures: Sequence[int]
) -> tuple[str, str]:
    match kind:
        case "unlinked":
            return "forbidden", "no chain of shared tensors links them"
        case "awaits":
            op, tensor = workload.ops[workload._op_ids[ops[0]]], workload._tensor_names[figures[0]]
            how = "looks up" if op.table == tensor else "reads a cache of"
            return "forbidden", (
                f"{shown(op.name)} {how} {shown(tensor)}, which an earlier kernel must make"
            )
        case "too_many":
            return "forbidden", (
                f"with the ops between them they are {figures[0]:,}, "
                f"and a kernel may have {MAX_KERNEL_OPS}"
            )
        case "too_long":
            return "not_searched", (
                f"the kernel would have {figures[0]:,} ops, and the search takes {figures[1]}"
            )
        case "meets_late":
            return "not_searched", (
                f"they first meet in {shown(ops[0])}, by way of a lookup's table or a cache"
            )
    return "not_searched", "they share no tensor, and no op depends on both"
