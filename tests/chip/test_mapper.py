"""`fc.solve`: its answers, its bound, and how it stops."""

import dataclasses
import itertools
import math
import os
import pickle
import signal
import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fuseplan as fp
import fuseplan.chip as fc
from fuseplan._core.chip.solve import objective_value as value_of
from fuseplan.chip import Buffer, Compute, Kernel, Loop, testing
from support import run_cli

OBJECTIVES = ["latency", "traffic", "energy", "edp"]
QUICK = {"iterations": 30_000}


def small_chip(room, **changes):
    small = {"array": (8, 8), "vector_lanes": 32, "dram_bytes_per_second": 8e9}
    overheads = {"transfer_overhead_cycles": 4, "kernel_overhead_cycles": 20}
    return dataclasses.replace(
        fc.Chip.load("edge"), scratchpad_bytes=room, **small | overheads | changes
    )


def workload(inputs, *ops):
    builder = fc.WorkloadBuilder()
    for name, shape in inputs.items():
        builder.input(name, shape)
    for op in ops:
        builder.op(*op) if isinstance(op, tuple) else builder.op(op)
    return builder.build()


def gemm(m, k, n):
    return workload({"A": (m, k), "B": (k, n)}, "C[m,n] += A[m,k] * B[k,n]")


def attention(tokens, width):
    return workload(
        dict.fromkeys("QKV", (tokens, width)),
        "S[m,t] += Q[m,d] * K[t,d]",
        "P[m,t] = softmax(S[m,t], t)",
        "O[m,d] += P[m,t] * V[t,d]",
    )


def layers(count, tokens=48, width=24):
    inputs, ops = {"x0": (tokens, width)}, []
    for at in range(count):
        inputs |= {f"up{at}": (width, 4 * width), f"down{at}": (4 * width, width)}
        ops += [
            f"h{at}[m,h] += x{at}[m,k] * up{at}[k,h]",
            f"a{at}[m,h] = gelu(h{at}[m,h])",
            f"y{at}[m,n] += a{at}[m,h] * down{at}[h,n]",
            f"x{at + 1}[m,n] = y{at}[m,n] + x{at}[m,n]",
        ]
    return workload(inputs, *ops)


def is_placed(mapping):
    try:
        return mapping._native.unsafe_kernels(2000) == []
    except fc.MappingError as error:
        if error.code != "unplaced":
            raise
        return False


def computes(kernel):
    def below(nodes):
        for node in nodes:
            yield from below(node.body) if isinstance(node, Loop) else [node]

    return [node for node in below(kernel.body) if isinstance(node, Compute)]


@pytest.mark.invariants
@pytest.mark.parametrize("objective", OBJECTIVES)
def test_an_answer_is_legal_and_computes_the_workload(objective):
    solution = fc.solve(attention(40, 8), small_chip(1500), objective, **QUICK)
    counted = fc.reference.evaluate(solution.mapping)
    assert (counted.dram_bytes, counted.macs) == (solution.cost.dram_bytes, 2 * 40 * 40 * 8)
    assert 0 < solution.lower_bound <= solution.value
    q, k, v = np.random.default_rng(0).normal(size=(3, 40, 8))
    weights = np.exp(q @ k.T)
    made = fc.run(solution.mapping, {"Q": q, "K": k, "V": v})["O"]
    np.testing.assert_allclose(made, weights / weights.sum(1, keepdims=True) @ v)
    assert pickle.loads(pickle.dumps(solution)) == solution


def test_each_objective_does_best_at_its_own_figure():
    chip = small_chip(3000, dram_burst_bytes=8)
    solutions = {x: fc.solve(layers(1), chip, x, iterations=150_000) for x in OBJECTIVES}
    for objective, own in solutions.items():
        others = [dataclasses.replace(x, objective=objective).value for x in solutions.values()]
        assert own.value <= 1.03 * min(others) < max(others)


