"""Each block computes what numpy does."""

import itertools

import numpy as np
import pytest

import fuseplan.chip as fc
from chip.checks import random_inputs, softmax
from fuseplan.chip import Buffer, Compute, Kernel, Loop, blocks
from fuseplan.chip.testing._trees import flat_tree

ROW_SHAPES = [(6,), (5, 6), (2, 3, 2, 6)]


def ran(block, shape, *args, **options):
    """The input, the block's other sources by the rest of their names, and the outputs."""
    builder = fc.WorkloadBuilder()
    assert block(builder, builder.input("x:0", shape), *args, name="y", **options) == "y"
    workload = builder.build()
    assert {op.layer for op in workload.ops} == {"y"}
    inputs = random_inputs(workload)
    outputs = fc.run(fc.Mapping(workload, "edge", Kernel(flat_tree(workload.ops, ()))), inputs)
    return inputs.pop("x:0"), {name[2:]: array for name, array in inputs.items()}, outputs


def assert_close(found, expected):
    assert found.shape == expected.shape
    np.testing.assert_allclose(found, expected, atol=1e-9)


@pytest.mark.parametrize("shape", ROW_SHAPES)
@pytest.mark.parametrize("bias", [False, True])
def test_linear(shape, bias):
    x, own, out = ran(blocks.linear, shape, 4, bias=bias)
    assert_close(out["y"], x @ own["weight"] + (own["bias"] if bias else 0))


@pytest.mark.parametrize("shape", ROW_SHAPES)
def test_gated_mlp(shape):
    x, own, out = ran(blocks.gated_mlp, shape, 7)
    gate, up = x @ own["gate.weight"], x @ own["up.weight"]
    assert_close(out["y"], (gate / (1 + np.exp(-gate)) * up) @ own["down.weight"])


@pytest.mark.parametrize("shape", ROW_SHAPES)
def test_norms(shape):
    x, own, out = ran(blocks.layer_norm, shape, epsilon=0.1)
    standard = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 0.1)
    assert_close(out["y"], standard * own["gain"] + own["bias"])
    x, own, out = ran(blocks.rms_norm, shape)
    assert_close(out["y"], x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * own["gain"])


@pytest.mark.parametrize(
    ("shape", "channels", "window", "options"),
    [
        ((2, 3, 9), 4, 3, {}),
        ((1, 3, 7, 8), 2, 3, {"padding": 1, "bias": False}),
        ((1, 2, 9, 8), 3, (3, 2), {"stride": 2, "padding": (2, 0), "dilation": (2, 3)}),
        ((1, 3, 6, 6), 2, 1, {"stride": 2}),
        ((2, 4, 6, 5), 6, 3, {"groups": 2, "padding": 1}),
        ((1, 4, 6, 5), 4, 3, {"groups": 4}),
        ((1, 2, 4, 5, 3), 2, 2, {"padding": 1}),
    ],
)
def test_convolution(shape, channels, window, options):
    x, own, out = ran(blocks.convolution, shape, channels, window, **options)
    stride, padding, dilation = (
        np.broadcast_to(options.get(key, int(key != "padding")), len(shape) - 2)
        for key in ("stride", "padding", "dilation")
    )
    x, groups = np.pad(x, [(0, 0), (0, 0), *((n, n) for n in padding)]), options.get("groups", 1)
    weight, expected = own["weight"], 0
    spans = dilation * (np.array(weight.shape[2:]) - 1)
    for tap in itertools.product(*map(range, weight.shape[2:])):
        seen = x[(..., *map(slice, tap * dilation, x.shape[2:] - spans + tap * dilation, stride))]
        pairs = zip(np.split(seen, groups, 1), np.split(weight[(..., *tap)], groups), strict=True)
        expected += np.concatenate([np.einsum("nc...,kc->n...k", *pair) for pair in pairs], -1)
    assert_close(out["y"], np.moveaxis(expected + own.get("bias", 0), -1, 1))


