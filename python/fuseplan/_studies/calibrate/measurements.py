"""Measured latencies, from a CSV file or from Python."""

import os
import re
from collections.abc import Callable, Collection, Iterable
from functools import cache
from itertools import islice
from typing import Any

from fuseplan._core.checks import as_list, real_between, shown, whole_between
from fuseplan._core.chip.chip import Chip
from fuseplan._core.chip.constraints import native_constraints
from fuseplan._core.chip.mapping import Mapping
from fuseplan._core.chip.workload import Workload, checked_workload
from fuseplan._core.errors import FuseplanError, placed
from fuseplan._core.files import StrPath, read_bytes, read_json
from fuseplan._core.values import brief
from fuseplan._core.wording import counted, listed
from fuseplan._onnx import from_onnx
from fuseplan._studies.calibrate import sheets
from fuseplan._studies.calibrate.kinds import KINDS, MAY_BE_ZERO, kind_of
from fuseplan._studies.calibrate.parts import Measurement, Part, mapped_part

MAX_ROWS = 10_000

_MKN = "m", "k", "n"
_OP = ("op", "operation", "operator", "op_type", "kind", "type")
_MICROSECONDS = {"n": 1e-3, "u": 1.0, "m": 1e3, "": 1e6}
_UNIT = r"(?:(?P<prefix>[num]?)s(?:ecs?|econds?)?|(?P<word>nano|micro|milli)seconds?)"
_LATENCY = re.compile(
    r"(?:(?:mean|avg|average|median|measured|kernel|device)_)?"
    rf"(?P<name>latency|time|runtime|duration|elapsed)(?:(?:_in)?_{_UNIT})?"
)
_DIM = re.compile(r"([^\s,;=]+)\s*=\s*([0-9]{1,30})(?:[\s,;]+|$)")

# Any other column is passed over, but for these, which say that a row timed something else.
_COUNTS = re.compile(
    r"((n|num|number_of|micro|mini)_?)?(b|bs|bsz|batch(es)?|(kv_)?heads|groups|experts|layers|"
    r"gemms|seq(uence)?|shards|tp|chips|gpus|devices|passes)(_?(size|count|len|length|dim))?"
)
_WIDTHS = re.compile(r"(?!acc|compute)(\w+_)?(dtype|data_?type|precision|bits|quant\w*)(_\w+)?")
# What an attention or a convolution may have beyond our columns, and the value that is none.
_EXTRAS = {
    re.compile(r"(sliding_)?window(_size)?|pad(ding)?(_[hwxy])?"): 0,
    re.compile(r"dilation(_\w+)?|stride_\w+|[hw]stride"): 1,
}
_ZEROS = re.compile(r"(\w+_)?spars(e|ity)")
_CHIPS = re.compile(r"(chip|device|gpu|hardware)(_name)?")
_SETTINGS = re.compile(r"(chip|device|gpu|hardware|cores|clock|freq|frequency)(_(name|[mg]?hz))?")
_BLOCK_FLOAT = re.compile(r"bfp([1-9])(_?b)?")
_FLAGS = {"true": "1", "yes": "1", "false": "0", "no": "0"}
_NAMED_WIDTHS = {"half": "16", "float": "32", "single": "32", "double": "64"}
_NOTHING = ("", "-", "no", "none", "false", "n/a", "dense")


def given_measurements(rows: Iterable[Any]) -> list[Measurement]:
    measurements = []
    for at, row in enumerate(_limited(rows)):
        place = f"measurements[{at}]"
        if len(as_list(row, place)) != 2 and (len(row) != 3 or isinstance(row[0], Mapping)):
            raise FuseplanError(
                f"{place} is {shown(row)}; it must be (workload, latency_us), "
                "(workload, latency_us, kernels) or (mapping, latency_us)"
            )
        latency = _latency(row[1], f"the latency of {place}")
        with placed(place, FuseplanError):
            measurements.append(Measurement(place, place, (_part(row[0], *row[2:]),), latency))
    return measurements


def _part(timed: Workload | Mapping, kernels: Any = None) -> Part:
    if isinstance(timed, Mapping):
        return mapped_part(timed)
    ops = checked_workload(timed).ops
    numbered = native_constraints(timed, kernels=kernels).kernels
    return Part(timed, tuple(tuple(ops[at].name for at in kernel) for kernel in numbered))


