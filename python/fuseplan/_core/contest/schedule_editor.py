"""`ScheduleEditor`: edits of a legal schedule, each priced by what it changes."""

import operator
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, overload

from fuseplan._core.checks import whole_between
from fuseplan._core.contest.graph import Graph, native_graph
from fuseplan._core.contest.records import Action, ScheduleError, as_ids
from fuseplan._core.contest.schedule import Schedule, ScheduleLike, as_schedule
from fuseplan._core.contest.solve import unfused_schedule
from fuseplan._core.values import Forkable
from fuseplan._native import NativeEditor

Lost = Literal["refuse", "recompute", "retain"]


class SubgraphIds(Sequence[int]):
    """The ids that an editor has now. A copy or a pickle of it is a tuple."""

    __slots__ = ("_native",)

    def __init__(self, native: NativeEditor) -> None:
        self._native = native

    def __len__(self) -> int:
        return self._native.count

    @overload
    def __getitem__(self, index: int) -> int: ...
    @overload
    def __getitem__(self, index: slice) -> tuple[int, ...]: ...
    def __getitem__(self, index: int | slice) -> int | tuple[int, ...]:
        found = self._native.listed(index)
        if found is not None:
            return found
        if isinstance(index, slice):
            return tuple(self[at] for at in range(len(self))[index])
        if -len(self) <= operator.index(index) < 0:
            return self[index + len(self)]
        raise IndexError(f"subgraph index out of range; there are {len(self):,}")

    def __iter__(self) -> Iterator[int]:
        """Goes through a snapshot, so that the loop may edit."""
        return iter(self[:])

    def __contains__(self, subgraph: object) -> bool:
        return self._native.has(subgraph)

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, (self[:],)

    def __repr__(self) -> str:
        return f"<ids of {len(self):,} subgraphs>"


