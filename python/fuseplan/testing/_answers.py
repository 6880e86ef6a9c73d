"""Asking an evaluator about one case, and comparing its answer with fuseplan's."""

import math
import numbers
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fuseplan._core.checks import real_number
from fuseplan._core.contest import Graph, Report, Schedule, ScheduleError, Status
from fuseplan._core.contest.evaluate import evaluate
from fuseplan._core.errors import FuseplanError
from fuseplan._core.values import brief

Evaluator = Callable[[Graph, Schedule], object]

_CODES = tuple(status.name.lower() for status in Status if status)
_HOW_TO_ANSWER = "Return a Report or a total latency."
_HOW_TO_REFUSE = "To refuse a schedule, raise ScheduleError with a rule's code, or return math.inf."
_LOOKS_LIKE_ROUNDING = 1e-5


class Difference(NamedTuple):
    kind: str
    """Shrinking keeps this the same, so that it does not slip from one bug to another."""
    message: str
    cause: BaseException | None = None


@dataclass(frozen=True)
class Outcome:
    is_legal: bool
    compared: frozenset[str]
    """Empty if the schedule never reached the evaluator."""
    difference: Difference | None


class _Figure(NamedTuple):
    """One thing that both evaluators state."""

    kind: str
    name: str
    theirs: Any
    ours: Any


def ask(evaluator: Evaluator, graph: Graph, schedule: Schedule, rel_tol: float) -> Outcome:
    ours: Report | ScheduleError
    try:
        ours = evaluate(graph, schedule)
    except ScheduleError as error:
        ours = error
    is_legal = isinstance(ours, Report)

    def failed(kind: str, what: str, advice: str = "", cause: Any = None) -> Outcome:
        message = f"the evaluator {what}, but fuseplan {_described(ours)}. {advice}".rstrip()
        return Outcome(is_legal, frozenset(), Difference(kind, message, cause))

    try:
        theirs = evaluator(graph, schedule)
    except ScheduleError as error:
        if _is_from_to_json(error) and not is_legal:
            return Outcome(is_legal, frozenset(), None)
        theirs = error
    except (Exception, SystemExit) as error:
        name = type(error).__name__
        return failed(name, f"raises {name} ({error})", "" if is_legal else _HOW_TO_REFUSE, error)

    total = _number(getattr(theirs, "total_latency", theirs))
    refuses = isinstance(theirs, ScheduleError) or total == math.inf
    if not refuses and total is None:
        advice = _HOW_TO_ANSWER if is_legal else _HOW_TO_REFUSE
        return failed("nonsense", f"returns {brief(theirs)}", advice)
    if refuses == is_legal:
        cause = theirs if isinstance(theirs, ScheduleError) else None
        return failed("refuses" if refuses else "accepts", _described(theirs), cause=cause)

    compared = {"legality"}
    for figure in _figures(theirs, ours):
        if message := _mismatch(figure, rel_tol):
            if isinstance(ours, ScheduleError):
                message += f" It {_described(ours)}."
            return Outcome(is_legal, frozenset(), Difference(figure.kind, message))
        compared.add(figure.kind)
    return Outcome(is_legal, frozenset(compared), None)


def _figures(theirs: Any, ours: Report | ScheduleError) -> Iterator[_Figure]:
    """What the evaluator states, the most telling first."""
    if isinstance(ours, ScheduleError):
        if isinstance(theirs, ScheduleError):
            yield _Figure("error code", "the error code", theirs.code, ours.code)
            if theirs.subgraph is not None:
                name = f"the subgraph that breaks {ours.code}"
                yield _Figure("failing subgraph", name, theirs.subgraph, ours.subgraph)
        return
    if (subgraphs := getattr(theirs, "subgraphs", None)) is not None:
        count = len(subgraphs) if hasattr(subgraphs, "__len__") else subgraphs
        yield _Figure("latency", "the number of subgraphs", count, len(ours.subgraphs))
        for at, (their, our) in enumerate(zip(subgraphs, ours.subgraphs, strict=True)):
            latency = getattr(their, "latency", None)
            yield _Figure("latency", f"the latency of subgraph {at}", latency, our.latency)
            if (room := getattr(their, "working_set", None)) is not None:
                name = f"the working set of subgraph {at}"
                yield _Figure("working set", name, room, our.working_set)
    total = getattr(theirs, "total_latency", theirs)
    yield _Figure("latency", "the total latency", total, ours.total_latency)


def _mismatch(figure: _Figure, rel_tol: float) -> str | None:
    kind, name, theirs, ours = figure
    if isinstance(theirs, np.generic):
        theirs = theirs.item()  # numpy would compare a float32 in its own precision.
    advice = ""
    if isinstance(ours, float):
        number = _number(theirs)
        if number is not None and math.isclose(number, ours, rel_tol=rel_tol):
            return None
        if number is not None and math.isclose(number, ours, rel_tol=_LOOKS_LIKE_ROUNDING):
            advice = " If it rounds on purpose, pass a larger rel_tol."
    elif isinstance(theirs, str | numbers.Real) and theirs == ours:
        return None
    if kind == "error code" and theirs not in _CODES:
        advice = " An evaluator that has no codes can return math.inf."
    return f"{name} is {brief(theirs)}, but fuseplan's is {ours!r}.{advice}"


def _number(value: object) -> float | None:
    """None for NaN and for what is no number."""
    if isinstance(value, numbers.Real) and value == math.inf:
        return math.inf
    try:
        return real_number(value, "")
    except FuseplanError:
        return None


def _described(answer: object) -> str:
    if isinstance(answer, ScheduleError):
        return f"refuses the schedule ({answer})"
    total = getattr(answer, "total_latency", answer)
    if total == math.inf:
        return "refuses the schedule"
    return f"accepts the schedule, with a latency of {total}"


def _is_from_to_json(error: ScheduleError) -> bool:
    """Whether fuseplan itself refused, while the schedule was being written out for a program."""
    frames = traceback.walk_tb(error.__traceback__)
    return any(frame.f_code is Schedule.to_json.__code__ for frame, _ in frames)
