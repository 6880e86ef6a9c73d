from collections.abc import Sequence
from typing import TypeAlias, final

import numpy as np
from numpy.typing import NDArray

from fuseplan._stubs._simulate import NativeGraph
from fuseplan.pipeline._monte_carlo import Draws

__all__ = ["MAX_PLAN_OPS", "NativePlan", "cut_stages"]

_Op: TypeAlias = tuple[int, int, int, int]
_Times: TypeAlias = NDArray[np.float64]
_Places: TypeAlias = NDArray[np.int64]

MAX_PLAN_OPS: int

def cut_stages(graph: NativeGraph, count: int) -> list[tuple[list[int], float, list[int], int]]: ...

@final
class NativePlan:
    def __new__(
        cls, ops: Sequence[_Op], dependencies: Sequence[tuple[_Op, _Op, str]], standard: bool
    ) -> NativePlan: ...
    @staticmethod
    def generate(schedule: str, ranks: int, microbatches: int, chunks: int) -> NativePlan: ...
    def counts(self) -> tuple[int, int, int, int]: ...
    def ops(self) -> NDArray[np.uint32]: ...
    def dependencies(self) -> list[tuple[int, int, str]]: ...
    def peaks(self) -> list[tuple[int, int]]: ...
    def figure_count(self) -> int: ...
    def simulate(
        self, durations: _Times, transfers: _Times
    ) -> tuple[_Times, _Times, _Times, _Places, _Places, _Times]: ...
    def trial_durations(self, draws: Draws, trial: int) -> _Times: ...
    def monte_carlo(
        self, draws: Draws, transfers: _Times, figures: _Times, threads: int | None
    ) -> None: ...
