"""What became of an imported model's nodes, as both importers report it."""

from collections.abc import Mapping
from typing import Any, Protocol

from fuseplan._core.wording import counted

Tally = Mapping[str, Mapping[str, int]]
"""For each treatment, in words, the number of nodes of each ONNX op type that got it."""

KINDS = ("exact", "approximated", "dropped")


class Tallied(Protocol):
    @property
    def exact(self) -> Tally: ...
    @property
    def approximated(self) -> Tally: ...
    @property
    def dropped(self) -> Tally: ...


def tallies_json(imported: Tallied) -> dict[str, Any]:
    return {
        kind: {how: dict(counts) for how, counts in getattr(imported, kind).items()}
        for kind in KINDS
    }


def tallies_lines(imported: Tallied) -> list[str]:
    lines = []
    for kind, tally in tallies_json(imported).items():
        total = sum(sum(counts.values()) for counts in tally.values())
        lines += ["", f"{kind}: {counted(total, 'node')}"]
        for how, counts in tally.items():
            lines += [f"  {how}", "    " + ", ".join(f"{n:,} {op}" for op, n in counts.items())]
    return lines
