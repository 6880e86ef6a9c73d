"""The commands' exit statuses, the error for wrong usage, their JSON and their progress."""

import argparse
import contextlib
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from fuseplan._core.values import printable

DONE = 0
ILLEGAL = 1
BAD_INPUT = 2


class UsageError(Exception):
    def __init__(self, message: str, usage: str) -> None:
        super().__init__(message)
        self.usage = usage


def print_json(data: Mapping[str, Any]) -> None:
    """Prints strict ASCII JSON, so a missing number must be None, never inf or NaN."""
    print(json.dumps(data, allow_nan=False))


def write_and_print(
    args: argparse.Namespace, text: str, files: Iterable[tuple[str | None, Callable[[str], object]]]
) -> None:
    """Writes the files that have a path. A closed pipe costs none, nor a full disk the text."""
    lines = [text]
    try:
        for path, write in files:
            if path is not None:
                write(path)
                lines.append(f"wrote {printable(path)}")
    finally:
        if not args.json:
            print("\n".join(lines), file=args.text)


def _bar(**options: Any) -> Any:
    """On standard error, if that is a terminal. Only the commands that search load tqdm."""
    from tqdm import tqdm

    # Its watchdog is a thread, and a study forks.
    tqdm.monitor_interval = 0
    return tqdm(leave=False, disable=None, **options)


@contextlib.contextmanager
def status_line(first: str) -> Iterator[Callable[[str], None]]:
    """Yields a function that replaces the line. The line is cleared at the end."""
    with _bar(desc=first, bar_format="{desc}") as bar:
        yield bar.set_description_str


@contextlib.contextmanager
def progress_bar(unit: str) -> Iterator[Callable[[int, int], None]]:
    """Yields a function that takes how many are finished, and of how many."""
    with _bar(unit=f" {unit}") as bar:

        def show(finished: int, total: int) -> None:
            bar.total, bar.n = total, finished
            bar.refresh()

        yield show
