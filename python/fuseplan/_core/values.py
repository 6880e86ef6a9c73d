"""Immutable values: containers that pickle and copy, and reprs that stay short."""

import copy
import dataclasses
import enum
import reprlib
from typing import Any, NoReturn, TypeVar


class _Brief(reprlib.Repr):
    def __init__(self) -> None:
        super().__init__()
        self.maxlevel = 2
        self.maxlist = self.maxtuple = self.maxset = self.maxfrozenset = 8
        self.maxstring = self.maxother = 60

    def repr_int(self, x: int, level: int) -> str:
        # Python refuses to print an integer of thousands of digits.
        return super().repr_int(x, level) if x.bit_length() < 1000 else "<a huge integer>"


_BRIEF = _Brief()


def brief(value: object) -> str:
    """`repr(value)`, with long collections and strings cut."""
    if isinstance(value, enum.Enum):
        return f"{type(value).__name__}.{value.name}"
    return _BRIEF.repr(value)


def brief_fields(value: Any) -> str:
    """A dataclass's repr, without the fields that are None by default and still are."""
    shown = (
        f"{field.name}={brief(getattr(value, field.name))}"
        for field in dataclasses.fields(value)
        if field.repr and not (field.default is None and getattr(value, field.name) is None)
    )
    return f"{type(value).__name__}({', '.join(shown)})"


K = TypeVar("K")
V = TypeVar("V")
_Fork = TypeVar("_Fork", bound="Forkable")


class FrozenDict(dict[K, V]):
    __slots__ = ()

    def _refuse(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError("this table is read-only; dict(table) makes a copy that you can change")

    __setitem__ = __delitem__ = __ior__ = _refuse
    clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (dict(self),)

    def __repr__(self) -> str:
        return brief(dict(self))


class Immutable:
    """Refuses assignment. Subclasses fill `__dict__` directly, as `cached_property` does."""

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"a {type(self).__name__} is immutable; cannot set {name!r}")

    def __delattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"a {type(self).__name__} is immutable; cannot delete {name!r}")


class Forkable:
    """Copies by its `clone`, with the attributes that a subclass adds, as a search's node does."""

    __slots__ = ("__weakref__",)

    def clone(self: _Fork) -> _Fork:
        raise NotImplementedError

    def _added(self) -> dict[str, Any]:
        return getattr(self, "__dict__", {})

    def __copy__(self: _Fork) -> _Fork:
        return self.clone()

    def __deepcopy__(self: _Fork, memo: dict[int, Any]) -> _Fork:
        twin = memo[id(self)] = self.clone()
        twin._added().update(copy.deepcopy(self._added(), memo))
        return twin


def printable(text: str) -> str:
    """Escapes control characters other than newlines, so that a name cannot drive the terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)
