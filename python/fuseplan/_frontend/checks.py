"""Range checks on the arguments of the builder, the blocks, the profiles and the generator."""

from __future__ import annotations

from fuseplan._base.errors import ProblemError
from fuseplan._base.values import real_number, shown, whole_number

# The core's limits, repeated so that the error comes from the call that is wrong.
MAX_EXTENT = 1 << 26
MAX_AMOUNT = 1e100


def extent(value: object, call: str, what: str, most: int = MAX_EXTENT) -> int:
    """A positive whole number."""
    number = whole_number(value, f"{call}: {what}", ProblemError)
    if not 1 <= number <= most:
        raise ProblemError(f"{call}: {what} is {shown(value)}; it must be from 1 to {most:,}")
    return number


def amount(
    value: object, call: str, what: str, least: float = 0, most: float = MAX_AMOUNT
) -> float:
    number = value if type(value) is float else real_number(value, f"{call}: {what}", ProblemError)
    if not least <= number <= most:
        raise ProblemError(
            f"{call}: {what} is {shown(value)}; it must be from {least:g} to {most:g}"
        )
    return number


def text(value: object, what: str) -> str:
    if not isinstance(value, str) or not value:
        raise ProblemError(f"{what} is {shown(value)}; it must be a string that is not empty")
    return value
