"""The mapper on whole networks.

Each network gets 3 s on all cores. **The chips here have no overheads**: a kernel and a transfer
start for nothing, and the arrays and DRAM reach their peaks. The shipped chips charge for each
kernel and transfer, so they give longer latencies than these.

*Layerwise* is an estimate for a plain compiler on the same chip. It blocks each contraction well
and fuses attention and elementwise ops, but keeps nothing on the chip between kernels. The last
column is the latency formula's error against playing the mapping event by event.
"""

from statistics import geometric_mean

import fuseplan.chip as fc
from common import scaled, shared, shared_rows, table


def formula_errors(solution: fc.Solution) -> tuple[list[float], float]:
    """Of each distinct kernel, and of the whole."""
    kinds = [(k.latency_us, k.dram_bytes, k.transfers, k.macs) for k in solution.cost.kernels]
    distinct = {kind: at for at, kind in enumerate(kinds)}
    timed = fc.reference.timed_latencies_us(solution.mapping, distinct.values())
    played = dict(zip(distinct, timed, strict=True))
    whole = solution.cost.latency_us / sum(played[kind] for kind in kinds) - 1
    return [kind[0] / played[kind] - 1 for kind in distinct], whole


def main() -> None:
    rows, errors, gains, gaps = [], [], [], []
    for case in shared_rows("models", "targets.csv")[: scaled(None, 1)]:
        dims = {name: int(size) for name, size in (x.split("=") for x in case["dims"].split())}
        workload = fc.from_onnx(shared("models", f"{case['model']}.onnx"), dims).workload
        assert workload.macs == int(case["macs"]), case
        chip = fc.Chip.load(shared("chips", f"{case['chip']}.json"))
        assert chip.kernel_overhead_cycles == chip.transfer_overhead_cycles == 0
        assert chip.matrix_efficiency == chip.dram_efficiency == 1
        solution = fc.solve(workload, chip, time_limit=scaled(3, 0.1))
        each, whole = formula_errors(solution)
        errors += map(abs, each)
        gains.append(solution.value / float(case["layerwise_us"]))
        gaps.append(1 + solution.gap)
        size = f"{chip.scratchpad_bytes / 2**20:g} MiB, {chip.dram_bytes_per_second / 1e9:,g} GB/s"
        figures = round(solution.value), f"{gains[-1]:.2f}", f"{gaps[-1]:.2f}"
        name = f"{case['model']} {case['dims']}"
        rows.append([name, size, *figures, len(solution.cost.kernels), f"{whole:+.1%}"])
    means = (f"{geometric_mean(column):.2f}" for column in (gains, gaps))
    rows.append(["geometric mean", "", "", *means, "", ""])
    print(table(["network", "chip", "µs", "× layerwise", "× bound", "kernels", "formula"], rows))
    print(
        f"The formula is within 5% of the events on {sum(x <= 0.05 for x in errors)} of "
        f"{len(errors)} distinct kernels, and within {max(errors):.0%} on all."
    )


if __name__ == "__main__":
    main()
