"""`Plan`: what each rank runs in what order, held in Rust, and its file form."""

import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fuseplan._core.checks import as_list, shown
from fuseplan._core.files import StrPath, read_json, write_json
from fuseplan._core.keys import lenient_object, require_version
from fuseplan._core.values import Immutable
from fuseplan._native import MAX_PLAN_OPS, NativePlan
from fuseplan.pipeline._ops import (
    DATA_REASONS,
    KINDS,
    UNEXPLAINED,
    Dependency,
    Op,
    PipelineError,
    as_op,
    one_of,
    whole,
)

SCHEDULES = ("gpipe", "1f1b", "interleaved", "zb-h1")
_FILE_VERSION = 1
_OPTIONAL_KEYS = ("version", "dependencies", "standard_dependencies")


class Plan(Immutable):
    """For each rank, its ops in the order in which it runs them.

    The model's own data flow is implied, and `dependencies`, each `(before, after)` or
    `(before, after, reason)`, add to it. With `standard_dependencies=False` they are the only
    ones. A missing or repeated op raises `PipelineError`, and a plan that cannot finish
    `DeadlockError`.
    """

    rank_count: int
    microbatches: int
    chunks: int
    op_count: int
    standard_dependencies: bool
    _stated: tuple[Dependency, ...]
    _native: NativePlan

    def __init__(
        self,
        ranks: Sequence[Sequence[Op | str]],
        dependencies: Sequence[tuple[Op | str, Op | str] | tuple[Op | str, Op | str, str]] = (),
        *,
        standard_dependencies: bool = True,
    ) -> None:
        if not isinstance(standard_dependencies, bool | np.bool_):
            found = shown(standard_dependencies)
            raise PipelineError(f"standard_dependencies is {found}; it must be true or false")
        ops = [_plain(op) for op in _listed_ops(ranks)]
        stated = tuple(
            _dependency(item, f"dependencies[{at}]")
            for at, item in enumerate(as_list(dependencies, "dependencies", PipelineError))
        )
        plain = [(_plain(before), _plain(after), reason) for before, after, reason in stated]
        standard = bool(standard_dependencies)
        self._adopt(NativePlan(ops, plain, standard), stated, standard)

    def _adopt(self, native: NativePlan, stated: tuple[Dependency, ...], standard: bool) -> None:
        names = ("rank_count", "microbatches", "chunks", "op_count")
        self.__dict__.update(zip(names, native.counts(), strict=True))
        self.__dict__.update(_native=native, _stated=stated, standard_dependencies=standard)

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Plan":
        """Reads the dict form of a plan file."""
        require_version(data, _FILE_VERSION, "plan", PipelineError)
        data = lenient_object(data, ["ranks"], _OPTIONAL_KEYS, "plan", PipelineError)
        return cls(**{key: data[key] for key in data if key != "version"})

    @classmethod
    def from_json_file(cls, path: StrPath) -> "Plan":
        data = read_json(path, PipelineError)
        try:
            return cls.from_json(data)
        except PipelineError as error:  # A DeadlockError must stay one.
            error.args = (f"{os.fspath(path)}: {error}",)
            raise

    def to_json(self) -> dict[str, Any]:
        """The dict form of the plan file, which leaves the standard dependencies implied."""
        return {
            "version": _FILE_VERSION,
            "ranks": [[str(op).partition("@")[0] for op in ops] for ops in self.ranks],
            "dependencies": [
                {"before": str(before), "after": str(after), "reason": reason}
                for before, after, reason in self._stated
            ],
            "standard_dependencies": self.standard_dependencies,
        }

    def to_json_file(self, path: StrPath) -> None:
        write_json(path, self.to_json())

    @cached_property
    def ops(self) -> tuple[Op, ...]:
        """Rank 0's ops in order, then rank 1's, and so on."""
        return tuple(Op(KINDS[row[0]], *row[1:4]) for row in self._table.tolist())

    @cached_property
    def ranks(self) -> tuple[tuple[Op, ...], ...]:
        each = self.op_count // self.rank_count
        return tuple(self.ops[at : at + each] for at in range(0, self.op_count, each))

    @cached_property
    def dependencies(self) -> tuple[Dependency, ...]:
        """The standard ones, then the stated ones."""
        ops = self.ops
        return tuple(Dependency(ops[a], ops[b], why) for a, b, why in self._native.dependencies())

    @cached_property
    def _table(self) -> NDArray[np.uint32]:
        """A row for each op: its place in `KINDS`, rank, microbatch, chunk and stage."""
        return self._native.ops()

    @cached_property
    def _peaks(self) -> list[tuple[int, int]]:
        return self._native.peaks()

    @cached_property
    def _places(self) -> dict[Op, int]:
        return {op: at for at, op in enumerate(self.ops)}

    def _place(self, op: Op, what: str) -> int:
        if op not in self._places:
            raise PipelineError(f"{what}: {op} is not in the plan")
        return self._places[op]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).from_json, (self.to_json(),)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Plan):
            return NotImplemented
        return (
            self.standard_dependencies == other.standard_dependencies
            and self._stated == other._stated
            and np.array_equal(self._table, other._table)
        )

    def __hash__(self) -> int:
        return hash((self._table.tobytes(), self._stated))

    def __repr__(self) -> str:
        return (
            f"<Plan: {self.rank_count:,} ranks, {self.microbatches:,} microbatches, "
            f"{self.chunks:,} chunks, {self.op_count:,} ops>"
        )


