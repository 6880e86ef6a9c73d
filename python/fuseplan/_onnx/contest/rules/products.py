"""Matrix products, and the attention op that is made of them."""

import math
from collections.abc import Sequence

from fuseplan._core import flops
from fuseplan._core.errors import ProblemError
from fuseplan._onnx.contest import treatments, views
from fuseplan._onnx.contest.lowering import Lowering
from fuseplan._onnx.contest.node import RuleNode, rule
from fuseplan._onnx.contest.rules.vector import softmax_over
from fuseplan._onnx.contest.views import SlowData, Value
from fuseplan._onnx.reader.equations import einsum_indices


@rule("MatMul", treatments.MATMUL)
@rule("MatMulInteger", treatments.QUANTIZED)
def matmul(lower: Lowering, node: RuleNode) -> Value:
    return lower.matmul(node[0], node[1])


@rule("QLinearMatMul", treatments.QUANTIZED)
def quantized_matmul(lower: Lowering, node: RuleNode) -> Value:
    return lower.elementwise([lower.matmul(node[0], node[3])], 2)


@rule("Gemm", treatments.MATMUL)
def gemm(lower: Lowering, node: RuleNode) -> Value:
    a = views.swapped(node[0]) if node.attribute("transA") and node[0].rank > 1 else node[0]
    b = views.swapped(node[1]) if node.attribute("transB") else node[1]
    y, bias = lower.matmul(a, b), node.given(2) if node.attribute("beta", 1) else []
    count = (node.attribute("alpha", 1) != 1) + len(bias) * (1 + (node.attribute("beta", 1) != 1))
    return lower.elementwise([y, *bias], count) if count else y


@rule("Einsum", treatments.MATMUL)
def einsum(lower: Lowering, node: RuleNode) -> Value:
    equation = node.attribute("equation")
    operands = node.given()
    terms, result = einsum_indices(equation, [x.rank for x in operands])
    if len(terms) > 2 or any(len(set(term)) < len(term) for term in terms):
        raise ProblemError(f"{equation!r} has more than two operands, or takes a diagonal")
    sizes: dict[str, int] = {}
    for term, x in zip(terms, operands, strict=True):
        sizes.update((i, max(size, sizes.get(i, 1))) for i, size in zip(term, x.shape, strict=True))

    def grouped(at: int, *groups: Sequence[str]) -> Value:
        """An operand with an axis for each group of indices, summed over the indices in none."""
        term, order = terms[at], [index for group in groups for index in group]
        x = views.broadcast(operands[at], [sizes[index] for index in term])
        if summed := [axis for axis, index in enumerate(term) if index not in order]:
            x = lower.reduce(x, summed, 1)
        x = views.transposed(x, [*map(term.index, order), *summed])
        return lower.reshape(x, [math.prod(sizes[index] for index in group) for group in groups])

    if len(terms) == 1:
        node.treatment = treatments.REDUCTION if len(result) < len(terms[0]) else treatments.VIEW
        return grouped(0, *result)
    left, right = terms
    batch = [i for i in result if i in left and i in right]
    rows, columns = [i for i in result if i not in right], [i for i in result if i not in left]
    depth = [i for i in left if i in right and i not in result]
    order = batch + rows + columns
    if depth:
        y = lower.matmul(grouped(0, *batch, rows, depth), grouped(1, *batch, depth, columns))
    else:
        node.treatment = treatments.ELEMENTWISE
        y = lower.elementwise([grouped(0, *batch, rows, ""), grouped(1, *batch, "", columns)], 1)
    y = lower.reshape(y, [sizes[index] for index in order])
    return views.transposed(y, [order.index(index) for index in result])


@rule("Attention", treatments.ATTENTION)
def attention(lower: Lowering, node: RuleNode) -> Sequence[Value]:
    def by_head(x: Value, attribute: str) -> Value:
        if x.rank == 4:
            return x
        (batch, tokens, features), heads = x.shape, node.attribute(attribute)
        x = lower.reshape(x, (batch, tokens, heads, features // heads))
        return views.transposed(x, (0, 2, 1, 3))

    def shared(x: Value) -> Value:
        """Each key or value head, once for every query head that reads it."""
        copies = views.axis_of(*x.axes[1], (query.shape[1] // x.shape[1], views.REPEAT))
        return Value(views.with_item(x.axes, 1, copies), x.pieces, x.source)

    query = by_head(node[0], "q_num_heads")
    key = lower.concat([*node.given(4), by_head(node[1], "kv_num_heads")], 2)
    value = lower.concat([*node.given(5), by_head(node[2], "kv_num_heads")], 2)
    scores = lower.matmul(query, views.swapped(shared(key)))
    masks = len(node.given(3, 6)) + bool(node.attribute("is_causal"))
    capping = flops.SIGMOID if node.attribute("softcap") else 0
    # A mask may be shorter than the keys, and is then padded.
    mask = [
        m if m.shape[-1] in (1, key.shape[2]) else lower.resize(m, (*m.shape[:-1], key.shape[2]))
        for m in node.given(3)
    ]
    scores = lower.elementwise([scores, *mask], 1 + masks + capping)
    y = lower.matmul(softmax_over(lower, scores, [3]), shared(value))
    if len(node.shape) == 3:
        y = lower.reshape(views.transposed(y, (0, 2, 1, 3)), node.shape)
    return y, key, value, scores


@rule("RotaryEmbedding", treatments.NEIGHBOURS)
def rotary_embedding(lower: Lowering, node: RuleNode) -> Value:
    x, half = node[0], node[1].shape[-1]
    *outer, features = x.shape
    tokens = outer[-1]

    def angles(at: int) -> Value:
        table = node[at]
        if node.has(3):
            rows, shape = (
                SlowData(node.inputs[at], False, (node.inputs[3],)),
                (*node[3].shape, half),
            )
            if table.source:
                table = lower.look_up(rows, shape, node[3], 1)
            else:
                table = lower.opaque([table, node[3]], shape, 0)
        return lower.reshape(table, (table.shape[0], *[1] * (x.rank - 3), tokens, 1, half))

    def rotated(part: Value) -> Value:
        pairs = lower.reshape(part, (*outer, math.prod(part.shape[len(outer) :]) // half, half))
        return lower.reshape(lower.elementwise([pairs, angles(1), angles(2)], 3), part.shape)

    if features % half == 0:
        return rotated(x)
    # The angles cannot be broadcast over whole heads, so the part that turns is cut out.
    heads = node.attribute("num_heads") if x.rank == 3 else 1
    by_head = lower.reshape(x, (*outer, heads, features // heads))
    rest = features // heads - 2 * half
    if rest < 0:
        raise ProblemError(f"a head has {features // heads} features, too few for {half} angles")
    turning, kept = (
        lower.take(by_head, x.rank, start, size, math.gcd(2 * half, rest))
        for start, size in ((0, 2 * half), (2 * half, rest))
    )
    return lower.reshape(lower.concat([rotated(turning), kept], x.rank), node.shape)
