"""The file form of a schedule that may be illegal."""

from typing import Any

from fuseplan._core.contest import Action, Graph, ScheduleError
from fuseplan._core.contest.graph import native_graph
from fuseplan._core.contest.schedule import ScheduleLike, as_schedule
from fuseplan._core.contest.tile_lists import tile_lists


def schedule_json(graph: Graph, schedule: ScheduleLike) -> dict[str, Any]:
    """As `Schedule.to_json`, for a program under test: the schedule need not be legal, and every
    claimed latency is 0, so that the file does not give the answer away.
    """
    native_graph(graph)
    actions = as_schedule(schedule)
    return {
        "subgraphs": [list(action.operation_ids) for action in actions],
        "granularities": [[a.config.w, a.config.h, a.config.k] for a in actions],
        "tensors_to_retain": [list(action.tensors_to_retain) for action in actions],
        "traversal_orders": [_tile_list(graph, action) for action in actions],
        "subgraph_latencies": [0.0] * len(actions),
    }


def _tile_list(graph: Graph, action: Action) -> list[int] | None:
    try:
        return tile_lists(graph, [action])[0]
    except ScheduleError:
        # A snake with no grid. The rule that it breaks comes before the one on orders.
        return None
