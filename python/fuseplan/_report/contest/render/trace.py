"""A schedule as a Chrome trace."""

from fuseplan._core.wording import listed
from fuseplan._report.contest.render.timeline import Stretch, timeline
from fuseplan._report.contest.results import ScheduleRecord
from fuseplan._report.trace import Trace

# With these, and names cut short, no trace reaches 5 MB.
_MOST_STRETCHES = 2000
_MOST_SPANS = 4000
_LONGEST_NAME = 28
_COLOURS = {"compute": 0, "memory": 3}


def trace(explanation: ScheduleRecord) -> Trace:
    """Within a span of steps, the compute and the transfer are each drawn as one block."""
    result = Trace("fuseplan schedule")
    subgraphs = result.track("subgraphs")
    tracks = {"compute": result.track("compute"), "memory": result.track("memory transfer")}
    capacity = explanation.graph.hardware.fast_memory_capacity
    result.counter("fast memory capacity", 0, {"elements": capacity})
    for stretch in timeline(explanation, most_stretches=_MOST_STRETCHES, most_spans=_MOST_SPANS):
        result.counter("fast memory", stretch.start, {"elements": stretch.fullest.working_set})
        for label, start, end, *times in stretch.spans:
            for (kind, track), time in zip(tracks.items(), times, strict=True):
                if time > 0:
                    done = min(start + time, end)
                    result.event(track, label, start, done, category=kind, colour=_COLOURS[kind])
        result.event(
            subgraphs,
            _name(stretch),
            stretch.start,
            stretch.end,
            category="subgraph",
            colour=_COLOURS[stretch.bound],
            args=_figures(stretch),
        )
    result.counter("fast memory", explanation.total_latency, {"elements": 0})
    _end_at(result, explanation.total_latency)
    return result


def _name(stretch: Stretch) -> str:
    if len(stretch.subgraphs) > 1:
        return f"subgraphs {stretch.indices}"
    ops = stretch.subgraphs[0].ops
    return f"{stretch.indices}: {listed((op.name for op in ops), len(ops), 2, _LONGEST_NAME)}"


def _figures(stretch: Stretch) -> dict[str, object]:
    run = stretch.subgraphs
    figures: dict[str, object] = {
        "bound": stretch.bound,
        "compute_time": sum(subgraph.compute_time for subgraph in run),
        "memory_time": sum(subgraph.memory_time for subgraph in run),
        "steps": sum(subgraph.steps for subgraph in run),
    }
    if len(run) == 1:
        figures["config"] = [run[0].config.w, run[0].config.h, run[0].config.k]
    return figures


def _end_at(result: Trace, total: float) -> None:
    """Times are rounded to nanoseconds, but the last of them is to be the total latency itself."""
    timed = [event for event in result.to_json()["traceEvents"] if "ts" in event]
    for event in timed:
        event["ts"] = min(event["ts"], total)
        if "dur" in event:
            event["dur"] = min(event["dur"], total - event["ts"])
    *_, last_subgraph, emptied = timed
    emptied["ts"] = total
    if "dur" in last_subgraph:
        last_subgraph["dur"] = total - last_subgraph["ts"]
