"""An object of a config, which remembers what was read, so that the rest can be judged."""

import re
import warnings
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from fuseplan._core.checks import as_list, one_of, real_between, shown, whole_between
from fuseplan._core.errors import FuseplanError, FuseplanWarning
from fuseplan._core.keys import _first_frame_outside, json_object
from fuseplan._core.values import brief

_LARGEST = 2**30
# Anyone may add a key to a config. One with such a word in it speaks of what is computed.
_STRUCTURAL = re.compile(
    "act|attention|attn|audio|bias|bit|block|cache|chunk|coder|compress|conv|depth|dim|embed|"
    "expert|ffn|gate|group|head|hidden|intermediate|kv|layer|lora|mamba|mlp|module|moe|norm|"
    "parallel|quant|rank|rope|rotary|route|share|size|spars|ssm|tie|vision|vocab|weight|width|"
    "window",
    re.IGNORECASE,
)


class Keys:
    """`prefix` stands before a key in messages. `defaults` serve for the keys that it lacks."""

    def __init__(self, data: object, prefix: str = "") -> None:
        self._data = json_object(data, (), prefix.rstrip(".") or "config")
        self._read: set[str] = set()
        self.prefix = prefix
        self.defaults: Mapping[str, Any] = {}

    def get(self, key: str, default: Any = None) -> Any:
        """`key` may be several names for one thing, such as `n_embd|hidden_size`."""
        names = key.split("|")
        self._read.update(names)
        given = [name for name in names if name in self._data]
        if any(self._data[name] != self._data[given[0]] for name in given[1:]):
            raise FuseplanError(f"{' and '.join(given)} are the same setting, but they differ")
        return self._data[given[0]] if given else self.defaults.get(names[0], default)

    def place(self, key: str) -> str:
        names = key.split("|")
        return self.prefix + next(filter(self._data.__contains__, names), names[0])

    def size(
        self, key: str, default: int | None = None, least: int = 1, most: int = _LARGEST
    ) -> int:
        """Without a default, it is required."""
        if (value := self.get(key)) is None and default is None:
            json_object(self._data, [key.partition("|")[0]], self.prefix.rstrip(".") or "config")
        value = default if value is None else value
        return whole_between(value, self.place(key), least=least, most=most)

    def optional_size(self, key: str) -> int | None:
        return None if self.get(key) is None else self.size(key)

    def number(self, key: str, most: float = _LARGEST) -> float | None:
        value = self.get(key)
        return (
            None if value is None else real_between(value, self.place(key), least=1e-3, most=most)
        )

    def flag(self, key: str, default: bool = False) -> bool:
        if not isinstance(value := self.get(key, default), bool | None):
            raise FuseplanError(f"{self.place(key)} is {shown(value)}; it must be true or false")
        return bool(value)

    def choice(self, key: str, choices: Collection[str], default: str | None = None) -> str:
        value = self.get(key)
        return one_of(default if value is None else value, choices, self.place(key))

    def items(self, key: str) -> Sequence[Any]:
        return () if (value := self.get(key)) is None else as_list(value, self.place(key))

    def object(self, key: str) -> "Keys | None":
        return None if (value := self.get(key)) is None else Keys(value, f"{self.place(key)}.")

    def expect(self, key: str, *understood: Any) -> None:
        if (value := self.get(key)) is not None and value not in understood:
            known = " or ".join(map(brief, understood))
            raise FuseplanError(f"{self.place(key)} is {shown(value)}; only {known} is understood")

    def check_rest(self, free: str, of_what: str) -> None:
        """`free` matches the keys that cost nothing. Null, false and empty turn nothing on.

        An object within an inner object has rules for modules, whatever it is called.
        """
        for key, value in self._data.items():
            is_off = isinstance(value, int | float | str | list | dict | None) and not value
            if is_off or key in self._read or re.fullmatch(free, str(key)):
                continue
            unknown = f"the key {brief(f'{self.prefix}{key}')} is not understood for {of_what}"
            if _STRUCTURAL.search(str(key)) or (isinstance(value, dict) and self.prefix):
                raise FuseplanError(
                    f"{unknown}, and may change the cost; if it does not, delete it"
                )
            message = f"{unknown}, and is taken to cost nothing"
            warnings.warn(message, FuseplanWarning, stacklevel=_first_frame_outside())
