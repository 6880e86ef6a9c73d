"""Measured latencies, from a CSV file or from Python."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from itertools import islice
from typing import Any, NamedTuple

from fuseplan._core.checks import as_list, real_between, shown, whole_between
from fuseplan._core.chip.chip import Chip
from fuseplan._core.chip.workload import Workload, WorkloadBuilder, checked_workload
from fuseplan._core.errors import FuseplanError, placed
from fuseplan._core.files import StrPath, read_bytes
from fuseplan._core.values import brief
from fuseplan._onnx import from_onnx
from fuseplan._studies.calibrate import sheets

MAX_ROWS = 10_000


class Measurement(NamedTuple):
    place: str
    name: str
    workload: Workload
    latency_us: float


class Kind(NamedTuple):
    """What a row's `op` can name. `build` takes the numbers in its `columns`."""

    columns: tuple[str, ...]
    build: Callable[..., Workload]


def _layer(einsums: Sequence[str], m: int, k: int, n: int) -> Workload:
    builder = WorkloadBuilder()
    builder.input("x", (m, k))
    for name, shape in ("w_gate", (k, n)), ("w_up", (k, n)), ("w_down", (n, k)):
        if any(name in einsum for einsum in einsums):
            builder.weight(name, shape)
    for einsum in einsums:
        builder.op(einsum)
    return builder.build()


_UP, _DOWN = "up[m,n] += x[m,k] * w_up[k,n]", "y[m,k] += hidden[m,n] * w_down[n,k]"
_GATE, _GATED = "gate[m,n] += x[m,k] * w_gate[k,n]", "hidden[m,n] = silu(gate[m,n]) * up[m,n]"
_MKN = ("m", "k", "n")

KINDS = {
    "gemm": Kind(_MKN, partial(_layer, [_UP])),
    "ffn_erf": Kind(_MKN, partial(_layer, [_UP, "hidden[m,n] = gelu(up[m,n])", _DOWN])),
    "ffn_gated": Kind(_MKN, partial(_layer, [_GATE, _UP, _GATED, _DOWN])),
}


def layer(kind: str, *sizes: int) -> Workload:
    return KINDS[kind].build(*sizes)


_SIZES = tuple(dict.fromkeys(column for kind in KINDS.values() for column in kind.columns))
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
_ZEROS = re.compile(r"(\w+_)?spars(e|ity)")
_SETTINGS = re.compile(r"(chip|device|gpu|hardware|cores|clock|freq|frequency)(_(name|[mg]?hz))?")
_NAMED_WIDTHS = {"half": "16", "float": "32", "single": "32", "double": "64"}
_NOTHING = ("", "-", "no", "none", "false", "n/a", "dense")


def given_measurements(pairs: Iterable[Any]) -> list[Measurement]:
    measurements = []
    for at, pair in enumerate(_limited(pairs)):
        place = f"measurements[{at}]"
        if len(as_list(pair, place)) != 2:
            raise FuseplanError(f"{place} is {shown(pair)}; it must be (workload, latency_us)")
        latency = _latency(pair[1], f"the latency of {place}")
        measurements.append(Measurement(place, place, checked_workload(pair[0]), latency))
    return measurements


def read_measurements(path: StrPath, chip: Chip, decimal: str | None = None) -> list[Measurement]:
    """A model's path is taken from the file's folder."""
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
        return _Timings(sheet, os.path.dirname(name), chip, decimal).measurements()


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
    has_sizes = len({*_SIZES} & {*columns}) > 1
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


