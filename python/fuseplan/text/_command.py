"""An action as an agent writes it, with each field in the spellings that models use."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from fuseplan._core.contest import Action, Config, ScheduleError, SubgraphEntry, Traversal
from fuseplan._core.contest.records import as_config, as_ids, as_order, malformed
from fuseplan._core.values import brief, brief_fields

# Small models copy an example's numbers, and no one config suits every graph.
FORMAT = "SCHEDULE ops=[0,1] config=[w,h,k] retain=[2]"
EXAMPLE = "SCHEDULE ops=[0,1]"

MOST_IDS_WITH_RANGES = 4096

# A leading zero is most likely what follows a thousands separator.
_NUMBER = r"(?:0|[1-9][0-9]{0,17})(?:\.0)?"
_LABEL = r"(?:(?:op|operation|t|tensor)[ _]?)?#?"
_ID = re.compile(rf"({_LABEL})(-?{_NUMBER})(?:-\1?({_NUMBER}))?")
_SIZE = re.compile(rf"(?:([whk])[=:])?(-?{_NUMBER})")
_LABEL_GAP = re.compile(r"\b(op|operation|t|tensor) (?=#?[0-9])")
_SIGN_GAP = re.compile(r" ?([=:]) ?| (-) ")
_NOTHING = ("", "none", "null", "nothing", "empty", "-")
_DEFAULT = (*_NOTHING, "auto", "best", "default")
_ORDERS = {order.value.replace("_", ""): order for order in Traversal}
_ORDERS["colsnake"] = Traversal.COLUMN_SNAKE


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


def command_of(fields: Mapping[str, str]) -> Command:
    """`fields` has the text of `ops`, and perhaps that of `config`, `retain` and `order`."""
    text = {name: _bare(value) for name, value in fields.items()}
    return Command(
        _ids("ops", text["ops"], "op"),
        _config(text.get("config", "")),
        _ids("retain", text.get("retain", ""), "tensor"),
        _order(text.get("order", "")),
    )


def _bare(value: str) -> str:
    """In lower case, without brackets and quotes, and with no space inside an item."""
    if value[0] + value[-1] in ("[]", "()", "{}"):
        value = value[1:-1]
    value = " ".join(value.lower().replace('"', "").replace("'", "").split())
    return _SIGN_GAP.sub(r"\1\2", _LABEL_GAP.sub(r"\1", value))


def _items(text: str) -> Iterator[str]:
    return (item for item in re.split("[ ,;]", text) if item not in ("", "and"))


def _ids(name: str, text: str, kind: str) -> tuple[int, ...]:
    ids: list[int] = []
    for item in _items("" if text in _NOTHING else text):
        found = _ID.fullmatch(item)
        if not found or (found[1].strip("#") and not kind.startswith(found[1].rstrip("#_")[:2])):
            raise _refused(name, item, f"list each {kind} by its number")
        first, last = _whole(found[2]), _whole(found[3] or found[2])
        if found[3] and not first <= last < first + MOST_IDS_WITH_RANGES - len(ids):
            raise _refused(name, item, f"list each {kind} by its number")
        ids.extend(range(first, last + 1))
    return tuple(ids)


def _config(text: str) -> Config | None:
    if text in _DEFAULT:
        return None
    sizes = [_SIZE.fullmatch(item) for item in _items(re.sub("(?<=[0-9 ])[x*]", " ", text))]
    by_axis = {
        size[1] or axis: _whole(size[2]) for axis, size in zip("whk", sizes, strict=False) if size
    }
    if len(sizes) != 3 or len(by_axis) != 3:
        raise _refused("config", text, "give three whole numbers [w,h,k], or leave it out")
    return Config(**by_axis)


def _order(text: str) -> Traversal | tuple[int, ...] | None:
    if text in _NOTHING:
        return None
    if re.match("-?[0-9]", text):
        return _ids("order", text, "tile")
    if order := _ORDERS.get(re.sub("[ _-]", "", text)):
        return order
    raise _refused("order", text, "give raster, row_snake or column_snake, or leave it out")


def _whole(number: str) -> int:
    return int(number.removesuffix(".0"))


def _refused(name: str, text: str, advice: str) -> ScheduleError:
    return malformed(f"{name} has {brief(text)}; {advice}")
