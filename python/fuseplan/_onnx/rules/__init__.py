"""What each ONNX op type computes. Importing a module here adds its rules to the table."""

from fuseplan._onnx.node import RULES
from fuseplan._onnx.rules import (
    attention,
    elementwise,
    gathering,
    norms,
    products,
    quantized,
    recurrent,
    reductions,
    resizing,
    scattering,
    shapes,
    windows,
)

__all__ = [
    "RULES",
    "attention",
    "elementwise",
    "gathering",
    "norms",
    "products",
    "quantized",
    "recurrent",
    "reductions",
    "resizing",
    "scattering",
    "shapes",
    "windows",
]