def read_measurements(
    path: StrPath, chip: Chip, decimal: str | None = None, note: Callable[[str], object] = str
) -> list[Measurement]:
    """A model's path is taken from the file's folder. `note` is told of rows that are left out."""
    if decimal not in (None, ".", ","):
        raise FuseplanError(f"decimal is {shown(decimal)}; it must be '.' or ','")
    name = os.fspath(path)
    if name.lower().endswith((".xlsx", ".xls", ".ods")):
        raise FuseplanError(f"{name}: this is a workbook; save its sheet as CSV")
    data = read_bytes(name)
    with placed(name, FuseplanError):
        sheet = sheets.read_sheet(data, _is_header)
        if sheet is None:
            raise FuseplanError("it has no header such as op,M,K,N,latency_ns")
        timings = _Timings(sheet, os.path.dirname(name), chip, decimal)
        for text in timings.notes:
            note(f"{name}: {text}")
        return timings.measurements()


def _limited(rows: Iterable[Any]) -> list[Any]:
    kept = list(islice(rows, MAX_ROWS + 1))
    if len(kept) > MAX_ROWS:
        raise FuseplanError(f"there are too many rows; the limit is {MAX_ROWS:,}")
    return kept


def _latency(value: Any, place: str, microseconds: float = 1.0) -> float:
    # The range is a picosecond to 11 days.
    return microseconds * real_between(
        value, place, least=1e-6 / microseconds, most=1e12 / microseconds
    )


def _is_header(columns: list[str]) -> bool:
    has_latency = any(x.startswith("latency") or _LATENCY.fullmatch(x) for x in columns)
    has_sizes = len({*_MKN} & {*columns}) > 1 or bool(kind_of("", {*columns} - {"m"}))
    return has_latency + has_sizes + any(name in (*_OP, "model") for name in columns) > 1


def _microseconds(unit: re.Match[str] | None) -> float | None:
    prefix = unit and {"nano": "n", "micro": "u", "milli": "m"}.get(unit["word"], unit["prefix"])
    return None if prefix is None else _MICROSECONDS[prefix]


def _latency_column(columns: list[str]) -> str:
    """Of several, the one with a unit, and then the one that is called a latency."""
    found = [match for name in columns if (match := _LATENCY.fullmatch(name))]
    ranks = [(_microseconds(x) is None, x["name"] != "latency", x.start("name")) for x in found]
    best = [match[0] for match, rank in zip(found, ranks, strict=True) if rank == min(ranks)]
    if len(best) > 1:
        raise FuseplanError(f"the header has both {best[0]} and {best[1]}; keep one")
    if not best:
        raise FuseplanError("the header has no latency with its unit; name a column latency_us")
    return best[0]


def _is_setting(column: str) -> bool:
    return not _CHIPS.fullmatch(column)


def _meant(name: str, chips: list[str]) -> list[str]:
    """Those with this name; or else whose words are in it; or else that have its words."""
    own, words = f"_{sheets.column_name(name)}_", {x: f"_{sheets.column_name(x)}_" for x in chips}
    return (
        [x for x in chips if words[x].replace("_", "") == own.replace("_", "")]
        or [x for x in chips if words[x] in own]
        or [x for x in chips if own in words[x]]
    )


