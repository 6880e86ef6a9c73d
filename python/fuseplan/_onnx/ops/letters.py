"""Short names for ranks. Where it can, a rank takes the name that its axis has in another op."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import count

from fuseplan._core.chip.expressions import Access
from fuseplan._onnx.graph.terms import Product, Reduce
from fuseplan._onnx.ops.drafts import Draft

_BY_POSITION = {1: "n", 2: "mn", 3: "bmn", 4: "bhmd"}
# Heads are split into groups and their members, and a head's features into halves.
_FACTORS = {"h": "gj", "d": "ed"}
_SPARE = "ijuvwxyz"

Names = dict[str, str]


def rank_names(drafts: Sequence[Draft]) -> dict[str, Names]:
    """By op. One that has no letters of its own follows its inputs, or else its readers."""
    named: dict[str, Names] = {}
    outputs = {draft.op.name: draft.op.output for draft in drafts}
    order = {draft.op.name: at for at, draft in enumerate(drafts)}
    readers = defaultdict(list)
    for draft in drafts:
        reads = [x for operand in draft.op.operands for x in operand.parts if x.tensor in order]
        for access in reads:
            readers[access.tensor].append((draft.op.name, access))
        latest = sorted((x for x in reads if x.tensor in named), key=lambda x: -order[x.tensor])
        if _own_letters(draft) or latest:
            offers = (y for x in latest for y in _shared(x, outputs[x.tensor], named[x.tensor]))
            named[draft.op.name] = _chosen(draft, offers)
    for draft in reversed(drafts):
        if (op := draft.op).name not in named:
            offers = (y for name, x in readers[op.name] for y in _shared(op.output, x, named[name]))
            named[op.name] = _chosen(draft, offers)
    return named


def _shared(own: Access, other: Access, names: Names) -> Iterator[tuple[str, str]]:
    """The other op's name for each axis of a tensor on which both have one rank."""
    for mine, theirs in zip(own.indices, other.indices, strict=False):
        if len(mine.terms) == len(theirs.terms) == 1:
            yield mine.terms[0][0], names[theirs.terms[0][0]]


def _own_letters(draft: Draft) -> Sequence[str]:
    return (
        draft.value.letters
        if isinstance(draft.value, Product | Reduce) and not draft.is_copy
        else ()
    )


def _chosen(draft: Draft, offers: Iterable[tuple[str, str]]) -> Names:
    axes, own = draft.reader.space.ranks, _own_letters(draft)
    usual = own or _BY_POSITION.get(len(axes), "")

    def by_axis(letters: Sequence[str]) -> Iterator[tuple[str, str]]:
        for ranks, letter in zip(axes, letters, strict=False):
            parts = [letter] if len(ranks) == 1 else _FACTORS.get(letter, "")
            yield from zip(ranks, parts, strict=True) if len(parts) == len(ranks) else ()

    names: Names = {}
    for rank, name in (*by_axis(own), *offers, *by_axis(usual)):
        if name and rank in draft.op.ranks and name not in names.values():
            names.setdefault(rank, name)
    for axis, ranks in enumerate(axes):
        letter = usual[axis] if axis < len(usual) else ""
        free = (name for name in _candidates(letter) if name not in names.values())
        for rank in (rank for rank in ranks if rank in draft.op.ranks and rank not in names):
            names[rank] = next(free)
    return names


def _candidates(letter: str) -> Iterator[str]:
    yield from letter or _SPARE
    yield from (f"{letter or 'i'}{number}" for number in count(2))
