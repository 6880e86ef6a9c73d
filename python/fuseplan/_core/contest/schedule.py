"""`Schedule`: a sequence of actions, and its file form."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, overload

from fuseplan._core.checks import as_list, real_number, shown
from fuseplan._core.contest.graph import Graph, native_graph
from fuseplan._core.contest.records import (
    Action,
    SubgraphEntry,
    Traversal,
    as_config,
    as_ids,
    as_order,
    malformed,
)
from fuseplan._core.contest.tile_lists import tile_lists, tile_lists_json
from fuseplan._core.files import StrPath, read_json_as, write_json
from fuseplan._core.keys import lenient_object
from fuseplan._core.values import Immutable, brief
from fuseplan._native import evaluate_schedule

_REQUIRED_KEYS = ("subgraphs", "granularities", "tensors_to_retain")
_OPTIONAL_KEYS = ("traversal_orders", "subgraph_latencies")


class Schedule(Immutable, Sequence[Action]):
    """An immutable sequence of actions, which need not be legal.

    `claimed_latencies` holds a file's `subgraph_latencies`, or is None. It never affects a cost,
    nor whether two schedules are equal.
    """

    actions: tuple[Action, ...]
    claimed_latencies: tuple[float | None, ...] | None

    def __init__(self, actions: Iterable[Action | SubgraphEntry] = ()) -> None:
        if isinstance(actions, Mapping | str | bytes) or not isinstance(actions, Iterable):
            raise malformed(
                f"expected a sequence of Actions, not {type(actions).__name__}; "
                "Schedule.from_json reads a dict and Schedule.from_json_file a path"
            )
        items: tuple[Any, ...] = tuple(actions)
        if not set(map(type, items)) <= {Action}:
            items = tuple(_as_action(item, at) for at, item in enumerate(items))
        self.__dict__.update(actions=items, claimed_latencies=None)

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Schedule":
        """Reads the dict form of a schedule file. Its lists may be numpy arrays."""
        lists = _parallel_lists(data)
        orders = lists.get("traversal_orders") or [None] * len(lists["subgraphs"])
        schedule = cls(
            Action(
                as_ids(ops, f"subgraphs[{at}]"),
                as_config(lists["granularities"][at], f"granularities[{at}]"),
                as_ids(lists["tensors_to_retain"][at], f"tensors_to_retain[{at}]"),
                _order(orders[at], f"traversal_orders[{at}]"),
            )
            for at, ops in enumerate(lists["subgraphs"])
        )
        if "subgraph_latencies" in lists:
            schedule.__dict__["claimed_latencies"] = tuple(
                None
                if claim is None
                else real_number(claim, f"subgraph_latencies[{at}]", malformed)
                for at, claim in enumerate(lists["subgraph_latencies"])
            )
        return schedule

    @classmethod
    def from_json_file(cls, path: StrPath) -> "Schedule":
        return read_json_as(path, cls.from_json, malformed)

    def to_json(self, graph: Graph) -> dict[str, Any]:
        """The dict form of the schedule file, with our latencies and every snake as a tile list.

        Raises `ScheduleError` if the schedule is illegal on `graph`, and `FuseplanError` if the
        snakes have more tiles than a file may list.
        """
        return _file_form(graph, self, tile_lists)

    @overload
    def __getitem__(self, index: int) -> Action: ...
    @overload
    def __getitem__(self, index: slice) -> "Schedule": ...
    def __getitem__(self, index: int | slice) -> "Action | Schedule":
        return Schedule(self.actions[index]) if isinstance(index, slice) else self.actions[index]

    def __len__(self) -> int:
        return len(self.actions)

    def __iter__(self) -> Iterator[Action]:
        return iter(self.actions)

    def __eq__(self, other: object) -> bool:
        return self.actions == other.actions if isinstance(other, Schedule) else NotImplemented

    def __hash__(self) -> int:
        return hash(self.actions)

    def __repr__(self) -> str:
        return f"<Schedule: {len(self):,} subgraphs>"


ScheduleLike = Schedule | Iterable[Action | SubgraphEntry]


def as_schedule(schedule: ScheduleLike) -> Schedule:
    return schedule if type(schedule) is Schedule else Schedule(schedule)


def write_schedule(path: StrPath, graph: Graph, schedule: Schedule) -> None:
    """Writes what `to_json` gives, and much sooner where snakes are long."""
    write_json(path, _file_form(graph, schedule, tile_lists_json))


def _file_form(
    graph: Graph, schedule: Schedule, orders: Callable[[Graph, Schedule], object]
) -> dict[str, Any]:
    _, subgraphs = evaluate_schedule(native_graph(graph), schedule.actions)
    return {
        "subgraphs": [list(action.operation_ids) for action in schedule],
        "granularities": [[a.config.w, a.config.h, a.config.k] for a in schedule],
        "tensors_to_retain": [list(action.tensors_to_retain) for action in schedule],
        "traversal_orders": orders(graph, schedule),
        "subgraph_latencies": [subgraph.latency for subgraph in subgraphs],
    }


def _as_action(item: object, at: int) -> Action:
    if isinstance(item, SubgraphEntry):
        return item.action
    if isinstance(item, Action):
        return item
    raise malformed(f"entry {at} of the schedule is {brief(item)}, not an Action")


def _parallel_lists(data: Any) -> dict[str, Sequence[Any]]:
    if isinstance(data, Mapping) and "widths" in data and "subgraphs" not in data:
        raise malformed("this is a problem, not a schedule; are the two swapped?")
    data = lenient_object(data, _REQUIRED_KEYS, _OPTIONAL_KEYS, "schedule", malformed)
    lists = {key: as_list(entries, key, malformed) for key, entries in data.items()}
    for key, entries in lists.items():
        if len(entries) != len(lists["subgraphs"]) and (entries or key != "traversal_orders"):
            raise malformed(
                f"lists of unequal length: {key} has {len(entries)} entries but subgraphs has "
                f"{len(lists['subgraphs'])}; both need one for each subgraph"
            )
    return lists


def _order(order: Any, place: str) -> Traversal | tuple[int, ...] | None:
    if isinstance(order, str) and not isinstance(order, Traversal):
        raise malformed(f"{place} is {shown(order)}; it must be null or a list of tile numbers")
    return as_order(order, place)