class _Timings:
    def __init__(self, sheet: sheets.Sheet, folder: str, chip: Chip, decimal: str | None) -> None:
        columns, self._folder, self._chip = sheet.columns, folder, chip
        self._op = next((name for name in _OP if name in columns), None)
        self._latency, self._model = _latency_column(columns), cache(_model)
        # Beside the sizes of one kind, those of another may be mere labels.
        kinds = (x for x in KINDS.values() if {*x.columns} <= {*columns, *x.defaults})
        sizes = [*_MKN, *(name for kind in kinds for name in kind.columns)]
        self._ours = {self._op, "model", "dims", *sizes, self._latency}
        for name in filter(self._ours.__contains__, columns):
            if columns.count(name) > 1:
                raise FuseplanError(f"the header has two columns {name}")
        rows = self._without_comments(_limited(sheet.rows), columns)
        last = max(at for at, name in enumerate(columns) if name in (*sizes, self._latency))
        sheets.check_spills(sheet, rows, last, decimal)
        self._rows = {
            row.line: {name: cell for name, cell in zip(columns, row.cells, strict=False) if cell}
            for row in rows
        }
        self.notes: list[str] = []
        for name in sorted(filter(_SETTINGS.fullmatch, columns), key=_is_setting):
            self._keep_one_chip(name, chip)
        numbers = [
            sheets.NumberCell(f"{key} on line {line}", _split_unit(cells[key])[0], key in sizes)
            for line, cells in self._rows.items()
            for key in dict.fromkeys([*sizes, self._latency])
            if key in cells
        ]
        self._decimal = decimal or sheets.decimal_mark(numbers, sheet.separator)

    def _keep_one_chip(self, column: str, chip: Chip) -> None:
        """Of several chips' rows, those of the given one are kept."""
        values = sorted({x[column] for x in self._rows.values() if column in x})
        if len(values) < 2:
            return
        named = _meant(chip.name, values)
        if _is_setting(column) or len(named) != 1:
            fix = "" if _is_setting(column) else "give the chip one of those as its name, "
            raise FuseplanError(
                f"{column} differs between rows ({listed(values, len(values), 8)}); a fit is of "
                f"one chip, so {fix}split the file, or delete the column if it is one"
            )
        for line, cells in self._rows.items():
            if column not in cells:
                raise FuseplanError(f"line {line} has no {column}, in a file of several")
        kept = {line: x for line, x in self._rows.items() if x[column] == named[0]}
        others, self._rows = counted(len(self._rows) - len(kept), "row"), kept
        self.notes.append(f"left out {others} of other chips than {brief(named[0])}")

    def _without_comments(self, rows: list[sheets.Row], columns: list[str]) -> list[sheets.Row]:
        """In a first column of labels, `#1` may be a label, or a row that is commented out."""
        at, plain = columns.index(self._latency), [x for x in rows if x.cells[0][:1] != "#"]
        if columns[0] in self._ours - {"model" if self._op else ""}:
            return plain
        marked = [x for x in rows if x.cells[0][:1] == "#" and re.match(r"[\d.]", x.cell(at))]
        if not plain:
            return marked
        for row in marked:
            if not row.cells[0].startswith("# "):
                raise FuseplanError(
                    f"line {row.line} starts with {brief(row.cells[0])}, which may be a label or a "
                    "comment; delete the # to keep the row, or put a space after it to skip the row"
                )
        return plain

    def measurements(self) -> list[Measurement]:
        found = []
        for line, cells in self._rows.items():
            with placed(f"line {line}", FuseplanError):
                op, sizes, parts = self._timed(cells)
                name = f"{op} {sizes}".strip()
                found.append(Measurement(f"line {line}", name, parts, self._us(cells), op))
        return found

    def _us(self, cells: dict[str, str]) -> float:
        """A cell's own unit comes before the header's."""
        text, unit = _split_unit(cells.get(self._latency, ""))
        value = self._number(text, self._latency)
        if (unit := unit or _microseconds(_LATENCY.fullmatch(self._latency))) is None:
            raise FuseplanError(
                f"the latency has no unit; name its column {self._latency}_ns, _us, _ms or _s"
            )
        return _latency(value, self._latency, unit)

    def _timed(self, cells: dict[str, str]) -> tuple[str, str, tuple[Part, ...]]:
        """The row's op, its sizes as text, and what ran."""
        op = cells.get(self._op or "", "")
        files = (x for x in (op, cells.get("model", "")) if x.lower().endswith((".onnx", ".json")))
        name = sheets.column_name(op)
        if name not in KINDS and (file := next(files, None)):
            dims, path = cells.get("dims", ""), os.path.join(self._folder, file)
            part = self._model(path, dims)
            self._check_unread(cells, file, ["dims"], {str(size) for _, size in _DIM.findall(dims)})
            return file, dims, (part,)
        if self._op is None and (implied := kind_of("", cells)):
            # With no column of ops the sizes tell the kind, unless some other cell names it.
            named = (x for x in map(sheets.column_name, cells.values()) if x in KINDS)
            name = next((x for x in named if {*KINDS[x].columns} & {*cells}), implied)
        if name not in KINDS:
            raise FuseplanError(
                f"op is {brief(op or cells.get('model', ''))}; it must be {', '.join(KINDS)}, or a "
                "file that ends in .onnx or .json"
            )
        kind = KINDS[kind_of(name, cells)]
        given = (x for x in kind.columns if x not in kind.defaults or cells.get(x, "-") != "-")
        sizes = {x: self._size(cells.get(x, ""), x) for x in given}
        options, read = self._gemm_options(cells) if name == "gemm" else ({}, [])
        self._check_unread(cells, name, [*kind.columns, *kind.counted, *read], set())
        text = " ".join(f"{key}={size}" for key, size in sizes.items() if key not in _MKN)
        text = f"{'x'.join(str(sizes[x]) for x in _MKN if x in sizes)} {text}".strip()
        return name, text, tuple(kind.build(**{**kind.defaults, **sizes, **options}))

    def _size(self, cell: str, column: str) -> int:
        name = column.upper() if column in _MKN else column
        cell = _FLAGS.get(cell.lower(), cell) if column == "causal" else cell
        return whole_between(self._number(cell, name), name, least=int(column not in MAY_BE_ZERO))

    def _gemm_options(self, cells: dict[str, str]) -> tuple[dict[str, Any], list[str]]:
        """What a GEMM's cells of text say, and their columns."""
        place = cells.get("activations_in", "dram").lower()
        if place not in ("dram", "cores"):
            raise FuseplanError(f"activations_in is {brief(place)}; it must be dram or cores")
        options: dict[str, Any] = {"on_chip": place == "cores"}
        if block := _BLOCK_FLOAT.fullmatch(cells.get("dtype", "").lower()):
            return options | {"bits": int(block[1])}, ["activations_in", "dtype"]
        return options, ["activations_in"]

    def _check_unread(
        self, cells: dict[str, str], op: str, read: Collection[str], dims: set[str]
    ) -> None:
        """Refuses a cell that would change the cost, if it were read."""
        for column, cell in cells.items():
            text = cell.lower()
            if column in read or text in _NOTHING:
                continue
            number, fix = sheets.number(text.rstrip("%"), self._decimal), ""
            if column in (*_MKN, "dims"):
                fix = "leave it empty"
            elif _COUNTS.fullmatch(column) and number != 1 and text not in dims:
                where = "dims" if "dims" in read else "M" if "m" in read else "the sizes"
                fix = f"put it into {where} or a model's file"
            elif "batch" in read and any(
                x.fullmatch(column) and number != _EXTRAS[x] for x in _EXTRAS
            ):
                fix = f"its columns are {', '.join(read)}, so use those or a model's file"
            elif _ZEROS.fullmatch(column) and number != 0:
                fix = "time dense work"
            elif _WIDTHS.fullmatch(column) and op in KINDS:
                widths = re.findall(r"\d+", re.sub(r"e\dm\d", "", _NAMED_WIDTHS.get(text, text)))
                if set(widths) != {bits := str(self._chip.float_bits)}:
                    fix = f"the chip's float_bits is {bits}, so change that or split the file"
            if fix:
                raise FuseplanError(
                    f"{column} is {brief(cell)}, which {op} would leave out of its cost; {fix}, or "
                    "delete the column if the row allows for it already"
                )

    def _number(self, text: str, name: str) -> float:
        if not text:
            raise FuseplanError(f"it has no {name}")
        # No size or latency is padded with zeros, but the thousands of one are.
        if re.fullmatch(r"0\d\d", text):
            raise FuseplanError(f"{name} is {text}; a number with a comma in it needs quotes")
        value = sheets.number(text, self._decimal)
        if value is None:
            raise FuseplanError(f"{name} is {brief(text)}; it must be a number")
        return value


def _split_unit(cell: str) -> tuple[str, float | None]:
    """`95.5 µs` as its digits, and the microseconds in its unit."""
    found = re.fullmatch(rf"(.*\d)\s*{_UNIT}", cell.casefold().replace("μ", "u"))
    return (found[1], _microseconds(found)) if found else (cell, None)


def _model(path: str, dims: str) -> Part:
    pairs = _DIM.findall(dims)
    if _DIM.sub("", dims) or len(dict(pairs)) < len(pairs):
        raise FuseplanError(f"dims is {brief(dims)}; it must be like batch=1 seq=128")
    if not os.path.isfile(path):
        raise FuseplanError(f"there is no file {path}")
    if not path.lower().endswith(".json"):
        return Part(from_onnx(path, {name: int(size) for name, size in pairs}).workload)
    if dims:
        raise FuseplanError("dims is for ONNX; a workload file has its own")
    data = read_json(path)
    return _part((Mapping if isinstance(data, dict) and "kernels" in data else Workload).load(path))
