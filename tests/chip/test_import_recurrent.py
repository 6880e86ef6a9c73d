"""RNN, GRU and LSTM, against ONNX Runtime."""

import numpy as np
import onnx
import pytest

import fuseplan as fp
import fuseplan.chip as fc
from chip.importing import Net
from chip.mappings import op_by_op
from onnx_reading.runtime_cases import run as run_in_runtime
from support import shared

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
STEPS, BATCH, FEATURES, HIDDEN = 5, 3, 6, 4


def layer(m, kind, *, x=None, steps=STEPS, bare=False, lengths="", peepholes=False, **attributes):
    ways, rows = 1 + (attributes.get("direction") == "bidirectional"), GATES[kind] * HIDDEN
    x = x or m.input("x", steps, BATCH, FEATURES)
    inputs = [x, m.weight(ways, rows, FEATURES), m.weight(ways, rows, HIDDEN)]
    if not bare:
        states = [m.input(name, ways, BATCH, HIDDEN) for name in "hc"[: 1 + (kind == "LSTM")]]
        inputs += [m.weight(ways, 2 * rows), lengths, *states]
        inputs += [m.weight(ways, 3 * HIDDEN)] if peepholes else []
    count = 2 + (kind == "LSTM")
    return getattr(m, kind)(*inputs, outputs=count, hidden_size=HIDDEN, **attributes)


def checked(m, *outputs, expected=None, tolerance=1e-4):
    model = m.done(*outputs)
    workload = fc.from_onnx(model).workload
    found = fc.run(op_by_op(workload), m.feeds, model)
    for ours, theirs in zip(
        found.values(), expected or run_in_runtime(model, m.feeds), strict=True
    ):
        assert ours.shape == theirs.shape
        np.testing.assert_allclose(ours, theirs, atol=tolerance)
    return workload


def macs(kind, steps=STEPS, ways=1):
    return ways * steps * BATCH * GATES[kind] * HIDDEN * (FEATURES + HIDDEN)


@pytest.mark.parametrize("kind", GATES)
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("bare", [False, True])
def test_values_and_macs(kind, direction, bare):
    m = Net()
    workload = checked(m, *layer(m, kind, direction=direction, bare=bare))
    assert workload.macs == macs(kind, ways=1 + (direction == "bidirectional"))


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("LSTM", {"peepholes": True, "direction": "bidirectional"}),
        ("LSTM", {"peepholes": True, "clip": 0.4}),
        ("LSTM", {"input_forget": 1}),
        ("LSTM", {"steps": 1}),
        ("LSTM", {"activations": ["HardSigmoid", "Softsign", "Relu"]}),
        ("GRU", {"linear_before_reset": 1, "direction": "bidirectional"}),
        ("GRU", {"linear_before_reset": 1, "bare": True}),
        ("GRU", {"clip": 0.4}),
        ("GRU", {"activations": ["Sigmoid", "Softplus"]}),
        ("RNN", {"clip": 0.4}),
        ("RNN", {"activations": ["Relu", "Relu"]}),
        (
            "LSTM",
            {
                "direction": "bidirectional",
                "activations": "Affine Elu LeakyRelu Sigmoid ScaledTanh ThresholdedRelu".split(),  # noqa: SIM905
                "activation_alpha": [0.1, 0.7, 0.3, 1.5, 0.2],
                "activation_beta": [0.4, 0.6],
            },
        ),
    ],
)
def test_options(kind, options):
    m = Net()
    checked(m, *layer(m, kind, **options))


@pytest.mark.parametrize("kind", GATES)
@pytest.mark.parametrize("lengths", [[5, 2, 0], [3, 1, 3], [4, 4, 4], [5, 5, 5]])
@pytest.mark.parametrize("is_input", [False, True])
def test_sequences_of_several_lengths(kind, lengths, is_input):
    m, values = Net(), np.array(lengths, np.int32)
    name = m.input("lengths", values=values) if is_input else m.weight(values=values)
    workload = checked(m, *layer(m, kind, lengths=name, direction="bidirectional"))
    assert workload.macs == macs(kind, STEPS if is_input else max(lengths), ways=2)


