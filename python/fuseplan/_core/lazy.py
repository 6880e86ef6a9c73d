"""Public names that load on first use, so that a program pays only for the parts that it calls."""

import os
import sys
from _thread import RLock
from collections.abc import Callable
from importlib import import_module

_loading = RLock()


def load(module: str) -> object:
    # Threads that enter one package by different modules can each wait for the other's import,
    # and Python 3.14 then fails one. This wait is bounded, since Python cannot see it as it looks
    # for such circles.
    is_held = _loading.acquire(timeout=10)
    try:
        return import_module(module)
    finally:
        if is_held:
            _loading.release()


def attach(package: str) -> tuple[Callable[[str], object], list[str], list[str]]:
    """A package's `__getattr__`, and the values and the submodules that it finds.

    They are those of the package's stub, whose lines read `from HOME import NAME as NAME`.
    """
    stub = os.path.join(sys.modules[package].__path__[0], "__init__.pyi")
    with open(stub, encoding="utf-8") as lines:
        homes = {x[3]: x[1] for x in map(str.split, lines) if x[:1] == ["from"]}

    def find(name: str) -> object:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        if homes[name] == package:
            return load(f"{package}.{name}")
        value = getattr(load(homes[name]), name)
        setattr(sys.modules[package], name, value)
        return value

    submodules = [name for name, home in homes.items() if home == package]
    return find, sorted(homes.keys() - submodules), submodules
