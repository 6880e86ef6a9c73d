"""Checks a timeline against its plan. It shares no logic with the engine."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice, pairwise
from typing import Any

from fuseplan._core.checks import as_list, real_number, shown
from fuseplan._core.keys import json_object
from fuseplan.pipeline._durations import Durations, op_times
from fuseplan.pipeline._ops import DATA_REASONS, Op, PipelineError, as_op, check_type, not_negative
from fuseplan.pipeline._plan import Plan
from fuseplan.pipeline._timeline import Timeline

_FAULTS_SHOWN = 5

_Spans = dict[Op, tuple[float, float]]


def validate(
    plan: Plan,
    timeline: Timeline | Mapping[Op, Sequence[float]] | Mapping[str, Any],
    *,
    transfer: float | Sequence[float] = 0.0,
    tolerance: float = 0.0,
) -> None:
    """Raises `PipelineError` unless `timeline` is a way to run `plan`.

    `timeline` may be its JSON form, or map each op to a `(start, end)` from anywhere. It
    must hold exactly the plan's ops; each rank's must be in order, with no overlap; and none may
    start before its dependencies arrive, `transfer` being as in `Durations`. An op may start up to
    `tolerance` early, and any amount late.
    """
    check_type(plan, Plan, "plan")
    transfers = op_times(plan, Durations(0, 0, transfer=transfer)).transfers.tolist()
    tolerance, spans = not_negative(tolerance, "tolerance"), _spans(timeline)
    faults = list(islice(_membership_faults(plan, spans), _FAULTS_SHOWN + 1)) or list(
        islice(_timing_faults(plan, spans, transfers, tolerance), _FAULTS_SHOWN + 1)
    )
    if faults:
        more = "; and more" if faults[_FAULTS_SHOWN:] else ""
        raise PipelineError(f"the timeline is not valid: {'; '.join(faults[:_FAULTS_SHOWN])}{more}")


def _spans(timeline: object) -> _Spans:
    if isinstance(timeline, Timeline):
        return {timed.op: (timed.start, timed.end) for timed in timeline.ops}
    if not isinstance(timeline, Mapping):
        raise PipelineError(
            f"timeline is {shown(timeline)}; it must be a Timeline, or map ops to (start, end)"
        )
    spans: _Spans = {}
    for name, span in _listed(timeline["ops"]) if "ops" in timeline else timeline.items():
        op = as_op(name, "a key of timeline")
        times = as_list(span, f"timeline[{op}]", PipelineError)
        if len(times) != 2 or op in spans:
            raise PipelineError(f"timeline[{op}] must be one (start, end)")
        start, end = (real_number(time, f"a time of {op}", PipelineError) for time in times)
        spans[op] = start, end
    return spans


def _listed(ops: object) -> Iterator[tuple[object, object]]:
    """The names and spans in the `ops` of `Timeline.to_json`."""
    for at, entry in enumerate(as_list(ops, "ops", PipelineError)):
        json_object(entry, ("op", "start", "end"), f"entry ops[{at}]", PipelineError)
        yield entry["op"], (entry["start"], entry["end"])


def _membership_faults(plan: Plan, spans: _Spans) -> Iterator[str]:
    planned = set(plan.ops)
    yield from (f"{op} is missing" for op in plan.ops if op not in spans)
    yield from (f"{op} is not in the plan" for op in spans if op not in planned)


def _timing_faults(
    plan: Plan, spans: _Spans, transfers: Sequence[float], tolerance: float
) -> Iterator[str]:
    for op, (start, end) in spans.items():
        if end < start:
            yield f"{op} ends at {end}, before its start at {start}"
    for ops in plan.ranks:
        for first, second in pairwise(ops):
            (first_start, first_end), (start, end) = spans[first], spans[second]
            if start + tolerance < first_end:
                fault = "overlaps" if end > first_start else "is out of order with"
                yield f"{second} starts at {start} and {fault} {first}, which ends at {first_end}"
    for before, after, reason in plan.dependencies:
        start, arrival = spans[after][0], spans[before][1]
        if reason in DATA_REASONS and before.rank != after.rank:
            arrival += transfers[
                min(op.chunk * plan.rank_count + op.rank for op in (before, after))
            ]
        if start + tolerance < arrival:
            yield f"{after} starts at {start}, but needs {before} ({reason}), due at {arrival}"
