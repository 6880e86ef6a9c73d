"""`compile`: a mapping as a function on numpy arrays."""

from __future__ import annotations

import ctypes
import hashlib
import mmap
import os
import pickle
import threading
from collections import abc
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from fuseplan._compile.building import build, compiler
from fuseplan._compile.cache import MOST_CACHED_BYTES, Cache
from fuseplan._compile.dram import aligned
from fuseplan._compile.formats import CompileError
from fuseplan._compile.model import Generated, generate
from fuseplan._core.checks import shown
from fuseplan._core.chip.mapping import Mapping, checked_mapping
from fuseplan._core.errors import FuseplanError
from fuseplan._core.files import StrPath
from fuseplan._core.values import brief
from fuseplan._onnx.run import check_exact, checked_array, model_arrays

if TYPE_CHECKING:
    from onnx import ModelProto

    from fuseplan._onnx.arrays import ModelArrays

_Arrays = abc.Mapping[str, ArrayLike]

# A library's scratchpads are static, and equal models share a library.
_LOCKS: dict[int, threading.Lock] = {}
# A thread that holds one does not live on in a forked child.
os.register_at_fork(after_in_child=_LOCKS.clear)


class _Report(ctypes.Structure):
    _fields_ = [(name, ctypes.c_int64) for name in ("dram_bytes", "link_bytes", "macs", "fault")]


class _Run(NamedTuple):
    library: ctypes.CDLL
    arena: NDArray[Any]


class RunCounts(NamedTuple):
    """What the hooks counted in one run: bytes to and from DRAM, bytes between the shared buffer
    and the cores, and the multiply-accumulates that were done."""

    dram_bytes: int
    link_bytes: int
    macs: int


class Compiled:
    """A compiled mapping, which `compile` makes. Call it with a dict of the inputs' arrays, and it
    returns one of the outputs'. Calls from several threads take turns, and Ctrl-C takes effect
    when a call has ended.

    `inputs` and `outputs` say how each is stored, such as `"float32"` or `"int4"`. `source` is the
    text of model.c, and `arena_bytes` the room for the tensors between kernels.
    """

    def __init__(self, mapping: Mapping, generated: Generated) -> None:
        self.mapping, self.arena_bytes = mapping, generated.arena_bytes
        self.source = generated.files["model.c"]
        self.inputs = {port.name: str(port.format) for port in generated.inputs}
        self.outputs = {port.name: str(port.format) for port in generated.outputs}
        self._generated, self._run = generated, self._loaded(generated, [])

    @staticmethod
    def _loaded(generated: Generated, flags: list[str]) -> _Run:
        library = ctypes.CDLL(str(build(generated.files, flags)))
        library.model_run.restype, library.model_run.argtypes = _Report, [ctypes.c_void_p] * 4
        return _Run(library, aligned(generated.arena_bytes))

    def __call__(self, inputs: _Arrays) -> dict[str, NDArray[Any]]:
        outputs = self._called(self._run, inputs)[0]
        if (results := self._generated.results) is None:
            return outputs
        with np.errstate(all="ignore"):
            return {
                name: outputs[name].astype(dtype, copy=False)
                if name in outputs
                else np.zeros(shape, dtype)
                for name, (shape, dtype) in results.items()
            }

    def count(self, inputs: _Arrays) -> RunCounts:
        """Runs a build whose hooks count what they are handed."""
        report = self._called(self._loaded(self._generated, ["-DFP_COUNT"]), inputs)[1]
        return RunCounts(report.dram_bytes, report.link_bytes, report.macs)

    def _called(self, run: _Run, inputs: _Arrays) -> tuple[dict[str, NDArray[Any]], _Report]:
        own, (library, arena) = self._generated, run
        given = encoded_inputs(self.mapping, own, inputs)
        made = [aligned(port.bytes) for port in own.outputs]
        tables = ((ctypes.c_void_p * len(x))(*(y.ctypes.data for y in x)) for x in (given, made))
        with _LOCKS.setdefault(library._handle, threading.Lock()):
            report = library.model_run(own.weights.ctypes.data, arena.ctypes.data, *tables)
        if report.fault < 0:
            raise CompileError(f"{self.mapping.chip.cores:,} threads could not be started")
        if report.fault:
            raise FuseplanError(own.faults[report.fault - 1])
        ports = zip(own.outputs, made, strict=True)
        return {x.name: x.format.decode(data, x.shape) for x, data in ports}, report

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (self.mapping, self._generated)

    def __repr__(self) -> str:
        return (
            f"<Compiled: {len(self.mapping.kernels):,} kernels for {brief(self.mapping.chip.name)}>"
        )


def _restored(mapping: Mapping, generated: Generated) -> Compiled:
    weights = aligned(len(generated.weights))
    weights[:] = generated.weights
    return Compiled(mapping, generated._replace(weights=weights))


