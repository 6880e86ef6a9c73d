"""What `solve` and `map` share: a search that keeps the best that it knows of in OUT.

OUT is replaced whenever the search improves, so Ctrl-C or a kill loses little. If OUT already
holds a better result for the same job, it stays until the search has beaten it.
"""

import argparse
import contextlib
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Generic, Protocol, TypeVar

from fuseplan._cli.output import status_line
from fuseplan._core.errors import FuseplanError
from fuseplan._core.files import is_stream
from fuseplan._core.stopping import StopReason
from fuseplan._core.values import printable

_STOPPED = {
    "optimal": "the bound was met",
    "time_limit": "time limit",
    "iterations": "iteration limit",
    "interrupted": "interrupted",
}


class _Found(Protocol):
    @property
    def gap(self) -> float: ...
    @property
    def lower_bound(self) -> float: ...
    @property
    def stop_reason(self) -> StopReason | None: ...
    @property
    def iterations(self) -> int: ...


Solution = TypeVar("Solution", bound=_Found)
Result = TypeVar("Result")


class AnytimeSearch(ABC, Generic[Solution, Result]):
    """A `Result` is what OUT holds, with its cost. A `Solution` adds how the search stands."""

    def __init__(self, args: argparse.Namespace) -> None:
        self.out: str | None = args.out
        self.started = time.perf_counter()
        self.earlier: Result | None = None
        """What OUT holds from an earlier run, until that is beaten."""
        if held := vars(args).pop("earlier", None):
            with contextlib.suppress(FuseplanError):
                self.earlier = self.read(held)

    @abstractmethod
    def solve(self, callback: Callable[[Solution], None]) -> Solution: ...

    @abstractmethod
    def read(self, data: dict[str, Any]) -> Result:
        """Raises `FuseplanError` unless this is a legal result of this job."""

    @abstractmethod
    def as_stored(self, solution: Solution) -> Result: ...

    @abstractmethod
    def rank(self, result: Result) -> tuple[float, ...]:
        """Less is better."""

    @abstractmethod
    def write(self, path: str, result: Result) -> None: ...

    @abstractmethod
    def with_result(self, solution: Solution, result: Result) -> Solution: ...

    @abstractmethod
    def describe(self, solution: Solution) -> str: ...

    def run(self) -> Solution:
        """The result as OUT holds it."""

        def improved(solution: Solution) -> None:
            # A stream cannot be replaced, so it gets the result alone.
            if solution.stop_reason is None and self.out is not None and not is_stream(self.out):
                self._offer(self.out, solution)
            show(
                f"{self.seconds:.1f} s: {self.describe(solution)}, gap {solution.gap:.1%} "
                "(Ctrl-C keeps the best so far)"
            )

        with status_line("looking for one that fits") as show:
            found = self.solve(improved)
        return found if self.out is None else self.with_result(found, self._offer(self.out, found))

    def _offer(self, out: str, solution: Solution) -> Result:
        result = self.as_stored(solution)
        if self.earlier is not None and self.rank(self.earlier) < self.rank(result):
            return self.earlier
        self.earlier = None
        self.write(out, result)
        return result

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self.started

    def figures(self, solution: Solution) -> dict[str, Any]:
        return {
            "lower_bound": solution.lower_bound,
            "gap": solution.gap if math.isfinite(solution.gap) else None,
            "stop_reason": solution.stop_reason,
            "iterations": solution.iterations,
            "seconds": self.seconds,
            "kept": self.earlier is not None,
        }

    def lines(self, solution: Solution) -> dict[str, str]:
        lines = {"stopped": f"after {self.seconds:.2f} s: {_STOPPED[str(solution.stop_reason)]}"}
        if self.earlier is not None:
            lines["kept"] = printable(f"{self.out}, which is better than what this run found")
        elif self.out is not None:
            lines["wrote"] = printable(self.out)
        return lines
