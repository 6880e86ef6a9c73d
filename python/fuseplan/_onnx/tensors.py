"""The value of each of a model's tensors. A constant is a weight, unless it is given a value."""

import numpy as np
from onnx.numpy_helper import to_array

from fuseplan._onnx.elements import Element, element_of
from fuseplan._onnx.graph import views
from fuseplan._onnx.graph.indices import Shape
from fuseplan._onnx.graph.terms import Number, Recipe, Source, Term
from fuseplan._onnx.reader import Network

_KEEP_FILLING = ("Cast", "Expand", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze")
_MOST_READ, _MOST_COMPUTED = 1 << 16, 1 << 22


class Tensors(dict[str, Term]):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network
        self._makers = {name: node for node in network.nodes for name in node.outputs}
        for name in network.inputs:
            fact = network.facts[name]
            self[name] = Source(fact.shape, name, "input", element_of(fact.element).bits)

    def __missing__(self, name: str) -> Term:
        fact, maker = self.network.facts[name], self._makers.get(name)
        if not fact.size:
            return Number(fact.shape, 0.0)
        if not fact.constant:
            raise KeyError(name)
        uniform, bits = self._uniform(name), element_of(fact.element).bits
        self[name] = Source(fact.shape, name, "weight", bits, uniform)
        if maker and maker.op_type == "Expand" and uniform is None:
            small = self.network.facts[maker.inputs[0]]
            if maker.inputs[0] not in self:
                self[maker.inputs[0]] = Source(small.shape, maker.inputs[0], "weight", bits)
            self[name] = views.broadcast(self[maker.inputs[0]], fact.shape)
        return self[name]

    def derived(self, name: str, shape: Shape, recipe: Recipe, bits: int | None) -> Term:
        while name in self or name in self.network.facts:
            name += "'"
        self[name] = Source(shape, name, "weight", bits, recipe=recipe)
        return self[name]

    def is_quick(self, name: str) -> bool:
        """Whether a constant can be computed without a large weight or a huge step on the way."""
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

    def _uniform(self, name: str) -> float | None:
        """The one value of a scalar, or of a constant that is filled with one."""
        casts: list[Element] = []
        while (element := element_of((fact := self.network.facts[name]).element)).is_number:
            filling, maker = fact.value if fact.size == 1 else None, self._makers.get(name)
            if maker and maker.op_type == "ConstantOfShape":
                given = maker.attribute("value")
                filling = np.zeros(()) if given is None else to_array(given)
            if filling is not None:
                number = float(filling.astype(float).item())
                return number if all(x.holds(number) for x in casts) else None
            if not maker or maker.op_type not in _KEEP_FILLING:
                break
            casts += [element] * (maker.op_type == "Cast")
            name = maker.inputs[0]
        return None
