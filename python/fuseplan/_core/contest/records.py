"""The plain values that problems, schedules and reports are made of, and a schedule's error."""

import enum
from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fuseplan._core.checks import check_length, real_number, shown, whole_number, whole_numbers
from fuseplan._core.errors import FuseplanError, ProblemError
from fuseplan._core.values import brief_fields

MAX_LISTED_TILES = 2**24

_set = object.__setattr__


class OpType(str, enum.Enum):
    """`OpType("matmul")` takes any letter case."""

    MATMUL = "MatMul"
    POINTWISE = "Pointwise"

    @classmethod
    def _missing_(cls, value: object) -> "OpType | None":
        return cls.__members__.get(value.upper()) if isinstance(value, str) else None


class TensorRole(str, enum.Enum):
    """What a tensor is to one subgraph."""

    BOUNDARY_INPUT = "boundary_input"
    BOUNDARY_OUTPUT = "boundary_output"
    EPHEMERAL = "ephemeral"
    RESIDENT = "resident"


class Traversal(str, enum.Enum):
    """The tile orders that are priced in closed form. Both snakes start at tile 0."""

    RASTER = "raster"
    ROW_SNAKE = "row_snake"
    COLUMN_SNAKE = "column_snake"


class Status(enum.IntEnum):
    """A batch row's verdict. `status.name.lower()` is the `ScheduleError.code`."""

    OK = 0
    BAD_OPS = 1
    DISCONNECTED = 2
    INPUT_UNAVAILABLE = 3
    BAD_RETAIN = 4
    BAD_GRANULARITY = 5
    PROLOGUE = 6
    BAD_TRAVERSAL = 7
    OUT_OF_MEMORY = 8
    OPS_MISSING = 9
    OUTPUT_NOT_STORED = 10


Ids = Iterable[int] | NDArray[Any]
TraversalLike = Traversal | str | Iterable[int] | NDArray[Any] | None


@dataclass(frozen=True, slots=True, repr=False)
class Tensor:
    """A matrix of `height` rows and `width` columns. `name` and `layer` are only labels."""

    id: int
    width: int
    height: int
    name: str | None = None
    layer: str | None = None

    __repr__ = brief_fields

    @property
    def size(self) -> int:
        return int(self.width) * int(self.height)


@dataclass(frozen=True, slots=True, init=False, repr=False)
class Operation:
    """One op. `base_cost` is the time it takes for one native tile of its output."""

    id: int
    op_type: OpType
    input_tensor_ids: tuple[int, ...]
    output_tensor_ids: tuple[int, ...]
    base_cost: float
    name: str | None = None
    layer: str | None = None

    __repr__ = brief_fields

    def __init__(
        self,
        id: int,
        op_type: OpType | str,
        input_tensor_ids: Ids,
        output_tensor_ids: Ids,
        base_cost: float,
        name: str | None = None,
        layer: str | None = None,
    ) -> None:
        _set(self, "id", id)
        _set(self, "op_type", as_op_type(op_type, f"op_types[{id}]"))
        inputs = whole_numbers(input_tensor_ids, f"inputs[{id}]", ProblemError)
        outputs = whole_numbers(output_tensor_ids, f"outputs[{id}]", ProblemError)
        _set(self, "input_tensor_ids", inputs)
        _set(self, "output_tensor_ids", outputs)
        _set(self, "base_cost", base_cost)
        _set(self, "name", name)
        _set(self, "layer", layer)


@dataclass(frozen=True, slots=True, init=False)
class HardwareSpec:
    """Capacity is in elements, bandwidth in elements a time unit.

    `native_granularity` is `(w, h)` or `(w, h, k)`; without a third number, native k is native w.
    """

    fast_memory_capacity: int
    slow_memory_bandwidth: float
    native_granularity: tuple[int, ...]

    def __init__(
        self, fast_memory_capacity: int, slow_memory_bandwidth: float, native_granularity: Ids
    ) -> None:
        for key, value, read in (
            ("fast_memory_capacity", fast_memory_capacity, whole_number),
            ("slow_memory_bandwidth", slow_memory_bandwidth, real_number),
            ("native_granularity", native_granularity, whole_numbers),
        ):
            _set(self, key, read(value, key, ProblemError))


@dataclass(frozen=True, slots=True)
class Config:
    """A tile's width and height, and the depth of one step."""

    w: int
    h: int
    k: int

    def __post_init__(self) -> None:
        if not (type(self.w) is type(self.h) is type(self.k) is int):
            for axis in "whk":
                _set(self, axis, whole_number(getattr(self, axis), axis, malformed))


ConfigLike = Config | Sequence[int] | NDArray[Any]


@dataclass(frozen=True, slots=True, init=False, repr=False)
class Action:
    """One subgraph of a schedule. Lists, sets and arrays are stored as tuples.

    It fuses `operation_ids`, in tiles of `config`, and keeps `tensors_to_retain` in fast memory for
    the next subgraph. `traversal_order` is a `Traversal`, tile numbers, or None for raster order.
    """

    operation_ids: tuple[int, ...]
    config: Config
    tensors_to_retain: tuple[int, ...] = ()
    traversal_order: Traversal | tuple[int, ...] | None = None

    __repr__ = brief_fields

    def __init__(
        self,
        operation_ids: Ids,
        config: ConfigLike,
        tensors_to_retain: Ids = (),
        traversal_order: TraversalLike = None,
    ) -> None:
        _set_action_fields(self, operation_ids, config, tensors_to_retain, traversal_order)


