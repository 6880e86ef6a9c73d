"""`check`: many cases, one comparison, and a small reproduction of the first difference."""

import random
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from fuseplan._core.checks import real_between, whole_between
from fuseplan._core.contest import Action, Graph, Schedule, ScheduleError, Traversal
from fuseplan._core.contest.graph import native_graph
from fuseplan._core.contest.schedule import ScheduleLike, as_schedule
from fuseplan._core.contest.tile_lists import tile_lists
from fuseplan._core.dice import Dice
from fuseplan._core.errors import FuseplanError, FuseplanWarning
from fuseplan._core.values import brief
from fuseplan.testing._answers import Difference, Evaluator, ask
from fuseplan.testing._cases import Case, is_legal, trials
from fuseplan.testing._shrink import shrunk, sizes

_REL_TOL = 1e-9
_MOST_SKIPPED_IN_A_ROW = 3000


@dataclass(frozen=True, slots=True)
class CheckSummary:
    """How many cases agreed, and on what.

    `compared` names those of `legality`, `latency`, `working set`, `error code` and
    `failing subgraph` that the evaluator stated.
    """

    legal: int
    illegal: int
    compared: tuple[str, ...]


class Disagreement(AssertionError):
    """An evaluator differs from fuseplan on `graph` and `schedule`.

    `difference` says how, and `reproduction` is Python source that builds the case.
    """

    def __init__(
        self, difference: str, graph: Graph, schedule: Schedule, reproduction: str
    ) -> None:
        super().__init__(difference, graph, schedule, reproduction)
        self.difference = difference
        self.graph = graph
        self.schedule = schedule
        self.reproduction = reproduction

    def __str__(self) -> str:
        return f"{self.difference}\n\n{self.reproduction}"

    def __repr__(self) -> str:
        return f"<Disagreement: {brief(self.difference)}>"


def check(
    evaluator: Evaluator,
    *,
    cases: int | Iterable[tuple[Graph, ScheduleLike]] = 5000,
    seed: int = 0,
    rel_tol: float = _REL_TOL,
    legal_only: bool = False,
    where: Callable[[Graph, Schedule], object] | None = None,
) -> CheckSummary:
    """Compares `evaluator(graph, schedule)` with `fuseplan.evaluate`, and raises `Disagreement`
    with a shrunk case if they differ.

    For a legal schedule the evaluator returns a `Report`, or just the total latency. For an
    illegal one it raises `ScheduleError`, or just returns `math.inf`. Whatever it states is
    compared: latencies to `rel_tol`, and the rest exactly. Any other answer or exception differs.

    `cases` is how many to draw from `seed`, or your own pairs of a graph and a schedule. The
    evaluator sees only those that `legal_only` and `where(graph, schedule)` allow.
    """
    __tracebackhide__ = True  # From pytest, which would print this whole function.
    for name, function in ("evaluator", evaluator), ("where", where):
        if not callable(function) and (name, function) != ("where", None):
            raise TypeError(f"{name} is {brief(function)}, not a function of (graph, schedule)")
    rel_tol = real_between(rel_tol, "rel_tol", most=0.5)
    dice = Dice(random.Random(whole_between(seed, "seed", least=0)).randint)

    def is_wanted(case: Case) -> bool:
        return (not legal_only or is_legal(*case)) and (where is None or bool(where(*case)))

    def difference_on(case: Case) -> Difference | None:
        return ask(evaluator, *case, rel_tol).difference if is_wanted(case) else None

    chosen: Iterator[Case]
    if isinstance(cases, Iterable):
        chosen = filter(is_wanted, map(_as_case, cases))
    else:
        chosen = islice(_wanted(trials(dice), is_wanted), whole_between(cases, "cases", most=2**62))

    legal = illegal = unseen = 0
    compared: set[str] = set()
    for case in chosen:
        outcome = ask(evaluator, *case, rel_tol)
        if outcome.difference:
            case, difference = shrunk(case, outcome.difference, difference_on)
            source = _reproduction(evaluator, *case, None if rel_tol == _REL_TOL else rel_tol)
            raise Disagreement(difference.message, *case, source) from difference.cause
        compared |= outcome.compared
        legal += outcome.is_legal
        illegal += bool(outcome.compared) and not outcome.is_legal
        unseen += not outcome.compared

    if not legal and not (illegal and isinstance(cases, Iterable)):
        raise FuseplanError("no legal case was tried, so an evaluator that refuses all would pass")
    if unseen:
        warnings.warn(
            f"{unseen:,} illegal schedules tested nothing, because Schedule.to_json refused them "
            "first; write them with fuseplan.testing.schedule_json, or pass legal_only=True",
            FuseplanWarning,
            stacklevel=2,
        )
    return CheckSummary(legal, illegal, tuple(sorted(compared)))


