"""`Graph`, an immutable problem that is held in Rust, and its `Subgraph`s."""

import operator
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any, SupportsIndex, TypeVar

import numpy as np
from numpy.typing import NDArray

from fuseplan._core.checks import as_list, index_below, int64_array, thread_request, whole_number
from fuseplan._core.contest.problem_format import (
    HARDWARE_KEYS,
    FlatProblem,
    Labels,
    read_problem,
    write_problem,
)
from fuseplan._core.contest.records import (
    BatchResult,
    Best,
    Config,
    ConfigLike,
    HardwareSpec,
    Ids,
    Operation,
    OpType,
    SubgraphReport,
    Tensor,
    TensorRole,
    Traversal,
    TraversalLike,
    as_ids,
    as_order,
    malformed,
)
from fuseplan._core.errors import FuseplanError, ProblemError
from fuseplan._core.files import StrPath, read_json_as
from fuseplan._core.values import FrozenDict, Immutable, brief
from fuseplan._native import NativeGraph, NativeSubgraph

_Numbered = TypeVar("_Numbered", Tensor, Operation)

Configs = NDArray[Any] | Iterable[ConfigLike]


class Graph(Immutable):
    """A DAG of ops over tensors, with the hardware that it is to run on.

    Ids are positions: tensors are numbered from 0 with no gaps, and so are ops. Anything
    malformed raises `ProblemError`. Tables become Python objects when first asked for.
    """

    hardware: HardwareSpec
    _native: NativeGraph
    _labels: Labels

    def __init__(
        self, tensors: Iterable[Tensor], operations: Iterable[Operation], hardware: HardwareSpec
    ) -> None:
        _check_hardware(hardware)
        tensors, ops = (
            _by_id(tensors, Tensor, "tensors"),
            _by_id(operations, Operation, "operations"),
        )
        problem = {
            "widths": [tensor.width for tensor in tensors],
            "heights": [tensor.height for tensor in tensors],
            "inputs": [op.input_tensor_ids for op in ops],
            "outputs": [op.output_tensor_ids for op in ops],
            "base_costs": [op.base_cost for op in ops],
            "op_types": [op.op_type for op in ops],
            "tensor_names": [tensor.name for tensor in tensors],
            "op_names": [op.name for op in ops],
            "tensor_layers": [tensor.layer for tensor in tensors],
            "op_layers": [op.layer for op in ops],
            **{key: getattr(hardware, key) for key in HARDWARE_KEYS},
        }
        self._derive(*read_problem(problem))

    def _derive(self, columns: FlatProblem, hardware: HardwareSpec, labels: Labels) -> None:
        native = NativeGraph(columns, hardware)
        self.__dict__.update(_native=native, hardware=hardware, _labels=labels)

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Graph":
        """Reads the dict form of a problem file. Its lists may be numpy arrays."""
        graph = cls.__new__(cls)
        graph._derive(*read_problem(data))
        return graph

    @classmethod
    def from_json_file(cls, path: StrPath) -> "Graph":
        return read_json_as(path, cls.from_json, ProblemError)

    def to_json(self) -> dict[str, Any]:
        """The dict form of the problem file."""
        return write_problem(self._columns(), self.hardware, self._labels)

    def with_hardware(self, spec: HardwareSpec) -> "Graph":
        """The same graph on other hardware, in constant time: the tables are shared."""
        _check_hardware(spec)
        graph = type(self).__new__(type(self))
        graph.__dict__.update(
            self.__dict__, _native=self._native.with_hardware(spec), hardware=spec
        )
        return graph

    def subgraph(self, ops: Ids, resident: Ids = (), retain: Ids = ()) -> "Subgraph":
        """Analyses a set of ops once, so that pricing it at any config is cheap.

        `resident` is what the subgraph before it retained, and `retain` what it keeps itself.
        Raises `ScheduleError` with `bad_ops`, `disconnected` or `bad_retain`.
        """
        return Subgraph(self, ops, resident, retain)

    @property
    def tensor_count(self) -> int:
        """`len(tensors)`, without building them."""
        return self._native.tensor_count

    @property
    def op_count(self) -> int:
        """`len(operations)`, without building them."""
        return self._native.op_count

    def get_tensor(self, id: SupportsIndex) -> Tensor:
        id = index_below(operator.index(id), self.tensor_count, "tensor", "graph", IndexError)
        name, layer = self._label("tensor_names", id), self._label("tensor_layers", id)
        return Tensor(id, *self._native.tensor(id), name, layer)

    def get_op(self, id: SupportsIndex) -> Operation:
        id = index_below(operator.index(id), self.op_count, "op", "graph", IndexError)
        is_matmul, inputs, outputs, cost = self._native.op(id)
        op_type = OpType.MATMUL if is_matmul else OpType.POINTWISE
        name, layer = self._label("op_names", id), self._label("op_layers", id)
        return Operation(id, op_type, inputs, outputs, cost, name, layer)

    @cached_property
    def tensors(self) -> tuple[Tensor, ...]:
        return tuple(map(self.get_tensor, range(self.tensor_count)))

    @cached_property
    def operations(self) -> tuple[Operation, ...]:
        return tuple(map(self.get_op, range(self.op_count)))

    @cached_property
    def _approximated(self) -> dict[str, str]:
        """The ops whose cost an importer assumed. A problem file can only say so in their names."""
        names = (name for name in self._labels.get("op_names") or () if name and name[-1] == ")")
        parts = (name[:-1].rpartition(" (assumed cost of ") for name in names)
        return {name: kind for name, mark, kind in parts if mark}

    @cached_property
    def graph_input_tensor_ids(self) -> frozenset[int]:
        """Consumed and not produced."""
        return frozenset(self._native.graph_inputs())

    @cached_property
    def graph_output_tensor_ids(self) -> frozenset[int]:
        """Produced and not consumed."""
        return frozenset(self._native.graph_outputs())

    @cached_property
    def tensor_producer(self) -> Mapping[int, int]:
        """The op that makes each tensor; a tensor that no op makes is not a key."""
        return FrozenDict(self._native.producers())

    @cached_property
    def tensor_consumers(self) -> Mapping[int, tuple[int, ...]]:
        """For every tensor, the ops that read it: ascending, each once."""
        return FrozenDict(enumerate(self._native.consumers()))

    @cached_property
    def op_predecessors(self) -> Mapping[int, frozenset[int]]:
        return FrozenDict(enumerate(map(frozenset, self._native.predecessors())))

    @cached_property
    def op_successors(self) -> Mapping[int, frozenset[int]]:
        return FrozenDict(enumerate(map(frozenset, self._native.successors())))

    @cached_property
    def topological_order(self) -> tuple[int, ...]:
        """Kahn's order, lowest ready id first."""
        return tuple(self._native.topological_order())

    def _label(self, key: str, id: int) -> str | None:
        return self._labels[key][id] if key in self._labels else None

    def _columns(self) -> FlatProblem:
        return FlatProblem(*self._native.columns())

    def __getstate__(self) -> tuple[Any, ...]:
        return tuple(self._columns()), self.hardware, self._labels

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        arrays, hardware, labels = state
        # Out-of-band pickles may hand back buffers that are not aligned.
        aligned = (np.require(array, requirements="A") for array in arrays)
        self._derive(FlatProblem(*aligned), hardware, labels)

    def __copy__(self) -> "Graph":
        return self

    def __deepcopy__(self, memo: object) -> "Graph":
        return self

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Graph):
            return NotImplemented
        return self is other or (
            (self.hardware, self._labels) == (other.hardware, other._labels)
            and all(map(np.array_equal, self._columns(), other._columns()))
        )

    def __hash__(self) -> int:
        return hash((self.op_count, self.tensor_count, self.hardware))

    def __repr__(self) -> str:
        return f"<Graph: {self.op_count:,} ops, {self.tensor_count:,} tensors>"


