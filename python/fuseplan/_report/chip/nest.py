"""A kernel's loop nest, with its tensors' names cut to what tells them apart."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from fuseplan._core.chip.expressions import quoted
from fuseplan._core.chip.mapping import node_line
from fuseplan._core.chip.nodes import Buffer, walk
from fuseplan._core.values import printable
from fuseplan._core.wording import shown
from fuseplan._report.chip.records import KernelRecord, op_named, sources, touched
from fuseplan._report.chip.wording import amount

_LONGEST_NAME, _LONGEST_LINE, _MOST_LISTED = 40, 240, 8
# In an einsum: a tensor, which is a word or a quoted name before its indices, or a long fraction.
_TOKEN = re.compile(
    r"""('(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|\w+)(?=\[)|\b[0-9]+\.[0-9]{7,}(?:e[+-][0-9]+)?"""
)
_SEPARATORS = re.compile(r"[./:]+")
# What PyTorch's exporters call a weight that they have transposed or folded.
_NAMELESS = re.compile(r"(?:val|onnx::[A-Za-z]+)_[0-9]+")
_SAYS_LITTLE = re.compile(r"weight|bias|key|value|[0-9].*|.?")


def short_names(names: Iterable[str]) -> dict[str, str]:
    """`q_proj_weight` for `layers.0.self_attn.q_proj.weight`. No two are the same."""
    return _shortened({name: name for name in names})


def _shortened(spellings: dict[str, str]) -> dict[str, str]:
    paths = {name: _SEPARATORS.split(text) for name, text in spellings.items()}
    depths = {name: _least_depth(path) for name, path in paths.items()}
    while True:
        short = {name: "_".join(path[-depths[name] :]) for name, path in paths.items()}
        counts = Counter(short.values())
        longer = [x for x in paths if counts[short[x]] > 1 and depths[x] < len(paths[x])]
        longer = [x for x in longer if len(short[x]) < _LONGEST_NAME]
        if not longer:
            break
        depths.update({name: depths[name] + 1 for name in longer})
    taken: dict[str, str] = {}
    for name in paths:
        wanted = shown(short[name], _LONGEST_NAME)
        numbered = (f"{wanted}_{n}" if n > 1 else wanted for n in range(1, len(paths) + 1))
        taken[next(x for x in numbered if x not in taken)] = name
    return {name: own for own, name in taken.items()}


def _least_depth(path: Sequence[str]) -> int:
    telling = (at for at, part in enumerate(reversed(path), 1) if not _SAYS_LITTLE.fullmatch(part))
    return next(telling, len(path))


def kernel_names(kernel: KernelRecord) -> dict[str, str]:
    """The short name of each tensor that it touches or holds."""
    workload, hold = kernel.mapping.workload, kernel.mapping.kernels[kernel.index].hold
    ops = [op_named(workload, name) for name in kernel.ops]
    paths = {name: name for name in (*touched(ops), *resident_in(kernel), *hold)}
    for op in (op for op in ops if op.kind == "contraction"):
        for name in filter(_NAMELESS.fullmatch, sources(op)):
            if workload.tensors[name].kind == "weight":
                paths[name] = f"{op.name}.weight"
    return _shortened(paths)


def resident_in(kernel: KernelRecord) -> tuple[str, ...]:
    return kernel.mapping.kernels[kernel.index - 1].hold if kernel.index else ()


def short_nest(kernel: KernelRecord) -> str:
    tree, workload = kernel.mapping.kernels[kernel.index], kernel.mapping.workload
    names = kernel_names(kernel)
    tensors = {quoted(name): short for name, short in names.items()}

    def spelled(token: re.Match[str]) -> str:
        return tensors.get(token[0], token[0]) if token[1] else f"{float(token[0]):g}"

    lines, priced = _held("# already on the chip:", resident_in(kernel), names), set()
    for depth, node in walk(tree.body):
        if isinstance(node, Buffer):
            line = node_line(node, workload).replace(
                f"buffer {quoted(node.tensor)}", f"buffer {names[node.tensor]}", 1
            )
            # The cost has one figure for all of a tensor's buffers.
            line += "" if node.tensor in priced else _moves(kernel, node.tensor)
            priced.add(node.tensor)
        else:
            line = _TOKEN.sub(spelled, node_line(node, workload))
        cut = line if len(line) <= _LONGEST_LINE else f"{line[:_LONGEST_LINE]} ..."
        lines.append("    " * depth + cut)
    return printable("\n".join([*lines, *_held("hold", tree.hold, names)]))


def _moves(kernel: KernelRecord, name: str) -> str:
    sides = ("loads", kernel.cost.loaded), ("stores", kernel.cost.stored)
    moves = ", ".join(f"{verb} {amount(sizes[name])}" for verb, sizes in sides if name in sizes)
    return moves and f"  # {moves}"


def _held(verb: str, held: Sequence[str], names: dict[str, str]) -> list[str]:
    rest = f" +{len(held) - _MOST_LISTED:,}" if len(held) > _MOST_LISTED else ""
    return [f"{verb} {', '.join(names[x] for x in held[:_MOST_LISTED])}{rest}"] if held else []
