"""How elements are stored. A workload has only their widths, so the rest is inferred."""

import math
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

from fuseplan._compile.code import Array
from fuseplan._core.chip.chip import Chip, bits_on
from fuseplan._core.chip.expressions import Call, Expression, Index, Operand, distinct_parts
from fuseplan._core.chip.ops import Op, Tensor
from fuseplan._core.chip.workload import Workload
from fuseplan._core.errors import FuseplanError
from fuseplan._core.values import brief

FLOAT_BITS = 16, 32, 64
_MOST_PACKED_BITS = 32

_Span = tuple[float, float]
"""The least and the greatest of some whole numbers."""
_ANY: _Span = -math.inf, math.inf
_IGNORED: dict[str | None, float] = {"max": -math.inf, "min": math.inf}
"""The padding that a reduction passes over."""


class CompileError(FuseplanError):
    """A mapping cannot be compiled, or the C compiler is missing or fails."""


class Format(NamedTuple):
    """An integer may be a *code*, which stands for `(code + least) * scale`. Where the model works
    out its zero point, `least` is known only in a run, and is number `slot` of the C's `leasts`."""

    kind: Literal["float", "int", "uint"]
    bits: int
    least: int = 0
    scale: float = 1.0
    slot: int | None = None

    @property
    def is_coded(self) -> bool:
        return (self.least, self.scale, self.slot) != (0, 1, None)

    def __str__(self) -> str:
        return f"{self.kind}{self.bits}"

    @property
    def code(self) -> str:
        return f"FP_{self.kind.upper()}({self.bits})"

    @property
    def is_packed(self) -> bool:
        return self.bits not in (8, *FLOAT_BITS)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The narrowest of numpy's that holds it."""
        return np.dtype(f"{self.kind}{max(8, 1 << (self.bits - 1).bit_length())}")

    @property
    def span(self) -> tuple[int, int]:
        """Of an integer format."""
        least = -(2 ** (self.bits - 1)) if self.kind == "int" else 0
        return least, least + 2**self.bits - 1

    def bytes(self, elements: Any) -> Any:
        return (elements * self.bits + 7) // 8

    def check(self, array: Array, what: str) -> None:
        if self.kind == "float" or not array.size:
            return
        span, (least, most) = _span_of(array), self.span
        if span is None or span[0] < least or span[1] > most:
            raise FuseplanError(
                f"{what} is stored as {self}, so it must hold whole numbers "
                f"from {least:,} to {most:,}"
            )

    def encode(self, array: Array) -> Array:
        """Its bytes, in row-major order."""
        with np.errstate(over="ignore"):
            flat = np.ascontiguousarray(array, self.dtype).reshape(-1)
        if not self.is_packed:
            return flat.view(np.uint8)
        each = flat.view(np.uint8).reshape(-1, flat.itemsize)
        return np.packbits(np.unpackbits(each, 1, self.bits, "little"), bitorder="little")

    def decode(self, data: Array, shape: tuple[int, ...]) -> Array:
        if not self.is_packed:
            return data.view(self.dtype).reshape(shape)
        bits = np.unpackbits(data, count=math.prod(shape) * self.bits, bitorder="little")
        worth = 1 << np.arange(self.bits)
        worth[-1] *= -1 if self.kind == "int" else 1
        return np.asarray(bits.reshape(-1, self.bits) @ worth, self.dtype).reshape(shape)


FLOAT32 = Format("float", 32)


def float_format(bits: int, what: str) -> Format:
    if bits not in FLOAT_BITS:
        raise CompileError(
            f"{what} would be floats of {bits} bits; compiled code has those of 16, 32 and 64, and "
            "other widths only for whole numbers"
        )
    return Format("float", bits)


def formats_of(
    workload: Workload, chip: Chip, weights: Mapping[str, Array], dtypes: Mapping[str, Any]
) -> dict[str, Format]:
    """`dtypes` has those of the inputs that are known."""
    formats: dict[str, Format] = {}
    spans: dict[str, _Span | None] = {}
    picks = _picks(workload)
    for name, tensor in workload.tensors.items():
        bits, what = bits_on(chip, tensor), f"the {tensor.kind} {brief(name)}"
        if tensor.write:
            continue
        if tensor.kind == "input":
            formats[name] = own = _of_input(tensor, bits, dtypes.get(name), name in picks, what)
            spans[name] = None if own.kind == "float" else own.span
        elif tensor.kind == "weight":
            array = weights[name]
            is_float = bits in FLOAT_BITS and array.dtype.kind not in "iub"
            spans[name] = None if is_float else _span_of(array)
            formats[name] = _fitting(spans[name], bits, what)
            formats[name].check(array, what)
    for write in workload._writes:
        formats[write.name], spans[write.name] = formats[write.past], spans[write.past]
    for op in workload.ops:
        name, bits = op.output.tensor, bits_on(chip, workload.tensors[op.output.tensor])
        spans[name] = _span_made(op, op.value, spans)
        formats[name] = _of_activation(op, bits, formats, spans)
    for write in workload._writes:
        cache, rows = spans[write.name], spans[write.value.parts[0].tensor]
        if cache and _hull([cache, rows]) != cache:
            raise CompileError(
                f"the cache {brief(write.name)} is stored as {formats[write.name]}, as its past "
                "is, which may not hold its new rows"
            )
    return formats


