"""An action as an agent writes it."""

from collections.abc import Iterable
from dataclasses import dataclass

from fuseplan._core.contest import Action, Config, SubgraphEntry, Traversal
from fuseplan._core.contest.errors import malformed
from fuseplan._core.contest.records import as_config, as_ids, as_order
from fuseplan._core.values import brief_fields

# Small models copy an example's numbers, and no one config suits every graph.
FORMAT = "SCHEDULE ops=[0,1] config=[w,h,k] retain=[2]"
EXAMPLE = "SCHEDULE ops=[0,1]"


@dataclass(frozen=True, slots=True, repr=False)
class Command:
    """An `Action` whose config may be None, which asks for the best one."""

    operation_ids: tuple[int, ...]
    config: Config | None = None
    tensors_to_retain: tuple[int, ...] = ()
    traversal_order: Traversal | tuple[int, ...] | None = None

    __repr__ = brief_fields

    def __post_init__(self) -> None:
        for name in "operation_ids", "tensors_to_retain":
            object.__setattr__(self, name, as_ids(getattr(self, name), name))
        object.__setattr__(self, "traversal_order", as_order(self.traversal_order))
        if self.config is not None:
            object.__setattr__(self, "config", as_config(self.config))
        elif isinstance(self.traversal_order, tuple):
            raise malformed("a list of tiles fits only one grid, so it needs a config")


ActionLike = Command | Action | SubgraphEntry


def as_command(action: ActionLike) -> Command:
    return Command(
        action.operation_ids, action.config, action.tensors_to_retain, action.traversal_order
    )


def format_action(action: ActionLike) -> str:
    """The line that `parse_action` reads as this action."""
    config, order = action.config, action.traversal_order
    fields = [f"ops={bracketed(action.operation_ids)}"]
    if config is not None:
        fields.append(f"config={bracketed((config.w, config.h, config.k))}")
    if action.tensors_to_retain:
        fields.append(f"retain={bracketed(action.tensors_to_retain)}")
    if order is not None:
        fields.append(f"order={order.value if isinstance(order, Traversal) else bracketed(order)}")
    return " ".join(["SCHEDULE", *fields])


def bracketed(numbers: Iterable[int]) -> str:
    return f"[{','.join(map(str, numbers))}]"
