"""`evaluate_partitions` against a Python decoder, and the example against the solver."""

import argparse
import runpy
import time

import numpy as np

import fuseplan as fp
from common import ROOT, best_time, contest_graph, require_release_build
from fuseplan import generate
from python_decoder import PythonDecoder

evolve = runpy.run_path(str(ROOT / "examples" / "genetic.py"))["evolve"]


def speed(number: int) -> None:
    """Both decoders start with nothing cached, on the generations of one run of the example."""
    graph, generations, seconds = contest_graph(number), [], []

    def timed(graph: fp.Graph, labels: np.ndarray, retain: np.ndarray) -> fp.PartitionResult:
        start = time.process_time()
        result = fp.evaluate_partitions(graph, labels, retain, threads=1)
        seconds.append(time.process_time() - start)
        generations.append((labels, retain))
        return result

    evolve(graph, evaluate=timed)
    genomes = len(seconds) * len(generations[0][0])
    rate = genomes / sum(seconds)

    decode = PythonDecoder(graph)
    start = time.process_time()
    legal = sum(
        latency < np.inf
        for labels, retain in generations
        for latency in map(decode, labels.tolist(), retain.tolist())
    )
    plain = genomes / (time.process_time() - start)

    labels, retain = (np.concatenate(arrays) for arrays in zip(*generations[-40:], strict=True))
    wall = [best_wall(graph, labels, retain, threads) for threads in (1, 2)]
    print(
        f"problem {number:2}: {rate:9,.0f} genomes/s; Python {plain:7,.0f}/s, "
        f"{legal / genomes:4.0%} legal; {rate / plain:4.1f} times; "
        f"whole loop {genomes / 2:9,.0f}/s; 2 threads on {len(labels):,}: {wall[0] / wall[1]:.2f}x"
    )


def best_wall(graph: fp.Graph, labels: np.ndarray, retain: np.ndarray, threads: int) -> float:
    return best_time(lambda: fp.evaluate_partitions(graph, labels, retain, threads))


def quality(name: str, graph: fp.Graph) -> float:
    solved = fp.solve(graph, time_limit=2, threads=1).latency
    ratio = fp.evaluate(graph, evolve(graph)).total_latency / solved
    print(f"{name}: {ratio:.4f} of the solver's latency", flush=True)
    return ratio


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=["speed", "quality"])
    part = parser.parse_args().part
    require_release_build()
    if part != "quality":
        for number in 5, 13, 21:
            speed(number)
    if part != "speed":
        contest = {f"problem {number}": contest_graph(number) for number in range(1, 25)}
        generated = {
            f"{family}, {memory}": generate.graph(family, ops=60, seed=7, memory=memory)
            for family in generate.FAMILIES
            for memory in ("tight", "loose")
        }
        for graphs in contest, generated:
            ratios = [quality(name, graph) for name, graph in graphs.items()]
            print(f"within 2%: {sum(ratio <= 1.02 for ratio in ratios)} of {len(ratios)}")


if __name__ == "__main__":
    main()
