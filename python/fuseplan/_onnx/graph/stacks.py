"""Concatenations that are really one view, or the two halves of a rotary embedding."""

from collections.abc import Sequence
from itertools import permutations

from fuseplan._onnx.graph import views
from fuseplan._onnx.graph.arithmetic import Argument, apply, named, position
from fuseplan._onnx.graph.idioms import arguments_of
from fuseplan._onnx.graph.indices import along, composed, replaced
from fuseplan._onnx.graph.terms import Affine, Term


def concatenated(parts: Sequence[Term], axis: int) -> Term:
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
