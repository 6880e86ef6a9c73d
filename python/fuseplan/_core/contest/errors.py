"""The error for an illegal or malformed schedule."""

from fuseplan._core.errors import FuseplanError


class ScheduleError(FuseplanError):
    """A schedule breaks a rule of the cost model, or is not a schedule at all.

    `code` is the rule's name, or `malformed`. `subgraph` is the index of the entry that breaks
    it, or None if no single entry does. `detail` gives the numbers.
    """

    def __init__(self, code: str, detail: str, subgraph: int | None = None) -> None:
        super().__init__(code, detail, subgraph)
        self.code = code
        self.detail = detail
        self.subgraph = subgraph

    def __str__(self) -> str:
        place = "" if self.subgraph is None else f" in subgraph {self.subgraph}"
        return f"{self.code}{place}: {self.detail}"


def malformed(detail: str) -> ScheduleError:
    return ScheduleError("malformed", detail)
