"""What is too large to import."""

from collections.abc import Sequence

from fuseplan._core.contest import OpType, Tensor
from fuseplan._core.contest.graph_builder import GraphBuilder
from fuseplan._core.contest.movement import Shape, least_room
from fuseplan._core.errors import ProblemError

MAX_OPS = 1_000_000
MAX_PIECES = 1 << 16
MAX_TENSORS = 1 << 22


def check_ops(count: int) -> None:
    if count > MAX_OPS:
        raise ProblemError(f"it takes the graph past {MAX_OPS:,} ops, the limit")


def check_pieces(count: int) -> None:
    if count > MAX_PIECES:
        raise ProblemError(f"it would unroll into {count:,} ops; the limit is {MAX_PIECES:,}")


class LimitedBuilder(GraphBuilder):
    """Refuses an op that is past a limit, or does not fit the scratchpad, before it is made."""

    def _op(
        self,
        kind: OpType,
        inputs: Sequence[Tensor],
        shape: Shape,
        count: int,
        cost: float,
        name: str | None,
    ) -> list[Tensor]:
        read = {x.id: (x.height, x.width) for x in inputs}
        room = 3 if kind is OpType.MATMUL else least_room(read.values(), shape, count)
        if room > (capacity := self._spec.fast_memory_capacity):
            raise ProblemError(
                f"even its smallest tile needs room for {room:,} elements, and the scratchpad "
                f"holds {capacity:,}; use a larger one, or smaller dimensions"
            )
        check_ops(self.op_count + 1)
        if len(self._tensors) + count > MAX_TENSORS:
            raise ProblemError(f"it takes the graph past {MAX_TENSORS:,} tensors, the limit")
        return super()._op(kind, inputs, shape, count, cost, name)
