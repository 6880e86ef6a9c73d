"""Opens an ONNX file, and applies what the user says of its inputs and outputs."""

import math
import os
from collections.abc import Collection, Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]
from numpy.typing import ArrayLike, NDArray

from fuseplan._core.checks import as_list, shown, whole_between
from fuseplan._core.errors import ProblemError
from fuseplan._core.files import StrPath
from fuseplan._core.values import brief
from fuseplan._core.wording import listed
from fuseplan._onnx.facts import Shape, element_of

MAX_FILE_BYTES = 2**31
MAX_DIMENSION = 2**31
MAX_CONSTANT = 2**24

# Converters write these for any axis of unknown size, so two such axes need not be equal.
_NO_NAMES = ("", "?", "-1", "None")


def read_model(source: StrPath | onnx.ModelProto) -> onnx.ModelProto:
    """The model without its external data. A loaded one is neither copied nor changed."""
    if isinstance(source, onnx.ModelProto):
        model = source
    elif isinstance(source, str | os.PathLike):
        model = _parsed(source)
    else:
        raise ProblemError(f"the model is {shown(source)}; it must be a path or an onnx.ModelProto")
    if not model.graph.output or not model.opset_import:
        missing = "opset" if model.graph.output else "graph with outputs"
        raise ProblemError(f"not an ONNX model, or one that is cut short: it has no {missing}")
    return model


def _parsed(path: StrPath) -> onnx.ModelProto:
    with open(path, "rb") as file:
        if os.fstat(file.fileno()).st_size > MAX_FILE_BYTES:
            raise ProblemError("not an ONNX model: those are at most 2 GiB, external data aside")
        data = file.read(MAX_FILE_BYTES)
    if not data:
        raise ProblemError("not an ONNX model: the file is empty")
    if data.startswith(b"version https://git-lfs"):
        raise ProblemError("not an ONNX model but a Git LFS pointer; fetch it with `git lfs pull`")
    try:
        return onnx.load_model_from_string(data)
    except (DecodeError, UnicodeDecodeError):
        raise ProblemError(
            f"not an ONNX model, or one that is cut short: it starts with {data[:16]!r}"
        ) from None


def stored_value(tensor: onnx.TensorProto, folder: str | None) -> NDArray[Any]:
    """A weight's elements. External ones are looked for in `folder`."""
    if folder is None and tensor.data_location == onnx.TensorProto.EXTERNAL:
        raise ProblemError(f"the external data of {tensor.name!r} has not been loaded")
    try:
        return onnx.numpy_helper.to_array(tensor, folder or "")
    except (OSError, KeyError, TypeError, ValueError, onnx.checker.ValidationError) as error:
        raise ProblemError(f"the data of {tensor.name!r} cannot be read: {error}") from None


class InputShapes(dict[str, Shape]):
    """The shape of each input that is not a weight, if `dims` gives all of it.

    `INPUT.AXIS` in `dims` sizes any axis. `used` are the names that size something, and `unbound`
    those that are lacking, by input.
    """

    def __init__(self, graph: onnx.GraphProto, dims: Mapping[str, int]) -> None:
        if not isinstance(dims, Mapping):
            raise ProblemError(f"dims is {shown(dims)}; it must be a dict of names and sizes")
        self._sizes = {
            name: whole_between(size, f"the dimension {name!r}", ProblemError, 0, MAX_DIMENSION)
            for name, size in dims.items()
        }
        self.used: dict[str, None] = {}
        self.unbound: dict[str, list[str]] = {}
        self._overruled: dict[str, str] = {}
        weights = {tensor.name for tensor in graph.initializer}
        for info in (info for info in graph.input if info.name not in weights):
            name, tensor = str(info.name), info.type.tensor_type
            if not tensor.HasField("shape"):
                raise ProblemError(f"the input {name!r} is not a tensor of known rank")
            shape = tuple(self._size(name, axis, dim) for axis, dim in enumerate(tensor.shape.dim))
            if name not in self.unbound:
                self[name] = shape

    def check_all_used(self) -> None:
        stray = [name for name in self._sizes if name not in self.used]
        if not stray:
            return
        if place := self._overruled.get(stray[0]):
            raise ProblemError(f"the dimension {stray[0]!r} sizes nothing: {place!r} overrules it")
        names = [*self.used, *self._lacking()]
        known = f"it has {_quoted(names)}" if names else "its sizes are fixed"
        inputs = [f"{name}.0" for name, shape in self.items() if shape]
        other = (
            f"; INPUT.AXIS, such as {inputs[0]!r}, sizes any one axis"
            if inputs and not names
            else ""
        )
        raise ProblemError(f"the model has no dimension {_quoted(stray)}; {known}{other}")

    def unbound_error(self) -> ProblemError:
        return ProblemError(
            f"unbound symbolic dimensions: {_quoted(self._lacking())}; "
            "give each a size with --dim NAME=N, or dims={NAME: N} in Python; "
            "the name INPUT.AXIS sizes one axis alone"
        )

    def _lacking(self) -> list[str]:
        return list(dict.fromkeys(name for names in self.unbound.values() for name in names))

    def _size(self, tensor: str, axis: int, dim: onnx.TensorShapeProto.Dimension) -> int:
        sizes, place, name = self._sizes, f"{tensor}.{axis}", str(dim.dim_param)
        if place in sizes:
            self._overruled[name], name = place, place
        elif dim.HasField("dim_value") and dim.dim_value >= 0:
            return dim.dim_value
        elif name in _NO_NAMES and name not in sizes:
            name = place
        # Exporters write "past_sequence_length + sequence_length" as if it were one name. The 1 in
        # "past_sequence_length + 1" is often meant for any number of new tokens.
        terms = [term.strip() for term in name.split("+")]
        if name in sizes or any(map(str.isdecimal, terms)):
            terms = [name]
        for term in terms:
            if term in sizes:
                self.used[term] = None
            else:
                self.unbound.setdefault(tensor, []).append(term)
        return sum(sizes.get(term, 0) for term in terms)


