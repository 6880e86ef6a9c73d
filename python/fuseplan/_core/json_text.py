"""JSON as people save it: any Unicode encoding, comments and trailing commas.

Libraries do the reading, and the rest of this module words their faults. `NaN` and `Infinity` are
passed on, so that the caller can name the key that holds them.
"""

import io
import json
import re
from typing import Any

from fuseplan._core.errors import FuseplanError
from fuseplan._core.values import brief
from fuseplan._native import blank_json_comments


def decoded(data: bytes) -> str:
    """With every line ending as a newline."""
    try:
        return io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data)).read()
    except UnicodeDecodeError as fault:
        cause = "the file is not UTF-8 or UTF-16 text; save it as UTF-8"
        if fault.end == len(fault.object) and "invalid" not in fault.reason:
            cause = "the file is cut short, in the middle of a character"
        before = fault.object[: fault.start].decode(fault.encoding, "replace")
        raise _error_after(before, cause) from None


def parse_json(text: str) -> Any:
    source = text.lstrip("\ufeff").encode()
    plain = blank_json_comments(source).decode()

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        values = dict(pairs)
        if len(values) < len(pairs):
            _refuse_duplicate(plain)
        return values

    try:
        return json.loads(plain, object_pairs_hook=unique)
    except json.JSONDecodeError as fault:
        position, cause = fault.pos, _explained(fault)
    except RecursionError:
        raise FuseplanError("lists or objects are nested too deeply to read") from None
    except ValueError:
        digits = re.search(r"(?<!\d)\d{640}", plain)
        position, cause = digits.start() if digits else 0, "a number has too many digits"
    # Blanking keeps each byte's offset, but not the lines and characters of a comment.
    raise _error_after(source[: len(plain[:position].encode())].decode(errors="ignore"), cause)


def _refuse_duplicate(text: str) -> None:
    """`json` does not say where a key is, so it reads again, with its offset in each string."""

    def look(pairs: list[tuple[str, Any]]) -> None:
        firsts: dict[str, str] = {}
        for offset, _, key in (tagged.partition(" ") for tagged, _ in pairs):
            if firsts.setdefault(key, offset) != offset:
                raise json.JSONDecodeError(f"duplicate key {brief(key)}", text, int(offset))

    tagged = re.sub(r'"([^"\\]*(?:\\.[^"\\]*)*"?)', lambda x: f'"{x.start()} {x[1]}', text)
    json.loads(tagged, object_pairs_hook=look)


def _explained(fault: json.JSONDecodeError) -> str:
    rest = fault.doc[fault.pos :].strip()
    if not fault.doc.strip():
        return "the file is empty"
    if fault.msg.startswith("duplicate"):
        return fault.msg
    if fault.msg == "Extra data":
        return f"the JSON value ends, but more follows: {brief(rest[:20])}"
    if fault.msg.startswith("Unterminated") or (fault.pos and re.fullmatch(r"[\w.+-]*", rest)):
        return "the file is cut short: it ends before the JSON does"
    cause = fault.msg.removesuffix(" at")
    return f"not valid JSON: {cause[0].lower()}{cause[1:]}, found {brief(rest[:20])}"


def _error_after(before: str, cause: str) -> FuseplanError:
    line, column = before.count("\n") + 1, len(before) - before.rfind("\n")
    return FuseplanError(f"line {line}, column {column}: {cause}")
