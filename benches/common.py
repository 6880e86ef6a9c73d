"""What the benchmarks share. `run.py` says how one becomes a section of the manual."""

import csv
import math
import os
import resource
import runpy
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import fuseplan as fp
from fuseplan import _native

ROOT = Path(__file__).resolve().parent.parent
SMOKE = "FUSEPLAN_BENCH_SMOKE"
"""The variable by which `run.py --smoke` asks for a tiny scale."""
SKIPPED = 77
"""The exit status of a benchmark that lacks something."""

_T = TypeVar("_T")

if _native.DEBUG_BUILD:
    sys.exit("this build has assertions on, so its timings mean nothing; use `make bench`")


def scaled(full: _T, smoke: _T) -> _T:
    return smoke if SMOKE in os.environ else full


def skip(reason: str) -> NoReturn:
    print(f"skipped: {reason}", file=sys.stderr)
    sys.exit(SKIPPED)


def shared(*parts: str) -> Path:
    """A path in `../shared`, which holds the contest's files, whole networks and measurements."""
    path = ROOT.parent.joinpath("shared", *parts)
    if not path.exists():
        skip(f"this benchmark needs {path}")
    return path


def shared_rows(*parts: str) -> list[dict[str, str]]:
    with shared(*parts).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def contest_graph(number: int) -> fp.Graph:
    return fp.Graph.from_json_file(shared("contest", "problems", f"mlsys-2026-{number}.json"))


def example(name: str) -> dict[str, Any]:
    """The names that a script in `examples/` defines."""
    return runpy.run_path(str(ROOT / "examples" / f"{name}.py"))


def best_time(
    work: Callable[[], object],
    *,
    repeats: int = 5,
    least_seconds: float = 0.05,
    clock: Callable[[], float] = time.perf_counter,
) -> float:
    """Seconds for one call of `work`: the best of `repeats` rounds of at least `least_seconds`."""

    def time_of(calls: int) -> float:
        start = clock()
        for _ in range(calls):
            work()
        return clock() - start

    calls, (repeats, least_seconds) = 1, scaled((repeats, least_seconds), (1, 0.001))
    while (first := time_of(calls)) < least_seconds:
        calls *= 4 if first < least_seconds / 4 else 2
    return min([first, *(time_of(calls) for _ in range(repeats - 1))]) / calls


def cpu_time(work: Callable[[], object], repeats: int = 5, least_seconds: float = 0.05) -> float:
    """`best_time` for work on one thread, on a clock that other processes disturb less."""
    return best_time(work, repeats=repeats, least_seconds=least_seconds, clock=time.process_time)


def peak_megabytes() -> float:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak * (1 if sys.platform == "darwin" else 1024) / 1e6


def figure(value: object) -> str:
    """A float has three significant digits, and an integer all of its own."""
    if isinstance(value, float) and math.isfinite(value) and value:
        rounded = float(f"{value:.3g}")
        return f"{rounded:,.{max(0, 2 - math.floor(math.log10(abs(rounded))))}f}"
    return f"{value:,}" if isinstance(value, int) else str(value)


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Markdown, with the first column to the left. Printed, it ends its paragraph."""
    lines = [headers, ["---", *["--:"] * (len(headers) - 1)], *rows]
    return "".join(f"| {' | '.join(map(figure, line))} |\n" for line in lines)
