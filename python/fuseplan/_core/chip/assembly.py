"""A workload while it is put together, by the builder, a file's reader or an importer."""

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from fuseplan._core.chip import op_checks as checks
from fuseplan._core.chip.einsum import check_length, parse_op
from fuseplan._core.chip.errors import WorkloadError
from fuseplan._core.chip.expressions import Access, Index, Operand
from fuseplan._core.chip.ops import Op, Output, Tensor, TensorKind
from fuseplan._core.chip.outputs import Copy, written
from fuseplan._core.errors import placed
from fuseplan._core.values import brief

MAX_OPS = 100_000


class Assembly:
    """Checks each part as it is added. A call that raises `WorkloadError` changes nothing."""

    def __init__(self) -> None:
        self.tensors: dict[str, Tensor] = {}
        self._joined: dict[str, checks.Concatenation] = {}
        self.ops: dict[str, Op] = {}
        self.outputs: dict[str, Output] = {}
        self._caches: dict[str, Output] = {}
        self.unsettled: dict[str, Op] = {}
        """The ops whose kind was changed, as they were given."""

    def __copy__(self) -> "Assembly":
        other = Assembly()
        vars(other).update({key: dict(table) for key, table in vars(self).items()})
        return other

    def add_concatenation(self, name: str, parts: Sequence[str], axis: int) -> str:
        with placed(f"concatenation {brief(name)}", WorkloadError):
            self._check_new(name)
            self._joined[name] = checks.concatenation(parts, axis, self.tensors, self._joined)
        return name

    def shape(self, name: str) -> tuple[int, ...]:
        return checks.shape_of(name, self.tensors, self._joined)

    def output(self, *names: str) -> None:
        self.outputs.update({name: self.whole(name) for name in map(checks.name, names)})

    def add_source(self, name: str, shape: object, kind: TensorKind, bits: object) -> str:
        with placed(f"{kind} {brief(name)}", WorkloadError):
            self._check_new(name)
            self.tensors[name] = Tensor(name, checks.shape(shape), kind, checks.bits(bits))
        return name

    def add_op(
        self,
        op: Op,
        shape: Sequence[int] | None,
        bits: int | None,
        settled: Callable[[Op, Mapping[str, Tensor]], Op] | None = None,
    ) -> str:
        """Takes an op whose `ranks` need not be complete. Importers call this, to spare parsing.

        `settled` may change the op's kind, once its ranks are known.
        """
        with placed(f"op {brief(op.name)}", WorkloadError):
            self._check_new(op.output.tensor)
            if checks.name(op.name) in self.ops:
                raise WorkloadError("there is an op of this name already")
            check_op_count(len(self.ops) + 1)
            op = given = checks.completed(op, self.tensors, self._joined)
            op = settled(op, self.tensors) if settled else op
            made = Tensor(
                op.output.tensor, checks.output_shape(op, shape), "activation", checks.bits(bits)
            )
        if op.table is not None and bits is None:
            made = replace(made, bits=self.tensors[op.table].bits)
        if op.kind != given.kind:
            self.unsettled[op.name] = given
        self.ops[op.name], self.tensors[made.name] = op, made
        return made.name

    def add_output(self, output: Output) -> None:
        output = self._checked_output(output)
        if output.name in self.outputs:
            raise WorkloadError(f"there are two outputs {brief(output.name)}")
        self.outputs[output.name] = output

    def set_bits(self, name: str, bits: int | None) -> None:
        self.tensors[name] = replace(self.tensors[name], bits=bits)

    def chosen_outputs(self) -> tuple[Output, ...]:
        ops = self.ops.values()
        if not self.outputs:
            read = {name for op in ops for name in op.inputs}
            self.output(*(op.output.tensor for op in ops if op.output.tensor not in read))
        return tuple((self.outputs | self._caches).values())

    def write_outputs(self) -> list[Copy]:
        """Settles what the outputs are, and adds the copies that they need."""
        outputs, copies = written(self.chosen_outputs(), self.tensors, list(self.ops.values()))
        self.outputs, self._caches = {output.name: output for output in outputs}, {}
        added = [x for x in copies if x.op.name not in self.ops]
        for op, shape, bits, _ in copies:
            if op.name in self.ops:
                self.ops[op.name] = op
                self.tensors[op.output.tensor] = Tensor(op.output.tensor, shape, "activation", bits)
            else:
                # They come last, so that the mapper first fuses the other readers of their sources.
                self._joined.pop(op.name, None)
                self.add_op(op, shape, bits)
        return added

    def always_output(self, cache: str) -> None:
        """Unlike `output`, it leaves the tensors that no op reads as outputs too."""
        self._caches[cache] = self.whole(cache)

    def whole(self, name: str) -> Output:
        ranks = {f"i{axis}": size for axis, size in enumerate(self.shape(name))}
        value = Operand((Access(name, tuple(map(Index.of, ranks))),))
        return self._checked_output(Output(name, ranks, value, self.shape(name)))

    def _checked_output(self, output: Output) -> Output:
        with placed(f"output {brief(output.name)}", WorkloadError):
            ranks = checks.extents(output.ranks, least=0)
            value = checks.resolved(output.value, ranks, self.tensors, self._joined)
            check_length(str(value))
            shape = checks.shape(output.shape)
            if math.prod(shape) != math.prod(ranks.values()):
                sizes = list(ranks.values())
                raise WorkloadError(f"its ranks, {sizes}, do not fill the shape {list(shape)}")
            return Output(checks.name(output.name), ranks, value, shape)

    @contextlib.contextmanager
    def as_one_call(self, layer: str) -> Iterator[None]:
        """The ops that its block adds belong to `layer`. If it fails, nothing is added."""
        tables: list[dict[str, Any]] = [self.ops, self.tensors, self._joined, self._caches]
        tables.append(self.unsettled)
        sizes = list(map(len, tables))
        try:
            yield
        except BaseException:
            for table, size in zip(tables, sizes, strict=True):
                while len(table) > size:
                    table.popitem()
            raise
        for name in list(islice(reversed(self.ops), len(self.ops) - sizes[0])):
            self.ops[name] = replace(self.ops[name], layer=layer)

    def _check_new(self, name: str) -> None:
        if checks.name(name) in self.tensors or name in self._joined:
            raise WorkloadError(f"there is a tensor {brief(name)} already")


def check_op_count(count: int) -> None:
    if count > MAX_OPS:
        raise WorkloadError(f"there are too many ops; the limit is {MAX_OPS:,}")


def labelled_op(einsum: str, ranks: Any, name: str | None, **labels: Any) -> Op:
    with placed(f"op {brief(einsum if name is None else name)}", WorkloadError):
        op = parse_op(einsum)
    name = op.name if name is None else name
    return replace(op, name=name, ranks={} if ranks is None else ranks, **labels)