def fixed_inputs(
    graph: onnx.GraphProto, shapes: InputShapes, constants: Mapping[str, ArrayLike]
) -> dict[str, NDArray[Any]]:
    """Each of the `constants`, in its input's shape and type. One number fills a whole input."""
    if not isinstance(constants, Mapping):
        raise ProblemError(f"constants is {shown(constants)}; it must be a dict of values by name")
    elements = {str(info.name): info.type.tensor_type.elem_type for info in graph.input}
    # An input may have a default among the weights.
    defaults = {x.name: tuple(x.dims) for x in graph.initializer if x.name in constants}
    fixed = {}
    for name, value in constants.items():
        if name not in elements:
            inputs = _quoted([*shapes, *shapes.unbound]) or "none"
            raise ProblemError(f"the model has no input {brief(name)} to set; it has {inputs}")
        if name in shapes.unbound:
            raise shapes.unbound_error()
        shape, what = (defaults | shapes)[name], f"the value for {name!r}"
        if math.prod(shape) > MAX_CONSTANT:
            raise ProblemError(
                f"{name!r} has the shape {list(shape)}; "
                f"the limit for an input that is set is {MAX_CONSTANT:,} elements"
            )
        array = as_element(value, elements[name], what)
        if not np.isfinite(array.astype(float)).all():
            raise ProblemError(f"{what} is {brief(value)}; it must be finite")
        is_flat = array.ndim == 1 and array.size == math.prod(shape)
        if array.ndim and not is_flat and array.shape != shape:
            raise ProblemError(f"{what} has the shape {list(array.shape)}, not {list(shape)}")
        fixed[name] = array.reshape(shape) if array.ndim else np.full(shape, array)
    return fixed


def as_element(value: ArrayLike, code: int, what: str) -> NDArray[Any]:
    """`value` in an ONNX element type. Floats are rounded; nothing else may change."""
    element = element_of(code)
    try:
        array = np.asarray(value)
    except ValueError:
        raise ProblemError(f"{what} has rows of unequal length") from None
    if not np.can_cast(array.dtype, float, "same_kind"):
        raise ProblemError(f"{what} holds {array.dtype}; it must hold real numbers")
    if not element.is_number:
        raise ProblemError(f"{what} cannot be given, since its type is {element.name}")
    with np.errstate(all="ignore"):
        typed = array.astype(onnx.helper.tensor_dtype_to_np_dtype(code))
        if element.is_float:
            lost = np.isfinite(array.astype(float)) & ~np.isfinite(typed.astype(float))
        else:
            lost = (typed.astype(array.dtype) != array) | ((typed < 0) != (array < 0))
    if lost.any():
        raise ProblemError(f"{what} has {array[lost].flat[0]}, which {element.name} cannot hold")
    return typed


def dropped_outputs(graph: onnx.GraphProto, patterns: str | Iterable[str]) -> list[str]:
    """The outputs that the patterns name. In one that is no output's name, `*` is any text."""
    names = [str(info.name) for info in graph.output]
    patterns = [patterns] if isinstance(patterns, str) else patterns
    patterns = sorted(patterns, key=str) if isinstance(patterns, set | frozenset) else patterns
    dropped: set[str] = set()
    for pattern in as_list(patterns, "drop_outputs", ProblemError):
        if not isinstance(pattern, str):
            raise ProblemError(f"drop_outputs has {shown(pattern)}; it must hold outputs' names")
        found = [pattern] if pattern in names else [x for x in names if fnmatchcase(x, pattern)]
        if not found:
            raise ProblemError(
                f"the model has no output {brief(pattern)} to drop; it has {_quoted(names)}"
            )
        dropped.update(found)
    if dropped.issuperset(names):
        raise ProblemError("every output is dropped, so there is nothing to map")
    return [name for name in names if name in dropped]


def _quoted(names: Collection[str]) -> str:
    return listed(map(brief, names), len(names), most=40, longest=200)
