"""An environment's arguments, checked, and the graphs that it plays under them."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from fuseplan import generate
from fuseplan._core.checks import as_list, one_of, shown, whole_between
from fuseplan._core.contest.graph import Graph, native_graph
from fuseplan._core.contest.schedule_builder import checked_breadth
from fuseplan._core.errors import FuseplanError
from fuseplan._core.files import StrPath
from fuseplan._native import NativeRules, NativeTask, graph_extents
from fuseplan.gym._spaces import Extents, Layout

Graphs: TypeAlias = Graph | StrPath | Sequence[Graph | StrPath]

CACHE_BYTES = 50 << 20

_GENERATED_OPS = 30
_MOST_PADDED = 2**26
_MOST_DRAWS = 100
_REMEMBERED_TASKS = 256


class _Shared:
    """Never changes but for what it has cached, which copies had better share."""

    def __deepcopy__(self, memo: object) -> Any:
        return self


@dataclass(frozen=True, eq=False)
class Task(_Shared):
    """What all episodes on one graph share."""

    rules: "Rules"
    graph: Graph
    native: NativeTask

    def __reduce__(self) -> tuple[Any, ...]:
        return self.rules.task, (self.graph,)


class Rules(_Shared):
    """What all graphs of an environment share, the cache included."""

    def __init__(self, layout: Layout, max_ops: int, wide: bool, cache_bytes: int) -> None:
        self.layout = layout
        self._arguments = layout, max_ops, wide, cache_bytes
        self.native = NativeRules(
            layout.actions, max_ops, wide, layout.room, layout.is_flat, cache_bytes
        )
        # By the id of the graph, which the task keeps alive.
        self._given: dict[int, Task] = {}

    def task(self, graph: Graph, place: str = "the graph") -> Task:
        if graph.op_count == 0:
            raise FuseplanError(f"{place} has no ops, so there is nothing to schedule")
        if not self.holds(graph):
            raise FuseplanError(f"{place} {self.layout.misfit(_extents(graph))}")
        native = self.native.task(native_graph(graph))
        if native is None:
            raise FuseplanError(
                f"no legal schedule is known for {place}: an op does not fit in a capacity of "
                f"{graph.hardware.fast_memory_capacity:,}, alone or in any group that was tried"
            )
        return Task(self, graph, native)

    def holds(self, graph: Graph) -> bool:
        return self.native.holds(native_graph(graph))

    def listed(self, graphs: Sequence[Graph]) -> "Listed":
        """A graph that was given lately finds its candidates still cached."""
        tasks = []
        for at, graph in enumerate(graphs):
            task = self._given.get(id(graph))
            if task is None:
                if len(self._given) >= _REMEMBERED_TASKS:
                    self._given.clear()
                place = f"graph[{at}]" if len(graphs) > 1 else "this graph"
                task = self._given[id(graph)] = self.task(graph, place)
            tasks.append(task)
        return Listed(tuple(tasks))

    def __reduce__(self) -> tuple[Any, ...]:
        return Rules, self._arguments


@dataclass(frozen=True)
class Listed(_Shared):
    """Graphs that the user gave."""

    tasks: tuple[Task, ...]

    def first(self) -> Task:
        return self.tasks[0]

    def draw(self, rng: np.random.Generator) -> Task:
        return self.tasks[rng.integers(len(self.tasks)) if len(self.tasks) > 1 else 0]


@dataclass(frozen=True)
class Generated(_Shared):
    """Graphs from `fuseplan.generate`, with these of its arguments."""

    rules: Rules
    chosen: Mapping[str, Any]

    def first(self) -> Task:
        return self._fitting((generate.FAMILIES[0], seed) for seed in range(_MOST_DRAWS))

    def draw(self, rng: np.random.Generator) -> Task:
        families = generate.FAMILIES
        return self._fitting(
            (families[rng.integers(len(families))], int(rng.integers(2**63)))
            for _ in range(_MOST_DRAWS)
        )

    def _fitting(self, draws: Iterable[tuple[str, int]]) -> Task:
        """Only the ops can be chosen, so a graph may have too many tensors or edges."""
        for family, seed in draws:
            graph = generate.graph(**{"family": family, "seed": seed, **self.chosen})
            if self.rules.holds(graph) or graph.op_count > self.rules.layout.room.ops:
                break
        return self.rules.task(graph, "a generated graph")


Source: TypeAlias = Listed | Generated


def source_of(
    graph: Graphs | None,
    generator: Mapping[str, Any],
    *,
    max_actions: int,
    max_ops: int,
    wide: bool,
    observation: str,
    pad_to: int | Sequence[int] | None,
    cache_bytes: int,
) -> Source:
    """Checks the arguments of an environment. `generator` has those for `fuseplan.generate`."""
    max_actions = checked_breadth(max_actions, "max_actions")
    max_ops = checked_breadth(max_ops, "max_ops")
    is_flat = one_of(observation, ("flat", "graph"), "observation") == "flat"
    if not isinstance(wide, bool | np.bool_):
        raise FuseplanError(f"wide is {shown(wide)}; it must be True or False")

    def rules(least: Extents) -> Rules:
        room = least if pad_to is None else _padding(pad_to)
        return Rules(Layout(max_actions, room, is_flat), max_ops, bool(wide), cache_bytes)

    given = {name: value for name, value in generator.items() if value is not None}
    if graph is None:
        chosen: dict[str, Any] = {"ops": _GENERATED_OPS} | given
        # Making one has the generator check its own arguments.
        sample = generate.graph(**{"family": generate.FAMILIES[0], **chosen})
        return Generated(rules(_room_for(sample.op_count)), chosen)
    if given:
        raise FuseplanError(f"{', '.join(given)}: only for generated graphs, not with a graph")
    graphs = read_graphs(graph)
    largest = Extents(*map(max, zip(*map(_extents, graphs), strict=True)))
    return rules(largest).listed(graphs)


def read_graphs(given: Graphs) -> list[Graph]:
    """One graph or problem file, or a list of them."""
    is_list = isinstance(given, Iterable) and not isinstance(given, str | bytes | Mapping)
    items: Sequence[Any] = as_list(given, "graph") if is_list else [given]
    if not items:
        raise FuseplanError("graph is an empty list; it must hold at least one graph")
    graphs = [Graph.from_json_file(g) if isinstance(g, str | os.PathLike) else g for g in items]
    for graph in graphs:
        native_graph(graph)  # Refuses anything else.
    return graphs


def _extents(graph: Graph) -> Extents:
    return Extents(*graph_extents(native_graph(graph)))


def _room_for(ops: int) -> Extents:
    """Enough for nearly every generated graph of that many ops."""
    return Extents(ops, 6 * ops + 64, 12 * ops + 128)


def _padding(pad_to: Any) -> Extents:
    if not isinstance(pad_to, Sequence | np.ndarray) or isinstance(pad_to, str):
        return _room_for(whole_between(pad_to, "pad_to", most=_MOST_PADDED))
    sizes = as_list(pad_to, "pad_to")
    if len(sizes) != len(Extents._fields):
        raise FuseplanError(
            f"pad_to is {shown(pad_to)}; it must be a number of ops, or (ops, tensors, edges)"
        )
    return Extents(
        *(whole_between(size, f"pad_to[{at}]", most=_MOST_PADDED) for at, size in enumerate(sizes))
    )
