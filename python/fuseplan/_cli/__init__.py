"""The `fuseplan` command."""

from collections.abc import Sequence

from fuseplan._core.interrupts import hold_interrupts


def main(argv: Sequence[str] | None = None) -> int:
    """Runs `fuseplan` with `argv`, by default the process's arguments. Returns the exit status."""
    loaded = hold_interrupts()
    from fuseplan._cli.app import run_command

    return run_command(argv, loaded)
