"""What has been built, in a folder of the user's own."""

import contextlib
import os
import tempfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import platformdirs

from fuseplan._compile.code import Array
from fuseplan._compile.dram import aligned
from fuseplan._compile.formats import CompileError

MOST_CACHED_BYTES = 2**28


class Entry(NamedTuple):
    path: Path
    data: Array


class Cache:
    """A file's name is its key and its checksum, so one that is damaged is made again."""

    def __init__(self) -> None:
        root = os.environ.get("FUSEPLAN_CACHE") or platformdirs.user_cache_dir("fuseplan")
        self._folder = folder = Path(root, "compiled").absolute()
        advice = "name another folder in the variable FUSEPLAN_CACHE"
        try:
            folder.mkdir(0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise CompileError(
                f"the cache {folder} cannot be made ({error.strerror}); {advice}"
            ) from None
        # Code is loaded from it, so nobody else may be able to write there.
        if (status := folder.stat()).st_uid != os.getuid() or status.st_mode & 0o077:
            raise CompileError(f"the cache {folder} is not private to you. Remove it, or {advice}")

    def find(self, key: str) -> Entry | None:
        for path in self._folder.glob(f"{key}-*"):
            # Another process may be trimming.
            with contextlib.suppress(FileNotFoundError):
                os.utime(path)
                if path.stem == _name(key, data := _read(path)):
                    return Entry(path, data)
                path.unlink()
        return None

    def add(self, key: str, suffix: str, make: Callable[[Path], object]) -> Path:
        """`make` writes the file that it is given, in a folder that is then removed."""
        with tempfile.TemporaryDirectory(dir=self._folder) as folder:
            make(made := Path(folder, "made"))
            path = made.replace(self._folder / (_name(key, _read(made)) + suffix))
        self._trim(path)
        return path

    def _trim(self, kept: Path) -> None:
        """The files that were used longest ago go."""
        entries = []
        for path in self._folder.iterdir():
            with contextlib.suppress(FileNotFoundError):
                if path.is_file():
                    entries.append(((status := path.stat()).st_mtime, status.st_size, path))
        total = 0
        for _, size, path in sorted(entries, reverse=True):
            if (total := total + size) > MOST_CACHED_BYTES and path != kept:
                path.unlink(missing_ok=True)


def _read(path: Path) -> Array:
    with path.open("rb") as file:
        data = aligned(os.fstat(file.fileno()).st_size)
        return data[: file.readinto(data.data)]


def _name(key: str, data: Array) -> str:
    return f"{key}-{zlib.crc32(data.data):08x}"
