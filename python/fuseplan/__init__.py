"""What a fused, tiled schedule of a tensor graph costs, and the best one."""

from fuseplan._base import *  # noqa: F403
from fuseplan._builder import *  # noqa: F403
from fuseplan._explain import *  # noqa: F403
from fuseplan._frontend import *  # noqa: F403
from fuseplan._search import *  # noqa: F403
from fuseplan._sweep import *  # noqa: F403


def __getattr__(name: str) -> object:
    if name in {"blocks", "generate", "gym", "pipeline", "reference", "testing"}:
        from importlib import import_module

        return import_module(f"fuseplan.{name}")
    raise AttributeError(f"module 'fuseplan' has no attribute {name!r}")
