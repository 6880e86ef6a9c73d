"""Where a mapping's time, traffic and room go, and why two ops are not fused."""

from fuseplan._report.chip.explanation import ExplainedKernel, Explanation, explain, why_not_fused
from fuseplan._report.chip.verdict import FusionVerdict

__all__ = ["ExplainedKernel", "Explanation", "FusionVerdict", "explain", "why_not_fused"]
