"""Tokens are grouped by expert: each expert is read once, and the values stay the same."""

import pickle
from dataclasses import replace

import numpy as np
import pytest

import fuseplan as fp
import fuseplan.chip as fc
from chip.checks import random_inputs, softmax
from chip.importing import Net
from chip.mappings import op_by_op
from fuseplan._core.chip.experts import UNIFORM
from fuseplan._onnx.arrays import ModelArrays
from fuseplan._onnx.lowering import ModelGraph
from fuseplan._onnx.ops.workload import Widths
from fuseplan.chip import blocks
from onnx_reading.runtime_cases import run as run_in_runtime
from support import run_cli, shared

EXPERTS = 4
BYTEWISE = replace(fc.Chip.load("server"), dram_burst_bytes=1)


def even_picks(*shape, experts=EXPERTS):
    """As the grouping takes them to be: where they do not divide, the first experts get more."""
    picks = np.arange(np.prod(shape)) % experts
    return np.random.default_rng(1).permutation(picks).reshape(shape)


def with_given_order(workload, picks):
    """The workload with inputs in place of the ops that sort, and the arrays for those."""
    data, arrays = workload.to_json(), {}
    order, counts = np.argsort(picks.ravel(), kind="stable"), np.bincount(picks.ravel())
    places, left = np.empty(picks.size), order
    places[order] = np.concatenate([counts[0] * e + np.arange(n) for e, n in enumerate(counts)])
    for op in (op for op in data["ops"] if "opaque" in op["einsum"]):
        if len(op["shape"]) == 1:
            arrays[op["name"]] = places
        else:
            first, left = np.split(left, [np.prod(op["shape"])])
            arrays[op["name"]] = first.reshape(op["shape"])
        data["tensors"].append({"name": op["name"], "shape": op["shape"]})
    data["ops"] = [op for op in data["ops"] if op["name"] not in arrays]
    for op in data["ops"]:
        op.pop("approximates", None)
    # As a mapping's, so that its lookups are not grouped again.
    return fc.Mapping.load(without_kernels(data)).workload, arrays


def without_kernels(workload):
    return {"workload": workload, "chip": fc.Chip.load("edge").to_json(), "kernels": []}


def ran_in_groups(workload, picks, inputs):
    assert any(op.approximates == UNIFORM for op in workload.ops)
    assert fc.Workload.load(workload.to_json()) == workload == pickle.loads(pickle.dumps(workload))
    runnable, arrays = with_given_order(workload, picks)
    scales = (x for x in workload.tensors.values() if x.name.endswith(":scales"))
    return fc.run(op_by_op(runnable), inputs | arrays | {x.name: np.ones(x.shape) for x in scales})


def traffic(workload):
    return fc.evaluate(op_by_op(workload).with_chip(BYTEWISE)).traffic


def built(*einsums, tokens=(12,), x=None):
    builder = fc.WorkloadBuilder()
    builder.input("X", x or (*tokens, 16))
    builder.input("ids", tokens, bits=32)
    builder.weight("W", (EXPERTS, 16, 24))
    for einsum in einsums:
        builder.op(einsum)
    return builder.build()


@pytest.mark.parametrize(
    ("einsums", "tokens", "x", "expected"),
    [
        (["Y[t,n] += X[t,k] * W[ids[t],k,n]"], (12,), None, "tk,tkn->tn"),
        (["Y[t,n] += X[t,k] * W[ids[t],k,n]"], (13,), None, "tk,tkn->tn"),
        (["Y[t,n] += X[t,k] * W[ids[t],k,n]"], (6,), None, "tk,tkn->tn"),
        (
            ["P[n,t,k] = W[ids[t],k,n]", "Y[n,t] = sum(P[n,t,k] * X[t,k])"],
            (11,),
            None,
            "tk,tkn->nt",
        ),
        (["Y[b,t,j,n] += X[b,t,k] * W[ids[b,t,j],k,n]"], (2, 3, 3), (2, 3, 16), "btk,btjkn->btjn"),
        (["Y[b,t,j,n] += X[b,t,k] * W[ids[b,t,j],k,n]"], (1, 7, 2), (1, 7, 16), "btk,btjkn->btjn"),
        (["Y[t,n] += X[t,j,k] * W[ids[t,j],k,n]"], (7, 2), None, "tjk,tjkn->tn"),
        (["Y[t,e,n] += X[t,e,k] * W[ids[t],k,n]"], (40,), (40, 2, 16), "tek,tkn->ten"),
        (["Y[t,j,n] += X[2*t+j,k] * W[ids[t,j],k,n]"], (7, 2), (14, 16), "tjk,tjkn->tjn"),
        (["Y[t,n] += X[16*t+k] * W[ids[t],k,n]"], (13,), (208,), "tk,tkn->tn"),
    ],
)
def test_einsums_keep_their_values_and_macs(einsums, tokens, x, expected):
    workload, picks = built(*einsums, tokens=tokens, x=x), even_picks(*tokens)
    inputs = random_inputs(workload) | {"ids": picks}
    rows = inputs["X"].reshape(*tokens, 16) if inputs["X"].size == picks.size * 16 else inputs["X"]
    found = ran_in_groups(workload, picks, inputs)["Y"]
    np.testing.assert_allclose(found, np.einsum(expected, rows, inputs["W"][picks]))
    assert workload.macs == picks.size * 16 * 24 * (2 if "tek" in expected else 1)
    assert traffic(workload)["W"] == 2 * EXPERTS * 16 * 24


