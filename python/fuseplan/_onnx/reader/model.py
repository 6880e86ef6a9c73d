"""Reads an ONNX file, and gives sizes to its inputs' symbolic dimensions."""

import os
import warnings
from collections.abc import Mapping
from typing import Any

import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]
from numpy.typing import NDArray

from fuseplan._core.checks import shown, whole_between
from fuseplan._core.errors import FuseplanWarning, ProblemError
from fuseplan._core.files import StrPath

MAX_FILE_BYTES = 2**31
MAX_DIMENSION = 2**31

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


def input_shapes(graph: onnx.GraphProto, dims: Mapping[str, int]) -> dict[str, tuple[int, ...]]:
    """The shape of each input that is not a weight. `INPUT.AXIS` in `dims` sizes any axis."""
    sizes = _checked(dims)
    weights = {tensor.name for tensor in graph.initializer}
    shapes, used = {}, set()
    unbound: dict[str, None] = {}
    for info in graph.input:
        if info.name in weights:
            continue
        if not info.type.tensor_type.HasField("shape"):
            raise ProblemError(f"the input {info.name!r} is not a tensor of known rank")
        shape = []
        for axis, dim in enumerate(info.type.tensor_type.shape.dim):
            place, name = f"{info.name}.{axis}", str(dim.dim_param)
            if place not in sizes and dim.HasField("dim_value") and dim.dim_value >= 0:
                shape.append(dim.dim_value)
                continue
            if name in sizes:
                used.add(name)
            if place in sizes or (name not in sizes and name in _NO_NAMES):
                name = place
            # Exporters write "past_sequence_length + sequence_length" as if it were one name.
            terms = [name] if name in sizes else [term.strip() for term in name.split("+")]
            if name in sizes or len(terms) == 1 or not any(map(str.isdecimal, terms)):
                used.update(terms)
                unbound.update((term, None) for term in terms if term not in sizes)
                shape.append(sum(sizes.get(term, 0) for term in terms))
            else:
                # The 1 in "past_sequence_length + 1" is often meant for any number of new tokens.
                unbound[name] = None
        shapes[str(info.name)] = tuple(shape)
    unused = [name for name in sizes if name not in used]
    if unbound:
        stray = f"; the model has no {', '.join(map(repr, unused))}" if unused else ""
        raise ProblemError(
            f"unbound symbolic dimensions: {', '.join(map(repr, unbound))}{stray}; "
            "give each a size with --dim NAME=N, or dims={NAME: N} in Python; "
            "the name INPUT.AXIS sizes one axis alone"
        )
    if unused:
        known = f"it has {', '.join(map(repr, sorted(used)))}" if used else "its sizes are fixed"
        warnings.warn(
            f"the model has no dimension {', '.join(map(repr, unused))}; {known}",
            FuseplanWarning,
            stacklevel=5,
        )
    return shapes


def _checked(dims: Mapping[str, int]) -> dict[str, int]:
    if not isinstance(dims, Mapping):
        raise ProblemError(f"dims is {shown(dims)}; it must be a dict of names and sizes")
    return {
        name: whole_between(size, f"the dimension {name!r}", ProblemError, 0, MAX_DIMENSION)
        for name, size in dims.items()
    }
