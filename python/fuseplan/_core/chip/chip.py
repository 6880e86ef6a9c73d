"""`Chip`: DRAM, one DMA engine, a scratchpad, matrix arrays and a vector unit."""

import dataclasses
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from fuseplan._core.checks import as_list, one_of, real_between, shown, whole_between
from fuseplan._core.chip.errors import ChipError
from fuseplan._core.files import StrPath, read_json_as, write_json
from fuseplan._core.keys import check_version, strict_object
from fuseplan._core.units import quantity
from fuseplan._core.values import FrozenDict

VERSION = 1
DATAFLOWS = ("weight_stationary", "output_stationary")
ENERGIES = ("mac", "vector_op", "scratchpad_byte", "dram_byte")

_SHIPPED = os.path.join(os.path.dirname(__file__), "chips")
_UNITS = {"clock_hz": "Hz", "scratchpad_bytes": "B", "dram_bytes_per_second": "B/s"}
_WHOLE = {
    "scratchpad_bytes": 2**48,
    "vector_lanes": 2**32,
    "arrays": 2**16,
    "float_bits": 128,
    "accumulator_bits": 128,
}
_REAL = {
    "clock_hz": (1, 1e18),
    "dram_bytes_per_second": (1, 1e24),
    "transfer_overhead_cycles": (0, 1e12),
    "kernel_overhead_cycles": (0, 1e12),
    "matrix_efficiency": (1e-6, 1),
    "dram_efficiency": (1e-6, 1),
}


@dataclass(frozen=True, kw_only=True, repr=False)
class Chip:
    """An accelerator. Sizes and rates may be text, such as `"2MiB"`, `"100GB/s"` or `"1GHz"`.

    `array` is `(rows, columns)`. `energy_pj` has the keys `mac`, `vector_op`, `scratchpad_byte`
    and `dram_byte`. `dataclasses.replace` makes a variant.
    """

    name: str = "custom"
    clock_hz: float
    scratchpad_bytes: int
    dram_bytes_per_second: float
    array: tuple[int, int]
    vector_lanes: int
    arrays: int = 1
    dataflow: Literal["weight_stationary", "output_stationary"] = "weight_stationary"
    overlap_passes: bool = True
    float_bits: int = 16
    accumulator_bits: int = 32
    transfer_overhead_cycles: float = 0.0
    kernel_overhead_cycles: float = 0.0
    matrix_efficiency: float = 1.0
    dram_efficiency: float = 1.0
    energy_pj: Mapping[str, float] | None = field(default=None, hash=False)
    sources: str | tuple[str, ...] = ""

    def __post_init__(self) -> None:
        own = vars(self)
        own.update({key: quantity(own[key], unit, key, ChipError) for key, unit in _UNITS.items()})
        own.update({k: whole_between(own[k], k, ChipError, 1, most) for k, most in _WHOLE.items()})
        own.update({k: real_between(own[k], k, ChipError, *ends) for k, ends in _REAL.items()})
        own["dataflow"] = one_of(self.dataflow, DATAFLOWS, "dataflow", ChipError)
        sides = as_list(self.array, "array", ChipError)
        if len(sides) != 2:
            raise ChipError(f"array is {shown(sides)}; it must be [rows, columns]")
        own["array"] = tuple(
            whole_between(n, "a side of array", ChipError, 1, 2**20) for n in sides
        )
        if not isinstance(self.overlap_passes, bool):
            raise ChipError(
                f"overlap_passes is {shown(self.overlap_passes)}; it must be true or false"
            )
        if not isinstance(self.sources, str):
            own["sources"] = tuple(as_list(self.sources, "sources", ChipError))
        for key, text in ("name", self.name), *(("a source", x) for x in self.sources):
            if not isinstance(text, str):
                raise ChipError(f"{key} is {shown(text)}; it must be a string")
        if self.energy_pj is not None:
            rates = strict_object(self.energy_pj, ENERGIES, (), "entry energy_pj", ChipError)
            own["energy_pj"] = FrozenDict(
                (k, real_between(rates[k], f"energy_pj.{k}", ChipError, 0, 1e12)) for k in ENERGIES
            )

    @staticmethod
    def names() -> tuple[str, ...]:
        """The names of the shipped chips."""
        return tuple(sorted(name[:-5] for name in os.listdir(_SHIPPED) if name.endswith(".json")))

    @classmethod
    def load(cls, source: "Chip | StrPath | Mapping[str, Any]") -> "Chip":
        """From a shipped chip's name, a file or its dict."""
        if isinstance(source, Chip):
            return source
        if isinstance(source, Mapping):
            return cls._from_json(source)
        if not isinstance(source, str | os.PathLike):
            raise ChipError(f"the chip is {shown(source)}; it must be a name, a path or a dict")
        if isinstance(source, str) and source.lower() in cls.names():
            source = os.path.join(_SHIPPED, f"{source.lower()}.json")
        elif not os.path.exists(source):
            names = ", ".join(cls.names())
            raise ChipError(f"the chip {os.fspath(source)!r} is neither a file nor one of {names}")
        return read_json_as(source, cls._from_json, ChipError)

    @classmethod
    def _from_json(cls, data: Any) -> "Chip":
        check_version(data, None, VERSION, "chip", ChipError)
        defaults = {key.name: key.default for key in dataclasses.fields(cls)}
        required = [key for key in defaults if defaults[key] is dataclasses.MISSING]
        # An unknown key is refused: it may describe hardware that the figures would leave out.
        data = strict_object(data, required, ["version", *defaults], "chip", ChipError)
        return cls(**{key: value for key, value in data.items() if key != "version"})

    def to_json(self) -> dict[str, Any]:
        plain: dict[type, type] = {tuple: list, FrozenDict: dict}
        values = ((key, value) for key, value in vars(self).items() if key[0] != "_")
        return {"version": VERSION} | {
            key: plain[type(value)](value) if type(value) in plain else value
            for key, value in values
            if value is not None
        }

    def save(self, path: StrPath) -> None:
        write_json(path, self.to_json())

    def __repr__(self) -> str:
        rows, columns = self.array
        return f"<Chip {self.name!r:.60}: {self.scratchpad_bytes:,} bytes, {rows}x{columns}>"
