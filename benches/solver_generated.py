"""The solver on generated graphs.

The first table is how far 1 s is above the better of that and of 3 s from another seed, on graphs
of 200 ops that the search was not tuned on. The second is graphs of 10,000 ops with loose memory,
with limits of 0, 0.1 and 2 s. Both use all cores and the wall clock.
"""

import itertools
import signal
import threading
import time

import fuseplan as fp
from common import peak_megabytes, scaled, table
from fuseplan import generate


def excess(family: str, memory: str, seed: int) -> str:
    graph = generate.graph(family, ops=200, seed=seed, ragged=seed % 3 == 0, memory=memory)
    short = fp.solve(graph, scaled(1, 0.01)).latency
    return f"{short / min(short, fp.solve(graph, scaled(3, 0.02), seed=1).latency) - 1:.2%}"


def interrupt_delay(graph: fp.Graph) -> float:
    """Seconds from Ctrl-C until `solve` has returned."""
    sent = []

    def interrupt() -> None:
        sent.append(time.perf_counter())
        signal.raise_signal(signal.SIGINT)

    # A job in the background starts with the signal ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(0.3, interrupt)
    timer.start()
    fp.solve(graph, 10)
    timer.cancel()
    return time.perf_counter() - sent[0] if sent else float("nan")


def at_scale(family: str) -> list[object]:
    graph = generate.graph(family, ops=scaled(10_000, 300), memory="loose")
    greedy = fp.evaluate(graph, fp.greedy_schedule(graph)).total_latency
    late = []
    for limit in (0, 0.1, scaled(2, 0.1)):
        started = time.perf_counter()
        solution = fp.solve(graph, limit)
        late.append(time.perf_counter() - started - limit)
    return [family, solution.latency / greedy, max(late) * 1e3, interrupt_delay(graph) * 1e3]


def main() -> None:
    families, seeds = scaled(generate.FAMILIES, generate.FAMILIES[:1]), itertools.count(1000)
    rows = [[x, *(excess(x, kind, next(seeds)) for kind in ("tight", "loose"))] for x in families]
    print(table(["200 ops", "tight memory", "loose memory"], rows))
    headers = ["10,000 ops", "latency / greedy fusion's", "past a limit, ms", "Ctrl-C, ms"]
    print(table(headers, map(at_scale, families)))
    print(f"The process peaked at {peak_megabytes():.0f} MB.")


if __name__ == "__main__":
    main()
