"""How each ONNX op type is mapped. Importing a module here adds its rules to the table."""

from fuseplan._onnx.contest.node import RULES
from fuseplan._onnx.contest.rules import indexing, products, spatial, vector

__all__ = ["RULES", "indexing", "products", "spatial", "vector"]
