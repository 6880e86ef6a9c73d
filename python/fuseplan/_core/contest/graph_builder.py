"""Builds a `Graph` op by op, with shapes inferred and costs taken from a hardware profile."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from numbers import Real

from fuseplan._core.checks import real_between, shown, whole_between
from fuseplan._core.contest import Graph, HardwareSpec, Operation, OpType, Tensor
from fuseplan._core.contest.profile import HardwareLike, HardwareProfile, as_profile
from fuseplan._core.errors import ProblemError

Shape = tuple[int, int]

# The core's limits, repeated so that the error comes from the call that is wrong.
MAX_EXTENT = 1 << 26
MAX_AMOUNT = 1e100


class GraphBuilder:
    """Collects inputs and ops, and checks each at the call that adds it.

    Shapes are `(height, width)`. Methods take and return `Tensor`s whose ids are those of the
    built graph. `flops` is the vector operations an element; `cost` overrides the `base_cost`
    that the profile would give. A call that raises adds nothing.
    """

    def __init__(self, hardware: HardwareLike = None) -> None:
        self._profile = as_profile(hardware)
        # Through a profile's units and back, a bandwidth can change in its last digit.
        self._spec = hardware if isinstance(hardware, HardwareSpec) else self._profile.spec
        self._tensors: list[Tensor] = []
        self._operations: list[Operation] = []
        self._outputs: dict[int, Tensor] = {}
        self._layer: str | None = None

    def __repr__(self) -> str:
        return f"GraphBuilder({self.op_count} ops, hardware={self._profile.name!r})"

    def __copy__(self) -> GraphBuilder:
        twin = GraphBuilder(self._profile)
        twin._tensors, twin._operations = list(self._tensors), list(self._operations)
        twin._outputs, twin._layer, twin._spec = dict(self._outputs), self._layer, self._spec
        return twin

    @property
    def profile(self) -> HardwareProfile:
        return self._profile

    @property
    def op_count(self) -> int:
        return len(self._operations)

    @contextmanager
    def layer(self, name: str) -> Iterator[None]:
        """Puts what is added inside the `with` block in a layer. Nested names join with `/`."""
        outer, name = self._layer, text(name, "a layer's name")
        self._layer = f"{outer}/{name}" if outer else name
        try:
            yield
        finally:
            self._layer = outer

    def input(self, height: int, width: int, *, name: str | None = None) -> Tensor:
        """A tensor that starts in slow memory: an activation or a weight."""
        call = self._call("input", name)
        return self._tensor(_shape((height, width), call), name)

    def matmul(
        self, lhs: Tensor, rhs: Tensor, *, name: str | None = None, cost: float | None = None
    ) -> Tensor:
        """`H×K @ K×W → H×W`."""
        call = self._call("matmul", name, (lhs, rhs))
        if lhs.width != rhs.height:
            raise ProblemError(
                f"{call}: cannot multiply {_described(lhs)} by {_described(rhs)}; the first's "
                f"width, {lhs.width}, must be the second's height, {rhs.height}"
            )
        cost = self._profile.matmul_cost(lhs.width) if cost is None else amount(cost, call, "cost")
        return self._op(OpType.MATMUL, (lhs, rhs), (lhs.height, rhs.width), 1, cost, name)[0]

    def pointwise(
        self,
        *inputs: Tensor,
        shape: Shape | None = None,
        flops: float = 1,
        name: str | None = None,
        cost: float | None = None,
    ) -> Tensor:
        """One Pointwise op. Inputs broadcast along axes of extent 1, unless `shape` is given."""
        call = self._call("pointwise", name, inputs)
        return self._pointwise(call, inputs, shape, 1, flops, name, cost)[0]

    def pointwise_many(
        self,
        *inputs: Tensor,
        outputs: int,
        shape: Shape | None = None,
        flops: float = 1,
        name: str | None = None,
        cost: float | None = None,
    ) -> list[Tensor]:
        """One Pointwise op with several outputs, all of one shape."""
        call = self._call("pointwise_many", name, inputs)
        count = extent(outputs, call, "outputs")
        return self._pointwise(call, inputs, shape, count, flops, name, cost)

    def reduce(
        self, x: Tensor, *, axis: int = 1, flops: float = 1, name: str | None = None
    ) -> Tensor:
        """A sum, maximum or the like: `H×W → H×1`, or `→ 1×W` with `axis=0`."""
        call = self._call("reduce", name, (x,))
        shape = _with_extent(x, _axis(axis, call), 1)
        return self._pointwise(call, (x,), shape, 1, flops, name, None)[0]

    def split(
        self, x: Tensor, parts: int, *, axis: int = 1, name: str | None = None
    ) -> list[Tensor]:
        """Equal runs of columns, or of rows with `axis=0`."""
        call = self._call("split", name, (x,))
        axis, parts = _axis(axis, call), extent(parts, call, "parts")
        length, left = divmod((x.height, x.width)[axis], parts)
        if left:
            raise ProblemError(
                f"{call}: the {_AXES[axis]} of {_described(x)} does not divide into {parts} parts"
            )
        if parts == 1:
            return [x]
        return self._pointwise(call, (x,), _with_extent(x, axis, length), parts, 0, name, None)

    def concat(self, *parts: Tensor, axis: int = 1, name: str | None = None) -> Tensor:
        """Joins tensors side by side, or one under another with `axis=0`."""
        call = self._call("concat", name, parts)
        axis = _axis(axis, call)
        if not parts:
            raise ProblemError(f"{call}: there is nothing to join")
        first = parts[0]
        for part in parts:
            if _with_extent(part, axis, 1) != _with_extent(first, axis, 1):
                raise ProblemError(
                    f"{call}: {_described(first)} and {_described(part)} differ in "
                    f"{_AXES[1 - axis]}"
                )
        if len(parts) == 1:
            return first
        length = sum((part.height, part.width)[axis] for part in parts)
        return self._pointwise(call, parts, _with_extent(first, axis, length), 1, 0, name, None)[0]

    def transpose(self, x: Tensor, *, name: str | None = None) -> Tensor:
        """`H×W → W×H`, in one op or two, as in `rearrange`."""
        self._call("transpose", name, (x,))
        return self.rearrange(x, shape=(x.width, x.height), name=name)

    def rearrange(
        self, *inputs: Tensor, shape: Shape, flops: float = 0, name: str | None = None
    ) -> Tensor:
        """A reshape, pooling or resampling, written so that it can be scheduled.

        An input that differs from `shape` on both axes would have to fit whole. If such inputs
        are large, each is first cut, by one more op, into pieces that differ on one axis.
        """
        call = self._call("rearrange", name, inputs)
        shape, flops = _shape(shape, call), amount(flops, call, "flops")
        shapes = {x.id: (x.height, x.width) for x in inputs}
        label = f"{name or 'rearrange'}.cut"
        cut = {
            at: self._pointwise(call, (self._tensors[at],), *pieces, 0, label, None)
            for at, pieces in cuts_before(shapes, shape, self._spec.fast_memory_capacity).items()
        }
        ready = [piece for x in inputs for piece in cut.get(x.id, (x,))]
        return self._pointwise(call, ready, shape, 1, flops, name, None)[0]

    def output(self, *tensors: Tensor) -> None:
        """Marks results that must reach slow memory even though other ops consume them.

        A tensor that nothing consumes is an output already.
        """
        self._call("output", None, tensors)
        self._outputs.update((tensor.id, tensor) for tensor in tensors)

    def build(self) -> Graph:
        """The graph so far. The builder stays usable."""
        tensors, operations = list(self._tensors), list(self._operations)
        consumed = {t for op in operations for t in op.input_tensor_ids}
        produced = {t for op in operations for t in op.output_tensor_ids}
        for x in self._outputs.values():
            if x.id in consumed or x.id not in produced:
                name, copy = f"{x.name or x.id}.output", len(tensors)
                tensors.append(Tensor(copy, x.width, x.height, name=name, layer=x.layer))
                operations.append(
                    Operation(len(operations), OpType.POINTWISE, [x.id], [copy], 0.0, name, x.layer)
                )
        if not operations:
            raise ProblemError("build: the graph has no ops yet")
        return Graph(tensors, operations, self._spec)

    def _call(self, method: str, name: str | None, tensors: Sequence[Tensor] = ()) -> str:
        """Checks a call's name and tensors, and returns what its errors start with."""
        call = method if name is None else f"{method} {text(name, f'{method}: name')!r}"
        if self._layer:
            call += f" in layer {self._layer!r}"
        for x in tensors:
            if not isinstance(x, Tensor):
                raise ProblemError(f"{call}: expected a Tensor, got {type(x).__name__}")
            own = self._tensors[x.id] if 0 <= x.id < len(self._tensors) else None
            if own is not x and own != x:
                raise ProblemError(f"{call}: {_described(x)} does not come from this builder")
        return call

    def _pointwise(
        self,
        call: str,
        inputs: Sequence[Tensor],
        shape: Shape | None,
        count: int,
        flops: float,
        name: str | None,
        cost: float | None,
    ) -> list[Tensor]:
        shape = _broadcast(inputs, call) if shape is None else _shape(shape, call)
        flops = amount(flops, call, "flops")
        if cost is None:
            # A reduction pays for all that it reads.
            elements = max([count * shape[0] * shape[1], *(x.size for x in inputs)])
            cost = pointwise_cost(self._profile, flops * elements, shape)
        return self._op(OpType.POINTWISE, inputs, shape, count, amount(cost, call, "cost"), name)

    def _tensor(self, shape: Shape, name: str | None) -> Tensor:
        tensor = Tensor(len(self._tensors), shape[1], shape[0], name=name, layer=self._layer)
        self._tensors.append(tensor)
        return tensor

    def _op(
        self,
        kind: OpType,
        inputs: Sequence[Tensor],
        shape: Shape,
        count: int,
        cost: float,
        name: str | None,
    ) -> list[Tensor]:
        numbered = name is not None and count > 1
        made = [self._tensor(shape, f"{name}.{at}" if numbered else name) for at in range(count)]
        reads, writes = tuple(x.id for x in inputs), tuple(x.id for x in made)
        self._operations.append(
            Operation(self.op_count, kind, reads, writes, cost, name=name, layer=self._layer)
        )
        return made


