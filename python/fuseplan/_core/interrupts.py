"""Ctrl-C during an import, where it would show a traceback, become an ImportError or be lost."""

import signal
from collections.abc import Callable


def hold_interrupts() -> Callable[[], None]:
    """Only notes Ctrl-C, until the function that this returns is called and raises it."""
    noted: list[int] = []
    is_held = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    try:
        if is_held:
            signal.signal(signal.SIGINT, lambda number, _: noted.append(number))
    except ValueError:  # Only the main thread gets signals, or may ask for them.
        is_held = False

    def release() -> None:
        if is_held:
            signal.signal(signal.SIGINT, signal.default_int_handler)
        if noted:
            raise KeyboardInterrupt

    return release
