"""The chip model's errors."""

import enum
from typing import Any

from fuseplan._core.errors import FuseplanError, ProblemError


class WorkloadError(ProblemError):
    """A workload is malformed. The message names the op or tensor."""


class ChipError(ProblemError):
    """A chip is malformed. The message names the key."""


class Status(enum.IntEnum):
    """A batch row's verdict. `status.name.lower()` is the `MappingError.code`."""

    OK = 0
    BAD_OPS = 1
    DISCONNECTED = 2
    INPUT_UNAVAILABLE = 3
    BAD_HOLD = 4
    BAD_LOOP = 5
    BAD_BUFFER = 6
    BAD_STREAM = 7
    READERS_APART = 8
    TOO_LARGE = 9
    OUT_OF_MEMORY = 10
    OPS_MISSING = 11
    BAD_UNIT = 12
    OUT_OF_DRAM = 13


class MappingError(FuseplanError):
    """A mapping breaks a rule of the chip model, or is not a mapping at all.

    `code` is the rule's name, `malformed`, or `unplaced` if its buffers could not get addresses.
    `kernel` is the index of the kernel that breaks it, or None if no single one does. `detail`
    gives the names and numbers.
    """

    def __init__(self, code: str, detail: str, kernel: int | None = None) -> None:
        super().__init__(code, detail, kernel)
        self.code = code
        self.detail = detail
        self.kernel = kernel

    def __str__(self) -> str:
        place = "" if self.kernel is None else f" in kernel {self.kernel}"
        return f"{self.code}{place}: {self.detail}"


class NoMappingError(FuseplanError):
    """No legal mapping was found.

    `op` names the op that needs the most room, and `scratchpad_bytes` is a size that would do, or
    None if that op is too large to price. If it is DRAM that is too small, `scratchpad_bytes` is
    None too, and `dram_bytes` is a capacity that would do.
    """

    def __init__(
        self, message: str, op: str, scratchpad_bytes: int | None, dram_bytes: int | None = None
    ) -> None:
        super().__init__(message)
        self.op = op
        self.scratchpad_bytes = scratchpad_bytes
        self.dram_bytes = dram_bytes

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.op, self.scratchpad_bytes), self.__dict__


def malformed(detail: str) -> MappingError:
    return MappingError("malformed", detail)
