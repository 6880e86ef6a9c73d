"""The ways in which a sweep ends early. Each carries the result so far."""

from typing import Any

from fuseplan._core.errors import FuseplanError


class SweepError(FuseplanError):
    """Some points could not be solved, as when a worker dies. `result` holds the others."""

    def __init__(self, message: str, result: Any) -> None:
        super().__init__(message)
        self.result = result

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.result)


class SweepInterrupted(KeyboardInterrupt):
    """Ctrl-C during a sweep.

    `result` holds the points that were finished, and `resumable` says whether a rerun finds them.
    """

    def __init__(self, result: Any, resumable: bool = False) -> None:
        super().__init__(result)
        self.result = result
        self.resumable = resumable
