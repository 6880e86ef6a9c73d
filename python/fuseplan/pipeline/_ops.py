"""What every part of a pipeline speaks of: ops, their dependencies, and faults in them."""

import enum
import re
from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

from fuseplan._core import checks
from fuseplan._core.checks import shown
from fuseplan._core.errors import FuseplanError

_NAME = re.compile(r"([FBW])(\d{1,20})(?:C(\d{1,20}))?(?:@(\d{1,20}))?")

# No sum over a plan's ops, nor its square, can then overflow.
MAX_TIME = 1e100
MAX_COUNT = 2**32 - 1
# The reasons of the dependencies that carry tensors, and so take transfer time between ranks.
DATA_REASONS = ("activation", "gradient")
UNEXPLAINED = "stated"


class PipelineError(FuseplanError):
    """A plan, its durations, a timeline or an option is wrong."""


class DeadlockError(PipelineError):
    """Ops wait for each other. `cycle` names them: each waits for the next, the last for the first.

    `Op.parse` reads the names.
    """

    def __init__(self, message: str, cycle: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.cycle = tuple(cycle)


whole = partial(checks.whole_between, error=PipelineError, most=MAX_COUNT)
one_of = partial(checks.one_of, error=PipelineError)
not_negative = partial(checks.real_between, error=PipelineError, most=MAX_TIME)


def check_type(value: object, expected: type, place: str) -> None:
    if not isinstance(value, expected):
        raise TypeError(
            f"{place} must be a fuseplan.pipeline.{expected.__name__}, not {type(value).__name__}"
        )


class OpKind(str, enum.Enum):
    """In a plan with no `WEIGHT` ops, a backward op computes the weight gradient too."""

    FORWARD = "forward"
    BACKWARD = "backward"
    WEIGHT = "weight"


KINDS = tuple(OpKind)

_LETTERS = dict(zip(KINDS, "FBW", strict=True))
_BY_LETTER = {letter: kind for kind, letter in _LETTERS.items()}


class Op(NamedTuple):
    """One pass of one microbatch through one chunk of one rank.

    Its name, `str(op)`, is accepted wherever an op is: `F3@2` is the forward op of microbatch 3
    on rank 2, and `B3c1@2` its backward op in chunk 1.
    """

    kind: OpKind
    rank: int
    microbatch: int
    chunk: int = 0

    @staticmethod
    def parse(name: str) -> "Op":
        return as_op(name, "the op")

    def __str__(self) -> str:
        chunk = f"c{self.chunk}" if self.chunk else ""
        return f"{_LETTERS[self.kind]}{self.microbatch}{chunk}@{self.rank}"

    def __repr__(self) -> str:
        return f"<Op {self}>" if self.kind in KINDS else f"Op{tuple(self)}"


class Dependency(NamedTuple):
    """`after` may not start until `before` has ended."""

    before: Op
    after: Op
    reason: str = UNEXPLAINED


def as_op(value: object, place: str, rank: int | None = None) -> Op:
    """An op, or its name. In the list of a given `rank`, a name may leave the rank out."""
    if isinstance(value, Op):
        kind = OpKind(one_of(value.kind, KINDS, f"{place}.kind"))
        numbers = list(value[1:])
    elif isinstance(value, str) and (name := _NAME.fullmatch(value.strip().upper())):
        named_rank = int(name[4]) if name[4] else rank
        if named_rank is None:
            raise PipelineError(f"{place} is {shown(value)}; it needs a rank, as in 'F3@2'")
        kind, numbers = _BY_LETTER[name[1]], [named_rank, int(name[2]), int(name[3] or 0)]
    else:
        raise PipelineError(
            f"{place} is {shown(value)}; it must name an op: F, B or W, the microbatch, then c and "
            "the chunk if there are chunks, then @ and the rank, as in 'F3@2' or 'B3c1@2'"
        )
    fields = zip(Op._fields[1:], numbers, strict=True)
    op = Op(kind, *(whole(number, f"the {key} of {place}", least=0) for key, number in fields))
    if rank is not None and op.rank != rank:
        raise PipelineError(f"{place} is {op}, which belongs to rank {op.rank}, not rank {rank}")
    return op
