"""The arrays that a model has for a workload: its weights, and inputs and outputs of its types."""

from collections.abc import Container, Mapping

import numpy as np
import onnx

from fuseplan._core.chip.expressions import Call, Expression, Operand
from fuseplan._core.chip.workload import Workload
from fuseplan._core.errors import ProblemError
from fuseplan._core.files import StrPath
from fuseplan._core.values import brief
from fuseplan._onnx.elements import element_of
from fuseplan._onnx.graph.terms import Array, Source
from fuseplan._onnx.lowering import ModelGraph
from fuseplan._onnx.ops.workload import Widths


class ModelArrays:
    """Raises `ProblemError` if the workload is not the model's."""

    def __init__(self, model: StrPath | onnx.ModelProto, workload: Workload) -> None:
        self._graph, self._workload = ModelGraph(model, workload.dims), workload
        self._network = self._graph.network
        if difference := self._other_tensor() or self._other_op():
            raise ProblemError(f"it is not the model that was mapped: {difference}")

    def weights(self, given: Container[str] = ()) -> dict[str, Array]:
        """The workload's, except those that are `given`."""
        tensors = self._workload.tensors.values()
        names = [x.name for x in tensors if x.kind == "weight" and x.name not in given]
        stored = [name for name in names if name in self._network.facts]
        try:
            found = dict(zip(stored, self._network.evaluate(stored), strict=True))
            return found | {
                x: self._fetched(self._graph.tensors[x]) for x in names if x not in found
            }
        except ProblemError as error:
            raise ProblemError(f"running it needs its weights, and {error}") from None

    def outputs(self, computed: Mapping[str, Array]) -> dict[str, Array]:
        """In the model's order and types, with those that are empty."""
        facts = self._network.facts
        with np.errstate(all="ignore"):
            return {
                name: computed.get(name, np.zeros(facts[name].shape)).astype(self._dtype(name))
                for name in self._network.outputs
            }

    def expected(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """The outputs of ONNX's reference evaluator."""
        names = self._network.outputs
        return dict(zip(names, self._network.evaluate(names, inputs), strict=True))

    def typed_inputs(self, given: Mapping[str, Array]) -> dict[str, Array]:
        """Each of the model's inputs, in its type. One that is empty or unread may be left out."""
        names, facts = self._network.inputs, self._network.facts
        if unknown := [name for name in given if name not in names]:
            raise ProblemError(f"the model has no input {brief(unknown[0])}; it has {brief(names)}")
        typed = {}
        for name in names:
            shape = facts[name].shape
            if name not in given and facts[name].size and name in self._workload.tensors:
                raise ProblemError(f"it has no array for {brief(name)}, of shape {list(shape)}")
            array = given[name] if name in given else np.zeros(shape)
            if array.shape != shape:
                raise ProblemError(
                    f"{brief(name)} has the shape {list(array.shape)}, not {list(shape)}"
                )
            if array.dtype.kind not in "biuf":
                raise ProblemError(f"{brief(name)} holds {array.dtype}; it must hold real numbers")
            with np.errstate(all="ignore"):
                typed[name] = array.astype(self._dtype(name))
            element = element_of(facts[name].element)
            if not element.is_float and (typed[name].astype(array.dtype) != array).any():
                raise ProblemError(f"{brief(name)} has values that {element.name} cannot hold")
        return typed

    def drawn_inputs(self, seed: int) -> dict[str, Array]:
        """Floats are normal, and the rows of a lookup and narrow integers uniform.

        Other integers and booleans are 1, which is valid as a mask, a position and a divisor.
        """
        random, limits, drawn = np.random.default_rng(seed), self._table_sizes(), {}
        array: Array
        for name in self._network.inputs:
            shape, element = (fact := self._network.facts[name]).shape, element_of(fact.element)
            if element.is_float:
                array = random.standard_normal(shape)
            elif element.is_integer and (name in limits or element.is_narrow):
                least, greatest = element.limits
                end = min(limits.get(name, greatest + 1), greatest + 1)
                array = random.integers(0 if name in limits else int(least), int(end), shape)
            else:
                array = np.ones(shape)
            drawn[name] = np.asarray(array).astype(self._dtype(name))
        return drawn

    def _table_sizes(self) -> dict[str, int]:
        """For each tensor whose elements are picks, the shortest axis that they pick from."""
        sizes: dict[str, int] = {}
        for op in reversed(self._workload.ops):
            picks: list[tuple[Expression, int]] = []
            if isinstance(op.value, Call) and op.table:
                picks += zip(
                    op.value.arguments, self._workload.tensors[op.table].shape, strict=True
                )
            elif isinstance(op.value, Call) and op.value.function == "cast":
                picks += [
                    (op.value.arguments[0], sizes[x]) for x in [op.output.tensor] if x in sizes
                ]
            for pick, size in picks:
                for part in pick.parts if isinstance(pick, Operand) else ():
                    sizes[part.tensor] = min(size, sizes.get(part.tensor, size))
        return sizes

    def _dtype(self, name: str) -> np.dtype[np.generic]:
        return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(self._network.facts[name].element))

    def _fetched(self, weight: object) -> Array:
        assert isinstance(weight, Source)
        if weight.recipe:
            return weight.recipe(self._fetched)
        return self._network.evaluate([weight.name])[0]

    def _other_tensor(self) -> str | None:
        network, facts = self._network, self._network.facts
        derived = {x: t.shape for x, t in self._graph.tensors.items() if x not in facts}
        shapes = {
            "input": {name: facts[name].shape for name in network.inputs},
            "weight": {name: x.shape for name, x in facts.items() if x.constant} | derived,
            "output": {name: facts[name].shape for name in network.outputs},
        }
        wanted = [(x.kind, x.name, x.shape) for x in self._workload.tensors.values()]
        outputs = [("output", x.name, x.shape) for x in self._workload.outputs]
        for kind, name, shape in (*wanted, *outputs):
            if kind in shapes and name not in shapes[kind]:
                return f"it has no {kind} {brief(name)}"
            if kind in shapes and (own := shapes[kind][name]) != shape:
                return f"its {kind} {brief(name)} has the shape {list(own)}, not {list(shape)}"
        mapped = {name for _, name, _ in outputs}
        extra = (name for name in network.outputs if facts[name].size and name not in mapped)
        return next((f"the mapping has no output {brief(name)}" for name in extra), None)

    def _other_op(self) -> str | None:
        """A workload holds the model's scalars, so another model cannot supply different ones."""
        own = self._graph.imported(Widths()).workload
        if own.macs != self._workload.macs:
            return f"it has {own.macs:,} multiply-accumulates, not {self._workload.macs:,}"
        values = {op.name: op.value for op in own.ops}
        for op in (op for op in self._workload.ops if op.name in values):
            (form, numbers), (own_form, own_numbers) = map(_form, (op.value, values[op.name]))
            pairs = zip(numbers, own_numbers, strict=True) if form == own_form else ()
            for mapped, found in pairs:
                if not np.isclose(mapped, found, rtol=1e-6, atol=0, equal_nan=True):
                    return f"its {brief(op.name)} has the constant {found:g}, not {mapped:g}"
        return None


def _form(part: Expression) -> tuple[list[str], list[float]]:
    """An expression without its numbers, and those."""
    if not isinstance(part, Call):
        return (["number"], [part]) if isinstance(part, float) else (["read"], [])
    inner = list(map(_form, part.arguments))
    form = [part.function, *(word for words, _ in inner for word in words)]
    return form, [number for _, numbers in inner for number in numbers]
