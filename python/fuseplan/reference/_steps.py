"""A subgraph's steps: the jobs and slices that each needs, and so its latency and working set.

Slices and jobs are plain tuples, since a long schedule makes hundreds of millions of them.
"""

import math
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Literal, NamedTuple

from fuseplan.reference._subgraph import Tile, TiledAction, ceil_div

Kind = Literal["row", "col", "k", "all"]


class Part(NamedTuple):
    """A stretch of one axis: the `number`-th run of `h`, `w` or `k`, or all of it."""

    kind: Kind
    number: int
    length: int


Slice = tuple[int, Part, Part]
"""A tensor id, a part of its rows and a part of its columns."""

Job = tuple[int, Part, Part, Part | None]
"""An op id, the rows and columns of its output and, for a MatMul, a part of its depth."""


@lru_cache(maxsize=1 << 10)
def all_of(extent: int) -> Part:
    return Part("all", 0, extent)


@lru_cache(maxsize=1 << 15)
def run_of(extent: int, kind: Kind, number: int, run: int) -> Part:
    """The last run is cut at the edge, and an only run is the whole axis."""
    if run >= extent:
        return all_of(extent)
    return Part(kind, number, min(run, extent - number * run))


def size(piece: Slice) -> int:
    _, rows, columns = piece
    return rows.length * columns.length


def tile_slice(sub: TiledAction, tensor: int, tile: Tile) -> Slice:
    height, width = sub.shape(tensor)
    return tensor, run_of(height, "row", tile[0], sub.h), run_of(width, "col", tile[1], sub.w)


def job_inputs(sub: TiledAction, job: Job) -> list[Slice]:
    op_id, rows, columns, depth = job
    op = sub.ops[op_id]
    if depth is not None:
        lhs, rhs = op.input_tensor_ids
        return [(lhs, rows, depth), (rhs, depth, columns)]
    height, width = sub.output_shape(op)
    return [
        (
            tensor.id,
            rows if tensor.height == height else all_of(tensor.height),
            columns if tensor.width == width else all_of(tensor.width),
        )
        for tensor in map(sub.tensors.__getitem__, op.input_tensor_ids)
    ]


def operand_job(sub: TiledAction, piece: Slice) -> Job:
    """The job that makes a slice of a tensor produced in this subgraph."""
    tensor, rows, columns = piece
    op = sub.producer[tensor].id
    return op, rows, columns, all_of(sub.depth[op]) if op in sub.depth else None


def needs_of_steps(sub: TiledAction, tile: Tile) -> Iterator[tuple[set[Job], set[Slice]]]:
    """The jobs and the held slices of each step of a tile, in turn."""
    ops = sub.tile_ops(tile)
    places = [(op, *tile_slice(sub, op.output_tensor_ids[0], tile)[1:]) for op in ops]
    matmuls = [(op.id, r, c, sub.depth[op.id]) for op, r, c in places if op.id in sub.depth]
    pointwise = [(op, r, c) for op, r, c in places if op.id not in sub.depth]

    steps = sub.step_count(ops)
    for s in range(steps):
        jobs: set[Job] = set()
        needed: list[Slice] = []
        for matmul, rows, columns, depth in matmuls:
            if s * sub.k < depth:
                job: Job = (matmul, rows, columns, run_of(depth, "k", s, sub.k))
                jobs.add(job)
                needed += job_inputs(sub, job)
        if s == steps - 1:
            for op, rows, columns in pointwise:
                job = (op.id, rows, columns, None)
                jobs.add(job)
                needed += (p for p in job_inputs(sub, job) if not sub.is_chained(op, p[0]))

        held: set[Slice] = set()
        # Kept apart from `jobs`: a tile job that is also an operand job does need its chained
        # inputs, as operands.
        operand_jobs: set[Job] = set()
        while needed:
            piece = needed.pop()
            if piece[0] in sub.producer:
                job = operand_job(sub, piece)
                if job not in operand_jobs:
                    operand_jobs.add(job)
                    needed += job_inputs(sub, job)
            elif piece[0] not in sub.resident:
                held.add(piece)
        jobs |= operand_jobs
        yield jobs, held


