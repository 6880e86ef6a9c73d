"""The whole-run and per-rank figures: numbers for one run, samples for many."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from fuseplan._core.values import FrozenDict, Immutable, brief_fields
from fuseplan.pipeline._ops import KINDS, OpKind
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