@dataclass(frozen=True, slots=True, init=False, repr=False)
class SubgraphEntry:
    """An action that has been taken, with its latency."""

    operation_ids: tuple[int, ...]
    config: Config
    tensors_to_retain: tuple[int, ...]
    traversal_order: Traversal | tuple[int, ...] | None
    latency: float

    __repr__ = brief_fields

    def __init__(
        self,
        operation_ids: Ids,
        config: ConfigLike,
        tensors_to_retain: Ids,
        traversal_order: TraversalLike,
        latency: float,
    ) -> None:
        _set_action_fields(self, operation_ids, config, tensors_to_retain, traversal_order)
        _set(self, "latency", latency)

    @property
    def action(self) -> Action:
        return Action(self.operation_ids, self.config, self.tensors_to_retain, self.traversal_order)


@dataclass(repr=False)
class ScheduleState:
    """How far a schedule has come: the ops that ran, what is resident, and each step taken."""

    scheduled_op_ids: set[int] = field(default_factory=set)
    tensors_in_fast_memory: set[int] = field(default_factory=set)
    schedule_history: list[SubgraphEntry] = field(default_factory=list)
    total_latency: float = 0.0
    step_count: int = 0

    def clone(self) -> "ScheduleState":
        return ScheduleState(
            set(self.scheduled_op_ids),
            set(self.tensors_in_fast_memory),
            list(self.schedule_history),
            self.total_latency,
            self.step_count,
        )

    def __repr__(self) -> str:
        return (
            f"<ScheduleState: {len(self.scheduled_op_ids):,} ops in {self.step_count:,} steps, "
            f"latency {self.total_latency:g}>"
        )


@dataclass(frozen=True, slots=True)
class SubgraphReport:
    """What one subgraph costs. `working_set` is in elements."""

    latency: float
    working_set: int


@dataclass(frozen=True, slots=True, repr=False)
class Report:
    """What a legal schedule costs."""

    total_latency: float
    subgraphs: tuple[SubgraphReport, ...]

    def __repr__(self) -> str:
        return f"<Report: {len(self.subgraphs):,} subgraphs, total latency {self.total_latency!r}>"


@dataclass(frozen=True, slots=True)
class Best:
    """A subgraph's cheapest legal action, and what it costs.

    `exact` is False if the search ran out of its budget before it ruled out every other config.
    """

    action: Action
    latency: float
    working_set: int
    exact: bool


@dataclass(frozen=True, slots=True, repr=False, eq=False)
class BatchResult:
    """Arrays with one entry a row. `status` holds `Status` values.

    A schedule's working set is the largest of its subgraphs'. An illegal row's latency is inf, and
    its working set is 0, or what it needs if it is out of memory.
    """

    latency: NDArray[np.float64]
    working_set: NDArray[np.int64]
    status: NDArray[np.uint8]

    def __len__(self) -> int:
        return len(self.status)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, BatchResult):
            return NotImplemented
        return all(np.array_equal(getattr(self, f), getattr(other, f)) for f in self.__slots__)

    def __repr__(self) -> str:
        return f"<BatchResult: {len(self):,} rows, {np.count_nonzero(self.status == 0):,} legal>"


def as_op_type(value: Any, place: str) -> OpType:
    if isinstance(value, str) and (op_type := OpType.__members__.get(value.upper())):
        return op_type
    raise ProblemError(f"{place} is {shown(value)}; it must be 'MatMul' or 'Pointwise'")


def as_ids(ids: Any, place: str) -> tuple[int, ...]:
    """Op or tensor ids whose order means nothing, so that a set will do."""
    if type(ids) is not list and type(ids) is not tuple and isinstance(ids, Set):
        return tuple(sorted(whole_numbers(list(ids), place, malformed)))
    return whole_numbers(ids, place, malformed)


def as_config(config: Any, place: str = "config") -> Config:
    if isinstance(config, Config):
        return config
    sizes = whole_numbers(config, place, malformed)
    if len(sizes) != 3:
        raise malformed(f"{place} has {len(sizes)} numbers; it must be [w, h, k]")
    return Config(*sizes)


def as_order(order: Any, place: str = "traversal_order") -> Traversal | tuple[int, ...] | None:
    if order is None or type(order) is Traversal:
        return order
    if not isinstance(order, str):
        if isinstance(order, Iterator):
            order = list(islice(order, MAX_LISTED_TILES + 1))
        check_length(order, MAX_LISTED_TILES, place, malformed)
        return whole_numbers(order, place, malformed) or None
    if order.upper() in Traversal.__members__:
        return Traversal[order.upper()]
    names = ", ".join(repr(traversal.value) for traversal in Traversal)
    raise malformed(f"{place} is {shown(order)}; the named orders are {names}")


def _set_action_fields(target: object, ops: Any, config: Any, retain: Any, order: Any) -> None:
    _set(target, "operation_ids", as_ids(ops, "operation_ids"))
    _set(target, "config", as_config(config))
    _set(target, "tensors_to_retain", as_ids(retain, "tensors_to_retain"))
    _set(target, "traversal_order", as_order(order))


class ScheduleError(FuseplanError):
    """A schedule breaks a rule of the cost model, or is not a schedule at all.

    `code` is the rule's name, or `malformed`. `subgraph` is the index of the entry that breaks
    it, or None if no single entry does. `detail` gives the numbers.
    """

    def __init__(self, code: str, detail: str, subgraph: int | None = None) -> None:
        super().__init__(code, detail, subgraph)
        self.code = code
        self.detail = detail
        self.subgraph = subgraph

    def __str__(self) -> str:
        place = "" if self.subgraph is None else f" in subgraph {self.subgraph}"
        return f"{self.code}{place}: {self.detail}"


def malformed(detail: str) -> ScheduleError:
    return ScheduleError("malformed", detail)
