"""The chip model: what a network costs on an accelerator, by mappings that the chip could run.

`__init__.pyi` lists the names, which load on first use.
"""

from fuseplan._core import lazy as _lazy

__getattr__, _values, _submodules = _lazy.attach(__name__)
# `from fuseplan.chip import *` would fail on the submodule that needs an extra.
__all__ = sorted({*_values, *_submodules} - {"testing"})


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
