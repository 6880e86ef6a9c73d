"""How reports name ops, tensors and actions."""

from fuseplan._core.contest import Action, Operation, Tensor, Traversal
from fuseplan._report.text import id_list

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
