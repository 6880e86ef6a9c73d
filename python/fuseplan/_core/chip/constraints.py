"""What a user asks of the mapper beyond the rules: tile multiples, units and whole kernels."""

import math
from collections import abc
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from fuseplan._core.checks import as_list, one_of, shown, whole_between
from fuseplan._core.chip.nodes import MAX_KERNEL_OPS
from fuseplan._core.chip.ops import Op
from fuseplan._core.chip.workload import Workload
from fuseplan._core.errors import FuseplanError
from fuseplan._core.keys import near_miss
from fuseplan._core.values import brief

_UNITS = {"contraction": ("matrix", "vector"), "lookup": ("dma", "vector")}


class NativeConstraints(NamedTuple):
    rules: list[tuple[int, bool | None, list[int]]]
    """An op, whether it is on the vector unit, and a multiple for each of its ranks."""
    kernels: list[list[int]]


def native_constraints(
    workload: Workload, tile_multiples: Any = None, units: Any = None, kernels: Any = None
) -> NativeConstraints:
    multiples, on_lanes = _multiples(workload, tile_multiples), _on_lanes(workload, units)
    rules = [
        (at, on_lanes.get(at), list(multiples.get(at, {}).values()))
        for at in sorted(multiples.keys() | on_lanes.keys())
    ]
    return NativeConstraints(rules, _kernels(workload, kernels))


def _items(given: Any, place: str) -> Iterator[tuple[str, Any]]:
    if given is not None and not isinstance(given, abc.Mapping):
        raise FuseplanError(f"{place} is {shown(given)}; it must be a dict")
    for key, value in (given or {}).items():
        if not isinstance(key, str):
            raise FuseplanError(f"{place} has the key {shown(key)}; its keys must be names")
        yield key, value


def _no_op(workload: Workload, name: object, place: str) -> FuseplanError:
    meant = near_miss(name, workload._op_ids)
    hint = f"; did you mean {brief(meant)}?" if meant else ""
    return FuseplanError(f"{place}: no op is named {brief(name)}{hint}")


def _named(workload: Workload, pattern: str, place: str) -> list[tuple[int, Op]]:
    """`*` stands for any text."""
    if (at := workload._op_ids.get(pattern)) is not None:
        return [(at, workload.ops[at])]
    if found := [(at, op) for at, op in enumerate(workload.ops) if fnmatchcase(op.name, pattern)]:
        return found
    raise _no_op(workload, pattern, place)


def _multiples(workload: Workload, given: Any) -> dict[int, dict[str, int]]:
    found: dict[int, dict[str, int]] = {}
    for key, value in _items(given, "tile_multiples"):
        multiple = whole_between(value, f"the tile multiple of {brief(key)}")
        pattern, _, wanted = key.rpartition(":")
        ops = _named(workload, pattern or "*", "tile multiples")
        cut = [(at, op, rank) for at, op in ops for rank in op.ranks if fnmatchcase(rank, wanted)]
        if not cut:
            ranks = ", ".join(list(dict.fromkeys(x for _, op in ops for x in op.ranks))[:24])
            raise FuseplanError(f"tile multiples: {brief(key)} names no rank; there are {ranks}")
        for at, op, rank in cut:
            own = found.setdefault(at, dict.fromkeys(op.ranks, 1))
            # From its extent on, the rank stays whole.
            own[rank] = min(math.lcm(own[rank], multiple), op.ranks[rank])
    return found


def _on_lanes(workload: Workload, given: Any) -> dict[int, bool]:
    """A later key overrides an earlier one."""
    found: dict[int, bool] = {}
    for key, value in _items(given, "units"):
        unit = one_of(value, ("matrix", "vector", "dma"), f"the unit of {brief(key)}")
        ops = _named(workload, key, "units")
        able = [(at, op) for at, op in ops if unit in _UNITS.get(op.kind, ("vector",))]
        if not able:
            op = ops[0][1]
            own = " or ".join(_UNITS.get(op.kind, ("vector",)))
            raise FuseplanError(f"units: {brief(op.name)} is a {op.kind} op, so its unit is {own}")
        found |= {at: unit == "vector" for at, op in able if op.kind in _UNITS}
    return found


def _kernels(workload: Workload, given: Any) -> list[list[int]]:
    kernels, seen = [], set()
    for at, own in enumerate(as_list(() if given is None else given, "kernels")):
        names = as_list(own, f"kernels[{at}]")
        if not 0 < len(names) <= MAX_KERNEL_OPS:
            raise FuseplanError(
                f"a given kernel has {len(names):,} ops; it must have 1 to {MAX_KERNEL_OPS}"
            )
        for name in names:
            if not isinstance(name, str) or name not in workload._op_ids:
                raise _no_op(workload, name, "kernels")
            if name in seen:
                raise FuseplanError(f"kernels: {brief(name)} is given twice")
            seen.add(name)
        kernels.append([workload._op_ids[name] for name in names])
    return kernels