def extent(value: object, call: str, what: str, most: int = MAX_EXTENT) -> int:
    return whole_between(value, f"{call}: {what}", ProblemError, 1, most)


def amount(
    value: object, call: str, what: str, least: float = 0, most: float = MAX_AMOUNT
) -> float:
    return real_between(value, f"{call}: {what}", ProblemError, least, most)


def text(value: object, what: str) -> str:
    if not isinstance(value, str) or not value:
        raise ProblemError(f"{what} is {shown(value)}; it must be a string that is not empty")
    return value


def by_first_use(
    graph: Graph, operations: Iterable[Operation]
) -> tuple[dict[int, Tensor], list[Operation]]:
    """Some ops of a graph and their tensors, both renumbered. Tensors are under their old ids."""
    tensors: dict[int, Tensor] = {}

    def renumbered(ids: Sequence[int]) -> tuple[int, ...]:
        for old in (old for old in ids if old not in tensors):
            x = graph.get_tensor(old)
            tensors[old] = Tensor(len(tensors), x.width, x.height, name=x.name, layer=x.layer)
        return tuple(tensors[old].id for old in ids)

    kept = []
    for at, op in enumerate(operations):
        reads, writes = renumbered(op.input_tensor_ids), renumbered(op.output_tensor_ids)
        kept.append(Operation(at, op.op_type, reads, writes, op.base_cost, op.name, op.layer))
    return tensors, kept


