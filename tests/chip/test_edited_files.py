"""An edit of a saved workload takes effect, or is refused with both values."""

import json

import pytest

import fuseplan as fp
import fuseplan.chip as fc
from chip.checks import assert_saves
from chip.mappings import op_by_op
from support import shared


def saved(write, *, older=False):
    """`older` files have no record of what they were saved for."""
    write(builder := fc.WorkloadBuilder())
    data = builder.build().to_json()
    if older:
        del data["saved_for"]
    return data


def entry(data, name):
    return next(x for x in (*data["tensors"], *data["ops"]) if x["name"] == name)


def gemm(builder):
    builder.input("X", (64, 32))
    builder.weight("W", (32, 48))
    builder.op("H[m,n] += X[m,k] * W[k,n]")
    builder.op("Y[m,n] = gelu(H[m,n])")


def convolution(builder):
    fc.blocks.convolution(builder, builder.input("X", (1, 3, 56, 56)), 8, 3, stride=2, padding=1)


def decode(builder):
    fc.blocks.attention(builder, builder.input("X", (1, 16)), 2, cached=100, name="a")


def lookup(builder):
    builder.input("ids", (7,))
    builder.weight("T", (100, 16))
    builder.op("Y[m,n] = T[ids[m], n]")


def sliced(builder):
    builder.input("X", (64, 32))
    builder.op("H[m,n] = relu(X[m,n])", {"m": 10})
    builder.op("Y[m,n] = exp(H[m,n])", {"n": 40})


@pytest.mark.parametrize("older", [False, True])
@pytest.mark.parametrize(
    ("write", "name", "shape", "message"),
    [
        (gemm, "X", [128, 32], "the rank m is 64, but 'X' is 128 long on axis 0"),
        (gemm, "X", [16, 32], "the rank m is 64, but 'X' is 16 long"),
        (gemm, "W", [32, 49], "the rank n is 48, but 'W' is 49 long"),
        (gemm, "H", [32, 48], "the rank m is 64, but 'H' is 32 long"),
        (gemm, "H", [128, 48], "up to 64, and the shape says 128"),
        (gemm, "Y", [32, 48], "the rank m is 64, but 'Y' is 32 long"),
        (convolution, "X", [1, 3, 112, 56], "56.*112|112.*56"),
        (convolution, "X", [1, 3, 56, 28], "56.*28"),
        (convolution, "X", [8, 3, 56, 56], r"is 1, but 'X' is 8|\[8, 3.*\[1, 3"),
        (decode, "a.past_keys", [2, 500, 8], "101.*500|500.*100"),
        (decode, "a.past_keys", [2, 50, 8], "101.*50|50.*100"),
        (lookup, "T", [100, 32], "the rank n is 16, but 'T' is 32 long"),
    ],
)
def test_a_shape_that_the_ranks_would_overrule_is_refused(write, name, shape, message, older):
    data = saved(write, older=older)
    fc.Workload.load(data)
    entry(data, name)["shape"] = shape
    with pytest.raises(fc.WorkloadError, match=message):
        fc.Workload.load(data)


@pytest.mark.parametrize("older", [False, True])
def test_an_edit_that_agrees_or_that_nothing_overrules_takes_effect(older):
    data = saved(gemm, older=older)
    assert fc.Workload.load(json.loads(json.dumps(data).replace("64", "80"))).macs == 80 * 32 * 48
    entry(data, "X")["shape"] = [7, 32]
    data["ops"] = [{"name": op["name"], "einsum": op["einsum"]} for op in data["ops"]]
    with pytest.raises(fc.WorkloadError, match="output 'Y': the rank i0 is 64, but 'Y' is 7 long"):
        fc.Workload.load(data)
    data["outputs"] = [{"name": "Y"}]
    assert fc.Workload.load(data).macs == 7 * 32 * 48
    entry(data := saved(lookup, older=older), "T")["shape"] = [999, 16]
    assert fc.Workload.load(data).tensors["T"].shape == (999, 16)


def test_an_edit_that_stops_half_way():
    data = saved(gemm)
    entry(data, "X")["shape"][0] = entry(data, "H")["shape"][0] = entry(data, "H")["ranks"]["m"] = 9
    with pytest.raises(fc.WorkloadError, match="op 'Y': the rank m is 64, but 'H' is 9 long"):
        fc.Workload.load(data)
    # An older file of a model that pads H is the same, byte for byte.
    del data["saved_for"]
    with pytest.warns(fp.FuseplanWarning, match="the rank m is 64, but 'H' is 9 long"):
        fc.Workload.load(data)


