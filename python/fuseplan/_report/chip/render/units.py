"""Figures with their units."""

import math
from collections.abc import Sequence

from fuseplan._report.text import number

LIMIT_NAMES = {"arrays": "arrays", "vector": "vector unit", "dram": "DRAM", "overhead": "overhead"}


def micros(time_us: float) -> str:
    return f"{number(time_us)} µs"


def amount(value: float, unit: str = "B") -> str:
    """`4.72 MB`, in powers of 1,000."""
    return _scaled(value, 1000, ("", *"kMGTPE"), unit)


def room(size: float) -> str:
    """`1.5 MiB`, since scratchpads come in powers of two."""
    return _scaled(size, 1024, ("", "Ki", "Mi", "Gi", "Ti"), "B")


def joules(energy_uj: float) -> str:
    return _scaled(energy_uj * 1e6, 1000, ("p", "n", "µ", "m", "", "k"), "J")


def _scaled(value: float, base: int, prefixes: Sequence[str], unit: str) -> str:
    # What would round to four digits takes the next prefix.
    steps = math.ceil(math.log(value / 999.5, base)) if value > 999.5 else 0
    steps = min(steps, len(prefixes) - 1)
    return f"{value / base**steps:.3g} {prefixes[steps]}{unit}"
