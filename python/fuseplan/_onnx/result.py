"""What `from_onnx` returns, and how it reports what became of the model's nodes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from fuseplan._core.chip.expressions import Operand
from fuseplan._core.chip.workload import Workload
from fuseplan._core.wording import counted, listed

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


@dataclass(frozen=True, repr=False)
class WorkloadImport:
    """An imported workload, and what became of the model's nodes. `print` it for the report.

    `exact`, `approximated` and `dropped` each map a treatment, in words, to the number of nodes
    of each ONNX op type that got it. Every node is counted once.
    """

    workload: Workload
    exact: Tally
    approximated: Tally
    dropped: Tally

    @property
    def report(self) -> dict[str, Any]:
        """Everything but the workload, as JSON."""
        ops = self.workload.ops
        return {
            "ops": len(ops),
            "contractions": sum(op.kind == "contraction" for op in ops),
            "macs": self.workload.macs,
            "copies": [x.name for x in ops if isinstance(x.value, Operand) and not x.operations],
            "approximate_ops": [op.name for op in ops if op.approximates],
            **tallies_json(self),
        }

    def __str__(self) -> str:
        report = self.report
        lines = [
            f"{counted(report['ops'], 'op')}, with {counted(report['contractions'], 'contraction')}"
            f" and {counted(report['macs'], 'multiply-accumulate')}"
        ]
        for key, what in {
            "copies": "copies, where no index could stand for a view",
            "approximate_ops": "ops that can be priced but not run",
        }.items():
            if report[key]:
                lines.append(f"{what}: {listed(report[key], len(report[key]))}")
        return "\n".join([*lines, *tallies_lines(self)])

    def __repr__(self) -> str:
        return f"<WorkloadImport: {len(self.workload.ops):,} ops, {self.workload.macs:,} MACs>"