def _check_dict(value: object, name: str, of: str) -> None:
    if not isinstance(value, abc.Mapping):
        raise FuseplanError(f"{name} is {shown(value)}; it must be a dict of {of} by name")


def encoded_inputs(mapping: Mapping, generated: Generated, inputs: _Arrays) -> list[NDArray[Any]]:
    _check_dict(inputs, "inputs", "arrays")
    tensors, encoded = mapping.workload.tensors, []
    if weight := next((x for x in inputs if x in tensors and tensors[x].kind == "weight"), None):
        raise FuseplanError(
            f"{brief(weight)} is a weight, which is fixed when the mapping is compiled"
        )
    for name, value in mapping.workload.constants.items():
        given, fixed = np.ravel(inputs.get(name, value)), np.ravel(value)
        if len({given.size, fixed.size} - {1}) > 1 or not np.allclose(given, fixed, 1e-6, 0):
            raise FuseplanError(
                f"{brief(name)} was set to {brief(value)} when the model was mapped"
            )
    for port in generated.inputs:
        array = checked_array(tensors[port.name], inputs)
        port.format.check(array, f"the input {brief(port.name)}")
        encoded.append(port.format.encode(array))
    return encoded


def generated(
    mapping: Mapping,
    model: StrPath | ModelProto | None,
    weights: _Arrays,
    dtypes: abc.Mapping[str, DTypeLike],
) -> tuple[Generated, ModelArrays | None]:
    check_exact(mapping)
    tensors, arrays = mapping.workload.tensors, None
    for kind, name, given in ("weight", "weights", weights), ("input", "dtypes", dtypes):
        _check_dict(given, name, "arrays" if kind == "weight" else "numpy types")
        for own in (x for x in given if x not in tensors or tensors[x].kind != kind):
            raise FuseplanError(f"{name} has {brief(own)}, which is no {kind} of the workload")
    for name, dtype in dtypes.items():
        try:
            is_real = np.can_cast(np.dtype(dtype), float, "same_kind")
        except TypeError:
            is_real = False
        if not is_real:
            raise FuseplanError(
                f"the type of {brief(name)} is {shown(dtype)}; it must be one of numpy's real types"
            )
    if model is not None:
        arrays = model_arrays(mapping, model, weights)
        weights, dtypes = arrays.weights, {**arrays.input_dtypes(), **dtypes}
    wanted = (x for x in tensors.values() if x.kind == "weight")
    checked = {x.name: checked_array(x, weights, "weights") for x in wanted}
    made = generate(mapping, checked, dtypes)
    if arrays is None:
        return made, None
    results = {name: (x.shape, x.dtype) for name, x in arrays.outputs({}).items()}
    return made._replace(results=results), arrays


def compile(
    mapping: Mapping,
    model: StrPath | ModelProto | None = None,
    *,
    weights: _Arrays | None = None,
    dtypes: abc.Mapping[str, DTypeLike] | None = None,
) -> Compiled:
    """Writes a mapping's program as C, builds that with the system's compiler, and loads it.

    The weights are those of the ONNX `model` that the workload came from, or else `weights`, which
    also overrules a model's. Without a model, an input of 16, 32 or 64 bits is a float unless a
    lookup picks with it, and any other a signed integer; `dtypes` says otherwise, as in
    `{"pixels": np.uint8}`. Raises `CompileError` for what cannot be compiled, and as `run` does.
    """
    compiler()
    given = {} if weights is None else weights, {} if dtypes is None else dtypes
    cache, key = Cache(), None
    if isinstance(model, str | os.PathLike) and weights is None and dtypes is None:
        key = _key(checked_mapping(mapping), Path(model))
    if key and (found := cache.find(key)):
        # The weights come first, so that they stay where they were read.
        size = int.from_bytes(found.data[-8:].tobytes(), "little")
        own = pickle.loads(found.data[size:].data)._replace(weights=found.data[:size])
        return Compiled(mapping, own)
    own = generated(mapping, model, *given)[0]
    if key and len(own.weights) < MOST_CACHED_BYTES // 2:
        rest = pickle.dumps(own._replace(weights=own.weights[:0]))
        parts = own.weights.data, rest, len(own.weights).to_bytes(8, "little")
        cache.add(key, ".model", lambda path: path.write_bytes(b"".join(parts)))
    return Compiled(mapping, own)


def _key(mapping: Mapping, model: Path) -> str | None:
    """Of the source and the packed weights, if these two and this package decide them."""
    if not model.is_file() or not 0 < model.stat().st_size <= MOST_CACHED_BYTES:
        return None
    with model.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        # A model names the other files that hold its weights under this key.
        if data.find(b"location") >= 0:
            return None
        digest = hashlib.sha256(data)
    package = sorted(Path(__file__).parents[1].rglob("*"))
    stamps = [(x, x.stat().st_mtime_ns) for x in package if x.suffix in (".py", ".c", ".h", ".so")]
    digest.update(repr([mapping.to_json(), stamps, np.__version__]).encode())
    return digest.hexdigest()