def pointwise_cost(profile: HardwareProfile, operations: float, shape: Shape) -> float:
    """The `base_cost` of so many vector operations. The model charges by tile of the output."""
    tiles = _runs(shape[0], profile.array[1]) * _runs(shape[1], profile.array[0])
    return profile.vector_time(operations) / tiles


def cuts_before(
    inputs: Mapping[int, Shape], target: Shape, capacity: int
) -> dict[int, tuple[Shape, int]]:
    """The inputs to cut up before an op makes `target` of them: into what shape, and how many.

    Those that differ from it on both axes must otherwise fit whole.
    """
    whole = {at: x for at, x in inputs.items() if x[0] != target[0] and x[1] != target[1]}
    if 4 * sum(height * width for height, width in whole.values()) <= capacity:
        return {}
    return {at: pieces for at, x in whole.items() if (pieces := _pieces_between(x, target))}


def _pieces_between(source: Shape, target: Shape) -> tuple[Shape, int] | None:
    """The shape and number of pieces that share one axis with `source` and one with `target`.

    Together they are at least as large as the source, so storing them instead saves no traffic.
    None if going through them would need as much room as holding the source whole.
    """
    (height, width), (new_height, new_width) = source, target
    options = []
    for piece, count, cut, kept in (
        ((new_height, width), _runs(height, new_height), height, width),
        ((height, new_width), _runs(width, new_width), width, height),
    ):
        room = max(cut + count, count * kept)
        if room < height * width:
            options.append((count * piece[0] * piece[1], room, piece, count))
    return min(options)[2:] if options else None


def _runs(length: int, run: int) -> int:
    return -(-length // run)


_AXES = ("height", "width")


def _described(x: Tensor) -> str:
    return f"{repr(x.name) if x.name else f'tensor {x.id}'} ({x.height}x{x.width})"


def _shape(shape: Shape, call: str) -> Shape:
    try:
        height, width = shape
    except (TypeError, ValueError):
        raise ProblemError(f"{call}: shape is {shape!r}; it must be (height, width)") from None
    return extent(height, call, "height"), extent(width, call, "width")


def _axis(axis: object, call: str) -> int:
    if isinstance(axis, bool) or not isinstance(axis, Real) or axis not in (0, 1, -1, -2):
        raise ProblemError(f"{call}: axis is {axis!r}; it must be 0 (rows) or 1 (columns)")
    return int(axis in (1, -1))


def _with_extent(x: Tensor, axis: int, length: int) -> Shape:
    return (x.height, length) if axis else (length, x.width)


def _broadcast(inputs: Sequence[Tensor], call: str) -> Shape:
    if not inputs:
        raise ProblemError(f"{call}: an op with no inputs needs shape=(height, width)")
    height, width = max(x.height for x in inputs), max(x.width for x in inputs)
    for x in inputs:
        if x.height not in (1, height) or x.width not in (1, width):
            raise ProblemError(
                f"{call}: {_described(x)} does not broadcast to {height}x{width}; "
                "pass shape=(height, width) if the shapes are meant to differ"
            )
    return height, width
