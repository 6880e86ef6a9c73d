"""Checking the files that a command will write, before it does any work."""

import os
import sys
from collections.abc import Mapping
from typing import TextIO

from fuseplan._core.errors import FuseplanError
from fuseplan._core.files import check_writable, is_standard_output, is_stream

_Paths = Mapping[str, str | None]
"""By the argument's name; None if it was not given."""


def check_outputs(inputs: _Paths, outputs: _Paths, *, json: bool) -> TextIO:
    """Raises if an output cannot be written or would spoil another file.

    Returns where the command's own text goes: standard output, unless a file does.
    """
    taken = {
        _identity(path): name for name, path in inputs.items() if path and os.path.isfile(path)
    }
    text = sys.stdout
    for name, path in outputs.items():
        if path is None:
            continue
        check_writable(path)
        if is_standard_output(path):
            if json:
                raise FuseplanError(f"{name}, {path}, is standard output, which --json needs")
            text = sys.stderr
        other = taken.setdefault(_identity(path), name)
        if other != name and (other in inputs or not is_stream(path)):
            raise FuseplanError(f"{name} and {other} are the same file, {path}")
    return text


def _identity(path: str) -> object:
    """The same for every name of one file, hard links too."""
    if not os.path.exists(path):
        return os.path.realpath(path)
    status = os.stat(path)
    return status.st_dev, status.st_ino
