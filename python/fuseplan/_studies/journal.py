"""The resume file: JSON Lines, with a header and then one line for each finished point.

A line is on the disk before its point counts as finished. A kill can only cut the last line short,
and that one is dropped.
"""

import json
import os
from collections.abc import Hashable, Mapping
from hashlib import sha256
from typing import Any, Generic, Protocol, TypeVar

from fuseplan._core.checks import shown
from fuseplan._core.errors import FuseplanError
from fuseplan._core.files import StrPath, append_durably, read_text, write_atomically
from fuseplan._core.json_text import parse_json
from fuseplan._core.keys import json_object

Point = TypeVar("Point", bound=Hashable)
Outcome = TypeVar("Outcome")

_ADVICE = "name another resume file, or delete this one to start again"


class Codec(Protocol[Point, Outcome]):
    """How one sweep is stored."""

    header: dict[str, Any]
    """`format`, `version`, `settings`, and a digest under the name of each thing that is swept."""

    def place(self, point: Point) -> tuple[Any, ...]: ...
    def record(self, point: Point, outcome: Outcome) -> dict[str, Any]: ...
    def parse(self, record: Any) -> tuple[Point, Outcome]: ...


class Journal(Generic[Point, Outcome]):
    def __init__(self, path: StrPath, codec: Codec[Point, Outcome]) -> None:
        self._path, self._codec = os.fspath(path), codec

    def read(self) -> dict[Point, Outcome]:
        """The finished points; none if there is no file."""
        if not os.path.exists(self._path):
            return {}
        if not os.path.isfile(self._path):
            raise FuseplanError(f"{self._path}: a resume file must be a regular file")
        return self._parse(read_text(self._path))

    def write(self, outcomes: Mapping[Point, Outcome]) -> None:
        """Replaces the file. Call it before `add`, which needs a whole UTF-8 line to follow."""
        records = [self._codec.header, *(self._codec.record(*pair) for pair in outcomes.items())]
        write_atomically(self._path, b"".join(map(_line, records)))

    def add(self, point: Point, outcome: Outcome) -> None:
        append_durably(self._path, _line(self._codec.record(point, outcome)))

    def _parse(self, text: str) -> dict[Point, Outcome]:
        lines = text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
        outcomes, has_header = {}, False
        for number, line in enumerate(lines, 1):
            if not line.strip() or line.lstrip().startswith("//"):
                continue
            record = _json_or_none(line)
            try:
                if not has_header:
                    self._check_header(record)
                    has_header = True
                elif record is not None:
                    point, outcome = self._codec.parse(record)
                    outcomes[point] = outcome
                elif number < len(lines):
                    raise FuseplanError(
                        "it is not valid JSON; delete the line to solve its point again"
                    )
            except FuseplanError as error:
                raise FuseplanError(f"{self._path}: line {number}: {error}") from None
        return outcomes

    def _check_header(self, found: Any) -> None:
        ours = self._codec.header
        if not isinstance(found, Mapping) or found.get("format") != ours["format"]:
            raise FuseplanError("this is not a sweep's resume file of this kind; name another")
        if found.get("version") != ours["version"]:
            raise FuseplanError(
                f"the format's version is {shown(found.get('version'))}, and this fuseplan reads "
                f"version {ours['version']}; upgrade fuseplan"
            )
        for key in ours:
            if key != "settings" and found.get(key) != ours[key]:
                raise FuseplanError(f"it is the sweep of another {key}; {_ADVICE}")
        stored = json_object(found.get("settings"), (), "settings")
        for name, value in ours["settings"].items():
            if stored.get(name) != value:
                raise FuseplanError(
                    f"it was made with {name} {json.dumps(stored.get(name))[:40]}, not "
                    f"{json.dumps(value)}; use the same settings, {_ADVICE}"
                )


def digest(value: object) -> str:
    return sha256(json.dumps(value).encode()).hexdigest()


def _line(record: Mapping[str, Any]) -> bytes:
    return json.dumps(record, allow_nan=False).encode() + b"\n"


def _json_or_none(line: str) -> Any:
    try:
        return parse_json(line)
    except FuseplanError:
        return None