class Subgraph(Immutable):
    """What `Graph.subgraph` returns. Its boundary inputs are taken to be available."""

    graph: Graph
    operation_ids: tuple[int, ...]
    resident: tuple[int, ...]
    retain: tuple[int, ...]
    _native: NativeSubgraph

    def __init__(self, graph: Graph, ops: Ids, resident: Ids = (), retain: Ids = ()) -> None:
        ids = as_ids(ops, "ops"), as_ids(resident, "resident"), as_ids(retain, "retain")
        self.__dict__.update(
            graph=graph,
            operation_ids=ids[0],
            resident=ids[1],
            retain=ids[2],
            _native=NativeSubgraph(graph._native, *ids),
        )

    def evaluate(self, config: ConfigLike, traversal: TraversalLike = None) -> SubgraphReport:
        """The latency and working set, or a `ScheduleError` that gives the rule and the numbers."""
        return self._native.evaluate(config, traversal)

    def evaluate_configs(
        self,
        configs: Configs,
        traversal: Traversal | str | None = Traversal.RASTER,
        threads: int | None = None,
    ) -> BatchResult:
        """Prices each row `[w, h, k]` of an `(n, 3)` array of whole numbers.

        An illegal row gets a status and does not raise. `threads=None` uses all cores on a large
        batch; the result does not depend on it.
        """
        order = as_order(traversal, "traversal")
        if isinstance(order, tuple):
            raise FuseplanError("a batch needs a named Traversal: a tile list fits only one grid")
        rows = config_rows(configs)
        return BatchResult(*self._native.evaluate_configs(rows, order, thread_request(threads)))

    def best(self) -> Best | None:
        """The cheapest legal config and named order, or None. Ties go to fewer steps."""
        found = self._native.best()
        return None if found is None else Best(*found)

    @cached_property
    def least_capacity(self) -> int | None:
        """The least fast memory at which some config is legal, whatever the hardware has.

        It is None if the prologue rule allows no config, which no capacity mends.
        """
        return self._native.least_capacity()

    def grid(self, config: ConfigLike) -> tuple[int, int]:
        """The rows and columns of tiles. Tile `(i, j)` has the number `i * columns + j`."""
        return self._native.grid(config)

    @cached_property
    def roles(self) -> Mapping[int, TensorRole]:
        """The role of each tensor that the ops touch. A sink is a `BOUNDARY_OUTPUT`."""
        return FrozenDict((id, TensorRole(role)) for id, role in sorted(self._native.roles()))

    def __reduce__(self) -> tuple[Any, tuple[Any, ...]]:
        return type(self), (self.graph, self.operation_ids, self.resident, self.retain)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Subgraph):
            return NotImplemented
        return self.__reduce__() == other.__reduce__()

    def __hash__(self) -> int:
        return hash(self.__reduce__())

    def __repr__(self) -> str:
        ids = {"ops": self.operation_ids, "resident": self.resident, "retain": self.retain}
        return f"<Subgraph: {', '.join(f'{k} {brief(list(v))}' for k, v in ids.items() if v)}>"


