"""Every public value pickles, copies and has a short repr, and wrong ones say what is wrong."""

import dataclasses

import numpy as np
import pytest

import fuseplan as fp
import fuseplan.chip as fc
from chip.checks import copies, example
from fuseplan.chip import Buffer, Compute, Kernel, Loop

LONG = "x" * 1000
MAPPING, EDGE = example("decode_step"), fc.Chip.load("edge")
GEMM, COST = example("blocked_gemm", m=2, k=3, n=4), fc.evaluate(MAPPING)


def builder():
    made = fc.WorkloadBuilder()
    made.input("X", (4, 3))
    made.input("E", (0, 3))
    made.weight("W", (3, 5))
    return made


def long_names():
    made = fc.WorkloadBuilder()
    made.input(LONG, (2**10,) * 4 + (1,) * 12)
    made.op(f"y{LONG}[m] = {LONG}[m{',0' * 15}]")
    return made.build()


WORDY = long_names()
VALUES = [
    MAPPING,
    MAPPING.with_chip(dataclasses.replace(EDGE, name=LONG)),
    dataclasses.replace(EDGE, name=LONG),
    EDGE.energy_pj,
    WORDY,
    WORDY.tensors,
    WORDY.tensors[LONG],
    WORDY.ops[0],
    WORDY.outputs[0],
    WORDY.ops[0].output,
    WORDY.ops[0].output.indices[0],
    WORDY.ops[0].value,
    MAPPING.workload.ops[-2].value,
    MAPPING.kernels[0],
    Loop(LONG, 2**48, [Buffer(LONG)] * 1000),
    Buffer(LONG, 2, 1),
    Compute(LONG, "vector", 0),
    COST,
    COST.kernels[0],
    fc.Status.BAD_LOOP,
]


@pytest.mark.parametrize("value", VALUES, ids=lambda value: type(value).__name__)
def test_a_value_pickles_copies_and_has_a_short_repr(value):
    assert copies(value) == [value] * 4
    assert len(repr(value)) < 250


def test_a_workload_and_a_mapping_can_be_read():
    op = GEMM.workload.op("C")
    assert (op.kind, op.inputs, dict(op.ranks)) == (
        "contraction",
        ("A", "B"),
        {"m": 2, "n": 4, "k": 3},
    )
    assert op.operands[0] == fc.Operand((fc.Access("A", (fc.Index.of("m"), fc.Index.of("k"))),))
    assert GEMM.workload.tensors["B"] == fc.Tensor("B", (3, 4), "weight")
    assert GEMM.extents == tuple(op.ranks[loop.rank] for loop in GEMM.loops)
    assert GEMM.with_tiles(loop.tile for loop in GEMM.loops) == GEMM
    assert GEMM.with_chip("server").chip.name == "server"


def test_a_loops_extent_is_that_of_the_op_that_it_cuts():
    (made := builder()).op("H[m,k] = relu(X[m,k])")
    made.op("Y[m,k] = H[2*m,k]", {"m": 2})
    loop = Loop("m", 1, [*map(Buffer, "XHY"), Compute("H"), Compute("Y")])
    assert fc.Mapping(made.build(), EDGE, Kernel(loop)).extents == (2,)


def test_so_does_a_batch():
    batch = fc.evaluate_tilings(GEMM, [[1, 2, 3], [0, 1, 1]] * 500)
    assert repr(batch) == "<TilingCosts: 1,000 rows, 500 legal>"
    for other in copies(batch):
        np.testing.assert_equal(dataclasses.astuple(other), dataclasses.astuple(batch))


def test_a_copy_of_a_builder_goes_its_own_way():
    (first := builder()).op("Y[m,k] = X[m,k]")
    for other in copies(first):
        other.op("Z[m,k] = Y[m,k]")
        assert (repr(first), repr(other)) == (
            "<WorkloadBuilder: 1 ops>",
            "<WorkloadBuilder: 2 ops>",
        )


@pytest.mark.parametrize(
    "error", [fc.WorkloadError("a"), fc.ChipError("b"), fc.MappingError("bad_loop", "c", 3)]
)
def test_errors_pickle(error):
    for other in copies(error):
        assert (type(other), str(other), vars(other)) == (type(error), str(error), vars(error))


