"""The map space, and the mapper on a small budget.

All on one thread and the shipped `edge`, in CPU time. *Attention* is 12 heads of 512 tokens, and
the whole networks are those of the mapper's benchmark.

- Random rows are `sample`'s, with attention's three ops fused. *Uniform* rows have every gene
  anywhere within its bounds, and so far deeper trees. Each batch is new to the space.
- The GA is `examples/chip_genetic.py`, and its rate counts all its work. The mapper has its default
  time.
- The chips differ in bandwidth and scratchpad, and no two are equal. The mapping is the mapper's.
  A first batch also waits for the system to give memory for its results, so a second is timed too.
- A full search is the mapper's default time on one thread, and the short one a fiftieth of that,
  by the wall clock. The short one has five seeds, and the table their median and their worst.
"""

import dataclasses
import time
from collections.abc import Iterator

import numpy as np

import fuseplan.chip as fc
from common import example, scaled, shared, table

CHIP = fc.Chip.load("edge")
EVOLVE = example("chip_genetic")["evolve"]
MODELS = {
    "MobileNetV2": ("mobilenet-v2", {}),
    "ResNet-50": ("resnet50", {"batch": 1, "h": 224, "w": 224}),
    "MiniLM": ("minilm", {"batch_size": 1, "sequence_length": 128}),
    "ViT-Base": ("vit-base", {}),
}


def attention() -> fc.Workload:
    builder = fc.WorkloadBuilder()
    for name in "QKV":
        builder.input(name, (12, 512, 64))
    builder.op("S[h,m,t] += Q[h,m,d] * K[h,t,d]")
    builder.op("P[h,m,t] = softmax(S[h,m,t], t)")
    builder.op("O[h,m,d] += P[h,m,t] * V[h,t,d]")
    return builder.build()


def timed(work):
    start = time.process_time()
    return work(), time.process_time() - start


def random_rows(workload: fc.Workload, count: int) -> list[list[object]]:
    space = fc.MapSpace(workload, CHIP)
    fused = np.array([name.endswith(":fused") for name in space.names])
    drawn = space.sample(4 * count, seed=0)
    uniform = np.random.default_rng(0).integers(space.bounds[1] + 1, size=(count // 10, len(space)))
    uniform[:, fused] = 1
    rows = []
    for name, own in ("random", drawn[drawn[:, fused].all(axis=1)]), ("uniform", uniform):
        costs, seconds = timed(lambda own=own: space.evaluate(own, threads=1))
        assert not costs.status.any()
        rows.append([f"{name} rows of attention, all legal", round(len(own) / seconds)])
    return rows


def chips_a_second(workload: fc.Workload, count: int) -> Iterator[list[object]]:
    space = fc.MapSpace(workload, CHIP)
    mapping = fc.solve(workload, CHIP, iterations=scaled(500_000, 1000)).mapping
    row, random = space.encode(mapping), np.random.default_rng(0)
    for batch in "first", "second":
        chips = {
            "dram_bytes_per_second": random.uniform(2e10, 4e11, count),
            "scratchpad_bytes": random.integers(2, 16, count) * 2**20,
        }
        found, seconds = timed(lambda x=chips: space.evaluate(row, x, threads=1).latency_us[-1])
        last = dataclasses.replace(CHIP, **{key: own[-1].item() for key, own in chips.items()})
        assert np.isclose(found, fc.evaluate(mapping.with_chip(last)).latency_us)
        yield [f"chips for a fixed mapping of ResNet-50, {batch} batch", round(count / seconds)]


def searches(name: str, workload: fc.Workload) -> list[object]:
    limit = scaled(min(max(0.05 * len(workload.ops), 0.2), 3), 0.05)
    options = {"time_limit": limit / 50, "threads": 1}
    start = time.perf_counter()
    short = [fc.solve(workload, CHIP, seed=seed, **options).value for seed in range(5)]
    taken = (time.perf_counter() - start) / len(short)
    full = fc.solve(workload, CHIP, time_limit=limit, threads=1)
    space, end = fc.MapSpace(workload, CHIP, tied=True), time.process_time() + scaled(10, 0.01)
    (_, latency, rows), seconds = timed(
        lambda: EVOLVE(space, lambda _: time.process_time() > end, scaled(128, 4), threads=1)
    )
    genetic = round(rows / seconds), f"{latency / full.value:.2f}"
    ratios = f"{np.median(short) / full.value:.2f}; {max(short) / full.value:.2f}"
    return [name, full.value, *genetic, ratios, taken * 1e3]


def main() -> None:
    workloads = {"attention": attention()} | {
        name: fc.from_onnx(shared("models", f"{model}.onnx"), dims).workload
        for name, (model, dims) in list(MODELS.items())[: scaled(None, 2)]
    }
    heads = ["GA's rows a second", "GA after 10 s, over the mapper", "short search over full"]
    rows = [searches(name, workload) for name, workload in workloads.items()]
    print(table(["workload", "mapper, µs", *heads, "short search, ms"], rows))
    rates = random_rows(workloads["attention"], scaled(100_000, 100))
    rates += chips_a_second(workloads["ResNet-50"], scaled(20_000, 10))
    print(table(["`MapSpace.evaluate`", "a second"], rates))


if __name__ == "__main__":
    main()
