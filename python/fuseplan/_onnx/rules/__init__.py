"""What each ONNX op type computes. Importing a module here adds its rules to the table."""

from fuseplan._onnx.node import RULES
from fuseplan._onnx.rules import (  # noqa: F401
    elementwise,
    indexing,
    norms,
    products,
    quantized,
    recurrent,
    reductions,
    resizing,
    shapes,
    windows,
)

__all__ = ["RULES"]
