"""From an ONNX model to a workload. Only `entry` and `result` can be imported without `onnx`.

`lowering` has the `rules` turn each node into values of a `graph`, and `ops` turns that into ops.
`run` executes a mapping on a model's `arrays`, and `comparing` judges the result.
"""

from fuseplan._onnx.entry import from_onnx
from fuseplan._onnx.result import WorkloadImport

__all__ = ["WorkloadImport", "from_onnx"]