@pytest.mark.parametrize(
    ("einsum", "message"),
    [
        ("mk,kn->mn", "column 6: invalid syntax; an einsum looks like"),
        ("Y[m,n] += X[m,k] * W[n,k]", "op 'Y': the rank k is 3 long in 'X', but 5 in 'W'"),
        ("Y[m,n] = X[m,k] * W[k,n]", r"the output lacks the rank k; write \+="),
        ("Y[m] = X[m]", r"'X' has the shape \[4, 3\], so it takes 2 indices, not 1"),
        ("Y[m,k] = Z[m,k]", "there is no tensor 'Z' yet"),
        ("Y[m,k] = gellu(X[m,k])", "column 10: .* unknown function; did you mean gelu?"),
        ("Y[m,k] = max(X[m,k], 0)", "maximum.a, b. compares two values"),
        ("Y[m,k] = X[m*m,k]", "column 12: 'm . m' is not an index"),
        ("Y[p,k] = X[p+1,k]", "no axis gives the extent of p; pass ranks="),
        ("Y[2*m,k] += X[m,k]", "the output's index 2.m leaves gaps"),
        ("Y[m,k] = X[m,k] + (E[m,k] | X[0,k])", "only an empty part has the rank m"),
        ("Y[m,k] = X[m,k]  # twice\n + X[m,k]", "line 2, column 1: unexpected indent"),
        ("X[m,k] = W[m,k]", "there is a tensor 'X' already"),
    ],
)
def test_a_wrong_einsum_says_why_and_changes_nothing(einsum, message):
    made = builder()
    with pytest.raises(fc.WorkloadError, match=message):
        made.op(einsum)
    assert made.op("Y[m,k] = X[m,k]\n  + (1 +  # and\n 2)") == "Y"
    assert str(made.build()) == "Y[m, k] = X[m, k] + (1 + 2)"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"scratchpad_bytes": "2 potatoes"}, "scratchpad_bytes is .* like 2MiB"),
        ({"dram_bytes_per_second": "100Gb/s"}, "bytes or bits"),
        ({"array": [128]}, r"it must be \[rows, columns\]"),
        ({"dram_efficiency": 90}, "dram_efficiency is 90; the limit is 1"),
        ({"vector_lane": 4}, "unknown key 'vector_lane'; did you mean 'vector_lanes'"),
        ({"energy_pj": {"mac": 1}}, "energy_pj has no 'vector_op'"),
        ({"dram_burst_bytes": 0}, "dram_burst_bytes is 0; it must be at least 1"),
        ({"matrix_speedup": 2}, "matrix_speedup is 2; it must be an object"),
        ({"matrix_speedup": {"int8": 2}}, "a width in matrix_speedup is"),
        ({"matrix_speedup": {"8": 2, 8: 4}}, "matrix_speedup has the width 8 twice"),
        ({"matrix_speedup": {"8": 0}}, "matrix_speedup.8 is 0"),
        ({"matrix_speedup": dict.fromkeys(range(1, 10), 2)}, "has 9 widths; the limit is 8"),
        ({"version": 2}, "the chip has version 2; this fuseplan reads 1"),
    ],
)
def test_a_wrong_chip_names_its_key(change, message):
    with pytest.raises(fc.ChipError, match=message):
        fc.Chip.load(EDGE.to_json() | change)


def test_a_chips_sizes_may_be_text():
    assert (EDGE.scratchpad_bytes, EDGE.dram_bytes_per_second, EDGE.clock_hz) == (2**21, 1e11, 1e9)
    assert dataclasses.replace(EDGE, scratchpad_bytes="1.5 kB").scratchpad_bytes == 1500
    chip = dataclasses.replace(EDGE, dram_capacity_bytes="16GiB", matrix_speedup={"8": 2})
    assert (chip.dram_capacity_bytes, chip.matrix_speedup) == (2**34, {8: 2})
    assert chip.to_json()["matrix_speedup"] == {"8": 2}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Loop("m", 0, []), "the tile of m is 0; it must be at least 1"),
        (lambda: Loop("m", 1, ["C"]), "a body holds the string 'C'"),
        (lambda: Buffer("A", 3), "copies is 3; the limit is 2"),
        (lambda: Kernel([], hold="A"), "hold is the string 'A'; it must be a list"),
        (
            lambda: fc.Mapping(GEMM.workload, EDGE, Kernel(Buffer("Z"))),
            "kernel 0: .* no tensor 'Z'",
        ),
        (lambda: GEMM.with_tiles([1]), "there are 1 tiles for 3 loops"),
        (lambda: fc.evaluate_tilings(GEMM, [1, 2, 3]), r"it must be \(n, 3\)"),
        (lambda: fc.evaluate_tilings(GEMM, [[1, 2, 0.5]]), r"tiles\[0\]\[2\] is 0.5"),
        (lambda: fc.run(GEMM, {"A": np.ones((2, 3))}), "no array for the weight 'B'"),
        (lambda: fc.run(GEMM, {"A": np.ones((3, 2))}), r"the shape \[3, 2\], not \[2, 3\]"),
    ],
)
def test_a_wrong_mapping_or_argument_says_why(call, message):
    with pytest.raises(fp.FuseplanError, match=message):
        call()
