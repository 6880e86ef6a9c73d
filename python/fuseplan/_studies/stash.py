"""Where a sweep with no resume file leaves its finished points when it is cut short."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from typing import Generic

from fuseplan._core.errors import FuseplanError
from fuseplan._studies.journal import Codec, Journal, Outcome, Point, digest


class Stash(Generic[Point, Outcome]):
    """A resume file in the user's cache folder, named after the sweep.

    Nobody asked for this file, so no fault in it may fail a sweep.
    """

    def __init__(self, codec: Codec[Point, Outcome], grid: Sequence[Point]) -> None:
        name = digest([codec.header, sorted(map(codec.place, grid))])[:32]
        self._path = os.path.join(_cache_folder(), "fuseplan", f"sweep-{name}.jsonl")
        self._journal = Journal(self._path, codec)

    def read(self) -> dict[Point, Outcome]:
        try:
            return self._journal.read()
        except (FuseplanError, OSError):
            return {}

    def write(self, outcomes: Mapping[Point, Outcome]) -> bool:
        """Whether the points were kept."""
        try:
            os.makedirs(os.path.dirname(self._path), exist_ok=True)
            self._journal.write(outcomes)
        except OSError:
            return False
        return True

    def discard(self) -> None:
        with contextlib.suppress(OSError):
            os.unlink(self._path)


def _cache_folder() -> str:
    chosen = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA")
    return chosen or os.path.join(os.path.expanduser("~"), ".cache")
