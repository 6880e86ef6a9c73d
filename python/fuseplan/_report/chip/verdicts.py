"""Decides why two ops are apart: by a rule, or by pricing mappings that have them together."""

import math
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple, TypeVar

from fuseplan._core.chip.cost import Cost
from fuseplan._core.chip.evaluate import evaluate
from fuseplan._core.chip.mapping import Mapping
from fuseplan._core.chip.nodes import MAX_KERNEL_OPS
from fuseplan._core.chip.solve import objective_value
from fuseplan._core.wording import shown
from fuseplan._report.chip.records import FusionRecord, MappingRecord
from fuseplan._report.chip.splicing import MOST_SEARCHED_OPS, Ops, Splicer, Unfitted

_Record = TypeVar("_Record", bound=FusionRecord)

# Values this close, relative to their size, differ only by rounding.
_SAME_VALUE = 1e-9
# The share of the latency below which a boundary is not worth a search.
_NEGLIGIBLE = 0.002


class Boundary(NamedTuple):
    """A tensor that passes from one kernel to another, at `times` like places."""

    dram_bytes: int
    """At each place: its store, and the reader's loads. A held tensor has none."""
    times: int
    verdict: FusionRecord


def judged(
    record: type[_Record], splicer: Splicer, current: Cost, objective: str, a: int, b: int
) -> _Record:
    ops, graph = splicer.mapping.workload.ops, splicer.graph
    homes = splicer.kernel_of[a], splicer.kernel_of[b]
    verdict = partial(
        record, ops=(ops[a].name, ops[b].name), kernels=homes, objective=objective, current=current
    )
    if homes[0] == homes[1]:
        return verdict("already_fused")
    if rule := _broken_rule(splicer, a, b):
        return verdict("forbidden", detail=rule)
    if not (joins := graph.below([a]) & graph.below([b])):
        detail = "no op depends on both, and the mapper's kernels all lead to one last op"
        return verdict("not_searched", detail=detail)
    fewest = tuple(sorted(graph.below([a, b]) & graph.above([min(joins)])))
    if not (groups := list(filter(splicer.is_searchable, _groups(splicer, fewest)))):
        detail = (
            f"the kernel would have {len(fewest):,} ops, and the search takes {MOST_SEARCHED_OPS}"
            if len(fewest) > MOST_SEARCHED_OPS
            else f"they first meet in {shown(ops[fewest[-1]].name)}, by way of a lookup's table"
        )
        return verdict("not_searched", detail=detail)

    tried = [
        (x, tuple(ops[op].name for op in own)) for own in groups for x in splicer.attempts(own)
    ]
    priced = [(evaluate(x), x, names) for x, names in tried if isinstance(x, Mapping)]
    if not priced:
        rooms = [
            (x.room_bytes, own) for x, own in tried if isinstance(x, Unfitted) and x.room_bytes
        ]
        room, names = min(rooms) if rooms else (None, tried[0][1])
        return verdict("no_room", fused_ops=names, room_bytes=room)
    cost, mapping, names = min(priced, key=lambda x: objective_value(x[0], objective))
    value, now = (objective_value(x, objective) for x in (cost, current))
    is_same = math.isclose(value, now, rel_tol=_SAME_VALUE)
    reason = "no_gain" if is_same else "worse" if value > now else "better"
    return verdict(reason, fused_ops=names, mapping=mapping, cost=cost)


def _broken_rule(splicer: Splicer, a: int, b: int) -> str | None:
    """One that every kernel with both ops breaks. It has all the ops on paths between them."""
    ops, graph = splicer.mapping.workload.ops, splicer.graph
    between = graph.below([min(a, b)]) & graph.above([max(a, b)])
    if not between and b not in graph.linked(a):
        return "no chain of shared tensors links them"
    for op in (ops[at] for at in sorted(between)):
        if op.table is not None and graph.makers.get(op.table) in between:
            return f"{shown(op.name)} looks up {shown(op.table)}, which an earlier kernel must make"
    if len(between) > MAX_KERNEL_OPS:
        return (
            f"with the ops between them they are {len(between):,}, "
            f"and a kernel may have {MAX_KERNEL_OPS}"
        )
    return None


def _groups(splicer: Splicer, fewest: Ops) -> Iterator[Ops]:
    """`fewest` alone; with all else in their kernels; and with what leads to them, or from them."""
    graph = splicer.graph
    mates = {op for own in fewest for op in splicer.kernel_ops[splicer.kernel_of[own]]}
    choices = fewest, mates, mates & graph.above(fewest), mates & graph.below(fewest)
    yield from dict.fromkeys(tuple(sorted(graph.below(x) & graph.above(x))) for x in choices)


def costliest_boundaries(explanation: MappingRecord, most: int) -> list[Boundary]:
    """By the time of their traffic and of starting the reader's kernel, at all like places."""
    objective = explanation.objective
    splicer, kernels = Splicer(explanation.mapping, objective), explanation.kernels
    ops, chip = explanation.mapping.workload.ops, explanation.mapping.chip
    places: dict[tuple[int, int], tuple[int, int, int]] = {}
    for maker, readers in enumerate(splicer.graph.after):
        name, home = ops[maker].output.tensor, splicer.kernel_of[maker]
        for reader in readers:
            if (other := splicer.kernel_of[reader]) != home:
                loaded = kernels[other].cost.loaded.get(name, 0)
                moved = loaded and loaded + kernels[home].cost.stored.get(name, 0)
                if moved > places.get((home, other), (-1,))[0] and (moved or other == home + 1):
                    places[home, other] = moved, maker, reader
    alike: dict[tuple[int, ...], list[tuple[int, int, int]]] = {}
    for (home, other), place in places.items():
        key = kernels[home].same_as, kernels[other].same_as, other - home, place[0]
        alike.setdefault(key, []).append(place)

    def time_us(own: list[tuple[int, int, int]]) -> float:
        launch = chip.kernel_overhead_cycles / chip.clock_hz
        return 1e6 * len(own) * (own[0][0] / chip.dram_bytes_per_second + launch)

    costly = [x for x in alike.values() if time_us(x) >= _NEGLIGIBLE * explanation.cost.latency_us]
    ranked = sorted(costly, key=time_us, reverse=True)
    judge = partial(judged, FusionRecord, splicer, explanation.cost, objective)
    return [Boundary(own[0][0], len(own), judge(*own[0][1:])) for own in ranked[:most]]
