"""Problems and schedules, and their files."""

from fuseplan._core.contest.errors import ScheduleError
from fuseplan._core.contest.graph import Graph, Subgraph
from fuseplan._core.contest.graph import native_graph as native_graph
from fuseplan._core.contest.problem_format import LABEL_KEYS as LABEL_KEYS
from fuseplan._core.contest.records import (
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
from fuseplan._core.contest.schedule import Schedule
from fuseplan._core.contest.schedule import ScheduleLike as ScheduleLike
from fuseplan._core.contest.schedule import as_schedule as as_schedule

__all__ = [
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
    "ScheduleState",
    "Status",
    "Subgraph",
    "SubgraphEntry",
    "SubgraphReport",
    "Tensor",
    "TensorRole",
    "Traversal",
]
