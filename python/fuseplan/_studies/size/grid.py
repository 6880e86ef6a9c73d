"""The chips that a sizing covers, and which of them starts from which."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, Protocol, TypeVar

from fuseplan._core.chip.chip import Chip
from fuseplan._core.chip.errors import ChipError
from fuseplan._core.chip.workload import Workload
from fuseplan._core.errors import placed
from fuseplan._studies.axes import axis, check_count, is_list

SWEPT = ("scratchpad_bytes", "dram_bytes_per_second", "array")

# The final pass prices every point's mapping at every bandwidth.
MAX_POINTS = 2_000
# Each run of this many sizes is solved in turn. Longer runs would leave workers idle.
_RUN = 3
_LARGEST_DEFAULT = 2**30
_FEWEST_DOUBLINGS = 6


class _Placed(Protocol):
    @property
    def scratchpad_bytes(self) -> int: ...
    @property
    def dram_bytes_per_second(self) -> float: ...
    @property
    def array(self) -> tuple[int, int]: ...


_P = TypeVar("_P", bound=_Placed)


def chip_grid(
    workload: Workload, chip: Chip, scratchpad: Any, bandwidth: Any, array: Any
) -> list[Chip]:
    """Every combination, checked, with the scratchpad varying fastest."""

    def values(given: Any, name: str, key: str) -> list[Any]:
        def read(value: Any, place: str) -> Any:
            if key == "array" and not is_list(value):
                value = value, value
            with placed(place, ChipError):
                return getattr(replace(chip, **{key: value}), key)

        return axis(given, getattr(chip, key), name, read, MAX_POINTS)

    bandwidths = values(bandwidth, "bandwidth", "dram_bytes_per_second")
    arrays = values(array, "array", "array")
    if scratchpad is None:
        scratchpad = _default_sizes(workload, chip, min(rows * columns for rows, columns in arrays))
    sizes = values(scratchpad, "scratchpad", "scratchpad_bytes")
    check_count(len(sizes) * len(bandwidths) * len(arrays), MAX_POINTS)
    return [
        replace(chip, scratchpad_bytes=size, dram_bytes_per_second=rate, array=shape)
        for shape in arrays
        for rate in bandwidths
        for size in sizes
    ]


def _default_sizes(workload: Workload, chip: Chip, cells: int) -> list[int]:
    """The chip's own, and powers of two from one array of floats to twice any op's tensors."""
    bits = {
        name: tensor.size * (tensor.bits or chip.float_bits)
        for name, tensor in workload.tensors.items()
    }
    touched = (
        {op.output.tensor, *(part.tensor for operand in op.operands for part in operand.parts)}
        for op in workload.ops
    )
    most = max(sum(bits[name] for name in names) for names in touched) // 8
    last = (min(2 * most, _LARGEST_DEFAULT) - 1).bit_length()
    first = min((cells * chip.float_bits // 8).bit_length() - 1, last - _FEWEST_DOUBLINGS)
    return sorted({chip.scratchpad_bytes, *(2**n for n in range(max(first, 0), last + 1))})


def curves(points: Iterable[_P]) -> list[list[_P]]:
    """The points of each bandwidth and array, by rising scratchpad."""
    found: dict[object, list[_P]] = {}
    for point in points:
        found.setdefault((point.dram_bytes_per_second, point.array), []).append(point)
    return [sorted(curve, key=lambda point: point.scratchpad_bytes) for curve in found.values()]


def leaders(grid: Sequence[Chip]) -> dict[Chip, Chip]:
    """A point starts from the next smaller one, whose mapping is sure to fit it."""
    return {
        larger: smaller
        for curve in curves(grid)
        for at, (smaller, larger) in enumerate(pairwise(curve), 1)
        if at % _RUN
    }
