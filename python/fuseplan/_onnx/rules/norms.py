"""Normalisations: sums over each row, a few operations on those, and one op that applies them."""

from collections.abc import Iterable, Sequence

from fuseplan._core.errors import ProblemError
from fuseplan._onnx import treatments
from fuseplan._onnx.graph import idioms, views
from fuseplan._onnx.graph.arithmetic import apply, formula, named, reduce
from fuseplan._onnx.graph.terms import Term
from fuseplan._onnx.node import Operator, rule


def _moments(x: Term, axes: Iterable[int]) -> tuple[Term, Term]:
    """The mean and the variance."""
    axes = tuple(axes)
    mean = idioms.mean(x, axes)
    return mean, idioms.mean(apply("square", apply("sub", x, mean)), axes)


def _inverse_root(node: Operator, variance: Term) -> Term:
    return apply("rsqrt", apply("add", variance, node.attribute("epsilon", 1e-5)))


def _applied(x: Term, factor: Term, affine: Sequence[Term]) -> Term:
    y = apply("mul", x, factor)
    for function, vector in zip(("mul", "add"), affine, strict=False):
        y = apply(function, y, vector)
    return named("normalized", y)


def _standardized(
    node: Operator, x: Term, axes: Iterable[int], affine: Sequence[Term]
) -> list[Term]:
    """The result, the mean and the inverse of the standard deviation."""
    mean, variance = _moments(x, axes)
    factor = _inverse_root(node, variance)
    return [_applied(apply("sub", x, mean), factor, affine), mean, factor]


@rule("LayerNormalization", treatments.REDUCTION)
def layer_norm(node: Operator) -> Sequence[Term]:
    return _standardized(node, node[0], range(node.axis(-1), node[0].rank), node.given(1, 2))


@rule("RMSNormalization", treatments.REDUCTION)
def rms_norm(node: Operator) -> Term:
    x = node[0]
    power = idioms.mean(apply("square", x), range(node.axis(-1), x.rank))
    return _applied(x, _inverse_root(node, power), node.given(1))


@rule("InstanceNormalization", treatments.REDUCTION)
def instance_norm(node: Operator) -> Term:
    x = node[0]
    affine = [views.on_axis(vector, 1, x.rank) for vector in node.given(1, 2)]
    return _standardized(node, x, range(2, x.rank), affine)[0]


@rule("GroupNormalization", treatments.REDUCTION)
def group_norm(node: Operator) -> Term:
    (batch, channels, *space), groups = node.shape, node.attribute("num_groups", 0)
    if groups < 1 or channels % groups:
        raise ProblemError(f"{channels} channels do not divide into {groups} groups")
    x = views.reshape(node[0], (batch, groups, channels // groups, *space))
    # Until opset 21 these have one element for each group.
    affine = [
        views.reshape(vector, (groups, vector.size // groups, *[1] * len(space)))
        for vector in node.given(1, 2)
    ]
    return views.reshape(_standardized(node, x, range(2, x.rank), affine)[0], node.shape)


@rule("LpNormalization", treatments.REDUCTION)
def lp_norm(node: Operator) -> Term:
    x, is_l1 = node[0], node.attribute("p", 2) == 1
    total = reduce("sum", apply("abs" if is_l1 else "square", x), [node.axis(-1)])
    text = f"where(total == 0, 0, {'reciprocal' if is_l1 else 'rsqrt'}(total))"
    return _applied(x, formula(text, total=total), [])


@rule("MeanVarianceNormalization", treatments.REDUCTION)
def mean_variance_norm(node: Operator) -> Term:
    x, epsilon = node[0], node.attribute("epsilon", 1e-9)
    mean, variance = _moments(x, node.axes(node.attribute("axes", [0, 2, 3]) or range(x.rank)))
    return formula("(x - mean) / (sqrt(v) + epsilon)", x=x, mean=mean, v=variance, epsilon=epsilon)


@rule("BatchNormalization", treatments.ELEMENTWISE)
def batch_norm(node: Operator) -> Sequence[Term]:
    x = node[0]
    # Until opset 9, each element of a sample could have its own statistics.
    is_by_element = not node.attribute("spatial", 1) and node[1].size == x.size // x.shape[0]
    gain, bias, mean, variance = (
        views.reshape(node[at], x.shape[1:])
        if is_by_element
        else views.on_axis(node[at], 1, x.rank)
        for at in range(1, 5)
    )
    # Until opset 14, training was told by the outputs alone.
    if not node.attribute("training_mode") and not any(node.outputs[1:]):
        scale = f"gain * rsqrt(variance + {node.attribute('epsilon', 1e-5)!r})"
        weights = {"gain": gain, "variance": variance}
        shift = node.folded("shift", f"bias - mean * {scale}", bias=bias, mean=mean, **weights)
        y = formula("x * a + b", x=x, a=node.folded("scale", scale, **weights), b=shift)
        return [named("normalized", y)]
    node.treatment = treatments.REDUCTION
    axes, kept = [0] if is_by_element else [0, *range(2, x.rank)], node.attribute("momentum", 0.9)
    own = [views.reshape(moment, node[3].shape) for moment in _moments(x, axes)]
    running = [
        formula("old * kept + new * (1 - kept)", old=old, new=new, kept=kept)
        for old, new in zip(node.given(3, 4), own, strict=True)
    ]
    return _standardized(node, x, axes, [gain, bias])[0], *running, *own
