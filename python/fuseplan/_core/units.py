"""Sizes and rates with units, such as `2MiB`, `100 GB/s` and `1.5GHz`."""

import re
from fractions import Fraction
from typing import Any

from fuseplan._core.checks import shown
from fuseplan._core.errors import MakeError

_PREFIXES = "KMGTP"
_EXAMPLES = {"B": "2MiB", "B/s": "100GB/s", "Hz": "1GHz"}


def quantity(value: Any, unit: str, place: str, error: MakeError) -> Any:
    """Text as a number of `unit`, and anything else as it is. `k` is 1,000 and `Ki` 1,024."""
    if not isinstance(value, str):
        return value
    number = r"(\d{1,30}(?:\.\d{0,30})?(?:e[+-]?\d{1,2})?)"
    found = re.fullmatch(
        rf"{number} ?(?:(?:([{_PREFIXES}])(i)?)?({unit}))?", value.strip(), re.I | re.A
    )
    # `Gb/s` is bits, and would be off by a factor of 8.
    if not found or ((found[2] or "").isupper() and (found[4] or "")[:1] == "b"):
        raise error(f"{place} is {shown(value)}; it must be a number, or like {_EXAMPLES[unit]}")
    power = _PREFIXES.index(found[2].upper()) + 1 if found[2] else 0
    amount = Fraction(found[1]) * (1024 if found[3] else 1000) ** power
    return int(amount) if amount.denominator == 1 else float(amount)


def with_unit(amount: float, unit: str) -> str:
    """`1.5 MiB` or `100 GB/s`, to four digits. Sizes are binary, unless they are round in tens."""
    is_binary = unit == "B" and (amount % 1000 != 0 or amount % 1024 == 0)
    base, power = 1024 if is_binary else 1000, 0
    while amount >= base and power < len(_PREFIXES):
        amount, power = amount / base, power + 1
    prefix = _PREFIXES[power - 1] + ("i" if is_binary else "") if power else ""
    return f"{amount:.4g} {'k' if prefix == 'K' else prefix}{unit}"
