"""Checks on the values that users give."""

from functools import partial

from fuseplan._core import checks
from fuseplan.pipeline._errors import PipelineError

# No sum over a plan's ops, nor its square, can then overflow.
MAX_TIME = 1e100
MAX_COUNT = 2**32 - 1

whole = partial(checks.whole_between, error=PipelineError, most=MAX_COUNT)
one_of = partial(checks.one_of, error=PipelineError)
not_negative = partial(checks.real_between, error=PipelineError, most=MAX_TIME)


def check_type(value: object, expected: type, place: str) -> None:
    if not isinstance(value, expected):
        raise TypeError(
            f"{place} must be a fuseplan.pipeline.{expected.__name__}, not {type(value).__name__}"
        )
