"""ONNX's element types, as the chip model sees them."""

import functools
import re
from typing import NamedTuple

from onnx import TensorProto


class Element(NamedTuple):
    """`bits` is None for a float that is not a quantised one."""

    name: str
    bits: int | None

    @property
    def is_integer(self) -> bool:
        return "INT" in self.name

    @property
    def is_float(self) -> bool:
        return "FLOAT" in self.name or self.name == "DOUBLE"

    @property
    def is_number(self) -> bool:
        return self.is_integer or self.is_float or self.name == "BOOL"

    @property
    def is_narrow(self) -> bool:
        """Whether a quantised tensor may have this type."""
        return self.name != "BOOL" and self.bits is not None and self.bits <= 16

    @property
    def limits(self) -> tuple[int, int]:
        """Of an integer."""
        count = 1 << (self.bits or 0)
        return (0, count - 1) if self.name.startswith("U") else (-count // 2, count // 2 - 1)


@functools.cache
def element_of(code: int) -> Element:
    name = TensorProto.DataType.Name(code)
    if name in ("FLOAT", "FLOAT16", "BFLOAT16", "DOUBLE"):
        return Element(name, None)
    # A boolean takes a byte, and a string is counted as a pointer.
    width = re.search(r"\d+", name)
    return Element(name, int(width[0]) if width else 8 if name == "BOOL" else 64)
