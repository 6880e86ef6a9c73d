"""What a timing ran: parts, one after another, each with as much of its mapping as is known."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from fuseplan._core.chip.chip import Chip
from fuseplan._core.chip.errors import NoMappingError
from fuseplan._core.chip.mapping import Mapping, kernels_json
from fuseplan._core.chip.solve import solve
from fuseplan._core.chip.workload import Workload
from fuseplan._core.stopping import StopRules
from fuseplan._studies.journal import digest
from fuseplan._studies.study import refuse_interrupted

# A multiplier that works in passes takes this much of an operand in each.
_BITS_A_PASS = 8
_LIBRARY_TILES = {"m": 64, "n": 64}


@dataclass(frozen=True, eq=False)
class Part:
    """A workload for the mapper, which is held to its `kernels`.

    `passes` is how many the multipliers took for each product, if the timing says so.
    """

    workload: Workload
    kernels: tuple[tuple[str, ...], ...] = ()
    passes: int | None = None

    @cached_property
    def identity(self) -> str:
        """The same for equal parts. Workloads that differ only in size would hash alike."""
        return f"{digest(self.workload._contents())} {self._known()}"

    def _known(self) -> str:
        return f"{self.kernels} {self.passes}"

    @property
    def needed_macs(self) -> float:
        return self.workload.macs

    def mapped(self, chip: Chip, rules: StopRules) -> Mapping:
        return self._solved(chip, rules, None)

    def _solved(self, chip: Chip, rules: StopRules, multiples: dict[str, int] | None) -> Mapping:
        found = solve(
            self.workload, chip, "latency", *rules, kernels=self.kernels, tile_multiples=multiples
        )
        refuse_interrupted(found.stop_reason)
        return found.mapping

    def forget(self) -> None:
        """Frees what it keeps to make its next search quicker."""


class LibraryGemm(Part):
    """A GEMM from a GPU's library, which has kernels for only a few sizes of tile.

    The mapper would cut any shape into full waves, and so miss the steps in its measured time.
    """

    def _known(self) -> str:
        return "library"

    def mapped(self, chip: Chip, rules: StopRules) -> Mapping:
        # One core has no waves, and a small one may have no room for such tiles.
        if chip.cores > 1:
            with suppress(NoMappingError):
                return self._solved(chip, rules, _LIBRARY_TILES)
        return super().mapped(chip, rules)


@dataclass(frozen=True, eq=False, kw_only=True)
class MappedPart(Part):
    """The timing is of this very mapping."""

    mapping: Mapping

    def _known(self) -> str:
        return str(kernels_json(self.mapping.kernels))

    def mapped(self, chip: Chip, rules: StopRules) -> Mapping:
        return self.mapping.with_chip(chip)


def mapped_part(mapping: Mapping) -> Part:
    kernels = tuple(tuple(kernel.ops) for kernel in mapping.kernels)
    return MappedPart(mapping.workload, kernels, mapping=mapping)


def speedup(chip: Chip, passes: int | None) -> float:
    """The chip's own rate is that of its floats."""
    return 1.0 if passes is None else chip.float_bits / _BITS_A_PASS / passes


def with_passes(chip: Chip, passes: int | None) -> Chip:
    if passes is None:
        return chip
    return replace(chip, matrix_speedup={chip.float_bits: speedup(chip, passes)})


class Measurement(NamedTuple):
    place: str
    name: str
    parts: tuple[Part, ...]
    latency_us: float
    op: str = ""
    file: int = 0
    """Which of the files that are fitted together it is from."""

    @property
    def identity(self) -> tuple[str, ...]:
        return tuple(part.identity for part in self.parts)