def _wanted(drawn: Iterator[Case], is_wanted: Callable[[Case], bool]) -> Iterator[Case]:
    while case := next(filter(is_wanted, islice(drawn, _MOST_SKIPPED_IN_A_ROW)), None):
        yield case
    raise FuseplanError(
        f"`where` refused {_MOST_SKIPPED_IN_A_ROW:,} cases in a row; allow more, or pass your own "
        "as `cases`"
    )


def _as_case(pair: object) -> Case:
    if not (isinstance(pair, tuple | list) and len(pair) == 2 and isinstance(pair[0], Graph)):
        raise TypeError(f"cases holds {brief(pair)}; it must hold (graph, schedule) pairs")
    return pair[0], as_schedule(pair[1])


def _reproduction(
    evaluator: object, graph: Graph, schedule: Schedule, rel_tol: float | None
) -> str:
    """Python source that runs anywhere, and ends by checking the evaluator if it can import it."""
    name, imports = _import_of(evaluator)
    tolerance = "" if rel_tol is None else f", rel_tol={rel_tol!r}"
    call = f"fp.testing.check({name}, cases=[(graph, schedule)]{tolerance})"
    lines = [
        "import fuseplan as fp",
        "",
        "graph = fp.Graph.from_json({",
        *(f"    {key!r}: {value!r}," for key, value in graph.to_json().items()),
        "})",
        "schedule = fp.Schedule([",
        *(f"    {_source(action)}," for action in schedule),
        "])",
        *([*imports, call] if imports else [f"# Where your evaluator is defined: {call}"]),
    ]
    return "\n".join(lines) + "\n"


def _source(action: Action) -> str:
    arguments = [str(list(action.operation_ids)), f"fp.Config{sizes(action.config)}"]
    if action.tensors_to_retain:
        arguments.append(f"tensors_to_retain={list(action.tensors_to_retain)}")
    if isinstance(order := action.traversal_order, Traversal):
        arguments.append(f"traversal_order=fp.Traversal.{order.name}")
    elif order:
        arguments.append(f"traversal_order={list(order)}")
    return f"fp.Action({', '.join(arguments)})"


def _import_of(evaluator: object) -> tuple[str, list[str]]:
    """The evaluator's name, and the lines that import it, if any can."""
    name, home = getattr(evaluator, "__name__", ""), getattr(evaluator, "__module__", "")
    module = sys.modules.get(home)
    if getattr(module, name, None) is not evaluator:
        return "evaluator", []
    file = getattr(module, "__file__", None)
    statement = f"from {home} import {name} as evaluator"
    if home == "__main__":
        # Importing a script would run it. In a notebook, the source is pasted beside the function.
        return (name, []) if file else ("evaluator", [statement])
    if not file:
        return name, []
    path = Path(file).resolve()
    folders = path.parents[home.count(".") + (path.stem == "__init__") :]
    if not folders or folders[0].is_relative_to(sys.prefix):
        return "evaluator", [statement]
    return "evaluator", [f"import sys; sys.path.append({str(folders[0])!r})", statement]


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
