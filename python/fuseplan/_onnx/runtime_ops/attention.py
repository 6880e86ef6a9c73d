"""Attention and rotary embeddings, as the standard ops of those names."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import TensorProto

from fuseplan._core.errors import ProblemError
from fuseplan._onnx.runtime_ops.builder import Expansion, rule
from fuseplan._onnx.runtime_ops.quantized import dequantized

# Values of the standard op's `qk_matmul_output_mode`.
_BEFORE_SOFTMAX, _AFTER_SOFTMAX = 2, 3
_LEAST_HALF = -65504.0
SHARES_BUFFER = "past_present_share_buffer"
"""An attribute of other ops. A GroupQueryAttention says it by its shapes, and is then given it."""


@rule("Attention")
def projected(
    op: Expansion,
    x: str,
    weight: str,
    bias: str = "",
    mask: str = "",
    past: str = "",
    added: str = "",
) -> Sequence[str]:
    qkv = op.sum(op("MatMul", x, weight), bias)
    return _self_attention(op, qkv, x, weight, mask, past, added, like=x)


@rule("QAttention")
def quantized(op: Expansion, x: str, weight: str, bias: str, *inputs: str) -> Sequence[str]:
    x_scale, scale, mask, x_zero, zero, past = (*inputs, "", "", "", "")[:6]
    qkv = op("MatMul", dequantized(op, x, x_scale, x_zero), dequantized(op, weight, scale, zero))
    return _self_attention(op, op.sum(qkv, bias), x, weight, mask, past, "", like=bias)


def _self_attention(
    op: Expansion, qkv: str, x: str, weight: str, mask: str, past: str, added: str, like: str
) -> tuple[str, str]:
    """Its past and present have the keys and the values stacked on a first axis."""
    (batch, tokens, _), heads = op.shape(x, 3), op.count("num_heads")
    sizes = op.take("qkv_hidden_sizes", [op.shape(weight, 2)[1] // 3] * 3)
    q, k, v = op.several(3, "Split", qkv, sizes, axis=2)
    total = tokens + (op.shape(past, 5)[3] if past else 0)
    added = _with_padding(op, added, mask, (batch, tokens, total), like)
    pasts = [past and op("Gather", past, at) for at in (0, 1)]
    causal = op.take("unidirectional", 0) and tokens > 1
    y = _attend(op, [q, k, v], heads, heads, added, pasts, is_causal=causal)[0]
    rows = op("Concat", *(op("Unsqueeze", _by_head(op, t, heads), [0]) for t in (k, v)), axis=0)
    return y, op("Concat", past, rows, axis=3) if past else rows


@rule("MultiHeadAttention")
def multi_head(op: Expansion, q: str, *inputs: str) -> Sequence[str]:
    k, v, bias, mask, added, past_k, past_v, *buffered = (*inputs, *[""] * 7)
    if any(buffered):
        raise ProblemError("a cache that is written in place cannot be expressed in standard ops")
    (batch, tokens, *_), heads, like = op.shape(q, 3, 5), op.count("num_heads"), q
    # Cross-attention keeps its keys and values by head, with their bias already added.
    by_head = bool(k) and len(op.shape(k)) == 4
    total = op.shape(k or q)[1 + by_head] + (op.shape(past_k, 4)[2] if past_k else 0)
    if v:
        sizes = [op.shape(q)[2]] * 2 + [op.shape(v, 3, 4)[-1] * (heads if by_head else 1)]
    else:
        *_, count, features = op.shape(k or q, 5)
        if count != (2 if k else 3):
            raise ProblemError(f"{k or q!r} packs {count} tensors; a query packs 3, and a key 2")
        parts = [op("Reshape", op("Gather", k or q, at, axis=3), [0, 0, -1]) for at in range(count)]
        (q, k, v), sizes = [q, *parts][-3:], [heads * features] * 3
    if bias:
        q_bias, k_bias, v_bias = op.several(3, "Split", bias, sizes)
        q = op.sum(q, q_bias)
        k, v = (k, v) if by_head else (op.sum(k, k_bias), op.sum(v, v_bias))
    added = _with_padding(op, added, mask, (batch, tokens, total), like)
    options: dict[str, int] = {"is_causal": op.take("unidirectional", 0) and tokens > 1}
    if op.wants(3):
        options["qk_matmul_output_mode"] = _BEFORE_SOFTMAX
    if not by_head:
        return _attend(op, [q, k, v], heads, heads, added, [past_k, past_v], **options)
    y, *rest = _attend(op, [_by_head(op, q, heads), k, v], 0, 0, added, [past_k, past_v], **options)
    return op("Reshape", op("Transpose", y, perm=[0, 2, 1, 3]), [0, 0, -1]), *rest


@rule("GroupQueryAttention")
def grouped(op: Expansion, q: str, *inputs: str) -> Sequence[str]:
    """It takes every sequence to be unpadded, so that the new rows follow the whole past.

    If the present shares the past's buffer, they go where the sequences' lengths say.
    """
    k, v, past_k, past_v, last, length, cos, sin, places, added, *rest = (*inputs, *[""] * 15)
    sink, k_scale, v_scale, q_gamma, k_gamma, *unknown = rest
    schemes = {op.take(f"{side}_quant_type", b"NONE") for side in "kv"}
    for form, given in {
        "a smooth softmax or a head sink": op.take("smooth_softmax", 0) == 1 or sink,
        "a quantised cache": k_scale or v_scale or schemes != {b"NONE"},
        "a padded query": any(unknown),
        "a key that is not as long as its query": k and op.shape(k, 3)[1] != op.shape(q, 3)[1],
    }.items():
        if given:
            raise ProblemError(f"{form} cannot be expressed in standard ops")
    (batch, tokens, width), like = op.shape(q, 3), q
    heads, kv_heads = op.count("num_heads"), op.count("kv_num_heads")
    start = op.shape(past_k, 4)[2] if past_k else 0
    is_shared = bool(op.take(SHARES_BUFFER, 0))
    if is_shared and tokens > start:
        raise ProblemError(f"{tokens:,} new tokens do not fit a cache of {start:,}")
    if not is_shared:
        _check_appends(op, start, tokens, last, length)
    features = width // (heads if k else heads + 2 * kv_heads)
    if not k:
        sizes = [features * count for count in (heads, kv_heads, kv_heads)]
        q, k, v = op.several(3, "Split", q, sizes, axis=2)

    epsilon, interleaved = op.take("qk_norm_epsilon", 1e-6), op.take("rotary_interleaved", 0)
    q = _normed(op, q, q_gamma, features, op.take("q_norm_epsilon", epsilon))
    k = _normed(op, k, k_gamma, features, op.take("k_norm_epsilon", epsilon))
    total = start if is_shared else start + tokens
    # With a shared buffer these are the latest places that the rows can have.
    rows = latest = op("Range", total - tokens, total, 1)
    if is_shared:
        ends = op("Reshape", op("Cast", last, to=TensorProto.INT64), [-1, 1])
        rows = op("Add", op("Max", op("Sub", ends, tokens - 1), 0), op("Range", 0, tokens, 1))
    if op.take("do_rotary", 0):
        if places and total == tokens:
            # Of a prompt's positions, ONNX Runtime reads only the first.
            places = op("Add", op.first(op("Reshape", places, [-1]), 1, 0), rows)
        places = op("Expand", places or rows, [batch, tokens])
        q = _rotated(op, q, cos, sin, places, heads, interleaved)
        k = _rotated(op, k, cos, sin, places, kv_heads, interleaved)

    keys, is_causal = op("Range", 0, total, 1), op.take("causal", 1) and tokens > 1
    own = op("Reshape", rows, [-1, 1, tokens, 1] if is_shared else [tokens, 1])
    tests = []
    if 0 < (window := op.take("local_window_size", -1)) < total:
        tests.append(op("Less", op("Sub", own, keys), window))
    if is_shared:
        newest = own if is_causal else op("Slice", own, [-1], [tokens], [2])
        tests.append(op("LessOrEqual", keys, newest))
        tests += [op("LessOrEqual", keys, op("Unsqueeze", latest, [1]))] * is_causal
    for test in tests:
        added = op("Where", test, added or op.scalar(0, like), op.scalar(-np.inf, like))
    options = op.passed("softcap")
    if op.take("qk_output", 0) == 2:
        options["qk_matmul_output_mode"] = _AFTER_SOFTMAX
    if not is_shared:
        options["is_causal"] = is_causal
        return _attend(op, [q, k, v], heads, kv_heads, added, [past_k, past_v], **options)
    at = op("Expand", own, [batch, kv_heads, tokens, features])
    k, v = (
        op("ScatterElements", past, at, _by_head(op, new, kv_heads), axis=2)
        for past, new in ((past_k, k), (past_v, v))
    )
    y, *rest = _attend(op, [_by_head(op, q, heads), k, v], 0, 0, added, ["", ""], **options)
    return op("Reshape", op("Transpose", y, perm=[0, 2, 1, 3]), [0, 0, -1]), *rest


def _check_appends(op: Expansion, start: int, tokens: int, last: str, length: str) -> None:
    for name, expected in (length, start + tokens), (last, start + tokens - 1):
        if (value := op.facts[name].value) is not None and (value != expected).any():
            raise ProblemError(
                f"{name!r} is {value.ravel()[:8].tolist()}, and {start:,} past and {tokens:,} new "
                f"tokens make it {expected:,}; the past must hold the earlier tokens and no more"
            )


@rule("RotaryEmbedding")
def rotary(op: Expansion, x: str, places: str, cos: str, sin: str) -> str:
    shape, turned = op.shape(x, 3, 4), 2 * op.shape(cos, 2)[1]
    if op.take("rotary_embedding_dim", 0) not in (0, turned) or op.take("scale", 1.0) != 1:
        raise ProblemError("a scale, or tables wider than the rotation, cannot be expressed")
    heads = op.take("num_heads", 0) or shape[-1] // turned
    if len(op.shape(places)) < 2:
        # It is the first token's position.
        places = op("Add", places, op("Range", 0, shape[-2], 1))
    places = op("Expand", places, [shape[0], shape[-2]])
    return _rotated(op, x, cos, sin, places, heads * (len(shape) == 3), op.take("interleaved", 0))


def _rotated(
    op: Expansion, x: str, cos: str, sin: str, places: str, heads: int, interleaved: int
) -> str:
    layout = {"num_heads": heads or None, "rotary_embedding_dim": 2 * op.shape(cos, 2)[1]}
    return op("RotaryEmbedding", x, cos, sin, places, interleaved=interleaved, **layout)


def _normed(op: Expansion, x: str, gamma: str, features: int, epsilon: float) -> str:
    if not gamma:
        return x
    y = op("RMSNormalization", op("Reshape", x, [0, 0, -1, features]), gamma, epsilon=epsilon)
    return op("Reshape", y, [0, 0, -1])


def _by_head(op: Expansion, x: str, heads: int) -> str:
    return op("Transpose", op("Reshape", x, [0, 0, heads, -1]), perm=[0, 2, 1, 3])


def _attend(
    op: Expansion,
    qkv: Sequence[str],
    heads: int,
    kv_heads: int,
    added: str,
    pasts: Sequence[str],
    **options: Any,
) -> list[str]:
    """The result, the present keys and values, and any scores. 4-D inputs take 0 for the heads."""
    options |= {"q_num_heads": heads, "kv_num_heads": kv_heads, "scale": op.take("scale", 0.0)}
    count = 4 if "qk_matmul_output_mode" in options else 3 if any(pasts) else 1
    options = {name: value for name, value in options.items() if value}
    made = op.several(count, "Attention", *qkv, added, *pasts, **options)
    if not any(pasts):
        made[1:3] = [_by_head(op, x, kv_heads) if heads else x for x in qkv[1:]]
    return made


def _with_padding(
    op: Expansion, added: str, mask: str, scores: tuple[int, int, int], like: str
) -> str:
    """What is added to the scores, of shape [batch, tokens, keys] in each head, once `mask` is."""
    penalty = op.take("mask_filter_value", -10000.0)
    if not mask:
        return added
    (batch, tokens, total), shape = scores, op.shape(mask)
    if shape in ((batch,), (2 * batch,)):
        # Where each sequence ends, and then perhaps where each starts.
        keys = op("Range", *(np.array(bound, np.int32) for bound in (0, total, 1)))
        bounds = op("Reshape", mask, [-1, 1, 1, 1])
        if shape == (batch,):
            seen = op("Less", keys, bounds)
        else:
            ends, starts = op.several(2, "Split", bounds, num_outputs=2)
            seen = op("And", op("Less", keys, ends), op("GreaterOrEqual", keys, starts))
    elif shape in ((batch, total), (batch, tokens, total), (batch, 1), (1, 1)):
        seen = op("Greater", op("Reshape", mask, [shape[0], 1, -1, shape[-1]]), op.scalar(0, mask))
    else:
        raise ProblemError(f"a mask of shape {list(shape)} cannot be expressed in standard ops")
    if op.facts[like].element == TensorProto.FLOAT16:
        penalty = max(penalty, _LEAST_HALF)
    penalties = op("Where", seen, op.scalar(0, like), op.scalar(penalty, like))
    # Implementations of the standard op broadcast a mask over batches and heads only.
    return op.sum(op("Expand", penalties, [tokens, total]), added)
