"""Timings of compiled kernels on this computer, for `calibrate`."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from fuseplan._compile.compiled import Compiled, generated
from fuseplan._compile.drawing import drawn_inputs, drawn_weights
from fuseplan._core.checks import whole_between
from fuseplan._core.chip import host
from fuseplan._core.chip.chip import Chip
from fuseplan._core.chip.mapping import ChipLike, Mapping
from fuseplan._core.chip.solve import solve
from fuseplan._core.chip.workload import Workload, WorkloadBuilder
from fuseplan._studies.run import Progress, check_progress

_ITERATIONS, _LAYERS = 20_000, 24
_ATTENTION = (
    "S[h,m,t] += Q[h,m,d] * K[h,t,d]",
    "P[h,m,t] = softmax(S[h,m,t] * 0.125, t)",
    "Y[h,m,d] += P[h,m,t] * V[h,t,d]",
)


def written(
    *einsums: str, ranks: dict[str, int] | None = None, **shapes: Sequence[int]
) -> Workload:
    """The tensors whose names start with W are weights."""
    builder = WorkloadBuilder()
    for name, shape in shapes.items():
        (builder.weight if name.startswith("W") else builder.input)(name, shape)
    for einsum in einsums:
        builder.op(einsum, ranks)
    return builder.build()


def product(m: int, k: int, n: int) -> Workload:
    return written("Y[m,n] += X[m,k] * W[k,n]", X=(m, k), W=(k, n))


def mlp(m: int, k: int, n: int) -> Workload:
    einsums = "H[m,n] += X[m,k] * W[k,n]", "G[m,n] = gelu(H[m,n])", "Y[m,k] += G[m,n] * W2[n,k]"
    return written(*einsums, X=(m, k), W=(k, n), W2=(n, k))


def attention(heads: int, tokens: int, size: int) -> Workload:
    shape = heads, tokens, size
    return written(*_ATTENTION, Q=shape, K=shape, V=shape)


def convolution(channels: int, side: int) -> Workload:
    einsum = "Y[k,p,q] += X[c,p+r-1,q+s-1] * W[k,c,r,s]"
    shapes = {"X": (channels, side, side), "W": (channels, channels, 3, 3)}
    return written(einsum, ranks={"p": side, "q": side}, **shapes)


def norm(m: int, n: int) -> Workload:
    einsums = (
        "S[m] = sum(square(X[m,n]))",
        "R[m] = rsqrt(S[m] + 1)",
        "Y[m,n] = X[m,n] * R[m] * W[n]",
    )
    return written(*einsums, X=(m, n), W=(n,))


def _mappings(chip: Chip) -> Iterator[Mapping]:
    """Some lean on each of the chip's numbers. The work grows with the cores."""
    rows = 64 * chip.cores
    workloads = [
        *(product(*x) for x in [(8 * rows, 640, 640), (2 * rows, 1280, 960), (24 * rows, 96, 320)]),
        product(32, 1920, 1600),
        *(mlp(4 * rows, k, 4 * k) for k in (160, 448)),
        *(attention(4 * chip.cores, *x) for x in [(640, 64), (320, 32)]),
        *(convolution(x, side * math.isqrt(chip.cores)) for x, side in [(96, 40), (192, 20)]),
        norm(16 * rows, 640),
        written("Y[m,n] = softmax(X[m,n], n)", X=(16 * rows, 640)),
        written("Y[m,n] = gelu(X[m,n]) + Z[m,n]", X=(16 * rows, 640), Z=(16 * rows, 640)),
        # It moves little, which tells the vector unit's rate from DRAM's.
        written(*(f"X{x + 1}[m,n] = gelu(X{x}[m,n] + 1)" for x in range(6)), X0=(4 * rows, 640)),
    ]
    layers = [f"X{x + 1}[m,n] += X{x}[m,k] * W{x}[k,n]" for x in range(_LAYERS)]
    weights = {f"W{x}": (192, 192) for x in range(_LAYERS)}
    chain = written(*layers, ranks={}, X0=(2 * rows, 192), **weights)
    # Without many kernels in a row, what a call costs once would pass for each kernel's overhead.
    jobs = [*((x, None) for x in workloads), (chain, [[op.name] for op in chain.ops])]
    for workload, kernels in jobs:
        # In less room there are more transfers and waves.
        for share in 1, 8:
            smaller = replace(chip, scratchpad_bytes=chip.scratchpad_bytes // share)
            found = solve(workload, smaller, iterations=_ITERATIONS, kernels=kernels)
            yield found.mapping.with_chip(chip)


def runner(mapping: Mapping) -> Callable[[], object]:
    """Compiles it, with made-up weights and inputs."""
    own, _ = generated(mapping, None, drawn_weights(mapping), {})
    return partial(Compiled(mapping, own), drawn_inputs(own.inputs))


def least_times_us(runs: Sequence[Callable[[], object]], rounds: int, cores: int) -> list[float]:
    """They take turns, so that a busy moment spoils no run's every round. One core's time is its
    thread's, which other programs disturb less."""
    clock, least = time.thread_time if cores == 1 else time.perf_counter, [math.inf] * len(runs)
    for _ in range(rounds):
        for at, run in enumerate(runs):
            start = clock()
            run()
            least[at] = min(least[at], 1e6 * (clock() - start))
    return least


def time_host(
    chip: ChipLike = host.NAME, *, rounds: int = 20, progress: Progress | None = None
) -> list[tuple[Mapping, float]]:
    """Compiles 30 small mappings for `chip`, and times them on this computer, for `calibrate`.

    Each gets the least of `rounds` times, in µs, less that of a call which does next to nothing.
    `progress(finished, total)` is called after each is compiled.
    """
    chip, rounds = Chip.load(chip), whole_between(rounds, "rounds", most=10_000)
    check_progress(progress)
    mappings, runs = list(_mappings(chip)), []
    nothing = solve(written("Y[m] = -X[m]", X=(1,)), chip, iterations=1).mapping
    for mapping in (*mappings, nothing):
        runs.append(runner(mapping))
        if progress is not None:
            progress(len(runs), len(mappings) + 1)
    *times, call = least_times_us(runs, rounds, chip.cores)
    return [(mapping, us - call) for mapping, us in zip(mappings, times, strict=True)]
