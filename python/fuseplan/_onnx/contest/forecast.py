"""Refuses a model that is sure to be too large, before any time goes on unrolling it."""

import math
from collections.abc import Mapping, Sequence

from fuseplan._core.contest.builder_checks import MAX_EXTENT
from fuseplan._core.errors import ProblemError
from fuseplan._onnx.contest import treatments
from fuseplan._onnx.contest.limits import check_ops, check_pieces
from fuseplan._onnx.contest.lowering import Lowering
from fuseplan._onnx.contest.rules import RULES
from fuseplan._onnx.contest.rules.spatial import image_cuts
from fuseplan._onnx.reader.walk import UNSUPPORTED, Node
from fuseplan._onnx.reader.windows import CONVOLUTIONS, POOLS


def check_ahead(lower: Lowering, nodes: Sequence[Node]) -> None:
    """Counts only ops that are certain to be written, so it never refuses a model that fits."""
    pieces: dict[str, int] = {}
    ops = 0
    for node in nodes:
        with node.blame():
            if node.op_type not in RULES:
                raise ProblemError(UNSUPPORTED)
            longest = max(max(shape, default=0) for shape in node.output_shapes)
            if longest > MAX_EXTENT and RULES[node.op_type][1] is not treatments.VIEW:
                raise ProblemError(f"it has an axis of {longest:,}; the limit is {MAX_EXTENT:,}")
            count, steps = _unrolled(lower, node, pieces)
            check_pieces(count)
            check_ops(ops := ops + count * steps)
            pieces[node.outputs[0]] = count


def _unrolled(lower: Lowering, node: Node, pieces: Mapping[str, int]) -> tuple[int, int]:
    """At least how many 2-D tensors hold a node's first output, and how many ops make each."""
    op, shape = node.op_type, node.output_shapes[0]
    if 0 in shape:
        return 0, 0
    if op in ("MatMul", "MatMulInteger") and math.prod(node.fact(1).shape[:-2]) > 1:
        return math.prod(shape[:-2]), 1
    if op == "Attention":
        return shape[0] * (shape[1] if len(shape) == 4 else node.attribute("q_num_heads")), 5
    if op in CONVOLUTIONS or op in POOLS:
        groups = (
            1 if lower.vector_depthwise or op == "ConvTranspose" else node.attribute("group", 1)
        )
        return groups * math.prod(image_cuts(lower, node.fact(0).shape, shape)), 1
    by_row = op == "Softmax" and node.attribute("axis", -1) in (-1, len(shape) - 1)
    if by_row or RULES[op][1] is treatments.ELEMENTWISE:
        # The result lies as one of the largest operands does.
        whole = (name for name in node.inputs if name and node.facts[name].size == math.prod(shape))
        found = (pieces.get(name, 0) for name in whole if not node.facts[name].constant)
        return min(found, default=0), by_row + (not op.startswith("Cast"))
    return 0, 0
