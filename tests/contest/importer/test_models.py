"""Whole models: hand-built ones in two opsets, and real exports."""

import copy
import csv
import math
import pickle
from pathlib import Path

import onnx
import onnx.parser
import pytest

import fuseplan as fp
from contest.graphs.helpers import fits_unfused, matmuls, profile, shapes
from onnx_reading import onnx_models
from support import shared

each_opset = pytest.mark.parametrize("opset", [onnx_models.OLD, onnx_models.CURRENT])


@each_opset
def test_mlp(opset):
    imported = fp.from_onnx(onnx_models.mlp(opset), {"batch": 7})
    graph = imported.graph
    assert matmuls(graph) == [(7, 20, 48), (7, 48, 10)]
    assert imported.layout_ops == 0
    weights = [(1, 10), (1, 48), (20, 48), (48, 10)]
    assert shapes(graph, graph.graph_input_tensor_ids) == sorted([(7, 20), *weights])
    assert shapes(graph, graph.graph_output_tensor_ids) == [(7, 10)]
    assert fits_unfused(graph)


@each_opset
@pytest.mark.parametrize(("batch", "tokens"), [(1, 1), (1, 12), (3, 17), (1, 700)])
def test_decoder_block(opset, batch, tokens):
    dims = {"batch": batch, "tokens": tokens}
    imported = fp.from_onnx(onnx_models.decoder(opset), dims, profile())
    graph, rows = imported.graph, batch * tokens
    projections = [(rows, 48, 144), (rows, 48, 48), (rows, 48, 192), (rows, 192, 48)]
    heads = [(tokens, 12, tokens), (tokens, tokens, 12)] * 4 * batch
    assert sorted(matmuls(graph)) == sorted(projections + heads)
    assert imported.matmul_macs == rows * 48 * (12 * 48 + 2 * tokens)
    inputs = shapes(graph, graph.graph_input_tensor_ids)
    assert (rows, 48) in inputs
    assert (1000, 48) not in inputs
    masks = [x for x in graph.tensors if (x.height, x.width) == (tokens, tokens)]
    readers = [len(graph.tensor_consumers[x.id]) for x in masks]
    assert tokens == 1 or readers.count(4 * batch) == 1, "the heads share one mask"
    assert shapes(graph, graph.graph_output_tensor_ids) == [(rows, 48)]
    assert {op.layer for op in graph.operations} == {"h.0"}
    assert fits_unfused(graph)


