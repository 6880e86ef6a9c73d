"""At each stated limit everything works, and one step past it is refused."""

import contextlib
import dataclasses
import math

import numpy as np
import pytest
from hypothesis import settings

import fuseplan as fp
import fuseplan.chip as fc
from chip.checks import (
    assert_batch_matches,
    assert_computes_its_workload,
    assert_matches_reference,
    assert_saves,
    copies,
    example,
)
from contest.simulators import seeded_dice
from fuseplan.chip import Buffer, Compute, Kernel, Loop
from fuseplan.chip.testing._mappings import random_mapping
from fuseplan.chip.testing._trees import flat_tree
from fuseplan.chip.testing._workloads import random_workload

pytestmark = pytest.mark.invariants

ROOMY = dataclasses.replace(
    fc.Chip.load("edge"), scratchpad_bytes=2**48, dram_capacity_bytes=None, dram_burst_bytes=1
)


def one_op(einsum, ranks=None, bits=None, **shapes):
    builder = fc.WorkloadBuilder()
    for name, shape in shapes.items():
        builder.input(name, shape, bits=bits)
    builder.op(einsum, ranks, bits=bits)
    return builder.build()


def nested(loops, body):
    for rank, tile in reversed(loops):
        body = Loop(rank, tile, body)
    return body


def ranks(count):
    names = [f"r{at}" for at in range(count)]
    return one_op(f"Y[()] += X[{'-3*'.join(names)}-1]", dict.fromkeys(names, 2), X=(9,))


def axes(count):
    index = ",".join("m" * count)
    return one_op(f"Y[m] = X[{index}]", X=(1,) * count)


def calls(count):
    """Around the deepest index and a concatenation, and as a sum, which prints as one more call."""
    names = [f"r{at}" for at in range(16)]
    halves = ("+".join(f"-2*{name}" for name in half) for half in (names[:8], names[8:]))
    read = "(X[({})+({})-1] | 1)".format(*halves)
    return one_op(f"Y[()] += {'tanh(' * count}{read}{')' * count}", dict.fromkeys(names, 1), X=(2,))


def terms(count):
    return one_op("Y[m] = X[m]" + " + 1" * count, X=(2,))


def parts(count):
    builder = fc.WorkloadBuilder()
    builder.concat("C", [builder.input("X", (1,))] * count, 0)
    builder.op("Y[m] = C[m]")
    return builder.build()


def characters(count):
    """It prints with more spaces than it was written with."""
    name = "x" * (count - len("Y[m] = [m] + 1"))
    return one_op(f"Y[m]={name}[m]+1", **{name: (2,)})


@pytest.mark.parametrize(
    ("make", "limit", "message"),
    [
        (ranks, 16, "17 ranks; the limit is 16"),
        (axes, 16, "17 axes; the limit is 16"),
        (calls, 100, "the limit is 100 levels"),
        (terms, 100, "the limit is 100 levels"),
        (parts, 256, "the limit is 256"),
        (characters, 200_000, "the limit is 200,000 characters"),
    ],
)
def test_the_limits_of_an_einsum(make, limit, message):
    workload = make(limit)
    assert_saves(workload)
    assert copies(workload.ops) == [workload.ops] * 4
    mapping = fc.Mapping(workload, ROOMY, Kernel(flat_tree(workload.ops, ())))
    assert isinstance(assert_matches_reference(mapping), fc.Cost)
    assert_computes_its_workload(mapping)
    for count in limit + 1, 40 * limit:
        with pytest.raises(
            fc.WorkloadError, match=message if count == limit + 1 else "the limit|too many nested"
        ):
            make(count)


@pytest.mark.parametrize(
    ("make", "limit", "message"),
    [
        (lambda n: one_op("Y[m] = X[m]", X=(n,)), 2**40, "the limit is 1,099,511,627,776"),
        (lambda n: one_op("Y[m] = X[m,0]", X=(n, 2**24)), 2**24, r"2\^48 elements"),
        (lambda n: one_op("Y[m] = X[m]", X=(1,), E=(n, 2**24, 0)), 2**24, r"2\^48 elements"),
        (lambda n: one_op("Y[m] += X[m] * W[k]", X=(n,), W=(2**26,)), 2**26, r"2\^52"),
        (lambda n: one_op(f"Y[m] = X[m-{n}]", {"m": 4}, X=(4,)), 2**48 - 4, "reaches too far"),
        (lambda n: one_op("Y[m] = X[m]", bits=n, X=(4,)), 128, "bits is 129"),
    ],
)
def test_the_limits_of_sizes(make, limit, message):
    workload = make(limit)
    assert_saves(workload)
    mapping = fc.Mapping(workload, ROOMY, Kernel(Loop("m", 2**48, flat_tree(workload.ops, ()))))
    assert isinstance(assert_matches_reference(mapping), fc.Cost)
    assert_batch_matches(mapping, [[1], [3], [2**48]])
    with pytest.raises(fc.WorkloadError, match=message):
        make(limit + 1)


