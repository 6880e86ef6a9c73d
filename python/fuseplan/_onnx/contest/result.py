"""What `from_onnx` returns."""

from dataclasses import dataclass
from typing import Any

from fuseplan._core.contest import Graph, OpType
from fuseplan._core.contest.profile import HardwareProfile
from fuseplan._onnx.tallies import Tally, tallies_json, tallies_lines


@dataclass(frozen=True, repr=False)
class OnnxImport:
    """An imported graph, and what became of the model's nodes. `print` it for the report.

    `exact`, `approximated` and `dropped` each map a treatment, in words, to the number of nodes
    of each ONNX op type that got it. Every node is counted once. `layout_ops` of the graph's ops
    stand for no node: they copy data from one 2-D layout to another.
    """

    graph: Graph
    profile: HardwareProfile
    exact: Tally
    approximated: Tally
    dropped: Tally
    layout_ops: int

    @property
    def matmul_macs(self) -> int:
        """The multiply-accumulates of the graph's MatMuls."""
        tensors = self.graph.tensors
        return sum(
            tensors[op.output_tensor_ids[0]].size * tensors[op.input_tensor_ids[0]].width
            for op in self.graph.operations
            if op.op_type is OpType.MATMUL
        )

    @property
    def report(self) -> dict[str, Any]:
        """Everything but the graph, as `fuseplan import --json` prints it."""
        return {
            "ops": self.graph.op_count,
            "tensors": self.graph.tensor_count,
            "matmuls": sum(op.op_type is OpType.MATMUL for op in self.graph.operations),
            "matmul_macs": self.matmul_macs,
            "layout_ops": self.layout_ops,
            "hardware": self.profile.to_json(),
            **tallies_json(self),
        }

    def __str__(self) -> str:
        report = self.report
        lines = [
            "{ops:,} ops on {tensors:,} tensors; {matmuls:,} MatMuls do {matmul_macs:,} "
            "multiply-accumulates".format(**report),
            f"{self.layout_ops:,} of the ops only copy data between 2-D layouts",
            f"hardware: {self.profile.name}; latencies are in microseconds",
        ]
        return "\n".join([*lines, *tallies_lines(self)])

    def __repr__(self) -> str:
        return f"<OnnxImport: {self.graph.op_count:,} ops, {self.matmul_macs:,} MatMul MACs>"
