"""A form of ONNX Runtime's ops that standard ones cannot express is refused by name."""

import numpy as np
import pytest

import fuseplan as fp
from onnx_reading.runtime_cases import Case, codes, floats, int32, scales, stored

X = floats(1, 3, 8)


def n_bits(*rest, **changes):
    weights = stored(codes(5, 2, 8)), stored(scales(5, 2))
    sizes = {"K": 32, "N": 5, "block_size": 16} | changes
    return Case("MatMulNBits", floats(3, 32), *weights, *rest, **sizes)


def attention(*rest, **options):
    return Case("Attention", X, floats(8, 24), floats(24), *rest, **{"num_heads": 2} | options)


def grouped(*rest, total=7, last=6, **options):
    pasts, lengths = [floats(1, 2, 4, 4)] * 2, map(stored, (int32([last]), int32(total)))
    options |= {"num_heads": 2, "kv_num_heads": 2}
    return Case("GroupQueryAttention", X, X, X, *pasts, *lengths, *rest, **options)


REFUSED = {
    "its weights have 3 bits": n_bits(bits=3),
    "'x1' has 80 elements, and the attributes imply 96": n_bits(N=6),
    "'x3' has 10 elements, and the attributes imply 5": n_bits(codes(5, 2)),
    "its attribute K must be given": n_bits(K=None),
    "its attribute block_size has the wrong type": n_bits(block_size="16"),
    "its attribute weight_prepacked cannot": n_bits(weight_prepacked=1),
    "must give each block 16 rows": n_bits(None, stored(int32([0] * 32))),
    "its attribute do_rotary cannot": attention(do_rotary=1),
    "its input 'x6' cannot": attention(None, None, None, int32(0)),
    r"a mask of shape \[5\]": attention(int32([0] * 5)),
    r"'x4' has the shape \[1, 3, 8\]; it needs 5 axes": attention(None, X),
    "a smooth softmax": grouped(smooth_softmax=1),
    "a head sink": grouped(*[None] * 4, floats(2)),
    "a quantised cache": grouped(k_quant_type="PER_TENSOR"),
    "its attribute sliding_window_cache cannot": grouped(sliding_window_cache=1),
    "its output 'y3' cannot": grouped(outputs=(1,) * 4, qk_output=1),
    r"'x6' is \[5\], and 4 past and 3 new tokens make it 7": grouped(total=5),
    r"'x5' is \[5\], and 4 past and 3 new tokens make it 6": grouped(last=5),
    "written in place": Case("MultiHeadAttention", X, X, X, *[None] * 5, int32(0), num_heads=2),
    "'x0' packs 4 tensors": Case("MultiHeadAttention", floats(1, 3, 2, 4, 4), num_heads=2),
    "tables wider": Case(
        "RotaryEmbedding", X, np.array([0]), *[floats(9, 4)] * 2, rotary_embedding_dim=4
    ),
    "its activation 'ScaledTanh'": Case("FusedGemm", X[0], X[0].T, activation="ScaledTanh"),
    "'x1' must have one scale and zero point, or one for each column": Case(
        "DynamicQuantizeMatMul", X, codes(8, 6), scales(8)
    ),
    r"it lacks input 1 \(skip\)": Case("SkipLayerNormalization", X, None, floats(8)),
    "its inputs and attributes do not fit": Case("QLinearAdd", codes(3), scales()),
    "ORT_ENABLE_EXTENDED": Case("ReorderInput", X, domain="com.microsoft.nchwc"),
    "not supported, and is of the domain 'com.microsoft'": Case("Inverse", floats(3, 3)),
    "not supported, and is of the domain 'com.example'": Case("FastGelu", X, domain="com.example"),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_refused(cause):
    case = REFUSED[cause]
    with pytest.raises(fp.ProblemError, match=rf"node 'it' \({case.node.op_type}\): .*{cause}"):
        fp.from_onnx(case.model())
