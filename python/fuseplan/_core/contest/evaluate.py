"""Pricing whole schedules, one at a time or many in a few flat arrays."""

import operator
from collections.abc import Iterable, Iterator
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fuseplan._core.checks import int64_array, thread_request
from fuseplan._core.contest.graph import Configs, Graph, config_rows, native_graph
from fuseplan._core.contest.records import BatchResult, Report, malformed
from fuseplan._core.contest.schedule import Schedule, ScheduleLike, as_schedule
from fuseplan._core.values import Immutable
from fuseplan._native import NativePacked, evaluate_schedule


class _Array:
    """An attribute that is a read-only copy of one of the arrays, made on first use."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, packed: "PackedSchedules | None", owner: type) -> NDArray[np.int64]:
        if packed is None:
            raise AttributeError(self._name)
        array = packed.__dict__[self._name] = packed._native.array(self._name)
        array.flags.writeable = False
        return array


class PackedSchedules(Immutable):
    """Schedules for `evaluate_batch`, with no Python object for each.

    All subgraphs are numbered in one run. Schedule `s` has those from `schedule_offsets[s]` up to
    `schedule_offsets[s + 1]`, and subgraph `i` has:

    - the ops `ops[op_offsets[i]:op_offsets[i + 1]]`;
    - the config `configs[i]`, a row `[w, h, k]`;
    - the retained tensors `retain[retain_offsets[i]:retain_offsets[i + 1]]`, by default none;
    - the order `tiles[tile_offsets[i]:tile_offsets[i + 1]]` or, where that is empty or not given,
      `traversals[i]`: 0 raster (the default), 1 row snake, 2 column snake.

    The arrays may be of any integer type and layout. They are copied, and arrays that do not fit
    together raise `ScheduleError` with the code `malformed`.
    """

    _native: NativePacked

    schedule_offsets = _Array()
    op_offsets = _Array()
    ops = _Array()
    configs = _Array()
    retain_offsets = _Array()
    retain = _Array()
    traversals = _Array()
    tile_offsets = _Array()
    tiles = _Array()

    def __init__(
        self,
        *,
        schedule_offsets: ArrayLike,
        op_offsets: ArrayLike,
        ops: ArrayLike,
        configs: Configs,
        retain_offsets: ArrayLike | None = None,
        retain: ArrayLike | None = None,
        traversals: ArrayLike | None = None,
        tile_offsets: ArrayLike | None = None,
        tiles: ArrayLike | None = None,
    ) -> None:
        rows = config_rows(configs)
        self.__dict__["_native"] = NativePacked(
            _vector(schedule_offsets, "schedule_offsets"),
            (_vector(op_offsets, "op_offsets"), _vector(ops, "ops")),
            rows,
            _optional_lists(len(rows), retain_offsets=retain_offsets, retain=retain),
            np.zeros(len(rows), np.int64)
            if traversals is None
            else _vector(traversals, "traversals"),
            _optional_lists(len(rows), tile_offsets=tile_offsets, tiles=tiles),
        )

    def __len__(self) -> int:
        return len(self._native)

    def __getitem__(self, index: SupportsIndex) -> Schedule:
        """Unpacks one schedule."""
        return Schedule(self._native.actions(range(len(self))[operator.index(index)]))

    def __iter__(self) -> Iterator[Schedule]:
        return map(self.__getitem__, range(len(self)))

    def __getstate__(self) -> dict[str, Any]:
        names = (name for name, kind in vars(PackedSchedules).items() if isinstance(kind, _Array))
        return {name: self._native.array(name) for name in names}

    def __setstate__(self, arrays: dict[str, Any]) -> None:
        PackedSchedules.__init__(self, **arrays)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, PackedSchedules):
            return NotImplemented
        return self._native == other._native

    def __hash__(self) -> int:
        return len(self)

    def __repr__(self) -> str:
        return f"<PackedSchedules: {len(self):,} schedules>"


def pack(schedules: Iterable[ScheduleLike]) -> PackedSchedules:
    """Packs schedules, so that evaluating them again costs no conversion."""
    if isinstance(schedules, PackedSchedules):
        return schedules
    if isinstance(schedules, Schedule):
        raise malformed("expected many schedules, not one; write [schedule]")
    packed = PackedSchedules.__new__(PackedSchedules)
    packed.__dict__["_native"] = NativePacked.of(as_schedule(each).actions for each in schedules)
    return packed


def _vector(values: ArrayLike, name: str) -> NDArray[np.int64]:
    array = int64_array(values, name, malformed)
    if array.ndim != 1:
        raise malformed(f"{name} has the shape {array.shape}; it must have one dimension")
    return array


def _optional_lists(
    subgraphs: int, **pair: ArrayLike | None
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """`pair` is the offsets and then the items."""
    given = [_vector(values, name) for name, values in pair.items() if values is not None]
    if len(given) == 1:
        raise malformed(f"{' and '.join(pair)} must be given together")
    offsets, items = given or (np.zeros(subgraphs + 1, np.int64), np.zeros(0, np.int64))
    return offsets, items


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
