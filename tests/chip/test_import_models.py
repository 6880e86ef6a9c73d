"""Whole models: their form, names, widths and report."""

import copy
import csv
import json
import pickle
import re

import numpy as np
import onnx.parser
import pytest

import fuseplan as fp
import fuseplan.chip as fc
from chip.importing import BYTEWISE, Net, decoder, einsums
from chip.mappings import op_by_op
from onnx_reading import onnx_models
from support import run_cli, run_python, shared


def sizes(text):
    return {name: int(size) for name, size in (word.split("=") for word in text.split())}


def rows(*path):
    with shared(*path).open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize(("batch", "tokens", "past"), [(2, 3, 5), (2, 1, 5), (1, 4, 0), (1, 1, 1)])
def test_a_decoder_appends_to_its_caches_and_copies_nothing(batch, tokens, past):
    m, outputs = decoder(batch, tokens, past)
    imported = m.check(*outputs)
    workload = imported.workload
    assert not imported.report["copies"]
    assert [op.kind for op in workload.ops].count("softmax") == 2
    new = [workload.tensors[x] for x in workload.caches if workload.tensors[x].kind != "input"]
    assert [x.size for x in new] == [batch * 2 * tokens * 4] * 4
    for op in workload.ops:
        reads = {part.tensor for operand in op.operands for part in operand.parts}
        assert op.kind == "contraction" or reads.isdisjoint(["key0", "value0"])


def test_grouped_heads_share_their_keys_and_values():
    m, outputs = decoder(layers=1)
    lines = [x.replace("layers.0.attn.", "") for x in einsums(m.check(*outputs))]
    scores, softmax, context, projected = lines[-10:-6]
    assert scores == (
        "scores[b, g, j, m, t] += q_proj.rotary[b, 3*g+j, m, e, d]"
        " * (key0[b, g, t, 2*e+d] | k_proj.rotary[b, g, t-5, e, d])"
    )
    assert re.fullmatch(r"softmax\[b, g, j, m, t\] = softmax\(.*scores.*mask.*, t\)", softmax)
    assert context == (
        "context[b, g, j, m, d] += softmax[b, g, j, m, t]"
        " * (value0[b, g, t, d] | v_proj[b, t-5, 4*g+d])"
    )
    assert re.fullmatch(
        r"o_proj\[b, m, n\] \+= context\[b, g, j, m, d\] \* w\d+\[12\*g\+4\*j\+d, n\]", projected
    )


def test_a_cache_that_stacks_keys_and_values_is_not_copied():
    m = Net()
    past, x = m.input("past", 2, 3, 5, 4), m.input("x", 3, 2, 4)
    grown = [m.Concat(m.Gather(past, at), f(x), axis=1) for at, f in enumerate((m.Relu, m.Neg))]
    workload = m.check(m.Concat(*(m.Unsqueeze(y, [0]) for y in grown), axis=0)).workload
    assert [op.points for op in workload.ops] == [24, 24]
    assert "past" in workload.caches


@pytest.mark.skipif(onnx.defs.onnx_opset_version() < 23, reason="this onnx has no Attention")
def test_the_standard_attention_op_has_the_same_form():
    m = Net(23)
    inputs = [m.input(name, 2, heads, 5, 4) for name, heads in zip("qkv", (6, 2, 2), strict=True)]
    scores, softmax, context = m.check(m.Attention(*inputs, is_causal=1)).workload.ops
    assert [str(x) for x in scores.operands] == ["q[b, 3*g+j, m, d]", "k[b, g, t, d]"]
    assert (softmax.axes, len(softmax.operands)) == (("t",), 1)
    assert str(context.operands[1]) == "v[b, g, t, d]"


