"""The hardware that a sweep covers."""

from collections.abc import Callable
from typing import Any, TypeVar

from fuseplan._core.checks import real_number, whole_number, whole_numbers
from fuseplan._core.contest import Graph, HardwareSpec
from fuseplan._core.errors import ProblemError
from fuseplan._studies.axes import axis, check_count, is_list

# The final pass prices every point's schedule at every point.
MAX_POINTS = 10_000

_T = TypeVar("_T")


def hardware_grid(graph: Graph, capacity: Any, bandwidth: Any, native: Any) -> list[HardwareSpec]:
    """Every combination, checked, with capacity varying fastest. None is the graph's own value."""
    own = graph.hardware
    capacities = _axis(capacity, own.fast_memory_capacity, "capacity", whole_number)
    bandwidths = _axis(bandwidth, own.slow_memory_bandwidth, "bandwidth", real_number)
    natives = _axis(native, own.native_granularity, "native", _native_size)
    check_count(len(capacities) * len(bandwidths) * len(natives), MAX_POINTS)
    grid = [HardwareSpec(c, b, n) for n in natives for b in bandwidths for c in capacities]
    for hardware in grid:
        graph.with_hardware(hardware)
    return grid


def _axis(values: Any, own: Any, name: str, read: Callable[..., _T]) -> list[_T]:
    return axis(values, own, name, lambda x, place: read(x, place, ProblemError), MAX_POINTS)


def _native_size(value: Any, place: str, error: type[ProblemError]) -> tuple[int, ...]:
    """One number is a square. A k that equals w is left out, since that is its default."""
    if not is_list(value):
        return (whole_number(value, place, error),) * 2
    sizes = whole_numbers(value, place, error)
    return sizes[:2] if len(sizes) == 3 and sizes[2] == sizes[0] else sizes
