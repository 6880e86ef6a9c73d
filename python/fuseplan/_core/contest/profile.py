"""Hardware in physical units, from which a problem's capacity, bandwidth and costs follow."""

from __future__ import annotations

import dataclasses
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from fuseplan._core.checks import as_list, shown
from fuseplan._core.contest import HardwareSpec
from fuseplan._core.contest.builder_checks import amount, extent
from fuseplan._core.errors import ProblemError
from fuseplan._core.files import StrPath, read_json_as
from fuseplan._core.keys import lenient_object, require_version

FORMAT_VERSION = 1
DEFAULT = "medium"

_MICROSECONDS = 1e6
_SHIPPED = os.path.join(os.path.dirname(__file__), "profiles")
_WHAT = "hardware profile"


@dataclass(frozen=True, kw_only=True, repr=False)
class HardwareProfile:
    """An accelerator's sizes and rates. Graphs built on one count time in microseconds.

    `array` is the native tile, `(w, h)` or `(w, h, k)`. `bytes_per_second` is the bandwidth of
    slow memory, `macs_per_second` the array's multiply-accumulates when it is full, and
    `vector_ops_per_second` the rate of everything else. Every tensor has `element_bytes`.
    """

    name: str = "custom"
    scratchpad_bytes: int
    bytes_per_second: float
    element_bytes: float
    array: tuple[int, ...]
    macs_per_second: float
    vector_ops_per_second: float
    assumptions: str = ""

    def __post_init__(self) -> None:
        for key in ("name", "assumptions"):
            if not isinstance(value := getattr(self, key), str):
                raise ProblemError(f"{_WHAT}: {key} is {shown(value)}; it must be a string")
        sizes = as_list(self.array, f"{_WHAT}: array", ProblemError)
        if len(sizes) not in (2, 3):
            raise ProblemError(f"{_WHAT}: array is {shown(sizes)}; it must be [w, h] or [w, h, k]")
        self.__dict__.update(
            array=tuple(extent(size, _WHAT, f"array[{at}]") for at, size in enumerate(sizes)),
            scratchpad_bytes=extent(self.scratchpad_bytes, _WHAT, "scratchpad_bytes", 1 << 59),
            element_bytes=amount(self.element_bytes, _WHAT, "element_bytes", 1 / 8, 1024),
        )
        for key in ("bytes_per_second", "macs_per_second", "vector_ops_per_second"):
            self.__dict__[key] = amount(getattr(self, key), _WHAT, key, 1e-30, 1e30)
        if self.scratchpad_bytes < self.element_bytes:
            raise ProblemError(f"{_WHAT}: scratchpad_bytes is less than element_bytes")

    def __repr__(self) -> str:
        array = "x".join(map(str, self.array))
        return f"<HardwareProfile {self.name!r:.60}: {self.scratchpad_bytes:,} bytes, {array}>"

    @staticmethod
    def names() -> tuple[str, ...]:
        """The names of the shipped profiles."""
        files = os.listdir(_SHIPPED)
        return tuple(sorted(name[:-5] for name in files if name.endswith(".json")))

    @classmethod
    def named(cls, name: str) -> HardwareProfile:
        """A shipped profile."""
        if name not in cls.names():
            raise ProblemError(f"there is no {_WHAT} {name!r}; there are {', '.join(cls.names())}")
        return _shipped(name)

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> HardwareProfile:
        require_version(data, FORMAT_VERSION, _WHAT, ProblemError)
        defaults = {field.name: field.default for field in dataclasses.fields(cls)}
        required = [key for key in defaults if defaults[key] is dataclasses.MISSING]
        data = lenient_object(data, required, ["version", *defaults], _WHAT, ProblemError)
        return cls(**{key: data[key] for key in data if key != "version"})

    @classmethod
    def from_json_file(cls, path: StrPath) -> HardwareProfile:
        return read_json_as(path, cls.from_json, ProblemError)

    def to_json(self) -> dict[str, Any]:
        return {"version": FORMAT_VERSION, **dataclasses.asdict(self), "array": list(self.array)}

    @property
    def spec(self) -> HardwareSpec:
        """The same hardware in the cost model's units: elements and microseconds."""
        capacity = int(self.scratchpad_bytes // self.element_bytes)
        bandwidth = self.bytes_per_second / self.element_bytes / _MICROSECONDS
        return HardwareSpec(capacity, bandwidth, self.array)

    def matmul_cost(self, depth: int) -> float:
        """The `base_cost` of a MatMul: microseconds for one native tile of its output."""
        return self.array[0] * self.array[1] * depth * _MICROSECONDS / self.macs_per_second

    def vector_time(self, operations: float) -> float:
        """Microseconds for that many vector operations."""
        return operations * _MICROSECONDS / self.vector_ops_per_second


HardwareLike = HardwareProfile | HardwareSpec | Mapping[str, Any] | StrPath | None


def as_profile(hardware: HardwareLike) -> HardwareProfile:
    """A profile from itself, its dict, a shipped name or a path."""
    if hardware is None:
        return _shipped(DEFAULT)
    if isinstance(hardware, HardwareProfile):
        return hardware
    if isinstance(hardware, Mapping):
        return HardwareProfile.from_json(hardware)
    if isinstance(hardware, HardwareSpec):
        return _with_assumed_rates(hardware)
    if not isinstance(hardware, str | os.PathLike):
        raise ProblemError(
            f"hardware is {shown(hardware)}; it must be a HardwareProfile, its name or its file"
        )
    names = HardwareProfile.names()
    if isinstance(hardware, str) and hardware.lower() in names:
        return _shipped(hardware.lower())
    if not os.path.exists(hardware):
        raise ProblemError(
            f"hardware {os.fspath(hardware)!r} is neither a file nor one of {', '.join(names)}"
        )
    return HardwareProfile.from_json_file(hardware)


@cache
def _shipped(name: str) -> HardwareProfile:
    return HardwareProfile.from_json_file(os.path.join(_SHIPPED, f"{name}.json"))


def _with_assumed_rates(spec: HardwareSpec) -> HardwareProfile:
    """A spec has no rates. Take its time unit as one step of the array, with a 1/16 vector unit."""
    cells = math.prod(spec.native_granularity[:2])
    return HardwareProfile(
        scratchpad_bytes=spec.fast_memory_capacity,
        bytes_per_second=spec.slow_memory_bandwidth * _MICROSECONDS,
        element_bytes=1,
        array=spec.native_granularity,
        macs_per_second=cells * _MICROSECONDS,
        vector_ops_per_second=cells * _MICROSECONDS / 16,
    )