def gemm_trees(extents):
    """Every order of one loop for each rank, with each buffer at any level, in one copy or two."""
    for order in itertools.permutations(extents):
        for levels in itertools.product(range(4), repeat=3):
            for copies in 1, 2:
                body = [Compute("C")]
                for depth in 3, 2, 1, 0:
                    here = [
                        Buffer(x, copies)
                        for x, at in zip("ABC", levels, strict=True)
                        if at == depth
                    ]
                    body = [Loop(order[depth - 1], 1, here + body)] if depth else here + body
                yield order, Kernel(body)


@pytest.mark.parametrize(
    ("sizes", "room"), [((7, 5, 6), 60), ((12, 12, 12), 24), ((16, 1, 16), 20), ((9, 14, 3), 150)]
)
def test_the_bound_and_the_mapper_against_brute_force(sizes, room):
    extents, problem = dict(zip("mkn", sizes, strict=True)), gemm(*sizes)
    chip = small_chip(room, array=(2, 3), vector_lanes=2, accumulator_bits=16)
    best = dict.fromkeys(OBJECTIVES, np.inf)
    for order, kernel in gemm_trees(extents):
        tiles = np.indices([extents[rank] for rank in order]).reshape(3, -1).T + 1
        costs = fc.evaluate_tilings(fc.Mapping(problem, chip, kernel), tiles)
        traffic = np.where(costs.status == 0, costs.dram_bytes, np.inf)
        values = costs.latency_us, traffic, costs.energy_uj, costs.latency_us * costs.energy_uj
        best = {x: min(best[x], value.min()) for x, value in zip(OBJECTIVES, values, strict=True)}
    for objective, least in best.items():
        solution = fc.solve(problem, chip, objective, iterations=100_000)
        assert (
            solution.lower_bound
            <= solution.value
            <= least * (1 if objective == "traffic" else 1.02)
        )
        assert fc.lower_bound(problem, chip, objective) <= least


def test_the_bound_counts_reloads_and_padding():
    big, chip = gemm(2048, 2048, 2048), small_chip(2**15, accumulator_bits=16, dram_burst_bytes=1)
    solution = fc.solve(big, chip, "traffic", **QUICK)
    assert 5 * 3 * 2 * 2048**2 < solution.lower_bound <= solution.value < 1.1 * solution.lower_bound
    # Nine rows of depth take two passes of eight, unless the slow vector unit takes its share.
    chip = small_chip(2**20, vector_lanes=1, dram_bytes_per_second=1e15)
    assert fc.lower_bound(gemm(8000, 9, 8), chip) == pytest.approx((16_000 + 14 + 20) / 1000)
    padded = fc.lower_bound(gemm(8000, 9, 8), dataclasses.replace(chip, vector_matmul=True))
    assert padded == pytest.approx(1 / (1 / 16_000 + 1 / 576_001) / 1000 + 0.02)


def test_it_stops_at_the_bound():
    solution = fc.solve(gemm(40, 30, 20), small_chip(2**16), "traffic", time_limit=60)
    assert (solution.stop_reason, solution.gap) == ("optimal", 0)


def test_it_streams_a_softmax_whose_row_does_not_fit():
    (kernel,) = fc.solve(attention(3000, 8), small_chip(4096), "traffic", **QUICK).mapping.kernels
    assert [node.streamed for node in computes(kernel)] == [False, True, False]


def test_a_depthwise_convolution_runs_on_the_vector_unit():
    depthwise = workload(
        {"X": (32, 200), "W": (32, 3)}, ("Y[c,p] += X[c,p+r-1] * W[c,r]", {"p": 200})
    )
    (kernel,) = fc.solve(depthwise, small_chip(8192), **QUICK).mapping.kernels
    assert computes(kernel)[0].unit == "vector"


def test_it_holds_activations_when_there_is_room():
    solution = fc.solve(layers(6), small_chip(20_000), "traffic", iterations=200_000)
    assert solution.stop_reason == "optimal"
    assert any(kernel.hold for kernel in solution.mapping.kernels)