def test_ops_have_their_modules_names_and_equal_layers_equal_ops():
    m, outputs = decoder(layers=3)
    workload = m.check(*outputs).workload
    layers = {op.name: op.layer for op in workload.ops}
    assert layers["layers.2.attn.q_proj"] == "layers.2.attn.q_proj"
    assert layers["layers.2.attn.softmax"] == "layers.2.attn"

    def form(layer):
        own = [op for op in workload.ops if op.name.startswith(f"layers.{layer}.")]
        return [(re.sub(r"(layers\.|key|value|w)\d+", "", op.einsum), op.ranks) for op in own]

    assert form(1) == form(2) != []


def test_the_options_set_the_widths_of_floats():
    m, outputs = decoder(layers=1)

    def widths(**options):
        tensors = fc.from_onnx(m.done(*outputs), **options).workload.tensors
        names = "w2", "layers.0.attn.q_proj", "key0", "layers.0.attn.v_proj", "ids"
        return [tensors[name].bits for name in names]

    assert widths() == [None, None, None, None, 64]
    assert widths(weight_bits=4) == [4, None, None, None, 64]
    assert widths(activation_bits=8) == [None, 8, 8, 8, 64]
    assert widths(activation_bits=8, cache_bits=2) == [None, 8, 2, 2, 64]


def test_a_parameter_that_is_an_input_has_the_width_of_weights():
    m = Net()
    model = m.done(m.MatMul(m.input("x", 4, 8), m.input("proj.weight", 8, 8)))
    tensors = fc.from_onnx(model, weight_bits=4, activation_bits=8).workload.tensors
    assert (tensors["proj.weight"].bits, tensors["x"].bits) == (4, 8)


@pytest.mark.parametrize("bits", [0, 129, 1.5, "8", True])
def test_a_bad_width_is_refused(bits):
    with pytest.raises(fp.ProblemError, match="cache_bits"):
        fc.from_onnx(onnx_models.mlp(), {"batch": 1}, cache_bits=bits)


def test_the_report_counts_each_node_once():
    m = Net()
    x = m.Transpose(m.Dropout(m.input("x", 100, 3)))
    m.Relu(x)
    model = m.done(*m.TopK(x, [5], outputs=2))
    imported = fc.from_onnx(model)
    report = json.loads(json.dumps(imported.report))
    ops = {
        kind: sorted(
            op for counts in report[kind].values() for op, n in counts.items() for _ in range(n)
        )
        for kind in ("exact", "approximated", "dropped")
    }
    assert ops == {
        "exact": ["Transpose"],
        "approximated": ["TopK"],
        "dropped": ["Constant", "Dropout", "Relu"],
    }
    assert "approximated: 1 node\n" in str(imported)
    assert pickle.loads(pickle.dumps(imported)) == copy.deepcopy(imported) == imported
    assert len(repr(imported)) < 80

    mapping = op_by_op(imported.workload)
    least = 300 * 2 + 15 * 2 + 15 * 8
    assert least <= fc.evaluate(mapping.with_chip(BYTEWISE)).dram_bytes < 1.1 * least
    with pytest.raises(fp.FuseplanError, match="a TopK, is only approximated"):
        fc.run(mapping, m.feeds, model)


def test_errors_name_the_file_and_the_cause(tmp_path):
    path, m = tmp_path / "model.onnx", Net()
    for model, message in [
        (onnx_models.mlp(), "unbound symbolic dimensions: 'batch'"),
        (m.done(m.Det(m.input("x", 2, 2))), r"node 'Det_0' \(Det\): .*not supported"),
        (m.done(m.Gather("x", [0, 2])), r"\(Gather\): .*0 to 2 from an axis of 2"),
        (m.done(m.Shape("x")), "there is nothing to map"),
    ]:
        path.write_bytes(model.SerializeToString())
        with pytest.raises(fp.ProblemError, match=rf"model\.onnx: .*{message}"):
            fc.from_onnx(path)


def test_onnx_is_imported_only_when_it_is_needed():
    run = run_python("-c", "import sys, fuseplan.chip as fc; fc.from_onnx; print(*sys.modules)")
    assert "fuseplan.chip" in run.stdout.split()
    assert "onnx" not in run.stdout.split()


