"""Matrix products, and the standard ops for attention and its rotary embeddings."""

import math
from collections.abc import Sequence

from fuseplan._core.errors import ProblemError
from fuseplan._onnx import treatments
from fuseplan._onnx.graph import idioms, masks, views
from fuseplan._onnx.graph.arithmetic import apply, formula, named, position, reduce
from fuseplan._onnx.graph.indices import along, every_axis
from fuseplan._onnx.graph.products import contraction, lookup, matmul
from fuseplan._onnx.graph.terms import Term
from fuseplan._onnx.node import Operator, rule
from fuseplan._onnx.rules.indexing import place_of

_HEADS_FIRST = (0, 2, 1, 3)


@rule("MatMul", treatments.CONTRACTION)
def matrix_product(node: Operator) -> Term:
    return matmul(node[0], node[1])


@rule("Gemm", treatments.CONTRACTION)
def gemm(node: Operator) -> Term:
    a = views.swapped(node[0]) if node.attribute("transA") and node[0].rank > 1 else node[0]
    b = views.swapped(node[1]) if node.attribute("transB") else node[1]
    y, beta = idioms.scaled(matmul(a, b), node.attribute("alpha", 1.0)), node.attribute("beta", 1.0)
    if beta and node.has(2):
        bias = idioms.scaled(views.broadcast(node[2], y.shape), beta)
        y = named("add_bias", apply("add", y, bias))
    return y


@rule("Einsum", treatments.CONTRACTION)
def einsum(node: Operator) -> Term:
    operands = [node[at] for at in range(len(node.inputs))]
    terms, result = _einsum_indices(node.attribute("equation"), [x.rank for x in operands])
    order = list(dict.fromkeys(result + "".join(terms)))
    spread = [_spread(x, term, order) for x, term in zip(operands, terms, strict=True)]

    def summed_alone(x: Term, others: str) -> Term:
        return reduce("sum", x, (at for at, index in enumerate(order) if index not in others))

    node.treatment = treatments.REDUCTION if len(order) > len(result) else treatments.VIEW
    y, seen = summed_alone(spread[0], result + "".join(terms[1:])), terms[0]
    for at in range(1, len(terms)):
        later = result + "".join(terms[at + 1 :])
        x = summed_alone(spread[at], seen + later)
        if any(index in seen and index not in later for index in terms[at]):
            node.treatment = treatments.CONTRACTION
            shape = [
                max(m, n) if index in later else 1
                for index, m, n in zip(order, y.shape, x.shape, strict=True)
            ]
            writes = [
                place if index in later else place * 0
                for index, place in zip(order, every_axis(len(order)), strict=True)
            ]
            y = contraction(y, x, shape, writes, [i if i.isascii() else "" for i in order])
        else:
            node.treatment = treatments.ELEMENTWISE
            y = apply("mul", y, x)
        seen += terms[at]
    return views.reshape(y, y.shape[: len(result)])


def _einsum_indices(equation: str, ranks: Sequence[int]) -> tuple[list[str], str]:
    """The operands' indices and the result's, with spare letters in place of an ellipsis."""
    inputs, arrow, result = equation.replace(" ", "").partition("->")
    terms = inputs.split(",")
    hidden = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=True)]
    spare = "".join(chr(0x100 + at) for at in range(max(hidden)))
    if not arrow:
        result = "..." + "".join(sorted(i for i in inputs if i.isalpha() and inputs.count(i) == 1))
    terms = [t.replace("...", spare[len(spare) - n :]) for t, n in zip(terms, hidden, strict=True)]
    return terms, result.replace("...", spare)


def _spread(x: Term, term: str, order: list[str]) -> Term:
    """With an axis for every index of the equation. A repeated index takes a diagonal."""
    sizes = dict(zip(term, x.shape, strict=True))
    if tuple(sizes[index] for index in term) != x.shape:
        raise ValueError(f"{list(x.shape)} has no diagonal {term}")
    shape = [sizes.get(index, 1) for index in order]
    return views.affine(x, shape, [along(order.index(index)) for index in term])


