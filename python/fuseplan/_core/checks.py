"""Numbers and lists as users give them, from JSON or from numpy.

`place` names the value in a message, and `error` makes the exception from that message.
"""

import math
import numbers
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from fuseplan._core.errors import FuseplanError, MakeError
from fuseplan._core.values import brief

_N = TypeVar("_N", int, float)

_INT64_END = 2**63
_LONGEST_LIST = 2**26
_ROUNDING = 1e-9
_NO_JOINS = str.maketrans("", "", "-_ ")


def shown(value: object) -> str:
    """A value as a message quotes it."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None:
        return "null"
    if isinstance(value, bool):
        return f"the boolean {str(value).lower()}"
    if isinstance(value, str):
        return f"the string {brief(value)}"
    if isinstance(value, float) and math.isnan(value):
        return "NaN"
    return brief(value)


def _scalar(value: Any) -> Any:
    return value[()] if isinstance(value, np.ndarray) and value.ndim == 0 else value


def _is_real(value: object) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool | np.timedelta64)


def whole_number(value: Any, place: str, error: MakeError = FuseplanError) -> int:
    """Takes `128`, `128.0` and numpy's forms of them. Nothing is ever truncated."""
    if type(value) is int:
        return value
    value = _scalar(value)
    if _is_real(value) and abs(value) < math.inf and int(value) == value:
        return int(value)
    raise error(f"{place} is {shown(value)}; it must be a whole number")


def real_number(value: Any, place: str, error: MakeError = FuseplanError) -> float:
    """Any finite number, as a float."""
    if type(value) is float and math.isfinite(value):
        return value
    value = _scalar(value)
    try:
        if _is_real(value) and math.isfinite(value):
            return float(value)
    except OverflowError:
        pass
    raise error(f"{place} is {shown(value)}; it must be a finite number")


def whole_between(
    value: Any, place: str, error: MakeError = FuseplanError, least: int = 1, most: float = math.inf
) -> int:
    return _in_range(whole_number(value, place, error), place, error, least, most)


def real_between(
    value: Any,
    place: str,
    error: MakeError = FuseplanError,
    least: float = 0,
    most: float = math.inf,
) -> float:
    return _in_range(real_number(value, place, error), place, error, least, most) + 0.0  # Not -0.


def _in_range(number: _N, place: str, error: MakeError, least: float, most: float) -> _N:
    if least <= number <= most:
        return number
    if number > most:
        rule = f"the limit is {most:{',' if isinstance(most, int) else 'g'}}"
    else:
        rule = f"it must be at least {least:g}" if least else "it cannot be negative"
    raise error(f"{place} is {shown(number).removesuffix('.0')}; {rule}")


def one_of(
    value: object, choices: Collection[str], place: str, error: MakeError = FuseplanError
) -> str:
    """Takes any letter case, and words joined by hyphens, underscores, spaces or nothing."""
    if isinstance(value, str):
        if (lower := value.lower()) in choices:
            return lower
        for choice in choices:
            if choice.translate(_NO_JOINS) == lower.translate(_NO_JOINS):
                return choice
    raise error(f"{place} is {shown(value)}; it must be one of {', '.join(choices)}")


def as_list(values: Any, place: str, error: MakeError = FuseplanError) -> Sequence[Any]:
    """A list, tuple, range, array or iterator as a sequence of plain Python values."""
    if isinstance(values, Iterator):
        values = list(islice(values, _LONGEST_LIST + 1))
    if isinstance(values, np.ndarray) and values.ndim > 0:
        check_length(values, _LONGEST_LIST, place, error)
        items: list[Any] = values.tolist()
        return items
    if isinstance(values, Sequence) and not isinstance(values, str | bytes | bytearray):
        check_length(values, _LONGEST_LIST, place, error)
        return values
    raise error(f"{place} is {shown(values)}; it must be a list")


def check_length(values: Any, limit: int, place: str, error: MakeError = FuseplanError) -> None:
    """Looks before anything is copied: a range or a broadcast array can be of any length."""
    if isinstance(values, np.ndarray):
        too_long = values.size > limit
    elif isinstance(values, range):
        too_long = bool(values[limit:])
    else:
        too_long = isinstance(values, Sequence) and len(values) > limit
    if too_long:
        raise error(f"{place} is too long; the limit is {limit:,} entries")


def thread_request(threads: Any) -> int | None:
    """A `threads` argument: a positive number, or None for all cores."""
    return None if threads is None else min(whole_between(threads, "threads"), 2**16)


def whole_numbers(values: Any, place: str, error: MakeError = FuseplanError) -> tuple[int, ...]:
    if type(values) is not list and type(values) is not tuple:
        values = as_list(values, place, error)
    if set(map(type, values)) <= {int}:
        return tuple(values)
    return tuple(whole_number(value, f"{place}[{at}]", error) for at, value in enumerate(values))


def int64_array(values: Any, place: str, error: MakeError = FuseplanError) -> NDArray[np.int64]:
    """Whole numbers of any type, layout and shape as an aligned C-ordered int64 array.

    An array that is in that form already is returned as it is.
    """
    if isinstance(values, np.ndarray) and np.any(getattr(values, "mask", False)):
        raise error(f"{place} has masked entries")
    if not isinstance(values, np.ndarray) and hasattr(values, "__array__"):
        values = np.asarray(values)
    if not isinstance(values, np.ndarray):
        # As objects, so that numpy neither reads True as 1 nor rounds a large integer.
        rows = as_list(values, place, error)
        try:
            values = np.array(rows, dtype=object)
        except ValueError:
            raise error(f"{place} has rows of unequal length") from None
    array: NDArray[Any] = np.asarray(values)
    if not _fits_int64(array):
        for index, value in np.ndenumerate(array):
            item = place + "".join(f"[{at}]" for at in index)
            if not -_INT64_END <= whole_number(value, item, error) < _INT64_END:
                raise error(f"{item} is {shown(value)}, which is out of range")
    return np.require(array, np.int64, ["C", "A"])


def _fits_int64(array: NDArray[Any]) -> bool:
    """A quick test that may say no when the answer is yes."""
    kind = array.dtype.kind
    if kind == "i" or array.size == 0:
        return True
    if kind == "f":
        whole = bool((np.floor(array) == array).all())
    else:
        whole = kind == "u" or (kind == "O" and set(map(type, array.flat)) == {int})
    return (
        whole
        and array.min(keepdims=True).item() >= -_INT64_END
        and (array.max(keepdims=True).item() < _INT64_END)
    )


def capped(value: float, limit: float, fault: str, error: MakeError = RuntimeError) -> float:
    """`value`, which only rounding may carry past `limit`."""
    if value > limit * (1 + _ROUNDING):
        raise error(f"{fault}: {value!r} is above {limit!r}")
    return min(value, limit)


def bound_below(bound: float, value: float, fault: str, error: MakeError = RuntimeError) -> float:
    """As `capped`. A bound that is met may still differ in its last digits, and becomes `value`."""
    bound = capped(bound, value, fault, error)
    return value if bound > value * (1 - 1e-12) else bound


def index_below(
    index: int, count: int, kind: str, owner: str, error: MakeError = FuseplanError
) -> int:
    if not 0 <= index < count:
        raise error(
            f"there is no {kind} {brief(index)}; the {owner} has {count:,}, numbered from 0"
        )
    return index
