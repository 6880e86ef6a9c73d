"""The ways to make a case smaller. Each yields sketches, the boldest first."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, TypeVar

from fuseplan._core.contest import (
    Action,
    Config,
    HardwareSpec,
    Operation,
    OpType,
    Tensor,
    Traversal,
)
from fuseplan.reference._subgraph import ceil_div

T = TypeVar("T")


@dataclass(frozen=True)
class Sketch:
    """The parts of a case, which need not make a valid graph."""

    tensors: tuple[Tensor, ...]
    ops: tuple[Operation, ...]
    hardware: HardwareSpec
    actions: tuple[Action, ...]

    def with_op(self, at: int, **changes: Any) -> "Sketch":
        return replace(self, ops=_with(self.ops, at, replace(self.ops[at], **changes)))

    def with_action(self, at: int, **changes: Any) -> "Sketch":
        return replace(self, actions=_with(self.actions, at, replace(self.actions[at], **changes)))

    def with_hardware(self, **changes: Any) -> "Sketch":
        return replace(self, hardware=replace(self.hardware, **changes))

    def extents(self) -> set[int]:
        return {extent for t in self.tensors for extent in (t.width, t.height)}

    def tile_sizes(self) -> list[int]:
        configs = (size for action in self.actions for size in sizes(action.config))
        return [*self.hardware.native_granularity, *configs]


def sizes(config: Config) -> tuple[int, int, int]:
    return config.w, config.h, config.k


def _fewer_ops(sketch: Sketch) -> Iterator[Sketch]:
    """What a deleted op made becomes a graph input or, if it is bypassed, that op's input."""
    for gone in _runs(len(sketch.ops)):
        if len(gone) < len(sketch.ops):
            yield _without_ops(sketch, gone)
    for op in sketch.ops:
        for source in op.input_tensor_ids:
            yield _without_ops(_rewired(sketch, op.output_tensor_ids, source), [op.id])


def _without_ops(sketch: Sketch, gone: Collection[int]) -> Sketch:
    renumbered = _closing_up(gone, len(sketch.ops))
    kept = (op for op in sketch.ops if op.id not in gone)
    lost = {t for op in gone for t in sketch.ops[op].output_tensor_ids}
    actions = (
        replace(
            action,
            operation_ids=renumbered(action.operation_ids),
            tensors_to_retain=tuple(t for t in action.tensors_to_retain if t not in lost),
        )
        for action in sketch.actions
        if renumbered(action.operation_ids) or not action.operation_ids
    )
    ops = tuple(replace(op, id=at) for at, op in enumerate(kept))
    return replace(sketch, ops=ops, actions=tuple(actions))


def _rewired(sketch: Sketch, old: Collection[int], new: int) -> Sketch:
    ops = (
        replace(op, input_tensor_ids=tuple(new if t in old else t for t in op.input_tensor_ids))
        for op in sketch.ops
    )
    return replace(sketch, ops=tuple(ops))


def _fewer_tensors(sketch: Sketch) -> Iterator[Sketch]:
    touched = {t for op in sketch.ops for t in (*op.input_tensor_ids, *op.output_tensor_ids)}
    if unused := set(range(len(sketch.tensors))) - touched:
        yield _without_tensors(sketch, unused)
    for tensor in sketch.tensors:
        yield _without_tensors(sketch, [tensor.id])


def _without_tensors(sketch: Sketch, gone: Collection[int]) -> Sketch:
    renumbered = _closing_up(gone, len(sketch.tensors))
    kept = (tensor for tensor in sketch.tensors if tensor.id not in gone)
    ops = (
        replace(
            op,
            input_tensor_ids=renumbered(op.input_tensor_ids),
            output_tensor_ids=renumbered(op.output_tensor_ids),
        )
        for op in sketch.ops
    )
    return Sketch(
        tuple(replace(tensor, id=at) for at, tensor in enumerate(kept)),
        tuple(ops),
        sketch.hardware,
        tuple(
            replace(a, tensors_to_retain=renumbered(a.tensors_to_retain)) for a in sketch.actions
        ),
    )


def _fewer_subgraphs(sketch: Sketch) -> Iterator[Sketch]:
    actions = sketch.actions
    for gone in _runs(len(actions)):
        yield replace(sketch, actions=actions[: gone.start] + actions[gone.stop :])
    for at, (first, second) in enumerate(pairwise(actions)):
        ops = tuple(sorted({*first.operation_ids, *second.operation_ids}))
        for kept in first, second:
            merged = replace(kept, operation_ids=ops)
            yield replace(sketch, actions=(*actions[:at], merged, *actions[at + 2 :]))


def _plainer_actions(sketch: Sketch) -> Iterator[Sketch]:
    for at, action in enumerate(sketch.actions):
        for ops in _each_left_out(action.operation_ids):
            yield sketch.with_action(at, operation_ids=ops)
        for retained in _each_left_out(action.tensors_to_retain):
            yield sketch.with_action(at, tensors_to_retain=retained)
        for order in None, Traversal.ROW_SNAKE, Traversal.COLUMN_SNAKE, (1,), (0, 0):
            yield sketch.with_action(at, traversal_order=order)


def _plainer_ops(sketch: Sketch) -> Iterator[Sketch]:
    for op in sketch.ops:
        yield sketch.with_op(op.id, op_type=OpType.POINTWISE)
        for inputs in _each_left_out(op.input_tensor_ids):
            yield sketch.with_op(op.id, input_tensor_ids=inputs)


