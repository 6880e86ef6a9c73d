"""Checks on the values that users give."""

from collections.abc import Collection

from fuseplan._base.values import real_number, shown, whole_number
from fuseplan.pipeline._errors import PipelineError

# No sum over a plan's ops, nor its square, can then overflow.
MAX_TIME = 1e100
MAX_COUNT = 2**32 - 1


def whole(value: object, place: str, *, least: int = 1, most: int = MAX_COUNT) -> int:
    number = whole_number(value, place, PipelineError)
    if number < least:
        raise PipelineError(f"{place} is {shown(number)}; it must be at least {least}")
    if number > most:
        raise PipelineError(f"{place} is {shown(number)}; the limit is {most:,}")
    return number


def not_negative(value: object, place: str, *, most: float = MAX_TIME) -> float:
    number = real_number(value, place, PipelineError)
    if number < 0:
        raise PipelineError(f"{place} is {number:g}; it must not be negative")
    if number > most:
        raise PipelineError(f"{place} is {number:g}; the limit is {most:g}")
    return abs(number)  # Not -0.0.


def one_of(value: object, choices: Collection[str], place: str) -> str:
    """Takes any letter case."""
    if isinstance(value, str) and value.lower() in choices:
        return value.lower()
    raise PipelineError(f"{place} is {shown(value)}; it must be one of {', '.join(choices)}")


def check_type(value: object, expected: type, place: str) -> None:
    if not isinstance(value, expected):
        raise TypeError(
            f"{place} must be a fuseplan.pipeline.{expected.__name__}, not {type(value).__name__}"
        )
