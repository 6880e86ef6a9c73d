"""What a row of timings can name, as the workloads that the measured software ran."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from fuseplan._core.chip.workload import Workload, WorkloadBuilder
from fuseplan._core.errors import FuseplanError
from fuseplan._core.values import FrozenDict
from fuseplan._studies.calibrate.flash import attention
from fuseplan._studies.calibrate.parts import LibraryGemm, Part
from fuseplan.chip import blocks


class Kind(NamedTuple):
    """`build` takes the numbers in its `columns` by name. A row may leave out the `defaults`.

    The sizes allow already for the columns that are `counted`.
    """

    columns: tuple[str, ...]
    build: Callable[..., Sequence[Part]]
    defaults: Mapping[str, int] = FrozenDict()
    counted: tuple[str, ...] = ()


_UP, _DOWN = "up[m,n] += x[m,k] * w_up[k,n]", "y[m,k] += hidden[m,n] * w_down[n,k]"
_GATE, _GATED = "gate[m,n] += x[m,k] * w_gate[k,n]", "hidden[m,n] = silu(gate[m,n]) * up[m,n]"
_EINSUMS = {
    "gemm": [_UP],
    "ffn_erf": [_UP, "hidden[m,n] = gelu(up[m,n])", _DOWN],
    "ffn_gated": [_GATE, _UP, _GATED, _DOWN],
}


def layer(kind: str, m: int, k: int, n: int) -> Workload:
    builder = WorkloadBuilder()
    builder.input("x", (m, k))
    for name, shape in ("w_gate", (k, n)), ("w_up", (k, n)), ("w_down", (n, k)):
        if any(name in einsum for einsum in _EINSUMS[kind]):
            builder.weight(name, shape)
    for einsum in _EINSUMS[kind]:
        builder.op(einsum)
    return builder.build()


def _free(kind: str, m: int, k: int, n: int) -> list[Part]:
    return [Part(layer(kind, m, k, n))]


def gemm(
    m: int, k: int, n: int, passes: int = 0, bits: int | None = None, on_chip: bool = False
) -> Part:
    """If `on_chip`, only the weights move.

    A workload's inputs and results always lie in DRAM, so these then get one bit an element.
    """
    builder, own = WorkloadBuilder(), 1 if on_chip else bits
    builder.input("x", (m, k), bits=own)
    builder.weight("w_up", (k, n), bits=bits)
    builder.op(_UP, bits=own)
    return Part(builder.build(), passes=passes or None)


def _kernel(inputs: Mapping[str, Sequence[int]], *einsums: str) -> Part:
    builder = WorkloadBuilder()
    for name, shape in inputs.items():
        builder.input(name, shape)
    for einsum in einsums:
        builder.op(einsum)
    return _fused(builder)


def _fused(builder: WorkloadBuilder) -> Part:
    workload = builder.build()
    return Part(workload, (tuple(op.name for op in workload.ops),))


def _check_attention(heads: int, kv_heads: int, queries: int, keys: int, causal: int) -> None:
    if heads % kv_heads:
        raise FuseplanError(f"kv_heads is {kv_heads:,}, which does not divide {heads:,} heads")
    if causal > 1:
        raise FuseplanError(f"causal is {causal:,}; it must be 0 or 1")
    if causal and keys < queries:
        raise FuseplanError(f"keys is {keys:,}, but it must count the {queries:,} queries' own too")


def _attention(
    writes_cache: bool,
    batch: int,
    heads: int,
    kv_heads: int,
    queries: int,
    keys: int,
    head_dim: int,
    causal: int,
) -> list[Part]:
    """With `writes_cache`, a kernel before it copies the new keys and values."""
    _check_attention(heads, kv_heads, queries, keys, causal)
    main = attention(batch, heads, kv_heads, queries, keys, head_dim, bool(causal))
    new = {"new": (batch * queries, 2 * kv_heads * head_dim)}
    return [_kernel(new, "cache[m,n] = new[m,n]"), main] if writes_cache else [main]


def _convolution(
    batch: int,
    in_channels: int,
    height: int,
    width: int,
    out_channels: int,
    filter_height: int,
    filter_width: int,
    pad_height: int,
    pad_width: int,
    stride: int,
) -> list[Part]:
    builder, window = WorkloadBuilder(), (filter_height, filter_width)
    x, padding = builder.input("x", (batch, in_channels, height, width)), (pad_height, pad_width)
    blocks.convolution(builder, x, out_channels, window, stride=stride, padding=padding, bias=False)
    return [_fused(builder)]


def _decoder_layer(
    queries: int, keys: int, width: int, heads: int, kv_heads: int, head_dim: int, hidden: int
) -> list[Part]:
    """Two norms, causal attention, a gated MLP and two residuals, fused as the mapper likes."""
    _check_attention(heads, kv_heads, queries, keys, 1)
    builder, cached = WorkloadBuilder(), keys - queries or None
    x = builder.input("x", (queries, width))
    y = blocks.rms_norm(builder, x)
    y = blocks.attention(builder, y, heads, kv_heads=kv_heads, head_size=head_dim, cached=cached)
    x = builder.op(f"attended[m,n] = {x}[m,n] + {y}[m,n]")
    y = blocks.gated_mlp(builder, blocks.rms_norm(builder, x, name="norm2"), hidden)
    builder.op(f"y[m,n] = {x}[m,n] + {y}[m,n]")
    return [Part(builder.build())]


def _layer_kernels(
    tokens: int, width: int, heads: int, kv_heads: int, head_dim: int, hidden: int
) -> list[Part]:
    """A decoder layer without attention, as the nine kernels of a server."""
    builder, rows, gates = WorkloadBuilder(), (tokens, width), (tokens, hidden)
    blocks.rms_norm(builder, builder.input("x", rows))
    norm, angles = _fused(builder), (tokens, head_dim)
    # A swap of each head's halves is no work, so the rotation reads one element twice.
    rope = _kernel(
        {"x": (tokens, heads + kv_heads, head_dim), "cosine": angles, "sine": angles},
        "y[m,h,d] = x[m,h,d] * cosine[m,d] + x[m,h,d] * sine[m,d]",
    )

    def product(k: int, n: int) -> Part:
        return LibraryGemm(layer("gemm", tokens, k, n))

    return [
        norm,
        product(width, (heads + 2 * kv_heads) * head_dim),
        rope,
        product(heads * head_dim, width),
        norm,
        product(width, 2 * hidden),
        _kernel({"gate": gates, "up": gates}, _GATED),
        product(hidden, width),
        _kernel({"x": rows, "y": rows}, "z[m,n] = x[m,n] + y[m,n]"),
    ]


_MKN, _HEADS = ("m", "k", "n"), ("heads", "kv_heads", "head_dim")
_ATTENTION = ("batch", "heads", "kv_heads", "queries", "keys", "head_dim", "causal")
_FILTER = ("filter_height", "filter_width", "pad_height", "pad_width", "stride")

KINDS = {
    "gemm": Kind((*_MKN, "passes"), lambda **sizes: [gemm(**sizes)], {"passes": 0}),
    "ffn_erf": Kind(_MKN, partial(_free, "ffn_erf")),
    "ffn_gated": Kind(_MKN, partial(_free, "ffn_gated")),
    "attention": Kind(_ATTENTION, partial(_attention, False), {"batch": 1, "causal": 0}),
    "prefill": Kind(_ATTENTION, partial(_attention, True), {"batch": 1, "causal": 1}),
    "decode": Kind(_ATTENTION, partial(_attention, True), {"batch": 1, "causal": 1}),
    "conv": Kind(
        ("batch", "in_channels", "height", "width", "out_channels", *_FILTER),
        _convolution,
        {"batch": 1, "pad_height": 0, "pad_width": 0, "stride": 1},
    ),
    "layer": Kind(("queries", "keys", "width", *_HEADS, "hidden"), _decoder_layer),
    "layer_kernels": Kind(("tokens", "width", *_HEADS, "hidden"), _layer_kernels, {}, ("shards",)),
}
MAY_BE_ZERO = "causal", "pad_height", "pad_width"


def kind_of(op: str, columns: Collection[str]) -> str:
    """The kind that a row's `op` stands for beside these columns. With no op, they decide."""
    if op in ("prefill", "decode") and {"width", "hidden"} <= {*columns}:
        return "layer"
    if op:
        return op
    whole = (name for name, x in KINDS.items() if {*x.columns} <= {*columns, *x.defaults})
    # The most columns, since a layer has those of its attention too.
    found = max(whole, key=lambda name: len({*KINDS[name].columns} & {*columns}), default="")
    return "gemm" if "m" in columns else found
