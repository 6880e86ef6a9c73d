"""Map a model over scratchpad sizes, bandwidths and arrays, to see how much it needs.

The limits apply to each point. After Ctrl-C, the same command resumes.
"""

import argparse
from functools import partial

from fuseplan import chip as fc
from fuseplan._cli import grid_command as grid
from fuseplan._cli.chip_inputs import add_mapper_options, add_model, read_workload
from fuseplan._cli.search_options import search_options
from fuseplan._core.units import with_unit
from fuseplan._core.wording import by
from fuseplan._report.text import number, table
from fuseplan._studies.size.point import curve_name
from fuseplan._studies.size.result import WITHIN


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add_mapper_options(parser)
    for name, read, about in (
        ("--scratchpad", grid.ungrouped, "sizes, such as 256KiB,2MiB (default: powers of two)"),
        ("--bandwidth", grid.ungrouped, "DRAM rates, such as 50GB/s,1TB/s (default: the chip's)"),
        ("--array", grid.shape, "each N (a square) or ROWSxCOLUMNS (default: the chip's)"),
    ):
        grid.add_axis(parser, name, read, about)
    grid.add_grid_files(parser, "latency, traffic and energy against the scratchpad")


def run(args: argparse.Namespace) -> int:
    chip, workload = fc.Chip.load(args.chip), read_workload(args)
    axes = args.scratchpad, args.bandwidth, args.array
    work = partial(fc.size, workload, chip, *axes, **search_options(args))
    return grid.run_grid_command(args, work, _table, _summary)


def _table(result: fc.SizeResult) -> str:
    def row(x: fc.SizePoint) -> dict[str, object]:
        peak = x.peak_scratchpad_bytes
        return {
            "scratchpad": with_unit(x.scratchpad_bytes, "B"),
            "bandwidth": with_unit(x.dram_bytes_per_second, "B/s"),
            "array": by(x.array),
            "status": x.status,
            "latency µs": x.latency_us,
            "DRAM bytes": x.dram_bytes,
            **({"energy µJ": x.energy_uj} if x.chip.energy_pj else {}),
            "room used": None if peak is None else with_unit(peak, "B"),
            f"{x.objective} bound": x.lower_bound,
            "gap": None if x.gap is None else f"{x.gap:.1%}",
        }

    rows = list(map(row, result))
    return table(list(rows[0]), (list(x.values()) for x in rows), left=("array", "status"))


def _summary(result: fc.SizeResult) -> str:
    enough = result.smallest()
    if not enough:
        return "\n\nNo mapping was found for any of these sizes."
    title = f"The smallest scratchpad within {WITHIN:.0%} of the best {enough[0].objective}:"
    largest = max(x.scratchpad_bytes for x in result)
    return f"\n\n{title}" + "".join(
        f"\n  {with_unit(x.scratchpad_bytes, 'B')} at {curve_name(x)}"
        f" ({number(x.latency_us or 0.0)} µs)"
        + ("; no larger size was tried" if x.scratchpad_bytes == largest else "")
        for x in enough
    )
