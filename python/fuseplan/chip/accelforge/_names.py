"""Names that accelforge takes as mere names.

It puts a file through Jinja, and names through Python's `eval`, SymPy and isl, quoted or not. So
only letters, digits and underscores get through, behind a prefix that no reserved word has.
"""

import itertools
import re
from collections.abc import Iterable, Iterator

from fuseplan._core.values import brief
from fuseplan.chip.accelforge._einsums import Einsum, ExportError
from fuseplan.chip.accelforge._tree import OpRank, Temporal

_LONGEST = 60


class Names:
    """`variables` has one name for all the ranks that a loop cuts together."""

    def __init__(self, einsums: dict[str, Einsum], loops: Iterable[Temporal]) -> None:
        tensors = dict.fromkeys(tensor for x in einsums.values() for tensor in x.indices)
        self.tensors = _distinct("T_", tensors)
        self.ops = _distinct("Op_", einsums)
        self.variables = _variables(einsums, loops)
        self.axes: dict[str, list[str]] = {}
        for op, einsum in einsums.items():
            for tensor, indices in einsum.indices.items():
                axes = [self.variables[op, index.terms[0][0]].upper() for index in indices]
                self.axes.setdefault(tensor, axes)


def inert(text: str) -> str:
    """`text` in double quotes, with all that YAML or Jinja might act on as YAML's escapes."""

    def escape(match: re.Match[str]) -> str:
        code = ord(match[0])
        return f"\\u{code:04x}" if code < 0x10000 else f"\\U{code:08x}"

    return '"' + re.sub(r"[^A-Za-z0-9_./ +-]", escape, text) + '"'


def _word(name: str) -> str:
    return "_".join(re.findall(r"[A-Za-z0-9]+", name))[-_LONGEST:]


def _candidates(name: str, first: int = 2) -> Iterator[str]:
    yield name
    yield from (f"{name}_{number}" for number in itertools.count(first))


def _distinct(prefix: str, names: Iterable[str]) -> dict[str, str]:
    owners: dict[str, str] = {}
    for at, name in enumerate(names):
        owners[next(x for x in _candidates(prefix + _word(name), at) if x not in owners)] = name
    return {name: given for given, name in owners.items()}


def _variables(einsums: dict[str, Einsum], loops: Iterable[Temporal]) -> dict[OpRank, str]:
    groups = {(op, rank): [(op, rank)] for op, x in einsums.items() for rank in x.ranks}
    for loop in loops:
        joined = list(dict.fromkeys(x for rank in loop.ranks for x in groups[rank]))
        groups.update(dict.fromkeys(joined, joined))
    variables: dict[OpRank, str] = {}
    # A variable has one extent throughout a file.
    extents: dict[str, int] = {}
    taken: dict[str, set[str]] = {op: set() for op in einsums}
    for (op, rank), group in groups.items():
        if (op, rank) in variables:
            continue
        if len(dict(group)) < len(group):
            raise ExportError("loops that tie two ranks of one op", f"op {brief(op)} is under them")
        extent = einsums[op].ranks[rank]
        wanted = rank if re.fullmatch(r"[a-z][0-9]*", rank) else f"r_{_word(rank).lower()}"
        name = next(
            name
            for name in _candidates(wanted)
            if extents.get(name, extent) == extent and not any(name in taken[x] for x, _ in group)
        )
        extents[name] = extent
        for member in group:
            variables[member] = name
            taken[member[0]].add(name)
    return variables
