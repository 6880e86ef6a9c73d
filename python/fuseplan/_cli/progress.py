"""Progress on standard error, shown only on a terminal."""

import contextlib
from collections.abc import Callable, Iterator
from typing import NoReturn

from tqdm import tqdm


class _Bar(tqdm):  # type: ignore[type-arg]
    # tqdm's watchdog is a thread, and a study forks.
    monitor_interval = 0


@contextlib.contextmanager
def status_line(first: str) -> Iterator[Callable[[str], None]]:
    """Yields a function that replaces the line. The line is cleared at the end."""
    bar: tqdm[NoReturn]
    with _Bar(desc=first, bar_format="{desc}", leave=False, disable=None) as bar:
        yield bar.set_description_str


@contextlib.contextmanager
def progress_bar(unit: str) -> Iterator[Callable[[int, int], None]]:
    """Yields a function that takes how many are finished, and of how many."""
    with _Bar(unit=f" {unit}", leave=False, disable=None) as bar:

        def show(finished: int, total: int) -> None:
            bar.total, bar.n = total, finished
            bar.refresh()

        yield show
