"""The models, their files and the simulator: what every other part of fuseplan builds on."""

from fuseplan._base.errors import (
    FuseplanError,
    FuseplanWarning,
    MissingExtraError,
    ProblemError,
    ScheduleError,
)
from fuseplan._base.evaluation import evaluate, evaluate_batch
from fuseplan._base.graph import Graph
from fuseplan._base.models import (
    Action,
    BatchResult,
    Best,
    Config,
    HardwareSpec,
    Operation,
    OpType,
    Report,
    ScheduleState,
    Status,
    SubgraphEntry,
    SubgraphReport,
    Tensor,
    TensorRole,
    Traversal,
)
from fuseplan._base.packed import PackedSchedules, pack
from fuseplan._base.schedule import Schedule
from fuseplan._base.subgraph import Subgraph

__all__ = [
    "Action",
    "BatchResult",
    "Best",
    "Config",
    "FuseplanError",
    "FuseplanWarning",
    "Graph",
    "HardwareSpec",
    "MissingExtraError",
    "OpType",
    "Operation",
    "PackedSchedules",
    "ProblemError",
    "Report",
    "Schedule",
    "ScheduleError",
    "ScheduleState",
    "Status",
    "Subgraph",
    "SubgraphEntry",
    "SubgraphReport",
    "Tensor",
    "TensorRole",
    "Traversal",
    "evaluate",
    "evaluate_batch",
    "pack",
]
