"""What a fused, tiled schedule of a tensor graph costs, and the best one.

The simulator and the solver load with the package; every other feature loads on first use.
"""

import importlib as _importlib
import typing as _typing

from fuseplan import _native
from fuseplan._base import (
    Action,
    BatchResult,
    Best,
    Config,
    FuseplanError,
    FuseplanWarning,
    Graph,
    HardwareSpec,
    MissingExtraError,
    Operation,
    OpType,
    PackedSchedules,
    ProblemError,
    Report,
    Schedule,
    ScheduleError,
    ScheduleState,
    Status,
    Subgraph,
    SubgraphEntry,
    SubgraphReport,
    Tensor,
    TensorRole,
    Traversal,
    evaluate,
    evaluate_batch,
    pack,
)
from fuseplan._search import (
    NoScheduleError,
    Solution,
    greedy_schedule,
    lower_bound,
    solve,
    unfused_schedule,
)

__version__: str = _native.VERSION

__all__ = [
    "Action",
    "BatchResult",
    "Best",
    "Candidate",
    "ComparedRegion",
    "Comparison",
    "Config",
    "ExplainedLayer",
    "ExplainedOp",
    "ExplainedSlice",
    "ExplainedSubgraph",
    "ExplainedTensor",
    "Explanation",
    "FuseplanError",
    "FuseplanWarning",
    "FusionAttempt",
    "FusionVerdict",
    "Graph",
    "GraphBuilder",
    "HardwareProfile",
    "HardwareSpec",
    "MissingExtraError",
    "NoScheduleError",
    "OnnxImport",
    "OpType",
    "Operation",
    "PackedSchedules",
    "ProblemError",
    "Report",
    "Schedule",
    "ScheduleBuilder",
    "ScheduleError",
    "ScheduleState",
    "Solution",
    "Status",
    "Subgraph",
    "SubgraphEntry",
    "SubgraphReport",
    "SweepError",
    "SweepInterrupted",
    "SweepPoint",
    "SweepResult",
    "Tensor",
    "TensorRole",
    "Traversal",
    "compare",
    "evaluate",
    "evaluate_batch",
    "explain",
    "from_onnx",
    "greedy_schedule",
    "lower_bound",
    "pack",
    "solve",
    "sweep",
    "to_dot",
    "unfused_schedule",
    "why_not_fused",
]

_FEATURES = {
    "_builder": ("Candidate", "ScheduleBuilder"),
    "_explain": (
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
    ),
    "_frontend": ("GraphBuilder", "HardwareProfile", "OnnxImport", "from_onnx"),
    "_sweep": ("SweepError", "SweepInterrupted", "SweepPoint", "SweepResult", "sweep"),
}
_SUBMODULES = ("blocks", "generate", "pipeline", "reference")
# Not in `dir`, or `help(fuseplan)` would fail without the extras.
_SUBMODULES_WITH_EXTRAS = ("gym", "testing")

if _typing.TYPE_CHECKING:
    from fuseplan import blocks as blocks
    from fuseplan import generate as generate
    from fuseplan import gym as gym
    from fuseplan import pipeline as pipeline
    from fuseplan import reference as reference
    from fuseplan import testing as testing
    from fuseplan._builder import Candidate, ScheduleBuilder
    from fuseplan._explain import (
        ComparedRegion,
        Comparison,
        ExplainedLayer,
        ExplainedOp,
        ExplainedSlice,
        ExplainedSubgraph,
        ExplainedTensor,
        Explanation,
        FusionAttempt,
        FusionVerdict,
        compare,
        explain,
        to_dot,
        why_not_fused,
    )
    from fuseplan._frontend import GraphBuilder, HardwareProfile, OnnxImport, from_onnx
    from fuseplan._sweep import SweepError, SweepInterrupted, SweepPoint, SweepResult, sweep
else:
    # Hidden from type checkers, which would otherwise accept any misspelt name.
    def __getattr__(name: str) -> object:
        if name in _SUBMODULES + _SUBMODULES_WITH_EXTRAS:
            return _importlib.import_module(f"fuseplan.{name}")
        for package, names in _FEATURES.items():
            if name in names:
                globals()[name] = getattr(_importlib.import_module(f"fuseplan.{package}"), name)
                return globals()[name]
        raise AttributeError(f"module 'fuseplan' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__, *_SUBMODULES})
