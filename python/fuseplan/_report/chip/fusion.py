"""`why_not_fused` and its result."""

from fuseplan._core.checks import shown
from fuseplan._core.chip.evaluate import evaluate
from fuseplan._core.chip.mapping import Mapping
from fuseplan._core.chip.solve import Objective, checked_objective
from fuseplan._core.chip.workload import Workload
from fuseplan._core.errors import FuseplanError
from fuseplan._core.keys import near_miss
from fuseplan._core.values import brief
from fuseplan._report.chip.records import FusionRecord
from fuseplan._report.chip.render.verdict import verdict_report
from fuseplan._report.chip.splicing import Splicer
from fuseplan._report.chip.verdicts import judged


class FusionVerdict(FusionRecord):
    """Why two ops are not in one kernel. `print` says it in words."""

    __slots__ = ()

    def __str__(self) -> str:
        return verdict_report(self)

    def __repr__(self) -> str:
        return f"<FusionVerdict: {self.reason}, kernels {self.kernels[0]} and {self.kernels[1]}>"


def why_not_fused(
    mapping: Mapping, op_a: str, op_b: str, *, objective: Objective = "latency"
) -> FusionVerdict:
    """The rule that keeps two ops apart, or else the best mapping found with them in one kernel.

    The ops are given by name, and the mapping must be legal. Kernels that the fusion changes are
    searched anew; the others stay as they are.
    """
    current, goal = evaluate(mapping), checked_objective(objective, mapping.chip)
    a, b = (_op_number(mapping.workload, name) for name in (op_a, op_b))
    if a == b:
        raise FuseplanError(f"both ops are {brief(op_a)}; fusing takes two")
    return judged(FusionVerdict, Splicer(mapping, goal), current, goal, a, b)


def _op_number(workload: Workload, name: str) -> int:
    if not isinstance(name, str):
        raise FuseplanError(f"an op is {shown(name)}; it must be a name")
    if name not in workload._op_ids:
        endings = (own for own in workload._op_ids if own.endswith(f".{name}"))
        meant = next(endings, None) or near_miss(name, workload._op_ids)
        hint = f"; did you mean {brief(meant)}?" if meant else ""
        raise FuseplanError(f"no op is named {brief(name)}{hint}")
    return workload._op_ids[name]
