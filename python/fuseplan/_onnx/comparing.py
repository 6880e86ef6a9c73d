"""What a model should give, by ONNX Runtime, and how far other outputs are from that."""

import contextlib
import math
import os
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx

from fuseplan._core.errors import ProblemError
from fuseplan._core.values import brief
from fuseplan._core.wording import counted
from fuseplan._onnx.facts import element_of
from fuseplan._onnx.graph.terms import Array
from fuseplan._onnx.reader import Network, Node
from fuseplan._onnx.reader.bodies import in_order, names_read
from fuseplan._onnx.reader.model import read_model

# A mapping runs in float64, and a runtime rounds every tensor to its type.
PLAIN, _SHORT_FLOATS = 0.001, {"FLOAT16": 0.02, "BFLOAT16": 0.1}
# A quantised value near a tie may then round the other way, and so tip many more in later layers.
# Those errors add up as noise does. Unrelated outputs are 1 or more apart.
_EACH_QUANTIZING, _MOST_QUANTIZED = 0.05, 0.5
_ROUNDING_OPS = ("QuantizeLinear", "DynamicQuantizeLinear", "QLinearConv", "QLinearMatMul")
_MASKED = -1e4
# Later versions of the format only add types, and a runtime refuses those that it does not know.
_IR_VERSION = 10
_EXTERNAL_FOLDER = "session.model_external_initializers_file_folder_path"

_Arrays = Mapping[str, Array]


class Difference(NamedTuple):
    """`error` is the largest, and infinite where only one side is finite.

    `relative` is the errors' root mean square over that of the expected values, of which `value` is
    the largest, and at least a tenth of `error / value`. For whole numbers, such as indices, it is
    the share of elements that differ. `finite` counts the expected elements worth comparing.
    """

    error: float
    value: float
    relative: float
    finite: int


class Comparison(NamedTuple):
    """The outputs that are not empty, against those of `judge`."""

    differences: Mapping[str, Difference]
    tolerance: float
    judge: str

    @classmethod
    def of(cls, found: _Arrays, expected: _Arrays, tolerance: float, judge: str) -> "Comparison":
        pairs = ((name, x, expected[name].reshape(x.shape)) for name, x in found.items() if x.size)
        return cls({name: _difference(*arrays) for name, *arrays in pairs}, tolerance, judge)

    @property
    def is_off(self) -> bool:
        return any(x.relative > self.tolerance for x in self.differences.values())

    @property
    def failure(self) -> str | None:
        name, worst = max(self.differences.items(), key=lambda item: item[1].relative)
        if self.is_off:
            return (
                f"{brief(name)} differs from what {self.judge} gives by up to {worst.error:.3g}, "
                f"a relative error of {worst.relative:.3g}; the tolerance is {self.tolerance:g}"
            )
        if empty := [name for name, x in self.differences.items() if not x.finite]:
            return (
                f"there is nothing to compare, since {brief(empty[0])} has no finite value for "
                "these inputs; give others with --inputs"
            )
        return None


def compared(
    path: str,
    network: Network,
    inputs: _Arrays,
    outputs: _Arrays,
    tolerance: float | None,
    padding: Callable[[_Arrays], _Arrays] | None = None,
) -> Comparison:
    """Raises `ProblemError` if there is nobody to judge the outputs.

    `padding` says, for some inputs, which elements of the outputs mean nothing.
    """
    tolerance = _default_tolerance(network) if tolerance is None else tolerance
    try:
        expected = _runtime_outputs(path, network, inputs)
    except ProblemError as error:
        # ONNX's own evaluator has some ops wrong. It can confirm outputs, but not condemn them.
        judge = "ONNX's reference evaluator, since ONNX Runtime cannot run this model"
        with contextlib.suppress(ValueError):
            made = zip(network.outputs, network.evaluate(network.outputs, inputs), strict=True)
            if not (second := Comparison.of(outputs, dict(made), tolerance, judge)).is_off:
                return second
        raise ProblemError(f"the mapping ran, but cannot be checked: {error}") from None
    result = Comparison.of(outputs, expected, tolerance, "ONNX Runtime")
    idle = (
        {x: y for x, y in padding(inputs).items() if y.any()} if padding and result.is_off else {}
    )
    if not idle or any(x.all() for x in idle.values()):
        return result
    kept = [
        {x: y[~idle[x]] if x in idle else y for x, y in side.items()}
        for side in (outputs, expected)
    ]
    count = counted(sum(int(x.sum()) for x in idle.values()), "value")
    judge = f"ONNX Runtime (but for {count} of padding tokens that attend to nothing)"
    return Comparison.of(kept[0], kept[1], tolerance, judge)


