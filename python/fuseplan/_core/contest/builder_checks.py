"""The limits on the arguments of the builder, the blocks, the profiles and the generator."""

from fuseplan._core.checks import real_between, shown, whole_between
from fuseplan._core.errors import ProblemError

# The core's limits, repeated so that the error comes from the call that is wrong.
MAX_EXTENT = 1 << 26
MAX_AMOUNT = 1e100


def extent(value: object, call: str, what: str, most: int = MAX_EXTENT) -> int:
    return whole_between(value, f"{call}: {what}", ProblemError, 1, most)


def amount(
    value: object, call: str, what: str, least: float = 0, most: float = MAX_AMOUNT
) -> float:
    return real_between(value, f"{call}: {what}", ProblemError, least, most)


def text(value: object, what: str) -> str:
    if not isinstance(value, str) or not value:
        raise ProblemError(f"{what} is {shown(value)}; it must be a string that is not empty")
    return value
