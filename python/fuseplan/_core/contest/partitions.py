"""Pricing genomes: a group label for each op, and a retain bit for each tensor."""

import operator
from dataclasses import dataclass, field
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fuseplan._core.checks import check_length, int64_array, shown, thread_request
from fuseplan._core.contest.graph import Graph, native_graph
from fuseplan._core.contest.schedule import Schedule
from fuseplan._core.errors import FuseplanError
from fuseplan._native import evaluate_genomes, genome_actions

_MOST_ENTRIES = 2**30


@dataclass(frozen=True, slots=True, repr=False, eq=False)
class PartitionResult:
    """A row for each genome: its latency, and its labels and retain bits after repair.

    The latency is inf only where an op that does not fit alone was left alone.
    """

    latency: NDArray[np.float64]
    labels: NDArray[np.int64]
    retain: NDArray[np.bool_]
    _graph: Graph = field(kw_only=True)
    # A copy, because a genetic algorithm goes on to mutate the arrays above.
    _genomes: tuple[NDArray[np.int64], NDArray[np.bool_]] = field(kw_only=True)

    def schedule(self, index: SupportsIndex) -> Schedule:
        """One genome's schedule. Raises `ScheduleError` if its latency is inf."""
        row = operator.index(index)
        if not -len(self) <= row < len(self):
            raise IndexError(f"there is no genome {row}; the population has {len(self):,}")
        labels, retain = (rows[row].copy() for rows in self._genomes)
        return Schedule(genome_actions(native_graph(self._graph), labels, retain))

    def __len__(self) -> int:
        return len(self.latency)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, PartitionResult):
            return NotImplemented
        arrays = ((getattr(self, name), getattr(other, name)) for name in self.__match_args__)
        return self._graph == other._graph and all(np.array_equal(*pair) for pair in arrays)

    def __repr__(self) -> str:
        best = self.latency.min(initial=np.inf)
        return f"<PartitionResult: {len(self):,} genomes, best latency {best:g}>"


def evaluate_partitions(
    graph: Graph, labels: ArrayLike, retain: ArrayLike | None = None, threads: int | None = None
) -> PartitionResult:
    """Repairs each genome into a legal schedule, and prices it with every subgraph at its best.

    `labels` is `(n, ops)` whole numbers, and ops with equal labels are fused. `retain` is
    `(n, tensors)` booleans. Prices are remembered for as long as `graph` lives. `threads=None` uses
    all cores on a large population; the result depends on neither.
    """
    native, count = native_graph(graph), thread_request(threads)
    check_length(labels, _MOST_ENTRIES, "labels")
    rows = _rows(int64_array(labels, "labels"), "labels", graph.op_count, "op")
    bits = np.zeros(0, np.bool_) if retain is None else _bits(retain, graph, len(rows))
    latency, flat_labels, flat_bits = evaluate_genomes(
        native, len(rows), rows.ravel(), bits.ravel(), count
    )
    shape = len(rows), graph.tensor_count
    kept = np.zeros(shape, np.bool_) if retain is None else flat_bits.reshape(shape)
    rows = flat_labels.reshape(rows.shape)
    return PartitionResult(latency, rows, kept, _graph=graph, _genomes=(rows.copy(), kept.copy()))


def _rows(array: NDArray[Any], name: str, width: int, column: str) -> NDArray[Any]:
    if array.shape == (0,):
        return array.reshape(0, width)
    if array.shape[1:] != (width,):
        hint = f"; for one genome, write [{name}]" if array.shape == (width,) else ""
        raise FuseplanError(
            f"{name} has the shape {array.shape}; it must be (n, {width}), "
            f"a row for each genome and a column for each {column}{hint}"
        )
    return array


def _bits(retain: ArrayLike, graph: Graph, genomes: int) -> NDArray[np.bool_]:
    check_length(retain, _MOST_ENTRIES, "retain")
    if np.ma.is_masked(retain):
        raise FuseplanError("retain has masked entries")
    try:
        array = np.asarray(retain)
    except ValueError:
        raise FuseplanError("retain has rows of unequal length") from None
    array = _rows(array, "retain", graph.tensor_count, "tensor")
    if len(array) != genomes:
        raise FuseplanError(f"retain has {len(array):,} rows, but labels has {genomes:,}")
    if array.dtype != np.bool_:
        for row, column in np.argwhere(~np.isin(array, (0, 1)))[:1]:
            value = shown(array[row, column])
            raise FuseplanError(f"retain[{row}][{column}] is {value}; it must be a boolean, 0 or 1")
    return np.ascontiguousarray(array, np.bool_)
