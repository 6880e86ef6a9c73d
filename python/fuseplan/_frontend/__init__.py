"""The ways in for a user's own model: a graph builder, hardware profiles and ONNX import."""

from fuseplan._frontend.builder import GraphBuilder
from fuseplan._frontend.onnx_import import OnnxImport, from_onnx
from fuseplan._frontend.profile import HardwareProfile

__all__ = ["GraphBuilder", "HardwareProfile", "OnnxImport", "from_onnx"]
