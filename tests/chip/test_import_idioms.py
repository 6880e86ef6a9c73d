"""What is merged into one op, and what is recognised from its pieces."""

import math

import numpy as np
import pytest
from onnx import TensorProto

import fuseplan.chip as fc
from chip.importing import Net, einsums, operations, rms_norm, rotary
from fuseplan._core import flops

ROOT_2, TANH_FACTOR = math.sqrt(2), math.sqrt(2 / math.pi)


def test_a_chain_is_one_op_and_casts_between_floats_vanish():
    m = Net()
    x = m.Cast(m.input("x", 3, 4), to=TensorProto.DOUBLE)
    y = m.Cast(m.Add(x, m.weight(values=np.ones(4), name="b")), to=TensorProto.FLOAT)
    (line,) = einsums(m.check(m.Add(m.Relu(m.Mul(y, 3.0)), "x")))
    assert line.endswith("= relu((x[m, n] + b[n]) * 3) + x[m, n]")


@pytest.mark.parametrize(
    ("readers", "counts"),
    [
        (lambda m, y: [m.Add(m.Relu(y), m.Neg(y))], [7]),
        (lambda m, y: [m.ReduceSum(y)], [5]),
        (lambda m, y: [m.Relu(y), m.Neg(y)], [4, 1, 1]),
        (lambda m, y: [m.Relu(y), y], [4, 1]),
        (lambda m, y: [m.Add(y, m.Transpose(y))], [4, 1]),
        (lambda m, y: [m.Add(y, m.input("wide", 2, 4, 4))], [4, 1]),
        (lambda m, y: [m.MatMul(y, m.weight(4, 2))], [4, 1]),
    ],
)
def test_an_op_is_merged_only_where_that_repeats_no_work(readers, counts):
    m = Net()
    assert operations(m.check(*readers(m, m.Exp(m.input("x", 4, 4))))) == counts


def test_a_chain_that_doubles_at_each_step_stays_small():
    m = Net()
    x = m.input("x", 3)
    for _ in range(200):
        x = m.Add(m.Sin(x), m.Cos(x))
    assert sum(operations(m.check(x))) == 200 * (2 * flops.TRANSCENDENTAL + 1)


def one_plus_tanh(m, x, cube):
    return m.Add(m.Tanh(m.Mul(m.Add(x, m.Mul(cube, 0.044715)), TANH_FACTOR)), 1.0)


@pytest.mark.parametrize(
    ("function", "written"),
    [
        ("gelu", lambda m, x: m.Mul(m.Mul(x, m.Add(m.Erf(m.Div(x, ROOT_2)), 1.0)), 0.5)),
        ("gelu", lambda m, x: m.Mul(m.Mul(0.5, x), m.Add(1.0, m.Erf(m.Mul(x, 1 / ROOT_2))))),
        ("gelu", lambda m, x: m.Mul(x, m.Mul(m.Add(m.Erf(m.Div(x, ROOT_2)), 1.0), 0.5))),
        ("gelu_tanh", lambda m, x: m.Mul(m.Mul(x, 0.5), one_plus_tanh(m, x, m.Pow(x, 3.0)))),
        (
            "gelu_tanh",
            lambda m, x: m.Mul(0.5, m.Mul(x, one_plus_tanh(m, x, m.Mul(x, m.Mul(x, x))))),
        ),
        ("silu", lambda m, x: m.Mul(m.Sigmoid(x), x)),
        ("rsqrt", lambda m, x: m.Div(1.0, m.Sqrt(x))),
    ],
)
def test_a_function_is_recognised(function, written):
    m = Net()
    (line,) = einsums(m.check(written(m, m.input("x", 40))))
    assert line.endswith(f"= {function}(x[n])")


def test_a_near_miss_is_computed_as_it_is_written():
    m = Net()
    x = m.input("x", 40)
    (line,) = einsums(m.check(m.Mul(m.Mul(x, m.Add(m.Erf(m.Div(x, 1.5)), 1.0)), 0.5)))
    assert "erf" in line


def work_for_each_element(imported, size):
    return [op.operations for op in imported.workload.ops if op.points == size]


@pytest.mark.parametrize("opset", [13, 21])
def test_layer_norm_has_the_manual_s_counts(opset):
    m = Net(opset)
    *statistics, applied = work_for_each_element(m.check(m.layer_norm(m.input("x", 5, 8), 8)), 40)
    assert (sum(statistics), applied) == (flops.NORM_STATISTICS, flops.NORM_APPLY)


def test_rms_norm_is_one_sum_and_one_op_that_applies_it():
    m = Net()
    assert work_for_each_element(m.check(rms_norm(m, m.input("x", 5, 8), 8)), 40) == [2, 2]


def test_batch_norm_is_a_scale_and_a_shift():
    m = Net()
    variance = m.weight(values=np.abs(m.floats(3)))
    y = m.BatchNormalization(m.input("x", 2, 3, 4), *(m.weight(3) for _ in range(3)), variance)
    imported = m.check(m.Relu(y))
    assert operations(imported) == [3]
    assert sum(x.kind == "weight" for x in imported.workload.tensors.values()) == 2


def written_softmax(m, x):
    powers = m.Exp(m.Sub(x, m.ReduceMax(x, [-1])))
    return m.Div(powers, m.Unsqueeze(m.ReduceSum(powers, [-1], keepdims=0), [-1]))


def guarded_softmax(m, x):
    weights = m.Softmax(x)
    return m.Where(m.IsNaN(weights), 0.0, weights)


