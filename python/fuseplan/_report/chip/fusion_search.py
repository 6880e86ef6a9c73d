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
            room, detail = figures[0] if figures else None, None
            if room and room <= chip.scratchpad_bytes and (others := _other_memories(chip)):
                room, detail = None, f"the scratchpad would do, which leaves {others}"
            yield verdict(kind, fused_ops=ops, room_bytes=room, detail=detail)
        else:
            reason, detail = _obstacle(workload, kind, ops, figures)
            yield verdict(reason, detail=detail)


def _other_memories(chip: Chip) -> str:
    sizes = {"the shared buffer": chip.shared_bytes, "the accumulators": chip.accumulator_bytes}
    return " or ".join(name for name, size in sizes.items() if size)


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
