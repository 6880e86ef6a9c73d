"""Where a schedule's time and memory go, and why two ops are not fused."""

from fuseplan._report.contest.comparison import ComparedRegion, Comparison, compare
from fuseplan._report.contest.dot import to_dot
from fuseplan._report.contest.explanation import ExplainedSubgraph, Explanation, explain
from fuseplan._report.contest.fusion import FusionAttempt, FusionVerdict, why_not_fused
from fuseplan._report.contest.records import (
    ExplainedLayer,
    ExplainedOp,
    ExplainedSlice,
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
