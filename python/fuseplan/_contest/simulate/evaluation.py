"""Pricing whole schedules."""

from collections.abc import Iterable

from fuseplan._contest.models.graph import Graph, native_graph
from fuseplan._contest.models.records import BatchResult, Report
from fuseplan._contest.models.schedule import ScheduleLike, as_schedule
from fuseplan._contest.simulate.packed import PackedSchedules, pack
from fuseplan._native import evaluate_schedule
from fuseplan._values.checks import thread_request

# Latencies this close, relative to their size, differ only by rounding.
LATENCY_ROUNDING = 1e-9


def evaluate(graph: Graph, schedule: ScheduleLike) -> Report:
    """What a schedule costs. Raises `ScheduleError` for the first rule that it breaks."""
    return Report(*evaluate_schedule(native_graph(graph), as_schedule(schedule).actions))


def evaluate_batch(
    graph: Graph, schedules: PackedSchedules | Iterable[ScheduleLike], threads: int | None = None
) -> BatchResult:
    """What each schedule costs. An illegal one gets a status and does not raise.

    `threads=None` uses all cores on a large batch; the result does not depend on it.
    """
    native, count = native_graph(graph), thread_request(threads)
    return BatchResult(*pack(schedules)._native.evaluate(native, count))
