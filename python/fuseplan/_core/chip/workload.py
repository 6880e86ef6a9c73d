"""`Workload`, its builder, and its file. They are together because each makes the others."""

import contextlib
import copy
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import Any

from fuseplan._core.checks import as_list, one_of, whole_between
from fuseplan._core.chip import op_checks as checks
from fuseplan._core.chip.einsum import check_length, parse_op, parse_operand
from fuseplan._core.chip.errors import WorkloadError
from fuseplan._core.chip.expressions import Access, Index, Operand
from fuseplan._core.chip.ops import Op, Output, Tensor, TensorKind
from fuseplan._core.errors import placed
from fuseplan._core.files import StrPath, read_json_as, write_json
from fuseplan._core.keys import check_version, json_object, strict_object
from fuseplan._core.values import FrozenDict, Immutable, brief

FORMAT, VERSION = "fuseplan-workload", 1
MAX_OPS = 100_000

_OP_OPTIONS = ("name", "ranks", "shape", "bits", "layer", "approximates")


class Workload(Immutable):
    """A DAG of ops on N-D tensors. `WorkloadBuilder`, `load` and `fc.from_onnx` make one.

    Each op comes after those whose tensors it reads. `dims` holds the sizes that an imported
    model's symbolic dimensions were given.
    """

    tensors: Mapping[str, Tensor]
    ops: tuple[Op, ...]
    outputs: tuple[Output, ...]
    dims: Mapping[str, int]
    constants: Mapping[str, Any]
    dropped_outputs: tuple[str, ...]

    def __init__(self) -> None:
        raise TypeError("make a Workload with WorkloadBuilder, Workload.load or from_onnx")

    @classmethod
    def load(cls, source: StrPath | Mapping[str, Any]) -> "Workload":
        """From a file, or from its dict."""
        if isinstance(source, Mapping):
            return _from_json(source)
        return read_json_as(source, _from_json, WorkloadError)

    def save(self, path: StrPath) -> None:
        write_json(path, self.to_json())

    def to_json(self) -> dict[str, Any]:
        return self._contents()

    def _contents(self) -> dict[str, Any]:
        """What tells this workload from others. Resume files hold a digest of it."""

        def given(**values: object) -> dict[str, Any]:
            return {key: value for key, value in values.items() if value is not None}

        def of_op(op: Op) -> dict[str, Any]:
            made = self.tensors[op.output.tensor]
            sizes = {"ranks": dict(op.ranks), "shape": list(made.shape), "bits": made.bits}
            labels = {"layer": op.layer, "approximates": op.approximates}
            return given(name=op.name, einsum=op.einsum, **sizes, **labels)

        sources = (tensor for tensor in self.tensors.values() if tensor.kind != "activation")
        return {
            "format": FORMAT,
            "version": VERSION,
            "dims": dict(self.dims),
            **given(constants=copy.deepcopy(dict(self.constants)) or None),
            **given(dropped_outputs=list(self.dropped_outputs) or None),
            "tensors": [
                given(name=t.name, kind=t.kind, shape=list(t.shape), bits=t.bits) for t in sources
            ],
            "ops": list(map(of_op, self.ops)),
            "outputs": [
                given(name=x.name, value=str(x.value), ranks=dict(x.ranks), shape=list(x.shape))
                for x in self.outputs
            ],
        }

    @cached_property
    def macs(self) -> int:
        """Every contraction's multiply-accumulates, reads of padding included."""
        return sum(op.points for op in self.ops if op.kind == "contraction")

    @cached_property
    def caches(self) -> frozenset[str]:
        """The parts of each output that is an input with rows appended."""
        joined = ([part.tensor for part in x.value.parts] for x in self.outputs)
        grown = (x for x in joined if len(x) > 1 and self.tensors[x[0]].kind == "input")
        return frozenset(name for parts in grown for name in parts)

    @cached_property
    def _op_ids(self) -> dict[str, int]:
        return {op.name: at for at, op in enumerate(self.ops)}

    @cached_property
    def _tensor_ids(self) -> dict[str, int]:
        return {name: at for at, name in enumerate(self.tensors)}

    @cached_property
    def _tensor_names(self) -> list[str]:
        return list(self.tensors)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).load, (self.to_json(),)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Workload):
            return NotImplemented
        return self is other or self.to_json() == other.to_json()

    def __hash__(self) -> int:
        return hash((len(self.ops), self.macs))

    def __str__(self) -> str:
        return "\n".join(op.einsum for op in self.ops)

    def __repr__(self) -> str:
        return f"<Workload: {len(self.ops):,} ops, {self.macs:,} MACs>"


