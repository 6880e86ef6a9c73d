"""`why_not_fused` and its result."""

import math
import re
from dataclasses import dataclass
from typing import Any

from fuseplan._core.checks import index_below, whole_number
from fuseplan._core.contest.evaluate import LATENCY_ROUNDING, evaluate
from fuseplan._core.contest.graph import Graph, native_graph
from fuseplan._core.contest.records import Operation
from fuseplan._core.contest.schedule import Schedule, ScheduleLike, as_schedule
from fuseplan._core.errors import FuseplanError
from fuseplan._core.keys import near_miss
from fuseplan._core.values import brief
from fuseplan._core.wording import counted, listed, shown
from fuseplan._native import fusion_attempts
from fuseplan._report.contest.wording import change, full_name
from fuseplan._report.text import number

_Op = Operation | int | str
_OUTCOMES = {
    "slower": "but it is slower",
    "no_gain": "but it gains nothing",
    "faster": "and it is faster",
}
_ATTEMPTS = {
    "merge": "Merge the two subgraphs",
    "merge_between": "Merge them and the subgraphs between them",
    "recompute": "Recompute {early} in the later subgraph",
    "move_later": "Move {early} to the later subgraph",
    "move_earlier": "Move {late} to the earlier subgraph",
    "pair": "Give the two a subgraph of their own",
}


@dataclass(frozen=True, slots=True, repr=False)
class FusionAttempt:
    """One way to put two ops in one subgraph: the rule that it breaks, or what it costs."""

    how: str
    """`merge`, `merge_between`, `recompute`, `move_later`, `move_earlier` or `pair`."""
    operation_ids: tuple[int, ...]
    """The ops of the fused subgraph."""
    code: str | None
    detail: str | None
    latency: float | None
    """That of the whole `schedule`. Both are None if a rule is broken."""
    schedule: Schedule | None

    def __repr__(self) -> str:
        return f"<FusionAttempt {self.how}: {self.code or f'latency {self.latency!r}'}>"


@dataclass(frozen=True, slots=True, repr=False)
class FusionVerdict:
    """Why two ops are not in one subgraph. `print` says it in words.

    `code` and `detail` are the rule that stops a plain merge, if no attempt is legal. Otherwise
    `latency` and `schedule` are those of the cheapest attempt, or the given ones if it is fused.
    """

    reason: str
    """`already_fused`, `forbidden`, `slower`, `no_gain` or `faster`."""
    operation_ids: tuple[int, int]
    names: tuple[str, str]
    subgraphs: tuple[int, int]
    current_latency: float
    code: str | None
    detail: str | None
    latency: float | None
    schedule: Schedule | None
    attempts: tuple[FusionAttempt, ...]

    def to_json(self) -> dict[str, Any]:
        """Everything but the schedules."""

        def outcome(one: FusionVerdict | FusionAttempt) -> dict[str, Any]:
            ops = list(one.operation_ids)
            return {"ops": ops, "code": one.code, "detail": one.detail, "latency": one.latency}

        return {
            "reason": self.reason,
            "names": list(self.names),
            "subgraphs": list(self.subgraphs),
            "current_latency": self.current_latency,
            **outcome(self),
            "attempts": [{"how": attempt.how, **outcome(attempt)} for attempt in self.attempts],
        }

    def __str__(self) -> str:
        (a, b), (at_a, at_b) = map(shown, self.names), self.subgraphs
        if not self.attempts:
            return f"{a} and {b} are fused already, in subgraph {at_a}."
        current = self.current_latency

        def cost(latency: float) -> str:
            return f"total latency {number(latency)} ({change(current, latency)})"

        if self.latency is None:
            answer = "cannot be fused in any of the ways tried"
        else:
            answer = f"can be fused, {_OUTCOMES[self.reason]}: {cost(self.latency)}"
        lines = [f"{a} (subgraph {at_a}) and {b} (subgraph {at_b}) {answer}.", ""]
        early, late = (a, b) if at_a < at_b else (b, a)
        for attempt in self.attempts:
            how = _ATTEMPTS[attempt.how].format(early=early, late=late)
            rule = f"{attempt.code}: {attempt.detail}"
            lines.append(f"{how} ({counted(len(attempt.operation_ids), 'op')}):")
            lines.append(f"  {rule if attempt.latency is None else cost(attempt.latency)}")
        return "\n".join(lines)

    def __repr__(self) -> str:
        return f"<FusionVerdict: {self.reason}, {self.code or f'latency {self.latency!r}'}>"