@each_opset
@pytest.mark.parametrize(("batch", "side"), [(1, 8), (2, 10), (5, 16), (1, 96)])
def test_residual_conv_block(opset, batch, side):
    """The last two would not fit without unrolling the batch and cutting the image into bands."""
    dims = {"batch": batch, "side": side}
    imported = fp.from_onnx(onnx_models.residual_conv(opset), dims, profile())
    per_image = side**2 * 27 * 16 + (side // 2) ** 2 * 16 * 16 * (9 + 9 + 1) + 16 * 10
    assert imported.matmul_macs == batch * per_image
    assert shapes(imported.graph, imported.graph.graph_output_tensor_ids) == [(batch, 10)]
    assert fits_unfused(imported.graph)


def test_the_report_counts_every_node_once():
    model = onnx_models.decoder()
    imported = fp.from_onnx(model, {"batch": 1, "tokens": 8})
    totals = {
        kind: {op: n for counts in imported.report[kind].values() for op, n in counts.items()}
        for kind in ("exact", "approximated", "dropped")
    }
    assert sum(sum(counts.values()) for counts in totals.values()) == len(model.graph.node)
    assert totals["exact"]["MatMul"] == 6
    assert totals["approximated"] == {"Gather": 1, "Softmax": 1}
    assert totals["dropped"]["Shape"] == 2
    assert imported == pickle.loads(pickle.dumps(imported)) == copy.deepcopy(imported)
    assert len(repr(imported)) < 80


def test_the_resnet_50_that_onnx_ships():
    path = Path(onnx.__file__).parent / "backend/test/data/light/light_resnet50.onnx"
    if not path.exists():
        pytest.skip("this build of onnx has no test models")
    imported = fp.from_onnx(path, hardware="small")
    assert imported.matmul_macs == 4_089_184_256
    assert fits_unfused(imported.graph)


def test_the_small_models_that_were_counted_wrongly():
    rows = list(csv.DictReader(shared("faults", "expected.csv").read_text().splitlines()))
    found = {}
    for row in rows:
        # Old parsers have no quoted names for axes.
        text = shared("faults", row["model"]).read_text().replace('"?"', "unknown")
        dims = {name: int(size) for name, size in (d.split("=") for d in row["dims"].split())}
        found[row["model"]] = fp.from_onnx(onnx.parser.parse_model(text), dims).matmul_macs
    assert found == {row["model"]: int(row["macs"]) for row in rows}


@pytest.mark.parametrize(
    ("model", "constants"),
    [
        ("output_upsampled", {}),
        ("output_rearranges_input", {}),
        ("output_slice_stored_whole", {}),
        ("constant_broadcast_stored", {}),
        ("if_on_a_flag_input", {"use_cache": 1}),
        ("batchnorm_per_element", {}),
        ("recurrent_refused", {}),
    ],
)
def test_what_moves_is_the_outputs_and_what_the_file_stores(model, constants):
    table = shared("faults", "imports", "expected.csv").read_text().splitlines()
    (row,) = (row for row in csv.DictReader(table) if row["file"] == f"{model}.onnx")
    imported = fp.from_onnx(shared("faults", "imports", row["file"]), constants=constants)
    graph = imported.graph
    ends = graph.graph_input_tensor_ids | graph.graph_output_tensor_ids
    assert imported.matmul_macs == int(row["macs"])
    moved = 2 * sum(graph.tensors[tensor].size for tensor in ends)
    assert moved == pytest.approx(int(row["least_bytes"]), rel=0.15)


@pytest.mark.slow
def test_the_whole_networks_keep_their_macs():
    rows = csv.DictReader(shared("models", "targets.csv").read_text().splitlines())
    for row in (row for row in rows if "batch=16" not in row["dims"]):
        dims = {name: int(size) for name, size in (d.split("=") for d in row["dims"].split())}
        imported = fp.from_onnx(shared("models", f"{row['model']}.onnx"), dims)
        assert imported.matmul_macs == int(row["macs"]), row


def test_a_training_step_with_its_norms_statistics():
    path = shared("models", "training-block.onnx")
    graph = onnx.shape_inference.infer_shapes(onnx.load(path, load_external_data=False)).graph
    tensors = (*graph.input, *graph.value_info, *graph.output)
    sizes = {t.name: [dim.dim_value for dim in t.type.tensor_type.shape.dim] for t in tensors}
    products = [node for node in graph.node if node.op_type in ("MatMul", "Gemm")]
    depths = [
        sizes[node.input[0]][-1 - any(a.name == "transA" and a.i for a in node.attribute)]
        for node in products
    ]
    expected = sum(math.prod(sizes[n.output[0]]) * k for n, k in zip(products, depths, strict=True))
    imported = fp.from_onnx(path)
    assert imported.matmul_macs == expected
    assert fits_unfused(imported.graph)


@pytest.fixture(scope="module")
def minilm():
    hub = pytest.importorskip("huggingface_hub")
    try:
        return hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    except OSError as error:
        pytest.skip(f"the model hub is out of reach: {type(error).__name__}")


def test_minilm_from_model_to_report(minilm):
    imported = fp.from_onnx(minilm, dims={"batch_size": 1, "sequence_length": 128})
    graph = imported.graph
    assert imported.matmul_macs == 1_434_451_968
    layers = {f"encoder/layer.{at}" for at in range(6)} | {"embeddings"}
    solution = fp.solve(graph, time_limit=0.5)
    latency = fp.evaluate(graph, solution.schedule).total_latency
    by_layer = {
        layer.name: layer.latency for layer in fp.explain(graph, solution.schedule).layers()
    }
    assert set(by_layer) == layers | {None}
    assert sum(by_layer.values()) == pytest.approx(latency)


@pytest.mark.parametrize(("batch", "tokens"), [(1, 77), (2, 511)])
def test_minilm_at_ragged_lengths(minilm, batch, tokens):
    imported = fp.from_onnx(minilm, {"batch_size": batch, "sequence_length": tokens}, "small")
    assert imported.matmul_macs == 6 * batch * tokens * 384 * (12 * 384 + 2 * tokens)
    assert fits_unfused(imported.graph)
