"""How long ops and transfers take."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from fuseplan._core.checks import as_list, shown
from fuseplan._core.values import FrozenDict, brief_fields
from fuseplan.pipeline._ops import KINDS, Op, OpKind, PipelineError, as_op, check_type, not_negative
from fuseplan.pipeline._plan import Plan

Floats = NDArray[np.float64]
_T = TypeVar("_T")


@dataclass(frozen=True, slots=True)
class Varying:
    """A duration that `monte_carlo` draws anew for each op and trial; `simulate` takes the mean."""

    mean: float
    variance: float

    def __post_init__(self) -> None:
        for key in ("mean", "variance"):
            object.__setattr__(self, key, not_negative(getattr(self, key), key))


Time = float | Varying


@dataclass(frozen=True, slots=True, init=False, repr=False)
class Durations:
    """The time of one op of each kind: one value for every stage, or a list with one for each.

    Chunk `c` of rank `r` is stage `c * ranks + r`. Where the plan has no weight-gradient ops, a
    backward op takes `backward + weight`. `transfer` is the time that an activation or a gradient
    takes between ranks: one value, or one for each pair of neighbouring stages. `overrides` gives
    single ops their whole time.
    """

    forward: Time | tuple[Time, ...]
    backward: Time | tuple[Time, ...]
    weight: Time | tuple[Time, ...]
    transfer: float | tuple[float, ...]
    overrides: Mapping[Op, Time]

    __repr__ = brief_fields

    def __init__(
        self,
        forward: Time | Sequence[Time] | NDArray[Any],
        backward: Time | Sequence[Time] | NDArray[Any],
        weight: Time | Sequence[Time] | NDArray[Any] = 0.0,
        *,
        transfer: float | Sequence[float] | NDArray[Any] = 0.0,
        overrides: Mapping[Op, Time] | Mapping[str, Time] | None = None,
    ) -> None:
        for kind, times in zip(KINDS, (forward, backward, weight), strict=True):
            object.__setattr__(self, kind.value, _one_or_many(times, kind.value, _time))
        object.__setattr__(self, "transfer", _one_or_many(transfer, "transfer", not_negative))
        object.__setattr__(self, "overrides", _overrides({} if overrides is None else overrides))

    def __hash__(self) -> int:
        return hash((self.forward, self.backward, self.weight, self.transfer))


class OpTimes(NamedTuple):
    """`Durations` laid out for one plan."""

    means: Floats
    variances: Floats
    transfers: Floats


def op_times(plan: Plan, durations: Durations, relative_std: float = 0.0) -> OpTimes:
    """`relative_std` gives a variance to the times that state none."""
    check_fit(plan, durations)

    def moments(time: Time) -> tuple[float, float]:
        if isinstance(time, Varying):
            return time.mean, time.variance
        return time, (time * relative_std) ** 2

    stages = plan.rank_count * plan.chunks
    by_kind = np.empty((len(KINDS), stages, 2))
    for at, times in enumerate((durations.forward, durations.backward, durations.weight)):
        by_kind[at] = list(map(moments, times)) if isinstance(times, tuple) else moments(times)
    if plan.op_count < len(KINDS) * stages * plan.microbatches:
        by_kind[KINDS.index(OpKind.BACKWARD)] += by_kind[KINDS.index(OpKind.WEIGHT)]
    cells = plan._table[:, 0] * stages + plan._table[:, -1]
    means, variances = by_kind.reshape(-1, 2).T.take(cells, axis=1)
    for op, time in durations.overrides.items():
        at = plan._place(op, "overrides")
        means[at], variances[at] = moments(time)
    return OpTimes(means, variances, np.full(stages - 1, durations.transfer, np.float64))


def check_fit(plan: Plan, durations: Durations) -> None:
    check_type(plan, Plan, "plan")
    check_type(durations, Durations, "durations")
    stages = plan.rank_count * plan.chunks
    for key in ("forward", "backward", "weight", "transfer"):
        times = getattr(durations, key)
        needed, each = (stages - 1, "pair of neighbours") if key == "transfer" else (stages, "")
        if isinstance(times, tuple) and len(times) != needed:
            raise PipelineError(
                f"{key} has {len(times):,} times, but a plan of {stages:,} stages (ranks x chunks) "
                f"needs {needed:,}, one for each {each or 'stage'}"
            )
    for op in durations.overrides:
        plan._place(op, "overrides")


def _time(value: object, place: str) -> Time:
    return value if isinstance(value, Varying) else not_negative(value, place)


def _one_or_many(value: Any, place: str, read: Callable[[Any, str], _T]) -> _T | tuple[_T, ...]:
    if not isinstance(value, list | tuple | range) and not getattr(value, "shape", None):
        return read(value, place)
    items = as_list(value, place, PipelineError)
    return tuple(read(item, f"{place}[{at}]") for at, item in enumerate(items))


def _overrides(given: object) -> Mapping[Op, Time]:
    if not isinstance(given, Mapping):
        raise PipelineError(f"overrides is {shown(given)}; it must map ops to times")
    overrides = {}
    for name, time in given.items():
        op = as_op(name, "a key of overrides")
        if op in overrides:
            raise PipelineError(f"overrides names {op} twice")
        overrides[op] = _time(time, f"the override of {op}")
    return FrozenDict(overrides)
