"""The parts of an explanation. Times are in time units, sizes in elements, shapes rows first."""

import dataclasses
import enum
from dataclasses import dataclass
from functools import cache
from typing import Any

from fuseplan._core.checks import whole_between
from fuseplan._core.contest import Config, Graph, OpType, Schedule, TensorRole, Traversal
from fuseplan._core.values import brief, brief_fields


@dataclass(frozen=True, slots=True, repr=False)
class ExplainedSlice:
    """One statement of a loop nest: a slice that is loaded, made or stored."""

    parts: tuple[str, str]
    """`row`, `k` or `all`, then `col`, `k` or `all`."""
    shape: tuple[int, int]
    """On tile 0, in its first step."""
    loops: tuple[str, ...]
    """Those of `row`, `col` and `k` that it changes with."""
    limits: tuple[int, int, int]
    """It is needed only below this tile row, tile column and step."""
    level: str
    """`subgraph`, `line`, `tile`, `step` or `epilogue`."""
    count: int
    elements: int
    """Moved or made, over all `count` times."""

    def __repr__(self) -> str:
        return f"<ExplainedSlice: {self.parts} at {self.level} level, {self.count:,} times>"


@dataclass(frozen=True, slots=True, repr=False)
class ExplainedTensor:
    """What one subgraph does with one tensor."""

    id: int
    name: str
    shape: tuple[int, int]
    role: TensorRole
    read: bool
    """Whether a copy from before this subgraph is read. A resident tensor may go unread."""
    retained: bool
    slices: tuple[ExplainedSlice, ...]
    """Those that are loaded or stored; failing those, the ones that are made or resident."""
    transfers: int
    """How many slices are loaded or stored."""
    moved: int
    """The elements loaded or stored. With perfect reuse, that is its `size`."""
    working_set: int
    ephemeral_size: int
    """If it is ephemeral, the size of those of its slices that the model gives no room."""
    in_place: bool
    """Whether an output of its shape could overwrite it."""

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]

    def __repr__(self) -> str:
        return f"<ExplainedTensor {brief(self.name)}: {self.role.value}, moves {self.moved:,}>"


@dataclass(frozen=True, slots=True, repr=False)
class ExplainedOp:
    """What one op costs in one subgraph. Each time is its share of the subgraph's.

    The steps that compute binds are shared by compute, and those that memory binds by traffic.
    """

    id: int
    name: str
    layer: str | None
    op_type: OpType
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    latency: float
    compute_time: float
    memory_time: float
    padding_time: float
    recomputed_time: float
    jobs: tuple[ExplainedSlice, ...]

    def __repr__(self) -> str:
        return f"<ExplainedOp {brief(self.name)}: latency {self.latency:g}>"


@dataclass(frozen=True, slots=True, repr=False)
class SubgraphRecord:
    """The figures of an `ExplainedSubgraph`."""

    index: int
    config: Config
    traversal: Traversal | None
    grid: tuple[int, int]
    steps_per_tile: int
    latency: float
    compute_time: float
    memory_time: float
    compute_bound_time: float
    memory_bound_time: float
    steps: int
    compute_bound_steps: int
    memory_bound_steps: int
    padding_time: float
    recomputed_time: float
    working_set: int
    ephemeral_size: int
    ops: tuple[ExplainedOp, ...]
    tensors: tuple[ExplainedTensor, ...]

    @property
    def bound(self) -> str:
        """`compute` or `memory`: the one that binds for more of the latency."""
        return "memory" if self.memory_bound_time > self.compute_bound_time else "compute"

    @property
    def bound_share(self) -> float:
        """The share of the steps that `bound` binds."""
        steps = self.memory_bound_steps if self.bound == "memory" else self.compute_bound_steps
        return steps / self.steps

    def __repr__(self) -> str:
        return (
            f"<ExplainedSubgraph {self.index}: {len(self.ops):,} ops, "
            f"latency {self.latency:g}, {self.bound}-bound>"
        )


@dataclass(frozen=True, slots=True, repr=False)
class ExplainedLayer:
    """The sums over one layer's ops. `name` is None for the ops that are in no layer."""

    name: str | None
    op_count: int
    latency: float
    compute_time: float
    memory_time: float

    __repr__ = brief_fields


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
            "approximated_ops": dict(self.graph._approximated),
            "layers": plain(self.layers()),
            "subgraphs": plain(self.subgraphs),
        }


TIMES = [field.name for field in dataclasses.fields(ScheduleRecord) if field.name.endswith("_time")]
_SCALARS = frozenset({int, float, str, bool, type(None)})


def plain(value: Any) -> Any:
    """Records as dicts, tuples as lists and enums as their values, as JSON holds them."""
    kind: type = type(value)
    if kind in _SCALARS:
        return value
    if kind is tuple:
        return [plain(item) for item in value]
    if kind is Config:
        return [value.w, value.h, value.k]
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, str):
        return str(value)
    return {key: plain(getattr(value, key)) for key in _keys(kind)}


@cache
def _keys(kind: Any) -> list[str]:
    """A record's fields and properties."""
    derived = [k for base in kind.__mro__ for k, v in vars(base).items() if isinstance(v, property)]
    return [field.name for field in dataclasses.fields(kind)] + derived
