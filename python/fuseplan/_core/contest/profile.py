"""Hardware in physical units, from which a problem's capacity, bandwidth and costs follow."""

import dataclasses
import math
import os
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from fuseplan._core import hardware
from fuseplan._core.checks import shown
from fuseplan._core.contest import HardwareSpec
from fuseplan._core.errors import ProblemError
from fuseplan._core.files import StrPath, read_json_as
from fuseplan._core.hardware import TEXT, Converted, Rate, Size, key, real, record, whole
from fuseplan._core.keys import json_object, require_version, warn_ignored

FORMAT_VERSION = 1
DEFAULT = "medium"

_MICROSECONDS = 1e6
_SHIPPED = os.path.join(os.path.dirname(__file__), "profiles")
_WHAT = "hardware profile"


@record
class HardwareProfile:
    """An accelerator's sizes and rates. Graphs built on one count time in microseconds.

    Sizes, rates and the array may be given as text. They read back as numbers.
    """

    name: str = key(TEXT, default="custom")
    """A label for reports."""
    scratchpad_bytes: Size = key(whole(2**59, "B"))
    """The size of fast memory, such as `"2MiB"`."""
    bytes_per_second: Rate = key(real(1e-30, 1e30, "B/s"))
    """The bandwidth of slow memory, such as `"100GB/s"`."""
    element_bytes: Rate = key(real(1 / 8, 1024, "B"))
    """The width of every tensor, such as `2` or `"4 bits"`."""
    array: Converted[tuple[int, ...], Sequence[int] | str] = key(
        hardware.shape("[w, h] or [w, h, k]", [2, 3], 2**26)
    )
    """The native tile, `(w, h)` or `(w, h, k)`."""
    macs_per_second: Rate = key(real(1e-30, 1e30, "MAC/s"))
    """The array's multiply-accumulates when it is full, such as `"4TMAC/s"`."""
    vector_ops_per_second: Rate = key(real(1e-30, 1e30, "op/s"))
    """The rate of everything else, such as `"256Gop/s"`."""
    assumptions: str = key(TEXT, default="")
    """Where the figures come from."""

    def __post_init__(self) -> None:
        hardware.convert_fields(self, _fault)
        if self.scratchpad_bytes < self.element_bytes:
            raise _fault("scratchpad_bytes is less than element_bytes")

    def __repr__(self) -> str:
        array = "x".join(map(str, self.array))
        return f"<HardwareProfile {self.name!r:.60}: {self.scratchpad_bytes:,} bytes, {array}>"

    @staticmethod
    def names() -> tuple[str, ...]:
        """The names of the shipped profiles."""
        return hardware.shipped_names(_SHIPPED)

    @classmethod
    def named(cls, name: str) -> "HardwareProfile":
        """A shipped profile."""
        if name not in cls.names():
            raise ProblemError(f"there is no {_WHAT} {name!r}; there are {', '.join(cls.names())}")
        return _shipped(name)

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "HardwareProfile":
        require_version(data, FORMAT_VERSION, _WHAT, ProblemError)
        known, required = hardware.rules(cls), hardware.required_keys(cls)
        for name in json_object(data, required, _WHAT, ProblemError):
            # The format allows other keys, but one of them may describe hardware.
            if name not in known and name not in ("version", "$schema"):
                warn_ignored(name, known, _WHAT)
        return cls(**{k: data[k] for k in known if k in required or data.get(k) is not None})

    @classmethod
    def from_json_file(cls, path: StrPath) -> "HardwareProfile":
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


def as_profile(given: HardwareLike) -> HardwareProfile:
    """A profile from itself, its dict, a shipped name or a path."""
    if given is None:
        return _shipped(DEFAULT)
    if isinstance(given, HardwareProfile):
        return given
    if isinstance(given, Mapping):
        return HardwareProfile.from_json(given)
    if isinstance(given, HardwareSpec):
        return _with_assumed_rates(given)
    if not isinstance(given, str | os.PathLike):
        raise ProblemError(
            f"hardware is {shown(given)}; it must be a HardwareProfile, its name or its file"
        )
    return HardwareProfile.from_json_file(hardware.find_file(given, _SHIPPED, _WHAT, ProblemError))


def _fault(message: str) -> ProblemError:
    return ProblemError(f"{_WHAT}: {message}")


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
