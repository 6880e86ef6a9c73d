"""A subgraph as a loop nest."""

from typing import NamedTuple

from fuseplan._core.contest import OpType, TensorRole, Traversal
from fuseplan._core.wording import by, shown
from fuseplan._report.contest.records import (
    ExplainedOp,
    ExplainedSlice,
    ExplainedTensor,
    SubgraphRecord,
)

_LEVELS = {"subgraph": 0, "line": 1, "tile": 2, "step": 3, "epilogue": 4}
_INDICES = {"row": "i", "col": "j", "k": "s", "all": ":"}
_ROW, _COLUMN, _STEP = range(3)
_MOST_OPERANDS = 6
_NOTE_COLUMN = 64


class Statement(NamedTuple):
    kind: str
    """`load`, `job` or `store`."""
    id: int
    """A job's op, or else the tensor."""
    slice: ExplainedSlice


def statements(subgraph: SubgraphRecord) -> list[Statement]:
    """In the order in which they stand in the nest."""

    def transfers(kind: str, role: TensorRole) -> list[Statement]:
        moving = (t for t in subgraph.tensors if t.role is role and t.transfers)
        return [Statement(kind, tensor.id, piece) for tensor in moving for piece in tensor.slices]

    found = transfers("load", TensorRole.BOUNDARY_INPUT)
    found += (Statement("job", op.id, job) for op in subgraph.ops for job in op.jobs)
    found += transfers("store", TensorRole.BOUNDARY_OUTPUT)
    return sorted(found, key=lambda statement: _LEVELS[statement.slice.level])


def loop_nest(subgraph: SubgraphRecord, most: int | None = None) -> str:
    """Cut after `most` statements."""
    tensors = {tensor.id: tensor for tensor in subgraph.tensors}
    ops = {op.id: op for op in subgraph.ops}
    counts = (*subgraph.grid, subgraph.steps_per_tile)
    loops = _loops(subgraph)
    every = statements(subgraph)
    resident = [t for t in subgraph.tensors if t.role is TensorRole.RESIDENT][:most]
    lines = [
        (f"resident {shown(t.name)}", by(t.shape) + ("" if t.read else ", unread"))
        for t in resident
    ]
    entered = 0
    for kind, id, piece in every[:most]:
        level = _LEVELS[piece.level]
        around = [loop for loop in loops if loop.level <= level]
        for depth in range(entered, len(around)):
            lines.append(("    " * depth + around[depth].header, around[depth].note))
        entered = len(around)
        if piece.level == "epilogue":
            around = [loop for loop in around if _STEP not in loop.axes]
        axes = [axis for loop in around for axis in loop.axes if piece.limits[axis] < counts[axis]]
        guard = " and ".join(f"{'ijs'[axis]} < {piece.limits[axis]}" for axis in axes)
        note = f"{by(piece.shape)}, {'once' if piece.count == 1 else f'{piece.count:,} times'}"
        if kind == "job":
            text, note = _job(ops[id], piece, tensors), f"{note}: {shown(ops[id].name)}"
        else:
            text = f"{kind} {_sliced(tensors[id], *piece.parts)}"
        lines.append(("    " * len(around) + (f"if {guard}: " if guard else "") + text, note))
    retained = [t for t in subgraph.tensors if t.retained][:most]
    if most is not None and len(every) > most:
        lines.append((f"... and {len(every) - most:,} more statements", ""))
    lines += ((f"retain {shown(t.name)}", by(t.shape)) for t in retained)
    width = min(max(len(text) for text, _ in lines), _NOTE_COLUMN)
    return "\n".join(f"{text:{width}}  # {note}" if note else text for text, note in lines)


class _Loop(NamedTuple):
    level: int
    """The outermost level that is inside it."""
    axes: tuple[int, ...]
    header: str
    note: str


def _loops(subgraph: SubgraphRecord) -> list[_Loop]:
    """From the outside in, without those that go round once."""
    (rows, columns), steps, config = subgraph.grid, subgraph.steps_per_tile, subgraph.config
    loops = []
    if subgraph.traversal is None:
        header = f"for i, j in the {rows * columns:,} listed tiles:"
        loops.append(
            _Loop(_LEVELS["tile"], (_ROW, _COLUMN), header, f"w = {config.w}, h = {config.h}")
        )
    else:
        axes = [
            (_ROW, rows, f"h = {config.h}"),
            (_COLUMN, columns, f"w = {config.w}"),
        ]
        if subgraph.traversal is Traversal.COLUMN_SNAKE:
            axes.reverse()
        for level, (axis, count, note) in zip(("line", "tile"), axes, strict=True):
            if count > 1:
                snakes = bool(loops) and subgraph.traversal is not Traversal.RASTER
                header = f"for {'ij'[axis]} in {'back_and_forth' if snakes else 'range'}({count}):"
                loops.append(_Loop(_LEVELS[level], (axis,), header, note))
    if steps > 1:
        header = f"for s in range({steps}):"
        loops.append(_Loop(_LEVELS["step"], (_STEP,), header, f"k = {config.k}"))
    return loops


def _job(op: ExplainedOp, job: ExplainedSlice, tensors: dict[int, ExplainedTensor]) -> str:
    rows, columns = job.parts
    made = _some([_sliced(tensors[t], rows, columns) for t in op.outputs[: _MOST_OPERANDS + 1]])
    inputs = [tensors[id] for id in op.inputs[: _MOST_OPERANDS + 1]]
    if op.op_type is OpType.MATMUL:
        accumulates = "k" in job.loops and "k" not in job.parts
        depth, sign = ("k", "+=") if accumulates else ("all", "=")
        lhs, rhs = _sliced(inputs[0], rows, depth), _sliced(inputs[1], depth, columns)
        return f"{made} {sign} {lhs} @ {rhs}"
    height, width = tensors[op.outputs[0]].shape
    operands = [
        _sliced(
            t, rows if t.shape[0] == height else "all", columns if t.shape[1] == width else "all"
        )
        for t in inputs
    ]
    return f"{made} = f({_some(operands)})"


def _sliced(tensor: ExplainedTensor, rows: str, columns: str) -> str:
    return f"{shown(tensor.name)}[{_INDICES[rows]}, {_INDICES[columns]}]"


def _some(operands: list[str]) -> str:
    return ", ".join(operands[:_MOST_OPERANDS] + ["..."] * (len(operands) > _MOST_OPERANDS))
