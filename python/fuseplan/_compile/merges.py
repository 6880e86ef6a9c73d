"""The merge of the parts that cores have made of one sum.

The parts stream through the vector units. So the gather and the put only say what moves, and the
add reads and writes it, in short stretches of the tile's rows that the cores take in turn.
"""

import numpy as np

from fuseplan._compile.code import Function
from fuseplan._compile.computes import is_told
from fuseplan._compile.plan import Compute, Visits
from fuseplan._compile.points import COMBINED, IDENTITIES, Loops
from fuseplan._compile.rooms import THERE, Rooms, Site
from fuseplan._compile.transfers import each_within, move_part, route, shape_of, transfer
from fuseplan._compile.views import Box, Linear, Point, Read, points_of


def _parts(rooms: Rooms, own: Compute) -> Visits:
    buffer = rooms.plan.buffers[own.target]
    return rooms.plan.visits(buffer.body).where(buffer.table[:, THERE] > 0)


def _site(rooms: Rooms, own: Compute, *, on_every_core: bool = False) -> Site:
    body = rooms.merging(own)
    rows = np.unique(_parts(rooms, own).up(body).rows)
    return rooms.site(Visits(rooms.plan, body, rows), on_every_core=on_every_core)


def gather(rooms: Rooms, own: Compute) -> Site:
    site, way = _site(rooms, own), route(rooms.plan.buffers[own.target], "LOAD")
    for function, parts in each_within(site, _parts(rooms, own)):
        move_part(function, way, [], rooms.part(own, parts))
    return site


def put(rooms: Rooms, own: Compute) -> Site:
    site, buffer = _site(rooms, own), rooms.plan.buffers[own.target]
    box, far = rooms.output_box(own, site.visits), rooms.far(buffer, site.visits)
    transfer(site.function, route(buffer, "STORE"), shape_of(buffer), box, None, far)
    return site


def add(rooms: Rooms, own: Compute) -> Site:
    site, buffer = _site(rooms, own, on_every_core=True), rooms.plan.buffers[own.target]
    function, box = site.function, rooms.output_box(own, site.visits)
    lengths, point = points_of(box)
    *outer, last = lengths or ["i0"]
    loops, views = Loops(function, lengths, {}), [rooms.far(buffer, site.visits)]
    views += [rooms.whole(buffer.tensor)] if is_told(rooms, own) else []
    outputs = [loops.use(Read(view, view.locate(point))) for view in views]
    if rooms.partial(own).bits > 32:
        loops.real = "double"
    loops.declare(lengths)
    function.add("ix turn = 0;")
    with loops.each({name: lengths[name] for name in outer}), loops.stretches(lengths.get(last, 1)):
        function.add("if (turn++ % core->cores != core->id) continue;")
        starts = {"sums": IDENTITIES[own.op.reduction or "sum"]}
        if own.streamed_by is not None:
            starts |= {"peaks": -np.inf, "totals": 0}
        for name, value in starts.items():
            loops.running(name, value)
        for inner, parts in each_within(site, _parts(rooms, own)):
            around = rooms.output_box(own, parts.up(site.visits.body))
            _add_part(rooms, own, Loops(inner, lengths, {}), parts, around, loops.real)
        with loops.between(last, "from", "to"):
            for output in outputs:
                loops.put(output, f"sums[{last} - from]")
    return site


def _add_part(
    rooms: Rooms, own: Compute, loops: Loops, parts: Visits, around: Box, real: str
) -> None:
    """What it has of the stretch."""
    function, (lengths, point) = loops.function, points_of(around)
    sums, *statistics = rooms.part(own, parts)
    reads = [loops.use(Read(sums, sums.locate(point)))]
    if statistics:
        indices = enumerate(rooms.scores(own).indices)
        row = {at: point.ranks.get(x, Linear()) for at, y in indices for x, _ in y.terms}
        reads += [loops.use(Read(x, x.locate(Point(row)))) for x in statistics]
    loops.real = real
    loops.declare(lengths)
    last, first, end = "i0", "0", "1"
    for last, side, whole in zip(lengths, sums.box, around, strict=True):
        first = function.value(side.start - whole.start, "start")
        end = function.value(side.start - whole.start + side.length, "end")
        if side is not sums.box[-1]:
            function.add(f"if ({last} < {first} || {last} >= {end}) continue;")
    function.add(f"const ix stop = {end} < to ? {end} : to;")
    with loops.between(last, f"{first} > from ? {first} : from", "stop"):
        value, total = loops.let(loops.get(reads[0])), f"sums[{last} - from]"
        if statistics:
            _weigh(function, loops, reads, f"[{last} - from]", value)
        else:
            function.add(
                f"{total} = {loops.call(COMBINED[own.op.reduction or 'sum'], total, value)};"
            )


def _weigh(function: Function, loops: Loops, reads: list[Read], at: str, value: str) -> None:
    """Each part is a mean, and counts by its share of the softmax's total."""
    peak = loops.let(loops.get(reads[1]), "peak")
    higher = loops.let(f"{peak} > peaks{at} ? {peak} : peaks{at}", "higher")
    shift = loops.let(f"{higher} == -INFINITY ? 0 : {higher}", "shift")
    old = loops.let(f"totals{at} * {loops.call('exp', f'peaks{at} - {shift}')}", "old")
    new = loops.let(f"{loops.get(reads[2])} * {loops.call('exp', f'{peak} - {shift}')}", "own")
    function.add(
        f"peaks{at} = {higher}, totals{at} = {old} + {new};",
        f"sums{at} = totals{at} == 0 ? 0 : (sums{at} * {old} + {value} * {new}) / totals{at};",
    )
