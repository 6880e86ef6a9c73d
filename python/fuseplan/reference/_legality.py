"""The rules that a schedule must keep. Each check raises `BrokenRule` or returns nothing."""

from collections import Counter
from collections.abc import Iterable

from fuseplan._core.contest.graph import Graph
from fuseplan._core.contest.records import Action, OpType
from fuseplan.reference._subgraph import DerivedGraph, TiledAction

_MOST_LISTED = 8


class BrokenRule(Exception):
    """A rule's code and the numbers that break it. The caller knows which subgraph it was."""

    def __init__(self, code: str, detail: str) -> None:
        super().__init__(code, detail)
        self.code, self.detail = code, detail


def check_ops(graph: Graph, action: Action) -> None:
    if not action.operation_ids:
        raise BrokenRule("bad_ops", "it has no ops")
    for op, count in Counter(action.operation_ids).items():
        if count > 1:
            raise BrokenRule("bad_ops", f"op {op} is listed {count} times")
        if not 0 <= op < len(graph.operations):
            raise BrokenRule("bad_ops", f"no op {op}; the graph has {len(graph.operations):,}")


def check_connected(sub: TiledAction) -> None:
    touched = {op.id: (*op.input_tensor_ids, *op.output_tensor_ids) for op in sub.ops.values()}
    touching: dict[int, list[int]] = {}
    for op, tensors in touched.items():
        for tensor in tensors:
            touching.setdefault(tensor, []).append(op)

    start = min(sub.ops)
    reached: set[int] = set()
    pending = [start]
    while pending:
        if (op := pending.pop()) not in reached:
            reached.add(op)
            for tensor in touched[op]:
                pending += touching.pop(tensor, [])
    if apart := sub.ops.keys() - reached:
        raise BrokenRule("disconnected", f"no tensors link op {start} to {_named('op ', apart)}")


def check_inputs(sub: TiledAction, in_slow_memory: set[int]) -> None:
    if missing := sub.boundary_inputs - in_slow_memory - sub.resident.keys():
        detail = f"it reads {_named('T', missing)}, neither in slow memory nor resident"
        raise BrokenRule("input_unavailable", detail)


def check_retained(sub: TiledAction) -> None:
    if foreign := sub.retained - sub.producer.keys():
        detail = f"it retains {_named('T', foreign)}, which it does not produce"
        raise BrokenRule("bad_retain", detail)


def check_granularity(sub: TiledAction) -> None:
    for name, value in ("w", sub.w), ("h", sub.h), ("k", sub.k):
        if value < 1:
            raise BrokenRule("bad_granularity", f"{name} is {value:,}; it must be at least 1")
    limits = [("w", sub.w, "native w", sub.native_w), ("h", sub.h, "native h", sub.native_h)]
    for op, depth in sub.depth.items():
        limits.append(("k", sub.k, f"the depth of op {op}", depth))
        limits.append(("k", sub.k, "native k", sub.native_k))
    for name, value, what, limit in limits:
        if value > limit:
            raise BrokenRule("bad_granularity", f"{name} is {value:,}, but {what} is {limit:,}")


def check_prologue(sub: TiledAction) -> None:
    if all(sub.k == depth for depth in sub.depth.values()):
        return
    for op, depth in sub.depth.items():
        lhs, rhs = sub.ops[op].input_tensor_ids
        for side, tensor, name, value in ("LHS", lhs, "w", sub.w), ("RHS", rhs, "h", sub.h):
            producer = sub.producer.get(tensor)
            if producer is not None and producer.op_type is OpType.POINTWISE and value < depth:
                raise BrokenRule(
                    "prologue",
                    f"k = {sub.k:,} splits a MatMul, and Pointwise op {producer.id} makes the "
                    f"{side} of op {op}, so {name} must be at least {depth:,}, not {value:,}",
                )


def check_traversal(sub: TiledAction) -> None:
    order = sub.explicit_order()
    rows, columns = sub.grid()
    if order and (len(order) != rows * columns or sorted(order) != list(range(len(order)))):
        raise BrokenRule(
            "bad_traversal",
            f"the grid has {rows:,} rows and {columns:,} columns, so the order must list 0 to "
            f"{rows * columns - 1:,} once each; it has {len(order):,} entries, "
            f"{len(set(order)):,} of them distinct, from {min(order):,} to {max(order):,}",
        )


def check_memory(room: Counter[int], capacity: int) -> None:
    if room.total() > capacity:
        terms = _listed([f"T{t} {elements:,}" for t, elements in room.most_common()], " + ")
        raise BrokenRule("out_of_memory", f"needs {room.total():,} of {capacity:,}: {terms}")


def check_complete(derived: DerivedGraph, ran: set[int], in_slow_memory: set[int]) -> None:
    if missing := set(derived.topological_order) - ran:
        raise BrokenRule("ops_missing", f"no subgraph runs {_named('op ', missing)}")
    if lost := derived.graph_output_tensor_ids - in_slow_memory:
        raise BrokenRule("output_not_stored", f"no subgraph stores {_named('T', lost)}")


def _named(prefix: str, ids: Iterable[int]) -> str:
    return _listed([f"{prefix}{number}" for number in sorted(ids)], ", ")


def _listed(items: list[str], separator: str) -> str:
    if len(items) > _MOST_LISTED:
        items = [*items[:_MOST_LISTED], f"{len(items) - _MOST_LISTED:,} more"]
    return separator.join(items)
