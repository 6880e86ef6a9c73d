"""Measured latencies, from a CSV file or from Python."""

import os
import re
import warnings
from collections.abc import Iterable
from functools import cache
from itertools import islice
from typing import Any, NamedTuple

from fuseplan._core.checks import as_list, real_between, shown, whole_between
from fuseplan._core.chip.workload import Workload, checked_workload
from fuseplan._core.errors import FuseplanError, FuseplanWarning, placed
from fuseplan._core.files import StrPath, read_text
from fuseplan._core.values import brief
from fuseplan._onnx import from_onnx
from fuseplan._studies.calibrate import sheets
from fuseplan._studies.calibrate.layers import LAYERS, layer

MAX_ROWS = 10_000

_MICROSECONDS = {"latency_ns": 1e-3, "latency_us": 1.0, "latency_ms": 1e3, "latency_s": 1e6}
_SIZES = ("m", "k", "n")
_NAMING = ("op", "model")
_DIM = re.compile(r"([^\s,;=]+)\s*=\s*([0-9]{1,30})(?:[\s,;]+|$)")


class Measurement(NamedTuple):
    place: str
    name: str
    workload: Workload
    latency_us: float


def given_measurements(pairs: Iterable[Any]) -> list[Measurement]:
    measurements = []
    for at, pair in enumerate(_limited(pairs)):
        place = f"measurements[{at}]"
        if len(as_list(pair, place)) != 2:
            raise FuseplanError(f"{place} is {shown(pair)}; it must be (workload, latency_us)")
        latency = _latency(pair[1], f"the latency of {place}")
        measurements.append(Measurement(place, place, checked_workload(pair[0]), latency))
    return measurements


def read_measurements(path: StrPath, decimal: str | None = None) -> list[Measurement]:
    """A model's path is taken from the file's folder."""
    if decimal not in (None, ".", ","):
        raise FuseplanError(f"decimal is {shown(decimal)}; it must be '.' or ','")
    name = os.fspath(path)
    if name.lower().endswith((".xlsx", ".xls", ".ods")):
        raise FuseplanError(f"{name}: this is a workbook; save its sheet as CSV")
    text = read_text(name)
    with placed(name, FuseplanError):
        sheet = sheets.read_sheet(text, _is_header)
        if sheet is None:
            raise FuseplanError("it has no header such as op,M,K,N,latency_ns")
        column, rows = _latency_column(sheet.columns), _limited(sheet.rows)
        numbers = [
            sheets.NumberCell(f"{key} on line {row.line}", row.cells[key], key != column)
            for row in rows
            for key in (*_SIZES, column)
            if key in row.cells
        ]
        mark = decimal or sheets.decimal_mark(numbers, sheet.separator)
        return list(map(_RowReader(os.path.dirname(name), column, mark).read, rows))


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
    has_figures = any(name in _SIZES or name.startswith("latency") for name in columns)
    return has_figures and any(name in _NAMING for name in columns)


def _latency_column(columns: list[str]) -> str:
    for name in (*_NAMING, *_SIZES, "dims"):
        if columns.count(name) > 1:
            raise FuseplanError(f"the header has two columns {name}")
    found = [name for name in columns if name in _MICROSECONDS]
    if len(found) > 1:
        raise FuseplanError(f"the header has both {found[0]} and {found[1]}; keep one")
    if not found:
        raise FuseplanError(
            f"the header has no latency with its unit; name a column {' or '.join(_MICROSECONDS)}"
        )
    return found[0]


class _RowReader:
    def __init__(self, folder: str, column: str, decimal: str) -> None:
        self._folder, self._column, self._decimal = folder, column, decimal
        self._model = cache(_model)

    def read(self, row: sheets.Row) -> Measurement:
        place = f"line {row.line}"
        with placed(place, FuseplanError):
            name, workload = self._workload(row.cells)
            measured = self._number(row.cells, self._column)
            latency = _latency(measured, self._column, _MICROSECONDS[self._column])
        return Measurement(place, name, workload, latency)

    def _workload(self, cells: dict[str, str]) -> tuple[str, Workload]:
        kind = sheets.column_name(cells.get("op", ""))
        if kind in LAYERS:
            sizes = [whole_between(self._number(cells, key), key.upper()) for key in _SIZES]
            return f"{kind} {'x'.join(map(str, sizes))}", layer(kind, *sizes)
        for file in (cells.get(key, "") for key in _NAMING):
            if file.lower().endswith((".onnx", ".json")):
                dims = cells.get("dims", "")
                return f"{file} {dims}".strip(), self._model(os.path.join(self._folder, file), dims)
        found = brief(cells.get("op") or cells.get("model", ""))
        raise FuseplanError(
            f"op is {found}; it must be {', '.join(LAYERS)}, or a file that ends in .onnx or .json"
        )

    def _number(self, cells: dict[str, str], key: str) -> float:
        name = key.upper() if key in _SIZES else key
        if key not in cells:
            raise FuseplanError(f"it has no {name}")
        value = sheets.number(cells[key], self._decimal)
        if value is None:
            raise FuseplanError(f"{name} is {brief(cells[key])}; it must be a number")
        return value


def _model(path: str, dims: str) -> Workload:
    pairs = _DIM.findall(dims)
    if _DIM.sub("", dims) or len(dict(pairs)) < len(pairs):
        raise FuseplanError(f"dims is {brief(dims)}; it must be like batch=1 seq=128")
    if not os.path.isfile(path):
        raise FuseplanError(f"there is no file {path}")
    if path.lower().endswith(".json"):
        if dims:
            raise FuseplanError("dims is for ONNX; a workload file has its own")
        return Workload.load(path)
    imported = from_onnx(path, {name: int(size) for name, size in pairs})
    if ops := sorted({op for counts in imported.approximated.values() for op in counts}):
        message = f"{path}: the cost of {', '.join(ops)} is approximated"
        warnings.warn(message, FuseplanWarning, stacklevel=1)
    return imported.workload
