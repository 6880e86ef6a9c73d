"""Which ops make and read which tensors."""

from collections.abc import Callable, Iterable

from fuseplan._core.chip.ops import Op
from fuseplan._core.chip.workload import Workload


def sources(op: Op) -> list[str]:
    """The tensors that it reads, a lookup's table last."""
    read = [part.tensor for operand in op.operands for part in operand.parts]
    return read if op.table is None else [*read, op.table]


def op_named(workload: Workload, name: str) -> Op:
    return workload.ops[workload._op_ids[name]]


def touched(ops: Iterable[Op]) -> list[str]:
    """Each tensor once, in the order in which they are first touched."""
    return list(dict.fromkeys(name for op in ops for name in (*sources(op), op.output.tensor)))


class OpGraph:
    """A workload's ops by their numbers, each of which is above those of the ops that it reads."""

    def __init__(self, workload: Workload) -> None:
        self.makers = {op.output.tensor: at for at, op in enumerate(workload.ops)}
        self.readers: dict[str, list[int]] = {name: [] for name in workload.tensors}
        self._before: list[list[int]] = []
        for at, op in enumerate(workload.ops):
            read = sources(op)
            self._before.append([self.makers[name] for name in read if name in self.makers])
            for name in read:
                self.readers[name].append(at)
        self.after = [self.readers[op.output.tensor] for op in workload.ops]
        self._ops = workload.ops

    def below(self, ops: Iterable[int]) -> set[int]:
        """`ops`, and all that depend on them."""
        return _reached(ops, self.after.__getitem__)

    def above(self, ops: Iterable[int]) -> set[int]:
        """`ops`, and all that they depend on."""
        return _reached(ops, self._before.__getitem__)

    def linked(self, op: int) -> set[int]:
        """All that a chain of shared tensors leads to."""
        unseen = set(self.readers)

        def neighbours(at: int) -> list[int]:
            names = unseen.intersection(touched([self._ops[at]]))
            unseen.difference_update(names)
            return [*self._before[at], *(x for name in names for x in self.readers[name])]

        return _reached([op], neighbours)


def _reached(starts: Iterable[int], neighbours: Callable[[int], Iterable[int]]) -> set[int]:
    pending = list(starts)
    seen = set(pending)
    while pending:
        for other in neighbours(pending.pop()):
            if other not in seen:
                seen.add(other)
                pending.append(other)
    return seen
