"""What the report says of a node."""

from collections.abc import Mapping, Sequence

from fuseplan._onnx.reader import Network, Node, treatments
from fuseplan._onnx.reader.treatments import Treatment
from fuseplan._onnx.tallies import Tally

MATMUL = ("exact", "MatMul, with leading axes flattened or unrolled")
ELEMENTWISE = ("exact", "Pointwise, with any broadcast input in its own shape")
REDUCTION = ("exact", "Pointwise that reads the whole of each reduced axis")
VIEW = ("exact", "folded into the 2-D view; a reader that needs another layout pays for the copy")
SELECTION = ("exact", "part of a weight or an input, read in place")

NORMALIZATION = ("approximated", "a reduction to one statistic a row, then a Pointwise")
LOOKUP = ("approximated", "an input of the gathered shape; the indices are not read")
COMPUTED_LOOKUP = ("approximated", "a copy of an input of the gathered shape, after its indices")
COPY = ("approximated", "a copy that reads the whole of each axis that it changes")
IM2COL = ("approximated", "an im2col MatMul; the patches are a tensor, and halos are ignored")
DEPTHWISE = ("approximated", "a depthwise convolution, on the vector unit and not in matmul_macs")
WINDOW = ("approximated", "Pointwise that reads the whole of each axis that it resamples")
NEIGHBOURS = ("approximated", "Pointwise, although each element also depends on others")
ATTENTION = ("approximated", "attention unrolled by head; masked scores are computed too")
QUANTIZED = ("approximated", "as if not quantized: every tensor has the profile's element size")

NO_OP = treatments.NO_OP


def tallies(network: Network, treated: Mapping[Node, Treatment]) -> dict[str, Tally]:
    return treatments.tallies(network, treated, VIEW, _quantized)


def _quantized(parts: Sequence[Node]) -> Treatment | None:
    """Of a weight, the DequantizeLinear is a constant, and has no treatment of its own."""
    return QUANTIZED if any(part.op_type == "DequantizeLinear" for part in parts) else None