class _Timings:
    def __init__(self, sheet: sheets.Sheet, folder: str, chip: Chip, decimal: str | None) -> None:
        columns, self._folder, self._bits = sheet.columns, folder, chip.float_bits
        self._op = next((name for name in _OP if name in columns), None)
        self._latency, self._model = _latency_column(columns), cache(_model)
        self._ours = {self._op, "model", "dims", *_SIZES, self._latency}
        for name in filter(self._ours.__contains__, columns):
            if columns.count(name) > 1:
                raise FuseplanError(f"the header has two columns {name}")
        rows = self._without_comments(_limited(sheet.rows), columns)
        last = max(at for at, name in enumerate(columns) if name in (*_SIZES, self._latency))
        sheets.check_spills(sheet, rows, last, decimal)
        self._rows = {
            row.line: {name: cell for name, cell in zip(columns, row.cells, strict=False) if cell}
            for row in rows
        }
        for name in filter(_SETTINGS.fullmatch, columns):
            if len(values := sorted({x[name] for x in self._rows.values() if name in x})) > 1:
                raise FuseplanError(
                    f"{name} is {brief(values[0])} in some rows and {brief(values[1])} in others; "
                    "a fit is of one chip, so split the file, or delete the column if it is one"
                )
        numbers = [
            sheets.NumberCell(f"{key} on line {line}", _split_unit(cells[key])[0], key in _SIZES)
            for line, cells in self._rows.items()
            for key in (*_SIZES, self._latency)
            if key in cells
        ]
        self._decimal = decimal or sheets.decimal_mark(numbers, sheet.separator)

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
                found.append(Measurement(f"line {line}", *self._workload(cells), self._us(cells)))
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

    def _workload(self, cells: dict[str, str]) -> tuple[str, Workload]:
        op = cells.get(self._op or "", "")
        files = (x for x in (op, cells.get("model", "")) if x.lower().endswith((".onnx", ".json")))
        name = sheets.column_name(op)
        if name not in KINDS and (file := next(files, None)):
            dims, path = cells.get("dims", ""), os.path.join(self._folder, file)
            workload = self._model(path, dims)
            self._check_unread(cells, file, ["dims"], {str(size) for _, size in _DIM.findall(dims)})
            return f"{file} {dims}".strip(), workload
        if self._op is None and "m" in cells:
            # With no column of ops a row is a GEMM, unless some other cell names its kind.
            name = next((x for x in map(sheets.column_name, cells.values()) if x in KINDS), "gemm")
        if name not in KINDS:
            raise FuseplanError(
                f"op is {brief(op or cells.get('model', ''))}; it must be {', '.join(KINDS)}, or a "
                "file that ends in .onnx or .json"
            )
        keys = KINDS[name].columns
        sizes = [whole_between(self._number(cells.get(x, ""), x.upper()), x.upper()) for x in keys]
        self._check_unread(cells, name, keys, set())
        return f"{name} {'x'.join(map(str, sizes))}", layer(name, *sizes)

    def _check_unread(
        self, cells: dict[str, str], op: str, read: Sequence[str], dims: set[str]
    ) -> None:
        """Refuses a cell that would change the cost, if it were read."""
        for column, cell in cells.items():
            text = cell.lower()
            if column in read or text in _NOTHING:
                continue
            number, fix = sheets.number(text.rstrip("%"), self._decimal), ""
            if column in (*_SIZES, "dims"):
                fix = "leave it empty"
            elif _COUNTS.fullmatch(column) and number != 1 and text not in dims:
                fix = f"put it into {'dims' if 'dims' in read else 'M'} or a model's file"
            elif _ZEROS.fullmatch(column) and number != 0:
                fix = "time dense work"
            elif _WIDTHS.fullmatch(column) and op in KINDS:
                widths = re.findall(r"\d+", re.sub(r"e\dm\d", "", _NAMED_WIDTHS.get(text, text)))
                if set(widths) != {str(self._bits)}:
                    fix = f"the chip's float_bits is {self._bits}, so change that or split the file"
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


def _model(path: str, dims: str) -> Workload:
    pairs = _DIM.findall(dims)
    if _DIM.sub("", dims) or len(dict(pairs)) < len(pairs):
        raise FuseplanError(f"dims is {brief(dims)}; it must be like batch=1 seq=128")
    if not os.path.isfile(path):
        raise FuseplanError(f"there is no file {path}")
    if not path.lower().endswith(".json"):
        return from_onnx(path, {name: int(size) for name, size in pairs}).workload
    if dims:
        raise FuseplanError("dims is for ONNX; a workload file has its own")
    return Workload.load(path)
