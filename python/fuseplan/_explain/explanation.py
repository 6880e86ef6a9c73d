"""`explain` and its result."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from fuseplan._base.errors import FuseplanError
from fuseplan._base.files import StrPath, write_atomically
from fuseplan._base.graph import Graph, native_graph
from fuseplan._base.schedule import Schedule, ScheduleLike, as_schedule
from fuseplan._base.values import whole_number
from fuseplan._explain.plan import plan
from fuseplan._explain.records import ExplainedLayer, ExplainedOp, ExplainedSubgraph, plain
from fuseplan._native import explain_schedule

_TOTALS = (
    "total_latency",
    "compute_time",
    "memory_time",
    "compute_bound_time",
    "memory_bound_time",
    "padding_time",
    "recomputed_time",
    "peak_working_set",
)


@dataclass(frozen=True, slots=True, repr=False)
class Explanation:
    """Where a legal schedule's time and memory go. Each time is the sum over `subgraphs`.

    `print` gives a summary, and Jupyter shows the page of `to_html`.
    """

    graph: Graph
    schedule: Schedule
    subgraphs: tuple[ExplainedSubgraph, ...]
    total_latency: float
    compute_time: float
    memory_time: float
    compute_bound_time: float
    memory_bound_time: float
    padding_time: float
    recomputed_time: float
    peak_working_set: int

    def layers(self, *, depth: int | None = None) -> tuple[ExplainedLayer, ...]:
        """Time by layer, in the order in which the layers first run.

        `depth=1` counts a nested layer such as `block0/mlp` under `block0`.
        """
        if depth is not None and (depth := whole_number(depth, "depth")) < 1:
            raise FuseplanError(f"depth is {depth}; it must be at least 1")
        members: dict[str | None, list[ExplainedOp]] = {}
        for subgraph in self.subgraphs:
            for op in subgraph.ops:
                name = "/".join(op.layer.split("/")[:depth]) if op.layer and depth else op.layer
                members.setdefault(name, []).append(op)
        return tuple(
            ExplainedLayer(
                name,
                len({op.id for op in ops}),
                sum(op.latency for op in ops),
                sum(op.compute_time for op in ops),
                sum(op.memory_time for op in ops),
            )
            for name, ops in members.items()
        )

    def traffic(self) -> dict[int, int]:
        """The elements loaded and stored over the whole schedule, for each tensor that moves."""
        moved: dict[int, int] = {}
        for subgraph in self.subgraphs:
            for tensor in subgraph.tensors:
                if tensor.moved:
                    moved[tensor.id] = moved.get(tensor.id, 0) + tensor.moved
        return moved

    def plan(self) -> dict[str, Any]:
        """The fused plan and the tensors' lifetimes as plain data, for a code generator."""
        return plan(self)

    def to_json(self) -> dict[str, Any]:
        """Every figure, as dicts and lists."""
        return {
            **{key: getattr(self, key) for key in _TOTALS},
            "capacity": self.graph.hardware.fast_memory_capacity,
            "layers": plain(self.layers()),
            "subgraphs": plain(self.subgraphs),
        }

    # The renderers import this module, so they are imported on use.

    def to_text(self, *, subgraphs: Iterable[int] | None = None) -> str:
        """A summary, then all about each of `subgraphs`; by default, the slowest in brief."""
        from fuseplan._explain.text import report

        return report(self, self._chosen(subgraphs))

    def to_html(self, *, subgraphs: Iterable[int] | None = None, title: str | None = None) -> str:
        """One page that needs no network. `subgraphs` picks those to draw and show in full."""
        from fuseplan._explain.page import page

        return page(self, self._chosen(subgraphs), title)

    def to_trace(self) -> dict[str, Any]:
        """Chrome Trace Event JSON, for Perfetto. One time unit is one microsecond."""
        from fuseplan._explain.trace import trace

        return trace(self).to_json()

    def write_html(
        self, path: StrPath, *, subgraphs: Iterable[int] | None = None, title: str | None = None
    ) -> None:
        write_atomically(path, self.to_html(subgraphs=subgraphs, title=title))

    def write_trace(self, path: StrPath) -> None:
        from fuseplan._explain.trace import trace

        write_atomically(path, trace(self).to_text())

    def _repr_html_(self) -> str:
        from fuseplan._explain.page import framed_page

        return framed_page(self)

    def _chosen(self, indices: Iterable[int] | None) -> list[ExplainedSubgraph] | None:
        if indices is None:
            return None
        chosen = set()
        for value in indices:
            index = whole_number(value, "a subgraph's index")
            if not 0 <= index < len(self.subgraphs):
                raise FuseplanError(
                    f"there is no subgraph {index}; the schedule has {len(self.subgraphs):,}, "
                    "numbered from 0"
                )
            chosen.add(index)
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
    return Explanation(
        graph,
        schedule,
        subgraphs,
        total_latency=latency,
        compute_time=sum((one.compute_time for one in subgraphs), 0.0),
        memory_time=sum((one.memory_time for one in subgraphs), 0.0),
        compute_bound_time=sum((one.compute_bound_time for one in subgraphs), 0.0),
        memory_bound_time=sum((one.memory_bound_time for one in subgraphs), 0.0),
        padding_time=sum((one.padding_time for one in subgraphs), 0.0),
        recomputed_time=sum((one.recomputed_time for one in subgraphs), 0.0),
        peak_working_set=max((one.working_set for one in subgraphs), default=0),
    )
