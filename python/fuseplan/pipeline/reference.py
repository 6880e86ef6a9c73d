"""The pipeline engine again, in plain Python: slow, readable, and the check on the Rust one.

It shares the checks on arguments and the result types. The ranks' orders, the dependencies, the
order of execution and every time are its own.
"""

import math
import random
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import partial
from itertools import pairwise

import numpy as np

from fuseplan.pipeline._durations import Durations, Time, Varying, check_fit
from fuseplan.pipeline._monte_carlo import Trials, checked_run
from fuseplan.pipeline._ops import DATA_REASONS, DeadlockError, Dependency, Op, OpKind
from fuseplan.pipeline._plan import Plan, checked_shape
from fuseplan.pipeline._timeline import Columns, Timeline

__all__ = ["generate", "monte_carlo", "simulate"]

_Ranks = Sequence[Sequence[Op]]


def generate(
    schedule: str,
    ranks: int,
    microbatches: int,
    *,
    chunks: int | None = None,
    round_size: int | None = None,
) -> Plan:
    """As `fuseplan.pipeline.generate`."""
    shape = checked_shape(schedule, ranks, microbatches, chunks, round_size)
    return Plan([_rank_order(rank, *shape) for rank in range(shape[1])])


def simulate(plan: Plan, durations: Durations) -> Timeline:
    """As `fuseplan.pipeline.simulate`."""
    check_fit(plan, durations)
    model = _Model(plan, durations, relative_std=0)
    return model.timeline({op: mean for op, (mean, _) in model.moments.items()})


def monte_carlo(
    plan: Plan,
    durations: Durations,
    trials: int,
    *,
    relative_std: float = 0.0,
    distribution: str = "normal",
    minimum: float = 0.0,
    seed: int = 0,
) -> Trials:
    """As `fuseplan.pipeline.monte_carlo`, but with Python's random numbers, so other trials."""
    trials, draws, _ = checked_run(
        plan, durations, trials, relative_std, distribution, minimum, seed
    )
    model = _Model(plan, durations, relative_std)
    draw = partial(model.draw, draws.log_normal, draws.minimum, draws.seed)
    rows = []
    for trial in range(trials):
        times = draw(trial)
        rows.append(model.figures(times, *model.run(times)))
    return Trials(plan, np.array(rows), model.peaks(), partial(_replay, model, draw))


def _replay(model: "_Model", draw: Callable[[int], dict[Op, float]], trial: int) -> Timeline:
    return model.timeline(draw(trial))


def _rank_order(
    rank: int, schedule: str, ranks: int, microbatches: int, chunks: int, round_size: int
) -> list[Op]:
    # Interleaving needs whole rounds of microbatches: pad the last, and drop the padding after.
    turns = [
        (microbatch, chunk)
        for first in range(0, microbatches, round_size)
        for chunk in range(chunks)
        for microbatch in range(first, first + round_size)
    ]
    forwards = [Op(OpKind.FORWARD, rank, batch, chunk) for batch, chunk in turns]
    backwards = [Op(OpKind.BACKWARD, rank, batch, chunks - 1 - chunk) for batch, chunk in turns]
    weights = [Op(OpKind.WEIGHT, rank, batch) for batch, _ in turns if schedule == "zb-h1"]
    if schedule == "gpipe":
        warm_up = len(turns)
    elif chunks == 1:
        warm_up = ranks - 1 - rank
    else:
        warm_up = 2 * (ranks - 1 - rank) + (chunks - 1) * round_size

    order, forwards = forwards[:warm_up], forwards[warm_up:]
    for done, backward in enumerate(backwards):
        if forwards:
            order.append(forwards.pop(0))
        order.append(backward)
        if weights and done >= rank:
            order.append(weights.pop(0))
    return [op for op in order + weights if op.microbatch < microbatches]


def _data_flow(ranks: _Ranks) -> Iterator[Dependency]:
    stages = sorted({(op.chunk, op.rank) for ops in ranks for op in ops})
    following = dict(pairwise(stages))
    preceding = {after: before for before, after in following.items()}
    for op in (op for ops in ranks for op in ops):
        is_forward = op.kind is OpKind.FORWARD
        source = (preceding if is_forward else following).get((op.chunk, op.rank))
        if source and op.kind is not OpKind.WEIGHT:
            sender = op._replace(chunk=source[0], rank=source[1])
            yield Dependency(sender, op, "activation" if is_forward else "gradient")
        if op.kind is OpKind.BACKWARD:
            yield Dependency(op._replace(kind=OpKind.FORWARD), op, "own forward")
        if op.kind is OpKind.WEIGHT:
            yield Dependency(op._replace(kind=OpKind.BACKWARD), op, "own backward")


def _execution_order(ranks: _Ranks, dependencies: Sequence[Dependency]) -> list[Op]:
    """Lets each rank in turn run as far as it can."""
    needs = defaultdict(list)
    for before, after, _ in dependencies:
        needs[after].append(before)
    done: dict[Op, None] = {}
    queues = [list(reversed(ops)) for ops in ranks]
    while any(queues):
        done_before = len(done)
        for queue in queues:
            while queue and all(before in done for before in needs[queue[-1]]):
                done[queue.pop()] = None
        if len(done) == done_before:
            raise DeadlockError("the plan deadlocks")
    return list(done)


