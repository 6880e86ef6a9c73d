"""How reports name ops, tensors and actions, and what they say of a subgraph."""

from fuseplan._core.contest import Action, Operation, Tensor, Traversal
from fuseplan._core.wording import by, counted, listed, percent, shown
from fuseplan._report.contest.records import SubgraphRecord
from fuseplan._report.text import id_list, number

ACTION_COLUMNS = ("ops", "w x h x k", "order", "retains")


def full_name(item: Tensor | Operation) -> str:
    """With its layer, since a model's layers often repeat the same names."""
    if not item.name:
        return f"T{item.id}" if isinstance(item, Tensor) else f"op {item.id}"
    return f"{item.layer}/{item.name}" if item.layer and item.layer not in item.name else item.name


def action_cells(action: Action, most_ops: int = 6) -> list[str]:
    config, order = action.config, action.traversal_order or Traversal.RASTER
    return [
        id_list(action.operation_ids, most=most_ops),
        f"{config.w} x {config.h} x {config.k}",
        order.value if isinstance(order, Traversal) else "listed",
        id_list(action.tensors_to_retain),
    ]


def layer_name(name: str | None) -> str:
    return "(no layer)" if name is None else shown(name)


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


def change(before: float, after: float) -> str:
    size = abs(after - before)
    if size <= 1e-9 * before:
        return "no change"
    sign = "+" if after > before else "-"
    amount = f"{size:,}" if isinstance(size, int) else number(size)
    return f"{sign}{amount}, {sign}{size / before:,.1%}" if before else f"{sign}{amount}"
