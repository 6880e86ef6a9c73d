"""A run's figures, which are numbers for one run and samples for many, and when each op ran."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from fuseplan._core.files import StrPath
from fuseplan._core.values import FrozenDict, Immutable, brief_fields
from fuseplan._report import blocks, trace
from fuseplan.pipeline._durations import Durations, Floats, op_times
from fuseplan.pipeline._ops import KINDS, Dependency, Op, OpKind, as_op
from fuseplan.pipeline._plan import Plan

T = TypeVar("T")


@dataclass(frozen=True, repr=False)
class RankFigures(Generic[T]):
    """One rank's share of a run. Its compute, wait and drain times add up to the makespan.

    It waits before its ops and drains after its last. A microbatch is live from its first op on
    the rank to its last; `peak_live_activations` counts each of its chunks apart.
    """

    compute_time: T
    wait_time: T
    drain_time: T
    utilisation: T
    peak_live_microbatches: T
    peak_live_activations: T

    __repr__ = brief_fields


class Figures(Immutable, Generic[T]):
    plan: Plan
    makespan: T
    bubble_share: T
    time_by_kind: Mapping[OpKind, T]
    ranks: tuple[RankFigures[T], ...]

    def _unpack(self, plan: Plan, row: Sequence[T], peaks: Sequence[Sequence[T]]) -> None:
        """`row` is as the engine writes it: five figures of the run, then four for each rank."""
        self.__dict__.update(
            plan=plan,
            makespan=row[0],
            bubble_share=row[1],
            time_by_kind=FrozenDict(zip(KINDS, row[2:5], strict=True)),
            ranks=tuple(
                RankFigures(*row[at : at + 4], *peak)
                for at, peak in zip(range(5, len(row), 4), peaks, strict=True)
            ),
        )

    def _figures_to_json(self, plain: Callable[[T], object]) -> dict[str, Any]:
        return {
            "makespan": plain(self.makespan),
            "bubble_share": plain(self.bubble_share),
            "time_by_kind": {kind.value: plain(time) for kind, time in self.time_by_kind.items()},
            "ranks": [
                {key: plain(value) for key, value in vars(rank).items()} for rank in self.ranks
            ],
        }


class TimedOp(NamedTuple):
    """`wait` is how long the rank stood idle just before the op.

    `waited_for` is then the dependency that arrived last, and None if there was no wait.
    """

    op: Op
    start: float
    end: float
    wait: float
    waited_for: Dependency | None


class Columns(NamedTuple):
    """A timeline as the engine gives it. Ops and dependencies are places in the plan's lists."""

    starts: Floats
    ends: Floats
    waits: Floats
    causes: NDArray[np.int64]
    critical_path: NDArray[np.int64]
    figures: Floats


class Timeline(Figures[float]):
    """What `simulate` returns. `timeline["F3@2"]` is that op's `TimedOp`.

    `bubble_share` is the part of all ranks' time in which they are idle. `starts` and `ends` are
    read-only arrays in the order of `plan.ops`.
    """

    starts: Floats
    ends: Floats
    _columns: Columns
    _peaks: Sequence[tuple[int, int]]

    def __init__(self, plan: Plan, columns: Columns, peaks: Sequence[tuple[int, int]]) -> None:
        self._unpack(plan, columns.figures.tolist(), peaks)
        columns.starts.flags.writeable = columns.ends.flags.writeable = False
        self.__dict__.update(
            starts=columns.starts, ends=columns.ends, _columns=columns, _peaks=peaks
        )

    @cached_property
    def ops(self) -> tuple[TimedOp, ...]:
        """In the order of `plan.ops`."""
        dependencies = self.plan.dependencies
        causes = [None if at < 0 else dependencies[at] for at in self._columns.causes.tolist()]
        times = (column.tolist() for column in self._columns[:3])
        return tuple(map(TimedOp, self.plan.ops, *times, causes))

    @cached_property
    def critical_path(self) -> tuple[Op, ...]:
        """From an op that starts at 0 to one that ends last, each held up by the one before."""
        return tuple(self.plan.ops[at] for at in self._columns.critical_path.tolist())

    def to_json(self) -> dict[str, Any]:
        return {
            **self._figures_to_json(lambda figure: figure),
            "critical_path": list(map(str, self.critical_path)),
            "ops": [
                {
                    "op": str(op),
                    **op._asdict(),
                    "kind": op.kind.value,
                    "start": start,
                    "end": end,
                    "wait": wait,
                    "waited_for": cause and {"op": str(cause.before), "reason": cause.reason},
                }
                for op, start, end, wait, cause in self.ops
            ],
        }

    def write_trace(self, path: StrPath) -> None:
        """Writes a Chrome trace, for Perfetto: a track for each rank, coloured by chunk."""
        ranks: list[list[blocks.Span]] = [[] for _ in self.ranks]
        critical = set(self.critical_path)
        for op, start, end, wait, cause in self.ops:
            args = {"op": str(op), "microbatch": op.microbatch, "chunk": op.chunk, "wait": wait}
            args["critical"] = op in critical
            if cause:
                args |= {"waited_for": str(cause.before), "reason": cause.reason}
            name, kind = _trace_name(op, self.plan.chunks), op.kind.value
            ranks[op.rank].append(blocks.Span(name, start, end, kind, colour=op.chunk, args=args))
        tracks = [blocks.Track(f"rank {rank}", spans) for rank, spans in enumerate(ranks)]
        trace.write_trace(blocks.Timeline("pipeline", self.makespan, tracks), path)

    def __getitem__(self, op: Op | str) -> TimedOp:
        return self.ops[self.plan._place(as_op(op, "the op"), "no such op")]

    # Without this, Python would iterate by asking `__getitem__` for 0, 1, 2, ...
    __iter__ = None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.plan, self._columns, self._peaks)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Timeline):
            return NotImplemented
        return self.plan == other.plan and all(map(np.array_equal, self._columns, other._columns))

    def __repr__(self) -> str:
        return (
            f"<Timeline: {self.plan.op_count:,} ops, makespan {self.makespan:g}, "
            f"bubble {self.bubble_share:.1%}>"
        )


def simulate(plan: Plan, durations: Durations) -> Timeline:
    """Starts each op as soon as its rank is free and its dependencies have arrived."""
    times = op_times(plan, durations)
    return timeline_of(plan, times.means, times.transfers)


def timeline_of(plan: Plan, durations: Floats, transfers: Floats) -> Timeline:
    return Timeline(plan, Columns(*plan._native.simulate(durations, transfers)), plan._peaks)


def _trace_name(op: Op, chunks: int) -> str:
    """Perfetto colours by name and ignores digits, so a chunk shows as a letter: `F3 b`."""
    name = f"{op.kind.name[0]}{op.microbatch}"
    return name if chunks == 1 else f"{name} {chr(ord('a') + op.chunk % 26)}"