def _peak_live(ops: Sequence[Op], key: Callable[[Op], Hashable]) -> int:
    last = {key(op): op for op in ops}
    live, peak = set(), 0
    for op in ops:
        live.add(key(op))
        peak = max(peak, len(live))
        if last[key(op)] == op:
            live.remove(key(op))
    return peak


class _Model:
    """What all runs of a plan have in common, worked out once."""

    def __init__(self, plan: Plan, durations: Durations, relative_std: float) -> None:
        self.plan = plan
        standard = _data_flow(plan.ranks) if plan.standard_dependencies else ()
        self.dependencies = [*standard, *plan._stated]
        self.order = _execution_order(plan.ranks, self.dependencies)

        # For each op: (the op that it needs, the delay, the dependency's number).
        self.needs: dict[Op, list[tuple[Op, float, int]]] = {op: [] for op in plan.ops}
        for at, (before, after, reason) in enumerate(self.dependencies):
            delay = durations.transfer if reason in DATA_REASONS else 0.0
            if before.rank == after.rank:
                delay = 0.0
            if isinstance(delay, tuple):
                delay = delay[min(self.stage(before), self.stage(after))]
            self.needs[after].append((before, delay, at))

        has_weight_ops = any(op.kind is OpKind.WEIGHT for op in plan.ops)
        self.moments: dict[Op, tuple[float, float]] = {}
        for op in plan.ops:
            parts = [getattr(durations, op.kind.value)]
            if op.kind is OpKind.BACKWARD and not has_weight_ops:
                parts.append(durations.weight)
            times: list[Time] = [p[self.stage(op)] if isinstance(p, tuple) else p for p in parts]
            mean = variance = 0.0
            for time in [durations.overrides[op]] if op in durations.overrides else times:
                mean += time.mean if isinstance(time, Varying) else time
                variance += (
                    time.variance if isinstance(time, Varying) else (time * relative_std) ** 2
                )
            self.moments[op] = mean, variance

    def stage(self, op: Op) -> int:
        return op.chunk * self.plan.rank_count + op.rank

    def draw(self, log_normal: bool, minimum: float, seed: int, trial: int) -> dict[Op, float]:
        rng = random.Random(seed << 64 | trial)
        times = {}
        for op, (mean, variance) in self.moments.items():
            if variance == 0:
                times[op] = mean
            elif log_normal:
                spread = math.log1p(min(variance / mean / mean, 1e308))
                power = rng.gauss(math.log(mean) - spread / 2, math.sqrt(spread))
                times[op] = max(minimum, math.exp(power))
            else:
                times[op] = max(minimum, rng.gauss(mean, math.sqrt(variance)))
        return times

    def run(self, times: Mapping[Op, float]) -> tuple[dict[Op, float], dict[Op, float]]:
        """Every op's start and end."""
        starts: dict[Op, float] = {}
        ends: dict[Op, float] = {}
        free = [0.0] * self.plan.rank_count
        for op in self.order:
            start = free[op.rank]
            for before, delay, _ in self.needs[op]:
                start = max(start, ends[before] + delay)
            starts[op] = start
            ends[op] = free[op.rank] = start + times[op]
        return starts, ends

    def figures(
        self, times: Mapping[Op, float], starts: Mapping[Op, float], ends: Mapping[Op, float]
    ) -> list[float]:
        makespan = max(ends.values())
        by_kind = dict.fromkeys(OpKind, 0.0)
        by_rank: list[float] = []
        for ops in self.plan.ranks:
            compute = wait = free = 0.0
            for op in ops:
                by_kind[op.kind] += times[op]
                compute += times[op]
                wait += starts[op] - free
                free = ends[op]
            by_rank += compute, wait, makespan - free, compute / makespan if makespan else 0.0
        busy = sum(by_kind.values()) / self.plan.rank_count
        bubble = max(0.0, 1 - busy / makespan) if makespan else 0.0
        return [makespan, bubble, *by_kind.values(), *by_rank]

    def peaks(self) -> list[tuple[int, int]]:
        return [
            (
                _peak_live(ops, lambda op: op.microbatch),
                _peak_live(ops, lambda op: (op.microbatch, op.chunk)),
            )
            for ops in self.plan.ranks
        ]

    def timeline(self, times: Mapping[Op, float]) -> Timeline:
        starts, ends = self.run(times)
        waits, causes = [], []
        held_up_by: dict[Op, Op | None] = {}
        for ops in self.plan.ranks:
            for previous, op in zip([None, *ops], ops, strict=False):
                wait = starts[op] - (ends[previous] if previous else 0.0)
                needs = self.needs[op] if wait > 0 else []
                latest = [at for before, delay, at in needs if ends[before] + delay == starts[op]]
                waits.append(wait)
                causes.append(latest[0] if latest else -1)
                held_up_by[op] = self.dependencies[latest[0]].before if latest else previous

        places = {op: at for at, op in enumerate(self.plan.ops)}
        path = [max(places, key=ends.__getitem__)]
        while earlier := held_up_by[path[-1]]:
            path.append(earlier)
        columns = Columns(
            starts=np.array([starts[op] for op in places]),
            ends=np.array([ends[op] for op in places]),
            waits=np.array(waits),
            causes=np.array(causes),
            critical_path=np.array([places[op] for op in reversed(path)]),
            figures=np.array(self.figures(times, starts, ends)),
        )
        return Timeline(self.plan, columns, self.peaks())
