"""The figures of whole answers. The public classes add the methods that render them."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from fuseplan._core.checks import whole_between
from fuseplan._core.contest import Graph, Schedule
from fuseplan._core.values import brief_fields
from fuseplan._report.contest.records import ExplainedLayer, ExplainedOp, SubgraphRecord, plain


@dataclass(frozen=True, slots=True, repr=False)
class ScheduleRecord:
    """The figures of an `Explanation`."""

    graph: Graph
    schedule: Schedule
    subgraphs: tuple[SubgraphRecord, ...]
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
        depth = None if depth is None else whole_between(depth, "depth")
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

    def to_json(self) -> dict[str, Any]:
        """Every figure, as dicts and lists."""
        return {
            **{key: getattr(self, key) for key in ("total_latency", *TIMES, "peak_working_set")},
            "capacity": self.graph.hardware.fast_memory_capacity,
            "layers": plain(self.layers()),
            "subgraphs": plain(self.subgraphs),
        }


TIMES = [field.name for field in fields(ScheduleRecord) if field.name.endswith("_time")]


@dataclass(frozen=True, slots=True, repr=False)
class ComparedRegion:
    """Ops that both schedules keep apart from all others. Pairs are (first, second)."""

    operation_ids: tuple[int, ...]
    subgraphs: tuple[tuple[int, ...], tuple[int, ...]]
    latencies: tuple[float, float]
    changes: tuple[str, ...]
    """`grouping`, or else any of `config`, `order`, `resident` and `retained`."""

    __repr__ = brief_fields


@dataclass(frozen=True, slots=True, repr=False)
class ComparisonRecord:
    """The figures of a `Comparison`."""

    first: ScheduleRecord
    second: ScheduleRecord
    regions: tuple[ComparedRegion, ...]
    """Those that differ, the largest change of latency first."""
    traffic: Mapping[int, tuple[int, int]]
    """The elements that each schedule moves, for the tensors where they differ."""

    @property
    def latency_change(self) -> float:
        """Negative if the second is faster."""
        return self.second.total_latency - self.first.total_latency

    def to_json(self) -> dict[str, Any]:
        return {
            "latencies": [self.first.total_latency, self.second.total_latency],
            "latency_change": self.latency_change,
            "regions": plain(self.regions),
            "traffic": [{"tensor": id, "moved": list(pair)} for id, pair in self.traffic.items()],
        }


@dataclass(frozen=True, slots=True, repr=False)
class FusionAttempt:
    """One way to put two ops in one subgraph: the rule that it breaks, or what it costs."""

    how: str
    """`merge`, `merge_between`, `recompute`, `move_later`, `move_earlier` or `pair`."""
    operation_ids: tuple[int, ...]
    """The ops of the fused subgraph."""
    code: str | None
    detail: str | None
    latency: float | None
    """That of the whole `schedule`. Both are None if a rule is broken."""
    schedule: Schedule | None

    def __repr__(self) -> str:
        return f"<FusionAttempt {self.how}: {self.code or f'latency {self.latency!r}'}>"


@dataclass(frozen=True, slots=True, repr=False)
class VerdictRecord:
    """The figures of a `FusionVerdict`."""

    reason: str
    """`already_fused`, `forbidden`, `slower`, `no_gain` or `faster`."""
    operation_ids: tuple[int, int]
    names: tuple[str, str]
    subgraphs: tuple[int, int]
    current_latency: float
    code: str | None
    detail: str | None
    latency: float | None
    schedule: Schedule | None
    attempts: tuple[FusionAttempt, ...]

    def to_json(self) -> dict[str, Any]:
        """Everything but the schedules."""

        def outcome(one: VerdictRecord | FusionAttempt) -> dict[str, Any]:
            ops = list(one.operation_ids)
            return {"ops": ops, "code": one.code, "detail": one.detail, "latency": one.latency}

        return {
            "reason": self.reason,
            "names": list(self.names),
            "subgraphs": list(self.subgraphs),
            "current_latency": self.current_latency,
            **outcome(self),
            "attempts": [{"how": attempt.how, **outcome(attempt)} for attempt in self.attempts],
        }
