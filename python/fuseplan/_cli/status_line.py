"""One line of progress on standard error, shown only on a terminal."""

import contextlib
import shutil
import sys
import threading
from collections.abc import Callable, Iterator

_REDRAW_SECONDS = 0.1


@contextlib.contextmanager
def status_line(text: Callable[[], str]) -> Iterator[None]:
    """Redraws `text()` until the block ends, and then clears it."""
    if not sys.stderr.isatty():
        yield
        return
    width = shutil.get_terminal_size().columns - 1
    done = threading.Event()

    def draw(line: str) -> None:
        print(f"\r{line[:width]:<{width}}\r", end="", file=sys.stderr, flush=True)

    def redraw() -> None:
        while not done.wait(_REDRAW_SECONDS):
            draw(text())
        draw("")

    drawer = threading.Thread(target=redraw, daemon=True)
    drawer.start()
    try:
        yield
    finally:
        done.set()
        drawer.join()
