"""The usual network blocks, written with a `WorkloadBuilder`.

A block takes the name of a tensor and makes one called `name`, which it returns. Its weights and
its other tensors are called `name.weight` and the like. Features are the last axis, except in a
convolution. The call that is wrong raises `WorkloadError`, and changes nothing.

With `weight_bits` below the width of the activations, which is taken to be 16 unless they state
one, a matrix has scales such as `name.weight:scales`, and is dequantised before its product.
"""

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from fuseplan._core.checks import as_list, real_between, shown, whole_between
from fuseplan._core.chip import op_checks
from fuseplan._core.chip.errors import WorkloadError
from fuseplan._core.chip.expressions import Index, quoted
from fuseplan._core.chip.scales import dequantised
from fuseplan._core.chip.workload import WorkloadBuilder
from fuseplan._core.errors import placed
from fuseplan._core.values import brief

__all__ = [
    "attention",
    "convolution",
    "gated_mlp",
    "layer_norm",
    "linear",
    "mixture_of_experts",
    "rms_norm",
]

_STATISTICS_BITS = _PICK_BITS = 32


def linear(
    builder: WorkloadBuilder,
    x: str,
    features: int,
    *,
    bias: bool = True,
    weight_bits: int | None = None,
    name: str = "linear",
) -> str:
    """`x @ weight + bias`, with the ranks `m`, `k` and `n`."""
    with _block(builder, "linear", name, x, 1) as shape:
        rows, features, bias = _rows(shape), _size(features, "features"), _flag(bias, "bias")
        weight = builder.weight(f"{name}.weight", (shape[-1], features), bits=weight_bits)
        product = _at(f"{name}.product" if bias else name, *rows, "n")
        _product(builder, product, _at(x, *rows, "k"), weight, "kn")
        if bias:
            offset = builder.weight(f"{name}.bias", (features,))
            builder.op(f"{_at(name, *rows, 'n')} = {product} + {_at(offset, 'n')}")
    return name


def gated_mlp(
    builder: WorkloadBuilder,
    x: str,
    hidden: int,
    *,
    weight_bits: int | None = None,
    name: str = "mlp",
) -> str:
    """`(silu(x @ gate) * (x @ up)) @ down`, as wide as `x`. The hidden rank is `h`."""
    with _block(builder, "gated_mlp", name, x, 1) as shape:
        rows, sides = _rows(shape), (shape[-1], _size(hidden, "hidden"))
        gate, up, active = (_at(f"{name}.{part}", *rows, "h") for part in ("gate", "up", "active"))
        for part, made in ("gate", gate), ("up", up):
            weight = builder.weight(f"{name}.{part}.weight", sides, bits=weight_bits)
            _product(builder, made, _at(x, *rows, "k"), weight, "kh")
        builder.op(f"{active} = silu({gate}) * {up}")
        down = builder.weight(f"{name}.down.weight", sides[::-1], bits=weight_bits)
        _product(builder, _at(name, *rows, "n"), active, down, "hn")
    return name


