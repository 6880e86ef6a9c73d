"""Matrix products."""

from fuseplan._onnx import treatments
from fuseplan._onnx.graph import idioms, views
from fuseplan._onnx.graph.arithmetic import apply, named, reduce
from fuseplan._onnx.graph.indices import along, every_axis
from fuseplan._onnx.graph.products import contraction, matmul
from fuseplan._onnx.graph.terms import Term
from fuseplan._onnx.node import Operator, rule
from fuseplan._onnx.reader.equations import einsum_indices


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
    terms, result = einsum_indices(node.attribute("equation"), [x.rank for x in operands])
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


def _spread(x: Term, term: str, order: list[str]) -> Term:
    """With an axis for every index of the equation. A repeated index takes a diagonal."""
    sizes = dict(zip(term, x.shape, strict=True))
    if tuple(sizes[index] for index in term) != x.shape:
        raise ValueError(f"{list(x.shape)} has no diagonal {term}")
    shape = [sizes.get(index, 1) for index in order]
    return views.affine(x, shape, [along(order.index(index)) for index in term])
