"""`sweep`: the solver over a grid of hardware."""

from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from functools import partial

from fuseplan._core.checks import thread_request
from fuseplan._core.contest import Graph, native_graph
from fuseplan._core.files import StrPath
from fuseplan._studies.run import run_grid
from fuseplan._studies.sweep.codec import SweepCodec
from fuseplan._studies.sweep.grid import hardware_grid
from fuseplan._studies.sweep.reprice import repriced
from fuseplan._studies.sweep.result import SweepResult
from fuseplan._studies.sweep.task import SolverSettings, solve_point


def sweep(
    graph: Graph,
    capacity: int | Iterable[int] | None = None,
    bandwidth: float | Iterable[float] | None = None,
    native: int | Iterable[int | Iterable[int]] | None = None,
    executor: Executor | None = None,
    *,
    time_limit: float | None = None,
    iterations: int | None = None,
    seed: int = 0,
    threads: int | None = None,
    operand_fusion: bool = True,
    resume: StrPath | bool | None = None,
    progress: Callable[[int, int], object] | None = None,
) -> SweepResult:
    """Solves `graph` at every combination of the values; an axis left out keeps the graph's own.

    A native size is `n` for a square, `(w, h)` or `(w, h, k)`. The solver's arguments apply to each
    point; on an `executor`, `threads` is 1 by default. Each point then takes the best of all the
    schedules found, so more capacity or bandwidth never shows a worse latency.

    Ctrl-C raises `SweepInterrupted` and a failed worker `SweepError`, each with the result so far.
    The finished points then wait in the user's cache folder for the same call, unless `resume` is
    False. If `resume` names a file, that gets each point as it finishes, and so survives a kill.

    `progress(finished, total)` is called at the start and after each point.
    """
    native_graph(graph)
    grid = hardware_grid(graph, capacity, bandwidth, native)
    settings = SolverSettings.checked(time_limit, iterations, seed, operand_fusion)
    threads = thread_request(threads)
    each = threads if executor is None else threads or 1
    return run_grid(
        grid,
        partial(solve_point, graph, settings=settings, threads=each),
        partial(repriced, graph, grid, threads=threads),
        SweepCodec(graph, settings),
        executor=executor,
        resume=resume,
        progress=progress,
    )