def mixture_of_experts(
    builder: WorkloadBuilder,
    x: str,
    hidden: int,
    experts: int,
    top_k: int,
    *,
    bias: bool = False,
    weight_bits: int | None = None,
    name: str = "moe",
) -> str:
    """A router sends each token to the `top_k` of `experts` gated MLPs that it scores highest.

    Their results are added up by the softmax of those scores. The ranks are `e` for the expert,
    `j` for a token's pick and `h` for the hidden features. The router's weight stays floats.

    With more picks than experts, `build` groups the tokens by expert, and takes routing to be
    uniform. Scores that are exactly equal count as one.
    """
    with _block(builder, "mixture_of_experts", name, x, 1) as shape:
        rows, width, hidden = _rows(shape), shape[-1], _size(hidden, "hidden")
        experts, bias = _size(experts, "experts"), _flag(bias, "bias")
        most = min(experts, op_checks.MAX_PARTS // 2)
        top_k = whole_between(top_k, "top_k", WorkloadError, 1, most)

        def own(part: str, *ranks: object) -> str:
            return _at(f"{name}.{part}", *rows, *ranks)

        linear(builder, x, experts, bias=bias, name=f"{name}.router")
        score = rest = own("router", "e")
        for at in range(top_k):
            builder.op(f"{own(f'best{at}', 0)} = max({rest})")
            rest = f"where({score} < {own(f'best{at}', 0)}, {score}, -inf)"
        builder.concat(f"{name}.best", [f"{name}.best{at}" for at in range(top_k)], -1)
        best, pick = own("best", "j"), own("picks", "j")
        builder.op(f"{pick} = min(where({score} == {best}, e, {experts - 1}))", bits=_PICK_BITS)
        builder.op(f"{own('shares', 'j')} = softmax({best}, j)")

        def layer(part: str, rows_in: str, ranks: str, sides: tuple[int, int]) -> str:
            """The text of the layer's result."""
            weight = builder.weight(f"{name}.{part}.weight", (experts, *sides), bits=weight_bits)
            builder.op(f"{own(f'{part}.picked', 'j', *ranks)} = {_at(weight, pick, *ranks)}")
            made = own(part, "j", ranks[1])
            _product(builder, made, rows_in, f"{name}.{part}.picked", [*rows, "j", *ranks], weight)
            if not bias:
                return made
            offsets = builder.weight(f"{name}.{part}.bias", (experts, sides[1]))
            offset = own(f"{part}.offset", "j", ranks[1])
            builder.op(f"{offset} = {_at(offsets, pick, ranks[1])}")
            builder.op(f"{own(f'{part}.biased', 'j', ranks[1])} = {made} + {offset}")
            return own(f"{part}.biased", "j", ranks[1])

        gate, up = (layer(y, _at(x, *rows, "k"), "kh", (width, hidden)) for y in ("gate", "up"))
        builder.op(f"{own('active', 'j', 'h')} = silu({gate}) * {up}")
        down = layer("down", own("active", "j", "h"), "hn", (hidden, width))
        # Vector work, as in a runtime: `op` would make it a contraction, and count its MACs.
        total = f"{_at(name, *rows, 'n')} = sum({down} * {own('shares', 'j')})"
        builder._assembly.add_op(builder._assembly.parsed(total), None, None)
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
    weight_bits: int | None = None,
    name: str = "conv",
) -> str:
    """As PyTorch's, of `x` laid out as batch, channels and one to three more axes.

    The weight's shape is `(channels, x's channels / groups, *window)`. The ranks are `n` for the
    batch, `g` for the group, `k` and `c` for its channels out and in, `p`, `q` and `u` for the
    position, and `r`, `s` and `v` for the window.
    """
    with _block(builder, "convolution", name, x, 3, 5) as (batch, taken, *sizes):
        channels, groups = _size(channels, "channels"), _size(groups, "groups")
        bias = _flag(bias, "bias")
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
        weight = builder.weight(f"{name}.weight", shape, bits=weight_bits)
        product = f"{name}.product" if bias else name
        made, image = _at(product, "n", out, *places), _at(x, "n", into, *reads)
        _product(builder, made, image, weight, [out, "c", *taps], ranks=ranks)
        if bias:
            offset, point = builder.weight(f"{name}.bias", (channels,)), ("n", "k", *places)
            builder.op(f"{_at(name, *point)} = {_at(product, *point)} + {_at(offset, 'k')}")
    return name


def layer_norm(
    builder: WorkloadBuilder, x: str, *, epsilon: float = 1e-5, name: str = "norm"
) -> str:
    """`(x - mean) / sqrt(variance + epsilon) * gain + bias`. The statistics have 32 bits."""
    with _block(builder, "layer_norm", name, x, 1) as shape:
        rows = _rows(shape)
        mean, value = _at(f"{name}.mean", *rows), _at(x, *rows, "k")
        builder.op(f"{mean} += {value} / {shape[-1]}", bits=_STATISTICS_BITS)
        scaled = _normalised(builder, f"({value} - {mean})", shape, epsilon, name)
        offset = builder.weight(f"{name}.bias", shape[-1:])
        builder.op(f"{_at(name, *rows, 'k')} = {scaled} + {_at(offset, 'k')}")
    return name


def rms_norm(builder: WorkloadBuilder, x: str, *, epsilon: float = 1e-6, name: str = "norm") -> str:
    """`x / sqrt(mean(x²) + epsilon) * gain`. The statistics have 32 bits."""
    with _block(builder, "rms_norm", name, x, 1) as shape:
        point = (*_rows(shape), "k")
        scaled = _normalised(builder, _at(x, *point), shape, epsilon, name)
        builder.op(f"{_at(name, *point)} = {scaled}")
    return name


