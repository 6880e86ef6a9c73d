"""What the blocks share: checks of arguments, the text of einsums, and products with weights."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fuseplan._core.checks import real_between, shown, whole_between
from fuseplan._core.chip import op_checks
from fuseplan._core.chip.errors import WorkloadError
from fuseplan._core.chip.expressions import quoted
from fuseplan._core.chip.scales import dequantised
from fuseplan._core.chip.workload import WorkloadBuilder
from fuseplan._core.errors import placed
from fuseplan._core.values import brief, brief_fields

STATISTICS_BITS = 32
# For a row of zeros.
_LEAST_SCALE = 1e-12


@dataclass(frozen=True, slots=True, repr=False)
class Quantization:
    """The format of a block's matrices, for its `weight_bits`. A width of None is the chip's."""

    bits: int | None = None
    """The width of a weight."""
    group: int | None = None
    """How many weights share a scale, or 0 for an output channel. By default 32, under 8 bits."""
    scale_bits: int | None = None
    """The width of a scale, with its zero point if it has one."""
    activation_bits: int | None = None
    """What the matrices multiply is first cast to this width."""
    dynamic: bool = False
    """Whether each token is then divided by its largest magnitude, and the product multiplied."""

    __repr__ = brief_fields

    def __post_init__(self) -> None:
        for key in "bits", "group", "scale_bits", "activation_bits":
            if (value := getattr(self, key)) is not None:
                limits = (0, op_checks.MAX_EXTENT) if key == "group" else (1, op_checks.MAX_BITS)
                object.__setattr__(self, key, whole_between(value, key, WorkloadError, *limits))
        object.__setattr__(self, "dynamic", checked_flag(self.dynamic, "dynamic"))


Format = int | Quantization | None


def format_of(given: Format) -> Quantization:
    return given if isinstance(given, Quantization) else Quantization(given)


@contextlib.contextmanager
def one_block(
    builder: WorkloadBuilder, kind: str, name: str, x: str, least: int, most: int = 11
) -> Iterator[tuple[int, ...]]:
    """Gives the shape of `x`, which must have `least` to `most` axes."""
    if not isinstance(builder, WorkloadBuilder):
        raise TypeError(f"expected a WorkloadBuilder, not {type(builder).__name__}")
    with (
        placed(f"{kind} {brief(name)}", WorkloadError),
        builder._assembly.as_one_call(op_checks.name(name)),
    ):
        shape = builder.shape(x)
        if not least <= len(shape) <= most:
            raise WorkloadError(
                f"{brief(x)} has the shape {list(shape)}; it must have {least} to {most} axes"
            )
        yield shape


class Taken(NamedTuple):
    """The text of what a matrix multiplies, and of each row's scale if it has those."""

    codes: str
    scale: str | None = None


def narrowed(
    builder: WorkloadBuilder,
    value: str,
    point: Sequence[str],
    rows: Sequence[str],
    name: str,
    form: Quantization,
) -> Taken:
    """`value` is an element at `point`. If it needs a cast, `name` is the result of that."""
    if form.activation_bits is None:
        return Taken(value)
    scale = element(f"{name}.scale", *rows) if form.dynamic else None
    if scale:
        builder.op(f"{scale} = max(abs({value}))", bits=STATISTICS_BITS)
        value = f"{value} / maximum({scale}, {_LEAST_SCALE})"
    builder.op(f"{element(name, *point)} = cast({value})", bits=form.activation_bits)
    return Taken(element(name, *point), scale)


def narrowed_rows(builder: WorkloadBuilder, x: str, name: str, form: Quantization) -> Taken:
    """For a matrix that sums the last axis of `x`, as `k`."""
    rows = rows_of(builder.shape(x))
    return narrowed(builder, element(x, *rows, "k"), [*rows, "k"], rows, name, form)


