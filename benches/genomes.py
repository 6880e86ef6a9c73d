"""Genomes.

Genomes a second through `evaluate_partitions` on one thread, over a 2 s run of
`examples/genetic.py` that starts with nothing cached. The ratio is to a decoder in Python, with
both on the first tenth of that run. It memoises `best()` and repairs less: it gives up on a cycle
or a misfit. The last column is on the wall clock, for a population of 10,240.
"""

import time

import numpy as np

import fuseplan as fp
from common import best_time, contest_graph, example, scaled, table
from python_decoder import PythonDecoder

SECONDS = scaled(2, 0.02)


def speed(number: int) -> list[object]:
    graph, generations, seconds = contest_graph(number), [], []

    def timed(graph: fp.Graph, labels: np.ndarray, retain: np.ndarray) -> fp.PartitionResult:
        start = time.process_time()
        result = fp.evaluate_partitions(graph, labels, retain, threads=1)
        seconds.append(time.process_time() - start)
        generations.append((labels, retain))
        return result

    example("genetic")["evolve"](graph, SECONDS, evaluate=timed)
    genomes = len(seconds) * len(generations[0][0])
    rate = genomes / sum(seconds)

    early = len(generations) // 10 + 1
    decode = PythonDecoder(graph)
    start = time.process_time()
    legal = sum(
        latency < np.inf
        for labels, retain in generations[:early]
        for latency in map(decode, labels.tolist(), retain.tolist())
    )
    ratio = (time.process_time() - start) / sum(seconds[:early])
    share = legal / (early * len(generations[0][0]))

    labels, retain = (np.concatenate(arrays) for arrays in zip(*generations[-40:], strict=True))
    wall = [best_wall(graph, labels, retain, threads) for threads in (1, 2)]
    return [number, rate, ratio, f"{share:.0%}", wall[0] / wall[1]]


def best_wall(graph: fp.Graph, labels: np.ndarray, retain: np.ndarray, threads: int) -> float:
    return best_time(lambda: fp.evaluate_partitions(graph, labels, retain, threads))


if __name__ == "__main__":
    headers = ["problem", "a second", "× Python", "legal in Python", "two threads / one"]
    print(table(headers, map(speed, scaled((5, 13, 21), (5,)))))