class ScheduleEditor(Forkable):
    """A whole schedule that is always legal. It starts as `schedule`, or else unfused.

    An edit returns the change in latency, or None if it is refused: then nothing has changed, and
    `refusal` says why. Each subgraph that an edit changes gets its best config and tile order;
    without `exact`, the search for those is cut short after some milliseconds.

    Subgraphs are named by ids, which start as their positions and never shift. The last `max_undo`
    edits can be undone, or all of them if it is None.

    `lost` says what to do where a subgraph would load a tensor that none stores any more: refuse,
    recompute it in that reader, or retain it in the subgraph directly before.

    A clone or a copy can undo as far as the original. A pickle keeps the ids but no history. Give
    each thread its own clone.
    """

    __slots__ = ("_graph", "_native", "_options")

    def __init__(
        self,
        graph: Graph,
        schedule: ScheduleLike | None = None,
        *,
        max_undo: int | None = 10_000,
        exact: bool = True,
    ) -> None:
        native = native_graph(graph)
        most = sys.maxsize if max_undo is None else whole_between(max_undo, "max_undo", least=0)
        start = unfused_schedule(graph) if schedule is None else as_schedule(schedule)
        self._graph = graph
        self._options: tuple[int, bool] = min(most, sys.maxsize), bool(exact)
        self._native = NativeEditor(native, start.actions, *self._options)

    def merge(self, subgraph: int, other: int, *more: int, lost: Lost = "refuse") -> float | None:
        """Fuses the subgraphs, in the place of the latest and under the id of the first listed."""
        return self._native.merge((subgraph, other, *more), lost)

    def split(self, subgraph: int, ops: Iterable[int], *, lost: Lost = "refuse") -> float | None:
        """Takes `ops` out of the subgraph. Each connected piece of either side is a subgraph."""
        return self._native.split(subgraph, as_ids(ops, "ops"), lost)

    def move(
        self, op: int, target: int, *, source: int | None = None, lost: Lost = "refuse"
    ) -> float | None:
        """Moves the op to `target` from `source`, which is by default the first to run it."""
        return self._native.move_op(op, target, source, lost)

    def reorder(self, subgraph: int, after: int | None) -> float | None:
        """Runs the subgraph directly after another, or first if `after` is None."""
        return self._native.reorder(subgraph, after)

    def retain(self, subgraph: int, tensor: int) -> float | None:
        """Keeps a tensor that the subgraph makes in fast memory, for the next one to read."""
        return self._native.retain(subgraph, tensor)

    def release(self, subgraph: int, tensor: int) -> float | None:
        """Stops retaining the tensor."""
        return self._native.release(subgraph, tensor)

    def undo(self) -> float:
        """Takes back the last edit that was made. Raises `FuseplanError` if there is none."""
        return self._native.undo()

    def commit(self) -> None:
        """Forgets how to undo the edits so far."""
        self._native.commit()

    def rollback(self) -> float:
        """Takes back all edits since the last commit, if any, and returns the change in latency.

        Raises `FuseplanError` and does nothing if `max_undo` has let some be forgotten.
        """
        return self._native.rollback()

    @property
    def refusal(self) -> ScheduleError | None:
        """Why the last edit that was tried was refused, or None if it was made."""
        found = self._native.refusal()
        return None if found is None else ScheduleError(*found)

    @property
    def undo_depth(self) -> int:
        """How many edits can be undone."""
        return self._native.undo_depth

    @property
    def graph(self) -> Graph:
        return self._graph

    @property
    def total_latency(self) -> float:
        """The sum of the subgraphs' latencies, as `math.fsum` gives it: edits leave no drift."""
        return self._native.total_latency

    @property
    def schedule(self) -> Schedule:
        return Schedule(self._native.actions())

    @property
    def order(self) -> tuple[int, ...]:
        """The id of each subgraph of `schedule`."""
        return self._native.order()

    @property
    def subgraphs(self) -> Sequence[int]:
        """A live view of the ids, in no useful order, for `random.choice`, `len` and `in`."""
        return SubgraphIds(self._native)

    def ops(self, subgraph: int) -> tuple[int, ...]:
        """In topological order, so any first few can run before the others."""
        return self._native.ops(subgraph)

    def action(self, subgraph: int) -> Action:
        return self._native.action(subgraph)

    def latency(self, subgraph: int) -> float:
        return self._native.latency(subgraph)

    def retained(self, subgraph: int) -> tuple[int, ...]:
        return self._native.retained(subgraph)

    def retainable(self, subgraph: int) -> tuple[int, ...]:
        """The tensors that it makes and the next subgraph loads: the candidates for `retain`."""
        return self._native.retainable(subgraph)

    def subgraph_of(self, op: int) -> int:
        """The first subgraph that runs the op."""
        return self._native.subgraph_of(op)

    def subgraphs_of(self, op: int) -> tuple[int, ...]:
        """All that run the op, in order: more than one if it is recomputed."""
        return self._native.subgraphs_of(op)

    def previous(self, subgraph: int) -> int | None:
        return self._native.previous(subgraph)

    def next(self, subgraph: int) -> int | None:
        return self._native.next(subgraph)

    def producers(self, subgraph: int) -> tuple[int, ...]:
        """The subgraphs that retained its inputs or last stored them, in order."""
        return self._native.producers(subgraph)

    def consumers(self, subgraph: int, nearest: int | None = None) -> tuple[int, ...]:
        """Those of which it is a producer, in order: all, or the `nearest` for each tensor."""
        return self._native.consumers(subgraph, nearest)

    def siblings(self, subgraph: int, nearest: int | None = None) -> tuple[int, ...]:
        """The others that load a tensor which it loads, in order.

        With `nearest`, only so many before it and so many after it count for each tensor.
        """
        return self._native.siblings(subgraph, nearest)

    def clone(self) -> "ScheduleEditor":
        """An independent editor, in time linear in the graph. The remembered prices are shared."""
        twin = object.__new__(type(self))
        twin._graph, twin._options = self._graph, self._options
        twin._native = self._native.clone()
        twin._added().update(self._added())
        return twin

    def __getstate__(self) -> tuple[Any, ...]:
        return self._graph, self.schedule, self._options, self._native.names(), self._added()

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        graph, schedule, (max_undo, exact), names, attributes = state
        ScheduleEditor.__init__(self, graph, schedule, max_undo=max_undo, exact=exact)
        self._native.rename(*names)
        self._added().update(attributes)

    def __repr__(self) -> str:
        count = self._native.count
        return f"<ScheduleEditor: {count:,} subgraphs, latency {self.total_latency:g}>"