def shared_buffers(node: Node) -> dict[str, str]:
    """For a GroupQueryAttention that writes its caches in place, the past of each present."""
    pairs = zip(node.outputs[1:3], node.inputs[3:5], strict=False)
    shapes = {
        name: node.facts[name].shape for name in (*node.inputs, *node.outputs) if name in node.facts
    }
    is_attention = node.op_type == "GroupQueryAttention"
    return {a: b for a, b in pairs if is_attention and a in shapes and shapes[a] == shapes.get(b)}


def _difference(found: Array, expected: Array) -> Difference:
    is_whole, is_code = found.dtype.kind in "biu", found.dtype.kind in "iu" and found.itemsize <= 2
    # A masked score may be minus infinity, or the least number of its type.
    least = float(np.finfo(found.dtype).min) if found.dtype.char in "efd" else -math.inf
    found, expected = found.astype(float), expected.astype(float)
    are_masked = np.maximum(found, expected) <= least
    differs = (found != expected) & ~are_masked & ~(np.isnan(found) & np.isnan(expected))
    errors, finite = np.abs(found[differs] - expected[differs]), np.isfinite(expected)
    errors[np.isnan(errors)] = math.inf
    # A mask's huge filling would hide any error beside it.
    values = np.abs(expected[finite & (differs | (expected > _MASKED))])
    error, value = float(errors.max(initial=0)), float(values.max(initial=0))
    if value and math.isfinite(error):
        relative = float(np.linalg.norm(errors / value) / np.linalg.norm(values / value))
        # One wrong element must not be lost among millions.
        relative = max(relative, error / value / 10)
    else:
        relative = math.inf if error else 0.0
    if is_whole and error:
        relative = min(float(differs.mean()), relative if is_code else 1)
    return Difference(error, value, relative, int(finite.sum()))


def _default_tolerance(network: Network) -> float:
    """For a `Difference.relative`, by the coarsest rounding that the model does."""
    count = len({node.origin for node in network.nodes if _rounds_to_codes(node)})
    quantized = round(min(_EACH_QUANTIZING * math.sqrt(count), _MOST_QUANTIZED), 2)
    tensors = (name for node in network.nodes for name in (*node.inputs, *node.outputs))
    elements = {element_of(network.facts[x].element).name for x in tensors if x in network.facts}
    return max(quantized, PLAIN, *(_SHORT_FLOATS.get(name, 0) for name in elements))


def _rounds_to_codes(node: Node) -> bool:
    # At this level ONNX Runtime rounds a product's other operand to 8 bits.
    rounds_inside = node.origin.attribute("accuracy_level") == 4
    is_quantized = node.op_type in _ROUNDING_OPS or node.origin.op_type == "DynamicQuantizeLSTM"
    return (is_quantized or rounds_inside) and not node.is_constant


