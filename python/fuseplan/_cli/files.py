"""The files that a command reads and writes, and the one check that none of them is lost.

A command declares each with `add_input` or `add_output`. Before it runs, `check_files` refuses an
output that would replace an input, another output, or a file of another kind. That is what a slip
such as `fuseplan solve *.json` would do.
"""

import argparse
import os
import re
import sys
from collections.abc import Callable
from typing import Any, NamedTuple, TextIO

from fuseplan._core.errors import FuseplanError
from fuseplan._core.files import check_writable, is_standard_output, is_stream, read_json

_HEAD_BYTES = 2**24


def _json_with(*keys: str) -> Callable[[str], bool]:
    def matches(path: str) -> bool:
        try:
            data = read_json(path)
        except FuseplanError:
            return False
        return isinstance(data, dict) and all(key in data for key in keys)

    return matches


def _starts_like(pattern: bytes) -> Callable[[str], bool]:
    def matches(path: str) -> bool:
        with open(path, "rb") as file:
            return re.match(pattern, file.read(_HEAD_BYTES), re.DOTALL | re.IGNORECASE) is not None

    return matches


_KINDS = {
    "a problem": _json_with("widths", "op_types"),
    "a schedule": _json_with("subgraphs", "granularities"),
    "a mapping": _json_with("workload", "kernels"),
    "a chip": _json_with("clock_hz", "vector_lanes"),
    "a fused plan": _json_with("subgraphs", "tensors"),
    "a pipeline plan": _json_with("version", "ranks"),
    "a trace": _json_with("traceEvents"),
    "a report page": _starts_like(rb"<!DOCTYPE html>.{0,500}Content-Security-Policy"),
    "a drawing for Graphviz": _starts_like(rb"digraph fuseplan\b"),
    "a plot": _starts_like(rb"(\x89PNG|%PDF|<\?xml).*matplotlib"),
    "a table of points": _starts_like(rb"[^\n{]*\bstatus\b[^\n]*\blower_bound\b"),
    "a resume file": _starts_like(rb'.{0,500}"format":\s*"fuseplan-(sweep|size)"'),
    "an archive of arrays": _starts_like(rb"PK\x03\x04.{26,1000}?\.npy"),
    "an export for accelforge": _starts_like(rb"(?=(.*\n)?arch:)(?=(.*\n)?workload:)"),
}


class _File(NamedTuple):
    dest: str
    label: str
    kind: str | None
    """None for an input."""


def add_input(parser: argparse._ActionsContainer, name: str, **options: Any) -> None:
    _add(parser, name, None, options)


def add_output(parser: argparse._ActionsContainer, name: str, kind: str, **options: Any) -> None:
    assert kind in _KINDS, kind
    _add(parser, name, kind, options)


def _add(
    parser: argparse._ActionsContainer, name: str, kind: str | None, options: dict[str, Any]
) -> None:
    is_flag = name.startswith("-")
    options.setdefault("metavar", "FILE" if is_flag else name.upper())
    action = parser.add_argument(name, **options)
    file = _File(action.dest, name if is_flag else str(action.metavar), kind)
    parser.set_defaults(files=[*(parser.get_default("files") or ()), file])


def check_files(args: argparse.Namespace) -> TextIO:
    """Returns where the command's own text goes: standard output, unless a file does."""
    given = [(x, path) for x in args.files if (path := getattr(args, x.dest)) is not None]
    taken = {_identity(path): x for x, path in given if x.kind is None and os.path.isfile(path)}
    text = sys.stdout
    for file, path in given:
        if file.kind is None:
            continue
        check_writable(path)
        if is_standard_output(path):
            if args.json:
                raise FuseplanError(f"{file.label}, {path}, is standard output, which --json needs")
            text = sys.stderr
        other = taken.setdefault(_identity(path), file)
        # An anytime command's OUT may be where it starts from, since it only improves that.
        is_improved = (file.dest, other.dest) == ("out", "initial")
        if other != file and not is_improved and (other.kind is None or not is_stream(path)):
            raise FuseplanError(f"{file.label} and {other.label} are the same file, {path}")
        _check_kind(file.label, path, file.kind)
    return text


def _check_kind(label: str, path: str, kind: str) -> None:
    if path.lower().endswith(".onnx"):
        raise FuseplanError(f"{label} is {path}, but it is to hold {kind}; are the two swapped?")
    if holds_something(path) and not _KINDS[kind](path):
        raise FuseplanError(
            f"{label} would replace {path}, which is not {kind}. Are the arguments swapped, or did "
            "a pattern match several files? Name another file, or delete that one first"
        )


def holds_something(path: str) -> bool:
    return os.path.exists(path) and not is_stream(path) and os.path.getsize(path) > 0


def _identity(path: str) -> object:
    """The same for every name of one file, hard links too."""
    if not os.path.exists(path):
        return os.path.realpath(path)
    status = os.stat(path)
    return status.st_dev, status.st_ino
