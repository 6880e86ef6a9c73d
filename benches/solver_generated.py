"""The solver on generated graphs: a second against a long search, and 10,000 ops against greedy."""

import argparse
import itertools
import resource
import signal
import statistics
import threading
import time

import fuseplan as fp
from common import require_release_build
from fuseplan import generate


def convergence(long_seconds: float, first_seed: int) -> None:
    print(f"\n1 s, for three seeds, over the best of those and of {long_seconds} s")
    excesses = []
    kinds = itertools.product(generate.FAMILIES, ("tight", "loose"), (60, 200))
    for seed, (family, memory, ops) in enumerate(kinds, first_seed):
        graph = generate.graph(family, ops=ops, seed=seed, ragged=seed % 3 == 0, memory=memory)
        short = [fp.solve(graph, 1, seed=run).latency for run in range(3)]
        best = min(*short, fp.solve(graph, long_seconds, seed=3).latency)
        excesses += [latency / best - 1 for latency in short]
        print(f"{family:12}{memory:6}{ops:4} ops", *(f"{e:7.2%}" for e in excesses[-3:]))
    print(
        f"within 0.5%: {sum(excess <= 0.005 for excess in excesses)} of {len(excesses)}; "
        f"mean {statistics.mean(excesses):.2%}, worst {max(excesses):.2%}"
    )


def interrupt_delay(graph: fp.Graph) -> float:
    """Seconds from Ctrl-C until `solve` has returned."""
    sent = []

    def interrupt() -> None:
        sent.append(time.perf_counter())
        signal.raise_signal(signal.SIGINT)

    timer = threading.Timer(0.3, interrupt)
    timer.start()
    fp.solve(graph, 10)
    timer.cancel()
    return time.perf_counter() - sent[0] if sent else float("nan")


def scale() -> None:
    print("\n10,000 ops")
    for family in generate.FAMILIES:
        graph = generate.graph(family, ops=10_000, memory="loose")
        greedy = fp.evaluate(graph, fp.greedy_schedule(graph)).total_latency
        late = []
        for limit in (0, 0.1, 10):
            started = time.perf_counter()
            solution = fp.solve(graph, limit)
            late.append(time.perf_counter() - started - limit)
        latency = fp.evaluate(graph, solution.schedule).total_latency
        print(
            f"{family:12} 10 s gives {latency / greedy:.3f} of greedy; at most "
            f"{max(late) * 1e3:.0f} ms late; Ctrl-C takes {interrupt_delay(graph) * 1e3:.0f} ms"
        )
    print(f"peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--long", type=float, default=30, help="the long search's seconds")
    parser.add_argument("--seed", type=int, default=1000, help="the first graph's seed")
    args = parser.parse_args()
    require_release_build()
    scale()
    convergence(args.long, args.seed)


if __name__ == "__main__":
    main()
