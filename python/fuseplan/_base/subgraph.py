"""`Subgraph`: a set of ops, analysed once and then cheap to price."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from fuseplan._base.errors import FuseplanError, malformed
from fuseplan._base.frozen import FrozenDict, Immutable
from fuseplan._base.models import (
    BatchResult,
    Best,
    Config,
    ConfigLike,
    Ids,
    SubgraphReport,
    TensorRole,
    Traversal,
    TraversalLike,
    as_ids,
    as_order,
)
from fuseplan._base.reprs import brief
from fuseplan._base.values import as_list, int64_array, thread_request
from fuseplan._native import NativeSubgraph

if TYPE_CHECKING:
    from fuseplan._base.graph import Graph

Configs = NDArray[Any] | Iterable[ConfigLike]


class Subgraph(Immutable):
    """What `Graph.subgraph` returns. Its boundary inputs are taken to be available."""

    graph: "Graph"
    operation_ids: tuple[int, ...]
    resident: tuple[int, ...]
    retain: tuple[int, ...]
    _native: NativeSubgraph

    def __init__(self, graph: "Graph", ops: Ids, resident: Ids = (), retain: Ids = ()) -> None:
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


def config_rows(configs: Configs) -> NDArray[np.int64]:
    """Configs as an `(n, 3)` array."""
    if isinstance(configs, list | tuple | Iterator):
        listed = as_list(configs, "configs", malformed)
        configs = [(c.w, c.h, c.k) if isinstance(c, Config) else c for c in listed]
    rows = int64_array(configs, "configs", malformed)
    if rows.shape != (0,) and rows.shape[1:] != (3,):
        raise malformed(f"configs has the shape {rows.shape}; it must be (n, 3), a row [w, h, k]")
    return rows.reshape(-1, 3)
