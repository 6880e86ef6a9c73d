"""`size`: the mapper over a grid of chips."""

from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from functools import partial

from fuseplan._core.checks import thread_request
from fuseplan._core.chip.chip import Chip
from fuseplan._core.chip.mapping import ChipLike
from fuseplan._core.chip.solve import Objective
from fuseplan._core.chip.workload import Workload, checked_workload
from fuseplan._core.files import StrPath
from fuseplan._studies.run import run_grid
from fuseplan._studies.size.codec import SizeCodec
from fuseplan._studies.size.grid import chip_grid, leaders
from fuseplan._studies.size.reprice import repriced
from fuseplan._studies.size.result import SizeResult
from fuseplan._studies.size.task import MapperSettings, map_point


def size(
    workload: Workload,
    chip: ChipLike,
    scratchpad: int | str | Iterable[int | str] | None = None,
    bandwidth: float | str | Iterable[float | str] | None = None,
    array: int | Iterable[int | Iterable[int]] | None = None,
    executor: Executor | None = None,
    *,
    objective: Objective = "latency",
    time_limit: float | None = None,
    iterations: int | None = None,
    seed: int = 0,
    threads: int | None = None,
    resume: StrPath | bool | None = None,
    progress: Callable[[int, int], object] | None = None,
) -> SizeResult:
    """Maps `workload` on `chip` with every combination of the values.

    Sizes and rates may have units, as in `"2MiB"` and `"100GB/s"`. An array is `n` for a square, or
    `(rows, columns)`. Left out, the bandwidth and the array are the chip's own, and the sizes are
    powers of two that suit the workload.

    The mapper's arguments apply to each point. With no limit, a point gets 0.1 to 0.75 s; on an
    `executor`, `threads` is 1 by default. Each point then takes the best of all mappings found for
    its array, so more room or bandwidth never shows a worse objective.

    Ctrl-C, failed workers, `resume` and `progress` are as for `fuseplan.sweep`.
    """
    workload, chip = checked_workload(workload), Chip.load(chip)
    grid = chip_grid(workload, chip, scratchpad, bandwidth, array)
    settings = MapperSettings.checked(chip, objective, time_limit, iterations, seed)
    threads = thread_request(threads) or (None if executor is None else 1)
    return run_grid(
        grid,
        partial(map_point, workload, settings=settings, threads=threads),
        partial(repriced, workload, grid, settings.objective),
        SizeCodec(workload, chip, settings),
        executor=executor,
        resume=resume,
        progress=progress,
        leaders=leaders(grid),
    )
