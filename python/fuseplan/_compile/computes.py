"""The computes and rescales. Products are in `products`."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from fuseplan._compile import products
from fuseplan._compile.code import Column
from fuseplan._compile.formats import FLOAT32, centring
from fuseplan._compile.masks import clear_skipped, is_masked, making
from fuseplan._compile.plan import Compute
from fuseplan._compile.points import COMBINED, IDENTITIES, LANES, Loops, fill, least, number
from fuseplan._compile.rooms import LOADS, STORES, Pointers, Rooms, Site
from fuseplan._compile.transfers import move, transfer
from fuseplan._compile.views import Lengths, Linear, Point, Read, View, linear, read_of
from fuseplan._core.chip.expressions import Call, Expression, Index
from fuseplan._core.chip.ops import Op

_CLAUSES = {"sum": "+", "prod": "*", "max": "max", "min": "min"}


def compute(rooms: Rooms, own: Compute) -> Site:
    plan, op, target = rooms.plan, own.op, rooms.plan.buffers[own.target]
    site = rooms.site(visits := plan.busy(own, own.body))
    function, loops = site.function, Loops.over(site.function, visits.tile(own))
    sources = {
        read: buffer
        for buffer in plan.buffers
        for reader, read in buffer.readers
        if reader == own.number and not buffer.shared
    }
    views = {x.number: rooms.view(x, visits) for x in sources.values()}
    table = next((x for x in plan.buffers if own.number in x.pickers and not x.shared), None)
    for at in views:
        if (writer := plan.buffers[at].writer) is not None:
            clear_skipped(rooms, plan.computes[writer], function, visits)
    loops.prepare(
        [op.value], op.operands, lambda at, _: (views[sources[at].number], sources[at].tensor.shape)
    )
    point, sums = loops.point(op.output, is_output=True), rooms.sums(target, visits)
    value, coded = op.value, sums.format
    if centred := coded.slot is not None and centring(op):
        # It writes the codes themselves, and leaves the zero point for its readers.
        value, sums = centred[0], sums._replace(format=coded._replace(slot=None))
    output = loops.use(read_of(sums, point, target.tensor.shape, loops.lengths))
    with _summing(rooms, own, site, sums) as adds:
        if op.kind == "contraction":
            products.product(rooms, own, loops, output, adds)
        elif op.kind == "softmax":
            _softmax(rooms, own, site, loops, output)
        elif op.kind == "lookup":
            _lookup(rooms, own, loops, output, table and rooms.view(table, visits))
        else:
            _vector(op, value, loops, output, adds)
    if centred:
        function.add(f"{least(coded)} = {number(coded.least)} - {loops.value(centred[1])};")
    return site


def _begins(rooms: Rooms, own: Compute, site: Site) -> Column:
    """Whether each tile is the first to add to its sums."""
    tile, around = site.visits.tile(own), site.visits.up(rooms.plan.summing(own)).tile(own)
    begins = site.visits.boxes(rooms.plan.buffers[own.target])[LOADS] == 0
    for at, rank in enumerate(own.op.ranks):
        begins &= at not in own.summed or tile[rank][0] == around[rank][0]
    return begins


@contextmanager
def _summing(rooms: Rooms, own: Compute, site: Site, sums: View) -> Iterator[Column]:
    """Begins and finishes the sums around a tile's work. Gives whether the tile adds to them."""
    plan, function, visits = rooms.plan, site.function, site.visits
    target, body = plan.buffers[own.target], plan.summing(own)
    view, box = rooms.view(target, visits), rooms.output_box(own, visits.up(body))
    (is_first, is_last), adds = visits.ends(body), ~_begins(rooms, own, site)
    if is_masked(rooms, own) and (outer := making(rooms, own)) < body:
        for _ in function.when(visits.ends(outer)[0], "opens"):
            fill(function, view, rooms.output_box(own, visits.up(outer)))
    if is_masked(rooms, own) or not all(own.dense_axes):
        for _ in function.when(is_first & (visits.boxes(target)[LOADS] == 0), "begins"):
            fill(function, sums, box)
        adds = True
    yield adds
    is_apart = (target.number, "accumulator") in plan.pieces
    for _ in function.when(is_last & is_apart, "finishes"):
        fill(function, view, box, sums)
    if is_told(rooms, own) and own.merged_after is None:
        for _ in function.when(is_last, "finishes"):
            far = rooms.whole(target.tensor)
            transfer(function, "FP_STORE, FP_DRAM", "FP_FREE", box, view, far)


