"""`ScheduleBuilder`: a schedule built one action at a time, with cheap undos and forks."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

from fuseplan._core.checks import one_of, whole_between, whole_number
from fuseplan._core.contest.graph import Graph, native_graph
from fuseplan._core.contest.records import (
    Action,
    BatchResult,
    ConfigLike,
    Ids,
    ScheduleState,
    SubgraphEntry,
    TraversalLike,
    as_ids,
)
from fuseplan._core.contest.schedule import Schedule
from fuseplan._core.values import Forkable
from fuseplan._native import NativeBuilder

MAX_BREADTH = 2**20


@dataclass(frozen=True, slots=True, init=False, repr=False, eq=False)
class Candidate(Action):
    """An `Action` that a builder proposes, with what it would cost there.

    It compares and hashes as the plain action does.
    """

    latency: float = 0.0
    working_set: int = 0

    def __init__(
        self,
        operation_ids: Ids,
        config: ConfigLike,
        tensors_to_retain: Ids = (),
        traversal_order: TraversalLike = None,
        *,
        latency: float,
        working_set: int,
    ) -> None:
        Action.__init__(self, operation_ids, config, tensors_to_retain, traversal_order)
        object.__setattr__(self, "latency", latency)
        object.__setattr__(self, "working_set", working_set)

    @property
    def action(self) -> Action:
        """The same action without its price."""
        return Action(self.operation_ids, self.config, self.tensors_to_retain, self.traversal_order)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Action):
            return NotImplemented
        return all(getattr(self, field) == getattr(other, field) for field in Action.__match_args__)

    __hash__ = Action.__hash__


class ScheduleBuilder(Forkable):
    """A schedule under construction. Every action that it holds is legal where it stands.

    A builder pickles and copies with its history, so a copy can undo as far as the original. Give
    each thread its own clone.
    """

    __slots__ = ("_graph", "_native")

    def __init__(self, graph: Graph) -> None:
        self._native = NativeBuilder(native_graph(graph))
        self._graph = graph

    def peek(self, action: Action | SubgraphEntry) -> SubgraphEntry:
        """What `apply(action)` would return or raise. Nothing changes."""
        return self._native.peek(action)

    def peek_many(self, actions: Iterable[Action | SubgraphEntry]) -> BatchResult:
        """Prices each action as the next one. An illegal one gets a status and does not raise."""
        return BatchResult(*self._native.peek_many(actions))

    def apply(self, action: Action | SubgraphEntry) -> SubgraphEntry:
        """Appends any legal action, even a dead end, or raises `ScheduleError` and does nothing."""
        return self._native.apply(action)

    def peek_best(self, ops: Ids, retain: Ids = ()) -> SubgraphEntry:
        """What `apply_best(ops, retain)` would return or raise. Nothing changes."""
        return self._native.peek(self._best_action(ops, retain))

    def apply_best(self, ops: Ids, retain: Ids = ()) -> SubgraphEntry:
        """Appends these ops at their cheapest config and order, beside what is resident.

        If no config is legal, the `ScheduleError` gives the room needed and what takes it.
        """
        return self._native.apply(self._best_action(ops, retain))

    def _best_action(self, ops: Ids, retain: Ids) -> Action:
        return self._native.best_action(as_ids(ops, "ops"), as_ids(retain, "retain"))

    def undo(self) -> None:
        """Takes back the last action. Raises `FuseplanError` if there is none."""
        self._native.undo()

    def clone(self) -> "ScheduleBuilder":
        """An independent builder. The history so far and the remembered prices are shared."""
        twin = object.__new__(type(self))
        twin._native = self._native.clone()
        twin._graph = self._graph
        if type(self) is not ScheduleBuilder:
            twin._added().update(self._added())
        return twin

    def candidates(
        self, *, max_ops: int = 8, limit: int = 128, wide: bool = False
    ) -> list[Candidate]:
        """Up to `limit` legal next actions, each at its best config, from which a finish is known.

        They fuse up to `max_ops` new ops, retain tensors, and recompute what was lost. Taking only
        candidates always ends in `done`. The list is empty when the schedule is done, or when no
        way to finish it is known.

        `wide=True` adds groups up to 8 times as large and more ways to retain, and leaves out
        actions that lose a tensor which is costly to make again. It is slower to list.
        """
        breadth = checked_breadth(max_ops, "max_ops"), checked_breadth(limit, "limit")
        listing = self._native.wide_candidates if wide else self._native.candidates
        return listing(*breadth).to_list()

    def rollout(
        self,
        policy: Literal["greedy", "random"] = "greedy",
        *,
        seed: int = 0,
        apply: bool = False,
        max_ops: int = 8,
        limit: int = 128,
        wide: bool = False,
    ) -> float:
        """The total latency after taking candidates to the end, or `inf` if no finish is known.

        `"greedy"` takes the one with the best speed-up over running its new ops one by one, and
        `"random"` any, as `seed` decides. The builder changes only if `apply` is true and there is
        a finish; it is then `done`. The last three arguments are those of `candidates`.
        """
        is_random = one_of(policy, ("greedy", "random"), "policy") == "random"
        seed = whole_number(seed, "seed") % 2**64
        breadth = checked_breadth(max_ops, "max_ops"), checked_breadth(limit, "limit")
        finish = self._native.rollout(seed if is_random else None, breadth, bool(wide))
        if finish is None:
            return math.inf
        latency, actions = finish
        if apply:
            # On a clone, so that Ctrl-C leaves no half of it behind.
            finished = self._native.clone()
            for action in actions.to_list():
                finished.apply(action)
            self._native = finished
        return latency

    @property
    def graph(self) -> Graph:
        return self._graph

    @property
    def done(self) -> bool:
        """Whether the schedule is legal as a whole: every op ran and every output is stored."""
        return self._native.done

    @property
    def total_latency(self) -> float:
        return self._native.total_latency

    @property
    def step_count(self) -> int:
        return self._native.step_count

    @property
    def ready_ops(self) -> list[int]:
        """The ops that have not run and whose inputs are all available, ascending."""
        return self._native.ready_ops()

    @property
    def schedule(self) -> Schedule:
        """The actions so far."""
        return Schedule(self._native.entries())

    @property
    def state(self) -> ScheduleState:
        """A snapshot: changing it does not change the builder."""
        native = self._native
        return ScheduleState(
            set(native.ops_run()),
            set(native.resident()),
            native.entries(),
            native.total_latency,
            native.step_count,
        )

    @property
    def key(self) -> bytes:
        """The ops that ran and the tensors that are stored and resident, with no collisions.

        Builders of one graph with equal keys accept the same actions at the same prices from here
        on, whatever order and configs brought them here.
        """
        return self._native.key()

    @property
    def frontier_key(self) -> bytes:
        """`key` without the stored tensors that no candidate will read, so more states merge.

        It tells futures apart only for a search that takes nothing but candidates.
        """
        return self._native.frontier_key()

    def __getstate__(self) -> tuple[Any, ...]:
        return self._graph, self.schedule, self._added()

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        graph, schedule, attributes = state
        ScheduleBuilder.__init__(self, graph)
        self._added().update(attributes)
        for action in schedule:
            self._native.apply(action)

    def __repr__(self) -> str:
        progress = "done" if self.done else f"{len(self._native.ops_run()):,} ops run"
        return (
            f"<ScheduleBuilder: {self.step_count:,} steps, {progress}, "
            f"latency {self.total_latency:g}>"
        )


def checked_breadth(value: int, name: str) -> int:
    return whole_between(value, name, most=MAX_BREADTH)
