"""Where a mapping's time, traffic and room go, and why two ops are not fused."""

from fuseplan._report.chip.explanation import ExplainedKernel, Explanation, explain
from fuseplan._report.chip.fusion import FusionVerdict, why_not_fused

__all__ = ["ExplainedKernel", "Explanation", "FusionVerdict", "explain", "why_not_fused"]
