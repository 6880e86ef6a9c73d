"""Running tasks on an executor, and keeping each result as soon as it comes."""

from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, Executor, Future
from queue import Empty, SimpleQueue
from typing import TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

# On Windows, Ctrl-C cannot break a wait that has no timeout.
_POLL_SECONDS = 0.2


def check_executor(executor: object) -> None:
    if hasattr(executor, "get_executor"):
        raise TypeError("executor is a Dask client; pass client.get_executor()")
    if isinstance(executor, type) or not hasattr(executor, "submit"):
        raise TypeError(f"executor is {executor!r:.60}; it must be a concurrent.futures.Executor")


def dispatch(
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
