"""A contraction's tile, as a call of `fp_product`."""

import math
from typing import NamedTuple

import numpy as np

from fuseplan._compile.code import Column, Function
from fuseplan._compile.formats import FLOAT32
from fuseplan._compile.plan import Compute
from fuseplan._compile.points import LANES, Loops, least, number
from fuseplan._compile.rooms import Rooms
from fuseplan._compile.views import Read, elements
from fuseplan._core.chip.expressions import Access, Operand

# For each width of runtime/product.c's vectors.
_GATHERED_ROWS = {8: 48, 16: 64}


class Arrangement(NamedTuple):
    """The operands as `a` and `b`, and the ranks of the batch, `m`, `n` and `k`."""

    a: Operand
    b: Operand
    groups: tuple[list[str], ...]


def _ranks(*accesses: Access) -> list[str]:
    """From the outermost in memory."""
    indices = (index for access in accesses for index in access.indices)
    terms = (x for index in indices for x in sorted(index.terms, key=lambda x: -abs(x[1])))
    return list(dict.fromkeys(rank for rank, _ in terms))


def arranged(rooms: Rooms, own: Compute) -> Arrangement:
    """Either operand can lie along the vectors. This way costs the portable hook less."""
    op, tensors = own.op, rooms.model.mapping.workload.tensors
    tile = rooms.plan.busy(own, own.body).tile(own)
    lengths = {rank: int(length.max()) for rank, (_, length) in tile.items()}
    extents = {rank: range(extent) for rank, extent in op.ranks.items()}
    # The array of `host` is as wide as a panel.
    lanes = 16 if rooms.chip.array[1] >= 32 else 8

    def ranks(*accesses: Access) -> list[str]:
        return [rank for rank in _ranks(*accesses) if lengths[rank] > 1]

    def is_weight(operand: Operand) -> bool:
        return all(tensors[x.tensor].kind == "weight" for x in operand.parts)

    def is_plain(operand: Operand) -> bool:
        [first, *others] = operand.parts
        spans = zip(
            (x.span(extents) for x in first.indices), tensors[first.tensor].shape, strict=True
        )
        is_inside = all(span.start >= 0 and span.stop <= size for span, size in spans)
        return is_inside and not others and rooms.model.formats[first.tensor] == FLOAT32

    def runs_along(access: Access, group: list[str]) -> bool:
        last = next((x for x in reversed(access.indices) if ranks(Access("", (x,)))), None)
        return bool(group and last and (group[-1], 1) in last.terms)

    def arrangement(a: Operand, b: Operand) -> Arrangement:
        kept, left, right = ranks(op.output), ranks(*a.parts), ranks(*b.parts)
        m = [x for x in kept if x in left and x not in right]
        n = [x for x in kept if x in right and x not in left]
        stored = [*left, *right] if is_weight(b) else [*right, *left]
        k = [x for x in dict.fromkeys([*stored, *lengths]) if x not in kept and lengths[x] > 1]
        if k and lengths[k[-1]] < LANES:
            # Along the panel's own axis, each step of a window meets other padding.
            terms = ([x for x, _ in index.terms] for part in b.parts for index in part.indices)
            sliding = {x for own in terms if set(n[-1:]) & set(own) for x in own}
            k.append(k.pop(k.index(max(reversed(k), key=lambda x: (lengths[x], x not in sliding)))))
        return Arrangement(a, b, ([x for x in kept if x not in (*m, *n)], m, n, k))

    def cycles(way: Arrangement) -> float:
        m, n, k = (math.prod(lengths[x] for x in group) for group in way.groups[1:])
        panels, first = -(-n // (2 * lanes)), way.b.parts[0]
        is_run = is_weight(way.b) or runs_along(first, way.groups[2])
        gathering = k * panels * (3 if is_run else 8 if runs_along(first, way.groups[3]) else 16)
        if not is_plain(way.a):
            gathering = gathering * -(-m // _GATHERED_ROWS[lanes]) + m * k
        writing = m * n * (0.1 if runs_along(op.output, way.groups[2]) else 1.5)
        return k * max(m, 4) * -(-n // lanes) / 2 + gathering + writing

    return min(arrangement(*op.operands), arrangement(*op.operands[::-1]), key=cycles)


def order_weights(rooms: Rooms) -> None:
    """A weight that only one product reads lies in the order in which that goes through it."""
    for buffer in rooms.plan.buffers:
        is_laid_out = buffer.tensor.kind == "weight" and buffer.home is None and not buffer.shared
        if not is_laid_out or buffer.kind != "read" or len(buffer.readers) > 1:
            continue
        own = rooms.plan.computes[buffer.readers[0][0]]
        if own.op.kind == "contraction" and len(rooms.plan.busy(own, own.body).rows):
            access = [x for y in own.op.operands for x in y.parts][buffer.readers[0][1]]
            batch, m, n, k = arranged(rooms, own).groups
            places = {rank: at for at, rank in enumerate([*batch, *m, *k, *n])}
            keys = [
                max((places.get(x, -1) for x, _ in y.terms), default=-1) for y in access.indices
            ]
            rooms.orders[buffer.number] = sorted(range(len(keys)), key=keys.__getitem__)


def product(rooms: Rooms, own: Compute, loops: Loops, output: Read, adds: Column) -> None:
    function, way = loops.function, arranged(rooms, own)
    batch, *rest = (loops.joined(loops.variables(group)) for group in way.groups)
    groups = [batch, *(group or {"": 1} for group in rest)]
    names = [name for group in groups for name in group]
    ends = ", ".join(map(str, np.cumsum([len(group) for group in groups])))
    lengths = function.values((x for group in groups for x in group.values()), "length")
    function.add(f"fp_product(core, &(fp_tile){{{ends}, {lengths},")
    for letter, operand in ("a", way.a), ("b", way.b):
        parts, fill = (
            [_part(function, x, names) for x in loops.reads(operand)],
            number(operand.fill),
        )
        function.add(
            f"    .{letter} = {{{len(parts)}, (fp_part[]){{{', '.join(parts)}}}, {fill}}},"
        )
    function.add(
        f"    .c = {_part(function, output, names)},",
        f"    .scale = {number(own.op.scale)}, .adds = {function.value(adds, 'adds')}}});",
    )


def _part(function: Function, read: Read, names: list[str]) -> str:
    bounds = []
    for index, size in read.bounds:
        factors = function.values(map(index.factor, names), "factor")
        bounds.append(f"{{{function.value(index.start, 'index')}, {size}, {factors}}}")
    listed = f"(fp_bound[]){{{', '.join(bounds)}}}" if bounds else "NULL"
    code = f"{least(read.view.format)}, {number(read.view.format.scale)}"
    room = function.value(elements(read.view.box), "size")
    box = read.view.described(function, read.at, names)
    return f"{{{box}, {room}, {len(bounds)}, {listed}, {code}}}"
