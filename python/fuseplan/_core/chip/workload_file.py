"""Reads a workload's file."""

import contextlib
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fuseplan._core.checks import as_list, one_of, whole_between
from fuseplan._core.chip import edits
from fuseplan._core.chip import op_checks as checks
from fuseplan._core.chip.assembly import Assembly, check_op_count, given_write
from fuseplan._core.chip.einsum import parse_operand
from fuseplan._core.chip.errors import WorkloadError
from fuseplan._core.chip.ops import Op, Output, Write
from fuseplan._core.chip.products import contracted, contracted_if_matrices, multiplies_matrices
from fuseplan._core.errors import FuseplanWarning, placed
from fuseplan._core.keys import check_version, json_object, strict_object
from fuseplan._core.values import brief

FORMAT, VERSION = "fuseplan-workload", 1

_IMPORT_OPTIONS = ("dims", "constants", "dropped_outputs")
_OPTIONAL = ("format", "version", *_IMPORT_OPTIONS, "writes", "outputs", edits.KEY)
_OP_OPTIONS = ("name", "kind", "ranks", "shape", "bits", "layer", "approximates", "nodes")


class WorkloadFile:
    """What a file holds. `contracted` has the contractions that were saved as vector ops."""

    def __init__(self, data: Any, in_mapping: bool) -> None:
        check_version(data, FORMAT, VERSION, "workload", WorkloadError)
        self._data = strict_object(data, ("tensors", "ops"), _OPTIONAL, "workload", WorkloadError)
        check_op_count(len(as_list(data["ops"], "ops", WorkloadError)))
        self.assembly = Assembly()
        self.contracted: set[str] = set()
        # The ops and outputs whose entries fix their ranks or shapes, as `save` does.
        self._saved: list[Op | Output] = []
        self._read_tensors()
        self._read_ops()
        self._read_outputs()
        self.dims = {
            checks.name(name): whole_between(size, f"dims: {name}", WorkloadError, 0, 2**63)
            for name, size in self._object("dims").items()
        }
        constants = self._object("constants")
        self.constants = {checks.name(name): _numbers(name, x) for name, x in constants.items()}
        dropped = as_list(self._data.get("dropped_outputs", ()), "dropped_outputs", WorkloadError)
        self.dropped = list(map(checks.name, dropped))
        self._check_edits(in_mapping)

    def _entries(self, key: str, required: Sequence[str], optional: Sequence[str]) -> Iterator[Any]:
        for at, entry in enumerate(as_list(self._data.get(key, ()), key, WorkloadError)):
            yield strict_object(entry, required, optional, f"entry {key}[{at}]", WorkloadError)

    def _read_tensors(self) -> None:
        for entry in self._entries("tensors", ("name", "shape"), ("kind", "bits")):
            place = f"the kind of {brief(entry['name'])}"
            kind: Any = one_of(
                entry.get("kind", "input"), ("input", "weight"), place, WorkloadError
            )
            self.assembly.add_source(entry["name"], entry["shape"], kind, entry.get("bits"))

    def _read_ops(self) -> None:
        assembly = self.assembly
        entries = self._entries("writes", ("einsum", "past"), ("ranks",))
        writes = [given_write(x["einsum"], x["past"], x.get("ranks")) for x in entries]
        unwritten = {write.name: write for write in writes}
        if len(unwritten) < len(writes):
            raise WorkloadError("two of the writes make a cache of the same name")
        for entry in self._entries("ops", ("einsum",), _OP_OPTIONS):
            labels = {key: entry.get(key) for key in ("name", "layer", "approximates")}
            nodes = tuple(as_list(entry.get("nodes", ()), "an op's nodes", WorkloadError))
            given = assembly.parsed(entry["einsum"], entry.get("ranks"), **labels, nodes=nodes)
            self._write(given.inputs if unwritten else (), unwritten)
            if "kind" in entry:
                one_of(
                    entry["kind"], (given.kind,), f"the kind of {brief(given.name)}", WorkloadError
                )
            # Files without that key never give a kind, and may have been imported.
            is_older = edits.KEY not in self._data and entry.keys() >= {"name", "ranks", "shape"}
            settled = (
                None if "kind" in entry else contracted_if_matrices if is_older else contracted
            )
            assembly.add_op(given, entry.get("shape"), entry.get("bits"), settled)
            op = assembly.ops[given.name]
            if "shape" in entry or ("name" in entry and len(given.ranks) == len(op.ranks)):
                self._saved.append(op)
            if is_older and op.kind != given.kind:
                self.contracted.add(op.name)
            if is_older and multiplies_matrices(op, assembly.tensors):
                message = f"op {brief(op.name)} prices a matrix product as vector work"
                warnings.warn(f"{message}; write it as two ops", FuseplanWarning, stacklevel=2)
        self._write([*unwritten], unwritten)

    def _write(self, names: Sequence[str], unwritten: dict[str, Write]) -> None:
        """A cache is added just before its first reader, when its rows have been made."""
        for name in filter(unwritten.__contains__, names):
            self.assembly.add_write(unwritten.pop(name))

    def _read_outputs(self) -> None:
        for entry in self._entries("outputs", ("name",), ("value", "ranks", "shape")):
            name = checks.name(entry["name"])
            with placed(f"output {brief(name)}", WorkloadError):
                ranks = _in_order(checks.extents(entry.get("ranks", {}), 0))
                if "value" in entry:
                    output = Output(name, ranks, parse_operand(entry["value"]), (*ranks.values(),))
                else:
                    output = self.assembly.whole(name)
                if "ranks" in entry and (*ranks.values(),) != output.shape:
                    raise WorkloadError(
                        f"its ranks are {list(ranks.values())}, and its tensor {list(output.shape)}"
                    )
            self.assembly.add_output(replace(output, shape=entry.get("shape", output.shape)))
            if "shape" in entry:
                self._saved.append(self.assembly.outputs[name])

    def _object(self, key: str) -> Mapping[str, Any]:
        return json_object(self._data.get(key, {}), (), f"entry {key}", WorkloadError)

    def _check_edits(self, in_mapping: bool) -> None:
        data, tensors = self._data, self.assembly.tensors
        if edits.KEY in data:
            edits.check_unedited(self._saved, tensors, data)
        elif in_mapping:
            # A mapping is the mapper's work, so what looks odd in one is more likely meant.
            edits.check_plausible(self._saved, tensors, ())
        else:
            sources = {name for name, tensor in tensors.items() if tensor.kind != "activation"}
            edits.check_plausible(self._saved, tensors, sources)
            edits.check_plausible_dims(self.dims, tensors)


def _in_order(ranks: Mapping[str, int]) -> Mapping[str, int]:
    """The order lays an output out, and tools reorder keys. So saved ranks go by their numbers."""
    numbered = [f"i{at}" for at in range(len(ranks))]
    return {rank: ranks[rank] for rank in numbered} if ranks.keys() == {*numbered} else ranks


def _numbers(name: str, value: object) -> Any:
    with contextlib.suppress(ValueError):
        if (array := np.asarray(value)).dtype.kind in "biuf" and np.isfinite(array).all():
            return array.tolist()
    raise WorkloadError(f"the constant {brief(name)} must be a number, or an array of them")
