"""The mapper on large workloads.

Equal layers are solved once, and no loop is unrolled. The table is a decoder's step on `server`
with no limit to its DRAM, mapped with 500,000 iterations, on the wall clock.
"""

import time
from dataclasses import replace
from functools import partial

import fuseplan.chip as fc
from common import best_time, peak_megabytes, scaled, shared, table
from fuseplan.chip import blocks


def decoder(layers: int, batch: int, cached: int) -> fc.Workload:
    builder = fc.WorkloadBuilder()
    x = builder.input("x", (batch, 1, 2048))
    for at in range(layers):
        normed = blocks.rms_norm(builder, x, name=f"first{at}")
        mixed = blocks.attention(builder, normed, 32, kv_heads=8, cached=cached, name=f"attn{at}")
        x = builder.op(f"half{at}[b,m,n] = {x}[b,m,n] + {mixed}[b,m,n]")
        normed = blocks.rms_norm(builder, x, name=f"second{at}")
        grown = blocks.gated_mlp(builder, normed, 8192, name=f"mlp{at}")
        x = builder.op(f"x{at}[b,m,n] = {x}[b,m,n] + {grown}[b,m,n]")
    return builder.build()


def llama() -> str:
    start = time.perf_counter()
    dims = {"batch": 256, "seq": 1, "past": 2048, "total": 2049}
    workload = fc.from_onnx(shared("models", "llama-8b.onnx"), dims).workload
    fc.solve(workload, shared("chips", "server.json"), time_limit=scaled(None, 0))
    return (
        "Importing and mapping Llama-8B's decode at batch 256, with default settings, takes "
        f"{time.perf_counter() - start:.1f} s and {peak_megabytes():.0f} MB."
    )


def main() -> None:
    sentence = llama()  # First, since the peak memory is that of the whole process.
    cases = [(8, 16, 2048), (80, 16, 2048), (800, 16, 2048), (8, 160, 2048), (8, 16, 20_480)]
    rows, chip = [], replace(fc.Chip.load("server"), dram_capacity_bytes=None)
    for sizes in scaled(cases, cases[:1]):
        workload = decoder(*sizes)
        work = partial(fc.solve, workload, chip, iterations=scaled(500_000, 100))
        rows.append([*sizes, len(workload.ops), best_time(work, repeats=2)])
    print(table(["layers", "batch", "cached tokens", "ops", "seconds"], rows))
    print(sentence)


if __name__ == "__main__":
    main()
