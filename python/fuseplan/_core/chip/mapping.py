"""`Mapping`: a workload's kernels on a chip, and its file."""

import dataclasses
import itertools
from collections import abc
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

from fuseplan._core.checks import as_list, shown, whole_numbers
from fuseplan._core.chip.chip import Chip
from fuseplan._core.chip.errors import MappingError, malformed
from fuseplan._core.chip.native import native_kernel, native_workload
from fuseplan._core.chip.nest import loop_nest
from fuseplan._core.chip.nodes import (
    MAX_DEPTH,
    Buffer,
    Compute,
    Kernel,
    Loop,
    Node,
    check_node_count,
    walk,
)
from fuseplan._core.chip.workload import Workload, checked_workload
from fuseplan._core.errors import placed
from fuseplan._core.files import StrPath, read_json_as, write_json
from fuseplan._core.keys import check_version, near_miss, strict_object
from fuseplan._core.values import Immutable, brief
from fuseplan._native import NativeMapping

FORMAT, VERSION = "fuseplan-mapping", 1

ChipLike = Chip | StrPath | abc.Mapping[str, Any]


class Mapping(Immutable):
    """Kernels that run one after another. They need not be legal: `fc.evaluate` says if they are.

    A name that the workload lacks raises `MappingError`. `print` shows the loop nests.
    """

    workload: Workload
    chip: Chip
    kernels: tuple[Kernel, ...]

    def __init__(
        self, workload: Workload, chip: ChipLike, kernels: Iterable[Kernel] | Kernel
    ) -> None:
        checked_workload(workload)
        listed = (
            [kernels] if isinstance(kernels, Kernel) else as_list(kernels, "kernels", malformed)
        )
        for at, kernel in enumerate(listed):
            if fault := next(_misnamed(kernel, workload), None):
                raise MappingError("malformed", fault, at)
        vars(self).update(workload=workload, chip=Chip.load(chip), kernels=tuple(listed))

    @classmethod
    def _trusted(cls, workload: Workload, chip: Chip, kernels: Iterable[Kernel]) -> "Mapping":
        """For kernels whose names are known to be right."""
        mapping = cls.__new__(cls)
        vars(mapping).update(workload=workload, chip=chip, kernels=tuple(kernels))
        return mapping

    @classmethod
    def load(cls, source: StrPath | abc.Mapping[str, Any]) -> "Mapping":
        """From a file, or from its dict. Its `chip` may be a shipped chip's name."""
        if isinstance(source, abc.Mapping):
            return cls._from_json(source)
        return read_json_as(source, cls._from_json, malformed)

    @classmethod
    def _from_json(cls, data: Any) -> "Mapping":
        check_version(data, FORMAT, VERSION, "mapping", malformed)
        required = ("workload", "chip", "kernels")
        data = strict_object(data, required, ("format", "version"), "mapping", malformed)
        if not isinstance(data["workload"], abc.Mapping):
            raise malformed(f"workload is {shown(data['workload'])}; it must be a JSON object")
        if not isinstance(data["chip"], abc.Mapping) and data["chip"] not in Chip.names():
            names = ", ".join(Chip.names())
            raise malformed(
                f"chip is {shown(data['chip'])}; it must be an object or one of {names}"
            )
        with placed("workload", malformed):
            workload = Workload.load(data["workload"])
        with placed("chip", malformed):
            chip = Chip.load(data["chip"])
        return cls._trusted(workload, chip, read_kernels(data["kernels"], workload))

    def to_json(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "version": VERSION,
            "chip": self.chip.to_json(),
            "workload": self.workload.to_json(),
            "kernels": kernels_json(self.kernels),
        }

    def save(self, path: StrPath) -> None:
        write_json(path, self.to_json())

    def with_chip(self, chip: ChipLike) -> "Mapping":
        return Mapping._trusted(self.workload, Chip.load(chip), self.kernels)

    def with_tiles(self, tiles: Iterable[int]) -> "Mapping":
        """The same trees with other tiles: one for each loop, in the order in which they stand."""
        sizes = whole_numbers(tiles, "tiles", malformed)
        if len(sizes) != (count := sum(len(kernel.loops) for kernel in self.kernels)):
            raise malformed(f"there are {len(sizes):,} tiles for {count:,} loops")
        remaining = iter(sizes)

        def retiled(body: Iterable[Node]) -> list[Node]:
            return [
                Loop(x.rank, next(remaining), retiled(x.body)) if isinstance(x, Loop) else x
                for x in body
            ]

        return Mapping(
            self.workload, self.chip, [Kernel(retiled(k.body), k.hold) for k in self.kernels]
        )

    @cached_property
    def _native(self) -> NativeMapping:
        """The trees, checked against every rule that does not depend on the tiles."""
        kernels = [native_kernel(kernel, self.workload) for kernel in self.kernels]
        return NativeMapping(native_workload(self.workload), self.chip, kernels)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.workload, self.chip, self.kernels)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Mapping):
            return NotImplemented
        return self.__reduce__() == other.__reduce__()

    def __hash__(self) -> int:
        return hash(self.kernels)

    def __str__(self) -> str:
        nests = (loop_nest(kernel, self.workload) for kernel in self.kernels)
        return "\n\n".join(f"# kernel {at}\n{nest}" for at, nest in enumerate(nests))

    def __repr__(self) -> str:
        return f"<Mapping: {len(self.kernels):,} kernels on {brief(self.chip.name)}>"


