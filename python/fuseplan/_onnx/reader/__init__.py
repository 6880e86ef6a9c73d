"""Reads an ONNX model into a flat list of standard nodes, with the shape of every tensor.

This package needs `onnx`, and knows nothing of what an importer makes of the nodes. `walk` has
the one pass that does the work; `model` opens the file, `bodies` and `runtime_ops` say what a
call stands for, and `inference` and `windows` give a node's results.
"""

from fuseplan._onnx.facts import Fact
from fuseplan._onnx.reader.network import Network
from fuseplan._onnx.reader.node import Node
from fuseplan._onnx.reader.walk import read

__all__ = ["Fact", "Network", "Node", "read"]
