"""The generators as Hypothesis strategies."""

import operator
from collections.abc import Callable
from typing import TypeVar

from hypothesis import strategies as st

from fuseplan._core.checks import whole_between
from fuseplan._core.contest import Graph, Schedule
from fuseplan._core.dice import Dice
from fuseplan.testing._cases import peak_working_set, random_case, random_schedule
from fuseplan.testing._graphs import random_graph

_T = TypeVar("_T")


def graphs(*, max_ops: int = 6, max_extent: int = 12) -> st.SearchStrategy[Graph]:
    """Valid graphs with their hardware. No tensor axis or native size is above `max_extent`."""
    _check_positive(max_ops=max_ops, max_extent=max_extent)
    return _drawn(lambda dice: random_graph(dice, max_ops, max_extent))


def schedules(graph: Graph, *, legal_only: bool = False) -> st.SearchStrategy[Schedule]:
    """Schedules for `graph`, legal or not.

    `legal_only` discards those that `fuseplan.reference` refuses, so it needs a graph on which
    random groups of ops often fit in memory.
    """
    if not isinstance(graph, Graph):
        raise TypeError(f"expected a Graph, not {type(graph).__name__}; try flatmap(schedules)")
    drawn = _drawn(lambda dice: random_schedule(dice, graph, faults=not legal_only))
    return drawn.filter(lambda schedule: not legal_only or _is_legal(graph, schedule))


def cases(
    *, max_ops: int = 6, max_extent: int = 12, legal_only: bool = False
) -> st.SearchStrategy[tuple[Graph, Schedule]]:
    """Pairs of a graph and a schedule. Unless `legal_only`, every rule is broken by some."""
    _check_positive(max_ops=max_ops, max_extent=max_extent)
    drawn = _drawn(lambda dice: random_case(dice, max_ops, max_extent, faults=not legal_only))
    return drawn.filter(lambda case: not legal_only or _is_legal(*case))


@st.composite
def _drawn(draw: st.DrawFn, make: Callable[[Dice], _T]) -> _T:
    return make(Dice(lambda low, high: draw(st.integers(low, high)) if low < high else low))


def _is_legal(graph: Graph, schedule: Schedule) -> bool:
    return peak_working_set(graph, schedule) is not None


def _check_positive(**limits: int) -> None:
    for name, limit in limits.items():
        whole_between(operator.index(limit), name)
