"""Sizing a chip

`fc.size` maps Llama-8B's prefill of 2,048 tokens on a chip like `server`, at 24 scratchpad sizes
and with default settings. The time includes the ONNX import. The table has every third size.
"""

import time

import fuseplan.chip as fc
from common import scaled, shared, table

DIMS = {"batch": 1, "seq": 2048, "past": 0, "total": 2048}
SIZES = [round(2 ** (18 + step / 2)) for step in range(24)]


def main() -> None:
    chip, limit = fc.Chip.load(shared("chips", "server.json")), scaled(None, 0.05)
    started, cpu = time.perf_counter(), time.process_time()
    workload = fc.from_onnx(shared("models", "llama-8b.onnx"), DIMS).workload
    result = fc.size(workload, chip, SIZES[:: scaled(1, 12)], time_limit=limit, resume=False)
    seconds, cpu = time.perf_counter() - started, time.process_time() - cpu

    rows = (
        [x.scratchpad_bytes / 2**20, x.latency_us / 1e3, x.dram_bytes / 1e9, f"{x.gap:.1%}"]
        for x in result[::3]
    )
    print(table(["scratchpad, MiB", "latency, ms", "DRAM, GB", "gap"], rows))
    own = min(result, key=lambda x: abs(x.scratchpad_bytes - chip.scratchpad_bytes))
    alone = fc.solve(workload, own.chip, time_limit=limit)
    print(
        f"{len(result)} sizes take {seconds:.1f} s ({cpu:.1f} s of CPU). The smallest within 5% of "
        f"the best is {result.smallest()[0].scratchpad_bytes / 2**20:.3g} MiB. At the chip's own "
        f"size, the latency is {own.value / alone.value:.3f} times that of a whole `fc.solve`.\n"
    )


if __name__ == "__main__":
    main()
