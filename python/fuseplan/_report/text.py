"""Numbers, tables and whole reports as plain text."""

from collections.abc import Collection, Iterable, Sequence

from fuseplan._core.values import printable
from fuseplan._report.blocks import Block, Cell, Code, Figures, Section, Table, Tables, Text


def as_text(blocks: Iterable[Block]) -> str:
    return "\n\n".join(filter(None, map(_block, blocks)))


def _block(block: Block) -> str:
    match block:
        case Figures(figures):
            return "\n".join(f"{a:<18} {b}{c and f' ({c})'}" for a, b, c in figures)
        case Text(lines):
            return "\n".join(filter(None, lines))
        case Code(text):
            return text
        case Table(rows, left, note) if rows:
            return f"{table(list(rows[0]), (x.values() for x in rows), left=left)}\n{note}".rstrip()
        case Tables(tables):
            return as_text(tables.values())
        case Section(noun, index, name, remark, blocks):
            return f"{noun} {index}: {name}; {remark}.\n{as_text(blocks)}"
    return ""


def number(value: float) -> str:
    """`6,915.2`: one decimal, or three significant digits for the very small and very large."""
    return f"{value:,.1f}" if value == 0 or 10 <= abs(value) < 1e15 else f"{value:.3g}"


def id_list(ids: Sequence[int], *, most: int = 6) -> str:
    """`0,1,2`, cut after `most` ids; `-` if there are none."""
    rest = f",+{len(ids) - most}" if len(ids) > most else ""
    return ",".join(map(str, ids[:most])) + rest or "-"


def table(
    headers: Sequence[str], rows: Iterable[Iterable[object]], *, left: Collection[str] = ()
) -> str:
    """Aligned columns: to the right, except those whose header is in `left`."""
    lines = [list(headers), *([cell_text(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    pads = [str.ljust if header in left else str.rjust for header in headers]
    return "\n".join(
        "  ".join(pad(cell, n) for pad, cell, n in zip(pads, line, widths, strict=True)).rstrip()
        for line in lines
    )


def cell_text(value: object) -> str:
    if isinstance(value, Cell):
        value = value.text
    if isinstance(value, float):
        return number(value)
    if type(value) is int:
        return f"{value:,}"
    return "-" if value is None else printable(str(value)).replace("\n", "\\n")


def duration(time_us: float) -> str:
    """`253.3 ms` or `5.64 µs`."""
    unit, size = time_unit(time_us)
    return f"{time_us / size:,.{'0f' if time_us >= 1e9 else '4g'}} {unit}"


def time_unit(time_us: float) -> tuple[str, float]:
    """The unit that suits a time, and its length in µs."""
    units = ("s", 1e6), ("ms", 1e3), ("µs", 1.0), ("ns", 1e-3)
    # What would round to 1,000 takes the next unit.
    return next((x for x in units if time_us >= 0.99995 * x[1]), units[-1])