SOFTMAXES = [lambda m, x: m.Softmax(x), written_softmax, guarded_softmax]
SOFTMAX = flops.SOFTMAX_STATISTICS + flops.SOFTMAX_APPLY


@pytest.mark.parametrize("softmax", SOFTMAXES)
def test_a_softmax_that_a_contraction_sums_over_takes_in_its_scale_and_mask(softmax):
    m = Net()
    scores = m.Add(m.Mul(m.input("x", 3, 6), 0.5), m.input("mask", 6))
    imported = m.check(m.MatMul(softmax(m, scores), m.input("v", 6, 2)))
    assert einsums(imported)[0].endswith("[m, t] = softmax((x[m, t] * 0.5) + mask[t], t)")
    assert operations(imported) == [SOFTMAX + 2, 1]


@pytest.mark.parametrize(
    "readers",
    [
        lambda m, p: [p],
        lambda m, p: [p, m.MatMul(p, m.weight(6, 2))],
        lambda m, p: [m.MatMul(m.weight(2, 6), p)],
        lambda m, p: [m.MatMul(m.cut(p, 1, 0, 4), m.weight(4, 2))],
    ],
)
def test_any_other_softmax_is_reductions(readers):
    m = Net()
    ops = m.check(*readers(m, m.Softmax(m.input("x", 6, 6)))).workload.ops[:3]
    assert [(op.kind, op.reduction) for op in ops] == [("vector", x) for x in ("max", "sum", None)]
    assert sum(op.operations for op in ops) == SOFTMAX


@pytest.mark.parametrize("is_streamed", [False, True])
def test_the_guard_gives_zeros_for_a_row_that_is_all_masked(is_streamed):
    m = Net()
    y = guarded_softmax(m, m.input("x", values=np.float32([[0, 0], [-np.inf, -np.inf]])))
    y = m.MatMul(y, m.weight(values=np.eye(2, dtype=np.float32))) if is_streamed else y
    m.check(y, expected=[np.float32([[0.5, 0.5], [0, 0]])])


def test_a_softmax_is_split_as_its_reader_is_and_can_be_streamed():
    m = Net()
    values = m.Reshape(m.Expand(m.input("v", 2, 1, 5, 4), [2, 3, 5, 4]), [6, 5, 4])
    workload = m.check(m.MatMul(m.Softmax(m.input("x", 6, 3, 5)), values)).workload
    softmax, context = workload.ops
    buffers = [fc.Buffer(name) for name in ("x", "v", softmax.name)]
    inner = [*buffers, fc.Compute(softmax.name, streamed=True), fc.Compute(context.name)]
    kernel = fc.Kernel([fc.Buffer(context.name), fc.Loop("t", 2, inner)])
    assert fc.evaluate(fc.Mapping(workload, fc.Chip.load("edge"), [kernel])).macs == 6 * 3 * 5 * 4


def by_halves(m, x, cos, sin):
    a, b = m.Split(x, axis=-1, num_outputs=2, outputs=2)
    real, imaginary = m.Sub(m.Mul(a, cos), m.Mul(b, sin)), m.Add(m.Mul(sin, a), m.Mul(b, cos))
    return m.Concat(real, imaginary, axis=-1)


def interleaved(m, x, cos, sin):
    a, b = m.cut(x, -1, 0, 8, 2), m.cut(x, -1, 1, 8, 2)
    pairs = m.Concat(m.Unsqueeze(m.Neg(b), [-1]), m.Unsqueeze(a, [-1]), axis=-1)
    return m.Add(m.Mul(x, cos), m.Mul(m.Reshape(pairs, [3, 5, 8]), sin))


def as_complex(m, x, cos, sin):
    a, b = (m.Gather(m.Reshape(x, [3, 5, 4, 2]), at, axis=3) for at in (0, 1))
    real, imaginary = m.Sub(m.Mul(a, cos), m.Mul(b, sin)), m.Add(m.Mul(a, sin), m.Mul(b, cos))
    pairs = m.Concat(m.Unsqueeze(real, [-1]), m.Unsqueeze(imaginary, [-1]), axis=-1)
    return m.Reshape(pairs, [3, 5, 8])


@pytest.mark.parametrize(
    ("written", "angles"),
    [(lambda *x: rotary(*x, 8), 8), (by_halves, 4), (interleaved, 8), (as_complex, 4)],
)
def test_a_rotary_embedding_is_one_op(written, angles):
    m = Net()
    y = written(m, m.input("x", 3, 5, 8), m.input("cos", 5, angles), m.input("sin", 5, angles))
    (op,) = m.check(y).workload.ops
    assert (op.points, op.operations) == (3 * 5 * 8, 4)


@pytest.mark.parametrize("length", [1, 8, 70])
@pytest.mark.parametrize("options", [{}, {"exclusive": 1}, {"exclusive": 1, "reverse": 1}])
def test_a_running_sum_takes_few_passes(length, options):
    m = Net()
    imported = m.check(m.CumSum(m.input("x", 2, length), 1, **options))
    assert len(imported.workload.ops) <= 3


def test_an_assignment_to_a_slice_is_elementwise():
    m = Net()
    points = np.stack(np.meshgrid([1, 2, 3], [0, 1, 2, 3], indexing="ij"), -1)
    y = m.ScatterND(m.input("x", 5, 6, 2), points, m.input("new", 3, 4, 2))
    assert len(m.check(y).workload.ops) == 1
