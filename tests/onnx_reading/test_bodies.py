"""Functions, and Ifs that shapes decide."""

import numpy as np
import onnx
import pytest

import fuseplan as fp
from fuseplan._onnx.reader import walk as reader
from fuseplan._onnx.reader.layers import layers
from onnx_reading.onnx_models import Model, parsed

X = np.arange(24, dtype=np.float32).reshape(2, 3, 4) / 10


def run(model, x=X):
    network = reader.read(model, {})
    return network.evaluate(network.outputs, {"x": x})


def test_attributes_come_from_the_caller_or_the_default():
    model = parsed(
        """(float[2,3,4] x) => (a, b, c, d) {
            a = local.leak(x)
            b = local.leak<slope = 0.25>(x)
            c = local.outer(x)
            d = local.outer<passed = 2.0>(x)
        }""",
        (21, "leak <slope: float = 0.5> (p) => (q) { q = LeakyRelu<alpha: float = @slope>(p) }"),
        (21, "outer <passed> (p) => (q) { q = local.leak<slope: float = @passed>(p) }"),
    )
    np.testing.assert_allclose(run(model, -X), [-X * slope for slope in (0.5, 0.25, 0.5, 2)])


def test_a_function_keeps_its_own_opset():
    model = parsed(
        "(float[2,3,4] x) => (y) { y = local.old(x) }",
        (11, "old (p) => (q) { r = ReduceSum<axes = [1]>(p)\n q = Unsqueeze<axes = [0]>(r) }"),
    )
    assert [node.opset for node in reader.read(model, {}).nodes] == [11, 11]
    np.testing.assert_allclose(run(model)[0], X.sum(1, keepdims=True)[None], rtol=1e-6)


def test_a_body_s_names_are_its_own():
    model = parsed(
        """(float[2,3,4] x) => (y, same, t__1) {
            t = Neg(x)
            u, same = local.f(t)
            y = local.f(u)
            t__1 = Abs(t)
        }""",
        (21, 'f (p, low) => (x, p) { t = Add(p, p)\n x = Clip(t, low, "") }'),
    )
    np.testing.assert_allclose(run(model), [-4 * X, -X, X])


def test_nodes_may_come_in_any_order():
    model = parsed(
        """(float[2,3,4] x) => (y, t) {
            t = Add(y, y)
            y = If(yes) <
                then_branch = a () => (u) { u = local.f(t)\n t = Add(late, x) },
                else_branch = b () => (x) { }
            >
            yes = Constant<value = bool {1}>()
            late = Add(x, x)
        }""",
        (21, "f (p) => (q) { q = Add(r, r)\n r = Neg(p) }"),
    )
    np.testing.assert_allclose(run(model), [-6 * X, -12 * X], rtol=1e-6)


def test_a_cycle_is_refused():
    model = parsed("(float[2,3,4] x) => (y) { y = Add(x, t)\n t = Neg(y) }")
    with pytest.raises(fp.ProblemError, match=r"\(Neg\): it reads 'y', .* cycle"):
        reader.read(model, {})


def test_what_no_output_needs_may_be_anything():
    model = parsed(
        "(float[2,3,4] x) => (y) { odd = local.Unknown(x)\n y = local.first(x, odd) }",
        (21, "first (p, unread) => (q) { n = NonZero(p)\n q = Neg(p) }"),
    )
    assert [node.op_type for node in reader.read(model, {}).nodes] == ["Neg"]
    assert [dict(c) for c in fp.from_onnx(model).dropped.values()] == [{"Unknown": 1, "NonZero": 1}]


def nested(depth, calls, innermost="q = Relu(p)"):
    names = ["p", *(f"t{at}" for at in range(1, calls)), "q"]
    body = "\n".join(f"{names[at + 1]} = local.CALLEE({names[at]})" for at in range(calls))
    functions = [
        f"f{at + 1} (p) => (q) {{ {body.replace('CALLEE', f'f{at}')} }}" for at in range(depth)
    ]
    functions.append(f"f0 (p) => (q) {{ {innermost} }}")
    return parsed(
        f"(float[4,4] x) => (y) {{ y = local.f{depth}(x) }}", *((21, f) for f in functions)
    )


def test_calls_are_counted_before_they_are_written_out(monkeypatch):
    assert len(reader.read(nested(4, 3), {}).nodes) == 81
    assert fp.from_onnx(nested(3000, 1)).graph.op_count == 1
    monkeypatch.delattr(reader._Reader, "walk")
    for model in (nested(20, 2), nested(300, 10)):
        with pytest.raises(fp.ProblemError, match="more than 1,000,000 nodes"):
            fp.from_onnx(model)
    with pytest.raises(fp.ProblemError, match=r"the function 'f\d' calls itself"):
        fp.from_onnx(nested(2, 1, "q = local.f2(p)"))