@pytest.mark.parametrize("tokens", [1, 3, 4])
def test_few_picks_read_only_their_experts_and_can_run(tokens):
    workload = built("Y[t,n] += X[t,k] * W[ids[t],k,n]", tokens=(tokens,))
    inputs = random_inputs(workload) | {"ids": np.full(tokens, 2)}
    found = fc.run(op_by_op(workload), inputs)["Y"]
    np.testing.assert_allclose(found, inputs["X"] @ inputs["W"][2])
    assert traffic(workload)["W"] == 2 * tokens * 16 * 24


@pytest.mark.parametrize(
    "einsum",
    [
        "Y[t,n] += T[ids[t],k] * W[0,k,n]",
        "Y[t] += X[t,k] * T[ids[t],k]",
        "Y[t,k] = X[t,k] + T[ids[t],k] * T[ids[t],k]",
    ],
)
def test_embeddings_are_no_experts(einsum):
    builder = fc.WorkloadBuilder()
    for name, shape in {"X": (99, 16), "ids": (99,), "T": (5, 16), "W": (1, 16, 24)}.items():
        builder.input(name, shape)
    builder.op(einsum)
    assert [op.name for op in builder.build().ops] == ["Y.T", "Y"]


def test_a_wrong_op_leaves_no_lookup_behind():
    builder = fc.WorkloadBuilder()
    builder.input("ids", (9,))
    builder.weight("W", (4, 16, 24))
    with pytest.raises(fc.WorkloadError, match="there is no tensor 'X'"):
        builder.op("Y[t,n] += X[t,k] * W[ids[t],k,n]")
    assert repr(builder) == "<WorkloadBuilder: 0 ops>"


def test_a_file_is_grouped_but_a_stored_mapping_keeps_its_ops():
    shapes = {"X": [12, 16], "ids": [12], "W": [4, 16, 24]}
    data = {
        "tensors": [{"name": name, "shape": shape} for name, shape in shapes.items()],
        "ops": [{"einsum": "Y[t,n] += X[t,k] * W[ids[t],k,n]"}],
    }
    assert fc.Workload.load(data).op("Y.grouped").ranks == {"e": 4, "c": 3, "n": 24, "k": 16}
    stored = fc.Mapping.load(without_kernels(data)).workload
    assert [op.name for op in pickle.loads(pickle.dumps(stored)).ops] == ["Y.W", "Y"]


def routed(x, own, top_k):
    def layer(part, rows):
        y = np.einsum("...jk,...jkn->...jn", rows, own[f"y.{part}.weight"][picks])
        return y + (own[f"y.{part}.bias"][picks] if f"y.{part}.bias" in own else 0)

    scores = x @ own["y.router.weight"] + own.get("y.router.bias", 0)
    picks = np.argsort(-scores)[..., :top_k]
    rows = np.repeat(x[..., None, :], top_k, -2)
    gate = layer("gate", rows)
    down = layer("down", gate / (1 + np.exp(-gate)) * layer("up", rows))
    return picks, (down * softmax(np.take_along_axis(scores, picks, -1))[..., None]).sum(-2)


@pytest.mark.parametrize("shape", [(64,), (2, 64), (8, 64), (3, 3, 64)])
@pytest.mark.parametrize("options", [{}, {"bias": True}, {"weight_bits": 4}])
def test_the_block(shape, options):
    builder = fc.WorkloadBuilder()
    blocks.mixture_of_experts(
        builder, builder.input("x", shape), 32, EXPERTS, 2, name="y", **options
    )
    workload, tokens = builder.build(), int(np.prod(shape[:-1]))
    inputs = {name: x for name, x in random_inputs(workload).items() if ":" not in name}
    # The first features choose the experts, in turn.
    inputs["y.router.weight"] = np.eye(64, EXPERTS)
    inputs["x"][..., :EXPERTS] += 40 * np.eye(2).repeat(2, 1)[np.arange(tokens) % 2].reshape(
        *shape[:-1], -1
    )
    picks, expected = routed(inputs["x"], inputs, 2)
    is_grouped = picks.size > EXPERTS
    found = (
        ran_in_groups(workload, picks, inputs) if is_grouped else fc.run(op_by_op(workload), inputs)
    )
    np.testing.assert_allclose(found["y"], expected)
    assert workload.macs == tokens * 64 * (EXPERTS + 2 * 3 * 32)
    assert {op.layer for op in workload.ops} == {"y"}
    # The tokens are gathered once for each part, and put back once.
    lookups = sum(op.kind == "lookup" for op in workload.ops)
    assert not is_grouped or lookups == 2 + (picks.size % EXPERTS > 0)