def whole_inputs(sub: TiledAction) -> set[int]:
    """The boundary inputs that some step of tile 0 holds entire."""
    return {
        tensor
        for _, held in needs_of_steps(sub, (0, 0))
        for tensor, rows, columns in held
        if rows.kind == columns.kind == "all"
    }


def job_cost(sub: TiledAction, job: Job) -> float:
    op_id, rows, columns, depth = job
    op = sub.ops[op_id]
    output = sub.tensors[op.output_tensor_ids[0]]
    cost = (
        op.base_cost
        * _passes(rows, output.height, sub.native_h)
        * _passes(columns, output.width, sub.native_w)
    )
    return cost if depth is None else cost * depth.length / sub.depth[op_id]


def _passes(part: Part, extent: int, native: int) -> float:
    if part.kind in ("row", "col"):
        return 1
    return ceil_div(extent, native) * part.length / extent


class Step(NamedTuple):
    tile: Tile
    number: int
    """Its place within the tile, from 0."""
    loaded: list[Slice]
    stored: list[Slice]
    compute_time: float
    memory_time: float

    def moved(self) -> Counter[int]:
        """Elements loaded or stored, by tensor id."""
        elements: Counter[int] = Counter()
        for piece in self.loaded + self.stored:
            elements[piece[0]] += size(piece)
        return elements


def steps(sub: TiledAction) -> Iterator[Step]:
    """Every step of a legal subgraph, in the order in which they run."""
    bandwidth = sub.hardware.slow_memory_bandwidth
    whole = whole_inputs(sub)
    first = True
    previous_jobs: set[Job] = set()
    previous_held: set[Slice] = set()
    for tile in sub.tiles():
        last = sub.step_count(sub.tile_ops(tile)) - 1
        for s, (jobs, held) in enumerate(needs_of_steps(sub, tile)):
            loaded = [piece for piece in held - previous_held if piece[0] not in whole]
            if first:
                loaded += ((t, all_of(sub.shape(t)[0]), all_of(sub.shape(t)[1])) for t in whole)
            stored = []
            if s == last:
                stored = [tile_slice(sub, t, tile) for t in sub.live_sinks(tile) if t in sub.stored]
            # `fsum` gives the same bits in whatever order a set is read.
            compute = math.fsum([job_cost(sub, job) for job in jobs - previous_jobs])
            yield Step(
                tile, s, loaded, stored, compute, sum(map(size, loaded + stored)) / bandwidth
            )
            first, previous_jobs, previous_held = False, jobs, held


def latency(sub: TiledAction) -> float:
    return math.fsum(max(step.compute_time, step.memory_time) for step in steps(sub))


def working_set(sub: TiledAction) -> Counter[int]:
    """Elements of room, by tensor id."""
    whole = whole_inputs(sub)
    tensors = sub.tensors | sub.resident
    room = Counter({t: tensors[t].size for t in whole | sub.retained | sub.resident.keys()})

    [(_, held_last)] = deque(needs_of_steps(sub, (0, 0)), maxlen=1)
    _, held = next(needs_of_steps(sub, (0, 0)))
    held |= {(t, r, c) for t, r, c in held_last if "k" not in (r.kind, c.kind)}
    for piece in held:
        if piece[0] not in whole:
            room[piece[0]] += size(piece)

    def tile_zero_room(outputs: Iterable[int]) -> Counter[int]:
        return Counter(
            {t: size(tile_slice(sub, t, (0, 0))) for t in outputs if t not in sub.retained}
        )

    ops = sub.tile_ops((0, 0))
    accumulators = []
    if sub.step_count(ops) > 1:
        accumulators = [op.output_tensor_ids[0] for op in ops if op.id in sub.depth]
    return room + max(tile_zero_room(sub.sinks), tile_zero_room(accumulators), key=Counter.total)
