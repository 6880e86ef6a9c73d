"""Masks in einsums, and the bands that follow from them."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fuseplan.chip as fc
from chip.mappings import op_by_op

M, T = 6, 8


def attention(*einsums, output="O[m,d] += P[m,t] * V[t,d]", shown=()):
    builder = fc.WorkloadBuilder()
    for name, shape in {"S": (M, T), "V": (T, 3), "pad": (T,)}.items():
        builder.input(name, shape)
    for einsum in einsums:
        builder.op(einsum, {"m": M, "t": T} if "[m,t] =" in einsum else None)
    builder.output(builder.op(output), *shown)
    return builder.build()


def band(workload):
    return [str(index) for index in workload.bands.get("O", ())]


@pytest.mark.parametrize(
    "scores",
    [
        "where(t <= m, S[m,t], -inf)",
        "where(t > m, -inf, S[m,t] * 0.5)",
        "where(logical_not(m < t), S[m,t], -inf) / 8",
        "where(2 * t - 2 * m < 1.5, S[m,t], -inf)",
        "where(index(m + 1) > t, S[m,t], -inf) + pad[t]",
        "S[m,t] + where(t <= m, 0, -inf)",
        "S[m,t] - where(t <= m, 0, inf)",
        "S[m,t] + log(t <= m)",
        "minimum(S[m,t], where(t <= m, inf, -inf))",
        "where(pad[t], where(t <= m, S[m,t], -inf), -inf)",
        "where(logical_and(pad[t] > 0, t <= m), S[m,t], -inf)",
        "where(logical_or(pad[t] == 0, t > m), -inf, S[m,t])",
        "where(t <= m, S[m,t], -inf) + (1 - pad[t]) * -1e9",
        "where(t <= m, S[m,t], -1e9)",
        "S[m,t] + (t > m) * -1e4",
    ],
)
def test_a_causal_mask_is_one_index_however_it_is_written(scores):
    assert band(attention(f"P[m,t] = softmax({scores}, t)")) == ["m-t"]


@pytest.mark.parametrize(
    ("einsums", "expected"),
    [
        (["P[m,t] = softmax(where(abs(m - t) < 3, S[m,t], -inf), t)"], ["m-t+2", "-m+t+2"]),
        (["P[m,t] = softmax(where((t <= m) * (t > m - 2), S[m,t], -inf), t)"], ["m-t", "-m+t+1"]),
        (["P[m,t] = where(m == t, S[m,t], 0)"], ["m-t", "-m+t"]),
        (["P[m,t] = relu(S[m,t]) * (t <= m)"], ["m-t"]),
        (["C[m,t] = t <= m", "P[m,t] = S[m,t] * C[m,t]"], ["m-t"]),
        (["C[m,t] = where(t <= m, 0, -inf)", "P[m,t] = softmax(S[m,t] + C[m,t], t)"], ["m-t"]),
        (["R[m,t] = softmax(where(t < 5, S[m,t], -inf), t)", "P[m,t] = R[m,t] * 2"], ["-t+4"]),
    ],
)
def test_windows_products_and_masks_of_their_own(einsums, expected):
    assert band(attention(*einsums)) == expected


@pytest.mark.parametrize(
    "einsum",
    [
        "P[m,t] = softmax(where(t <= m, S[m,t], 0), t)",
        "P[m,t] = softmax(where(t <= m, S[m,t], -50), t)",
        "P[m,t] = softmax(tanh(where(t <= m, S[m,t], -inf)), t)",
        "P[m,t] = softmax(where(t <= m, S[m,t], -inf) * pad[t], t)",
        "P[m,t] = softmax(where(logical_or(t <= m, pad[t]), S[m,t], -inf), t)",
        # The first row holds nothing but the filling, which it shares out.
        "P[m,t] = softmax(where(t < m, S[m,t], -1e9), t)",
        "P[m,t] = softmax(where(logical_and(t <= m, pad[t]), S[m,t], -1e9), t)",
        "P[m,t] = where(t <= m, S[m,t], 0) + 1",
        "P[m,t] = (t <= m) * (S[m,t] / (t <= m))",
        "P[m,t] = where(t <= m + 7, S[m,t], 0)",
    ],
)
def test_what_need_not_be_zero_has_no_band(einsum):
    assert not attention(einsum).bands


def test_a_softmax_sees_the_scores_that_only_the_other_operand_masks():
    masks = "P[m,t] = softmax(where(t <= m, S[m,t], -inf), t)", "W[t,d] = V[t,d] * (t < 3)"
    assert band(attention(*masks, output="O[m,d] += P[m,t] * W[t,d]")) == ["m-t"]


def test_a_band_is_in_its_readers_ranks_and_needs_a_dense_output():
    mask = "P[m,t] = where(t <= m, S[m,t], 0)"
    assert band(attention(mask, output="O[i,d] += P[i,j] * V[j,d]")) == ["i-j"]
    assert not attention(mask, output="O[m+d] += P[m,t] * V[t,d]").bands


def test_a_softmaxs_band_costs_no_operations():
    def operations(scores):
        return attention(f"P[m,t] = softmax({scores}, t)").op("P").operations

    plain = operations("S[m,t] * 0.5")
    assert operations("where(abs(t - m) < 3, S[m,t] * 0.5, -inf)") == plain
    assert operations("S[m,t] * 0.5 + where(t <= m, 0, -inf)") == plain
    assert operations("where(t <= m, S[m,t] * 0.5, 0)") == plain + 2


SIDES = st.sampled_from(["m", "t", "m + 2", "t - 1", "2 * m", "5 - t", "3", "2.5", "abs(m - t)"])
TESTS = st.builds(
    "({} {} {})".format, SIDES, st.sampled_from(["<", "<=", ">", ">=", "==", "!="]), SIDES
)
NUMBERS = st.sampled_from(["0", "1", "-inf", "-1e9", "S[m,t]", "pad[t]"])
FORMS = ["({} + {})", "({} * {})", "({} - {})", "logical_and({}, {})", "logical_or({}, {})"]
VALUES = st.recursive(
    TESTS | NUMBERS,
    lambda x: (
        st.builds("where({}, {}, {})".format, TESTS | x, x, NUMBERS)
        | st.builds(str.format, st.sampled_from(FORMS), x, x)
    ),
    max_leaves=4,
)


@settings(max_examples=150, deadline=None)
@given(TESTS, VALUES, VALUES, st.sampled_from(["{}", "softmax({}, t)"]))
def test_a_band_never_claims_a_zero_that_is_not_one(test, a, b, form):
    workload = attention(f"P[m,t] = {form.format(f'where({test}, {a}, {b})')}", shown=["P"])
    random = np.random.default_rng(0)
    inputs = {"S": random.normal(size=(M, T)), "V": np.ones((T, 3)), "pad": np.arange(T) % 3}
    places = dict(zip("mt", np.indices((M, T)), strict=True))
    for index in workload.bands.get("O", ()):
        values = fc.run(op_by_op(workload), inputs)["P"]
        is_outside = sum(n * places[rank] for rank, n in index.terms) + index.offset < 0
        # A row with an infinite or undefined score is undefined throughout.
        is_defined = ~np.isnan(values).all(1, keepdims=True) if "softmax" in form else True
        assert is_outside.any()
        assert not values[is_outside & is_defined].any()