def is_told(rooms: Rooms, own: Compute) -> bool:
    """Whether it makes a cache's positions, which the DMA engine needs, and nothing stores them."""
    buffers = (x for x in rooms.plan.buffers if x.writer == own.number and x.home is None)
    writes = rooms.model.mapping.workload._writes
    is_position = any(own.op.output.tensor in write.positions for write in writes)
    return is_position and not any(x.table[:, STORES].any() for x in buffers)


def _vector(op: Op, made: Expression, loops: Loops, output: Read, adds: Column) -> None:
    function, how = loops.function, op.reduction or "sum"
    loops.may_be_infinite = how in ("max", "min")
    kept = dict.fromkeys(rank for index in op.output.indices for rank, _ in index.terms)
    inner = loops.order(loops.variables(rank for rank in op.ranks if rank not in kept))
    outer = loops.order(loops.variables(kept))
    loops.declare(outer, inner)

    def finish(value: str) -> None:
        if np.any(adds):
            is_there = [loops.condition(output), function.value(adds, "adds")]
            test = " && ".join(x for x in is_there if x not in ("", "1"))
            before = loops.get(output)
            before = f"{test} ? {before} : {number(IDENTITIES[how])}" if test else before
            value = loops.call(COMBINED[how], loops.let(before, "before"), value)
        loops.put(output, value)

    if not inner:
        with loops.each(outer, ""):
            finish(loops.value(made))
    elif outer and _runs_across(loops, op, outer, inner):
        _reduce_across(loops, op, outer, inner, finish)
    else:
        with loops.each(outer):
            function.add(f"{loops.real} total = {number(IDENTITIES[how], loops.real)};")
            _reduce(loops, inner, how, op.value)
            finish("total")


def _runs_across(loops: Loops, op: Op, outer: Lengths, inner: Lengths) -> bool:
    """Whether neighbouring results fill a vector better than one result's terms do."""

    def run(lengths: Lengths) -> int:
        name = next(reversed(lengths))
        strides = (np.max(np.abs(x.at.factor(name))) for y in op.operands for x in loops.reads(y))
        return int(np.max(lengths[name])) * (max(strides, default=0) <= 2)

    return run(inner) < LANES <= run(outer) and all(len(x.parts) == 1 for x in op.operands)


def _reduce_across(
    loops: Loops, op: Op, outer: Lengths, inner: Lengths, finish: Callable[[str], None]
) -> None:
    """A stretch of results at a time, as a pool or a sum of columns needs."""
    function, how, (*others, last) = loops.function, op.reduction or "sum", outer
    total, others_in_use = f"totals[{last} - from]", [*others, *inner]

    def add(expression: str) -> None:
        function.add(f"{total} = {loops.call(COMBINED[how], total, expression)};")

    with loops.each({x: outer[x] for x in others}), loops.stretches(outer[last]):
        loops.running("totals", IDENTITIES[how])
        with loops.each(inner):
            function.add("ix low = from, high = to;")
            bounds = [x for y in op.operands for x in loops.reads(y)[0].bounds]
            for index, size in bounds:
                at, step = index.text(function, others_in_use), index.factor(last)
                function.add(
                    f"fp_narrow({at}, {function.value(step, 'step')}, {size}, &low, &high);"
                )
            for ends in [("from", "low"), ("high", "to")] * bool(bounds):
                with loops.between(last, *ends):
                    add(loops.value(op.value))
            with loops.between(last, "low", "high", is_simd=True):
                add(loops.value(op.value, is_inside=True))
        with loops.between(last, "from", "to", is_simd=True):
            finish(total)


