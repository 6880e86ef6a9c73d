"""Works out each kernel's figures from the mapping and its cost."""

import re
from collections import abc
from collections.abc import Iterator, Sequence
from typing import TypeVar

from fuseplan._core.chip.cost import Cost, KernelCost
from fuseplan._core.chip.mapping import Mapping
from fuseplan._core.chip.nodes import Buffer, Compute, Kernel, Loop, walk
from fuseplan._core.chip.ops import Op, is_weight
from fuseplan._core.chip.workload import Workload
from fuseplan._report.chip.records import TRAFFIC_KINDS, KernelRecord, busy_cycles, tensor_bytes
from fuseplan._report.chip.wiring import op_named, sources, touched

_Record = TypeVar("_Record", bound=KernelRecord)

NUMBER = re.compile(r"([0-9]+)")


def tensor_kinds(workload: Workload) -> dict[str, str]:
    weights = {name for name, tensor in workload.tensors.items() if is_weight(name, tensor.kind)}
    for op in workload.ops:
        if (read := sources(op)) and weights.issuperset(read):
            weights.add(op.output.tensor)
    kinds = dict.fromkeys(workload.tensors, "activations") | dict.fromkeys(weights, "weights")
    return kinds | dict.fromkeys(workload.caches, "cache")


def kernel_records(
    record: type[_Record], mapping: Mapping, cost: Cost, kinds: abc.Mapping[str, str]
) -> Iterator[_Record]:
    workload, chip, start = mapping.workload, mapping.chip, 0.0
    firsts: dict[object, int] = {}
    resident: Sequence[str] = ()
    for at, (kernel, own) in enumerate(zip(mapping.kernels, cost.kernels, strict=True)):
        computes = [node for _, node in walk(kernel.body) if isinstance(node, Compute)]
        ops = [op_named(workload, node.op) for node in computes]
        main = max(ops, key=lambda op: (op.kind == "contraction", op.points * op.operations))
        traffic = dict.fromkeys(TRAFFIC_KINDS, 0)
        for name, size in (*own.loaded.items(), *own.stored.items()):
            traffic[kinds[name]] += size
        limits = busy_cycles(own) | {"overhead": chip.kernel_overhead_cycles}
        on_arrays = (op for op, node in zip(ops, computes, strict=True) if node.unit != "vector")
        held = sum(tensor_bytes(name, workload, chip) for name in {*resident, *kernel.hold})
        likeness = (*_likeness(kernel, ops, own), *traffic.values())
        yield record(
            mapping,
            index=at,
            ops=tuple(op.name for op in ops),
            name=main.name,
            layer=main.layer,
            cost=own,
            start_us=start,
            binds=max(limits, key=limits.__getitem__),
            array_macs=sum(op.points for op in on_arrays if op.kind == "contraction"),
            operations=sum(op.points * op.operations for op in ops),
            traffic=traffic,
            held_bytes=held,
            same_as=firsts.setdefault(likeness, at),
        )
        start, resident = start + own.latency_us, kernel.hold


def _likeness(kernel: Kernel, ops: Sequence[Op], cost: KernelCost) -> Iterator[object]:
    """All that two kernels must share to stand in one row. Other tensors may pass through them."""
    yield from (x for key, x in cost._figures().items() if key != "peak_scratchpad_bytes")
    places = {name: at for at, name in enumerate(touched(ops))}
    for moved in cost.loaded, cost.stored:
        yield tuple(sorted((places.get(name, -1), size) for name, size in moved.items()))
    for op in ops:
        read = (places[name] for name in sources(op))
        yield tuple(NUMBER.split(op.name)[::2]), op.kind, op.operations, *op.ranks.items(), *read
    for depth, node in walk(kernel.body):
        if isinstance(node, Loop):
            yield depth, node.rank, node.tile
        elif isinstance(node, Buffer):
            yield depth, places[node.tensor], node.copies, node.operand
        else:
            yield depth, node.unit == "vector", node.stationary == 0, node.streamed, None