class WorkloadBuilder:
    """Writes a workload op by op. Each method returns the name of the tensor that it adds.

    The call that is wrong raises `WorkloadError`, and changes nothing.
    """

    def __init__(self) -> None:
        self._tensors: dict[str, Tensor] = {}
        self._joined: dict[str, checks.Concatenation] = {}
        self._ops: dict[str, Op] = {}
        self._outputs: dict[str, Output] = {}
        self._caches: dict[str, Output] = {}

    def input(self, name: str, shape: Sequence[int], *, bits: int | None = None) -> str:
        """An axis may be 0 long, as an empty cache's is, if the input is only concatenated."""
        return self._source(name, shape, "input", bits)

    def weight(self, name: str, shape: Sequence[int], *, bits: int | None = None) -> str:
        return self._source(name, shape, "weight", bits)

    def op(
        self,
        einsum: str,
        ranks: Mapping[str, int] | None = None,
        *,
        name: str | None = None,
        shape: Sequence[int] | None = None,
        bits: int | None = None,
        layer: str | None = None,
        approximates: str | None = None,
    ) -> str:
        """Adds an op such as `Y[m,n] += X[m,k] * W[k,n]`, by default named after its output.

        A rank that is the whole index of an axis takes that axis's size. `ranks` gives the extents
        of the others, or overrules it. `shape` crops an output whose index is a sum.
        """
        with placed(f"op {brief(einsum if name is None else name)}", WorkloadError):
            op = parse_op(einsum)
        name = op.name if name is None else name
        ranks = {} if ranks is None else ranks
        op = replace(op, name=name, ranks=ranks, layer=layer, approximates=approximates)
        return self._add(op, shape, bits)

    def concat(self, name: str, parts: Sequence[str], axis: int) -> str:
        """Names the parts laid end to end. That moves nothing: each is read where it is.

        As an output that starts with an input, it is a cache, and only the new rows are stored.
        """
        with placed(f"concatenation {brief(name)}", WorkloadError):
            self._check_new(name)
            self._joined[name] = checks.concatenation(parts, axis, self._tensors, self._joined)
        return name

    def shape(self, name: str) -> tuple[int, ...]:
        return checks.shape_of(name, self._tensors, self._joined)

    def output(self, *names: str) -> None:
        """Makes tensors or concatenations outputs, even if ops read them."""
        self._outputs.update({name: self._whole(name) for name in map(checks.name, names)})

    def build(self) -> Workload:
        """Unless `output` was called, the outputs are the tensors that no op reads."""
        return self._built({})

    def __copy__(self) -> "WorkloadBuilder":
        other = WorkloadBuilder()
        vars(other).update({key: dict(table) for key, table in vars(self).items()})
        return other

    def __repr__(self) -> str:
        return f"<WorkloadBuilder: {len(self._ops):,} ops>"

    def _source(self, name: str, shape: object, kind: TensorKind, bits: object) -> str:
        with placed(f"{kind} {brief(name)}", WorkloadError):
            self._check_new(name)
            self._tensors[name] = Tensor(name, checks.shape(shape), kind, checks.bits(bits))
        return name

    def _add(self, op: Op, shape: Sequence[int] | None, bits: int | None) -> str:
        """Takes an op whose `ranks` need not be complete. Importers call this, to spare parsing."""
        with placed(f"op {brief(op.name)}", WorkloadError):
            self._check_new(op.output.tensor)
            if checks.name(op.name) in self._ops:
                raise WorkloadError("there is an op of this name already")
            _check_op_count(len(self._ops) + 1)
            op = checks.completed(op, self._tensors, self._joined)
            made = Tensor(
                op.output.tensor, checks.output_shape(op, shape), "activation", checks.bits(bits)
            )
        if op.table is not None and bits is None:
            made = replace(made, bits=self._tensors[op.table].bits)
        self._ops[op.name], self._tensors[made.name] = op, made
        return made.name

    def _add_output(self, output: Output) -> None:
        self._outputs[output.name] = self._checked_output(output)

    def _always_output(self, cache: str) -> None:
        """Unlike `output`, it leaves the tensors that no op reads as outputs too."""
        self._caches[cache] = self._whole(cache)

    def _whole(self, name: str) -> Output:
        ranks = {f"i{axis}": size for axis, size in enumerate(self.shape(name))}
        value = Operand((Access(name, tuple(map(Index.of, ranks))),))
        return self._checked_output(Output(name, ranks, value, self.shape(name)))

    def _checked_output(self, output: Output) -> Output:
        with placed(f"output {brief(output.name)}", WorkloadError):
            ranks = checks.extents(output.ranks, least=0)
            value = checks.resolved(output.value, ranks, self._tensors, self._joined)
            check_length(str(value))
            shape = checks.shape(output.shape)
            if math.prod(shape) != math.prod(ranks.values()):
                raise WorkloadError(f"its ranks cannot be laid out in the shape {list(shape)}")
            return Output(checks.name(output.name), ranks, value, shape)

    @contextlib.contextmanager
    def _as_one_call(self, layer: str) -> Iterator[None]:
        """The ops that its block adds belong to `layer`. If it fails, nothing is added."""
        tables: list[dict[str, Any]] = [self._ops, self._tensors, self._joined, self._caches]
        sizes = list(map(len, tables))
        try:
            yield
        except BaseException:
            for table, size in zip(tables, sizes, strict=True):
                while len(table) > size:
                    table.popitem()
            raise
        for name in list(islice(reversed(self._ops), len(self._ops) - sizes[0])):
            self._ops[name] = replace(self._ops[name], layer=layer)

    def _check_new(self, name: str) -> None:
        if checks.name(name) in self._tensors or name in self._joined:
            raise WorkloadError(f"there is a tensor {brief(name)} already")

    def _built(
        self,
        dims: Mapping[str, int],
        constants: Mapping[str, Any] | None = None,
        dropped_outputs: Iterable[str] = (),
    ) -> Workload:
        if not self._ops:
            raise WorkloadError("a workload needs at least one op")
        outputs, ops = self._outputs, tuple(self._ops.values())
        if not outputs:
            read = {part.tensor for op in ops for x in op.operands for part in x.parts}
            read.update(op.table for op in ops if op.table)
            unread = (op.output.tensor for op in ops if op.output.tensor not in read)
            outputs = {name: self._whole(name) for name in unread}
        results = tuple((outputs | self._caches).values())
        # Sources first, as a file has them, so that a workload and its copy number them alike.
        tensors = sorted(self._tensors.items(), key=lambda item: item[1].kind == "activation")
        workload = Workload.__new__(Workload)
        vars(workload).update(
            tensors=FrozenDict(tensors),
            ops=ops,
            outputs=results,
            dims=FrozenDict(dims),
            constants=FrozenDict(copy.deepcopy(dict(constants or {}))),
            dropped_outputs=tuple(dropped_outputs),
        )
        return workload


