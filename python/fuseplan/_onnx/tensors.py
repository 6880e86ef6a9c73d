"""The value of each of a model's tensors. A constant is a weight, unless it is given a value."""

import contextlib
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from fuseplan._core.chip.functions import FUNCTIONS
from fuseplan._core.errors import ProblemError
from fuseplan._onnx.facts import element_of
from fuseplan._onnx.graph import views
from fuseplan._onnx.graph.indices import Shape
from fuseplan._onnx.graph.terms import (
    Affine,
    Array,
    Concat,
    Map,
    Merge,
    Number,
    Pad,
    Recipe,
    Source,
    Term,
    View,
)
from fuseplan._onnx.reader import Network

_MOST_READ, _MOST_COMPUTED = 1 << 16, 1 << 22
_MOST_STEPS = 256


class Tensors(dict[str, Term]):
    """`code_bits` and `distinct` have the widths and shapes of constants that are stored small."""

    def __init__(
        self, network: Network, code_bits: Mapping[str, int], distinct: Mapping[str, Shape]
    ) -> None:
        super().__init__()
        self.network, self._code_bits, self._distinct = network, code_bits, distinct
        self._makers = {name: node for node in network.nodes for name in node.outputs}
        for name in network.inputs:
            self[name] = Source(network.facts[name].shape, name, "input", self.bits(name))

    def __missing__(self, name: str) -> Term:
        fact, uniform = self.network.facts[name], None
        if not fact.size:
            return Number(fact.shape, 0.0)
        if not fact.constant:
            raise KeyError(name)
        if fact.size == 1 and fact.value is not None and element_of(fact.element).is_number:
            uniform = float(fact.value.astype(float).item())
        self[name] = whole = Source(fact.shape, name, "weight", self.bits(name), uniform)
        if shape := self._distinct.get(name):
            first = tuple(map(slice, shape))
            small = self.derived(f"{name}:once", shape, lambda get: get(whole)[first], whole.bits)
            self[name] = views.broadcast(small, fact.shape)
        return self[name]

    def bits(self, name: str) -> int | None:
        return self._code_bits.get(name) or element_of(self.network.facts[name].element).bits

    def derived(self, name: str, shape: Shape, recipe: Recipe, bits: int | None) -> Source:
        """A weight that the model does not hold."""
        while name in self or name in self.network.facts:
            name += "'"
        self[name] = weight = Source(shape, name, "weight", bits, recipe=recipe)
        return weight

    def filled(self, name: str, number: float) -> Term:
        """A constant whose elements are equal, as one element that any op can read."""
        one = self.derived(f"{name}:fill", (), lambda _: np.array(number), self.bits(name))
        one.uniform = number
        return views.broadcast(one, self.network.facts[name].shape)

    def known(self, name: str) -> Array | None:
        """The elements of a constant, if they need no large weight and no huge step on the way."""
        fact = self.network.facts[name]
        if fact.value is None and fact.constant and self._is_quick(name):
            with contextlib.suppress(ProblemError):
                return self.network.evaluate([name])[0]
        return fact.value

    def _is_quick(self, name: str) -> bool:
        pending, seen = [name], {name, ""}
        while pending:
            fact = self.network.facts[current := pending.pop()]
            is_computed = current in self._makers
            if fact.size > (_MOST_COMPUTED if is_computed else _MOST_READ):
                return False
            if fact.value is None and is_computed:
                pending += (fresh := set(self._makers[current].inputs) - seen)
                seen |= fresh
        return True


def is_cheap(value: Term) -> bool:
    """Whether a few plain operations make a value out of much less, as they do a mask."""
    steps = _steps(value)
    functions = [FUNCTIONS.get(step.function) for step in steps if isinstance(step, Map)]
    if not functions or not all(f and f.operations <= 2 for f in functions):
        return False
    read = {x for step in steps for x in step.inputs if x.inputs or isinstance(x, Source)}
    return 4 * sum(x.size for x in read.difference(steps)) <= views.beneath(value).size


def cloned(value: Term) -> Term:
    """An equal value that shares none of its elementwise steps with this one."""
    new: dict[Term, Term] = {}
    for step in _steps(value):
        twin: Term
        if isinstance(step, Map):
            arguments = (new.get(x, x) if isinstance(x, Term) else x for x in step.arguments)
            twin = replace(step, arguments=tuple(arguments))
        elif isinstance(step, Concat) and not new.keys().isdisjoint(step.parts):
            twin = replace(step, parts=tuple(new.get(x, x) for x in step.parts))
        elif isinstance(step, Affine | Merge | Pad) and step.x in new:
            twin = replace(step, x=new[step.x])
        else:
            continue
        twin.bits, twin.origin, twin.role = step.bits, step.origin, step.role
        new[step] = twin
    return new.get(value, value)


def _steps(value: Term) -> list[Term]:
    """The views and elementwise steps that lead to a value, in order. None if they are many."""
    steps: set[Term] = set()
    pending = [value]
    while pending:
        if isinstance(step := pending.pop(), Map | View) and step not in steps:
            if len(steps) == _MOST_STEPS:
                return []
            steps.add(step)
            pending += step.inputs
    return sorted(steps, key=lambda x: x.serial)
