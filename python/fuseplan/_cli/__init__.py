"""The `fuseplan` command."""

from fuseplan._cli.app import main

__all__ = ["main"]