def checked_workload(workload: Workload) -> Workload:
    if not isinstance(workload, Workload):
        raise TypeError(
            f"expected a Workload, not {type(workload).__name__}; from_onnx(...).workload is one, "
            "and Workload.load reads a file or a dict"
        )
    return workload


def _check_op_count(count: int) -> None:
    if count > MAX_OPS:
        raise WorkloadError(f"there are too many ops; the limit is {MAX_OPS:,}")


def _from_json(data: Any) -> Workload:
    check_version(data, FORMAT, VERSION, "workload", WorkloadError)
    optional = ("format", "version", "dims", "constants", "dropped_outputs", "outputs")
    data = strict_object(data, ("tensors", "ops"), optional, "workload", WorkloadError)
    _check_op_count(len(as_list(data["ops"], "ops", WorkloadError)))
    builder = WorkloadBuilder()

    def entries(key: str, required: Sequence[str], optional: Sequence[str]) -> Iterable[Any]:
        for at, entry in enumerate(as_list(data.get(key, ()), key, WorkloadError)):
            yield strict_object(entry, required, optional, f"entry {key}[{at}]", WorkloadError)

    for tensor in entries("tensors", ("name", "shape"), ("kind", "bits")):
        place = f"the kind of {brief(tensor['name'])}"
        kind = one_of(tensor.get("kind", "input"), ("input", "weight"), place, WorkloadError)
        getattr(builder, kind)(tensor["name"], tensor["shape"], bits=tensor.get("bits"))
    for op in entries("ops", ("einsum",), _OP_OPTIONS):
        builder.op(**op)
    for output in entries("outputs", ("name",), ("value", "ranks", "shape")):
        if "value" not in output:
            builder.output(checks.name(output["name"]))
            continue
        with placed(f"output {brief(output['name'])}", WorkloadError):
            value, ranks = (
                parse_operand(output["value"]),
                checks.extents(output.get("ranks", {}), 0),
            )
        shape = output.get("shape", list(ranks.values()))
        builder._add_output(Output(output["name"], ranks, value, shape))
    dims, constants = (
        json_object(data.get(key, {}), (), f"entry {key}", WorkloadError)
        for key in ("dims", "constants")
    )
    dropped = as_list(data.get("dropped_outputs", ()), "dropped_outputs", WorkloadError)
    with placed("dims", WorkloadError):
        sizes = {
            checks.name(k): whole_between(n, k, WorkloadError, 0, 2**63) for k, n in dims.items()
        }
    return builder._built(sizes, constants, map(checks.name, dropped))
