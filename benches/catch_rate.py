"""How surely and how soon `fuseplan.testing.check` finds planted bugs, and how small its cases are.

python benches/catch_rate.py [SEEDS]
"""

import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import fuseplan as fp
from common import ROOT, require_release_build
from fuseplan.testing import Disagreement, check

sys.path.append(str(ROOT / "tests"))
from contest.planted_bugs import HELD_OUT, ONLY_IN_ERRORS, TUNED, latency_only, planted


class Catch(NamedTuple):
    seconds: float
    ops: int
    subgraphs: int
    longest_axis: int


def catch(bug: str, seed: int) -> Catch | None:
    """On every other seed, the evaluator gives nothing but a total latency."""
    full, start = planted(bug), time.process_time()
    try:
        check(latency_only(full) if seed % 2 and bug not in ONLY_IN_ERRORS else full, seed=seed)
    except Disagreement as failure:
        graph, seconds = failure.graph, time.process_time() - start
        longest = max(max(tensor.width, tensor.height) for tensor in graph.tensors)
        return Catch(seconds, graph.op_count, len(failure.schedule), longest)
    return None


def row(name: str, found: list[Catch], runs: int) -> str:
    columns = (f"{statistics.median(c):>8.3g} {max(c):>8.3g}" for c in zip(*found, strict=True))
    return f"{name:<50} {len(found):>4}/{runs:<4} {' '.join(columns)}"


def main() -> None:
    require_release_build()
    seeds = int(sys.argv[1]) if sys.argv[1:] else 10
    start = time.process_time()
    summary = check(fp.reference.evaluate)
    print(f"the reference passes in {time.process_time() - start:.1f} s of CPU: {summary}")
    print(f"{'median and most':<50} {'caught':>9}", *(f"{name:>17}" for name in Catch._fields))
    with ProcessPoolExecutor() as pool:
        for title, bugs in ("TUNED ON", TUNED), ("HELD OUT", HELD_OUT):
            every = []
            runs = {bug: pool.map(catch, [bug] * seeds, range(seeds)) for bug in bugs}
            for bug, results in runs.items():
                found = list(filter(None, results))
                print(row(bug, found, seeds), flush=True)
                every += found
            print(row(f"ALL {len(bugs)} {title}", every, seeds * len(bugs)))


if __name__ == "__main__":
    main()
