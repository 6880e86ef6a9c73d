"""What exporters write out in pieces: GELU, SiLU, softmax, variance, scaling and rotations.

Equal values are one object, so a pattern is often checked by building what it should be.
"""

import math
from collections.abc import Iterable, Sequence
from itertools import permutations

from fuseplan._onnx.graph import views
from fuseplan._onnx.graph.arithmetic import Argument, apply, named, number_in, position, reduce
from fuseplan._onnx.graph.indices import along, composed, replaced
from fuseplan._onnx.graph.terms import Affine, Map, Number, Reduce, Softmax, Term

# A constant may have been rounded to 16 bits.
_TOLERANCE = 2e-4
_GELUS = {
    "erf": ("gelu", {1: math.sqrt(0.5)}),
    "tanh": ("gelu_tanh", {1: math.sqrt(2 / math.pi), 3: 0.044715 * math.sqrt(2 / math.pi)}),
}
_POWERS = {2.0: "square", 0.5: "sqrt", -0.5: "rsqrt", -1.0: "reciprocal"}


def arguments_of(x: Argument, function: str) -> tuple[Argument, ...]:
    """Empty unless `x` is a call of `function`."""
    return x.arguments if isinstance(x, Map) and x.function == function else ()


def call(function: str, *arguments: Argument) -> Term:
    """`apply` for floats, in the cheapest form that is known."""
    made = apply(function, *arguments)
    if not isinstance(made, Map):
        return made
    match function, made.arguments:
        case "mul", (Term() as a, Term() as b):
            return apply("square", a) if a is b else _gated(a, b) or _gated(b, a) or made
        case "mul" | "div", _ if (form := unscaled(made))[1] is not made:
            factor, x = form
            inner, core = unscaled(x)
            return scaled(core, factor * inner) if core is not x or factor == 1 else made
        case ("div", (1.0, Term() as x)) | ("reciprocal", (Term() as x,)):
            return apply("rsqrt", *root) if (root := arguments_of(x, "sqrt")) else made
        case "div", (Term() as a, Term() as b):
            return _written_softmax(a, b) or made
        case "pow", (Term() as x, float(power)) if power in _POWERS:
            return apply(_POWERS[power], x)
        case "pow", (Term() as x, 3.0):
            return apply("mul", apply("square", x), x)
        case "where", (test, 0.0, Softmax() as p) if arguments_of(test, "isnan") == (p,):
            return softmax(p.x, p.axes, guarded=True)
    return made


def scaled(x: Term, factor: float) -> Term:
    return x if factor == 1 else apply("mul", x, factor)


def unscaled(x: Term) -> tuple[float, Term]:
    """`x` as a number times another value."""
    match arguments_of(x, "mul"), arguments_of(x, "div"):
        case (((Term() as inner, float(n)) | (float(n), Term() as inner)), _) if _is_scale(n):
            return n, inner
        case _, (Term() as inner, float(n)) if _is_scale(n):
            return 1 / n, inner
    return 1.0, x


def _is_scale(number: float) -> bool:
    """Masks are made with huge factors, which must overflow where they do in the model."""
    return 1e-20 < abs(number) < 1e20


def _gated(a: Term, b: Term) -> Term | None:
    """`x * sigmoid(x)`, or `x * (1 + erf(x / √2))` and its form with tanh, with any factors."""
    (first, x), (second, gate) = unscaled(a), unscaled(b)
    if arguments_of(b, "sigmoid") == (a,):
        return named("silu", apply("silu", a))
    match arguments_of(gate, "add"):
        case (1.0, Map() as curve) | (Map() as curve, 1.0) if curve.function in _GELUS:
            function, wanted = _GELUS[curve.function]
            found = _polynomial(curve.arguments[0], x, depth=6) or {}
            if found.keys() == wanted.keys() and all(
                math.isclose(found[power], wanted[power], rel_tol=_TOLERANCE) for power in found
            ):
                return scaled(named("gelu", apply(function, x)), 2 * first * second)
    return None


def _polynomial(y: Argument, x: Term, depth: int) -> dict[int, float] | None:
    """The coefficient of each power, if `y` is a polynomial in `x`."""
    if y is x or not isinstance(y, Term):
        return {1: 1.0} if isinstance(y, Term) else {0: y}
    if not depth or not isinstance(y, Map) or y.function not in ("add", "mul", "div", "square"):
        return None
    a, b = (_polynomial(y.arguments[at], x, depth - 1) for at in (0, -1))
    if a is None or b is None:
        return None
    if y.function == "add":
        return {power: a.get(power, 0) + b.get(power, 0) for power in {*a, *b}}
    if y.function == "div":
        return {power: n / b[0] for power, n in a.items()} if b.keys() == {0} and b[0] else None
    product: dict[int, float] = {}
    for i, m in a.items():
        for j, n in b.items():
            product[i + j] = product.get(i + j, 0) + m * n
    return product


def softmax(x: Term, axes: Iterable[int], *, guarded: bool = False) -> Term:
    """If it is `guarded`, a row that is masked throughout must give zeros."""
    axes = tuple(sorted(axes))
    peak = named("max", reduce("max", x, axes))
    total = named("sum", reduce("sum", apply("exp", apply("sub", x, peak)), axes))
    # Nodes of its own, so that the exponentials are computed again and not stored.
    shifted = Map(x.shape, "sub", (x, views.broadcast(peak, x.shape)))
    pieces = apply("div", Map(x.shape, "exp", (shifted,)), total)
    if guarded:
        pieces = apply("where", apply("isnan", pieces), 0.0, pieces)
    return named("softmax", Softmax(x.shape, x, axes, named("softmax", pieces), guarded))


