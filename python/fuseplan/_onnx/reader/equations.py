"""The equation of an Einsum node."""

from collections.abc import Sequence


def einsum_indices(equation: str, ranks: Sequence[int]) -> tuple[list[str], str]:
    """The operands' indices and the result's, with spare letters in place of an ellipsis."""
    inputs, arrow, result = equation.replace(" ", "").partition("->")
    terms = inputs.split(",")
    hidden = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=True)]
    spare = "".join(chr(0x100 + at) for at in range(max(hidden)))
    if not arrow:
        result = "..." + "".join(sorted(i for i in inputs if i.isalpha() and inputs.count(i) == 1))
    terms = [t.replace("...", spare[len(spare) - n :]) for t, n in zip(terms, hidden, strict=True)]
    return terms, result.replace("...", spare)
