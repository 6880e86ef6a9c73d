"""Tasks, and the score of a latency on one."""

import itertools
import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, NamedTuple

from fuseplan import generate
from fuseplan._core.checks import real_number, shown, whole_between
from fuseplan._core.contest import Graph, native_graph
from fuseplan._core.contest.evaluate import LATENCY_ROUNDING, evaluate
from fuseplan._core.contest.schedule_builder import ScheduleBuilder
from fuseplan._core.contest.solve import NoScheduleError, greedy_schedule, solve, unfused_schedule
from fuseplan._core.errors import FuseplanError

UNFUSED_SCORE = 0.1
# The least unfused latency of a generated task, over the solver's.
LEAST_ROOM = 1.3


class _Level(NamedTuple):
    families: tuple[str, ...]
    ops: int
    memory: Literal["tight", "loose"]
    greedy_scores: tuple[float, float]
    """A graph is drawn again until the better of two simple policies scores in this range."""


_LEVELS = {
    1: _Level(("random",), 4, "tight", (0.999, 1.001)),
    2: _Level(("random",), 8, "tight", (0.8, 0.95)),
    3: _Level(("random", "unet"), 14, "loose", (0.65, 0.8)),
    4: _Level(("random", "unet", "moe"), 22, "loose", (0.5, 0.65)),
    5: _Level(("random", "moe", "transformer"), 32, "loose", (0.0, 0.5)),
}
LEVELS = tuple(_LEVELS)


@dataclass(frozen=True, slots=True)
class Task:
    """A graph, and the two latencies that fix its scores. It does not keep the solver's schedule.

    `unfused_latency` is of each op alone, or fused if it fits only so; None if no such schedule is
    known.
    """

    graph: Graph
    solver_latency: float
    unfused_latency: float | None

    def __post_init__(self) -> None:
        _check_graph(self.graph)
        object.__setattr__(self, "solver_latency", _latency(self.solver_latency, "solver_latency"))
        if self.unfused_latency is not None:
            unfused = _latency(self.unfused_latency, "unfused_latency")
            object.__setattr__(self, "unfused_latency", unfused)

    @classmethod
    def generate(cls, level: int, seed: int = 0) -> "Task":
        """A task of one of the `LEVELS`. The same arguments always give the same task."""
        level = whole_between(level, "level", most=LEVELS[-1])
        return _generated(level, whole_between(seed, "seed", least=0, most=2**64 - 1))

    @classmethod
    def from_graph(cls, graph: Graph, *, iterations: int | None = None) -> "Task":
        """Solves the graph with `iterations` moves: by default 5,000 an op, up to 2,000,000.

        Raises `NoScheduleError` if that finds no legal schedule.
        """
        _check_graph(graph)
        if iterations is None:
            iterations = min(5_000 * graph.op_count, 2_000_000)
        solution = solve(graph, iterations=iterations, threads=1)
        if solution.stop_reason == "interrupted":
            # A search cut short would make the task easier than it is anywhere else.
            raise KeyboardInterrupt
        return cls(graph, solution.latency, _unfused_latency(graph))

    def score(self, latency: float) -> float:
        """Of a finished schedule: 0.1 at the unfused latency, 1 at the solver's, linear between.

        Beyond either it goes as 1 / latency, so it is above 0, and above 1 for beating the solver.
        Where the solver gains nothing on the unfused latency, it is the solver's over `latency`.
        """
        latency = _latency(latency, "latency")
        fast, slow = self.solver_latency, self.unfused_latency
        if latency <= fast or slow is None or slow <= fast * (1 + LATENCY_ROUNDING):
            return fast / latency
        if latency >= slow:
            return UNFUSED_SCORE * (slow / latency)
        return UNFUSED_SCORE + (1 - UNFUSED_SCORE) * (slow - latency) / (slow - fast)


def _check_graph(graph: Graph) -> None:
    if not native_graph(graph).op_count:
        raise FuseplanError("the graph has no ops, so there is nothing to schedule")


def _latency(value: float, place: str) -> float:
    if (latency := real_number(value, place)) <= 0:
        raise FuseplanError(f"{place} is {shown(value)}; it must be above 0")
    return latency


def _unfused_latency(graph: Graph) -> float | None:
    try:
        return evaluate(graph, unfused_schedule(graph)).total_latency
    except NoScheduleError:
        # The steps that fixes suggest.
        plain = ScheduleBuilder(graph).rollout(max_ops=1, limit=1)
        return plain if math.isfinite(plain) else None


@lru_cache(maxsize=1024)
def _generated(level: int, seed: int) -> Task:
    families, ops, memory, (least, most) = _LEVELS[level]

    def suits(graph: Graph, iterations: int | None) -> Task | None:
        task = Task.from_graph(graph, iterations=iterations)
        has_room = (task.unfused_latency or 0.0) >= LEAST_ROOM * task.solver_latency
        return task if has_room and least <= task.score(_simple_latency(graph)) < most else None

    # Each seed has draws of its own, so that no two seeds end at the same one.
    family = families[seed % len(families)]
    draws = (seed + (attempt << 64) for attempt in itertools.count())
    graphs = (generate.graph(family, ops=ops, seed=draw, memory=memory) for draw in draws)
    # A short search turns most graphs away.
    return next(
        task for graph in graphs if suits(graph, 200 * ops) and (task := suits(graph, None))
    )


def _simple_latency(graph: Graph) -> float:
    """The better of greedy fusion and of fusing everything, which an agent can do unthinking."""
    greedy = evaluate(graph, greedy_schedule(graph)).total_latency
    try:
        whole = graph.subgraph(range(graph.op_count)).best()
    except FuseplanError:
        return greedy
    return greedy if whole is None else min(greedy, whole.latency)
