"""Pricing a set of ops that has been analysed once."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fuseplan._core.checks import as_list, int64_array, thread_request
from fuseplan._core.contest.errors import malformed
from fuseplan._core.contest.records import (
    BatchResult,
    Best,
    Config,
    ConfigLike,
    SubgraphReport,
    TensorRole,
    Traversal,
    TraversalLike,
    as_order,
)
from fuseplan._core.errors import FuseplanError
from fuseplan._core.values import FrozenDict, Immutable
from fuseplan._native import NativeSubgraph

Configs = NDArray[Any] | Iterable[ConfigLike]


class SubgraphPricing(Immutable):
    """The part of `Subgraph` that needs only its analysis, and not its `Graph`."""

    _native: NativeSubgraph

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


def config_rows(configs: Configs) -> NDArray[np.int64]:
    """Configs as an `(n, 3)` array."""
    if isinstance(configs, list | tuple | Iterator):
        listed = as_list(configs, "configs", malformed)
        configs = [(c.w, c.h, c.k) if isinstance(c, Config) else c for c in listed]
    rows = int64_array(configs, "configs", malformed)
    if rows.shape != (0,) and rows.shape[1:] != (3,):
        raise malformed(f"configs has the shape {rows.shape}; it must be (n, 3), a row [w, h, k]")
    return rows.reshape(-1, 3)
