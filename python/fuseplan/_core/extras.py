"""Importing optional dependencies."""

from importlib import import_module
from types import ModuleType

from fuseplan._core.errors import MissingExtraError
from fuseplan._core.interrupts import hold_interrupts


def require(module: str, *, extra: str, feature: str) -> ModuleType:
    """Imports `module`, or says that `feature` needs it. Its package has the same name on PyPI."""
    loaded = hold_interrupts()
    try:
        return import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        raise MissingExtraError(
            f"{feature} needs {package}, which could not be imported ({error}); install it with "
            f"`pip install {package}`, or with `pip install '.[{extra}]'` in a clone of fuseplan"
        ) from error
    finally:
        loaded()