def _of_activation(
    op: Op, bits: int, formats: Mapping[str, Format], spans: Mapping[str, _Span | None]
) -> Format:
    what, span = f"the activation {brief(op.output.tensor)}", spans[op.output.tensor]
    if op.table is not None and formats[op.table].is_coded:
        if formats[op.table].bits != bits:
            raise CompileError(f"{what} must have the width of its table, which is quantised")
        return formats[op.table]
    if bits in FLOAT_BITS:
        return _fitting(span, bits, what)
    if span and (own := _fitting(span, bits, what)).span[0] <= span[0] <= span[1] <= own.span[1]:
        return own
    # A transfer that narrows sums, or that picks from a table, cannot make codes.
    if op.kind == "vector" and op.reduction in (None, "max", "min"):
        match op.value:
            case Operand(parts, fill) if fill in (0, _IGNORED.get(op.reduction)):
                [first, *others] = {formats[part.tensor] for part in parts}
                has_zero = first.slot is None and first.least <= 0 < first.least + 2**bits
                if first.is_coded and first.bits == bits and has_zero and not others:
                    return first
        if centred := centring(op):
            codes = _span_made(op, centred[0], spans)
            if span and codes and codes[1] - codes[0] < 2**bits <= span[1] - span[0]:
                slot = len({x.slot for x in formats.values()} - {None})
                return _whole("uint", bits, what)._replace(least=int(codes[0]), slot=slot)
        codes, scale = span, 1.0
        match op.value:
            case Call("mul", (steps, float(size))) if not span and size > 0 and not op.reduction:
                codes, scale = _span_made(op, steps, spans), size
        if codes and codes[1] - codes[0] < 2**bits:
            return _whole("uint", bits, what)._replace(least=int(codes[0]), scale=scale)
    if span is None:
        return float_format(bits, what)
    raise CompileError(
        f"{what} has {bits} bits, but may hold numbers from {span[0]:g} to {span[1]:g}; clip it"
    )


def centring(op: Op) -> tuple[Expression, Operand] | None:
    """The codes and the zero point, if it only takes one number from all of some codes."""
    match op.value:
        case Call("sub", (codes, Operand() as zero)) if not op.reduction:
            is_one = not any(index.terms for x in zero.parts for index in x.indices)
            return (codes, zero) if is_one and all(x.rank for x in op.output.indices) else None
    return None


def _picks(workload: Workload) -> set[str]:
    """The tensors whose elements are used as indices just as they are."""
    places = [x for write in workload._writes for x in write.places]
    for op in workload.ops:
        places += op.value.arguments if op.table and isinstance(op.value, Call) else ()
    return {part.tensor for x in places if isinstance(x, Operand) for part in x.parts}


def _of_input(tensor: Tensor, bits: int, dtype: Any, is_pick: bool, what: str) -> Format:
    name = "" if dtype is None else np.dtype(dtype).name
    is_whole = "int" in name or name == "bool" if name else is_pick or bits not in FLOAT_BITS
    if not is_whole or (not tensor.size and bits in FLOAT_BITS):
        return float_format(bits, what)
    return _whole("uint" if name.startswith(("uint", "bool")) or bits == 1 else "int", bits, what)


def _whole(kind: Literal["int", "uint"], bits: int, what: str) -> Format:
    if bits > _MOST_PACKED_BITS and bits != 64:
        raise CompileError(f"{what} has {bits} bits; compiled integers have up to 32, or 64")
    return Format(kind, bits)


def _fitting(span: _Span | None, bits: int, what: str) -> Format:
    """A float, unless the values are whole and that would lose some or does not exist."""
    if span is None:
        return float_format(bits, what)
    own = _whole("uint" if span[0] >= 0 else "int", bits, what)
    if bits not in FLOAT_BITS:
        return own
    is_exact = max(map(abs, span)) <= 2 ** (np.finfo(f"float{bits}").nmant + 1)
    fits = own.span[0] <= span[0] and span[1] <= own.span[1]
    return own if fits and not is_exact and bits < 64 else Format("float", bits)


