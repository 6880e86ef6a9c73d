"""What is known of a tensor before the model runs."""

import functools
import math
import re
from dataclasses import dataclass
from typing import Any, NamedTuple

from numpy.typing import NDArray
from onnx import TensorProto

from fuseplan._core.errors import ProblemError

Shape = tuple[int, ...]

MAX_AXES = 16


@dataclass(frozen=True, eq=False)
class Fact:
    """`element` is a `TensorProto.DataType`.

    A `constant` does not depend on the values of the model's inputs. It has a `value` only if it
    is small enough to decide a shape. Equal facts are often one object, so never write to `value`.
    """

    shape: Shape
    element: int
    constant: bool
    value: NDArray[Any] | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def check_shape(name: str, shape: Shape) -> None:
    if len(shape) > MAX_AXES or min(shape, default=0) < 0 or math.prod(shape) >= 2**62:
        raise ProblemError(
            f"{name!r} has the shape {list(shape[:20])}; sizes cannot be negative, and the limits "
            f"are {MAX_AXES} axes and 2^62 elements"
        )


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
