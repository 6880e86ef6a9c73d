"""The models, their files and the simulator: what every other part of fuseplan builds on."""

from fuseplan._base.errors import (
    FuseplanError,
    FuseplanWarning,
    MissingExtraError,
    ProblemError,
    ScheduleError,
)
from fuseplan._base.graph import Graph
from fuseplan._base.models import (
    Action,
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
from fuseplan._base.schedule import Schedule

__all__ = [
    "Action",
    "Config",
    "FuseplanError",
    "FuseplanWarning",
    "Graph",
    "HardwareSpec",
    "MissingExtraError",
    "OpType",
    "Operation",
    "ProblemError",
    "Report",
    "Schedule",
    "ScheduleError",
    "ScheduleState",
    "Status",
    "SubgraphEntry",
    "SubgraphReport",
    "Tensor",
    "TensorRole",
    "Traversal",
]
