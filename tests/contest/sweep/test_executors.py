import multiprocessing
import os
import signal
import threading
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor

import pytest

import fuseplan as fp
from support import EXAMPLES

GRAPH = fp.Graph.from_json_file(EXAMPLES / "attention_block.json")
START_METHODS = [m for m in ("fork", "spawn") if m in multiprocessing.get_all_start_methods()]


def sweep(executor=None, **options):
    return fp.sweep(GRAPH, [2, 9_000, 60_000], [5, 20], executor=executor, iterations=50, **options)


@pytest.fixture(scope="module")
def expected():
    """This runs the solver's threads, which a later fork must survive."""
    return sweep(threads=2, resume=False)


class Tampered(Executor):
    """Hands its task number `at` to `instead`."""

    def __init__(self, executor, at=None, instead=None):
        self.executor, self.at, self.instead, self.futures = executor, at, instead, []

    def submit(self, work, *args):
        is_chosen = len(self.futures) == self.at
        self.futures.append(self.instead() if is_chosen else self.executor.submit(work, *args))
        return self.futures[-1]


@pytest.mark.parametrize("method", START_METHODS)
def test_process_pools(method, expected):
    with ProcessPoolExecutor(2, multiprocessing.get_context(method)) as pool:
        assert sweep(pool) == expected


@pytest.mark.parametrize("is_named", [True, False])
def test_a_dead_worker_loses_no_finished_point(tmp_path, expected, is_named):
    path = tmp_path / "resume.jsonl" if is_named else None
    with ProcessPoolExecutor(1, multiprocessing.get_context(START_METHODS[0])) as pool:
        fatal = Tampered(pool, 4, lambda: pool.submit(os._exit, 1))
        with pytest.raises(fp.SweepError, match=r"2 of 6 .*BrokenProcessPool") as raised:
            sweep(fatal, resume=path)
        assert [p.status == "unfinished" for p in raised.value.result] == [False] * 4 + [True] * 2
        with pytest.raises(fp.SweepError, match="2 of 6"):
            sweep(pool, resume=path)
    with ThreadPoolExecutor(2) as threads:
        counted = Tampered(threads)
        assert sweep(counted, resume=path) == expected
    assert len(counted.futures) == 2


def test_a_cancelled_task_does_not_hang_the_rest():
    cancelled = Future()
    cancelled.cancel()
    with ThreadPoolExecutor(1) as threads, pytest.raises(fp.SweepError, match=r"1 of 6.*Cancelled"):
        sweep(Tampered(threads, 0, lambda: cancelled))


def test_an_interrupt_cancels_what_has_not_started():
    def interrupt(finished, total):
        if finished:
            raise KeyboardInterrupt

    def block():
        first_may_end.set()
        return threads.submit(release.wait)

    first_may_end, release = threading.Event(), threading.Event()
    with ThreadPoolExecutor(1) as threads:
        threads.submit(first_may_end.wait)
        blocked = Tampered(threads, 1, block)
        try:
            with pytest.raises(fp.SweepInterrupted) as stop:
                sweep(blocked, progress=interrupt)
        finally:
            release.set()
    assert [point.status for point in stop.value.result] == ["infeasible"] + ["unfinished"] * 5
    assert all(future.cancelled() for future in blocked.futures[2:])


def test_what_is_not_an_executor():
    for executor in 4, ThreadPoolExecutor:
        with pytest.raises(TypeError, match=r"must be a concurrent\.futures\.Executor"):
            sweep(executor)


@pytest.mark.slow
def test_dask_with_a_worker_that_dies(tmp_path, expected):
    from distributed import Client, LocalCluster

    def kill_a_worker(finished, total):
        if finished == 1:
            os.kill(cluster.workers[0].pid, signal.SIGTERM)

    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            # Even with no dashboard the scheduler serves its health, by default on a fixed port.
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            local_directory=tmp_path,
        ) as cluster,
        Client(cluster) as client,
    ):
        assert sweep(client.get_executor(pure=False), progress=kill_a_worker) == expected
        with pytest.raises(TypeError, match=r"client\.get_executor\(\)"):
            sweep(client)