def by_einsum(m, x, ids, w):
    return m.Einsum(x, m.Gather(w, ids), equation="btk,btjkn->btjn")


def as_columns(m, x, ids, w):
    """As PyTorch's batched form: the tokens are repeated, and the picks are one axis."""
    rows = m.Gather(m.Reshape(x, [10, 64]), np.arange(10).repeat(2))
    picked = m.Gather(m.Transpose(w, perm=[0, 2, 1]), m.Reshape(ids, [-1]))
    return m.MatMul(picked, m.Unsqueeze(rows, [2]))


def from_flat_rows(m, x, ids, w):
    picked = m.Reshape(m.Gather(m.Reshape(w, [EXPERTS, -1]), ids), [2, 5, 2, 64, 24])
    return m.MatMul(m.Unsqueeze(x, [2, 3]), picked)


def from_codes(m, x, ids, _):
    codes = m.weight(values=m.random.integers(-9, 9, (EXPERTS, 64, 24), np.int8))
    w = m.DequantizeLinear(codes, m.weight(24), axis=2)
    return m.MatMul(m.Unsqueeze(x, [2, 3]), m.Gather(w, ids))


def twice(m, x, ids, w):
    hidden = m.Relu(m.Reshape(by_einsum(m, x, ids, w), [20, 1, 24]))
    return m.MatMul(hidden, m.Gather(m.weight(EXPERTS, 24, 32), m.Reshape(ids, [20])))


@pytest.mark.parametrize(
    ("spelling", "bits"),
    [(x, None) for x in (by_einsum, as_columns, from_flat_rows, from_codes, twice)]
    + [(by_einsum, 4), (as_columns, 8), (twice, 4)],
)
def test_however_a_model_gathers_its_experts(spelling, bits):
    m, picks = Net(), even_picks(2, 5, 2)
    x, ids = m.input("x", 2, 5, 64), m.input("ids", values=picks)
    model = m.done(spelling(m, x, ids, m.weight(EXPERTS, 64, 24)))
    workload = fc.from_onnx(model, weight_bits=bits).workload
    found = ran_in_groups(workload, picks, m.feeds | weights_of(model))
    np.testing.assert_allclose(*found.values(), *run_in_runtime(model, m.feeds), atol=1e-3)
    assert workload.macs == fp.from_onnx(model).matmul_macs
    tables = {workload.tensors[op.table].kind for op in workload.ops if op.table}
    assert "weight" not in tables


def weights_of(model):
    return ModelArrays(model, ModelGraph(model, {}).imported(Widths()).workload, {}).weights


@pytest.mark.parametrize("fusion", [None, 0, 2])
def test_the_gates_that_onnx_runtimes_cpu_kernel_lacks(fusion):
    m = Net()
    x, scores = m.floats(2, 8), m.floats(2, EXPERTS)
    gate, up, down = m.floats(EXPERTS, 6, 8), m.floats(EXPERTS, 6, 8), m.floats(EXPERTS, 8, 6)
    arrays = [np.concatenate([gate, up], 1), down] if fusion else [gate, down, up]
    inputs = [m.input("x", values=x), m.input("scores", values=scores)]
    inputs += [name for array in arrays for name in (m.weight(values=array), "")]
    kind = {"activation_type": "silu" if fusion is None else "swiglu", "swiglu_fusion": fusion or 0}
    y = m.MoE(*inputs, domain="com.microsoft", **kind)
    best = scores.argmax(1)
    g, u = (np.einsum("tk,thk->th", x, w[best]) for w in (gate, up))
    expected = np.einsum("th,tnh->tn", g / (1 + np.exp(-g)) * u, down[best])
    m.check(y, expected=[expected * softmax(scores).max(1, keepdims=True)])


