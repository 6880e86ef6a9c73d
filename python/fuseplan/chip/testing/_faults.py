"""Mappings with one random change, which mostly breaks a rule."""

from collections.abc import Callable, Sequence
from itertools import count

from fuseplan._core.chip.mapping import Mapping
from fuseplan._core.chip.nodes import Buffer, Compute, Kernel, Loop, Node, walk
from fuseplan._core.chip.workload import Workload, WorkloadBuilder
from fuseplan._core.dice import Dice
from fuseplan.chip.testing._chips import random_chip
from fuseplan.chip.testing._mappings import legal_mapping, random_mapping, with_spare_room


def doubtful_mapping(dice: Dice, workload: Workload) -> Mapping:
    match dice.pick(
        ["none", "unchecked", "unchecked", "kernels", "kernels", "node", "node", "room"]
    ):
        case "none":
            return legal_mapping(dice, workload)
        case "unchecked":
            return random_mapping(dice, workload, tries=0)
        case "room":
            return with_spare_room(legal_mapping(dice, workload), -1)
        case change:
            mapping = legal_mapping(dice, workload)
    kernels = list(mapping.kernels)
    at = dice.between(0, len(kernels) - 1)
    if change == "node":
        kernels[at] = _changed_kernel(dice, kernels[at], workload)
    else:
        _change_kernels(dice, kernels, at, workload)
    return Mapping(workload, mapping.chip, kernels)


def huge_mapping(dice: Dice) -> Mapping:
    """One that moves about as many bits as can be counted exactly, in a few tiles."""
    builder, rows = WorkloadBuilder(), 2**24 - dice.between(0, 1)
    builder.input("X", (rows, 2**24), bits=dice.pick([16, 15, 128]))
    builder.op("Y[m,n] = relu(X[m,n])", bits=16)
    loop = Loop("m", 2 ** dice.between(20, 24), [Buffer("X"), Buffer("Y"), Compute("Y")])
    return Mapping(builder.build(), random_chip(dice), Kernel(loop))


def _change_kernels(dice: Dice, kernels: list[Kernel], at: int, workload: Workload) -> None:
    kernel = kernels[at]
    match dice.pick(["drop", "repeat", "move", "merge", "merge", "hold", "hold", "hold"]):
        case "drop":
            del kernels[at]
        case "repeat":
            kernels.append(kernel if dice.one_in(2) else Kernel([]))
        case "move":
            kernels.insert(dice.between(0, len(kernels) - 1), kernels.pop(at))
        case "merge":
            kernels[:4] = [Kernel([node for own in kernels[:4] for node in own.body])]
        case _:
            names = [name for name, tensor in workload.tensors.items() if not tensor.size]
            names.append(workload.ops[-1].output.tensor)
            kernels[0] = Kernel(kernels[0].body, [*kernels[0].hold, dice.pick(names)])


def _changed_kernel(dice: Dice, kernel: Kernel, workload: Workload) -> Kernel:
    nodes = [node for _, node in walk(kernel.body)]
    ops = [op for op in workload.ops if op.name in kernel.ops]
    rank = dice.pick([*dict.fromkeys(rank for op in ops for rank in op.ranks), "z"])
    tile = -(-max(op.ranks.get(rank, 1) for op in ops) // 3)
    softmaxes = [Compute(op.name) for op in ops if op.kind == "softmax"]
    if (unstreamed := [node for node in softmaxes if node in nodes]) and dice.one_in(2):
        old = dice.pick(unstreamed)
        return _replaced(kernel, nodes.index(old), lambda _: [Compute(old.op, streamed=True)])

    def changed(node: Node) -> Sequence[Node]:
        options: list[Sequence[Node]] = [[Loop(rank, tile, node)], [node, node], []]
        if isinstance(node, Loop):
            reordered = Loop(node.rank, node.tile, dice.shuffled(node.body))
            options += [[Loop(rank, tile, node.body)], [reordered], node.body]
        if isinstance(node, Buffer):
            options.append([Buffer(node.tensor, node.copies, dice.between(0, 1))])
        options.append([dice.pick([x for x in nodes if not isinstance(x, Loop)]), node])
        return dice.pick(options)

    return _replaced(kernel, dice.between(0, len(nodes) - 1), changed)


def _replaced(kernel: Kernel, at: int, change: Callable[[Node], Sequence[Node]]) -> Kernel:
    """With `change` of node number `at`, counted top to bottom."""
    numbers = count()

    def rebuilt(body: Sequence[Node]) -> list[Node]:
        nodes: list[Node] = []
        for node in body:
            if next(numbers) == at:
                nodes += change(node)
            elif isinstance(node, Loop):
                nodes.append(Loop(node.rank, node.tile, rebuilt(node.body)))
            else:
                nodes.append(node)
        return nodes

    return Kernel(rebuilt(kernel.body), kernel.hold)
