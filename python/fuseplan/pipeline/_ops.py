"""Ops, their names, and the dependencies between them."""

import enum
import re
from typing import NamedTuple

from fuseplan._core.checks import shown
from fuseplan.pipeline._checks import one_of, whole
from fuseplan.pipeline._errors import PipelineError

_NAME = re.compile(r"([FBW])(\d{1,20})(?:C(\d{1,20}))?(?:@(\d{1,20}))?")


class OpKind(str, enum.Enum):
    """In a plan with no `WEIGHT` ops, a backward op computes the weight gradient too."""

    FORWARD = "forward"
    BACKWARD = "backward"
    WEIGHT = "weight"


KINDS = tuple(OpKind)
# The reasons of the dependencies that carry tensors, and so take transfer time between ranks.
DATA_REASONS = ("activation", "gradient")
UNEXPLAINED = "stated"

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
