"""The solver on the contest's problems.

Each problem gets 1 s on all cores, for two seeds, and the table has the worse. The reference
simulator checks every answer. *Annealer* is the best that a plain annealer found in up to 15 s.

All but the last column are under [our rules](contest/rules.md). The *record* is an estimate, good
to about 1%, of the best entry of any team, in 2 to 120 s on 8 cores. The contest's own evaluator
scored those, and it differs from our rules somewhere.
"""

import math
from statistics import geometric_mean

import fuseplan as fp
from common import contest_graph, scaled, shared_rows, table

SECONDS, SEEDS = scaled((1, 2), (0.02, 1))


def worst_solution(graph: fp.Graph, operand_fusion: bool) -> fp.Solution:
    found = [fp.solve(graph, SECONDS, seed=n, operand_fusion=operand_fusion) for n in range(SEEDS)]
    for schedule, latency in {x.schedule: x.latency for x in found}.items():
        expected = fp.reference.evaluate(graph, schedule, max_steps=None).total_latency
        assert math.isclose(latency, expected, rel_tol=1e-9), (latency, expected)
    return max(found, key=lambda solution: solution.latency)


def listed(numbers: list[int]) -> str:
    return ", ".join(map(str, numbers)) or "none"


def main() -> None:
    rows, gaps, missed, lower, impossible, beaten = [], [], [], [], [], []
    for number, known in enumerate(shared_rows("contest", "targets.csv")[: scaled(None, 4)], 1):
        graph = contest_graph(number)
        ours, plain = worst_solution(graph, True), worst_solution(graph, False)
        annealed, record = float(known["best_known"]), float(known["contest_record"] or "nan")
        limits = annealed, float(known["best_known_without_operand_fusion"])
        gaps.append(ours.gap)
        # The known latencies are rounded.
        missed += [number] * (ours.latency > limits[0] + 0.1 or plain.latency > limits[1] + 0.1)
        lower += [number] * (record + 1 < ours.latency)
        impossible += [number] * (record + 1 < ours.lower_bound)
        beaten += [number] * (ours.latency < 0.99 * record)
        bound = round(ours.lower_bound) if ours.gap else "optimal"
        others = round(plain.latency), round(annealed), round(record) if record > 0 else "none"
        rows.append([number, graph.op_count, round(ours.latency), bound, *others])
    headers = ["problem", "ops", "latency", "lower bound", "no operand fusion", "annealer"]
    print(table([*headers, "record"], rows))
    print(
        f"- {gaps.count(0)} of {len(gaps)} are proved optimal, and the geometric mean of latency / "
        f"bound is {geometric_mean(1 + gap for gap in gaps):.3f}.\n"
        f"- The annealer is ahead, with or without operand fusion, on: {listed(missed)}.\n"
        f"- The record is below our latency on: {listed(lower)}. Of those, it is also below our "
        f"lower bound, so that no schedule reaches it under our rules, on: {listed(impossible)}.\n"
        f"- Our latency is over 1% below the record on: {listed(beaten)}."
    )


if __name__ == "__main__":
    main()
