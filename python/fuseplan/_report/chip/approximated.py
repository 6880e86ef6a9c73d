"""What every output says of the ops whose cost is assumed, as an importer could only guess it."""

from fuseplan._core.chip.workload import Workload
from fuseplan._core.wording import assumed


def as_json(workload: Workload) -> dict[str, dict[str, str]]:
    """Each such op's name, with what it stands for."""
    return {"approximated_ops": {x.name: x.approximates for x in workload.ops if x.approximates}}


def notice(workload: Workload) -> str:
    """One sentence, or nothing if every op is exact."""
    return assumed(as_json(workload)["approximated_ops"])