def test_slices_and_padding_that_are_meant_open():
    assert_saves(workload := fc.Workload.load(data := saved(sliced)))
    assert data["saved_for"] == {"dims": {}, "shapes": {"X": [64, 32], "H": [10, 32]}}
    by_hand = [{"einsum": "Y[m,n] = relu(X[m,n])", "ranks": {"m": 10, "n": 32}}]
    assert fc.Workload.load({"tensors": data["tensors"], "ops": by_hand}).ops[0].points == 320
    mapping = op_by_op(workload).to_json()
    del mapping["workload"]["saved_for"]
    with pytest.warns(fp.FuseplanWarning, match="read as a slice or as padding"):
        assert fc.Mapping.load(mapping).workload == workload


def test_a_mappings_workload_is_checked_too():
    data = op_by_op(fc.Workload.load(saved(gemm))).to_json()
    entry(data["workload"], "X")["shape"] = [128, 32]
    with pytest.raises(fc.MappingError, match="the rank m is 64, but 'X' is 128 long"):
        fc.Mapping.load(data)


def test_the_options_of_an_import_cannot_be_edited():
    with pytest.warns(fp.FuseplanWarning, match="batch as 8, but no tensor has an axis of that"):
        fc.Workload.load(saved(gemm, older=True) | {"dims": {"batch": 8}})
    data = fc.Workload.load(saved(gemm, older=True) | {"dims": {"batch": 64, "k": 32}}).to_json()
    data["dims"]["batch"] = 8
    with pytest.raises(fc.WorkloadError, match=r"dims has \{'batch': 8\}.* for \{'batch': 64\}"):
        fc.Workload.load(data)


@pytest.mark.parametrize(
    ("outputs", "message"),
    [
        ([{"name": "Y", "shape": [128, 48]}], r"\[64, 48\], do not fill the shape \[128, 48\]"),
        ([{"name": "Y", "ranks": {"m": 3, "n": 48}}], r"\[3, 48\], and its tensor \[64, 48\]"),
        ([{"name": "Y"}, {"name": "Y", "value": "H[0,0]"}], "two outputs 'Y'"),
    ],
)
def test_no_key_of_an_output_is_ignored(outputs, message):
    with pytest.raises(fc.WorkloadError, match=message):
        fc.Workload.load(saved(gemm) | {"outputs": outputs})


@pytest.mark.parametrize("value", ["1", [[1], 2], {}, json.loads("[" * 200 + "]" * 200)])
def test_a_constant_is_numbers(value):
    data = saved(gemm, older=True) | {"constants": {"c": [1, 2]}}
    assert fc.Workload.load(data).constants == {"c": [1, 2]}
    with pytest.raises(fc.WorkloadError, match="the constant 'c' must be a number"):
        fc.Workload.load(saved(gemm) | {"constants": {"c": value}})


def test_the_order_of_keys_changes_nothing():
    data = saved(convolution)
    turned = json.loads(json.dumps(data), object_pairs_hook=lambda pairs: dict(reversed(pairs)))
    assert fc.Workload.load(turned).outputs == fc.Workload.load(data).outputs
    assert [*fc.Workload.load(turned).outputs[0].ranks] == ["i0", "i1", "i2", "i3"]


def test_the_shared_fault():
    data = json.loads(shared("faults/commands/gemm_gelu.json").read_text())
    assert fc.Workload.load(data).macs == 2**30
    entry(data, "X")["shape"] = [2048, 512]
    with pytest.raises(fc.WorkloadError, match="the rank m is 1,024, but 'X' is 2,048 long"):
        fc.Workload.load(data)


@pytest.mark.parametrize(
    ("key", "value"), [("dims", {"batch": 8}), ("constants", {"X": 1}), ("dropped_outputs", ["Y"])]
)
def test_an_option_of_the_import_cannot_be_added(key, value):
    with pytest.raises(fc.WorkloadError, match=f"{key} has .* import the model again"):
        fc.Workload.load(saved(gemm) | {key: value})


def test_a_constant_that_nests_deeply_is_refused():
    value = 1
    for _ in range(900):
        value = [value]
    with pytest.raises(fc.WorkloadError, match="the constant 'flag' must be a number"):
        fc.Workload.load(saved(gemm) | {"constants": {"flag": value}})
