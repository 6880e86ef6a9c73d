"""The errors and the warning that all models share."""

from collections.abc import Callable

__all__ = ["FuseplanError", "FuseplanWarning", "MissingExtraError", "ProblemError"]

MakeError = Callable[[str], Exception]
"""Makes an exception from a message."""


class FuseplanError(ValueError):
    """The base of every error that fuseplan raises for bad input."""


class ProblemError(FuseplanError):
    """A problem is malformed. The message names the key, op or tensor."""


class MissingExtraError(FuseplanError, ImportError):
    """A feature needs an optional dependency. The message says how to install it."""


class FuseplanWarning(UserWarning):
    """Input was accepted, but may not say what its author meant."""


class placed:
    """Puts `place` in front of an error from within its block, and makes that with `error`."""

    def __init__(self, place: str, error: MakeError) -> None:
        self._place, self._error = place, error

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, fault: BaseException | None, trace: object) -> None:
        if isinstance(fault, FuseplanError):
            # An error with a code has its message apart, and `error` puts the code in front again.
            raise self._error(f"{self._place}: {getattr(fault, 'detail', fault)}") from None
