"""Seeded graphs of any size, for tuning and testing schedulers."""

import itertools
import random
from collections.abc import Callable, Iterator, Sequence
from numbers import Integral
from typing import Literal, TypeVar

from fuseplan import blocks
from fuseplan._core.contest import Graph, Tensor
from fuseplan._core.contest.graph_builder import GraphBuilder, by_first_use, extent
from fuseplan._core.contest.profile import HardwareProfile
from fuseplan._core.errors import ProblemError

__all__ = ["FAMILIES", "graph"]

FAMILIES = ("transformer", "moe", "unet", "random")

_T = TypeVar("_T")


def graph(
    family: str,
    *,
    ops: int = 50,
    seed: int = 0,
    ragged: bool = False,
    memory: Literal["tight", "loose"] = "tight",
) -> Graph:
    """A graph of exactly `ops` ops, with its hardware, in which every op fits on its own.

    The model is cut off after that many ops. `ragged` makes sizes that are not multiples of the
    native tile. `memory="tight"` gives room for 2.5 to 8 native tiles, `"loose"` for 32 to 256.
    The same arguments give the same graph on every platform.
    """
    if family not in FAMILIES:
        raise ProblemError(f"unknown family {family!r}; choose from {', '.join(FAMILIES)}")
    if memory not in ("tight", "loose"):
        raise ProblemError(f"memory is {memory!r}; it must be 'tight' or 'loose'")
    if not isinstance(seed, Integral):
        raise ProblemError(f"seed is {seed!r}; it must be an integer")
    ops = extent(ops, "generate.graph", "ops", 1 << 23)
    draw = _Draw(f"{family} {int(seed)}", ragged)
    builder = GraphBuilder(_hardware(draw, memory))
    _MODELS[family](builder, draw, ops)
    model = builder.build()
    tensors, kept = by_first_use(model, model.operations[:ops])
    return Graph(tensors.values(), kept, model.hardware)


