"""Sizes, rates and arrays as people type them: `512K`, `100 GB/s`, `1.5GHz`, `128x128`."""

import re
from fractions import Fraction
from typing import Any

from fuseplan._core.checks import shown
from fuseplan._core.errors import MakeError

_PREFIXES = "KMGTP"
_BYTES = r"b|bytes?|(?P<bits>bits?)"
_A_SECOND = r"(?:/|p|per)(?:s|sec|second)"

# For each unit, its spellings and an example. A count has no unit.
_UNITS = {
    "": ("", "1024"),
    "B": (_BYTES, "2MiB"),
    "B/s": (rf"(?:{_BYTES}){_A_SECOND}", "100GB/s"),
    "Hz": ("hz|hertz", "1GHz"),
    "MAC/s": (rf"macs?(?:{_A_SECOND})?", "4TMAC/s"),
    "op/s": (rf"(?:fl)?ops?(?:{_A_SECOND})?", "256Gop/s"),
    "%": ("%", "80%"),
}
_NUMBER = re.compile(
    r"\+?(?P<digits>[1-9]\d{0,2}(?:,\d{3}){1,9}|\d{1,30}(?:_\d{3}){0,9}|(?=\.\d))"
    r"(?P<rest>(?:\.\d{0,30})?(?:[eE][+-]?\d{1,2})?)\s*(?P<suffix>[^\d]{0,40})"
)
_PREFIX = r"(?P<prefix>[kmgtp]i?|kilo|mega|giga|tera|peta|[kmgtp][ie]bi)?"
_SIDES = re.compile(r"[\[(]?\s*(\d{1,30}(?:\s*[x×*,]\s*[1-9]\d{0,29})*)\s*[\])]?", re.I)


def quantity(value: Any, unit: str, place: str, error: MakeError) -> Any:
    """Text as a number of `unit`, and anything else as it is.

    `kB` is 1,000 bytes and `KiB` 1,024. A size in bare `K` or `M` is binary, as `du` and `lscpu`
    print it, and a rate is decimal. A size with a prefix is rounded down to whole bytes.
    """
    if not isinstance(value, str):
        return value
    spellings, example = _UNITS[unit]
    number = _NUMBER.fullmatch(value.strip())
    suffix = "".join(number["suffix"].split()) if number else ""
    found = re.fullmatch(rf"{_PREFIX}(?P<unit>{spellings})?", suffix, re.I | re.A)
    if not number or not found or (unit == "%" and found["prefix"]):
        raise error(f"{place} is {shown(value)}; it must be a number, or like {example}")
    if doubt := _doubt(number, found, unit):
        raise error(f"{place} is {shown(value)}; {doubt}")

    amount = Fraction(re.sub("[,_]", "", number["digits"]) + number["rest"])
    amount /= 8 if found.groupdict().get("bits") else 100 if found["unit"] == "%" else 1
    if prefix := (found["prefix"] or "").upper():
        is_binary = prefix.endswith("I") or (unit == "B" and not found["unit"])
        amount *= (1024 if is_binary else 1000) ** (_PREFIXES.index(prefix[0]) + 1)
    return int(amount) if amount.denominator == 1 or (prefix and unit == "B") else float(amount)


def _doubt(number: re.Match[str], suffix: re.Match[str], unit: str) -> str | None:
    """The two ways to read a quantity, if people use both."""
    digits, prefix, name = number["digits"], suffix["prefix"] or "", suffix["unit"] or ""
    if prefix and digits.count(",") == 1 and not number["rest"]:
        whole, fraction = digits.replace(",", ""), digits.replace(",", ".")
        return f"the comma may mark thousands or decimals, so write {whole} or {fraction}"
    # In text that is all lower case, such as `64kb`, the `b` says nothing. But `bps` is a word.
    if re.fullmatch(r"b(?!it|yte).*", name) and (prefix[:1].isupper() or name == "bps"):
        as_bytes, as_bits = (prefix + unit.replace("B", word) for word in ("B", "bit"))
        return f"a small b may mean bytes or bits, so write {as_bytes} or {as_bits}"
    if prefix and not unit and not prefix.lower().endswith("i"):
        power = _PREFIXES.index(prefix[0].upper()) + 1
        return (
            f"{prefix} may count in 1,000s or 1,024s, so write "
            f"{digits}{number['rest']}e{3 * power} or {digits}{number['rest']}{prefix[0].upper()}i"
        )
    return None


def has_unit(text: str) -> bool:
    """Whether a unit or a prefix follows the number."""
    number = _NUMBER.fullmatch(text.strip())
    return bool(number and number["suffix"])


def sides(value: Any, place: str, error: MakeError) -> Any:
    """Text such as `128x32` as a list of its numbers, and anything else as it is."""
    if not isinstance(value, str):
        return value
    if found := _SIDES.fullmatch(value.strip()):
        return [int(side) for side in re.findall(r"\d+", found[1])]
    raise error(f"{place} is {shown(value)}; it must be like 128x128")


def with_unit(amount: float, unit: str) -> str:
    """`1.5 MiB` or `100 GB/s`, to four digits. Sizes are binary, unless they are round in tens."""
    is_binary = unit == "B" and (amount % 1000 != 0 or amount % 1024 == 0)
    base, power = 1024 if is_binary else 1000, 0
    while amount >= base and power < len(_PREFIXES):
        amount, power = amount / base, power + 1
    prefix = _PREFIXES[power - 1] + ("i" if is_binary else "") if power else ""
    return f"{amount:.4g} {'k' if prefix == 'K' else prefix}{unit}"
