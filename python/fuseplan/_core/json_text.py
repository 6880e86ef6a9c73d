"""JSON as people save it: any Unicode encoding, comments and trailing commas.

What could be misread is refused, with its line and column. `NaN` and `Infinity` are passed on, so
that the caller can name the key that holds them.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from fuseplan._core.errors import FuseplanError
from fuseplan._core.values import brief

MAX_NESTING = 64

# Strings and block comments may be left open, or a cut file would take quadratic time.
_STRING = r'"[^"\\]*(?:\\.[^"\\]*)*"?'
_COMMENTS = re.compile(rf"{_STRING}|(//[^\r\n]*|/\*.*?(?:\*/|\Z))", re.DOTALL)
_TRAILING_COMMAS = re.compile(rf"{_STRING}|[\[{{]\s*,|(,)(?=\s*[\]}}])", re.DOTALL)
_STRUCTURE = re.compile(rf"({_STRING})(\s*:)?|[\[\]{{}}]", re.DOTALL)
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_DEPTH_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")


class _DuplicateKeyError(Exception):
    pass


def parse_json(text: str) -> Any:
    text = text.lstrip("\ufeff")
    try:
        if not _may_nest_too_deeply(text):
            return json.loads(text, object_pairs_hook=_unique_keys)
    except (ValueError, RecursionError, _DuplicateKeyError):
        pass

    # Blanking keeps every line and column where it was.
    text = _TRAILING_COMMAS.sub(_blanked, _COMMENTS.sub(_blanked, text))
    if not text.strip():
        raise FuseplanError("the file is empty")
    for position, cause in _structure_faults(text):
        raise _error_at(text, position, cause)
    try:
        return json.loads(text)
    except json.JSONDecodeError as fault:
        raise _error_at(text, fault.pos, _explained(text, fault)) from None
    except ValueError:
        digits = re.search(r"(?<!\d)\d{640}", text)
        position = digits.start() if digits else 0
        raise _error_at(text, position, "a number has too many digits") from None


def decoded(data: bytes) -> str:
    encoding = json.detect_encoding(data)
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as fault:
        before = fault.object[: fault.start].decode(fault.encoding, "replace")
        cause = "the file is not UTF-8 or UTF-16 text; save it as UTF-8"
        if fault.end == len(fault.object) and "invalid" not in fault.reason:
            cause = "the file is cut short, in the middle of a character"
        raise _error_at(before, len(before), cause) from None


def _may_nest_too_deeply(text: str) -> bool:
    """Counts brackets quickly, those inside strings and comments too."""
    steps = text.encode("ascii", "ignore").translate(_DEPTH_STEPS, _NOT_BRACKETS)
    depths = np.frombuffer(steps, np.int8).cumsum(dtype=np.int32)
    return bool(depths.max(initial=0) > MAX_NESTING)


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values = dict(pairs)
    if len(values) < len(pairs):
        raise _DuplicateKeyError
    return values


def _blanked(match: re.Match[str]) -> str:
    return re.sub(r"[^\r\n]", " ", match[1]) if match[1] else match[0]


def _structure_faults(text: str) -> Iterator[tuple[int, str]]:
    keys_by_level: list[set[str]] = []
    for token in _STRUCTURE.finditer(text):
        if token[0] in ("[", "{"):
            keys_by_level.append(set())
            if len(keys_by_level) > MAX_NESTING:
                yield token.start(), f"nesting is too deep; the limit is {MAX_NESTING} levels"
        elif token[0] in ("]", "}"):
            del keys_by_level[-1:]
        elif token[2] and keys_by_level:
            try:
                key = json.loads(token[1])
            except ValueError:
                continue
            if key in keys_by_level[-1]:
                yield token.start(), f"duplicate key {brief(key)}"
            keys_by_level[-1].add(key)


def _explained(text: str, fault: json.JSONDecodeError) -> str:
    rest = text[fault.pos :].strip()
    if fault.msg == "Extra data":
        return f"the JSON value ends, but more follows: {brief(rest[:20])}"
    if fault.msg.startswith("Unterminated") or (fault.pos and re.fullmatch(r"[\w.+-]*", rest)):
        return "the file is cut short: it ends before the JSON does"
    cause = fault.msg.removesuffix(" at")
    return f"not valid JSON: {cause[0].lower()}{cause[1:]}, found {brief(rest[:20])}"


def _error_at(text: str, position: int, cause: str) -> FuseplanError:
    newline = "\n" if "\n" in text else "\r"
    line = text.count(newline, 0, position) + 1
    column = position - text.rfind(newline, 0, position)
    return FuseplanError(f"line {line}, column {column}: {cause}")
