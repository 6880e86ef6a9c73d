"""The sequence that `ScheduleEditor.subgraphs` gives."""

import operator
from collections.abc import Iterator, Sequence
from typing import Any, overload

from fuseplan._native import NativeEditor


class SubgraphIds(Sequence[int]):
    """The ids that an editor has now. A copy or a pickle of it is a tuple."""

    __slots__ = ("_native",)

    def __init__(self, native: NativeEditor) -> None:
        self._native = native

    def __len__(self) -> int:
        return self._native.count

    @overload
    def __getitem__(self, index: int) -> int: ...
    @overload
    def __getitem__(self, index: slice) -> tuple[int, ...]: ...
    def __getitem__(self, index: int | slice) -> int | tuple[int, ...]:
        found = self._native.listed(index)
        if found is not None:
            return found
        if isinstance(index, slice):
            return tuple(self[at] for at in range(len(self))[index])
        if -len(self) <= operator.index(index) < 0:
            return self[index + len(self)]
        raise IndexError(f"subgraph index out of range; there are {len(self):,}")

    def __iter__(self) -> Iterator[int]:
        """Goes through a snapshot, so that the loop may edit."""
        return iter(self[:])

    def __contains__(self, subgraph: object) -> bool:
        return self._native.has(subgraph)

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, (self[:],)

    def __repr__(self) -> str:
        return f"<ids of {len(self):,} subgraphs>"
