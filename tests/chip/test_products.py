"""A sum of products is a contraction, however it is written."""

import warnings

import numpy as np
import pytest

import fuseplan as fp
import fuseplan.chip as fc
from chip.checks import assert_saves, random_inputs
from chip.importing import Net
from chip.mappings import op_by_op


def built(einsum):
    builder = fc.WorkloadBuilder()
    builder.input("X", (8, 6))
    builder.input("Z", (8, 6))
    builder.input("v", (6,))
    builder.weight("W", (6, 5))
    builder.weight("S", (5,))
    builder.op(einsum.replace("XW", "X[m,k] * W[k,n]"))
    return builder.build()


@pytest.mark.parametrize(
    ("text", "scale"),
    [
        ("= sum(XW)", 1),
        ("= sum(mul(X[m,k], W[k,n]))", 1),
        ("+= XW * 0.5", 0.5),
        ("+= 2 * XW", 2),
        ("+= XW / 3", 1 / 3),
        ("+= -XW", -1),
        ("+= -(XW)", -1),
        ("+= (X[m,k] / 4) * (3 * W[k,n])", 0.75),
        ("= sum(XW / sqrt(64))", 0.125),
        ("= sum(XW * 64 ** -0.5)", 0.125),
        ("= sum(XW) * 0.5", 0.5),
        ("= -2 * sum(XW) / 8", -0.25),
    ],
)
def test_it_costs_what_the_plain_product_does(text, scale):
    workload, plain = built(f"Y[m,n] {text}"), built("Y[m,n] += XW")
    assert [(op.kind, op.scale) for op in workload.ops] == [("contraction", scale)]
    assert workload.macs == 8 * 6 * 5
    assert fc.evaluate(op_by_op(workload)) == fc.evaluate(op_by_op(plain))
    inputs = random_inputs(workload)
    found = fc.run(op_by_op(workload), inputs)["Y"]
    np.testing.assert_allclose(found, inputs["X"] @ inputs["W"] * scale)
    assert_saves(workload)


def test_a_sum_of_two_operands_is_one_even_if_they_are_no_matrices():
    assert built("Y[m] = sum(X[m,k] * Z[m,k])") == built("Y[m] += X[m,k] * Z[m,k]")


@pytest.mark.parametrize(
    "einsum",
    [
        "Y[m,n] += XW * S[n]",
        "Y[m,n] += relu(X[m,k]) * W[k,n]",
        "Y[m,n] = sum(X[m,k] * (W[k,n] - 8))",
        "Y[m,n] = sum(XW / S[n])",
        "Y[m,n] += X[m,k] / W[k,n]",
        "Y[m,n] += 2 * (XW + Z[m,k] * W[k,n])",
        "Y[m,n] += XW / 0",
        "Y[m,n] += where(k <= m, XW, 0)",
        "Y[m,n] += cast(XW)",
        "Y[n] += exp(v[k]) * W[k,n]",
    ],
)
def test_a_matrix_product_with_more_in_it_is_refused(einsum):
    with pytest.raises(fc.WorkloadError, match=r"by 'W' as matrices.* an op of its own"):
        built(einsum)


@pytest.mark.parametrize(
    "einsum",
    [
        "Y[m] += X[m,k] * Z[m,k] * v[k]",
        "Y[m] += X[m,k] / 6",
        "Y[m,n] = sum(abs(X[m,k] - W[k,n]))",
        "Y[m,n] = max(XW)",
    ],
)
def test_other_reductions_are_vector_work(einsum):
    assert [op.kind for op in built(einsum).ops] == ["vector"]
    assert_saves(built(einsum))


def test_an_imported_sum_of_products_has_macs_only_if_it_multiplies_matrices():
    m = Net()
    x, z = m.input("x", 8, 6), m.input("z", 8, 6)
    rows = m.ReduceSum(m.Mul(x, z), [1])
    product = m.ReduceSum(m.Mul(m.Unsqueeze(x, [2]), m.weight(6, 5)), [1])
    workload = fc.from_onnx(m.done(rows, product)).workload
    assert [op.kind for op in workload.ops] == ["vector", "contraction"]
    assert_saves(workload)


def stored_mapping(einsum):
    """As a release that took it for a vector op saved it."""
    data = op_by_op(built("Y[m,n] = max(XW * S[n])" if "S" in einsum else "Y[m,n] = max(XW)"))
    data = data.to_json()
    del data["workload"]["saved_for"]
    data["workload"]["ops"][0]["einsum"] = einsum
    return data


def test_a_stored_mapping_keeps_such_an_op_on_the_vector_unit():
    data = stored_mapping("Y[m, n] = sum((X[m, k] * W[k, n]) * 0.5)")
    cost = fc.evaluate(fc.Mapping.load(data))
    assert (cost.macs, cost.matrix_cycles) == (240, 0)
    assert fc.Workload.load(data["workload"]).macs == 240


def test_a_stored_product_of_three_opens_with_a_warning():
    with pytest.warns(fp.FuseplanWarning, match="prices a matrix product as vector work"):
        mapping = fc.Mapping.load(stored_mapping("Y[m, n] = sum((X[m, k] * W[k, n]) * S[n])"))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert_saves(mapping)