@pytest.mark.parametrize("kind", GATES)
def test_the_batch_may_come_first(kind):
    plain, m = Net(), Net()
    model = plain.done(*layer(plain, kind, direction="bidirectional"))
    y, *states = run_in_runtime(model, plain.feeds)
    outputs = layer(m, kind, direction="bidirectional", layout=1)
    m.inputs.clear()
    for name, array in plain.feeds.items():
        m.input(name, values=array.swapaxes(0, 1))
    checked(m, *outputs, expected=[y.transpose(2, 0, 1, 3), *(x.swapaxes(0, 1) for x in states)])


@pytest.mark.slow
def test_a_long_sequence_feeds_another_layer_through_a_real_mapping():
    m = Net()
    y = layer(m, "GRU", steps=70, bare=True, direction="bidirectional")[0]
    joined = m.Reshape(m.Transpose(y, perm=[0, 2, 1, 3]), [70, BATCH, 2 * HIDDEN])
    x = m.MatMul(joined, m.weight(2 * HIDDEN, FEATURES))
    model = m.done(layer(m, "RNN", x=x, bare=True)[1])
    mapping = fc.solve(fc.from_onnx(model).workload, fc.Chip.load("edge"), iterations=1).mapping
    (found,) = fc.run(mapping, m.feeds, model).values()
    np.testing.assert_allclose(found, run_in_runtime(model, m.feeds)[0], atol=1e-4)


@pytest.mark.parametrize("by_column", [False, True])
@pytest.mark.parametrize("ways", [1, 2])
def test_a_dynamically_quantised_lstm(by_column, ways):
    m, scales = Net(), (ways, 4 * HIDDEN) if by_column else (ways,)
    codes = [m.random.integers(-60, 60, (ways, n, 4 * HIDDEN), np.int8) for n in (FEATURES, HIDDEN)]
    ranges = [m.random.uniform(0.005, 0.01, scales).astype(np.float32), np.zeros(scales, np.int8)]
    outputs = m.DynamicQuantizeLSTM(
        m.input("x", STEPS, BATCH, FEATURES),
        *(m.weight(values=x) for x in codes),
        m.weight(ways, 8 * HIDDEN),
        *[""] * 4,
        *(m.weight(values=x) for x in ranges * 2),
        outputs=3,
        hidden_size=HIDDEN,
        direction="bidirectional" if ways == 2 else "forward",
        domain="com.microsoft",
    )
    done = m.done

    def with_domain(*names):
        model = done(*names)
        model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
        return model

    m.done = with_domain
    workload = checked(m, *outputs)
    assert workload.macs == macs("LSTM", ways=ways)
    assert [workload.tensors[name].bits for name in ("w0", "w1")] == [8, 8]
    assert max(op.points for op in workload.ops if op.kind == "vector" and "deq" in op.name) == (
        FEATURES * 4 * HIDDEN
    )


def test_too_many_steps_are_refused_before_any_is_written_out():
    m = Net()
    x = m.input("x", values=np.zeros((3000, BATCH, FEATURES), np.float32))
    lasts = [layer(m, "GRU", x=x, bare=True, direction="bidirectional")[1] for _ in range(2)]
    with pytest.raises(fp.ProblemError, match=r"'GRU_0'.*12,000 steps in all, and the limit is"):
        fc.from_onnx(m.done(*lasts))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"activations": ["Sigmoid"]}, "it has 1 activations, and needs 2"),
        ({"activations": ["Sigmoid", "Cube"]}, "its activation is 'cube'"),
        ({"direction": "sideways"}, "GRU"),
        ({"layout": 1}, r"its input 'h' has the shape \[1, 3, 4\], not \[5, 1, 4\]"),
    ],
)
def test_malformed_layers_are_refused(options, message):
    m = Net()
    with pytest.raises(fp.ProblemError, match=message):
        fc.from_onnx(m.done(*layer(m, "GRU", **options)))


def test_the_shared_lstm_moves_little_more_than_it_must():
    workload = fc.from_onnx(shared("faults", "imports", "recurrent_refused.onnx")).workload
    cost = fc.solve(workload, fc.Chip.load("edge"), objective="traffic").cost
    assert cost.macs == 7392
    assert 2420 <= cost.dram_bytes <= 2420 * 1.15
