"""The timeline, with fast memory under it on the same axis."""

from collections.abc import Callable, Collection

from fuseplan._core.wording import percent
from fuseplan._report.contest.records import SubgraphRecord
from fuseplan._report.contest.render import tables
from fuseplan._report.contest.render.timeline import Span, Stretch, timeline
from fuseplan._report.contest.results import ScheduleRecord
from fuseplan._report.markup import Markup, label, picture, rect, tag, time_ticks, tooltip
from fuseplan._report.text import number

_MOST_STRETCHES, _MOST_SPANS = 800, 800
_LEFT = 86
# The top and the height of each row.
_SUBGRAPHS, _COMPUTE, _TRANSFER, _MEMORY = (0, 22), (30, 38), (76, 38), (134, 76)
_AXIS = _MEMORY[0] + _MEMORY[1]

_Scale = Callable[[float], float]


def timeline_chart(explanation: ScheduleRecord, linked: Collection[int], width: float) -> Markup:
    """`linked` are the subgraphs that have a section to link to."""
    total, capacity = explanation.total_latency, explanation.graph.hardware.fast_memory_capacity
    stretches = timeline(explanation, most_stretches=_MOST_STRETCHES, most_spans=_MOST_SPANS)
    spans = [span for stretch in stretches for span in stretch.spans if span.end > span.start]

    def x(time: float) -> float:
        return _LEFT + time / total * (width - _LEFT)

    rows = {
        "subgraph": _SUBGRAPHS,
        "compute": _COMPUTE,
        "transfer": _TRANSFER,
        "fast memory": _MEMORY,
    }
    return picture(
        width,
        _AXIS + 22,
        "compute, transfer and fast memory over time",
        [
            label(_LEFT - 8, top + height / 2 + 4, name, "end")
            for name, (top, height) in rows.items()
        ],
        [rect(_LEFT, top, width - _LEFT, height, "track") for top, height in rows.values()],
        _busy(spans, lambda span: span.compute, x, _COMPUTE, "compute"),
        _busy(spans, lambda span: span.memory, x, _TRANSFER, "memory"),
        (_stretch(explanation, stretch, x, linked) for stretch in stretches),
        tag("path", d=f"M{_LEFT} {_MEMORY[0]}H{width}", kind="capacity"),
        label(width, _MEMORY[0] - 5, f"capacity {capacity:,}", "end limit"),
        time_ticks(total, x, _AXIS, width),
    )


def _busy(
    spans: list[Span], time: Callable[[Span], float], x: _Scale, row: tuple[int, int], kind: str
) -> Markup:
    """An area that is as high as the share of each span for which the unit is busy."""
    top, height = row
    steps = ""
    for span in spans:
        idle = max(1 - time(span) / (span.end - span.start), 0)
        steps += f"V{top + height * idle:.1f}H{x(span.end):.2f}"
    return tag("path", d=f"M{_LEFT} {top + height}{steps}V{top + height}Z", kind=f"solid {kind}")


def _stretch(
    explanation: ScheduleRecord, stretch: Stretch, x: _Scale, linked: Collection[int]
) -> Markup:
    capacity = explanation.graph.hardware.fast_memory_capacity
    left, width, fullest = x(stretch.start), x(stretch.end) - x(stretch.start), stretch.fullest
    names = [stretch.indices]
    if len(stretch.subgraphs) == 1:
        names.insert(0, f"{stretch.indices}: {tables.op_names(fullest)}")
        about = [f"#{names[0]}", *tables.findings(fullest, capacity)]
    else:
        about = [f"#{stretch.indices}: latency {number(stretch.end - stretch.start)}"]
        about.append(
            f"The fullest, #{fullest.index}, takes {percent(fullest.working_set, capacity)}."
        )
    used, whole = (
        _MEMORY[1] * size / capacity for size in (fullest.working_set, _held_whole(fullest))
    )
    name = next((name for name in names if width > 7 * len(name) + 3), None)
    band = f"band {stretch.bound}{' divided' * (width > 3)}"
    return tag(
        "a",
        tooltip(*about),
        rect(left, _SUBGRAPHS[0], width, _SUBGRAPHS[1], band),
        label(left + width / 2, _SUBGRAPHS[0] + 15, name, "middle") if name else "",
        rect(left, _AXIS - used, width, used - whole, "sliced"),
        rect(left, _AXIS - whole, width, whole, "whole"),
        rect(left, 0, width, _AXIS, "column divided" if width > 25 else "column"),
        href=f"#subgraph-{fullest.index}" if fullest.index in linked else None,
    )


def _held_whole(subgraph: SubgraphRecord) -> int:
    return sum(t.working_set for t in subgraph.tensors if t.working_set >= t.size)