@pytest.mark.parametrize(
    ("shape", "heads", "options"),
    [
        ((5, 8), 2, {}),
        ((5, 8), 4, {"kv_heads": 2, "causal": False}),
        ((2, 5, 8), 4, {"kv_heads": 2, "cached": 0}),
        ((2, 3, 8), 6, {"kv_heads": 2, "head_size": 3, "cached": 4}),
        ((1, 1, 8), 4, {"kv_heads": 1, "cached": 7}),
        ((6, 8), 2, {"window": 3}),
        ((6, 8), 2, {"window": 2, "causal": False}),
        ((2, 3, 8), 2, {"window": 4, "cached": 5}),
        ((1, 8), 2, {"window": 1, "cached": 5}),
    ],
)
def test_attention(shape, heads, options):
    x, own, out = ran(blocks.attention, shape, heads, **options)
    size, past = options.get("head_size", 8 // heads), options.get("cached", 0)

    def projected(part):
        flat = x @ own[f"{part}.weight"].reshape(8, -1)
        new = flat.reshape(*shape[:-1], -1, size).swapaxes(-2, -3)
        if f"past_{part}" in own:
            new = np.concatenate([own[f"past_{part}"], new], -2)
            assert_close(out.pop(f"y.{part}"), new)
        return new.repeat(heads // new.shape[-3], -3)

    q, k, v = map(projected, ("queries", "keys", "values"))
    scores = q @ k.swapaxes(-1, -2) / np.sqrt(size)
    if options.get("causal", True):
        scores = np.where(np.tri(*scores.shape[-2:], past), scores, -np.inf)
    distances = abs(np.arange(shape[-2])[:, None] + past - np.arange(k.shape[-2]))
    scores = np.where(distances < options.get("window", np.inf), scores, -np.inf)
    mixed = (softmax(scores) @ v).swapaxes(-2, -3).reshape(*shape[:-1], -1)
    assert list(out) == ["y"]
    assert_close(out["y"], mixed @ own["output.weight"].reshape(-1, 8))


def test_attention_can_be_streamed_and_stores_only_its_new_rows():
    builder = fc.WorkloadBuilder()
    x = builder.input("x", (2, 64))
    blocks.attention(builder, x, 8, kv_heads=2, cached=1000, name="a")
    workload = builder.build()
    *projections, scores, shares, mixed, out = workload.ops
    *buffers, _, _, _ = flat_tree([scores, shares, mixed], [mixed.name])
    steps = [Compute(scores.name), Compute(shares.name, streamed=True), Compute(mixed.name)]
    streamed = [Buffer(mixed.name), Loop("t", 64, [*buffers, *steps])]
    kernels = map(Kernel, [flat_tree(projections, ()), streamed, flat_tree([out], ())])
    traffic = fc.evaluate(fc.Mapping(workload, "edge", kernels)).traffic
    assert "a.past_keys" in workload.caches
    assert traffic["a.past_keys"] == 2 * 2 * 1000 * 8
    assert traffic["a.new_keys"] == 2 * (2 * 2 * 2 * 8)
    assert traffic["a.queries.weight"] == 2 * 64 * 64


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda b: blocks.linear(b, "x", 0), "linear 'linear': features is 0; it must be at least"),
        (lambda b: blocks.linear(b, "z", 4), "there is no tensor 'z'"),
        (lambda b: blocks.linear(b, "x", 4, name="x"), "there is a tensor 'x' already"),
        (lambda b: blocks.linear(b, "x", 4, name=None), "a name is null"),
        (lambda b: blocks.linear(b, "x", 4, bias="no"), "bias is .*; it must be True or False"),
        (lambda b: blocks.gated_mlp(b, "x", 4, weight_bits=0), "bits is 0"),
        (lambda b: blocks.rms_norm(b, "x", epsilon=-1), "epsilon is -1; it cannot be negative"),
        (lambda b: blocks.convolution(b, "x", 4, 9), "a window spans 9 of 8 padded elements"),
        (lambda b: blocks.convolution(b, "x", 4, (1, 1)), "window has 2 entries, for 1 axes"),
        (lambda b: blocks.convolution(b, "x", 4, 1, groups=4), "4 groups do not divide 6 and 4"),
        (lambda b: blocks.attention(b, "x", 3), "3 heads do not divide 8 features"),
        (lambda b: blocks.attention(b, "x", 4, kv_heads=3), "3 key-value heads do not divide 4"),
        (lambda b: blocks.attention(b, "x", 4, cached=2, name="x"), "a tensor 'x' already"),
        (lambda b: blocks.attention(b, "x", 4, window=0), "window is 0; it must be at least 1"),
        (lambda b: blocks.mixture_of_experts(b, "x", 8, 4, 5), "top_k is 5; the limit is 4"),
        (lambda b: blocks.attention(b, "row", 1), r"the shape \[8\]; it must have 2 to 11 axes"),
    ],
)
def test_a_wrong_call_says_why_and_changes_nothing(call, message):
    builder = fc.WorkloadBuilder()
    builder.input("row", (8,))
    blocks.linear(builder, builder.input("x", (2, 6, 8)), 3, name="first")
    before = builder.build()
    with pytest.raises(fc.WorkloadError, match=message):
        call(builder)
    assert builder.build() == before


def normed(x, gain):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * gain


def turned(x, own, rotary):
    """The sines carry the sign. Past `rotary` they would be 0, but here they are random."""
    half = rotary // 2
    partner = np.concatenate([x[..., half:rotary], x[..., : x.shape[-1] - half]], -1)
    return x * own["cos"] + partner * own["sin"]


