"""A workload while it is put together, by the builder, a file's reader or an importer."""

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from itertools import islice
from typing import Any

from fuseplan._core.chip import op_checks as checks
from fuseplan._core.chip.einsum import check_length, parse_with_lookups, parse_write
from fuseplan._core.chip.errors import WorkloadError
from fuseplan._core.chip.expressions import (
    Access,
    Call,
    Expression,
    Index,
    Operand,
    distinct_parts,
    ranks_in,
)
from fuseplan._core.chip.ops import Op, Output, Tensor, TensorKind, Write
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
        self._readers: dict[str, str] = {}
        """For each tensor that is read, the first op or cache that does so."""
        self._overwritten: dict[str, str] = {}
        """For the past of each cache that is written in place, that cache."""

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

    def parsed(self, einsum: str, ranks: Any = None, name: str | None = None, **labels: Any) -> Op:
        """An op for `add_op`. The lookups inside it are added now, as ops of their own."""
        with placed(f"op {brief(einsum if name is None else name)}", WorkloadError):
            *lookups, op = parse_with_lookups(einsum)
            ranks = {} if ranks is None else ranks
            given = checks.extents(ranks) if lookups else {}
        for lookup in lookups:
            own = {rank: given[rank] for rank in ranks_in(lookup.value) if rank in given}
            self.add_op(replace(lookup, ranks=own, **labels), None, None)
        return replace(op, name=op.name if name is None else name, ranks=ranks, **labels)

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
            self._check_intact(op.inputs)
            op = settled(op, self.tensors) if settled else op
            made = Tensor(
                op.output.tensor, checks.output_shape(op, shape), "activation", checks.bits(bits)
            )
        if op.table is not None and bits is None:
            made = replace(made, bits=self.tensors[op.table].bits)
        if op.kind != given.kind:
            self.unsettled[op.name] = given
        self.ops[op.name], self.tensors[made.name] = op, made
        self._readers |= {name: op.name for name in op.inputs if name not in self._readers}
        return made.name

    def add_write(self, write: Write) -> str:
        with placed(f"cache {brief(write.name)}", WorkloadError):
            self._check_new(write.name)
            write = checks.completed_write(write, self.tensors, self._joined)
            self._check_intact([write.past, *write.positions])
            if reader := self._readers.get(write.past):
                raise WorkloadError(f"{brief(reader)} reads its past, which it would overwrite")
            write = self._with_own_rows(write)
        self.tensors[write.name] = replace(self.tensors[write.past], name=write.name, write=write)
        self._overwritten[write.past] = write.name
        self._readers |= {name: write.name for name in write.positions if name not in self._readers}
        return write.name

    def _with_own_rows(self, write: Write) -> Write:
        """The rows must be all of a tensor that an op makes, in the cache's width.

        That op also reads any positions that are computed, so that they are there in time.
        """
        rows, bits = self.tensors[write.value.parts[0].tensor], self.tensors[write.past].bits
        maker = next((x for x in reversed(self.ops.values()) if x.output.tensor == rows.name), None)
        computed = {x for x in write.positions if self.tensors[x].kind == "activation"}
        is_whole = len(write.value.parts) == 1 and rows.size == math.prod(write.ranks.values())
        if maker and is_whole and rows.bits == bits and computed <= {*maker.inputs}:
            return write
        value: Expression = write.value
        if computed:
            parts = (x for place in write.places for x in distinct_parts(place))
            read: list[Expression] = [x for x in parts if isinstance(x, Operand)]
            value = Call("where", (reduce(lambda *x: Call("add", x), read), value, value))
        own = Access(f"{write.name}.rows", tuple(map(Index.of, write.ranks)))
        labels = {"layer": maker.layer, "nodes": maker.nodes} if maker else {}
        self.add_op(Op(own.tensor, "vector", write.ranks, own, value, **labels), None, bits)  # type: ignore[arg-type]
        return replace(write, value=Operand((own,)))

    def _check_intact(self, names: Iterable[str]) -> None:
        for name in filter(self._overwritten.__contains__, names):
            cache = brief(self._overwritten[name])
            raise WorkloadError(f"{brief(name)} is overwritten in place; it is now {cache}")

    def add_output(self, output: Output) -> None:
        output = self._checked_output(output)
        if output.name in self.outputs:
            raise WorkloadError(f"there are two outputs {brief(output.name)}")
        self.outputs[output.name] = output

    def set_bits(self, name: str, bits: int | None) -> None:
        self.tensors[name] = replace(self.tensors[name], bits=bits)

    def chosen_outputs(self) -> tuple[Output, ...]:
        if not self.outputs:
            caches = self._overwritten.values()
            read = {*self._readers, *(self.tensors[name].rows for name in caches)}
            made = (op.output.tensor for op in self.ops.values())
            self.output(*(name for name in made if name not in read), *caches)
        outputs = tuple((self.outputs | self._caches).values())
        self._check_intact(part.tensor for output in outputs for part in output.value.parts)
        return outputs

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
    def as_one_call(self, layer: str | None) -> Iterator[None]:
        """The ops that its block adds belong to `layer`. If it fails, nothing is added."""
        tables: list[dict[str, Any]] = [self.ops, self.tensors, self._joined, self._caches]
        tables += self.unsettled, self._readers, self._overwritten
        sizes = list(map(len, tables))
        try:
            yield
        except BaseException:
            for table, size in zip(tables, sizes, strict=True):
                while len(table) > size:
                    table.popitem()
            raise
        for name in list(islice(reversed(self.ops), len(self.ops) - sizes[0])):
            if self.ops[name].layer != layer:
                self.ops[name] = replace(self.ops[name], layer=layer)

    def _check_new(self, name: str) -> None:
        if checks.name(name) in self.tensors or name in self._joined:
            raise WorkloadError(f"there is a tensor {brief(name)} already")


def check_op_count(count: int) -> None:
    if count > MAX_OPS:
        raise WorkloadError(f"there are too many ops; the limit is {MAX_OPS:,}")


def given_write(einsum: str, past: str, ranks: Any) -> Write:
    with placed(f"cache {brief(einsum)}", WorkloadError):
        return replace(parse_write(einsum, past), ranks={} if ranks is None else ranks)
