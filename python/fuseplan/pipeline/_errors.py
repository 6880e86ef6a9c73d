"""The errors that pipelines raise."""

from collections.abc import Iterable

from fuseplan._core.errors import FuseplanError


class PipelineError(FuseplanError):
    """A plan, its durations, a timeline or an option is wrong."""


class DeadlockError(PipelineError):
    """Ops wait for each other. `cycle` names them: each waits for the next, the last for the first.

    `Op.parse` reads the names.
    """

    def __init__(self, message: str, cycle: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.cycle = tuple(cycle)