def test_equal_layers_get_equal_kernels():
    few, many = (fc.solve(layers(count), small_chip(3000), iterations=400_000) for count in (8, 40))
    assert len({kernel.latency_us for kernel in many.cost.kernels}) <= 4
    assert many.value == pytest.approx(5 * few.value, rel=0.02)


@pytest.mark.invariants
@given(testing.mappings(), st.sampled_from(OBJECTIVES), st.floats(0.05, 1))
def test_on_any_workload_the_bound_holds_and_the_answer_is_legal(drawn, objective, share):
    chip = dataclasses.replace(drawn.chip, energy_pj=small_chip(1).energy_pj)
    cost = fc.evaluate(drawn.with_chip(chip))
    chip = dataclasses.replace(chip, scratchpad_bytes=cost.peak_scratchpad_bytes)
    try:
        solution = fc.solve(drawn.workload, chip, objective, iterations=2000, initial=drawn)
    except fc.NoMappingError:
        assert not is_placed(drawn.with_chip(chip))
        return
    assert solution.value <= value_of(cost, objective) or not is_placed(drawn.with_chip(chip))

    chip = dataclasses.replace(chip, dram_capacity_bytes=None)
    tight = dataclasses.replace(chip, scratchpad_bytes=math.ceil(share * chip.scratchpad_bytes))
    try:
        solution = fc.solve(drawn.workload, tight, objective, iterations=8000)
    except fc.NoMappingError as none:
        enough = dataclasses.replace(chip, scratchpad_bytes=none.scratchpad_bytes)
        solution = fc.solve(drawn.workload, enough, objective, iterations=0)
    assert is_placed(solution.mapping)
    assert solution.mapping.chip.scratchpad_bytes >= tight.scratchpad_bytes


def test_a_seed_gives_the_same_mapping_at_any_thread_count():
    runs = [
        fc.solve(layers(3), small_chip(2500), iterations=150_000, seed=7, threads=n)
        for n in (1, 2, 5)
    ]
    assert runs[0] == runs[1] == runs[2]
    assert (runs[0].stop_reason, runs[0].iterations) == ("iterations", 150_000)


@pytest.mark.parametrize("limit", [{"iterations": 0}, {"time_limit": 0}])
def test_no_budget_still_gives_a_mapping_and_never_a_worse_one_than_the_start(limit):
    chip = small_chip(2500)
    good = fc.solve(layers(2), chip, iterations=100_000)
    assert fc.solve(layers(2), chip, **limit).value >= good.lower_bound
    assert fc.solve(layers(2), chip, initial=good.mapping, **limit).value <= good.value
    assert (
        fc.solve(
            layers(2), small_chip(900), initial=good.mapping, **limit
        ).cost.peak_scratchpad_bytes
        <= 900
    )
    with pytest.raises(fp.FuseplanError, match="another workload"):
        fc.solve(layers(1), chip, initial=good.mapping)


def test_a_start_from_a_smaller_chip_is_soon_improved_on():
    start = fc.solve(layers(3), small_chip(6000), iterations=200_000)
    cold, warm = (
        fc.solve(layers(3), small_chip(9000), iterations=40_000, initial=initial)
        for initial in (None, start.mapping)
    )
    assert warm.value < min(1.05 * cold.value, 0.9 * start.value)


def test_progress_only_improves_and_can_stop_the_search():
    seen = []
    solution = fc.solve(layers(2), small_chip(2500), time_limit=0.3, callback=seen.append)
    values = [x.value for x in seen[:-1]]
    assert values == sorted(values, reverse=True)
    assert solution.value <= 1.02 * values[-1]
    assert (seen[0].stop_reason, seen[-1]) == (None, solution)

    def stop(solution):
        raise StopIteration

    assert (
        fc.solve(layers(2), small_chip(2500), time_limit=60, callback=stop).stop_reason
        == "interrupted"
    )