def _by_head(x: Term, heads: int | None) -> Term:
    """As `[batch, head, token, feature]`."""
    if x.rank == 4:
        return x
    batch, tokens, features = x.shape
    if not heads or features % heads:
        raise ProblemError(f"{features} features do not divide into {heads} heads")
    return views.transposed(
        views.reshape(x, (batch, tokens, heads, features // heads)), _HEADS_FIRST
    )


def _as_given(y: Term, shape: Sequence[int]) -> Term:
    return y if len(shape) == 4 else views.reshape(views.transposed(y, _HEADS_FIRST), shape)


@rule("Attention", treatments.ATTENTION)
def attention(node: Operator) -> Sequence[Term]:
    query, heads = _by_head(node[0], node.attribute("q_num_heads")), node.attribute("kv_num_heads")
    key, value = (
        views.joined([*node.parts(past), _by_head(node[new], heads)], 2)
        for past, new in ((4, 1), (5, 2))
    )

    def shared(x: Term) -> Term:
        return views.repeated(x, 1, query.shape[1] // x.shape[1])

    scale = node.attribute("scale", 1 / math.sqrt(query.shape[3]))
    scores = idioms.call("mul", matmul(query, views.swapped(shared(key))), scale)
    cap = node.attribute("softcap", 0.0)
    capped = formula("tanh(x / cap) * cap", x=scores, cap=cap) if cap > 0 else scores
    masked = _masked(node, capped, node.fact(4).shape[2] if node.has(4) else 0)
    banded = masks.banded_scores(masked, [3]) if node.skips else masked
    weights = idioms.softmax(banded, [3], guarded=True)
    stage = [scores, capped, masked, weights][node.attribute("qk_matmul_output_mode", 0)]
    return _as_given(matmul(weights, shared(value)), node.shape), key, value, stage


def _masked(node: Operator, scores: Term, past: int) -> Term:
    _, _, tokens, keys = shape = scores.shape
    if node.has(3):
        mask, is_boolean = node[3], node.element(3).name == "BOOL"
        missing = {mask.rank - 1: (0, keys - mask.shape[-1])} if mask.rank else {}
        mask = views.padded(mask, missing, 0.0 if is_boolean else -math.inf)
        scores = formula("where(m, x, -inf)" if is_boolean else "x + m", m=mask, x=scores)

    # How far each key is ahead of each query.
    lead = position(shape, along(3) + along(2, -1, tokens if node.has(6) else -past))
    if node.has(6):
        lengths = views.on_axis(node[6], 0, 4)
        scores = formula("where(t < n, x, -inf)", t=position(shape, along(3)), n=lengths, x=scores)
        if node.skips and node.attribute("is_causal"):
            # No sequence is longer than the keys, which bounds the band.
            scores = formula("where(lead <= n, x, -inf)", lead=lead, n=float(keys), x=scores)
        lead = apply("sub", lead, lengths)
    ahead = 0 if node.attribute("is_causal") else node.attribute("right_window_size", -1)
    if ahead >= 0 and (node.has(6) or keys - 1 - past > ahead):
        scores = formula("where(lead <= n, x, -inf)", lead=lead, n=float(ahead), x=scores)
    if (behind := node.attribute("left_window_size", -1)) >= 0:
        scores = formula("where(lead >= n, x, -inf)", lead=lead, n=-float(behind), x=scores)
    return scores


@rule("RotaryEmbedding", treatments.ELEMENTWISE)
def rotary_embedding(node: Operator) -> Term:
    x, half = _by_head(node[0], node.attribute("num_heads")), node[1].shape[-1]
    *outer, features = x.shape
    if features < 2 * half:
        raise ProblemError(f"a head has {features} features, too few for {half} angles")
    axis = 4 if node.attribute("interleaved") else 3
    pairs, angles = ((half, 2), (half, 1)) if axis == 4 else ((2, half), (1, half))

    def table(at: int) -> Term:
        rows = node[at]
        if node.has(3):
            shape = (*node[3].shape, half)
            place = place_of(node.known(3), node[3], rows.shape[0], 0, 1)
            rows = lookup(rows, shape, [place, every_axis(len(shape))[-1]])
        return views.reshape(rows, (rows.shape[0], 1, rows.shape[1], *angles))

    turning = views.reshape(views.sliced(x, 3, 0, 2 * half), (*outer, *pairs))
    parts = [views.reshape(idioms.rotated(turning, axis, table(1), table(2)), (*outer, 2 * half))]
    if features > 2 * half:
        parts.append(views.sliced(x, 3, 2 * half, features - 2 * half))
    return _as_given(views.joined(parts, 3), node.shape)
