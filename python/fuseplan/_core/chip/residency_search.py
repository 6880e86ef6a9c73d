"""Chooses the resident weights. They take room from every tile, so some shares of it are tried."""

import contextlib
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from fuseplan._core.checks import bound_below
from fuseplan._core.chip.chip import Chip
from fuseplan._core.chip.errors import NoMappingError
from fuseplan._core.chip.mapping import Mapping
from fuseplan._core.chip.resident import by_worth, fitting, holding_room, weight_bytes
from fuseplan._core.chip.solution import Solution
from fuseplan._core.chip.workload import Workload
from fuseplan._core.stopping import StopReason, StopRules

Search = Callable[
    [Sequence[str], StopRules, Mapping | None, Callable[[Solution], object] | None], Solution
]
"""Takes the resident weights, the limits, a mapping to start from and a callback."""

# Weights that take no more of the room than this all stay, with no trial.
_SMALL_SHARE = 1 / 4
_ROOM_SHARES = 1 / 4, 1 / 2, 3 / 4, 7 / 8
# Of the limits.
_PLAIN_SHARE, _TRIALS_SHARE = 0.3, 0.1
# After a trial that is this much worse than the best, no larger share is tried.
_HOPELESS = 1.15


class ResidencySearch:
    """`bound` holds for every choice of weights."""

    def __init__(
        self,
        search: Search,
        rules: StopRules,
        bound: float,
        callback: Callable[[Solution], object] | None,
    ) -> None:
        self._search, self._rules, self._bound, self._callback = search, rules, bound, callback
        self._started, self._iterations = time.perf_counter(), 0
        self._best: Solution | None = None
        self._is_stopped, self._plain_seconds = False, 0.0
        is_counted = rules.time_limit is None and rules.iterations is not None
        self._limit: StopReason = "iterations" if is_counted else "time_limit"

    def run(self, workload: Workload, chip: Chip, initial: Mapping | None) -> Solution:
        try:
            self._run(workload, chip, initial)
        except KeyboardInterrupt:
            if self._best is None:
                raise
            self._is_stopped = True
        assert self._best
        reason = "interrupted" if self._is_stopped else self._limit if self._best.gap else "optimal"
        result = replace(self._best, stop_reason=reason, iterations=self._iterations)
        if self._callback is not None and not self._is_stopped:
            with contextlib.suppress(StopIteration):
                self._callback(result)
        return result

    def _run(self, workload: Workload, chip: Chip, initial: Mapping | None) -> None:
        sizes, room = weight_bytes(workload, chip), holding_room(chip)
        if initial is not None:
            self._tried(initial.resident, 0, initial)
        if not room or sum(sizes.values()) <= _SMALL_SHARE * room:
            self._tried(fitting(sizes, sizes, room), 1, initial)
            if self._best is None:
                self._solved((), 1, initial)
        elif not self._is_stopped:
            plain = self._solved((), _PLAIN_SHARE, initial)
            self._plain_seconds = time.perf_counter() - self._started
            ranked = by_worth(sizes, plain.cost, chip, plain.objective in ("latency", "edp"))
            choices = (tuple(fitting(ranked, sizes, share * room)) for share in _ROOM_SHARES)
            for names in filter(None, dict.fromkeys(choices)):
                best = self._best or plain
                if self._tried(names, _TRIALS_SHARE, best.mapping) > _HOPELESS * best.value:
                    break
            best = self._best or plain
            self._tried(best.mapping.resident, 1, best.mapping)

    def _tried(self, names: Sequence[str], share: float, start: Mapping | None) -> float:
        with contextlib.suppress(NoMappingError):
            if not self._is_stopped:
                return self._solved(names, share, start).value
        return math.inf

    def _solved(self, names: Sequence[str], share: float, start: Mapping | None) -> Solution:
        """With a share of the limits, but no more than is left. With none, `start` is refitted."""
        seconds, iterations = self._rules.time_limit, self._rules.iterations
        if seconds is not None:
            left = seconds - (time.perf_counter() - self._started)
            seconds = max(min((share or _TRIALS_SHARE) * seconds, left), 0)
        if iterations is not None:
            iterations = max(min(int(share * iterations), iterations - self._iterations), 0)
        iterations = iterations if share else 0
        if seconds is None and iterations is None and share == _TRIALS_SHARE:
            seconds = share / _PLAIN_SHARE * self._plain_seconds
        rules = self._rules._replace(time_limit=seconds, iterations=iterations)
        found = self._search(names, rules, start, self._callback and self._offer)
        self._is_stopped |= found.stop_reason == "interrupted"
        if share and found.stop_reason in ("iterations", "time_limit"):
            self._limit = found.stop_reason
        self._iterations += found.iterations
        self._keep(found)
        return found

    def _keep(self, found: Solution) -> bool:
        if is_better := self._best is None or found.value <= self._best.value:
            fault = "the lower bound is above a legal mapping"
            bound = bound_below(self._bound, found.value, fault)
            self._best = replace(found, lower_bound=bound, stop_reason=None)
        return is_better

    def _offer(self, found: Solution) -> None:
        if self._keep(found) and self._callback and self._best:
            try:
                self._callback(self._best)
            except StopIteration:
                self._is_stopped = True
                raise
