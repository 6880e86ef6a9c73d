"""CSV as spreadsheets save it: any separator, a title above the header, and regional numbers."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from fuseplan._core.errors import FuseplanError
from fuseplan._core.values import brief

_SEPARATORS = ",;\t|"
_TITLE_LINES = 100
_MARKS = ".,"


class Row(NamedTuple):
    line: int
    cells: dict[str, str]
    """Those that are not empty, by the column's name."""


class Sheet(NamedTuple):
    separator: str
    columns: list[str]
    rows: Iterator[Row]


def column_name(text: str) -> str:
    """`Latency (µs)` is `latency_us`."""
    return "_".join(re.findall(r"[^\W_]+", text.casefold().replace("μ", "u")))


def read_sheet(text: str, is_header: Callable[[list[str]], bool]) -> Sheet | None:
    """The table under the first line that, with some separator, is a header."""
    lines = io.StringIO(text.lstrip("\ufeff"), newline="").readlines()
    for start, line in enumerate(lines[:_TITLE_LINES]):
        for separator in _SEPARATORS:
            for _, cells in _records([line], separator, start, strict=False):
                if not _is_comment(cells) and is_header(columns := list(map(column_name, cells))):
                    records = _records(lines[start + 1 :], separator, start + 1)
                    return Sheet(separator, columns, _rows(records, columns))
    return None


def _records(
    lines: Iterable[str], separator: str, skipped: int, strict: bool = True
) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    line = skipped + 1
    try:
        for cells in reader:
            yield line, [cell.strip() for cell in cells]
            line = skipped + reader.line_num + 1
    except csv.Error as fault:
        raise FuseplanError(f"line {line}: not valid CSV ({fault}); check its quotes") from None


def _is_comment(cells: list[str]) -> bool:
    return bool(cells) and cells[0].startswith("#") and cells[0] != "#"


def _rows(records: Iterable[tuple[int, list[str]]], columns: list[str]) -> Iterator[Row]:
    width = max(at for at, name in enumerate(columns, 1) if name)
    for line, cells in records:
        is_header_again = list(map(column_name, cells)) == columns
        if not any(cells) or _is_comment(cells) or is_header_again:
            continue
        if any(cells[width:]):
            raise FuseplanError(
                f"line {line} has more cells than the header has names; "
                "a number with a comma in it needs quotes"
            )
        yield Row(line, {name: cell for name, cell in zip(columns, cells, strict=False) if cell})


def number(cell: str, decimal: str) -> float | None:
    """None unless it is a number with this decimal mark, and its digits grouped in threes."""
    group = rf"[{'.' if decimal == ',' else ','}'\u2019\s]"
    whole = rf"[1-9][0-9]{{0,2}}(?:{group}[0-9]{{3}})+|[0-9]+"
    found = re.fullmatch(
        rf"([+-]?(?:{whole}|(?=.[0-9])))(?:[{decimal}]([0-9]*))?(e[+-]?[0-9]+)?", cell, re.I
    )
    return (
        float(f"{re.sub(group, '', found[1])}.{found[2] or 0}{found[3] or ''}") if found else None
    )


class NumberCell(NamedTuple):
    place: str
    text: str
    is_whole: bool


def decimal_mark(cells: list[NumberCell], separator: str) -> str:
    """The mark that the file's numbers show. Raises where `1,234` could be read either way."""

    def fits(cell: NumberCell, mark: str) -> bool:
        value = number(cell.text, mark)
        return value is not None and (value.is_integer() or not cell.is_whole)

    shown: dict[str, NumberCell] = {}
    doubtful = None
    for cell in cells:
        marks = [mark for mark in _MARKS if fits(cell, mark)]
        if len(marks) == 1:
            shown.setdefault(marks[0], cell)
        elif marks and number(cell.text, ".") != number(cell.text, ","):
            # Where commas separate the cells, a point is a decimal point.
            doubtful = doubtful or (cell if "," in cell.text or separator != "," else None)
    if len(shown) > 1:
        point, comma = shown["."], shown[","]
        raise FuseplanError(
            f"numbers are written in two ways: {point.place} is {brief(point.text)}, "
            f"but {comma.place} is {brief(comma.text)}"
        )
    if doubtful and not shown:
        readings = " or ".join(f"{number(doubtful.text, mark):g}" for mark in _MARKS)
        raise FuseplanError(
            f"{doubtful.place} is {brief(doubtful.text)}, which could be {readings}; "
            "name the decimal mark, '.' or ',', with --decimal (in Python, decimal=)"
        )
    return next(iter(shown), ".")
