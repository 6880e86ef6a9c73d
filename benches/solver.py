"""The solver on a folder of problems, with every answer checked by the reference simulator.

A `targets.csv` beside the folder, with the contest's columns, gives the latencies to meet.
"""

import argparse
import csv
import math
import re
import statistics
import sys
import time
from pathlib import Path

import fuseplan as fp
from common import require_release_build, shared


def natural(path: Path) -> list[str]:
    return [part.zfill(12) for part in re.split(r"(\d+)", path.name)]


def solve_and_check(
    graph: fp.Graph, args: argparse.Namespace, operand_fusion: bool
) -> tuple[list[fp.Solution], float]:
    """A solution for each seed, and the longest that one took."""
    solutions, longest = [], 0.0
    for seed in range(args.seeds):
        started = time.perf_counter()
        solutions.append(fp.solve(graph, args.time_limit, seed=seed, operand_fusion=operand_fusion))
        longest = max(longest, time.perf_counter() - started)
    for schedule, latency in {s.schedule: s.latency for s in solutions}.items():
        expected = fp.reference.evaluate(graph, schedule, max_steps=None).total_latency
        if not math.isclose(latency, expected, rel_tol=1e-9):
            sys.exit(f"the solver claims {latency!r}, but the reference gives {expected!r}")
    return solutions, longest


def run(args: argparse.Namespace, operand_fusion: bool, targets: dict[str, dict[str, str]]) -> int:
    """Returns the number of runs that missed their target."""
    column = "best_known" if operand_fusion else "best_known_without_operand_fusion"
    print(f"\n{args.seeds} seeds of {args.time_limit} s against {column}")
    print(f"{'problem':16}{'best':>14}{'worst':>14}{'target':>14}{'bound':>14}  ratio  seconds")
    ratios, missed, proved = [], 0, 0
    for path in sorted(args.folder.glob("*.json"), key=natural):
        solutions, seconds = solve_and_check(fp.Graph.from_json_file(path), args, operand_fusion)
        latencies = [solution.latency for solution in solutions]
        target = float(targets.get(path.stem, {}).get(column, "nan"))
        misses = sum(latency > target * (1 + 1e-9) for latency in latencies)
        ratios.append(1 + max(solution.gap for solution in solutions))
        missed += misses
        proved += ratios[-1] == 1
        figures = min(latencies), max(latencies), target, min(s.lower_bound for s in solutions)
        print(
            f"{path.stem:16}{''.join(f'{figure:14,.1f}' for figure in figures)}"
            f"  {ratios[-1]:.3f}  {seconds:7.3f}{f'  MISSED {misses}' if misses else ''}"
        )
    print(
        f"{missed} runs missed; {proved} of {len(ratios)} proved optimal; "
        f"geometric mean of latency / bound {statistics.geometric_mean(ratios):.3f}"
    )
    return missed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="default: the contest's problems")
    parser.add_argument("--time-limit", type=float, default=1.0)
    parser.add_argument("--seeds", type=int, default=5)
    args = parser.parse_args()
    require_release_build()
    args.folder = args.folder or shared("contest", "problems")
    if not any(args.folder.glob("*.json")):
        sys.exit(f"{args.folder} holds no problems")
    table = args.folder.resolve().parent / "targets.csv"
    rows = csv.DictReader(table.read_text().splitlines() if table.exists() else [])
    targets = {row["name"]: row for row in rows}
    sys.exit(sum(run(args, operand_fusion, targets) for operand_fusion in (True, False)) > 0)


if __name__ == "__main__":
    main()