def checked_mapping(mapping: Mapping) -> Mapping:
    if not isinstance(mapping, Mapping):
        found = type(mapping).__name__
        raise TypeError(f"expected a Mapping, not {found}; Mapping.load reads a file or a dict")
    return mapping


def _misnamed(kernel: object, workload: Workload) -> Iterator[str]:
    if not isinstance(kernel, Kernel):
        yield f"it is {shown(kernel)}, not a Kernel"
        return
    nodes = [node for _, node in walk(kernel.body)]
    for name in (*kernel.hold, *(node.tensor for node in nodes if isinstance(node, Buffer))):
        if name not in workload.tensors:
            yield _unknown("tensor", name, workload.tensors)
    for node in (node for node in nodes if isinstance(node, Compute)):
        if node.op not in workload._op_ids:
            yield _unknown("op", node.op, workload._op_ids)
            return
        kind = workload.ops[workload._op_ids[node.op]].kind
        if kind != "contraction" and (node.unit is not None or node.stationary is not None):
            yield f"only a contraction chooses a unit or an operand, and {brief(node.op)} is none"
        if kind != "softmax" and node.streamed:
            yield f"only a softmax can be streamed, and {brief(node.op)} is none"


def _unknown(what: str, name: str, known: abc.Collection[str]) -> str:
    meant = near_miss(name, known)
    return f"the workload has no {what} {brief(name)}" + (
        f"; did you mean {brief(meant)}?" if meant else ""
    )


def kernels_json(kernels: Iterable[Kernel]) -> list[dict[str, Any]]:
    return [{"body": list(map(_node_json, x.body)), "hold": list(x.hold)} for x in kernels]


def read_kernels(entries: object, workload: Workload) -> list[Kernel]:
    kernels = []
    for at, entry in enumerate(as_list(entries, "kernels", malformed)):
        with placed(f"kernels[{at}]", malformed):
            entry = strict_object(entry, ("body",), ("hold",), "kernel", malformed)
            body = _read_body(entry["body"], 0, itertools.count(1))
            kernels.append(Kernel(body, entry.get("hold", ())))
            if fault := next(_misnamed(kernels[-1], workload), None):
                raise malformed(fault)
    return kernels


def _read_body(entries: object, depth: int, numbers: Iterator[int]) -> list[Node]:
    """`numbers` counts the kernel's nodes."""
    if depth > MAX_DEPTH:
        raise malformed(f"loops nest too deeply; the limit is {MAX_DEPTH}")
    nodes: list[Node] = []
    for at, entry in enumerate(as_list(entries, "body", malformed)):
        check_node_count(next(numbers))
        with placed(f"body[{at}]", malformed):
            nodes.append(_read_node(entry, depth, numbers))
    return nodes


def _read_node(entry: object, depth: int, numbers: Iterator[int]) -> Node:
    match entry:
        case {"loop": _}:
            keys = strict_object(entry, ("loop", "tile", "body"), (), "loop", malformed)
            return Loop(keys["loop"], keys["tile"], _read_body(keys["body"], depth + 1, numbers))
        case {"buffer": _}:
            keys = strict_object(entry, ("buffer",), ("copies", "operand"), "buffer", malformed)
            return Buffer(keys.pop("buffer"), **keys)
        case {"compute": _}:
            options = ("unit", "stationary", "streamed")
            keys = strict_object(entry, ("compute",), options, "compute", malformed)
            return Compute(keys.pop("compute"), **keys)
    raise malformed(f"it is {shown(entry)}; a node has one of the keys loop, buffer and compute")


def _node_json(node: Node) -> dict[str, Any]:
    if isinstance(node, Loop):
        return {"loop": node.rank, "tile": node.tile, "body": list(map(_node_json, node.body))}
    first, *options = dataclasses.fields(node)
    given = {x.name: getattr(node, x.name) for x in options if getattr(node, x.name) != x.default}
    return {type(node).__name__.lower(): getattr(node, first.name), **given}