@pytest.mark.skipif(os.name != "posix", reason="sends a POSIX signal")
def test_ctrl_c_keeps_the_best_so_far():
    def interrupt_soon(solution):
        if not timer.ident:
            timer.start()

    timer = threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT))
    solution = fc.solve(layers(2), small_chip(2500), time_limit=60, callback=interrupt_soon)
    assert solution.stop_reason == "interrupted"
    assert fc.evaluate(solution.mapping) == solution.cost


def test_the_error_names_the_op_and_a_size_that_would_do():
    rows = workload({"X": (4, 500)}, "R[m,t] = relu(X[m,t])", "P[m,t] = softmax(R[m,t], t)")
    with pytest.raises(fc.NoMappingError, match="'P' needs the most room") as refusal:
        fc.solve(rows, small_chip(100), **QUICK)
    error = pickle.loads(pickle.dumps(refusal.value))
    assert (error.op, error.scratchpad_bytes) == ("P", 2000)
    assert fc.solve(rows, small_chip(error.scratchpad_bytes), **QUICK).cost.macs == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"objective": "area"}, "one of latency, traffic"),
        ({"objective": "edp", "chip": small_chip(99, energy_pj=None)}, "needs energy_pj"),
        ({"time_limit": -1}, "cannot be negative"),
        ({"threads": 0}, "at least 1"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(fp.FuseplanError, match=message):
        fc.solve(gemm(4, 4, 4), **{"chip": "edge"} | options)


def test_a_mapping_with_many_small_tensors_alive_loads_again(tmp_path):
    builder, depth = fc.WorkloadBuilder(), 300
    builder.input("x0", [8])
    for at in range(depth):
        builder.op(f"x{at + 1}[i] = exp(x{at}[i])")
    builder.op(f"y{depth}[i] = exp(x{depth}[i])")
    for at in reversed(range(depth)):
        builder.op(f"y{at}[i] = y{at + 1}[i] + x{at}[i]")
    mapping = fc.solve(builder.build(), "edge", iterations=1).mapping
    assert 200 < max(len(kernel.hold) for kernel in mapping.kernels) <= 256
    mapping.save(tmp_path / "mapping.json")
    assert fc.Mapping.load(tmp_path / "mapping.json") == mapping


def test_the_command(tmp_path):
    model, out, chip = (tmp_path / f"{name}.json" for name in ("model", "out", "chip"))
    layers(1).save(model)
    small_chip(2500).save(chip)
    run = run_cli("map", model, out, "--chip", chip, "--iterations", 20_000, "--json")
    cost = fc.evaluate(fc.Mapping.load(out))
    assert (run.status, run.json["latency_us"]) == (0, cost.latency_us)
    assert run.json["gap"] == pytest.approx(cost.latency_us / run.json["lower_bound"] - 1)
    assert "the same file" in run_cli("map", model, model, "--chip", chip).stderr
    assert "are for ONNX" in run_cli("map", model, "--chip", chip, "--dim", "a=1", "b=2").stderr

    small_chip(3).save(chip)
    before, run = out.read_bytes(), run_cli("map", model, out, "--chip", chip, "--json")
    assert (run.status, run.json["error"]["code"], out.read_bytes()) == (1, "no_mapping", before)


@pytest.mark.parametrize("iterations", [1, 3000, 30_000])
def test_no_initial_mapping_makes_it_worse(iterations):
    roomy = fc.solve(layers(3), small_chip(200_000), iterations=5000).mapping
    cold, warm = (
        fc.solve(roomy.workload, small_chip(3000), iterations=iterations, initial=x)
        for x in (None, roomy)
    )
    # For latency it would give up a fiftieth of the traffic's time.
    assert warm.value <= cold.value * 1.02


def test_a_result_says_if_its_first_pass_was_unfinished():
    short, long = (fc.solve(layers(1), small_chip(3000), iterations=n) for n in (100, 300_000))
    assert (short.unfinished, long.unfinished) == (True, False)
    assert "unfinished" in repr(short)
