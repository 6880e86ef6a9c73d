"""Problems and schedules, and their files."""

from fuseplan._core.contest.graph import Graph, Subgraph, native_graph
from fuseplan._core.contest.problem_format import LABEL_KEYS
from fuseplan._core.contest.records import (
    Action,
    BatchResult,
    Best,
    Config,
    HardwareSpec,
    Operation,
    OpType,
    Report,
    ScheduleError,
    ScheduleState,
    Status,
    SubgraphEntry,
    SubgraphReport,
    Tensor,
    TensorRole,
    Traversal,
)
from fuseplan._core.contest.schedule import Schedule, ScheduleLike, as_schedule

__all__ = [
    "LABEL_KEYS",
    "Action",
    "BatchResult",
    "Best",
    "Config",
    "Graph",
    "HardwareSpec",
    "OpType",
    "Operation",
    "Report",
    "Schedule",
    "ScheduleError",
    "ScheduleLike",
    "ScheduleState",
    "Status",
    "Subgraph",
    "SubgraphEntry",
    "SubgraphReport",
    "Tensor",
    "TensorRole",
    "Traversal",
    "as_schedule",
    "native_graph",
]
