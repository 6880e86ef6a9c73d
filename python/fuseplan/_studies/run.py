"""Searches the points of a study that are missing, and keeps each as it comes."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import CancelledError, Executor, Future
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, Protocol, TypeVar

from fuseplan._core.checks import shown
from fuseplan._core.errors import FuseplanError
from fuseplan._core.files import StrPath, check_writable
from fuseplan._studies.journal import Journal, Stash
from fuseplan._studies.study import Found, Hardware, Plan, Point, Study

Progress = Callable[[int, int], object]

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

# On Windows, Ctrl-C cannot break a wait that has no timeout.
_POLL_SECONDS = 0.2


class SweepError(FuseplanError):
    """Some points could not be solved, as when a worker dies. `result` holds the others."""

    def __init__(self, message: str, result: Any) -> None:
        super().__init__(message)
        self.result = result

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.result)


class SweepInterrupted(KeyboardInterrupt):
    """Ctrl-C during a sweep.

    `result` holds the points that were finished, and `resumable` says whether a rerun finds them.
    """

    def __init__(self, result: Any, resumable: bool = False) -> None:
        super().__init__(result)
        self.result = result
        self.resumable = resumable


class Search(Protocol[Hardware]):
    """Chooses a study's points, some at a time, from what the earlier ones gave."""

    identity: object
    """What tells it from another search of the same study, as JSON."""

    def proposed(self, outcomes: Mapping[Hardware, Found[Any]]) -> dict[Hardware, Hardware | None]:
        """New points, each with a finished one to start from. With none, the study ends."""

    def finalists(
        self, outcomes: Mapping[Hardware, Found[Any]]
    ) -> dict[Hardware, Callable[[Hardware], Found[Any]]]:
        """The points that deserve a longer search at the end, each with that search."""

    def is_over(self) -> bool:
        """Whether its time is up."""

    def total(self, finished: int) -> int:
        """How many points it expects to finish."""


def run_study(
    study: Study[Hardware, Plan, Point],
    grid: Sequence[Hardware],
    finish: Callable[[list[Point]], _Result],
    executor: Executor | None,
    resume: StrPath | bool | None,
    progress: Progress | None,
    search: Search[Hardware] | None = None,
) -> _Result:
    """`finish` makes the result from the rows, even if the study is cut short.

    `search` adds to the grid. Given what a resume file has, it goes the same way again.
    """
    grid, follows = list(grid), study.leaders(grid)
    if executor is not None:
        _check_executor(executor)
    check_progress(progress)
    journal, stash, known = None, None, dict[Hardware, Found[Plan]]()
    if resume is None or resume is True:
        stash = Stash(study, grid, search and search.identity)
        known = stash.read()
    elif resume is not False:
        check_writable(resume)
        journal = Journal(resume, study)
        journal.write(known := journal.read())
    outcomes = {point: known[point] for point in grid if point in known}

    def report() -> None:
        nonlocal progress
        # A callback that has raised is not called again while the last results are saved.
        callback, progress = progress, None
        if callback is not None:
            callback(len(outcomes), search.total(len(outcomes)) if search else len(grid))
        progress = callback

    def keep(point: Hardware, outcome: Found[Plan]) -> None:
        if point not in outcomes:
            if journal is not None:
                journal.add(point, outcome)
            outcomes[point] = outcome
            report()

    def put_by() -> bool:
        """Whether a rerun will find the finished points."""
        return journal is not None or bool(stash and outcomes and stash.keep(known | outcomes))

    def work_for(point: Hardware) -> Callable[[Hardware], Found[Plan]]:
        start = outcomes[follows[point]].plan if point in follows else None
        return partial(study.search, start=start)

    def is_ready(point: Hardware) -> bool:
        return point not in follows or follows[point] in outcomes

    def finish_grid() -> None:
        missing = [point for point in grid if point not in outcomes]
        while ready := list(filter(is_ready, missing)):
            missing = [point for point in missing if not is_ready(point)]
            if executor is not None:
                failures.extend(_dispatch(executor, work_for, ready, keep))
                continue
            for point in ready:
                if search and outcomes and search.is_over():
                    grid.remove(point)
                else:
                    keep(point, work_for(point)(point))

    failures: list[BaseException] = []
    # These are not stored, or a rerun would go another way.
    finals: dict[Hardware, Found[Plan]] = {}
    try:
        report()
        finish_grid()
        while search and not failures and (more := search.proposed(outcomes)):
            grid += more
            follows.update((point, x) for point, x in more.items() if x is not None)
            outcomes.update((point, known[point]) for point in more if point in known)
            finish_grid()
        work = search.finalists(outcomes) if search and not failures else {}
        if executor is None:
            finals.update((point, own(point)) for point, own in work.items())
        else:
            failures += _dispatch(executor, work.__getitem__, list(work), finals.__setitem__)
        result = finish(study.repriced(grid, outcomes | finals))
    except KeyboardInterrupt:
        resumable = put_by()
        raise SweepInterrupted(finish(study.repriced(grid, outcomes | finals)), resumable) from None
    except BaseException:
        put_by()
        raise
    if failures:
        cause = f"{type(failures[0]).__name__}: {failures[0]}".rstrip(": .")
        advice = "run again to resume" if put_by() else "the error's result holds the rest"
        count = f"{len(grid) - len(outcomes) or len(failures):,} of {len(grid):,}"
        raise SweepError(
            f"{count} points did not finish ({cause}); {advice}", result
        ) from failures[0]
    if stash is not None:
        stash.discard()
    return result


def check_progress(progress: object) -> None:
    if progress is not None and not callable(progress):
        raise TypeError(f"progress is {shown(progress)}; it must take (finished, total)")


def _check_executor(executor: object) -> None:
    if hasattr(executor, "get_executor"):
        raise TypeError("executor is a Dask client; pass client.get_executor()")
    if isinstance(executor, type) or not hasattr(executor, "submit"):
        raise TypeError(f"executor is {executor!r:.60}; it must be a concurrent.futures.Executor")


def _dispatch(
    executor: Executor,
    work_for: Callable[[_Item], Callable[[_Item], _Result]],
    items: Sequence[_Item],
    keep: Callable[[_Item, _Result], None],
) -> list[BaseException]:
    """Calls `keep` on this thread for every item that succeeds, and returns the failures.

    If this thread raises, the rest is cancelled and what has finished is still kept, which may
    show `keep` an item again.
    """
    unsettled: dict[Future[_Result], _Item] = {}
    finished: SimpleQueue[Future[_Result]] = SimpleQueue()
    failures: list[BaseException] = []

    def settle(future: Future[_Result]) -> None:
        if failure := CancelledError() if future.cancelled() else future.exception():
            failures.append(failure)
        else:
            keep(unsettled[future], future.result())
        del unsettled[future]

    try:
        for item in items:
            try:
                future = executor.submit(work_for(item), item)
            except Exception as error:
                failures.append(error)
                break
            unsettled[future] = item
            future.add_done_callback(finished.put)
            while not finished.empty():
                settle(finished.get())
        while unsettled:
            try:
                future = finished.get(timeout=_POLL_SECONDS)
            except Empty:
                continue
            settle(future)
    finally:
        for future in [future for future in unsettled if not future.cancel() and future.done()]:
            settle(future)
    return failures
