"""An explanation as plain text."""

from collections.abc import Iterable

from fuseplan._core.wording import shown
from fuseplan._report.chip.records import KernelRecord, MappingRecord
from fuseplan._report.chip.render import tables
from fuseplan._report.chip.render.folding import Fold, kernel_folds
from fuseplan._report.chip.render.nest import short_nest

_MOST_KERNELS, _MOST_LAYERS, _MOST_TENSORS = 30, 20, 40


def opening(explanation: MappingRecord, more: Iterable[tuple[str, str, str]] = ()) -> str:
    """The headline figures, and then `more` in the same columns."""
    lines = (
        f"{name:<19}{value}{remark and f' ({remark})'}"
        for name, value, remark in (*tables.headlines(explanation), *more)
    )
    return "\n".join(lines)


def report(explanation: MappingRecord, chosen: list[KernelRecord] | None) -> str:
    folds = kernel_folds(explanation.kernels)
    parts = [
        opening(explanation),
        tables.setting(explanation),
        tables.traffic_table(explanation).text(),
        tables.layer_table(explanation, _MOST_LAYERS).text(),
        tables.kernel_table(explanation, tables.longest(folds, _MOST_KERNELS), len(folds)).text(),
    ]
    in_full = tables.longest(folds, 1) if chosen is None else [Fold(x.name, [[x]]) for x in chosen]
    for fold in in_full:
        parts += [
            "\n".join([f"{tables.places(fold)}: {shown(fold.name)}", *tables.findings(fold.first)]),
            short_nest(fold.first),
            tables.tensor_table(explanation, fold.first, _MOST_TENSORS).text(),
        ]
    return "\n\n".join(filter(None, parts))
