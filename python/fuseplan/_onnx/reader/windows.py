"""The geometry of convolutions, pools and resizes, as ONNX Runtime runs them.

ONNX's own inference gives other shapes for some attributes, and which depends on its version.
Only a dilated pool with SAME padding follows the standard here, where the runtime does not.
"""

import math
from dataclasses import dataclass

import numpy as np

from fuseplan._core.errors import ProblemError
from fuseplan._onnx.facts import Shape
from fuseplan._onnx.reader.node import Node

POOLS = ("AveragePool", "LpPool", "MaxPool")
# Which input holds the weights.
CONVOLUTIONS = {"Conv": 1, "ConvInteger": 1, "ConvTranspose": 1, "QLinearConv": 3}


@dataclass(frozen=True)
class AxisWindow:
    """Along one axis, tap `r` of output `p` meets input `p·stride + r·dilation − before`.

    In a transposed convolution, `p` is the input's index and the sum is the output's. `after` is
    the padding at the far end, and `size` the output's length.
    """

    kernel: int
    stride: int
    dilation: int
    before: int
    after: int
    size: int


def windows(node: Node) -> list[AxisWindow]:
    """One for each spatial axis of a convolution or a pool, with `auto_pad` worked out."""
    space = node.fact(0).shape[2:]
    rank, mode = len(space), node.attribute("auto_pad") or "NOTSET"
    taps = node.fact(CONVOLUTIONS[node.op_type]).shape[2:] if node.op_type in CONVOLUTIONS else ()

    def listed(name: str, default: Shape, least: int, count: int = rank) -> Shape:
        values = tuple(node.attribute(name) or default)
        if len(values) != count or min(values) < least:
            raise ProblemError(
                f"its {name} is {list(values)}; for {rank} spatial axes it must be {count} "
                f"numbers of at least {least}"
            )
        return values

    if not rank:
        raise ProblemError(f"its input has the shape {list(node.fact(0).shape)}, which is no image")
    if mode not in ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"):
        raise ProblemError(f"its auto_pad is {mode!r}, which ONNX does not define")
    kernels = listed("kernel_shape", taps, 1)
    if node.op_type in CONVOLUTIONS and kernels != taps:
        raise ProblemError(f"its kernel_shape is {list(kernels)}, and its weights' {list(taps)}")
    strides, dilations = (listed(name, (1,) * rank, 1) for name in ("strides", "dilations"))
    pads = listed("pads", (0,) * 2 * rank, 0, 2 * rank) if mode == "NOTSET" else (0,) * 2 * rank
    extras = listed("output_padding", (0,) * rank, 0)
    asked = node.attribute("output_shape")

    found = []
    for at, (length, kernel, stride) in enumerate(zip(space, kernels, strides, strict=True)):
        reach, before, after = (kernel - 1) * dilations[at] + 1, pads[at], pads[rank + at]
        if node.op_type == "ConvTranspose":
            full = (length - 1) * stride + reach + extras[at]
            if asked or "SAME" in mode:
                size = asked[at - rank] if asked else min(full, length * stride)
                before, after = _shared_out(max(full - size, 0), mode)
            else:
                size = full - before - after
        elif "SAME" in mode:
            size = -(-length // stride)
            before, after = _shared_out(max((size - 1) * stride + reach - length, 0), mode)
        else:
            slack = length + before + after - reach
            # Division rounds towards zero, so a window that overhangs by less than a stride counts.
            size = slack // stride + 1 if slack >= 0 else 1 - -slack // stride
            if node.attribute("ceil_mode") and slack > 0:
                size += slack % stride > 0
            if node.attribute("ceil_mode"):
                # No window starts in the far padding.
                size -= (size - 1) * stride >= length + before
        if size < 0:
            raise ProblemError(f"its window and padding do not fit an axis of length {length}")
        found.append(AxisWindow(kernel, stride, dilations[at], before, after, size))
    return found


def _shared_out(padding: int, mode: str) -> tuple[int, int]:
    before = padding // 2 if mode == "SAME_UPPER" else padding - padding // 2
    return before, padding - before


def windowed_shape(node: Node) -> Shape:
    sizes = [window.size for window in windows(node)]
    batch, channels = node.fact(0).shape[:2]
    if node.op_type in CONVOLUTIONS:
        weights, groups = node.fact(CONVOLUTIONS[node.op_type]).shape, node.attribute("group", 1)
        reads, writes = weights[1] * groups, weights[0]
        if node.op_type == "ConvTranspose":
            reads, writes = writes, reads
        if groups < 1 or reads != channels or weights[0] % groups:
            raise ProblemError(
                f"weights of shape {list(weights)} in {groups} group(s) do not fit "
                f"{channels} channels"
            )
        channels = writes
    return (batch, channels, *sizes)


def resized_shape(node: Node) -> Shape | None:
    """Of a Resize or an Upsample. None if its scales or sizes are unknown."""
    shape = list(node.fact(0).shape)
    axes = node.axes(node.attribute("axes") or range(len(shape)))
    lengths = np.array([shape[axis] for axis in axes], np.float32)
    at = 3 if node.has(3) else 2 if node.op_type == "Resize" and node.opset > 10 else 1
    given = node.constant(at) if node.has(at) else node.attribute("scales", [])
    if given is None:
        return None
    if len(given) != len(axes) or not all(0 <= each < math.inf for each in given):
        raise ProblemError(f"{given} are not scales or sizes for {len(axes)} axes")
    # Single precision decides the result: 10 × 0.7 is 7 there, and 6.9999999 in double.
    policy = node.attribute("keep_aspect_ratio_policy", "stretch")
    if at != 3:
        given = lengths * np.array(given, np.float32)
    elif policy != "stretch":
        ratios = np.array(given, np.float32) / lengths
        scaled = lengths * (ratios.min() if policy == "not_larger" else ratios.max())
        given = scaled.astype(np.float64) + 0.5
    for axis, size in zip(axes, given, strict=True):
        shape[axis] = int(size)
    return tuple(shape)
