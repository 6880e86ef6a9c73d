"""Reductions along whole axes, and the ops that rank or accumulate along one."""

import math
from collections.abc import Iterable, Sequence

from fuseplan._core.errors import ProblemError
from fuseplan._onnx import treatments
from fuseplan._onnx.graph import idioms, views
from fuseplan._onnx.graph.arithmetic import apply, formula, named, position, reduce
from fuseplan._onnx.graph.indices import along, every_axis, replaced
from fuseplan._onnx.graph.terms import Term
from fuseplan._onnx.node import Operator, rule

# What is reduced, how, and what is made of the result.
_REDUCTIONS = {
    "ReduceL1": ("abs(x)", "sum", "x"),
    "ReduceL2": ("square(x)", "sum", "sqrt(x)"),
    "ReduceLogSum": ("x", "sum", "log(x)"),
    "ReduceMax": ("x", "max", "x"),
    "ReduceMin": ("x", "min", "x"),
    "ReduceProd": ("x", "prod", "x"),
    "ReduceSum": ("x", "sum", "x"),
    "ReduceSumSquare": ("square(x)", "sum", "x"),
}
# A running sum takes one pass for each factor of this in its length.
_SCAN_RADIX = 8
# A row up to this long is sorted by comparing every pair.
_MOST_RANKED = 64


@rule(" ".join([*_REDUCTIONS, "ReduceLogSumExp", "ReduceMean"]), treatments.REDUCTION)
def reduction(node: Operator) -> Term:
    x, given = node[0], node.integers("axes", 1)
    if node.has(1) and given is None:
        raise ProblemError("its axes depend on values that are unknown")
    everything = [] if node.attribute("noop_with_empty_axes") else range(x.rank)
    axes = node.axes(given or everything)
    if node.op_type == "ReduceMean":
        y = idioms.mean(x, axes)
    elif node.op_type == "ReduceLogSumExp":
        y = _log_sum_exp(x, axes)
    else:
        before, how, after = _REDUCTIONS[node.op_type]
        y = formula(after, x=reduce(how, formula(before, x=x), axes))
    has_fraction = node.op_type in ("ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceMean")
    y = apply("trunc", y) if node.result.is_integer and has_fraction else y
    return views.reshape(y, node.shape)


def _log_sum_exp(x: Term, axes: Sequence[int]) -> Term:
    # A row that is all -inf must not have that taken off it.
    peak = formula("where(isinf(m), 0, m)", m=named("max", reduce("max", x, axes)))
    total = named("sum", reduce("sum", formula("exp(x - peak)", x=x, peak=peak), axes))
    return formula("log(total) + peak", total=total, peak=peak)


@rule("GlobalAveragePool GlobalMaxPool GlobalLpPool", treatments.REDUCTION)
def global_pool(node: Operator) -> Term:
    x, axes = node[0], range(2, node[0].rank)
    if node.op_type == "GlobalLpPool":
        power = float(node.attribute("p", 2))
        return apply("pow", reduce("sum", formula("abs(x) ** p", x=x, p=power), axes), 1 / power)
    return reduce("max", x, axes) if node.op_type == "GlobalMaxPool" else idioms.mean(x, axes)


@rule("ArgMax ArgMin", treatments.REDUCTION)
def arg_extreme(node: Operator) -> Term:
    is_last = bool(node.attribute("select_last_index"))
    y = _place_of(node.op_type[3:].lower(), node[0], node.axis(0), is_last)
    return views.reshape(y, node.shape)


def _place_of(extreme: str, x: Term, axis: int, is_last: bool = False) -> Term:
    places = formula(
        "where(x == best, i, other)",
        x=x,
        best=named(extreme, reduce(extreme, x, [axis])),
        i=position(x.shape, along(axis)),
        other=0.0 if is_last else x.shape[axis] - 1.0,
    )
    return reduce("max" if is_last else "min", places, [axis])


def _softmax_axes(node: Operator) -> Iterable[int]:
    """Until opset 13, every axis from `axis` on."""
    return [node.axis(-1)] if node.opset >= 13 else range(node.axis(1), node[0].rank)


@rule("Softmax", treatments.SOFTMAX)
def softmax(node: Operator) -> Term:
    return idioms.softmax(node[0], _softmax_axes(node))


@rule("LogSoftmax", treatments.REDUCTION)
def log_softmax(node: Operator) -> Term:
    return apply("sub", node[0], _log_sum_exp(node[0], list(_softmax_axes(node))))


@rule("Hardmax", treatments.REDUCTION)
def hardmax(node: Operator) -> Term:
    axis, *others = _softmax_axes(node)
    x = (
        views.reshape(node[0], (*node.shape[:axis], math.prod(node.shape[axis:])))
        if others
        else node[0]
    )
    y = apply("equal", position(x.shape, along(axis)), _place_of("max", x, axis))
    return views.reshape(y, node.shape)


@rule("CumProd CumSum", treatments.REDUCTION)
def accumulated(node: Operator) -> Term:
    x, given = node[0], node.constant(1)
    if given is None:
        return node.opaque(1, x, node.summary(0, node[1]))
    (axis,), (how, fill) = (
        node.axes(given),
        ("sum", 0.0) if "Sum" in node.op_type else ("prod", 1.0),
    )
    size, direction = x.shape[axis], 1 if node.attribute("reverse") else -1
    step, skipped = 1, node.attribute("exclusive", 0)
    while step < size or skipped:
        taps = min(_SCAN_RADIX, -(-size // step))
        reach = (taps - 1) * step + skipped
        before, indices = reach * (direction < 0), every_axis(x.rank)
        wide = views.padded(x, {axis: (before, reach - before)}, fill)
        indices[axis] += along(x.rank, direction * step, before + direction * skipped)
        x = reduce(how, views.affine(wide, (*x.shape, taps), indices), [x.rank])
        x, step, skipped = views.reshape(x, node.shape), step * _SCAN_RADIX, 0
    return x


@rule("TopK", treatments.REDUCTION)
def top_k(node: Operator) -> Sequence[Term]:
    x, axis, is_largest = node[0], node.axis(-1), node.attribute("largest", 1)
    size, shape = x.shape[axis], next(filter(None, node.output_shapes))
    if (kept := shape[axis]) == 1:
        extreme = "max" if is_largest else "min"
        return reduce(extreme, x, [axis]), _place_of(extreme, x, axis)
    if size > _MOST_RANKED:
        row = views.broadcast(node.summary(kept.bit_length(), x, [axis]), shape)
        # The position makes each result an element of its own.
        return [node.opaque(0, row, position(shape, along(axis))) for _ in range(2)]

    def beside(y: Term, count: int) -> Term:
        """`axis` gives way to one of `count` places, and moves behind it."""
        y = views.reshape(y, replaced(x.shape, axis, 1, size))
        return views.broadcast(y, replaced(x.shape, axis, count, size))

    others = beside(x, size)
    ahead = formula(
        f"where(x == y, earlier > 0, {'y > x' if is_largest else 'y < x'})",
        x=views.reshape(x, replaced(x.shape, axis, size, 1)),
        y=others,
        earlier=position(others.shape, along(axis) + along(axis + 1, -1)),
    )
    ranks = beside(named("ranks", reduce("sum", ahead, [axis + 1])), kept)
    results = []
    for picked in beside(x, kept), position(ranks.shape, along(axis + 1)):
        is_due = apply("equal", ranks, position(ranks.shape, along(axis)))
        total = reduce("sum", apply("where", is_due, picked, 0.0), [axis + 1])
        results.append(views.reshape(total, shape))
    return results
