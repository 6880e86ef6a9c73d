"""What a fused, tiled schedule of a tensor graph costs, and the best one.

`__init__.pyi` lists the names. Each loads on first use, so that the command is ready for Ctrl-C
before numpy is imported.
"""

from fuseplan._core import lazy as _lazy

_find, __all__, _submodules = _lazy.attach(__name__)


def __getattr__(name: str) -> object:
    if name == "_native":
        return _lazy.load("fuseplan._native")
    return __getattr__("_native").VERSION if name == "__version__" else _find(name)


def __dir__() -> list[str]:
    # `help(fuseplan)` would fail on the submodules that need an extra.
    return sorted({*globals(), *__all__, *_submodules} - {"gym", "testing"})