def test_ops_that_onnx_defines_by_others_count_as_those(monkeypatch):
    leaf = "s = Constant<value_ints = [4, 4]>()\n q = CenterCropPad(p, s)"
    assert fp.from_onnx(nested(2, 2, leaf)).graph.op_count
    taken, take = [], reader._Reader._take
    monkeypatch.setattr(reader._Reader, "_take", lambda *a: taken.append(1) or take(*a))
    with pytest.raises(fp.ProblemError, match="more than 1,000,000 nodes"):
        fp.from_onnx(nested(17, 2, leaf))
    assert len(taken) < 100


def test_an_error_in_a_function_names_the_call_too():
    model = nested(2, 1, "q = Det(p)")
    model.graph.node[0].name, model.functions[-1].node[0].name = "block", "volume"
    with pytest.raises(fp.ProblemError, match=r"'volume' \(Det\) in node 'block' \(f2\): this op"):
        fp.from_onnx(model)


def test_a_function_s_nodes_are_in_their_caller_s_layer():
    model = parsed(
        "(float[4,4] x) => (y) { t = local.f(x)\n y = local.f(t) }",
        (21, "f (p) => (q) { q = Relu(p) }"),
    )
    model.functions[0].node[0].name = "/act/Relu"
    for at, node in enumerate(model.graph.node):
        node.name = f"/blocks.{at}/Block"
    assert layers(reader.read(model, {})) == ["blocks.0", "blocks.1"]


def test_a_loaded_model_is_never_serialised(monkeypatch):
    """Protobuf cannot write one of over 2 GiB."""
    model = nested(1, 2, "q = MatMul(p, p)")
    monkeypatch.setattr(onnx.ModelProto, "SerializeToString", None)
    assert fp.from_onnx(model).matmul_macs == 2 * 64


SQUEEZE = """(float[2,n,4] x) => (y) <int64[1] one = {1}> {
    size = Shape<start = 1, end = 2>(x)
    single = Equal(size, one)
    v = If(single) <
        then_branch = a () => (t) <float[4,3] w = {1,1,1,1,1,1,1,1,1,1,1,1}> {
            s = Squeeze(x, one)
            t = If(single) <
                then_branch = c () => (m) { m = MatMul(s, w) },
                else_branch = d () => (m) { m = local.Unknown(s) }
            >
        },
        else_branch = b () => (x) {}
    >
    y = Relu(v)
}"""


@pytest.mark.parametrize(("n", "shape", "macs"), [(1, (2, 3), 24), (5, (2, 5, 4), 0)])
def test_an_if_that_shapes_decide(n, shape, macs):
    assert reader.read(parsed(SQUEEZE), {"n": n}).facts["y"].shape == shape
    imported = fp.from_onnx(parsed(SQUEEZE), {"n": n})
    assert imported.matmul_macs == macs
    assert {"If": 2 if macs else 1} in [dict(counts) for counts in imported.dropped.values()]


def test_a_branch_in_a_function_sees_its_inputs_and_attributes():
    model = parsed(
        "(float[2,3,4] x) => (y) { n = Neg(x)\n y = local.f<slope = 3.0>(n) }",
        (
            21,
            """f <slope> (p) => (q) {
                size = Size(p)
                any = Cast<to = 9>(size)
                q = If(any) <
                    then_branch = a () => (t) { t = LeakyRelu<alpha: float = @slope>(p) },
                    else_branch = b () => (t) { t = Identity(p) }
                >
            }""",
        ),
    )
    np.testing.assert_allclose(run(model)[0], -3 * X)


def test_an_importer_chooses_which_ops_give_way_to_their_definitions():
    m = Model()
    model = m.done(m.Softmax(m.Gelu(m.input("x", *X.shape), approximate="tanh")))
    network = reader.read(model, {}, lambda node: node.op_type != "Gelu")
    *parts, softmax = network.nodes
    assert {part.origin for part in parts} == {network.own_nodes[0]}
    assert "Tanh" in {part.op_type for part in parts}
    assert (softmax.op_type, softmax.origin) == ("Softmax", softmax)
    np.testing.assert_allclose(network.evaluate(network.outputs, {"x": X}), run(model), rtol=1e-5)


def test_constants_are_evaluated_on_demand(tmp_path):
    m = Model()
    weight = np.arange(-60, 60, dtype=np.int8).reshape(4, 30)
    m.weights.append(onnx.numpy_helper.from_array(weight, "packed"))
    unpacked = m.DequantizeLinear("packed", 0.5)
    path = tmp_path / "model.onnx"
    model = m.done(m.MatMul(m.input("x", 2, 4), unpacked))
    onnx.save(model, path, save_as_external_data=True, location="data.bin", size_threshold=100)
    network = reader.read(path, {})
    assert (network.facts[unpacked].constant, network.facts[unpacked].value) == (True, None)
    assert [node.op_type for node in network.nodes if not node.is_constant] == ["MatMul"]
    np.testing.assert_array_equal(network.evaluate([unpacked])[0], weight / 2)
    (tmp_path / "data.bin").unlink()
    with pytest.raises(fp.ProblemError, match=r"DequantizeLinear.*'packed' cannot be read"):
        network.evaluate([unpacked])