def runtime_experts(op_type, tokens, doubled=False, bias=False, block=0, zeros=False, **attributes):
    m, width, hidden, bits = Net(), 32, 64, attributes.get("expert_weight_bits", 4)
    scores = (
        m.floats(tokens, EXPERTS)
        + 9 * np.eye(2, dtype=np.float32).repeat(2, 1)[np.arange(tokens) % 2]
    )
    inputs, points = [m.input("x", 1, tokens, width), m.input("scores", values=scores)], []

    def codes(*shape):
        size = (*shape[:-1], -(-shape[-1] * bits // 8))
        return m.weight(values=m.random.integers(0, 256, size, np.uint8))

    for rows, depth in (hidden * (1 + doubled), width), (width, hidden):
        blocks = (EXPERTS, rows, depth // block) if block else (EXPERTS, rows)
        if op_type == "MoE":
            inputs.append(m.weight(EXPERTS, rows, depth))
        else:
            scales = np.abs(m.floats(*blocks)) / 2**bits
            inputs += [codes(EXPERTS, rows, depth), m.weight(values=scales)]
            points += [codes(*blocks)] * zeros
        inputs.append(m.weight(EXPERTS, rows) if bias else "")
    attributes |= {"block_size": block} if block else {}
    inputs += ["", "", "", *points] * zeros
    y = getattr(m, op_type)(*inputs, domain="com.microsoft", k=2, **attributes)
    model = m.done(y)
    model.opset_import.add(domain="com.microsoft", version=1)
    return model, m.feeds, np.argsort(-scores)[:, :2]


SWIGLU = {"doubled": True, "activation_type": "swiglu", "swiglu_fusion": 1}
LIMITED = {"activation_alpha": 1.702, "activation_beta": 1.0, "swiglu_limit": 0.7}


@pytest.mark.parametrize("tokens", [2, 9])
@pytest.mark.parametrize(
    ("op_type", "options"),
    [
        ("MoE", {"activation_type": "relu"}),
        ("MoE", {"activation_type": "gelu", "bias": True, "normalize_routing_weights": 1}),
        ("MoE", {"activation_type": "silu"}),
        ("MoE", {"activation_type": "identity"}),
        ("MoE", SWIGLU | LIMITED | {"bias": True}),
        ("QMoE", SWIGLU | {"expert_weight_bits": 4}),
        ("QMoE", SWIGLU | LIMITED | {"expert_weight_bits": 8, "bias": True}),
        ("QMoE", SWIGLU | {"expert_weight_bits": 4, "block": 16}),
        ("QMoE", SWIGLU | {"expert_weight_bits": 4, "block": 16, "zeros": True}),
    ],
)
def test_onnx_runtimes_ops(op_type, options, tokens):
    model, feeds, picks = runtime_experts(op_type, tokens, **options)
    imported = fc.from_onnx(model)
    workload, (expected,) = imported.workload, run_in_runtime(model, feeds)
    assert workload.macs == 2 * tokens * 32 * 64 * (2 + options.get("doubled", 0))
    if picks.size > EXPERTS:
        assert "routing is taken to be uniform" in str(imported)
        found = ran_in_groups(workload, picks, feeds | weights_of(model))
        # Each part gathers its tokens once, and the last bias is added after they are put back.
        assert sum(op.kind == "lookup" for op in workload.ops) == 3 + options.get("bias", 0)
    else:
        found = fc.run(op_by_op(workload), feeds, model)
    np.testing.assert_allclose(*found.values(), expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"use_sparse_mixer": 1}, "its attribute use_sparse_mixer cannot be expressed"),
        ({"activation_type": "tanh"}, "its activation, 'tanh', is unknown"),
        ({"activation_type": "swiglu"}, "swiglu needs fc3"),
        ({"doubled": True}, "has 16,384 elements, and the attributes imply 8,192"),
    ],
)
def test_what_cannot_be_read_is_refused(options, message):
    model, _, _ = runtime_experts("MoE", 2, **options)
    with pytest.raises(fp.ProblemError, match=message):
        fc.from_onnx(model)


def test_the_shared_gather_reads_each_expert_once_and_says_why(tmp_path):
    model, out = shared("faults", "chip", "moe_gather.onnx"), tmp_path / "out.json"
    mapped = run_cli(
        "map", model, out, "--chip", shared("chips", "npu.json"), "--iterations", 50_000
    )
    assert "routing taken to be uniform" in mapped.stdout
    cost = fc.evaluate(fc.Mapping.load(out))
    assert (cost.macs, cost.traffic["experts.weight"]) == (2**32, 2**26)
    assert cost.dram_bytes == pytest.approx(76.5e6, rel=0.02)


def test_the_shared_runtime_op_reads_two_of_its_experts():
    workload = fc.from_onnx(shared("faults", "imports", "experts_refused.onnx")).workload
    assert workload.macs == 1536
    assert 3152 <= fc.solve(workload, BYTEWISE, "traffic", iterations=5000).value <= 1.15 * 3152
