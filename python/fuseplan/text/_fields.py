"""The values of an action's fields, in the spellings that models use."""

import re
from collections.abc import Iterator, Mapping

from fuseplan._core.contest import Config, ScheduleError, Traversal
from fuseplan._core.contest.errors import malformed
from fuseplan._core.values import brief
from fuseplan.text._command import Command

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
