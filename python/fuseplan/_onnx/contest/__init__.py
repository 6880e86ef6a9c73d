"""ONNX import. Only `entry` and `result` can be imported without `onnx`.

`convert` applies one of `rules` to each node that `fuseplan._onnx` has read. Rules speak of N-D
values (`views`), which `lowering` turns into 2-D ops.
"""

from fuseplan._onnx.contest.entry import from_onnx
from fuseplan._onnx.contest.result import OnnxImport

__all__ = ["OnnxImport", "from_onnx"]
