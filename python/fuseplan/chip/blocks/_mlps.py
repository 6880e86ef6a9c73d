"""Feed-forward blocks: plain, gated, and a mixture of experts."""

from fuseplan._core.checks import one_of, whole_between
from fuseplan._core.chip import op_checks
from fuseplan._core.chip.errors import WorkloadError
from fuseplan._core.chip.workload import WorkloadBuilder
from fuseplan.chip.blocks._layers import linear
from fuseplan.chip.blocks._writing import (
    Format,
    Taken,
    add_product,
    checked_flag,
    checked_size,
    computed,
    element,
    format_of,
    narrowed_rows,
    one_block,
    project,
    rows_of,
)

_PICK_BITS = 32
_ACTIVATIONS = ("silu", "gelu", "gelu_tanh", "relu")
_GATES = {name: f"{name}({{gate}}) * {{up}}" for name in _ACTIVATIONS} | {
    "clipped_silu": "minimum({gate}, 7) * sigmoid(minimum({gate}, 7) * 1.702) "
    "* (clip({up}, -7, 7) + 1)"
}
# A sigmoid, the bias, two passes for each group's best two, and the mask.
_BALANCING_OPERATIONS = 6 + 1 + 4 + 1


def mlp(
    builder: WorkloadBuilder,
    x: str,
    hidden: int,
    *,
    activation: str = "gelu",
    bias: bool = True,
    weight_bits: Format = None,
    name: str = "mlp",
) -> str:
    """`activation(x @ up) @ down`, as wide as `x`. The hidden rank is `h`.

    `activation` is `silu`, `gelu`, `gelu_tanh` or `relu`.
    """
    with one_block(builder, "mlp", name, x, 1):
        function = one_of(activation, _ACTIVATIONS, "activation", WorkloadError)
        _feed_forward(builder, x, hidden, f"{function}({{up}})", bias, weight_bits, name)
    return name


def gated_mlp(
    builder: WorkloadBuilder,
    x: str,
    hidden: int,
    *,
    activation: str = "silu",
    bias: bool = False,
    weight_bits: Format = None,
    name: str = "mlp",
) -> str:
    """`(activation(x @ gate) * (x @ up)) @ down`, as wide as `x`. The hidden rank is `h`.

    `activation` is one of `mlp`'s, or `clipped_silu` for the gate of gpt-oss.
    """
    with one_block(builder, "gated_mlp", name, x, 1):
        _feed_forward(builder, x, hidden, _gate(activation), bias, weight_bits, name)
    return name


def mixture_of_experts(
    builder: WorkloadBuilder,
    x: str,
    hidden: int,
    experts: int,
    top_k: int,
    *,
    activation: str = "silu",
    bias: bool = False,
    balanced: bool = False,
    weight_bits: Format = None,
    name: str = "moe",
) -> str:
    """A router sends each token to the `top_k` of `experts` gated MLPs that it scores highest.

    Their results are added up by the softmax of those scores. The ranks are `e` for the expert,
    `j` for a token's pick and `h` for the hidden features. The router's weight stays floats.

    With more picks than experts, `build` groups the tokens by expert, and takes routing to be
    uniform. Scores that are exactly equal count as one.

    `balanced` adds the work of DeepSeek-V3's router, which biases the scores by the input
    `name.balance` and keeps to the best groups of experts. That can be priced, but not run.
    """
    with one_block(builder, "mixture_of_experts", name, x, 1) as shape:
        rows, width, hidden = rows_of(shape), shape[-1], checked_size(hidden, "hidden")
        experts, bias = checked_size(experts, "experts"), checked_flag(bias, "bias")
        most, form = min(experts, op_checks.MAX_PARTS // 2), format_of(weight_bits)
        top_k = whole_between(top_k, "top_k", WorkloadError, 1, most)

        def own(part: str, *ranks: object) -> str:
            return element(f"{name}.{part}", *rows, *ranks)

        linear(builder, x, experts, bias=bias, name=f"{name}.router")
        score = rest = own("router", "e")
        if checked_flag(balanced, "balanced"):
            balance = element(builder.input(f"{name}.balance", (experts,)), "e")
            value = f"opaque({_BALANCING_OPERATIONS}, {score}, {balance})"
            score = rest = own("balanced", "e")
            builder.op(f"{score} = {value}", approximates="the choice among groups of experts")
        for at in range(top_k):
            builder.op(f"{own(f'best{at}', 0)} = max({rest})")
            rest = f"where({score} < {own(f'best{at}', 0)}, {score}, -inf)"
        builder.concat(f"{name}.best", [f"{name}.best{at}" for at in range(top_k)], -1)
        best, pick = own("best", "j"), own("picks", "j")
        builder.op(f"{pick} = min(where({score} == {best}, e, {experts - 1}))", bits=_PICK_BITS)
        builder.op(f"{own('shares', 'j')} = softmax({best}, j)")

        def layer(part: str, rows_in: Taken, ranks: str, sides: tuple[int, int]) -> str:
            """The text of the layer's result."""
            weight = builder.weight(f"{name}.{part}.weight", (experts, *sides), bits=form.bits)
            builder.op(f"{own(f'{part}.picked', 'j', *ranks)} = {element(weight, pick, *ranks)}")
            made, picked = own(part, "j", ranks[1]), f"{name}.{part}.picked"
            point, indices = [*rows, "j", ranks[1]], [*rows, "j", *ranks]
            add_product(builder, f"{name}.{part}", point, rows_in, picked, indices, form, weight)
            if not bias:
                return made
            offsets = builder.weight(f"{name}.{part}.bias", (experts, sides[1]))
            offset = own(f"{part}.offset", "j", ranks[1])
            builder.op(f"{offset} = {element(offsets, pick, ranks[1])}")
            builder.op(f"{own(f'{part}.biased', 'j', ranks[1])} = {made} + {offset}")
            return own(f"{part}.biased", "j", ranks[1])

        token = narrowed_rows(builder, x, f"{name}.input", form)
        ups = {part: layer(part, token, "kh", (width, hidden)) for part in ("gate", "up")}
        gated = _gate(activation).format(**ups)
        active = computed(builder, f"{name}.active", [*rows, "j", "h"], gated, form)
        down = layer("down", active, "hn", (hidden, width))
        # Vector work, as in a runtime: `op` would make it a contraction, and count its MACs.
        total = f"{element(name, *rows, 'n')} = sum({down} * {own('shares', 'j')})"
        builder._assembly.add_op(builder._assembly.parsed(total), None, None)
    return name


def _gate(activation: str) -> str:
    return _GATES[one_of(activation, _GATES, "activation", WorkloadError)]


def _feed_forward(
    builder: WorkloadBuilder, x: str, hidden: int, value: str, bias: bool, given: Format, name: str
) -> None:
    """`value` is the text of the hidden features, with `{up}` and perhaps `{gate}` in it."""
    shape, form, bias = builder.shape(x), format_of(given), checked_flag(bias, "bias")
    rows, sides = rows_of(shape), {"k": shape[-1], "h": checked_size(hidden, "hidden")}
    token = narrowed_rows(builder, x, f"{name}.input", form)
    ups = {
        part: project(builder, f"{name}.{part}", [*rows, "h"], token, sides, form, bias)
        for part in ("gate", "up")
        if f"{{{part}}}" in value
    }
    active = computed(builder, f"{name}.active", [*rows, "h"], value.format(**ups), form)
    sides = {"h": sides["h"], "n": shape[-1]}
    project(builder, name, [*rows, "n"], active, sides, form, bias, f"{name}.down")
