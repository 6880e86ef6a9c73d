"""From an ONNX model to a workload. Only `entry` and `result` can be imported without `onnx`.

`lowering` has the `rules` turn each node into values of a `graph`, and `ops` turns that into ops.
"""

from fuseplan._onnx.entry import from_onnx
from fuseplan._onnx.result import WorkloadImport

__all__ = ["WorkloadImport", "from_onnx"]