def native_graph(graph: Graph) -> NativeGraph:
    """What the extension's functions take, with a clear error if `graph` is something else."""
    if not isinstance(graph, Graph):
        raise TypeError(
            f"expected a Graph, not {type(graph).__name__}; "
            "Graph.from_json reads a dict and Graph.from_json_file a path"
        )
    return graph._native


def _check_hardware(hardware: object) -> None:
    if not isinstance(hardware, HardwareSpec):
        raise ProblemError(f"hardware is {brief(hardware)}; it must be a HardwareSpec")


def _by_id(items: Iterable[_Numbered], kind: type[_Numbered], key: str) -> list[_Numbered]:
    by_id = {}
    for at, item in enumerate(items):
        if not isinstance(item, kind):
            raise ProblemError(f"{key}[{at}] is {brief(item)}, not a fuseplan.{kind.__name__}")
        id = whole_number(item.id, f"{key}[{at}].id", ProblemError)
        if id in by_id:
            raise ProblemError(f"{key}[{at}] has the id {id}, as an earlier one does")
        by_id[id] = item
    try:
        return [by_id[id] for id in range(len(by_id))]
    except KeyError as gap:
        raise ProblemError(f"{key} has no id {gap}; ids must run from 0 with no gaps") from None


def config_rows(configs: Configs) -> NDArray[np.int64]:
    """Configs as an `(n, 3)` array."""
    if isinstance(configs, list | tuple | Iterator):
        listed = as_list(configs, "configs", malformed)
        configs = [(c.w, c.h, c.k) if isinstance(c, Config) else c for c in listed]
    rows = int64_array(configs, "configs", malformed)
    if rows.shape != (0,) and rows.shape[1:] != (3,):
        raise malformed(f"configs has the shape {rows.shape}; it must be (n, 3), a row [w, h, k]")
    return rows.reshape(-1, 3)
