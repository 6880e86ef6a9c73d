"""Names cut to what tells them apart, for loop nests and listings."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from fuseplan._core.chip.expressions import quoted
from fuseplan._core.chip.ops import Op
from fuseplan._core.chip.workload import Workload
from fuseplan._core.wording import shown

_LONGEST_NAME, _LONGEST_LINE = 40, 240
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


def tensor_names(workload: Workload, ops: Sequence[Op], others: Iterable[str]) -> dict[str, str]:
    """The short name of each tensor that `ops` touch, and then of `others`."""
    touched = (name for op in ops for name in (*op.inputs, op.output.tensor))
    paths = {name: name for name in (*touched, *others)}
    for op in (op for op in ops if op.kind == "contraction"):
        for name in filter(_NAMELESS.fullmatch, op.inputs):
            if workload.tensors[name].kind == "weight":
                paths[name] = f"{op.name}.weight"
    return _shortened(paths)


def respeller(names: dict[str, str]) -> Callable[[str], str]:
    """Gives an einsum the short `names`, and fractions of six digits."""
    tensors = {quoted(name): short for name, short in names.items()}

    def spelled(token: re.Match[str]) -> str:
        return tensors.get(token[0], token[0]) if token[1] else f"{float(token[0]):g}"

    return lambda einsum: _TOKEN.sub(spelled, einsum)


def cut(line: str) -> str:
    return line if len(line) <= _LONGEST_LINE else f"{line[:_LONGEST_LINE]} ..."
