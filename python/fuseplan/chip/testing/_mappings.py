"""Random mappings: ops in kernels, what those hold, and a tree for each."""

import dataclasses
from collections.abc import Sequence

from fuseplan._core.chip.errors import MappingError
from fuseplan._core.chip.mapping import Mapping
from fuseplan._core.chip.nodes import Kernel
from fuseplan._core.chip.ops import Op
from fuseplan._core.chip.workload import Workload
from fuseplan._core.dice import Dice
from fuseplan.chip.reference import evaluate
from fuseplan.chip.reference._rules import checked_kernels
from fuseplan.chip.testing._chips import random_chip
from fuseplan.chip.testing._trees import flat_tree, random_tree, tensors_read

_MOST_KERNEL_OPS = 8
_TRIES = 4


def legal_mapping(dice: Dice, workload: Workload) -> Mapping:
    """Some fill the scratchpad to the last byte."""
    mapping = random_mapping(dice, workload, _TRIES)
    return with_spare_room(mapping, 0) if dice.one_in(8) else mapping


def with_spare_room(mapping: Mapping, spare_bytes: int) -> Mapping:
    room = max(1, evaluate(mapping).peak_scratchpad_bytes + spare_bytes)
    return mapping.with_chip(dataclasses.replace(mapping.chip, scratchpad_bytes=room))


def random_mapping(dice: Dice, workload: Workload, tries: int) -> Mapping:
    """An illegal tree is drawn again up to `tries` times, and at last it is given no loops."""
    chip, groups = random_chip(dice), _groups(dice, _ordered(dice, workload))
    holds = _holds(dice, groups)
    held = [{*before, *own} for before, own in zip([[], *holds], holds, strict=False)]
    kernels = [
        Kernel(random_tree(dice, ops, whole), hold)
        for ops, whole, hold in zip(groups, held, holds, strict=True)
    ]
    left = [tries] * len(kernels)
    while True:
        mapping = Mapping(workload, chip, kernels)
        if not tries or (at := _first_illegal(mapping)) is None:
            return mapping
        left[at] -= 1
        ops = groups[at]
        tree = random_tree(dice, ops, held[at]) if left[at] else flat_tree(ops, held[at])
        assert left[at] >= 0, f"a kernel with no loops is illegal:\n{mapping}"
        kernels[at] = Kernel(tree, holds[at])


def _first_illegal(mapping: Mapping) -> int | None:
    try:
        list(checked_kernels(mapping))
    except MappingError as error:
        return error.kernel
    return None


def _touched(op: Op) -> list[str]:
    return [*tensors_read(op), *filter(None, [op.table]), op.output.tensor]


def _ordered(dice: Dice, workload: Workload) -> list[Op]:
    """Some neighbours that do not depend on each other change places."""
    ops = list(workload.ops)
    for at in range(1, len(ops)):
        if ops[at - 1].output.tensor not in _touched(ops[at]) and dice.one_in(3):
            ops[at - 1], ops[at] = ops[at], ops[at - 1]
    return ops


def _groups(dice: Dice, ops: list[Op]) -> list[list[Op]]:
    groups = []
    while ops:
        most = min(len(ops), _MOST_KERNEL_OPS)
        count = dice.between(1, most) if dice.one_in(3) else most
        while not _can_fuse(ops[:count]):
            count -= 1
        groups.append(ops[:count])
        ops = ops[count:]
    return groups


def _can_fuse(ops: Sequence[Op]) -> bool:
    linked = set(_touched(ops[0]))
    for _ in ops:
        linked.update(*(_touched(op) for op in ops if not linked.isdisjoint(_touched(op))))
    made = {op.output.tensor for op in ops}
    return made <= linked and made.isdisjoint(op.table for op in ops)


def _holds(dice: Dice, groups: list[list[Op]]) -> list[list[str]]:
    """Each kernel may hold what it touches, what it was left, and what the next one reads."""
    holds: list[list[str]] = []
    for ops, following in zip(groups, [*groups[1:], []], strict=True):
        unmade = {op.output.tensor for op in following}
        near = [name for op in (*ops, *following) for name in _touched(op) if name not in unmade]
        names = dict.fromkeys([*near, *(holds[-1] if holds else ())])
        is_holding = dice.one_in(2 if following else 10)
        holds.append([name for name in names if is_holding and dice.one_in(3)])
    return holds
