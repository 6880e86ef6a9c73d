"""Hypothesis strategies for workloads, chips and mappings, to test another evaluator with."""

from fuseplan._core.extras import require as _require

try:
    from fuseplan.chip.testing._strategies import chips, mappings, workloads
except ImportError:
    _require("hypothesis", extra="testing", feature="fuseplan.chip.testing")
    raise

__all__ = ["chips", "mappings", "workloads"]
