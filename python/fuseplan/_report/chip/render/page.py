"""The page's sections."""

from collections.abc import Collection, Iterator, Sequence

from fuseplan._core.wording import counted, percent, shown
from fuseplan._report.chip.records import KernelRecord, MappingRecord
from fuseplan._report.chip.render import tables
from fuseplan._report.chip.render.folding import Fold, kernel_folds, layer_folds
from fuseplan._report.chip.render.nest import short_nest
from fuseplan._report.chip.render.roofline import roofline
from fuseplan._report.chip.render.timeline import timeline
from fuseplan._report.chip.render.units import LIMIT_NAMES, amount, micros
from fuseplan._report.chip.render.verdict import short_reason
from fuseplan._report.chip.verdicts import Boundary
from fuseplan._report.markup import Content, Markup, legend, tag
from fuseplan._report.page import WIDTH, cards, document, heading, html_table, note, segment
from fuseplan._report.tables import Table, left_out

# What keeps the page small and quick, whatever the mapping.
_MOST_DOTS, _MOST_KERNELS, _MOST_LAYERS, _MOST_TENSORS = 600, 120, 24, 30


def page(
    explanation: MappingRecord,
    boundaries: Sequence[Boundary],
    chosen: list[KernelRecord] | None,
    title: str | None,
    framed: bool,
) -> str:
    return document(title or "Mapping report", _sections(explanation, boundaries, chosen), framed)


def _sections(
    e: MappingRecord, boundaries: Sequence[Boundary], chosen: list[KernelRecord] | None
) -> Iterator[Markup]:
    folds = kernel_folds(e.kernels)
    listed = tables.longest(folds, _MOST_KERNELS)
    in_full = listed if chosen is None else [Fold(x.name, [[x]]) for x in chosen]
    linked = {fold.first.index for fold in in_full}
    yield note(tables.setting(e))
    figures = tables.headlines(e)
    yield from (cards(figures[:4]), cards(figures[4:]))
    if e.cost.latency_us:
        keys = {x: f"bound by {LIMIT_NAMES[x]}" for x, time in e.bound_us.items() if time}
        dots = tables.longest(folds, _MOST_DOTS)
        yield heading("Roofline", legend(keys))
        yield roofline(e, dots, linked, WIDTH)
        yield note(
            "Equal kernels share a dot, which grows with their time. "
            + left_out(len(dots), len(folds), "longest", "distinct kernels")
        )
        yield from _traffic(e)
        yield from _timelines(e, linked)

    yield heading("Kernels")
    yield note(
        "A kernel goes by its main op. Equal kernels share a row, with * for the numbers in which "
        "their names differ. The share is of them all; other figures are of one."
    )
    yield _kernel_table(tables.kernel_table(e, listed, len(folds)), listed, linked)
    if boundaries:
        yield heading("Why not fused")
        yield note(
            "The costliest boundaries. For each, a kernel with both ops was searched and put into "
            "the mapping at one place. Where that is better, fc.why_not_fused gives the mapping."
        )
        yield html_table(_boundary_table(boundaries))
    yield heading("Loop nests")
    opened = max(in_full, key=lambda fold: fold.total_us, default=None)
    yield from (_details(e, fold, fold is opened) for fold in in_full)


def _traffic(e: MappingRecord) -> Iterator[Markup]:
    total, traffic = e.cost.dram_bytes, {kind: n for kind, n in e.traffic.items() if n}
    yield heading("Traffic", legend({kind: kind for kind in traffic}))
    texts = {kind: f"{kind} {amount(size)}" for kind, size in traffic.items()}
    parts = (
        segment(
            kind,
            size / total,
            texts[kind] * (size / total * WIDTH > 8 * len(texts[kind])),
            texts[kind],
        )
        for kind, size in traffic.items()
    )
    yield tag("div", parts, kind="bar split")
    both = {"By kind": tables.traffic_table(e), "By layer": tables.layer_table(e, _MOST_LAYERS)}
    titled = (
        tag("div", tag("h3", name), html_table(one)) for name, one in both.items() if one.rows
    )
    yield tag("div", titled, kind="beside")


def _timelines(e: MappingRecord, linked: Collection[int]) -> Iterator[Markup]:
    keys = {"whole": "held between kernels", "sliced": "buffers, at each kernel's peak"}
    yield heading("Busy units and room over time", legend(keys))
    yield timeline(e.kernels, linked, WIDTH)
    repeated = [x for x in layer_folds(e.kernels) if len(x.runs) > 1 and len(x.runs[0]) > 1]
    for fold in tables.longest(repeated, 1):
        if fold.total_us > e.cost.latency_us / 4:
            yield note(f"One of the {len(fold.runs):,} equal layers, {shown(fold.name)}")
            yield timeline(fold.runs[0], linked, WIDTH)


def _kernel_table(table: Table, folds: Sequence[Fold], linked: Collection[int]) -> Markup:
    longest = max(fold.total_us for fold in folds) or 1
    share, rows = table.headers.index("share"), []
    for fold, texts in zip(folds, table.rows, strict=True):
        cells: list[Content] = list(texts)
        if fold.first.index in linked:
            cells[1] = tag("a", texts[1], href=f"#kernel-{fold.first.index}")
        bar = segment(fold.first.binds, fold.total_us / longest)
        cells[share] = [texts[share], tag("span", bar, kind="bar")]
        rows.append(cells)
    return html_table(table, rows)


def _boundary_table(boundaries: Sequence[Boundary]) -> Table:
    rows = [
        [
            *(shown(name, 36) for name in verdict.ops),
            f"{times:,}",
            amount(moved) if moved else "held",
            short_reason(verdict),
        ]
        for moved, times, verdict in boundaries
    ]
    headers = ["from", "to", "count", "traffic each", "verdict"]
    return Table(headers, rows, ("from", "to", "verdict"), "")


def _details(e: MappingRecord, fold: Fold, is_open: bool) -> Markup:
    kernel = fold.first
    about = (
        f"{counted(len(kernel.ops), 'op')}, {micros(kernel.cost.latency_us)}; "
        f"{percent(fold.total_us, e.cost.latency_us)} of the time"
    )
    summary = tag(
        "summary", tag("b", f"#{kernel.index}"), f" {fold.label} ", tag("span", about, kind="note")
    )
    # A browser opens the section when a link leads inside it.
    body = tag(
        "div",
        tag("p", f"{tables.places(fold)}: ", " ".join(tables.findings(kernel))),
        tag("pre", short_nest(kernel)),
        html_table(tables.tensor_table(e, kernel, _MOST_TENSORS)),
        id=f"kernel-{kernel.index}",
    )
    return tag("details", summary, body, open="" if is_open else None, kind="kernel")
