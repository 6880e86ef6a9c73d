"""Reading files within a limit, and replacing them atomically."""

import contextlib
import errno
import json
import os
import stat
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

from fuseplan._core.errors import FuseplanError, MakeError, placed
from fuseplan._core.json_text import decoded, parse_json

StrPath = str | os.PathLike[str]

_T = TypeVar("_T")

MAX_FILE_BYTES = 512 * 2**20


def read_bytes(path: StrPath, error: MakeError = FuseplanError) -> bytes:
    chunks, length = [], 0
    with _naming(path), open(path, "rb") as file:
        # A pipe has no size, so it is measured as it is read.
        size = os.fstat(file.fileno()).st_size
        while size <= MAX_FILE_BYTES and (chunk := file.read(max(size - length, 2**20))):
            chunks.append(chunk)
            length += len(chunk)
            size = max(size, length)
    if size > MAX_FILE_BYTES:
        limit = f"the limit is {MAX_FILE_BYTES >> 20} MiB"
        raise error(f"{os.fspath(path)}: the file is too large; {limit}")
    return b"".join(chunks)


def read_text(path: StrPath, error: MakeError = FuseplanError) -> str:
    """Faults in the file raise `error("PATH: message")`."""
    data = read_bytes(path, error)
    with placed(os.fspath(path), error):
        return decoded(data)


@contextlib.contextmanager
def _naming(path: StrPath) -> Iterator[None]:
    """A failed read or write names no file by itself, or names a temporary one."""
    try:
        yield
    except OSError as fault:
        raise OSError(fault.errno, fault.strerror, os.fspath(path)) from None


def read_json(path: StrPath, error: MakeError = FuseplanError) -> Any:
    return read_json_as(path, lambda data: data, error)


def read_json_as(path: StrPath, build: Callable[[Any], _T], error: MakeError) -> _T:
    """`build` of a JSON file's value, with the path in front of every complaint."""
    text = read_text(path, error)
    with placed(os.fspath(path), error):
        return build(parse_json(text))


def check_writable(path: StrPath) -> None:
    """Raises the OSError that writing `path` would, so that long work can fail before it starts."""
    name = os.fspath(path)
    folder = os.path.dirname(os.path.realpath(name))
    if not name:
        raise FileNotFoundError(errno.ENOENT, "the path to write to is empty")
    if os.path.isdir(name):
        raise IsADirectoryError(errno.EISDIR, "this is a folder, not a file", name)
    if is_stream(name):
        return
    if not os.path.isdir(folder) or not os.path.basename(name):
        missing = os.path.dirname(name) or folder
        raise FileNotFoundError(errno.ENOENT, f"the folder {missing} does not exist", name)
    if not os.access(folder, os.W_OK) or (os.path.exists(name) and not os.access(name, os.W_OK)):
        raise PermissionError(errno.EACCES, "no permission to write here", name)


def write_atomically(path: StrPath, content: str | bytes) -> None:
    """Afterwards `path` holds all of `content` or what it held before, even after a kill."""
    name = os.fspath(path)
    data = content.encode("utf-8", "backslashreplace") if isinstance(content, str) else content
    check_writable(name)
    if is_stream(name):
        # Opened again by name, a redirected standard output would be written from its start.
        with _naming(name), open(os.dup(1) if is_standard_output(name) else name, "wb") as stream:
            stream.write(data)
        return
    target = os.path.realpath(name)
    temporary = os.path.join(os.path.dirname(target), f".fuseplan-{os.urandom(6).hex()}.tmp")
    try:
        with _naming(name), open(temporary, "xb") as file:
            with contextlib.suppress(FileNotFoundError):
                os.chmod(temporary, stat.S_IMODE(os.stat(target).st_mode))
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        with _naming(name):
            os.replace(temporary, target)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(temporary)


def append_durably(path: StrPath, data: bytes) -> None:
    with _naming(path), open(path, "ab") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


class JsonPieces(tuple[bytes, ...]):
    """A value that is JSON text already, once its pieces are joined."""


def write_json(path: StrPath, data: Mapping[str, Any]) -> None:
    """Writes a JSON object atomically, one key a line."""
    pieces = [b"{"]
    for at, (key, value) in enumerate(data.items()):
        pieces.append(f"{',' if at else ''}\n  {json.dumps(key)}: ".encode())
        is_text = isinstance(value, JsonPieces)
        pieces += value if is_text else [json.dumps(value, allow_nan=False).encode()]
    write_atomically(path, b"".join([*pieces, b"\n}\n"]))


def is_stream(name: str) -> bool:
    """A pipe, a device or standard output, which must be written to and never replaced."""
    return os.path.exists(name) and (not os.path.isfile(name) or is_standard_output(name))


def is_standard_output(name: str) -> bool:
    """As `/dev/stdout` is. The null device is not, even when output goes there too."""
    try:
        return name != os.devnull and os.path.samestat(os.stat(name), os.fstat(1))
    except OSError:
        return False
