"""Map a model over scratchpad sizes, bandwidths and any other keys of a chip, to see what it needs.

The limits apply to each point. After Ctrl-C, the same command resumes. The status is 1 if nothing
fits at any point.
"""

import argparse
from collections.abc import Iterator
from functools import partial

from fuseplan import chip as fc
from fuseplan._cli.chip_inputs import add_mapper_options, add_model, read_workload
from fuseplan._cli.grid_command import add_grid, run_grid_command
from fuseplan._core.units import with_unit
from fuseplan._report.text import time_unit
from fuseplan._studies.size import ALIASES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add_mapper_options(parser)
    axes = {
        "scratchpad": "sizes, such as 256KiB,2MiB (default: powers of two)",
        "bandwidth": "DRAM rates, such as 50GB/s,1TB/s or 50,100,200GB/s (default: the chip's)",
        "array": "each N (a square) or ROWSxCOLUMNS (default: the chip's)",
    }
    add_grid(parser, axes, "vector_lanes=256,1024 or energy_pj.mac=0.2,0.5")


def run(args: argparse.Namespace) -> int:
    chip, workload = fc.Chip.load(args.chip), read_workload(args)
    names = {key: name for name, key in ALIASES.items()}
    return run_grid_command(args, partial(fc.size, workload, chip), _figures, names)


def _figures(result: fc.SizeResult) -> Iterator[dict[str, object]]:
    # One unit serves the whole column, so that its rows compare at a glance.
    unit, size = time_unit(min((x.latency_us for x in result if x.latency_us), default=1))
    for point in result:
        peak, latency, bound = point.peak_scratchpad_bytes, point.latency_us, point.lower_bound
        is_time = point.objective == "latency"
        yield {
            f"latency {unit}": latency and latency / size,
            "DRAM bytes": point.dram_bytes,
            **({"energy µJ": point.energy_uj} if point.chip.energy_pj else {}),
            "room used": None if peak is None else with_unit(peak, "B"),
            f"{point.objective} bound": bound and bound / (size if is_time else 1),
            "gap": None if point.gap is None else f"{point.gap:.1%}",
        }