@pytest.mark.parametrize("opset", [onnx_models.OLD, onnx_models.CURRENT])
def test_old_and_new_exports_need_no_weights(opset):
    for build, dims in [
        (onnx_models.decoder, {"batch": 2, "tokens": 5}),
        (onnx_models.residual_conv, {"batch": 2, "side": 12}),
    ]:
        workload = fc.from_onnx(build(opset), dims).workload
        assert workload.macs == fp.from_onnx(build(opset), dims).matmul_macs
        assert workload.dims == dims


def test_a_constant_that_fills_a_matrix_is_one_number():
    m = Net()
    ones = m.ConstantOfShape([4, 5], value=onnx.numpy_helper.from_array(np.float32([2])))
    workload = m.check(m.MatMul(m.input("x", 3, 4), ones)).workload
    assert [x.shape for x in workload.tensors.values() if x.kind == "weight"] == [()]


def test_the_shared_models_have_their_macs_and_nothing_approximate():
    targets = [(x["model"], x["dims"], int(x["macs"])) for x in rows("models", "targets.csv")]
    _, minilm_dims, minilm_macs = targets[0]
    targets += [
        (f"minilm-{x}", minilm_dims, minilm_macs) for x in ("int4", "int8", "runtime-fused")
    ]
    targets += [(f"resnet18-{x}", "", 1_814_073_344) for x in ("qdq", "qlinear")]
    for name, dims, macs in targets:
        imported = fc.from_onnx(shared("models", f"{name}.onnx"), sizes(dims))
        assert imported.workload.macs == macs, name
        assert not imported.approximated, name
        assert not imported.report["copies"], name


def test_the_other_shared_files_have_the_contest_importer_s_macs():
    for path in [*shared("workloads").glob("*.onnx"), shared("models", "training-block.onnx")]:
        assert fc.from_onnx(path).workload.macs == fp.from_onnx(path).matmul_macs, path
    for row in rows("faults", "expected.csv"):
        model = onnx.parser.parse_model(shared("faults", row["model"]).read_text(encoding="utf-8"))
        assert fc.from_onnx(model, sizes(row["dims"])).workload.macs == int(row["macs"]), row


def test_the_number_of_ops_does_not_depend_on_the_batch_or_the_length():
    path = shared("models", "smollm2-135m.onnx")
    small, large = (
        fc.from_onnx(path, {"batch": batch, "seq": 1, "past": past, "total": past + 1}).workload
        for batch, past in [(2, 7), (256, 2048)]
    )
    assert [op.name for op in small.ops] == [op.name for op in large.ops]


@pytest.mark.parametrize(
    "words",
    [
        "map --dim a=5 b=7 MODEL OUT",
        "map MODEL --dim a=5 b=7 OUT",
        "map MODEL OUT --dim a=5 b=7",
        "size --dim a=5 b=7 MODEL --scratchpad 1KiB",
    ],
)
def test_several_dims_may_stand_before_or_after_the_model(words, tmp_path):
    text = "g (float[a,8] x, float[8,b] w) => (float[a,b] y) { y = MatMul(x, w) }"
    paths = {"MODEL": tmp_path / "m.onnx", "OUT": tmp_path / "out.json"}
    onnx.save(onnx.parser.parse_model(f'<opset_import: ["" : 17]> {text}'), paths["MODEL"])
    arguments = [paths.get(word, word) for word in words.split()]
    BYTEWISE.save(chip := tmp_path / "chip.json")
    run = run_cli(*arguments, "--chip", chip, "--iterations", "10", "--json")
    assert run.json.get("points", [run.json])[0]["dram_bytes"] == 2 * (5 * 8 + 8 * 7 + 5 * 7)
    assert paths["OUT"].exists() == ("OUT" in words)
