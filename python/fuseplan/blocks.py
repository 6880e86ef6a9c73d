"""The usual network blocks, written with a `GraphBuilder`.

An activation has a row for each token and a column for each feature. A block makes its own
weights, starts the names of what it adds with `name`, and leaves layers to the caller.
"""

from fuseplan._core import flops
from fuseplan._core.contest import Tensor
from fuseplan._core.contest.graph_builder import GraphBuilder, extent, text
from fuseplan._core.errors import ProblemError

__all__ = ["attention", "gated_mlp", "layer_norm", "linear", "mlp", "softmax", "transformer_layer"]


def linear(
    builder: GraphBuilder, x: Tensor, features: int, *, bias: bool = True, name: str = "linear"
) -> Tensor:
    """`x @ weight + bias`."""
    call = _call(builder, "linear", name, (x,))
    features = extent(features, call, "features")
    y = builder.matmul(x, builder.input(x.width, features, name=f"{name}.weight"), name=name)
    if not bias:
        return y
    offset = builder.input(1, features, name=f"{name}.bias")
    return builder.pointwise(y, offset, name=f"{name}.add_bias")


def layer_norm(builder: GraphBuilder, x: Tensor, *, name: str = "norm") -> Tensor:
    """One op for each row's mean and variance, and one that normalises, scales and shifts."""
    _call(builder, "layer_norm", name, (x,))
    statistics = builder.reduce(x, flops=flops.NORM_STATISTICS, name=f"{name}.statistics")
    gain = builder.input(1, x.width, name=f"{name}.gain")
    bias = builder.input(1, x.width, name=f"{name}.bias")
    return builder.pointwise(x, statistics, gain, bias, flops=flops.NORM_APPLY, name=name)


def softmax(builder: GraphBuilder, x: Tensor, *, name: str = "softmax") -> Tensor:
    """One op for each row's maximum and sum of exponentials, and one that normalises."""
    _call(builder, "softmax", name, (x,))
    statistics = builder.reduce(x, flops=flops.SOFTMAX_STATISTICS, name=f"{name}.statistics")
    return builder.pointwise(x, statistics, flops=flops.SOFTMAX_APPLY, name=name)


def mlp(
    builder: GraphBuilder, x: Tensor, hidden: int, *, bias: bool = True, name: str = "mlp"
) -> Tensor:
    """`down(gelu(up(x)))`, as wide as `x`."""
    hidden = extent(hidden, _call(builder, "mlp", name, (x,)), "hidden")
    up = linear(builder, x, hidden, bias=bias, name=f"{name}.up")
    active = builder.pointwise(up, flops=flops.GELU, name=f"{name}.gelu")
    return linear(builder, active, x.width, bias=bias, name=f"{name}.down")


def gated_mlp(
    builder: GraphBuilder, x: Tensor, hidden: int, *, bias: bool = False, name: str = "mlp"
) -> Tensor:
    """`down(silu(gate(x)) * up(x))`, as wide as `x`."""
    hidden = extent(hidden, _call(builder, "gated_mlp", name, (x,)), "hidden")
    gate = linear(builder, x, hidden, bias=bias, name=f"{name}.gate")
    up = linear(builder, x, hidden, bias=bias, name=f"{name}.up")
    active = builder.pointwise(gate, up, flops=flops.SILU + 1, name=f"{name}.silu")
    return linear(builder, active, x.width, bias=bias, name=f"{name}.down")


def attention(
    builder: GraphBuilder,
    x: Tensor,
    heads: int,
    *,
    context: Tensor | None = None,
    mask: Tensor | None = None,
    bias: bool = True,
    name: str = "attention",
) -> Tensor:
    """Multi-head attention, unrolled by head, with its four projections.

    Keys and values come from `context`, or from `x`. `mask` is added to every head's scores.
    """
    context = x if context is None else context
    heads = _checked_heads(builder, "attention", name, x, heads, context, mask)

    def projected(source: Tensor, role: str) -> list[Tensor]:
        joined = linear(builder, source, x.width, bias=bias, name=f"{name}.{role}")
        return builder.split(joined, heads, name=f"{name}.{role}.heads")

    queries = projected(x, "query")
    keys, values = projected(context, "key"), projected(context, "value")
    mixed = []
    for at, (query, key, value) in enumerate(zip(queries, keys, values, strict=True)):
        head = f"{name}.head{at}"
        turned = builder.transpose(key, name=f"{head}.transpose")
        scores = builder.matmul(query, turned, name=f"{head}.scores")
        if mask is not None:
            scores = builder.pointwise(scores, mask, name=f"{head}.mask")
        weights = softmax(builder, scores, name=f"{head}.softmax")
        mixed.append(builder.matmul(weights, value, name=f"{head}.mix"))
    joined = builder.concat(*mixed, name=f"{name}.concat")
    return linear(builder, joined, x.width, bias=bias, name=f"{name}.output")


def transformer_layer(
    builder: GraphBuilder,
    x: Tensor,
    heads: int,
    hidden: int,
    *,
    mask: Tensor | None = None,
    gated: bool = False,
    bias: bool = True,
    name: str = "transformer",
) -> Tensor:
    """Self-attention, then an MLP; each has a layer norm before it and a residual round it."""
    _checked_heads(builder, "transformer_layer", name, x, heads, x, mask)
    extent(hidden, _call(builder, "transformer_layer", name, ()), "hidden")
    y = layer_norm(builder, x, name=f"{name}.norm1")
    y = attention(builder, y, heads, mask=mask, bias=bias, name=f"{name}.attention")
    x = builder.pointwise(x, y, name=f"{name}.residual1")
    y = layer_norm(builder, x, name=f"{name}.norm2")
    y = (gated_mlp if gated else mlp)(builder, y, hidden, bias=bias, name=f"{name}.mlp")
    return builder.pointwise(x, y, name=f"{name}.residual2")


def _call(builder: GraphBuilder, block: str, name: str, tensors: tuple[Tensor, ...]) -> str:
    """Checks what every block takes, and returns what its errors start with."""
    if not isinstance(builder, GraphBuilder):
        raise ProblemError(f"{block}: expected a GraphBuilder first, got {type(builder).__name__}")
    return builder._call(block, text(name, f"{block}: name"), tensors)


def _checked_heads(
    builder: GraphBuilder,
    block: str,
    name: str,
    x: Tensor,
    heads: int,
    context: Tensor,
    mask: Tensor | None,
) -> int:
    call = _call(builder, block, name, (x, context) if mask is None else (x, context, mask))
    heads = extent(heads, call, "heads")
    if x.width % heads:
        raise ProblemError(f"{call}: {x.width} features do not divide into {heads} heads")
    if mask is not None and (
        mask.height not in (1, x.height) or mask.width not in (1, context.height)
    ):
        raise ProblemError(
            f"{call}: the mask is {mask.height}x{mask.width}; it must broadcast to the scores, "
            f"{x.height}x{context.height}"
        )
    return heads
