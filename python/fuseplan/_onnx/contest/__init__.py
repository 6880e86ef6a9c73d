"""From an ONNX model to a contest graph, by way of the model's workload.

`layouts` decides how each op lies in two dimensions, and `unrolling` writes out its pieces.
"""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from fuseplan._core.checks import shown
from fuseplan._core.contest import Graph, HardwareSpec, OpType
from fuseplan._core.contest.profile import HardwareLike, HardwareProfile, as_profile
from fuseplan._core.errors import ProblemError
from fuseplan._core.extras import require
from fuseplan._core.files import StrPath
from fuseplan._core.values import FrozenDict
from fuseplan._onnx.contest.layouts import Layouts
from fuseplan._onnx.contest.unrolling import NoRoom, Unroller, check_size
from fuseplan._onnx.entry import in_file
from fuseplan._onnx.result import Tally, tallies_json, tallies_lines

if TYPE_CHECKING:
    from numpy.typing import ArrayLike
    from onnx import ModelProto

    from fuseplan._onnx.lowering import ModelGraph
    from fuseplan._onnx.reader import Node

__all__ = ["DEPTHWISE", "OnnxImport", "from_onnx"]

DEPTHWISE = ("matmul", "vector")


@dataclass(frozen=True, repr=False)
class OnnxImport:
    """An imported `graph`, and what became of the model's nodes. `print` it for the report.

    - `profile` is the hardware that its costs come from.
    - `exact`, `approximated` and `dropped` each map a treatment, in words, to the number of nodes
      of each ONNX op type that got it. Every node is counted once.
    - `layout_ops` of the graph's ops stand for no node: they copy data between 2-D layouts.
    - `approximated_ops` gives the op type of each node, by name, whose cost is only assumed. In
      the graph, the names of its ops say so.
    """

    graph: Graph
    profile: HardwareProfile
    exact: Tally
    approximated: Tally
    dropped: Tally
    layout_ops: int
    approximated_ops: Mapping[str, str] = field(default_factory=FrozenDict)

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
            "approximated_ops": dict(self.approximated_ops),
            **tallies_json(self),
        }

    def __str__(self) -> str:
        lines = [
            "{ops:,} ops on {tensors:,} tensors; {matmuls:,} MatMuls do {matmul_macs:,} "
            "multiply-accumulates".format(**self.report),
            f"{self.layout_ops:,} of the ops only copy data between 2-D layouts",
            f"hardware: {self.profile.name}; latencies are in microseconds",
            *(
                f"the cost of {x!r} ({kind}) is assumed"
                for x, kind in self.approximated_ops.items()
            ),
        ]
        return "\n".join([*lines, *tallies_lines(self)])

    def __repr__(self) -> str:
        return f"<OnnxImport: {self.graph.op_count:,} ops, {self.matmul_macs:,} MatMul MACs>"


def from_onnx(
    path: StrPath | ModelProto,
    dims: Mapping[str, int] | None = None,
    hardware: HardwareLike = None,
    *,
    constants: Mapping[str, ArrayLike] | None = None,
    drop_outputs: Iterable[str] = (),
    depthwise: Literal["matmul", "vector"] = "matmul",
) -> OnnxImport:
    """Imports an ONNX file, or a loaded model. Needs the `onnx` extra, and no weights' values.

    - `dims`, `constants` and `drop_outputs` size the model's dimensions, fix its inputs and leave
      out its outputs, as in `fuseplan.chip.from_onnx`.
    - `hardware` is a `HardwareProfile`, a shipped one's name or a file. The default is `medium`.
    - `depthwise="vector"` makes a depthwise convolution one Pointwise, which `matmul_macs` does
      not count. By default it is a MatMul for each channel.

    What cannot be imported raises `ProblemError`, which names the node.
    """
    require("onnx", extra="onnx", feature="ONNX import")
    from fuseplan._onnx.lowering import ModelGraph
    from fuseplan._onnx.ops.workload import Widths

    if depthwise not in DEPTHWISE:
        raise ProblemError(f"depthwise is {shown(depthwise)}; it must be 'matmul' or 'vector'")
    profile = as_profile(hardware)
    # Through a profile's units and back, a bandwidth can change in its last digit.
    spec = hardware if isinstance(hardware, HardwareSpec) else profile.spec
    with in_file(path):
        dims = {} if dims is None else dims
        model = ModelGraph(path, dims, constants=constants, drop_outputs=drop_outputs, skips=False)
        workload = model.imported(Widths()).workload
        on_vector_unit = {
            op.name
            for op in workload.ops
            if depthwise == "vector" and op.kind == "contraction"
            if _is_depthwise(model.origins[op.name])
        }

        def lowered(all_in_bands: bool) -> OnnxImport:
            layouts = Layouts(workload, spec.fast_memory_capacity, on_vector_unit, all_in_bands)
            return _unrolled(model, layouts, Unroller(layouts, profile, spec), profile)

        try:
            return lowered(all_in_bands=False)
        except ProblemError as error:
            if not isinstance(error.__cause__ or error, NoRoom):
                raise
        # Nothing can cut up a side that is longer than the scratchpad, so it must be made in bands.
        return lowered(all_in_bands=True)


