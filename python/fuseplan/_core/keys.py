"""The keys of a JSON object: those that it needs, and slips for them."""

import sys
import warnings
from collections.abc import Collection, Mapping
from typing import Any

from fuseplan._core.checks import shown, whole_number
from fuseplan._core.errors import FuseplanError, FuseplanWarning, MakeError
from fuseplan._core.values import brief


def _first_frame_outside() -> int:
    """The `stacklevel` that points the caller's warning at the user's own line."""
    level, frame = 1, sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("fuseplan."):
        level, frame = level + 1, frame.f_back
    return level


def near_miss(key: object, known: Collection[str]) -> str | None:
    from difflib import get_close_matches

    matches = get_close_matches(str(key)[:100].lower(), known, n=1, cutoff=0.8)
    return matches[0] if matches else None


def json_object(
    value: Any, required: Collection[str], what: str, error: MakeError = FuseplanError
) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise error(f"the {what} is {shown(value)}; it must be a JSON object")
    if missing := [key for key in required if key not in value]:
        slips = [key for key in value if key not in required and near_miss(key, missing)]
        hint = f" (it has {', '.join(map(brief, slips[:3]))})" if slips else ""
        raise error(f"the {what} has no {', '.join(map(repr, missing))}{hint}")
    return value


def lenient_object(
    value: Any, required: Collection[str], optional: Collection[str], what: str, error: MakeError
) -> dict[str, Any]:
    """The known keys, less the optional ones that are null. Warns of slips for them."""
    data, known = json_object(value, required, what, error), [*required, *optional]
    for key in data:
        if key not in known and near_miss(key, known):
            warn_ignored(key, known, what)
    return {key: data[key] for key in known if key in required or data.get(key) is not None}


def _hint(key: object, known: Collection[str]) -> str:
    meant = near_miss(key, known)
    return f"did you mean {meant!r}?" if meant else f"it takes {', '.join(known)}"


def warn_ignored(key: object, known: Collection[str], what: str) -> None:
    message = f"the {what} has the unknown key {brief(key)}, which is ignored; {_hint(key, known)}"
    warnings.warn(message, FuseplanWarning, stacklevel=_first_frame_outside())


def strict_object(
    value: Any, required: Collection[str], optional: Collection[str], what: str, error: MakeError
) -> dict[str, Any]:
    """Refuses unknown keys, and leaves out the optional ones that are null."""
    data = json_object(value, required, what, error)
    for key in data:
        if key not in required and key not in optional:
            hint = _hint(key, dict.fromkeys([*required, *optional]))
            raise error(f"the {what} has the unknown key {brief(key)}; {hint}")
    return {key: item for key, item in data.items() if item is not None or key in required}


def check_version(data: Any, format: str | None, version: int, what: str, error: MakeError) -> None:
    found = json_object(data, (), what, error).get("format", format)
    if found != format:
        raise error(f"this is not a {what}: its format is {shown(found)}")
    require_version(data, version, what, error)


def require_version(data: Any, version: int, what: str, error: MakeError) -> None:
    """A file that states no version is of the first, for ever."""
    found = whole_number(json_object(data, (), what, error).get("version", 1), "version", error)
    if found != version:
        raise error(f"the {what} has version {shown(found)}; this fuseplan reads {version}")
