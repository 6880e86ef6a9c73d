"""Where a schedule's time and memory go, and why two ops are not fused."""

from fuseplan._explain.comparison import ComparedRegion, Comparison, compare
from fuseplan._explain.dot import to_dot
from fuseplan._explain.explanation import Explanation, explain
from fuseplan._explain.fusion import FusionAttempt, FusionVerdict, why_not_fused
from fuseplan._explain.records import (
    ExplainedLayer,
    ExplainedOp,
    ExplainedSlice,
    ExplainedSubgraph,
    ExplainedTensor,
)

__all__ = [
    "ComparedRegion",
    "Comparison",
    "ExplainedLayer",
    "ExplainedOp",
    "ExplainedSlice",
    "ExplainedSubgraph",
    "ExplainedTensor",
    "Explanation",
    "FusionAttempt",
    "FusionVerdict",
    "compare",
    "explain",
    "to_dot",
    "why_not_fused",
]