def why_not_fused(graph: Graph, schedule: ScheduleLike, op_a: _Op, op_b: _Op) -> FusionVerdict:
    """The rule that keeps two ops apart, or else the latency with them in one subgraph.

    An op is an `Operation`, an id, a name or `layer/name`. The schedule must be legal. Subgraphs
    that an attempt changes get their best config; the others stay as they are.
    """
    native, schedule = native_graph(graph), as_schedule(schedule)
    pair = _op_id(graph, op_a), _op_id(graph, op_b)
    if pair[0] == pair[1]:
        raise FuseplanError(f"both ops are op {pair[0]}; fusing takes two")
    current = evaluate(graph, schedule).total_latency
    subgraphs, rows = fusion_attempts(native, schedule.actions, *pair)
    attempts = []
    for how, ops, rule, found in rows:
        if rule:
            attempts.append(
                FusionAttempt(how, tuple(ops), rule[0], _named(graph, rule[1]), None, None)
            )
        elif found:
            actions = (schedule[at] if isinstance(at, int) else at for at in found[1])
            attempts.append(FusionAttempt(how, tuple(ops), None, None, found[0], Schedule(actions)))

    unchanged = FusionAttempt("", (), None, None, current, schedule)
    best = min(
        attempts, key=lambda a: math.inf if a.latency is None else a.latency, default=unchanged
    )
    return FusionVerdict(
        _reason(best.latency, current) if attempts else "already_fused",
        pair,
        (full_name(graph.get_op(pair[0])), full_name(graph.get_op(pair[1]))),
        subgraphs,
        current,
        best.code,
        best.detail,
        best.latency,
        best.schedule,
        tuple(attempts),
    )


def _reason(latency: float | None, current: float) -> str:
    if latency is None:
        return "forbidden"
    if math.isclose(latency, current, rel_tol=LATENCY_ROUNDING):
        return "no_gain"
    return "slower" if latency > current else "faster"


def _op_id(graph: Graph, op: _Op) -> int:
    """Text is a name first, then `layer/name`, and failing those an id such as `3` or `op 3`."""
    if isinstance(op, str):
        names = graph._labels.get("op_names", ())
        layers = graph._labels.get("op_layers", ())
        ids = [id for id, name in enumerate(names) if name == op] or [
            id for id, layer in enumerate(layers) if names and f"{layer}/{names[id]}" == op
        ]
        if len(ids) > 1:
            found = listed(map(str, ids), len(ids), most=8)
            raise FuseplanError(f"ops {found} are all named {brief(op)}; give an id or LAYER/NAME")
        if ids:
            return ids[0]
        if not (number := re.fullmatch(r"(?:op ?)?(-?[0-9]{1,18})", op)):
            close = near_miss(op, [name for name in names if name])
            hint = f"; did you mean {brief(close)}?" if close else ""
            raise FuseplanError(f"no op is named {brief(op)}{hint}")
        op = int(number[1])
    id = whole_number(op.id if isinstance(op, Operation) else op, "an op's id")
    return index_below(id, graph.op_count, "op", "graph")


def _named(graph: Graph, detail: str) -> str:
    """The simulator's message, with names in place of `T3` and `op 2`."""

    def name(match: re.Match[str]) -> str:
        find = graph.get_tensor if match[1] == "T" else graph.get_op
        return shown(full_name(find(int(match[2]))))

    return re.sub(r"\b(T|op )(\d+)\b", name, detail)
