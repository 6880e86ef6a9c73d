"""The values along one axis of a grid, as users give them."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from fuseplan._core.errors import FuseplanError

_T = TypeVar("_T")


def axis(values: Any, own: Any, name: str, read: Callable[[Any, str], _T], limit: int) -> list[_T]:
    """The distinct values, in the order given. None stands for `own`."""
    if values is None:
        values = [own]
    elif not is_list(values):
        values = [values]
    distinct: dict[_T, None] = {}
    for at, value in enumerate(values):
        if at == limit:
            raise FuseplanError(f"{name} has too many values; the limit is {limit:,}")
        distinct[read(value, f"{name}[{at}]")] = None
    if not distinct:
        raise FuseplanError(f"{name} is empty; leave it out for the default")
    return list(distinct)


def check_count(points: int, limit: int) -> None:
    if points > limit:
        raise FuseplanError(f"the grid has too many points; the limit is {limit:,}")


def is_list(value: object) -> bool:
    is_scalar = isinstance(value, str | bytes | Mapping) or getattr(value, "ndim", None) == 0
    return isinstance(value, Iterable) and not is_scalar
