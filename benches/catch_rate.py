"""Catching an evaluator's bugs.

One bug at a time is planted in the reference: misread rules, ragged edges, overflows, float32,
off-by-ones and checks in the wrong order. `fuseplan.testing.check` runs with its defaults on two
seeds. On the second, the evaluator gives only a total latency, unless the bug shows only in an
error. The seconds include shrinking, and the ops are those left in the shrunk case.
"""

import sys
import time
from concurrent.futures import ProcessPoolExecutor
from statistics import median
from typing import NamedTuple

from common import (
    ROOT,
    scaled,
    table,
)
from fuseplan.testing import Disagreement, check

sys.path.append(str(ROOT / "tests"))
from contest.planted_bugs import HELD_OUT, ONLY_IN_ERRORS, TUNED, latency_only, planted


class Catch(NamedTuple):
    seconds: float
    ops: int


def catch(bug: str, seed: int) -> Catch | None:
    """On every other seed, the evaluator gives nothing but a total latency."""
    full, start = planted(bug), time.process_time()
    try:
        check(latency_only(full) if seed % 2 and bug not in ONLY_IN_ERRORS else full, seed=seed)
    except Disagreement as failure:
        return Catch(time.process_time() - start, failure.graph.op_count)
    return None


def main() -> None:
    rows = []
    with ProcessPoolExecutor() as pool:
        for title, bugs in ("that the cases were tuned on", TUNED), ("held out", HELD_OUT):
            tried = list(bugs)[: scaled(None, 1)]
            runs = [pool.submit(catch, bug, seed) for bug in tried for seed in range(2)]
            found = [caught for run in runs if (caught := run.result())]
            spreads = (f"{median(x):.2g}, {max(x):.2g}" for x in zip(*found, strict=True))
            rows.append([f"{len(tried)} {title}", f"{len(found)} of {len(runs)}", *spreads])
    print(table(["bugs", "runs that caught it", "seconds: median, most", "ops: the same"], rows))


if __name__ == "__main__":
    main()