def _span_of(array: Array) -> _Span | None:
    if array.dtype.kind not in "iub":
        array = array.astype(np.float64 if array.itemsize > 4 else np.float32, copy=False)
        if not (np.isfinite(array).all() and (array == np.rint(array)).all()):
            return None
    return (int(array.min()), int(array.max())) if array.size else (0, 0)


def _span_made(op: Op, value: Expression, spans: Mapping[str, _Span | None]) -> _Span | None:
    if op.table is not None:
        return spans[op.table]
    known: dict[Expression, _Span | None] = {}
    for part in distinct_parts(value):
        if isinstance(part, Call):
            known[part] = _span_called(part.function, [known[x] for x in part.arguments])
            match part.arguments:
                case [Call("clip", (_, float(low), float(high)))] if (
                    known[part] == _ANY and part.function in _ROUNDINGS
                ):
                    known[part] = float(np.floor(min(low, high))), float(np.ceil(high))
        elif isinstance(part, Operand):
            is_ignored = part == value and part.fill == _IGNORED.get(op.reduction)
            fills = [] if is_ignored else [_number(part.fill)]
            known[part] = _hull([*(spans[x.tensor] for x in part.parts), *fills])
        elif isinstance(part, Index):
            reach = part.span({rank: range(extent) for rank, extent in op.ranks.items()})
            known[part] = reach[0], reach[-1]
        else:
            known[part] = _number(part)
    if (span := known[value]) is None or op.kind == "softmax" or op.scale % 1:
        return None
    if op.reduction == "sum":
        count = op.points // max(
            1, math.prod(op.ranks[x.rank] for x in op.output.indices if x.rank)
        )
        return _corners(float.__mul__, span, _hull([(0, 0), (count * op.scale,) * 2]) or _ANY)
    return _ANY if op.reduction == "prod" else span


def _number(value: float) -> _Span | None:
    return (value, value) if value % 1 == 0 else None


def _hull(spans: list[_Span | None]) -> _Span | None:
    known = [span for span in spans if span]
    is_whole = len(known) == len(spans)
    return (min(x[0] for x in known), max(x[1] for x in known)) if is_whole else None


def _corners(function: Callable[[float, float], float], one: _Span, other: _Span) -> _Span:
    values = [function(float(a), float(b)) for a in one for b in other]
    return _ANY if any(map(math.isnan, values)) else (min(values), max(values))


_MONOTONIC: dict[str, Callable[[float, float], float]] = {
    "add": float.__add__,
    "sub": float.__sub__,
    "mul": float.__mul__,
    "maximum": max,
    "minimum": min,
}
_ROUNDINGS = "round", "floor", "ceil", "trunc"
_TRUTHS = "equal", "not_equal", "less", "greater", "is", "logical"


def _span_called(function: str, arguments: list[_Span | None]) -> _Span | None:
    if function.startswith(_TRUTHS):
        return 0, 1
    if function == "sign":
        return -1, 1
    if function in _ROUNDINGS:
        return arguments[0] or _ANY
    if function in ("where", "codebook"):
        return _hull(arguments[1:])
    if len(known := [x for x in arguments if x]) < len(arguments):
        return _ANY if function.startswith("bitwise") else None
    match function, known:
        case "cast", [x]:
            return x
        case "neg", [x]:
            return -x[1], -x[0]
        case "relu", [x]:
            return _corners(max, x, (0, 0))
        case "abs" | "square", [x]:
            return 0, float(max(map(abs, x))) ** (2 if function == "square" else 1)
        case "clip", [x, low, high]:
            return _corners(min, _corners(max, x, low), high)
        case "mod", [_, by]:
            return min(0, by[0] + 1), max(0, by[1] - 1)
        case "fmod", [x, _]:
            return _hull([x, (0, 0)])
        case "bitwise_and", [x, y] if min(x[0], y[0]) < 0 <= max(x[0], y[0]):
            return 0, max(x, y)[1]
        case _, [x, y] if function.startswith("bitwise"):
            is_small = min(x[0], y[0]) >= 0 and max(x[1], y[1]) < 2**64
            return (0, 2 ** int(max(x[1], y[1])).bit_length() - 1) if is_small else _ANY
        case _, [x, y] if function in _MONOTONIC:
            return _corners(_MONOTONIC[function], x, y)
    return None
