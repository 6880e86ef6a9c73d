"""Solves the points of a grid that are missing, and keeps each as it comes."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from functools import partial
from typing import TypeVar

from fuseplan._core.checks import shown
from fuseplan._core.files import StrPath, check_writable
from fuseplan._studies.dispatch import check_executor, dispatch
from fuseplan._studies.errors import SweepError, SweepInterrupted
from fuseplan._studies.journal import Codec, Journal, Outcome, Point
from fuseplan._studies.stash import Stash

_Result = TypeVar("_Result")


def run_grid(
    grid: Sequence[Point],
    work: Callable[..., Outcome],
    finish: Callable[[Mapping[Point, Outcome]], _Result],
    codec: Codec[Point, Outcome],
    *,
    executor: Executor | None,
    resume: StrPath | bool | None,
    progress: Callable[[int, int], object] | None,
    leaders: Mapping[Point, Point] | None = None,
) -> _Result:
    """`finish` makes the result from the outcomes: all of them, unless the sweep is cut short.

    A point in `leaders` waits for its leader, and is solved as `work(point, start=that outcome)`.
    So what it starts from does not depend on which worker finishes first.
    """
    follows = leaders or {}
    if executor is not None:
        check_executor(executor)
    if progress is not None and not callable(progress):
        raise TypeError(f"progress is {shown(progress)}; it must take (finished, total)")
    journal, stash, known = None, None, {}
    if resume is None or resume is True:
        stash = Stash(codec, grid)
        known = stash.read()
    elif resume is not False:
        check_writable(resume)
        journal = Journal(resume, codec)
        journal.write(known := journal.read())
    outcomes = {point: known[point] for point in grid if point in known}

    def report() -> None:
        nonlocal progress
        # A callback that has raised is not called again while the last results are saved.
        callback, progress = progress, None
        if callback is not None:
            callback(len(outcomes), len(grid))
        progress = callback

    def keep(point: Point, outcome: Outcome) -> None:
        if point not in outcomes:
            if journal is not None:
                journal.add(point, outcome)
            outcomes[point] = outcome
            report()

    def put_by() -> bool:
        """Whether a rerun will find the finished points."""
        return journal is not None or bool(stash and outcomes and stash.write(outcomes))

    def work_for(point: Point) -> Callable[[Point], Outcome]:
        return partial(work, start=outcomes[follows[point]]) if point in follows else work

    def is_ready(point: Point) -> bool:
        return point not in follows or follows[point] in outcomes

    missing = [point for point in grid if point not in outcomes]
    failures: list[BaseException] = []
    try:
        report()
        while ready := list(filter(is_ready, missing)):
            missing = [point for point in missing if not is_ready(point)]
            if executor is None:
                for point in ready:
                    keep(point, work_for(point)(point))
            else:
                failures += dispatch(executor, work_for, ready, keep)
        result = finish(outcomes)
    except KeyboardInterrupt:
        resumable = put_by()
        raise SweepInterrupted(finish(outcomes), resumable) from None
    except BaseException:
        put_by()
        raise
    if failures:
        cause = f"{type(failures[0]).__name__}: {failures[0]}".rstrip(": .")
        advice = "run again to resume" if put_by() else "the error's result holds the rest"
        count = f"{len(grid) - len(outcomes):,} of {len(grid):,}"
        raise SweepError(
            f"{count} points did not finish ({cause}); {advice}", result
        ) from failures[0]
    if stash is not None:
        stash.discard()
    return result
