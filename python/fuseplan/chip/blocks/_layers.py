"""Linear layers, embeddings, convolutions and norms."""

from collections.abc import Sequence

from fuseplan._core.checks import as_list
from fuseplan._core.chip.errors import WorkloadError
from fuseplan._core.chip.expressions import Index
from fuseplan._core.chip.workload import WorkloadBuilder
from fuseplan._core.values import brief
from fuseplan.chip.blocks._writing import (
    STATISTICS_BITS,
    Format,
    Taken,
    add_product,
    checked_flag,
    checked_size,
    element,
    format_of,
    narrowed,
    narrowed_rows,
    normalised,
    one_block,
    project,
    rows_of,
)


def linear(
    builder: WorkloadBuilder,
    x: str,
    features: int,
    *,
    bias: bool = True,
    weight_bits: Format = None,
    tied: str | None = None,
    name: str = "linear",
) -> str:
    """`x @ weight + bias`, with the ranks `m`, `k` and `n`.

    `tied` names an embedding's table, whose transpose is then the weight. That takes no bias.
    """
    with one_block(builder, "linear", name, x, 1) as shape:
        rows, form = rows_of(shape), format_of(weight_bits)
        sides = {"k": shape[-1], "n": checked_size(features, "features")}
        bias = checked_flag(bias, "bias")
        taken = narrowed_rows(builder, x, f"{name}.input", form)
        if tied is None:
            project(builder, name, [*rows, "n"], taken, sides, form, bias)
        elif bias or builder.shape(tied) != (sides["n"], sides["k"]):
            needed = [sides["n"], sides["k"]]
            raise WorkloadError(
                f"to be tied, {brief(tied)} needs the shape {needed}, and bias=False"
            )
        else:
            add_product(builder, name, [*rows, "n"], taken, tied, "nk", form)
    return name


def embedding(
    builder: WorkloadBuilder,
    ids: str,
    entries: int,
    features: int,
    *,
    weight_bits: int | None = None,
    name: str = "embedding",
) -> str:
    """For each of `ids`, its row of a table of `entries` by `features`, as floats."""
    with one_block(builder, "embedding", name, ids, 0) as shape:
        rows = rows_of((*shape, features))
        sides = checked_size(entries, "entries"), checked_size(features, "features")
        table = builder.weight(f"{name}.weight", sides, bits=weight_bits)
        found = element(name if weight_bits is None else f"{name}.rows", *rows, "n")
        builder.op(f"{found} = {element(table, element(ids, *rows), 'n')}")
        if weight_bits is not None:
            builder.op(f"{element(name, *rows, 'n')} = cast({found})")
    return name


def convolution(
    builder: WorkloadBuilder,
    x: str,
    channels: int,
    window: int | Sequence[int],
    *,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    bias: bool = True,
    weight_bits: Format = None,
    name: str = "conv",
) -> str:
    """As PyTorch's, of `x` laid out as batch, channels and one to three more axes.

    The weight's shape is `(channels, x's channels / groups, *window)`. The ranks are `n` for the
    batch, `g` for the group, `k` and `c` for its channels out and in, `p`, `q` and `u` for the
    position, and `r`, `s` and `v` for the window.
    """
    with one_block(builder, "convolution", name, x, 3, 5) as (batch, taken, *sizes):
        channels, groups = checked_size(channels, "channels"), checked_size(groups, "groups")
        bias = checked_flag(bias, "bias")
        if channels % groups or taken % groups:
            raise WorkloadError(f"{groups} groups do not divide {taken} and {channels} channels")
        given = {"window": window, "stride": stride, "padding": padding, "dilation": dilation}
        windows, *others = (_for_each_axis(given[key], key, len(sizes)) for key in given)
        ranks = {"n": batch, "g": groups, "k": channels // groups, "c": taken // groups}
        places, taps, reads = "pqu"[: len(sizes)], "rsv"[: len(sizes)], []
        for p, r, size, length, step, pad, gap in zip(
            places, taps, sizes, windows, *others, strict=True
        ):
            if (span := gap * (length - 1) + 1) > size + 2 * pad:
                raise WorkloadError(
                    f"a window spans {span:,} of {size + 2 * pad:,} padded elements"
                )
            ranks |= {p: (size + 2 * pad - span) // step + 1, r: length}
            reads.append(Index(((p, step), (r, gap)), -pad))
        out, into = (f"{ranks[rank]}*g+{rank}" if groups > 1 else rank for rank in "kc")
        if groups == 1:
            del ranks["g"]
        shape = (channels, ranks["c"], *windows)
        form = format_of(weight_bits)
        weight = builder.weight(f"{name}.weight", shape, bits=form.bits)
        pixel, codes = ["n", "c", *places], f"{name}.input"
        scale = narrowed(builder, element(x, *pixel), pixel, ["n"], codes, form).scale
        image = Taken(element(codes if form.activation_bits else x, "n", into, *reads), scale)
        product = f"{name}.product" if bias else name
        add_product(
            builder,
            product,
            ["n", out, *places],
            image,
            weight,
            [out, "c", *taps],
            form,
            ranks=ranks,
        )
        if bias:
            offset, point = builder.weight(f"{name}.bias", (channels,)), ("n", "k", *places)
            builder.op(
                f"{element(name, *point)} = {element(product, *point)} + {element(offset, 'k')}"
            )
    return name


def layer_norm(
    builder: WorkloadBuilder, x: str, *, epsilon: float = 1e-5, name: str = "norm"
) -> str:
    """`(x - mean) / sqrt(variance + epsilon) * gain + bias`. The statistics have 32 bits."""
    with one_block(builder, "layer_norm", name, x, 1) as shape:
        rows = rows_of(shape)
        mean, value = element(f"{name}.mean", *rows), element(x, *rows, "k")
        builder.op(f"{mean} += {value} / {shape[-1]}", bits=STATISTICS_BITS)
        scaled = normalised(builder, f"({value} - {mean})", [*rows, "k"], shape[-1], epsilon, name)
        offset = builder.weight(f"{name}.bias", shape[-1:])
        builder.op(f"{element(name, *rows, 'k')} = {scaled} + {element(offset, 'k')}")
    return name


def rms_norm(builder: WorkloadBuilder, x: str, *, epsilon: float = 1e-6, name: str = "norm") -> str:
    """`x / sqrt(mean(x²) + epsilon) * gain`. The statistics have 32 bits."""
    with one_block(builder, "rms_norm", name, x, 1) as shape:
        point = (*rows_of(shape), "k")
        scaled = normalised(builder, element(x, *point), point, shape[-1], epsilon, name)
        builder.op(f"{element(name, *point)} = {scaled}")
    return name


def _for_each_axis(value: object, what: str, axes: int) -> list[int]:
    is_listed = isinstance(value, Sequence) or getattr(value, "ndim", 0) > 0
    values = as_list(value, what, WorkloadError) if is_listed else [value] * axes
    if len(values) != axes:
        raise WorkloadError(f"{what} has {len(values)} entries, for {axes} axes")
    return [checked_size(x, what, least=int(what != "padding")) for x in values]