def computed(
    builder: WorkloadBuilder, name: str, point: Sequence[str], value: str, form: Quantization
) -> Taken:
    """Makes `name` for a matrix that sums its last rank. Only a row's scale needs it wide first."""
    if not (form.dynamic and form.activation_bits):
        builder.op(f"{element(name, *point)} = {value}", bits=form.activation_bits)
        return Taken(element(name, *point))
    builder.op(f"{element(name, *point)} = {value}")
    return narrowed(builder, element(name, *point), point, point[:-1], f"{name}.codes", form)


def add_product(
    builder: WorkloadBuilder,
    name: str,
    point: Sequence[str],
    taken: Taken,
    weight: str,
    indices: Iterable[str],
    form: Quantization,
    table: str | None = None,
    ranks: Mapping[str, int] | None = None,
    bits: int | None = None,
) -> None:
    """`name[point] += taken * weight[indices]`. `weight` may have been picked from a `table`."""
    assembly, narrow, scales = builder._assembly, [table or weight], (form.group, form.scale_bits)
    made = element(f"{name}.unscaled" if taken.scale else name, *point)
    assembly.add_op(
        assembly.parsed(f"{made} += {taken.codes} * {element(weight, *indices)}", ranks),
        None,
        None if taken.scale else bits,
        lambda x, _: dequantised(x, assembly, narrow, None, *scales),
    )
    if taken.scale:
        builder.op(f"{element(name, *point)} = {made} * {taken.scale}", bits=bits)


def project(
    builder: WorkloadBuilder,
    name: str,
    point: Sequence[str],
    taken: Taken,
    sides: Mapping[str, int],
    form: Quantization,
    bias: bool = False,
    stem: str | None = None,
    bits: int | None = None,
) -> str:
    """Makes `name` at `point`, by a weight with these `sides`, and gives the text of that.

    The weight and the bias are called after `stem`, or else after `name`.
    """
    stem, made = stem or name, element(name, *point)
    weight = builder.weight(f"{stem}.weight", list(sides.values()), bits=form.bits)
    product = f"{stem}.product" if bias else name
    add_product(builder, product, point, taken, weight, sides, form, bits=None if bias else bits)
    if bias:
        kept = [rank for rank in sides if rank in point]
        offset = builder.weight(f"{stem}.bias", [sides[rank] for rank in kept])
        builder.op(f"{made} = {element(product, *point)} + {element(offset, *kept)}", bits=bits)
    return made


def normalised(
    builder: WorkloadBuilder, value: str, point: Sequence[str], size: int, epsilon: float, name: str
) -> str:
    """The text of `value` over its root mean square along the last rank, times a gain."""
    epsilon, (*rows, last) = real_between(epsilon, "epsilon", WorkloadError), point
    squares, scale = (element(f"{name}.{part}", *rows) for part in ("squares", "scale"))
    builder.op(f"{squares} += square({value})", {last: size}, bits=STATISTICS_BITS)
    # An op of its own, so that the root is taken once for each row.
    builder.op(f"{scale} = rsqrt({squares} / {size} + {epsilon})", bits=STATISTICS_BITS)
    return f"{value} * {scale} * {element(builder.weight(f'{name}.gain', (size,)), last)}"


def element(tensor: str, *indices: object) -> str:
    return f"{quoted(tensor)}[{', '.join(map(str, indices)) or '()'}]"


def rows_of(shape: Sequence[int]) -> list[str]:
    """The ranks of all axes but the last: `b`, `b1`, `b2` and so on, and then `m`."""
    return [*(f"b{axis or ''}" for axis in range(len(shape) - 2)), "m"][: len(shape) - 1]


def checked_size(value: object, what: str, least: int = 1) -> int:
    return whole_between(value, what, WorkloadError, least, op_checks.MAX_EXTENT)


def checked_flag(value: object, what: str) -> bool:
    """Python would take the text "false" for true."""
    if value is not None and not isinstance(value, int | np.bool_):
        raise WorkloadError(f"{what} is {shown(value)}; it must be True or False")
    return bool(value)
