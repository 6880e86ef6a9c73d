"""The one source of chance of the generators behind the Hypothesis strategies."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Dice:
    """Choices made from whole numbers alone.

    Low numbers give the plainest outcome (the first item, "no", the same order), because that is
    the way Hypothesis shrinks them.
    """

    between: Callable[[int, int], int]
    """A number from the first argument to the second, both included."""

    def pick(self, items: Sequence[T]) -> T:
        return items[self.between(0, len(items) - 1)]

    def one_in(self, odds: int) -> bool:
        return self.between(1, odds) == odds

    def shuffled(self, items: Iterable[T]) -> list[T]:
        left = list(items)
        return [left.pop(self.between(0, len(left) - 1)) for _ in range(len(left))]
