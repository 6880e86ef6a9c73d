"""The mapper on whole networks.

Each network gets 3 s on all cores. The chips of the first table pay for bursts and for filling
their arrays, but **have no overheads**: a kernel and a transfer start for nothing, and the arrays
and DRAM reach their peaks. The last column is the same network on the shipped `tpu-v6e`, which
charges for both.

*Layerwise* is an estimate for a plain compiler on the same chip. It blocks each contraction well
and fuses attention and elementwise ops, but keeps nothing on the chip between kernels.
"""

from statistics import geometric_mean

import fuseplan.chip as fc
from common import scaled, shared, shared_rows, table

TIME_LIMIT = scaled(3, 0.1)


def long_prefill() -> str:
    tokens = scaled(32_768, 64)
    dims = {"batch": 1, "seq": tokens, "past": 0, "total": tokens}
    workload = fc.from_onnx(shared("models", "llama-8b.onnx"), dims, weight_bits=4).workload
    solution = fc.solve(workload, shared("chips", "npu.json"), time_limit=TIME_LIMIT)
    return (
        f"Llama-8B's prefill of {tokens:,} tokens with 4-bit weights takes "
        f"{solution.value / 1e6:.2f} s on a chip of 32 MiB and 1 TB/s with eight 128×128 arrays. "
        f"The bound is {solution.lower_bound / 1e6:.2f} s."
    )


def main() -> None:
    rows, ratios = [], []
    tpu = fc.Chip.load("tpu-v6e")
    for case in shared_rows("models", "targets.csv")[: scaled(None, 1)]:
        dims = {name: int(size) for name, size in (x.split("=") for x in case["dims"].split())}
        workload = fc.from_onnx(shared("models", f"{case['model']}.onnx"), dims).workload
        assert workload.macs == int(case["macs"]), case
        chip = fc.Chip.load(shared("chips", f"{case['chip']}.json"))
        assert chip.kernel_overhead_cycles == chip.transfer_overhead_cycles == 0
        assert chip.matrix_efficiency == chip.dram_efficiency == 1
        solution, on_tpu = (fc.solve(workload, x, time_limit=TIME_LIMIT) for x in (chip, tpu))
        gain = solution.value / float(case["layerwise_us"])
        ratios.append((gain, 1 + solution.gap, 1 + on_tpu.gap))
        size = f"{chip.scratchpad_bytes / 2**20:g} MiB, {chip.dram_bytes_per_second / 1e9:,g} GB/s"
        figures = round(solution.value), len(solution.cost.kernels)
        name = f"{case['model']} {case['dims']}"
        rows.append([name, size, *figures, *(f"{x:.2f}" for x in ratios[-1])])
    means = (f"{geometric_mean(column):.2f}" for column in zip(*ratios, strict=True))
    rows.append(["geometric mean", "", "", "", *means])
    heads = ["network", "chip", "µs", "kernels", "× layerwise", "× bound", "× bound on tpu-v6e"]
    print(table(heads, rows))
    print(long_prefill())


if __name__ == "__main__":
    main()
