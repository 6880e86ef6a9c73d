"""Maps one part, in two short searches.

Alone, a short search may fuse a norm or a scale into the product that reads it, and then repeat
that work on every core, at several times the cost. So the first search only tiles the kernels that
servers use. The second is free, and keeps the first's mapping unless it finds a better.
"""

import contextlib
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from fuseplan._core.chip.chip import Chip
from fuseplan._core.chip.errors import NoMappingError
from fuseplan._core.chip.ops import Op
from fuseplan._core.chip.solve import Solution, solve
from fuseplan._core.chip.workload import Workload
from fuseplan._studies.study import refuse_interrupted

_ITERATIONS_PER_OP = 3000
# Latent attention and experts have many small ops, which need little search.
_MOST_ITERATIONS = 60_000


def solved(workload: Workload, chip: Chip, limits: Mapping[str, Any]) -> Solution:
    """`limits` are `solve`'s, for both searches together."""
    seconds, iterations = limits["time_limit"], limits["iterations"]
    if seconds is None and iterations is None:
        iterations = min(_ITERATIONS_PER_OP * len(workload.ops), _MOST_ITERATIONS)
    half = {"time_limit": seconds and seconds / 2, "iterations": iterations and iterations // 2}

    def search(**options: Any) -> Solution:
        solution = solve(workload, chip, **{**limits, **half}, **options)
        refuse_interrupted(solution.stop_reason)
        return solution

    plain = None
    # Those kernels may not fit a small scratchpad.
    with contextlib.suppress(NoMappingError):
        plain = search(kernels=_plain_kernels(workload)).mapping
    return search(initial=plain)


def _plain_kernels(workload: Workload) -> list[list[str]]:
    """Each product with a weight, what fetches or widens that, and the elementwise ops after it."""
    tensors, readers = workload.tensors, defaultdict[str, list[Op]](list)
    makers: dict[str, list[Op]] = {name: [] for name, x in tensors.items() if x.kind == "weight"}
    for op in workload.ops:
        for part in (part for operand in op.operands for part in operand.parts):
            readers[part.tensor].append(op)
    for op in workload.ops:
        sources = [op.table] if op.table else op.inputs
        if len(readers[op.output.tensor]) == 1 and all(name in makers for name in sources):
            makers[op.output.tensor] = [*(x for name in sources for x in makers[name]), op]

    kernels, taken = [], set[str]()
    # Of two products that one op reads, the later takes it.
    for op in reversed(workload.ops):
        if op.kind != "contraction" or makers.keys().isdisjoint(op.inputs):
            continue
        ops = [*(x for name in op.inputs for x in makers.get(name, ())), op]
        while len(after := readers[ops[-1].output.tensor]) == 1:
            (last,) = after
            is_alike = tensors[last.output.tensor].shape == tensors[op.output.tensor].shape
            if last.kind != "vector" or last.reduction or not is_alike or last.name in taken:
                break
            ops.append(last)
        kernels.append([x.name for x in ops])
        taken.update(kernels[-1])
    return kernels