def _reduce(loops: Loops, lengths: Lengths, how: str, expression: Expression) -> None:
    """Into `total`."""
    function, clause = loops.function, f"reduction({_CLAUSES[how]}:total)"
    if how in ("sum", "prod"):
        with loops.each(lengths, clause):
            function.add(f"total {_CLAUSES[how]}= {loops.value(expression)};")
        return
    function.add("int has_nan = 0;")
    with loops.each(lengths, f"{clause} reduction(|:has_nan)"):
        value = loops.value(expression)
        function.add(f"total = {value} {'>' if how == 'max' else '<'} total ? {value} : total;")
        function.add(f"has_nan |= isunordered({value}, {value});")
    function.add("if (has_nan) total = NAN;")


def is_rescaled(rooms: Rooms, reader: Compute) -> bool:
    return any(body > rooms.plan.buffers[reader.target].body for body in reader.summing_loops)


def _softmax(rooms: Rooms, own: Compute, site: Site, loops: Loops, output: Read) -> None:
    """Each piece of a row is divided by the total so far, and its reader's sums are rescaled."""
    function, op, reads = site.function, own.op, []
    reader = next((x for x in rooms.plan.computes if x.streamed_by == own.number), None)
    if reader and (is_rescaled(rooms, reader) or reader.merged_after is not None):
        views = rooms.statistics(reader, site.visits)
        views += [rooms.factors(reader, site.visits)] if is_rescaled(rooms, reader) else []
        # Within a part, a loop above those on the softmax's axes may run through a row again.
        cuts = (x for x in reader.summing_loops if x > reader.in_flight)
        bodies = [next((rooms.plan.bodies[x].parent for x in cuts), own.body)]
        for body in dict.fromkeys([reader.in_flight] * is_masked(rooms, reader) + bodies):
            for _ in function.when(site.visits.ends(body)[0], "begins"):
                rows = rooms.rows(reader, site.visits.up(body))
                fill(function, views[0], rows, -math.inf)
                fill(function, views[1], rows)
        reads = [loops.use(Read(x, x.locate(loops.point(op.output)))) for x in views]
    inner = loops.order(loops.variables(op.axes))
    outer = loops.joined(loops.variables(rank for rank in op.ranks if rank not in op.axes))
    loops.declare(outer, inner)
    exp = "fp_small_exp" if loops.real == "float" else "exp"
    with loops.each(outer):
        peak = loops.get(reads[0]) if reads else "-INFINITY"
        function.add(f"{loops.real} peak = {peak}, total = 0;")
        shift = _weights(loops, inner, output, _without_division(op.value), exp)
        if reads:
            carried = f"{loops.get(reads[1])} * {exp}({loops.get(reads[0])} - {shift})"
            function.add(f"total += {(carried := loops.let(carried, 'carried'))};")
            loops.put(reads[0], "peak")
            loops.put(reads[1], "total")
        share = loops.let("total == 0 ? 1 : 1 / total", "share")
        for factor in reads[2:]:
            loops.put(factor, f"{carried} * {share}")
        with loops.each(inner, ""):
            loops.put(output, f"{loops.get(output)} * {share}")


def _weights(loops: Loops, row: Lengths, output: Read, scores: Expression, exp: str) -> str:
    """Writes a row's exponentials, raises `peak` and adds to `total`. Gives what it subtracted."""
    function, shifted = loops.function, "peak == -INFINITY ? 0 : peak"
    is_run = len(row) == 1 and np.all(output.at.factor(*row) == 1) and not output.bounds
    if is_run and output.view.format == FLOAT32 and loops.real == "float":
        # The compiler keeps one vector of sums, each of which waits for the one before.
        first = output.at.text(function, (x for x in loops.variables_in_use if x not in row))
        run = f"&{loops.get(output, first)}, {function.value(next(iter(row.values())), 'length')}"
        with loops.each(row, ""):
            loops.put(output, loops.value(scores))
        function.add(f"peak = fp_greatest({run}, peak);")
        shift = loops.let(shifted, "shift")
        with loops.each(row, ""):
            loops.put(output, f"{exp}({loops.get(output)} - {shift})")
        function.add(f"total = fp_total({run});")
        return shift
    with loops.each(row, "reduction(max:peak)"):
        score = loops.value(scores)
        function.add(f"peak = {score} > peak ? {score} : peak;")
    shift = loops.let(shifted, "shift")
    with loops.each(row, "reduction(+:total)"):
        weight = loops.let(f"{exp}({loops.value(scores)} - {shift})", "weight")
        loops.put(output, weight)
        function.add(f"total += {weight};")
    return shift


