"""`explain` and its result."""

from collections.abc import Iterable
from typing import Any

from fuseplan._core.checks import index_below, whole_number
from fuseplan._core.contest import Graph, ScheduleLike, as_schedule, native_graph
from fuseplan._core.files import StrPath, write_atomically
from fuseplan._native import explain_schedule
from fuseplan._report.contest.nest import loop_nest
from fuseplan._report.contest.plan import plan
from fuseplan._report.contest.records import TIMES, ScheduleRecord, SubgraphRecord
from fuseplan._report.contest.report import page, summary
from fuseplan._report.contest.timeline import traced
from fuseplan._report.page import as_page
from fuseplan._report.text import as_text
from fuseplan._report.trace import as_trace, write_trace

_TITLE = "Schedule report"


class ExplainedSubgraph(SubgraphRecord):
    """Where one subgraph's time and memory go. `latency` and `working_set` are as in `evaluate`.

    - `compute_time`, `memory_time`: how long each is busy. They overlap within a step.
    - `compute_bound_time`, `memory_bound_time`: the duration of the steps that each binds, which
      together is the latency. A tie counts for compute, and an empty step for neither.
    - `padding_time`: compute for lanes of the array that hold no element.
    - `recomputed_time`: compute for elements that the schedule has already made, padding aside.
    - `ephemeral_size`: all the ephemeral slices of tile 0, to which the model gives no room.
    - `grid`: the rows and columns of tiles. No tile takes more steps than `steps_per_tile`.
    - `traversal`: None for a list of tiles that spells no named order.
    - `ops`, `tensors`: the same by op, in topological order, and by tensor.
    """

    __slots__ = ()

    def loop_nest(self) -> str:
        """The subgraph as loops, with each load, job and store at its level."""
        return loop_nest(self)


class Explanation(ScheduleRecord):
    """Where a legal schedule's time and memory go. Each time is the sum over `subgraphs`.

    `print` gives a summary, and Jupyter shows the page of `to_html`.
    """

    __slots__ = ()
    subgraphs: tuple[ExplainedSubgraph, ...]

    def plan(self) -> dict[str, Any]:
        """The fused plan and the tensors' lifetimes as plain data, for a code generator."""
        return plan(self)

    def to_text(self, *, subgraphs: Iterable[int] | None = None) -> str:
        """A summary, then all about each of `subgraphs`; by default, the slowest in brief."""
        return as_text(summary(self, self._chosen(subgraphs)))

    def to_html(self, *, subgraphs: Iterable[int] | None = None, title: str | None = None) -> str:
        """One page that needs no network. `subgraphs` picks those to draw and show in full."""
        return as_page(page(self, self._chosen(subgraphs)), title or _TITLE)

    def to_trace(self) -> dict[str, Any]:
        """Chrome Trace Event JSON, for Perfetto. One time unit is one microsecond."""
        return as_trace(traced(self))

    def write_html(
        self, path: StrPath, *, subgraphs: Iterable[int] | None = None, title: str | None = None
    ) -> None:
        """Writes the page of `to_html`."""
        write_atomically(path, self.to_html(subgraphs=subgraphs, title=title))

    def write_trace(self, path: StrPath) -> None:
        """Writes the trace of `to_trace`."""
        write_trace(traced(self), path)

    def _repr_html_(self) -> str:
        return as_page(page(self, None), _TITLE, framed=True)

    def _chosen(self, indices: Iterable[int] | None) -> list[SubgraphRecord] | None:
        if indices is None:
            return None
        numbers = (whole_number(value, "a subgraph's index") for value in indices)
        chosen = {index_below(at, len(self.subgraphs), "subgraph", "schedule") for at in numbers}
        return [self.subgraphs[index] for index in sorted(chosen)]

    def __str__(self) -> str:
        return self.to_text()

    def __repr__(self) -> str:
        count = len(self.subgraphs)
        return f"<Explanation: {count:,} subgraphs, total latency {self.total_latency!r}>"


def explain(graph: Graph, schedule: ScheduleLike) -> Explanation:
    """Where the time and memory go. Raises `ScheduleError` as `evaluate` does."""
    native, schedule, labels = native_graph(graph), as_schedule(schedule), graph._labels
    names = labels.get("tensor_names"), labels.get("op_names"), labels.get("op_layers")
    subgraphs = explain_schedule(native, schedule.actions, names)
    # Added one by one as `evaluate` does; `sum` rounds differently from Python 3.12 on.
    latency = 0.0
    for subgraph in subgraphs:
        latency += subgraph.latency
    times = {key: sum((getattr(one, key) for one in subgraphs), 0.0) for key in TIMES}
    peak = max((one.working_set for one in subgraphs), default=0)
    return Explanation(graph, schedule, subgraphs, latency, **times, peak_working_set=peak)