def _is_spread(y: Argument, row: Term, shape: tuple[int, ...]) -> bool:
    return y is views.broadcast(row, shape)


def _written_softmax(powers: Term, total: Term) -> Term | None:
    """`exp(x) / sum(exp(x))`, where `x` may have had its maximum taken off."""
    summed = views.beneath(total)
    match arguments_of(powers, "exp"), summed:
        case (Term() as x,), Reduce(reduction="sum", axes=axes) if summed.inputs[0] is powers:
            if not _is_spread(total, summed, x.shape):
                return None
            match arguments_of(x, "sub"):
                case (Term() as raw, peak) if _is_spread(peak, reduce("max", raw, axes), x.shape):
                    return softmax(raw, axes)
            return softmax(x, axes)
    return None


def mean(x: Term, axes: Iterable[int]) -> Term:
    """A variance is taken from the sums of `x` and of its square, so that one pass gives both."""
    axes = tuple(axes)
    match arguments_of(x, "square"):
        case (Term() as centred,):
            match arguments_of(centred, "sub"):
                case (Term() as raw, centre) if _is_spread(centre, _mean(raw, axes), x.shape):
                    spread = apply("square", _mean(raw, axes))
                    variance = apply("sub", _mean(apply("square", raw), axes), spread)
                    # Rounding can take the difference below 0.
                    return apply("relu", variance)
    return _mean(x, axes)


def _mean(x: Term, axes: tuple[int, ...]) -> Term:
    if (number := number_in(x)) is not None:
        return Number(reduce("sum", x, axes).shape, number)
    total = named("sum_squares" if arguments_of(x, "square") else "sum", reduce("sum", x, axes))
    return total if total is x else named("mean", apply("div", total, x.size / total.size))


def concatenated(parts: Sequence[Term], axis: int) -> Term:
    """As padding, as one view or as the two halves of a rotary embedding, where it is those."""
    fills = [number_in(x) if x.size and x.constant else None for x in parts]
    kept = [at for at, fill in enumerate(fills) if fill is None]
    if any(parts[at].size for at in kept):
        ends = parts[: kept[0]], parts[kept[-1] + 1 :]
        if len(fill := {number_in(x) for end in ends for x in end}) == 1:
            before, after = (sum(x.shape[axis] for x in end) for end in ends)
            inner = concatenated(parts[kept[0] : kept[-1] + 1], axis)
            return views.padded(inner, {axis: (before, after)}, fill.pop() or 0.0)
    first = parts[0]
    if len(parts) > 1 and all(x.size and x.shape == first.shape for x in parts):
        stack = _strided(parts) or (_pair(*parts) if len(parts) == 2 else None)
        if stack:
            order = [*range(1, axis + 1), 0, *range(axis + 1, first.rank + 1)]
            shape = replaced(first.shape, axis, len(parts) * first.shape[axis])
            return views.reshape(views.transposed(stack, order), shape)
    return views.joined(parts, axis)


def rotated(x: Term, axis: int, cos: Argument, sin: Argument) -> Term:
    """Turns the pairs that lie along `axis`, which is 2 long."""
    turned = _signed(views.sliced(x, axis, 1, 2, -1), axis)
    return apply("add", apply("mul", x, cos), apply("mul", turned, sin))


def _signed(x: Term, axis: int) -> Term:
    """With the first of each pair negated."""
    return named("rotary", apply("mul", x, position(x.shape, along(axis, 2, -1))))


def _strided(parts: Sequence[Term]) -> Term | None:
    """The parts along a new first axis, if they are evenly spaced views of one value."""
    (base, first), (_, second) = map(views.as_affine, parts[:2])
    steps = [b.offset - a.offset for a, b in zip(first, second, strict=False)]
    for at, part in enumerate(parts):
        moved = tuple(index + at * step for index, step in zip(first, steps, strict=False))
        if views.as_affine(part) != (base, moved):
            return None
    later = [along(axis + 1) for axis in range(parts[0].rank)]
    indices = [composed(x, later) + along(0, step) for x, step in zip(first, steps, strict=True)]
    return views.affine(base, (len(parts), *parts[0].shape), indices)


def _pair(first: Term, second: Term) -> Term | None:
    """`(-b, a)` or `(a·cos − b·sin, b·cos + a·sin)`, along a new first axis."""
    match arguments_of(views.beneath(first), "neg"):
        case (Term() as negated,) if stack := _strided([views.like(first)(negated), second]):
            return _signed(stack, 0)
    if isinstance(first, Affine) and isinstance(second, Affine):
        alike = first.indices == second.indices and first.x.shape == second.x.shape
        if not (inner := _pair(first.x, second.x) if alike else None):
            return None
        later = [along(axis + 1) for axis in range(first.rank)]
        indices = [along(0), *(composed(index, later) for index in first.indices)]
        return views.affine(inner, (2, *first.shape), indices)
    real = [arguments_of(x, "mul") for x in arguments_of(first, "sub")]
    imaginary = {frozenset(arguments_of(x, "mul")) for x in arguments_of(second, "add")}
    if len(real) < 2 or not all(real):
        return None
    for a, cos in permutations(real[0]):
        for b, sin in permutations(real[1]):
            is_rotation = imaginary == {frozenset((b, cos)), frozenset((a, sin))}
            halves = [x for x in (a, b) if isinstance(x, Term)]
            if is_rotation and len(halves) == 2 and (stack := _strided(halves)):
                return rotated(stack, 0, cos, sin)
    return None