def _without_division(value: Expression) -> Expression:
    """Scores are mostly scaled and then shifted, and a last bit of those changes nothing."""
    match value:
        case Call("div", (top, float(bottom))) if 1e-30 < abs(bottom) < 1e30:
            return Call("mul", (top, 1 / bottom))
        case Call("add" | "sub" as function, arguments):
            return Call(function, tuple(map(_without_division, arguments)))
        case Call("where", (test, *choices)):
            return Call("where", (test, *map(_without_division, choices)))
    return value


def rescale(rooms: Rooms, own: Compute) -> Site:
    site = rooms.site(visits := rooms.plan.busy(own, own.body))
    is_first = visits.ends(own.in_flight)[0] if is_masked(rooms, own) else _begins(rooms, own, site)
    for _ in site.function.when(~is_first, "has_sums"):
        loops, sums = (
            Loops.over(site.function, visits.tile(own)),
            rooms.sums(rooms.plan.buffers[own.target], visits),
        )
        factors = rooms.factors(own, visits)
        output = loops.use(Read(sums, sums.locate(loops.point(own.op.output, is_output=True))))
        factor = loops.use(Read(factors, factors.locate(loops.point(rooms.scores(own)))))
        kept = (rank for index in own.op.output.indices for rank, _ in index.terms)
        loops.declare(order := loops.order(loops.variables(kept)))
        with loops.each(order, ""):
            loops.put(output, f"{loops.get(output)} * {loops.get(factor)}")
    return site


def picked(
    rooms: Pointers, loops: Loops, picks: tuple[Expression, ...], names: tuple[str, str]
) -> list[str]:
    """For each axis of a table, the index. `names` are the picker's and the table's."""
    shape = rooms.model.mapping.workload.tensors[names[1]].shape
    indices = []
    for pick, size in zip(picks, shape, strict=True):
        if isinstance(pick, Index) and not linear(pick, loops.ranks).may_leave(size, loops.lengths):
            indices.append(f"({loops.index(linear(pick, loops.ranks))})")
        else:
            indices.append(rooms.pick(loops.value(pick), size, *names))
    return [f"{x} * {math.prod(shape[at + 1 :])}" for at, x in enumerate(indices)]


def _lookup(rooms: Rooms, own: Compute, loops: Loops, output: Read, on_chip: View | None) -> None:
    function, op = loops.function, own.op
    assert op.table is not None
    assert isinstance(op.value, Call)
    tensor, picks = rooms.model.mapping.workload.tensors[op.table], op.value.arguments
    table = on_chip or rooms.whole(tensor)
    # Along these ranks the picks lie evenly, so one transfer takes them all.
    even = [list(op.ranks)[at] for at, _ in reversed(own.table_strides)]
    affine = {at: linear(x, loops.ranks) for at, x in enumerate(picks) if isinstance(x, Index)}
    if on_chip or any(x.may_leave(tensor.shape[at], loops.lengths) for at, x in affine.items()):
        even = []
    inner = {name: loops.lengths[name] for name in loops.variables(even)}
    outer = {x: loops.lengths[x] for x in loops.variables(op.ranks) if x not in inner}
    read = loops.use(Read(table, Linear())) if on_chip else None
    loops.declare(outer)
    with loops.each(outer):
        at = " + ".join(picked(rooms, loops, picks, (op.name, op.table))) or "0"
        if read:
            loops.put(output, loops.get(read, at))
            return
        function.add(f"const ix from = {at}, to = {loops.index(output.at)};")
        far = Linear("from", table.locate(Point(affine)).factors)
        near = output.view, Linear("to", output.at.factors)
        move(function, "FP_LOAD, FP_DRAM", "FP_ROWS", inner, near, (table, far))
