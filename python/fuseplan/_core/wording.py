"""Names and figures as every report shows them."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice

LONGEST_NAME = 60


def shown(name: str, most: int = LONGEST_NAME) -> str:
    """On one line, with no control characters. A long name keeps its end, which tells it apart."""
    if not name.isprintable():
        name = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in name[-most - 1 :])
    if len(name) <= most:
        return name
    # From the start of a word, unless that leaves too little.
    word = re.compile(r"[./_:]").search(name, len(name) - most + 2, len(name) - most // 3)
    return "..." + name[word.end() if word else 3 - most :]


def listed(names: Iterable[str], count: int, most: int = 3, longest: int = LONGEST_NAME) -> str:
    """The first few of `count` names."""
    first = ", ".join(shown(name, longest) for name in islice(names, most))
    return first if count <= most else f"{first} +{count - most:,}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def assumed(ops: Mapping[str, str]) -> str:
    """One sentence on approximated ops, from what each stands for. Nothing if there are none."""
    by_kind: dict[str, list[str]] = {}
    for name, kind in ops.items():
        by_kind.setdefault(kind, []).append(name)
    parts = "; ".join(
        f"{listed(names, len(names), 8, 160)} ({shown(kind, 80)})"
        for kind, names in by_kind.items()
    )
    return parts and f"The cost of {counted(len(ops), 'approximated op')} is assumed: {parts}."


def percent(part: float, whole: float) -> str:
    """Never 0% of something, nor 100% of less than all."""
    share = 100 * part / whole if whole else 0.0
    if 0 < share < 0.5:
        return "<1%"
    return ">99%" if 99.5 <= share < 100 - 1e-9 else f"{share:,.0f}%"


def by(sizes: Sequence[int]) -> str:
    return "x".join(map(str, sizes))


def run_of(first: int, end: int) -> str:
    """`3-7`, for a range that stops before `end`."""
    return str(first) if end == first + 1 else f"{first}-{end - 1}"
