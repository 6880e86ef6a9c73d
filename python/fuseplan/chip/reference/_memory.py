"""The elements that lie in one box of a buffer, or in DRAM."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fuseplan.chip.reference._indices import Box, row_major

Array = NDArray[Any]
EVERYWHERE = np.ones((), bool)


class Memory:
    """A box of one tensor, and which of its elements are there. `split` is as a buffer's."""

    def __init__(
        self, name: str, box: Box, split: Sequence[Sequence[int]], values: Array | None = None
    ) -> None:
        self.name, self.box, self.split = name, box, split
        shape = tuple(map(len, box))
        self.values = np.zeros(shape) if values is None else values
        self.present = np.full(shape, values is not None)
        self.is_zeroed = False
        """Whether an element that was never written may be read, as 0."""
        self.factors = np.ones(())
        """Beside a streamed softmax: what each row's earlier sums must be multiplied by."""
        self.weights = np.full((), -np.inf)
        """Beside that, and beside a part: the logarithm of each row's sum of exponentials."""

    def places(self, indices: list[Array], wanted: Array) -> tuple[Array, ...]:
        """Where elements lie in `values`. Those that are not `wanted` get some valid place."""
        digits: list[Array] = []
        for at, sizes in zip(indices, self.split, strict=True):
            # numpy 2.4's unravel_index is wrong on a large array whose last axis has length 1.
            own = (at // math.prod(sizes[x + 1 :]) % size for x, size in enumerate(sizes))
            digits += [at] if len(sizes) == 1 else own
        found = []
        for at, run in zip(digits, self.box, strict=True):
            place, skipped = np.divmod(at - run.start, run.step)
            outside = (place < 0) | (place >= len(run)) | (skipped > 0)
            if outside.any() and (outside & wanted).any():
                raise RuntimeError(f"an element of {self.name} is outside its buffer's box")
            found.append(np.where(outside, 0, place))
        return tuple(found)

    def indices(self) -> list[Array]:
        """Of its own elements, on each axis of the tensor."""
        digits = iter(np.ix_(*(np.array(run) for run in self.box)))
        return [np.asarray(sum(next(digits) * n for n in row_major(x))) for x in self.split]

    def _under(self, inner: Memory) -> tuple[Array, Array, Any]:
        """Its `values` and `present`, and where in those a box that it contains lies."""
        shape = [size for sizes in inner.split for size in sizes]
        if self.values.size < math.prod(shape):
            return self.values, self.present, self.places(inner.indices(), EVERYWHERE)
        # A whole tensor can be sliced, which is much quicker.
        part = (*(slice(run.start, run.stop, run.step) for run in inner.box), ...)
        return self.values.reshape(shape), self.present.reshape(shape), part

    def fill(self, inner: Memory) -> None:
        values, present, part = self._under(inner)
        np.copyto(inner.values, values[part], where=present[part])
        inner.present |= present[part]

    def take(self, inner: Memory) -> None:
        values, present, part = self._under(inner)
        values[part] = np.where(inner.present, inner.values, values[part])
        present[part] |= inner.present | inner.is_zeroed

    def read(self, indices: list[Array], wanted: Array) -> Array:
        places = self.places(indices, wanted)
        if not (self.is_zeroed or self.present.all()) and (wanted & ~self.present[places]).any():
            raise RuntimeError(f"an element of {self.name} is read, and is not there")
        return np.asarray(self.values[places], float)