def _runtime_outputs(path: str, network: Network, inputs: _Arrays) -> dict[str, Array]:
    """The network's outputs. Raises `ProblemError` if ONNX Runtime cannot give them."""
    import onnxruntime as runtime  # Only this needs it.

    runtime.disable_telemetry_events()
    model = read_model(path)
    feeds = _feeds(model.graph, network, inputs)
    _keep_only(model.graph, feeds, network.outputs)
    model.ir_version = _IR_VERSION
    data = model.SerializeToString()

    def session(level: str) -> Any:
        options = runtime.SessionOptions()
        options.log_severity_level = 4
        options.graph_optimization_level = getattr(runtime.GraphOptimizationLevel, level)
        folder = os.path.dirname(os.path.abspath(path))
        options.add_session_config_entry(_EXTERNAL_FOLDER, folder)
        options.add_session_config_entry("session.x64quantprecision", "1")
        return runtime.InferenceSession(data, options, providers=["CPUExecutionProvider"])

    opened = None
    if any(map(_rounds_to_codes, network.nodes)):
        # Its sums of 8-bit products overflow on some processors, unless its optimiser may rewrite
        # the weights. For some types, what that writes has no kernel.
        with contextlib.suppress(Exception):
            opened = session("ORT_ENABLE_EXTENDED")
    try:
        arrays = _run(opened or session("ORT_DISABLE_ALL"), network, feeds)
    except Exception as error:  # Its errors share no other base.
        cause = str(error).strip().partition("\n")[0]
        raise ProblemError(f"ONNX Runtime cannot run it: {cause}") from None
    made = dict(zip(network.outputs, arrays, strict=True))
    for name, array in made.items():
        if array.size != (fact := network.facts[name]).size:
            raise ProblemError(
                f"ONNX Runtime gives {name!r} the shape {list(array.shape)}, not {list(fact.shape)}"
            )
    return {name: array.reshape(network.facts[name].shape) for name, array in made.items()}


def _run(session: Any, network: Network, feeds: _Arrays) -> list[Array]:
    """A cache that shares its past's buffer is given that, or the rows after its end are lost."""
    from onnxruntime import OrtValue

    nodes = {node.origin for node in network.nodes}
    pasts = {a: b for node in nodes for a, b in shared_buffers(node).items() if b in feeds}
    if not pasts:
        return list(session.run(network.outputs, feeds))
    binding = session.io_binding()
    values = {name: OrtValue.ortvalue_from_numpy(np.array(x)) for name, x in feeds.items()}
    for name, value in values.items():
        binding.bind_ortvalue_input(name, value)
    for name in network.outputs:
        if name in pasts:
            binding.bind_ortvalue_output(name, values[pasts[name]])
        else:
            binding.bind_output(name)
    session.run_with_iobinding(binding)
    return list(binding.copy_outputs_to_cpu())


def _feeds(graph: onnx.GraphProto, network: Network, inputs: _Arrays) -> dict[str, Array]:
    """With the inputs that were set, and zeros for those that no output needs."""
    feeds, weights = dict(inputs), {tensor.name for tensor in graph.initializer}
    for info in graph.input:
        tensor = info.type.tensor_type
        if info.name in network.constants:
            feeds[info.name] = network.evaluate([info.name])[0]
        elif info.name not in feeds and info.name not in weights:
            dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
            feeds[info.name] = np.zeros([max(x.dim_value, 1) for x in tensor.shape.dim], dtype)
    return feeds


def _keep_only(graph: onnx.GraphProto, inputs: Container[str], outputs: Sequence[str]) -> None:
    """Removes what these outputs do not need, and the shapes, which `dims` may have overruled."""
    wanted = set(outputs)
    for node in reversed(list(in_order(graph.node))):
        if not wanted.isdisjoint(node.output):
            wanted.update(filter(None, names_read(node)))
    for at in reversed(range(len(graph.node))):
        if wanted.isdisjoint(graph.node[at].output):
            del graph.node[at]
    for at in reversed(range(len(graph.input))):
        if graph.input[at].name not in inputs:
            del graph.input[at]
    for info in graph.input:
        for dim in info.type.tensor_type.shape.dim:
            dim.Clear()
    del graph.value_info[:], graph.output[:]
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in dict.fromkeys(outputs))