def attention(
    builder: WorkloadBuilder,
    x: str,
    heads: int,
    *,
    kv_heads: int | None = None,
    head_size: int | None = None,
    cached: int | None = None,
    causal: bool = True,
    window: int | None = None,
    weight_bits: int | None = None,
    name: str = "attention",
) -> str:
    """Grouped-query self-attention over `(..., tokens, features)`, with its four projections.

    The ranks are `g` for the key-value head, `j` for the query head within it, `m` for the token,
    `t` for the key and `d` within a head. The weights have those axes apart, so each is a plain
    reshape of the usual matrix.

    With a `window`, a token sees only the keys that are fewer than that many tokens away.

    With `cached`, even 0, that many earlier tokens come from the inputs `name.past_keys` and
    `name.past_values`, shaped `(..., kv_heads, cached, head_size)`. The workload then has the grown
    caches `name.keys` and `name.values` among its outputs.
    """
    with _block(builder, "attention", name, x, 2) as shape:
        *leading, tokens, width = shape
        batch, heads = _rows(shape)[:-1], _size(heads, "heads")
        groups = heads if kv_heads is None else _size(kv_heads, "kv_heads")
        if heads % groups:
            raise WorkloadError(f"{groups} key-value heads do not divide {heads} heads")
        if head_size is None and width % heads:
            raise WorkloadError(f"{heads} heads do not divide {width} features; pass head_size")
        size = width // heads if head_size is None else _size(head_size, "head_size")
        past = 0 if cached is None else _size(cached, "cached", least=0)
        extents = {"k": width, "n": width, "g": groups, "j": heads // groups, "d": size}

        def own(part: str, ranks: str) -> str:
            return _at(f"{name}.{part}", *batch, *ranks)

        def project(made: str, taken: str, part: str, ranks: str) -> None:
            sides = [extents[rank] for rank in ranks]
            weight = builder.weight(f"{name}.{part}.weight", sides, bits=weight_bits)
            _product(builder, made, taken, weight, ranks)

        token = _at(x, *batch, "m", "k")
        project(own("queries", "gjmd"), token, "queries", "kgjd")
        for part in "keys", "values":
            new = part if cached is None else f"new_{part}"
            project(own(new, "gmd"), token, part, "kgd")
            if cached is not None:
                old = builder.input(f"{name}.past_{part}", (*leading, groups, past, size))
                cache = builder.concat(f"{name}.{part}", [old, f"{name}.{new}"], -2)
                builder._assembly.always_output(cache)
        scores, shares = own("scores", "gjmt"), own("shares", "gjmt")
        builder.op(f"{scores} += {own('queries', 'gjmd')} * {own('keys', 'gtd')}")
        behind = past + tokens if window is None else _size(window, "window") - 1
        ahead = 0 if _flag(causal, "causal") else behind
        tests = [f"t <= index(m + {past + ahead})"] * (ahead < tokens - 1)
        tests += [f"t >= index({Index.of('m') + (past - behind)})"] * (behind < past + tokens - 1)
        scaled = f"{scores} * {size**-0.5}"
        if tests:
            is_seen = f"logical_and({', '.join(tests)})" if len(tests) > 1 else tests[0]
            scaled = f"where({is_seen}, {scaled}, -inf)"
        builder.op(f"{shares} = softmax({scaled}, t)")
        builder.op(f"{own('mixed', 'gjmd')} += {shares} * {own('values', 'gtd')}")
        project(_at(name, *batch, "m", "n"), own("mixed", "gjmd"), "output", "gjdn")
    return name


@contextlib.contextmanager
def _block(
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


def _product(
    builder: WorkloadBuilder,
    made: str,
    taken: str,
    weight: str,
    indices: Iterable[str],
    table: str | None = None,
    ranks: Mapping[str, int] | None = None,
) -> None:
    """`made += taken * weight[indices]`. `weight` may have been picked from a `table`."""
    assembly, narrow = builder._assembly, [table or weight]
    op = assembly.parsed(f"{made} += {taken} * {_at(weight, *indices)}", ranks)
    assembly.add_op(op, None, None, lambda x, _: dequantised(x, assembly, narrow, None))


def _normalised(
    builder: WorkloadBuilder, value: str, shape: Sequence[int], epsilon: float, name: str
) -> str:
    """The text of `value` over its root mean square, times a gain."""
    epsilon = real_between(epsilon, "epsilon", WorkloadError)
    squares, scale = (_at(f"{name}.{part}", *_rows(shape)) for part in ("squares", "scale"))
    builder.op(f"{squares} += square({value})", bits=_STATISTICS_BITS)
    # An op of its own, so that the root is taken once for each row.
    builder.op(f"{scale} = rsqrt({squares} / {shape[-1]} + {epsilon})", bits=_STATISTICS_BITS)
    return f"{value} * {scale} * {_at(builder.weight(f'{name}.gain', shape[-1:]), 'k')}"


def _at(tensor: str, *indices: object) -> str:
    return f"{quoted(tensor)}[{', '.join(map(str, indices)) or '()'}]"


def _rows(shape: Sequence[int]) -> list[str]:
    """The ranks of all axes but the last: `b`, `b1`, `b2` and so on, and then `m`."""
    return [*(f"b{axis or ''}" for axis in range(len(shape) - 2)), "m"][: len(shape) - 1]


def _size(value: object, what: str, least: int = 1) -> int:
    return whole_between(value, what, WorkloadError, least, op_checks.MAX_EXTENT)


def _flag(value: object, what: str) -> bool:
    """Python would take the text "false" for true."""
    if value is not None and not isinstance(value, int | np.bool_):
        raise WorkloadError(f"{what} is {shown(value)}; it must be True or False")
    return bool(value)


def _for_each_axis(value: object, what: str, axes: int) -> list[int]:
    is_listed = isinstance(value, Sequence) or getattr(value, "ndim", 0) > 0
    values = as_list(value, what, WorkloadError) if is_listed else [value] * axes
    if len(values) != axes:
        raise WorkloadError(f"{what} has {len(values)} entries, for {axes} axes")
    return [_size(x, what, least=int(what != "padding")) for x in values]
