"""What every output says of the ops whose cost is assumed, as an importer could only guess it."""

from fuseplan._core.chip.workload import Workload
from fuseplan._core.wording import counted, listed, shown

_MOST_NAMED = 8


def as_json(workload: Workload) -> dict[str, dict[str, str]]:
    """Each such op's name, with what it stands for."""
    return {"approximated_ops": {x.name: x.approximates for x in workload.ops if x.approximates}}


def notice(workload: Workload) -> str:
    """One sentence, or nothing if every op is exact."""
    by_kind: dict[str, list[str]] = {}
    for op in workload.ops:
        if op.approximates:
            by_kind.setdefault(op.approximates, []).append(op.name)
    parts = "; ".join(
        f"{listed(names, len(names), _MOST_NAMED)} ({shown(kind, 80)})"
        for kind, names in by_kind.items()
    )
    count = counted(sum(map(len, by_kind.values())), "approximated op")
    return parts and f"The cost of {count} is assumed: {parts}."