def _smaller_together(sketch: Sketch) -> Iterator[Sketch]:
    """Changes tensors and tiles alike, so that what was equal stays equal."""
    numbers = sorted(n for n in {*sketch.extents(), *sketch.tile_sizes()} if n > 0)
    for changed in (
        {number: rank for rank, number in enumerate(numbers, 1)},
        *({n: ceil_div(n, divisor) for n in numbers} for divisor in (2**12, 2**6, 8, 2)),
        *({number: less} for number in reversed(numbers) for less in _below(number)),
    ):
        smaller = _with_extents(sketch, changed)
        native = [changed.get(size, size) for size in sketch.hardware.native_granularity]
        actions = tuple(
            replace(action, config=Config(*(changed.get(n, n) for n in sizes(action.config))))
            for action in sketch.actions
        )
        yield replace(smaller.with_hardware(native_granularity=native), actions=actions)


def _smaller_tensors(sketch: Sketch) -> Iterator[Sketch]:
    for axes in _tied_axes(sketch):
        first, its_axis = axes[0]
        for less in _below(getattr(sketch.tensors[first], its_axis)):
            tensors = list(sketch.tensors)
            for tensor, name in axes:
                changes: dict[str, Any] = {name: less}
                tensors[tensor] = replace(tensors[tensor], **changes)
            yield replace(sketch, tensors=tuple(tensors))


def _with_extents(sketch: Sketch, new: dict[int, int]) -> Sketch:
    tensors = (
        Tensor(t.id, new.get(t.width, t.width), new.get(t.height, t.height)) for t in sketch.tensors
    )
    return replace(sketch, tensors=tuple(tensors))


def _tied_axes(sketch: Sketch) -> list[list[tuple[int, str]]]:
    """The sets of tensor axes that an op makes equal, or finds equal."""
    tied = {(t.id, name): [(t.id, name)] for t in sketch.tensors for name in ("width", "height")}
    for op in sketch.ops:
        output, *others = op.output_tensor_ids
        if op.op_type is OpType.MATMUL:
            lhs, rhs = op.input_tensor_ids
            pairs = [((lhs, "width"), (rhs, "height"))]
            pairs += [((lhs, "height"), (output, "height")), ((rhs, "width"), (output, "width"))]
        else:
            pairs = [
                ((t, name), (output, name))
                for t in (*op.input_tensor_ids, *others)
                for name in ("width", "height")
                if getattr(sketch.tensors[t], name) == getattr(sketch.tensors[output], name)
            ]
        for first, second in pairs:
            if tied[first] is not tied[second]:
                joined = tied[first] + tied[second]
                tied.update(dict.fromkeys(joined, joined))
    return [axes for axis, axes in tied.items() if axis == axes[0]]


def _smaller_tiles(sketch: Sketch) -> Iterator[Sketch]:
    native = sketch.hardware.native_granularity
    yield sketch.with_hardware(native_granularity=native[:2])
    for axis, size in enumerate(native):
        for less in _below(size):
            yield sketch.with_hardware(native_granularity=_with(native, axis, less))
    for at, action in enumerate(sketch.actions):
        for axis, size in enumerate(sizes(action.config)):
            for less in _below(size):
                yield sketch.with_action(at, config=_with(sizes(action.config), axis, less))


def _plainer_costs(sketch: Sketch) -> Iterator[Sketch]:
    yield replace(sketch, ops=tuple(replace(op, base_cost=0) for op in sketch.ops))
    for bandwidth in 1, 2, 3:
        yield sketch.with_hardware(slow_memory_bandwidth=bandwidth)
    for op in sketch.ops:
        for cost in 0, 1, 10, 100, 1000, int(op.base_cost) // 2, int(op.base_cost):
            yield sketch.with_op(op.id, base_cost=cost)


def _plainer_capacity(sketch: Sketch) -> Iterator[Sketch]:
    for power in range(len(str(sketch.hardware.fast_memory_capacity))):
        yield sketch.with_hardware(fast_memory_capacity=10**power)


DELETIONS = (_fewer_ops, _fewer_subgraphs, _fewer_tensors)
SIMPLIFICATIONS = (
    _plainer_actions,
    _plainer_ops,
    _smaller_together,
    _smaller_tensors,
    _smaller_tiles,
    _plainer_costs,
    _plainer_capacity,
)


def _runs(count: int) -> Iterator[range]:
    """Halves of `range(count)`, then quarters, and so on down to single items; the last first."""
    for halvings in range(1, count.bit_length() + 1):
        length = ceil_div(count, 2**halvings)
        yield from (range(at, min(at + length, count)) for at in range(0, count, length)[::-1])


def _below(number: int) -> list[int]:
    """A few smaller sizes, none so near as to shrink a large one by ones."""
    near = (number - ceil_div(number, part) for part in (2, 4, 16))
    return sorted(n for n in {1, 2, 3, 1 << number.bit_length() >> 1, *near} if 0 < n < number)


def _closing_up(gone: Collection[int], count: int) -> Callable[[Sequence[int]], tuple[int, ...]]:
    """Renumbers a list of ids once those `gone` are deleted. An id out of range stays so."""
    new = {old: at for at, old in enumerate(old for old in range(count) if old not in gone)}
    return lambda ids: tuple(
        new.get(id, id if id < 0 else id - len(gone)) for id in ids if id not in gone
    )


def _each_left_out(items: tuple[T, ...]) -> Iterator[tuple[T, ...]]:
    return (items[:at] + items[at + 1 :] for at in range(len(items)))


def _with(items: tuple[T, ...], at: int, item: T) -> tuple[T, ...]:
    return (*items[:at], item, *items[at + 1 :])
