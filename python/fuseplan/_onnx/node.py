"""One ONNX node as a rule sees it, and the table of rules."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from fuseplan._core.chip.functions import FUNCTIONS, OPAQUE
from fuseplan._core.errors import ProblemError
from fuseplan._onnx import reader, treatments
from fuseplan._onnx.facts import Element, element_of
from fuseplan._onnx.graph import views
from fuseplan._onnx.graph.arithmetic import (
    Argument,
    apply,
    formula,
    interpreted,
    number_in,
    reduce,
)
from fuseplan._onnx.graph.terms import Array, Recipe, Source, Term
from fuseplan._onnx.tensors import Tensors
from fuseplan._onnx.treatments import RuleTable


class Operator(reader.Node):
    """`node[i]` is the value of input `i`. A rule may replace `treatment` with a truer one.

    If it `skips`, masks become bands. If it `is_in_place`, it may overwrite its first input.
    """

    def __init__(
        self, node: reader.Node, tensors: Tensors, *, skips: bool = False, is_in_place: bool = False
    ) -> None:
        super().__init__(**vars(node))
        self._tensors, self.skips, self.is_in_place = tensors, skips, is_in_place
        self.treatment = RULES[node.op_type][1]

    def __getitem__(self, at: int) -> Term:
        if not self.has(at):
            shape = list(self.fact(at).shape)
            raise ProblemError(f"its input {self.inputs[at]!r} is empty, of shape {shape}")
        return self._tensors[self.inputs[at]]

    def results(self) -> dict[str, Term]:
        """What its rule makes, by the names of its outputs."""
        made = RULES[self.op_type][0](self)
        return dict(zip(self.outputs, [made] if isinstance(made, Term) else made, strict=False))

    def given(self, *positions: int) -> list[Term]:
        """The inputs at `positions`, or all, less those that are left out or empty."""
        return [self[at] for at in positions or range(len(self.inputs)) if self.has(at)]

    def parts(self, *positions: int) -> list[Term]:
        """As `given`, but with those that are empty."""
        names = [self.inputs[at] for at in positions if at < len(self.inputs)]
        return [self._tensors[name] for name in (names if positions else self.inputs) if name]

    def scalar(self, at: int, default: float) -> Argument:
        return views.reshape(self[at], ()) if self.has(at) else default

    def element(self, at: int) -> Element:
        return element_of(self.fact(at).element)

    @property
    def result(self) -> Element:
        return element_of(self.facts[next(filter(None, self.outputs))].element)

    def known(self, at: int) -> Array | None:
        """The elements of input `at`, if it is a constant that is quick to compute."""
        return self._tensors.known(self.inputs[at])

    def table(self, label: str, shape: Sequence[int], recipe: Recipe, bits: int | None) -> Term:
        """A weight that the model does not hold."""
        name = f"{next(filter(None, self.outputs))}:{label}"
        return self._tensors.derived(name, tuple(shape), recipe, bits)

    def folded(self, label: str, text: str, **names: Term) -> Term:
        """A `formula`, which is worked out ahead of time if it is one of plain weights."""
        weights = {name: weight for name, x in names.items() if (weight := _reshaped_weight(x))}
        if len(weights) < len(names) or None not in map(number_in, names.values()):
            return formula(text, **names)

        def recipe(fetch: Callable[[Source], Array]) -> Array:
            arrays = {n: fetch(x).astype(float).reshape(names[n].shape) for n, x in weights.items()}
            return np.asarray(interpreted(text, arrays, lambda f, *x: FUNCTIONS[f].apply(*x)))

        shape = np.broadcast_shapes(*(x.shape for x in names.values()))
        return self.table(label, shape, recipe, None)

    def opaque(self, operations: float, *arguments: Term) -> Term:
        """Costs `operations` at each point, reads the arguments there, and cannot be run."""
        self.treatment = treatments.OPAQUE
        return apply(OPAQUE, float(operations), *arguments)

    def summary(self, operations: float, x: Term, axes: Sequence[int] | None = None) -> Term:
        """Stands for reading all of `x`, or of its `axes`, in a way that no index describes."""
        whole = reduce("max", self.opaque(operations, x), axes or range(x.rank))
        return whole if axes else views.reshape(whole, ())


def _reshaped_weight(x: Term) -> Source | None:
    core = views.beneath(x)
    if isinstance(core, Source) and core.constant and core.size == x.size:
        return core if views.reshape(core, x.shape) is x else None
    return None


Rule = Callable[[Operator], Term | Sequence[Term]]

RULES = RuleTable[Rule]()
rule = RULES.rule