def generate(
    schedule: str,
    ranks: int,
    microbatches: int,
    *,
    chunks: int | None = None,
    round_size: int | None = None,
) -> Plan:
    """The plan of a published schedule: `gpipe`, `1f1b`, `interleaved` or `zb-h1`.

    Only `interleaved` gives a rank more than one chunk; it gives two unless told otherwise. Its
    microbatches pass through a chunk in rounds of `round_size`, by default one for each rank.
    """
    plan = Plan.__new__(Plan)
    shape = checked_shape(schedule, ranks, microbatches, chunks, round_size)
    plan._adopt(NativePlan.generate(*shape), (), True)
    return plan


def checked_shape(
    schedule: str, ranks: int, microbatches: int, chunks: int | None, round_size: int | None
) -> tuple[str, int, int, int, int]:
    schedule = one_of(schedule, SCHEDULES, "schedule")
    is_interleaved = schedule == "interleaved"
    chunks = (2 if is_interleaved else 1) if chunks is None else whole(chunks, "chunks")
    if chunks > 1 and not is_interleaved:
        raise PipelineError(f"chunks is {chunks}, but {schedule} has one a rank; use interleaved")
    ranks = whole(ranks, "the number of ranks (stages)")
    microbatches = whole(microbatches, "microbatches")
    if round_size is None:
        return schedule, ranks, microbatches, chunks, ranks
    if not is_interleaved:
        raise PipelineError(f"{schedule} has no rounds, so no round size; use interleaved")
    # With fewer microbatches in a round than ranks, the first rank would wait for the last.
    least, most = sorted((ranks, microbatches))
    round_size = whole(round_size, "the round size", least=least, most=most)
    return schedule, ranks, microbatches, chunks, round_size


def _listed_ops(ranks: object) -> list[Op]:
    ops: list[Op] = []
    for rank, listed in enumerate(as_list(ranks, "ranks", PipelineError)):
        items = as_list(listed, f"ranks[{rank}]", PipelineError)
        if not items:
            raise PipelineError(f"ranks[{rank}] is empty; every rank needs ops")
        if len(ops) + len(items) > MAX_PLAN_OPS:
            raise PipelineError(f"the plan has too many ops; the limit is {MAX_PLAN_OPS:,}")
        ops += (as_op(item, f"ranks[{rank}][{at}]", rank) for at, item in enumerate(items))
    if not ops:
        raise PipelineError("ranks is empty; a plan needs at least one")
    return ops


def _dependency(item: object, place: str) -> Dependency:
    if isinstance(item, Mapping):
        item = lenient_object(
            item, ["before", "after"], ["reason"], f"entry {place}", PipelineError
        )
        item = [item.get(key) for key in Dependency._fields]
    if not isinstance(item, list | tuple) or len(item) not in (2, 3):
        raise PipelineError(f"{place} is {shown(item)}; it needs a before and an after")
    before, after, reason = (*item, None)[:3]
    reason = UNEXPLAINED if reason is None else reason
    if not isinstance(reason, str):
        raise PipelineError(f"{place}.reason is {shown(reason)}; it must be text")
    # Half a surrogate pair is legal in JSON, but not in Rust.
    reason = reason.encode("utf-8", "backslashreplace").decode()
    if reason.strip().lower() in DATA_REASONS:
        reason = reason.strip().lower()
    return Dependency(as_op(before, f"{place}.before"), as_op(after, f"{place}.after"), reason)


def _plain(op: Op) -> tuple[int, int, int, int]:
    return KINDS.index(op.kind), op.rank, op.microbatch, op.chunk
