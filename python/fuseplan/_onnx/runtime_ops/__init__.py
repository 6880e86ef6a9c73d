"""ONNX Runtime's own ops, as standard ones that compute the same values.

The expansions are shaped for a cost model. They keep high-level ops such as Attention whole, a
quantised weight keeps its narrow type up to the op that reads it, and a cache is its past with rows
appended.
"""

from collections.abc import Callable, Sequence

import onnx

from fuseplan._core.errors import ProblemError
from fuseplan._onnx.facts import Fact
from fuseplan._onnx.runtime_ops import (  # noqa: F401
    attention,
    experts,
    fused,
    norms,
    packed,
    quantized,
)
from fuseplan._onnx.runtime_ops.builder import OPSET, RULES, Expansion

__all__ = ["OPSET", "expansion"]

# ONNX Runtime adds these to the standard domain, and all others to its own.
_IN_STANDARD_DOMAIN = ("SimplifiedLayerNormalization", "MemcpyFromHost", "MemcpyToHost")


def expansion(
    node: onnx.NodeProto, inputs: Sequence[Fact | None], fresh: Callable[[str], str]
) -> list[onnx.NodeProto] | None:
    """Nodes of `OPSET` that make the outputs of `node`, or None if its op is unknown."""
    if node.domain == "com.microsoft.nchwc":
        raise ProblemError(
            "its layout is for one processor, and the file does not say which; "
            "save the model at the optimisation level ORT_ENABLE_EXTENDED"
        )
    domains = ("", "ai.onnx") if node.op_type in _IN_STANDARD_DOMAIN else ("com.microsoft",)
    if node.domain not in domains or node.op_type not in RULES:
        return None
    return Expansion(node, inputs, fresh).expanded()
