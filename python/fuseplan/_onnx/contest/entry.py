"""`from_onnx`. The modules that it calls need the `onnx` extra."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Literal

from fuseplan._core.checks import shown
from fuseplan._core.contest.profile import HardwareLike
from fuseplan._core.errors import ProblemError
from fuseplan._core.extras import require
from fuseplan._core.files import StrPath
from fuseplan._onnx.contest.result import OnnxImport

if TYPE_CHECKING:
    from onnx import ModelProto

DEPTHWISE = ("matmul", "vector")


def from_onnx(
    path: StrPath | ModelProto,
    dims: Mapping[str, int] | None = None,
    hardware: HardwareLike = None,
    *,
    depthwise: Literal["matmul", "vector"] = "matmul",
) -> OnnxImport:
    """Imports an ONNX file, or a loaded model. Needs the `onnx` extra, and no weights' values.

    `dims` gives a size to each symbolic dimension of the model's inputs, or to any one axis as
    `INPUT.AXIS`. `hardware` is a `HardwareProfile`, a shipped one's name or a file.
    `depthwise="vector"` makes a depthwise convolution one Pointwise, and not a MatMul for each
    channel. What cannot be imported raises `ProblemError`, which names the node.
    """
    require("onnx", extra="onnx", feature="ONNX import")
    from fuseplan._onnx.contest.convert import convert
    from fuseplan._onnx.contest.limits import LimitedBuilder
    from fuseplan._onnx.contest.lowering import Lowering

    if depthwise not in DEPTHWISE:
        raise ProblemError(f"depthwise is {shown(depthwise)}; it must be 'matmul' or 'vector'")
    lower = Lowering(LimitedBuilder(hardware), vector_depthwise=depthwise == "vector")
    try:
        return convert(path, {} if dims is None else dims, lower)
    except ProblemError as error:
        if not isinstance(path, str | os.PathLike):
            raise
        raise ProblemError(f"{os.fspath(path)}: {error}") from None
