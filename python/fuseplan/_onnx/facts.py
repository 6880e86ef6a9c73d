"""What is known of a tensor before the model runs."""

import math
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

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
