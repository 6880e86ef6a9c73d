"""The tables that the text report and the page share."""

import heapq

from fuseplan._core.contest import TensorRole
from fuseplan._core.wording import by, counted, listed, percent, shown
from fuseplan._report.contest.records import ExplainedLayer, ExplainedTensor, SubgraphRecord
from fuseplan._report.contest.results import ScheduleRecord
from fuseplan._report.contest.wording import full_name
from fuseplan._report.tables import Table, largest, left_out
from fuseplan._report.text import number

_WIDEST_OPS = 24


def slowest(explanation: ScheduleRecord, most: int) -> list[SubgraphRecord]:
    return largest(explanation.subgraphs, lambda subgraph: subgraph.latency, most)


def op_names(subgraph: SubgraphRecord, most: int = 3, longest: int = 24) -> str:
    """After the first op's layer, if it has one that its name does not say."""
    first = subgraph.ops[0]
    names = listed((op.name for op in subgraph.ops), len(subgraph.ops), most, longest)
    is_new = first.layer and first.layer not in first.name
    return f"{shown(first.layer or '', longest)}: {names}" if is_new else names


def tiling(subgraph: SubgraphRecord) -> str:
    config = subgraph.config
    order = subgraph.traversal.value.replace("_", " ") if subgraph.traversal else "listed"
    return (
        f"[w, h, k] = [{config.w}, {config.h}, {config.k}], {by(subgraph.grid)} tiles "
        f"in {order} order, {counted(subgraph.steps, 'step')}"
    )


def what_binds(explanation: ScheduleRecord) -> str:
    times = {"compute": explanation.compute_bound_time, "memory": explanation.memory_bound_time}
    bound = max(times, key=times.__getitem__)
    return f"{bound} binds for {percent(times[bound], explanation.total_latency)} of it"


def findings(subgraph: SubgraphRecord, capacity: int) -> list[str]:
    """A few sentences on its time and its memory."""
    s = subgraph
    sentences = [
        f"Latency {number(s.latency)}: compute {number(s.compute_time)}, memory "
        f"{number(s.memory_time)}; {s.bound} binds {percent(s.bound_share, 1)} of the steps.",
        f"Of the compute, {percent(s.padding_time, s.compute_time)} is padding and "
        f"{percent(s.recomputed_time, s.compute_time)} is recomputed.",
        f"Working set {s.working_set:,} of {capacity:,} ({percent(s.working_set, capacity)}).",
    ]
    if s.ephemeral_size:
        sentences[-1] += (
            f" Ephemeral slices, which are not charged, come to {s.ephemeral_size:,} "
            f"({percent(s.ephemeral_size, capacity)})."
        )
    return sentences


def subgraph_table(explanation: ScheduleRecord, subgraphs: list[SubgraphRecord]) -> Table:
    capacity = explanation.graph.hardware.fast_memory_capacity
    headers = ["#", "ops", "w, h, k", "latency", "share", "compute", "memory", "bound (steps)"]
    headers += ["padding", "recomputed", "working set", "ephemeral"]
    rows = [
        [
            str(s.index),
            two if len(two := op_names(s, 2, 20)) <= _WIDEST_OPS else op_names(s, 1, 20),
            f"{s.config.w}, {s.config.h}, {s.config.k}",
            number(s.latency),
            percent(s.latency, explanation.total_latency),
            number(s.compute_time),
            number(s.memory_time),
            f"{s.bound} {percent(s.bound_share, 1)}",
            _share(s.padding_time, s.compute_time),
            _share(s.recomputed_time, s.compute_time),
            percent(s.working_set, capacity),
            _share(s.ephemeral_size, capacity),
        ]
        for s in subgraphs
    ]
    note = left_out(len(rows), len(explanation.subgraphs), "slowest", "subgraphs")
    return Table(headers, rows, ["ops", "w, h, k", "bound (steps)"], note)


def tensor_table(subgraph: SubgraphRecord, most: int | None) -> Table:
    words = ["tensor", "role", "shape", "slice", "loops"]
    tensors = largest(subgraph.tensors, lambda t: t.moved + t.working_set + t.ephemeral_size, most)
    rows = [
        [
            shown(t.name, 40),
            _role(t),
            by(t.shape),
            "; ".join(by(shape) for shape, _ in _ways(t)),
            "; ".join(" ".join(loops) or "-" for _, loops in _ways(t)),
            _count(t.transfers),
            _count(t.moved),
            _times(t.moved, t.size),
            _count(t.working_set),
            _count(t.ephemeral_size),
        ]
        for t in tensors
    ]
    headers = [*words, "transfers", "moved", "x size", "working set", "ephemeral"]
    return Table(
        headers, rows, words, left_out(len(rows), len(subgraph.tensors), "largest", "tensors")
    )


def traffic_table(explanation: ScheduleRecord, most: int) -> Table:
    """The tensors that move most, over the whole schedule."""
    traffic = explanation.traffic()
    total = sum(traffic.values())
    rows = []
    for id in heapq.nlargest(most, traffic, traffic.__getitem__):
        t, moved = explanation.graph.get_tensor(id), traffic[id]
        figures = [f"{moved:,}", _times(moved, t.size), percent(moved, total)]
        rows.append([shown(full_name(t)), by((t.height, t.width)), *figures])
    headers = ["tensor", "shape", "moved", "x size", "share"]
    return Table(
        headers, rows, headers[:2], left_out(len(rows), len(traffic), "busiest", "tensors")
    )


def shown_layers(explanation: ScheduleRecord, most: int) -> tuple[ExplainedLayer, ...]:
    """Nested as deeply as fits in `most` rows; empty if no op is in a layer."""
    layers = explanation.layers()
    depth = max((layer.name.count("/") for layer in layers if layer.name), default=-1)
    if depth < 0:
        return ()
    for shallower in range(min(depth, 4), 0, -1):
        if len(layers) > most and len(fewer := explanation.layers(depth=shallower)) > 1:
            layers = fewer
    return layers


def layer_name(name: str | None) -> str:
    return "(no layer)" if name is None else shown(name)


def layer_table(explanation: ScheduleRecord, most: int) -> Table:
    layers = shown_layers(explanation, most)
    rows = [
        [
            layer_name(layer.name),
            f"{layer.op_count:,}",
            number(layer.latency),
            percent(layer.latency, explanation.total_latency),
            number(layer.compute_time),
            number(layer.memory_time),
        ]
        for layer in largest(layers, lambda layer: layer.latency, most)
    ]
    headers = ["layer", "ops", "latency", "share", "compute", "memory"]
    return Table(headers, rows, ["layer"], left_out(len(rows), len(layers), "slowest", "layers"))


def _ways(tensor: ExplainedTensor) -> list[tuple[tuple[int, int], tuple[str, ...]]]:
    return list(dict.fromkeys((piece.shape, piece.loops) for piece in tensor.slices))


def _role(tensor: ExplainedTensor) -> str:
    notes = {
        "retained": tensor.retained,
        "in place": tensor.in_place,
        "unread": tensor.role is TensorRole.RESIDENT and not tensor.read,
    }
    role = tensor.role.value.removeprefix("boundary_")
    return ", ".join([role, *(note for note, applies in notes.items() if applies)])


def _share(part: float, whole: float) -> str:
    return percent(part, whole) if part else "-"


def _count(count: int) -> str:
    return f"{count:,}" if count else "-"


def _times(moved: int, size: int) -> str:
    return _count(moved // size) if moved % size == 0 else f"{moved / size:,.2f}"