def _is_depthwise(node: Node) -> bool:
    is_convolution = "Conv" in node.op_type and node.op_type != "ConvTranspose"
    return is_convolution and 1 < node.attribute("group", 1) == node.fact(0).shape[1]


def _unrolled(
    model: ModelGraph, layouts: Layouts, unroller: Unroller, profile: HardwareProfile
) -> OnnxImport:
    from fuseplan._onnx.reader.layers import layers

    steps = [(step, model.origins.get(step.op.name)) for step in layouts.steps]
    # Steps are counted before any is written, so that a model past a limit is refused at once.
    total = 0
    for step, node in steps:
        with node.blame() if node else contextlib.nullcontext():
            check_size(step.pieces, total := total + step.pieces + step.copies)
    node_layers, assumed, uses = layers(model.network), {}, Counter[str]()
    for step, node in steps:
        label = node.name if node else step.op.name
        uses[name := label + step.suffix] += 1
        name += f"#{uses[name]}" if uses[name] > 1 else ""
        if step.op.approximates:
            assumed[label] = step.op.approximates
            name += f" (assumed cost of {step.op.approximates})"
        with node.blame() if node else contextlib.nullcontext():
            unroller.add(step, name, node_layers[node.number] if node else None)
    return OnnxImport(
        unroller.graph(),
        profile,
        **_tallies(model, layouts.losses),
        layout_ops=unroller.layout_ops,
        approximated_ops=FrozenDict(assumed),
    )


def _tallies(model: ModelGraph, losses: Mapping[str, tuple[str, str]]) -> dict[str, Tally]:
    from fuseplan._onnx import treatments as chip

    view = ("exact", "folded into the 2-D view; a reader that needs another layout pays for it")
    reworded = {
        chip.VIEW: view,
        chip.CONTRACTION: ("exact", "MatMul, with leading axes flattened or unrolled"),
        chip.RECURRENT: ("exact", "a MatMul for all the inputs, then MatMuls and Pointwise ops"),
        chip.ELEMENTWISE: ("exact", "part of a Pointwise, with its neighbours where it can be"),
        chip.REDUCTION: ("exact", "Pointwise ops, which read the whole of each reduced axis"),
        chip.SOFTMAX: ("exact", "Pointwise ops for the maximum, the sum and the division"),
        chip.LOOKUP: ("exact", "a Pointwise that picks from a table"),
        chip.ATTENTION: ("approximated", "attention unrolled by head, with its masked scores"),
        chip.QUANTIZED: ("approximated", "as if not quantized: all elements have one size"),
        chip.OPAQUE: ("approximated", "Pointwise ops at an assumed cost"),
    }
    treated = {node: reworded.get(how, how) for node, how in model.treated.items()}
    for name, loss in losses.items():
        if (node := model.origins.get(name)) in treated and treated[node][0] == "exact":
            treated[node] = loss
    return chip.tallies(model.network, treated, view)
