"""What `from_onnx` returns."""

from dataclasses import dataclass
from typing import Any

from fuseplan._core.chip.expressions import Operand
from fuseplan._core.chip.workload import Workload
from fuseplan._core.wording import counted, listed
from fuseplan._onnx.tallies import Tally, tallies_json, tallies_lines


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
