"""One HTML page with no scripts and nothing to fetch, and the parts that every report has."""

from collections.abc import Iterable, Sequence
from importlib.resources import files

from fuseplan._core.wording import shown
from fuseplan._report.markup import Content, Markup, joined, tag
from fuseplan._report.tables import Table

WIDTH = 1120
_HEAD = (
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    '<meta http-equiv="Content-Security-Policy" content="default-src \'none\'; '
    "style-src 'unsafe-inline'\">"
)


def document(title: str, sections: Content, framed: bool = False) -> str:
    """A `framed` page is for a notebook, whose styles must not mix with its own."""
    title = shown(title, 200)
    style = Markup(files(__package__).joinpath("style.css").read_text(encoding="utf-8"))
    # Without a base of its own, a link within the frame would load the notebook into it.
    meta = Markup(_HEAD + '<base href="about:srcdoc">' * framed)
    head = tag("head", meta, tag("title", title), tag("style", style))
    root = tag("html", head, tag("body", tag("h1", title), sections), lang="en")
    source = f"<!DOCTYPE html>\n{root}\n"
    size = "width: 100%; height: 720px; border: 1px solid #ccc; resize: vertical"
    return (
        str(tag("iframe", srcdoc=source, sandbox="", title=title, style=size)) if framed else source
    )


def cards(figures: Iterable[tuple[str, str, str]]) -> Markup:
    """The headline figures: each a name, a value and a remark."""
    parts = (tag("div", tag("span", a), tag("b", b), tag("span", c)) for a, b, c in figures)
    return tag("div", parts, kind="figures")


def heading(text: str, *beside: Content) -> Markup:
    return tag("header", tag("h2", text), beside)


def note(text: str) -> Markup:
    return tag("p", text, kind="note") if text else Markup()


def html_table(table: Table, rows: Sequence[Sequence[Content]] | None = None) -> Markup:
    """`rows` stand in for the table's own, where they hold markup."""
    kinds = ["left" if header in table.left else None for header in table.headers]

    def row(name: str, cells: Sequence[Content]) -> Markup:
        return tag(
            "tr", (tag(name, cell, kind=kind) for cell, kind in zip(cells, kinds, strict=True))
        )

    body = tag(
        "table", row("th", table.headers), (row("td", cells) for cells in rows or table.rows)
    )
    return joined(tag("div", body, kind="scroll"), note(table.note))


def segment(kind: str, share: float, text: str = "", about: str | None = None) -> Markup:
    return tag("i", text, kind=kind, style=f"width:{share:.2%}", title=about)