class _Draw:
    """Draws from `random()` alone, the one method whose stream Python promises to keep."""

    def __init__(self, seed: str, ragged: bool) -> None:
        self._random = random.Random(seed).random
        self._ragged = ragged
        self.native = self.pick((64, 128, 128, 128))

    def below(self, count: int) -> int:
        return int(self._random() * count)

    def pick(self, options: Sequence[_T]) -> _T:
        return options[self.below(len(options))]

    def chance(self, probability: float) -> bool:
        return self._random() < probability

    def size(self, *tiles: float) -> int:
        """One of `tiles` native tiles, less up to half a tile if sizes are ragged."""
        full = int(self.pick(tiles) * self.native)
        short = 1 + self.below(min(full, self.native) // 2 - 1)
        return full - short if self._ragged else full


def _hardware(draw: _Draw, memory: str) -> HardwareProfile:
    native = draw.native
    tiles = draw.pick((2.5, 3, 3.75, 5, 6, 8) if memory == "tight" else (32, 48, 64, 128, 256))
    # A 1 MHz clock makes the time unit one cycle. A MatMul with no reuse beyond its tile
    # balances at 2·native elements a cycle, and the bandwidths lie on both sides of that.
    clock = 1e6
    return HardwareProfile(
        name="generated",
        scratchpad_bytes=int(tiles * native * native),
        element_bytes=1,
        bytes_per_second=draw.pick((0.25, 0.5, 1, 1.5, 2, 3, 6)) * native * clock,
        array=(native, native, native),
        macs_per_second=native * native * clock,
        vector_ops_per_second=draw.pick((4, 8, 16, 32)) * native * clock,
    )


def _attention_sizes(draw: _Draw, ops: int) -> tuple[int, int, int]:
    """Tokens, heads and features, with few enough heads that a whole layer fits in `ops`."""
    heads = draw.pick([h for h in (1, 2, 3, 4, 6, 8, 12) if h == 1 or 24 + 7 * h <= ops])
    head = draw.size(0.5, 1, 1) if heads > 2 else draw.size(1, 2, 4)
    return draw.size(1, 2, 4, 4, 8, 16), heads, heads * head


def _transformer(builder: GraphBuilder, draw: _Draw, ops: int) -> None:
    tokens, heads, features = _attention_sizes(draw, ops)
    hidden = features * draw.pick((2, 3, 4))
    gated, bias = draw.chance(0.5), draw.chance(0.5)
    x = builder.input(tokens, features, name="tokens")
    mask = builder.input(tokens, tokens, name="mask") if draw.chance(0.5) else None
    for depth in _layers(builder, ops):
        with builder.layer(f"layer{depth}"):
            x = blocks.transformer_layer(
                builder, x, heads, hidden, mask=mask, gated=gated, bias=bias
            )


def _mixture_of_experts(builder: GraphBuilder, draw: _Draw, ops: int) -> None:
    tokens, heads, features = _attention_sizes(draw, ops // 2)
    experts = draw.pick([n for n in (2, 3, 4, 8) if n == 2 or 8 + 6 * n <= ops])
    hidden = draw.size(2, 4, 8, 16)
    # Each expert sees either every token, or its share of a top-2 routing.
    routed = max(1, 2 * tokens // experts) if draw.chance(0.5) else tokens
    attends = ops >= 60 and draw.chance(0.7)
    x = builder.input(tokens, features, name="tokens")
    for depth in _layers(builder, ops):
        with builder.layer(f"layer{depth}"):
            if attends:
                y = blocks.attention(builder, blocks.layer_norm(builder, x), heads, bias=False)
                x = builder.pointwise(x, y, name="residual1")
            y = blocks.layer_norm(builder, x, name="moe.norm")
            logits = blocks.linear(builder, y, experts, bias=False, name="router")
            gates = blocks.softmax(builder, logits, name="router.softmax")
            shares = [y] * experts
            if routed != tokens:
                shares = builder.pointwise_many(
                    y, outputs=experts, shape=(routed, features), flops=0, name="dispatch"
                )
            answers = [
                blocks.gated_mlp(builder, share, hidden, name=f"expert{at}")
                for at, share in enumerate(shares)
            ]
            x = builder.pointwise(
                x, gates, *answers, shape=(tokens, features), flops=2 * experts, name="combine"
            )


def _unet(builder: GraphBuilder, draw: _Draw, ops: int) -> None:
    """Rows are pixels and columns channels; a convolution is a MatMul on gathered patches."""
    levels = draw.pick([n for n in (1, 2, 3) if n == 1 or 4 + 12 * n <= ops])
    pixels, channels = draw.size(8, 16, 32), draw.size(0.5, 1, 1)
    taps, shrink = draw.pick((1, 3, 9)), draw.pick((2, 4))

    def convolve(x: Tensor, features: int) -> Tensor:
        if taps > 1:
            x = builder.rearrange(x, shape=(x.height, taps * x.width), name="patches")
        y = blocks.linear(builder, x, features, bias=False, name="conv")
        return builder.pointwise(y, builder.input(1, features, name="bias"), flops=2, name="relu")

    x = builder.input(pixels, channels, name="image")
    for depth in _layers(builder, ops):
        skips = []
        for level in range(levels):
            with builder.layer(f"net{depth}/down{level}"):
                skips.append(x := convolve(x, channels << level))
                x = builder.rearrange(x, shape=(x.height // shrink, x.width), flops=1, name="pool")
        with builder.layer(f"net{depth}/middle"):
            x = convolve(x, channels << levels)
        for level, skip in reversed(list(enumerate(skips))):
            with builder.layer(f"net{depth}/up{level}"):
                x = builder.rearrange(x, shape=(skip.height, x.width), flops=1, name="upsample")
                x = convolve(builder.concat(x, skip, name="skip"), skip.width)


def _random_dag(builder: GraphBuilder, draw: _Draw, ops: int) -> None:
    sizes = [draw.size(1, 2, 2, 3, 4, 8) for _ in range(1 + draw.below(3))]
    window, matmuls = draw.pick((3, 5, 8, 12)), draw.pick((0.25, 0.4, 0.6))
    recent = [builder.input(draw.pick(sizes), draw.pick(sizes))]
    loose_ends = list(recent)

    def partner(height: int, width: int, reuse: float) -> Tensor:
        fitting = [x for x in recent if (x.height, x.width) == (height, width)]
        if fitting and draw.chance(reuse):
            return draw.pick([x for x in fitting if x in loose_ends] or fitting)
        recent.insert(len(recent) // 2, fresh := builder.input(height, width))
        return fresh

    while builder.op_count < ops:
        # Taking up results that nothing has read keeps the graph deep and its outputs few.
        x = loose_ends[0] if len(loose_ends) > 2 or draw.chance(0.6) else draw.pick(recent)
        if draw.chance(matmuls):
            if draw.chance(0.8):
                inputs = [x, partner(x.width, draw.pick(sizes), 0.3)]
            else:
                inputs = [partner(draw.pick(sizes), x.height, 0.3), x]
            made = [builder.matmul(*inputs)]
        else:
            inputs, kind, work = [x], draw.below(10), draw.pick((1, 1, 2, 4, 8, 16))
            if kind < 4:
                inputs.append(partner(x.height, x.width, 0.8))
            elif kind == 4:
                inputs.append(builder.input(1, x.width))
            elif kind == 5:
                inputs.append(builder.reduce(x))
            made = builder.pointwise_many(*inputs, outputs=2 if kind == 6 else 1, flops=work)
        loose_ends = [end for end in loose_ends if end not in inputs] + made
        recent[:] = (recent + made)[-window:]


def _layers(builder: GraphBuilder, ops: int) -> Iterator[int]:
    """Counts up until the builder holds `ops` ops."""
    return itertools.takewhile(lambda _: builder.op_count < ops, itertools.count())


_MODELS: dict[str, Callable[[GraphBuilder, _Draw, int], None]] = dict(
    zip(FAMILIES, (_transformer, _mixture_of_experts, _unet, _random_dag), strict=True)
)