def chain(count):
    builder = fc.WorkloadBuilder()
    builder.input("Y0", (5,))
    for at in range(count):
        builder.op(f"Y{at + 1}[m] = Y{at}[m-1] + 1", {"m": 5})
    workload = builder.build()
    return fc.Mapping(workload, ROOMY, Kernel(Loop("m", 2, flat_tree(workload.ops, ()))))


def deep(count):
    workload = one_op("Y[m] = X[m]", X=(30,))
    loops = [("m", 30 - at) for at in range(count)]
    return fc.Mapping(workload, ROOMY, Kernel(nested(loops, flat_tree(workload.ops, ()))))


def wide(count):
    """Sixty ops on one input, each under loops of its own."""
    builder, body = fc.WorkloadBuilder(), [Buffer("X")]
    builder.input("X", (4, 3))
    for at in range(60):
        name = builder.op(f"Y{at}[m,n] = X[m,n]")
        loops = [("mn"[depth % 2], 2) for depth in range(15 if at else count - 1006)]
        body.append(nested(loops, [Buffer(name), Compute(name)]))
    return fc.Mapping(builder.build(), ROOMY, Kernel(body))


def holding(count, shape=(2,), bits=None):
    names = [f"W{at}" for at in range(count)]
    workload = one_op("Y[m] = X[m]", bits=bits, X=(2,), **dict.fromkeys(names, shape))
    return fc.Mapping(workload, ROOMY, Kernel(flat_tree(workload.ops, ()), names))


@pytest.mark.parametrize(("make", "limit"), [(chain, 64), (deep, 24), (wide, 1024), (holding, 256)])
def test_the_limits_of_a_kernel(make, limit):
    mapping = make(limit)
    assert isinstance(assert_matches_reference(mapping), fc.Cost)
    assert copies(mapping) == [mapping] * 4
    assert_saves(mapping)
    with pytest.raises(fc.MappingError, match=f"malformed: .* the limit is {limit:,}$"):
        make(limit + 1)


def test_a_file_past_a_limit_is_refused_before_its_entries_are_read():
    with pytest.raises(fc.WorkloadError, match="too many ops; the limit is 100,000"):
        fc.Workload.load({"tensors": [], "ops": [None] * 100_001})
    data, loop = deep(1).to_json(), {"loop": "m", "tile": 1}
    data["kernels"] = [{"body": [{"buffer": "X"}] * 1025 + [None]}]
    with pytest.raises(fc.MappingError, match="too many nodes"):
        fc.Mapping.load(data)
    loop["body"] = data["kernels"][0]["body"] = [loop]
    with pytest.raises(fc.MappingError, match="loops nest too deeply"):
        fc.Mapping.load(data)


def test_counts_are_exact_up_to_2_to_the_53_and_refused_from_there():
    def copying(rows):
        workload = one_op("Y[m,n] = X[m,n]", bits=16, X=(rows, 2**24))
        tree = nested([("m", 1), ("n", 3)], flat_tree(workload.ops, ()))
        return fc.Mapping(workload, ROOMY, Kernel(tree))

    cost = fc.evaluate(copying(2**24 - 1))
    assert cost.dram_bytes == 4 * (2**24 - 1) * 2**24
    assert cost.transfers == 2 * (2**24 - 1) * math.ceil(2**24 / 3)
    for mapping in copying(2**24), holding(256, (2**24, 2**24), 128):
        with pytest.raises(fc.MappingError, match="too_large in kernel 0"):
            fc.evaluate(mapping)


def test_too_many_tiles_on_an_edge_are_refused():
    workload = one_op("Y[p] += X[p+r]", {"p": 2**26, "r": 2**26}, X=(2**26,))
    mapping = fc.Mapping(workload, ROOMY, Kernel(Loop("p", 2**10, flat_tree(workload.ops, ()))))
    assert fc.evaluate(mapping).traffic["X"] == 2 * sum(range(2**10, 2**26 + 1, 2**10))
    assert fc.evaluate_tilings(mapping, [[1]]).status.tolist() == [fc.Status.TOO_LARGE]


def test_the_reference_refuses_a_million_instructions():
    mapping = example("blocked_gemm", tile=16, slab=16)
    for play in fc.reference.evaluate, fc.reference.timed_latencies_us:
        with pytest.raises(fp.FuseplanError, match="the limit is 1,000,000"):
            play(mapping)


@pytest.mark.parametrize("max_extent", [2**9, 2**14, 2**23, 2**38])
def test_huge_workloads_are_priced_like_the_reference_and_overflow_nothing(max_extent):
    priced = 0
    for seed in range(settings().max_examples // 2):
        dice, workload = seeded_dice(seed), None
        while workload is None:
            with contextlib.suppress(fc.WorkloadError):
                workload = random_workload(dice, 4, max_extent)
        mapping = random_mapping(dice, workload, tries=4)
        priced += isinstance(assert_matches_reference(mapping), fc.Cost)
        loops = sum(len(kernel.loops) for kernel in mapping.kernels)
        powers = np.random.default_rng(seed).uniform(math.log2(max_extent) - 9, 40, (3, loops))
        assert_batch_matches(mapping, np.ceil(2**powers))
    assert priced > 20