@pytest.mark.parametrize("rotary", [2, 4])
def test_attention_with_every_extra(rotary):
    flags = dict.fromkeys(("bias", "output_bias", "head_norms"), True)
    x, own, out = ran(blocks.attention, (5, 8), 2, rotary=rotary, softcap=3, **flags)

    def projected(part):
        flat = x @ own[f"{part}.weight"].reshape(8, -1) + own[f"{part}.bias"].ravel()
        return flat.reshape(5, 2, 4).swapaxes(0, 1)

    q, k = (
        turned(normed(projected(part), own[f"{part}.norm.gain"]), own, rotary)
        for part in ("queries", "keys")
    )
    scores = np.where(np.tri(5), 3 * np.tanh(q @ k.swapaxes(1, 2) / 2 / 3), -np.inf)
    mixed = (softmax(scores) @ projected("values")).swapaxes(0, 1).reshape(5, 8)
    assert_close(out["y"], mixed @ own["output.weight"].reshape(8, 8) + own["output.bias"])


@pytest.mark.parametrize(("cached", "query_latent"), [(0, None), (0, 7), (4, 7)])
def test_latent_attention_is_the_same_whether_or_not_it_makes_the_keys(cached, query_latent):
    sizes = {"latent": 6, "head_size": 3, "rotary": 4, "value_size": 5}
    x, own, out = ran(
        blocks.latent_attention, (2, 8), 2, **sizes, cached=cached, query_latent=query_latent
    )
    source = normed(x @ own["query_latent.weight"], own["query_norm.gain"]) if query_latent else x
    plain, turning = (
        np.einsum("mk,khd->hmd", source, own[f"{part}.weight"])
        for part in ("queries", "rotary_queries")
    )
    new = [
        normed(x @ own["latent.weight"], own["latent_norm.gain"]),
        turned(x @ own["rotary_keys.weight"], own, 4),
    ]
    cache = np.concatenate([own["past_latents"], np.concatenate(new, -1)])
    k, v = (np.einsum("tc,chd->htd", cache[:, :6], own[f"{x}.weight"]) for x in ("keys", "values"))
    scores = plain @ k.swapaxes(1, 2) + turned(turning, own, 4) @ cache[:, 6:].T
    shares = softmax(np.where(np.tri(2, 2 + cached, cached), scores / np.sqrt(7), -np.inf))
    assert_close(out["y.latents"], cache)
    assert_close(out["y"], np.einsum("hmv,hvn->mn", shares @ v, own["output.weight"]))


def test_mlp():
    x, own, out = ran(blocks.mlp, (5, 6), 7, activation="relu")
    hidden = np.maximum(x @ own["up.weight"] + own["up.bias"], 0)
    assert_close(out["y"], hidden @ own["down.weight"] + own["down.bias"])


def test_a_head_can_be_tied_to_an_embedding():
    builder = fc.WorkloadBuilder()
    rows = blocks.embedding(builder, builder.input("ids", (3,), bits=32), 9, 4, name="e")
    blocks.linear(builder, rows, 9, bias=False, tied="e.weight", name="y")
    workload, table = builder.build(), np.arange(36.0).reshape(9, 4)
    mapping = fc.solve(workload, "edge", iterations=0).mapping
    out = fc.run(mapping, {"ids": np.array([8, 0, 3]), "e.weight": table})
    assert_close(out["y"], table[[8, 0, 3]] @ table.T)


@pytest.mark.parametrize(
    ("block", "arguments", "options"),
    [
        ("linear", (12,), {}),
        ("convolution", (4, 3), {"padding": 1}),
        ("gated_mlp", (24,), {"bias": True}),
        ("mixture_of_experts", (24, 3, 2), {"bias": True}),
        ("attention", (4,), {"kv_heads": 2, "cached": 3, "bias": True}),
        ("latent_attention", (2,), {"latent": 8, "head_size": 4, "rotary": 2, "query_latent": 6}),
        ("latent_attention", (2,), {"latent": 8, "head_size": 4, "rotary": 2, "cached": 3}),
    ],
)
def test_dynamic_scales_cost_vector_work_and_change_no_value(block, arguments, options):
    def built(dynamic):
        builder = fc.WorkloadBuilder()
        form = fc.blocks.Quantization(8, activation_bits=8, dynamic=dynamic)
        x = builder.input("x", (1, 1, 16) if block == "mixture_of_experts" else (2, 5, 16))
        getattr(fc.blocks, block)(builder, x, *arguments, **options, weight_bits=form)
        return fc.solve(builder.build(), "edge", iterations=0, threads=1)

    static, dynamic = built(False), built(True)
    dice, tensors = np.random.default_rng(0), static.mapping.workload.tensors
    given = {k: dice.normal(size=x.shape) for k, x in tensors.items() if x.kind != "activation"}
    expected, found = (fc.run(x.mapping, given) for x in (static, dynamic))
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, rtol=1e-3, atol=1e-3)
    assert dynamic.cost.macs == static.cost.macs
    assert len(dynamic.mapping.workload.ops) >= len(static.mapping.workload.ops) + 2
