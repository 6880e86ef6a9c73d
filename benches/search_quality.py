"""The example searches against the solver.

How far each search in `examples/` is above `fp.solve`. The solver, the genetic algorithm and the
annealer get 0.5 s each on one thread, and the beam has a width of 16. The generated graphs have 60
ops, and are of each family with tight and with loose memory.
"""

import itertools
from statistics import mean

import fuseplan as fp
from common import (
    contest_graph,
    example,
    scaled,
    table,
)

SECONDS = scaled(0.5, 0.02)
BEAM, EVOLVE = example("beam_search")["beam_search"], example("genetic")["evolve"]
ANNEAL = example("local_search")["anneal"]


def greedy(graph: fp.Graph) -> fp.Schedule:
    builder = fp.ScheduleBuilder(graph)
    builder.rollout(apply=True)
    return builder.schedule


SEARCHES = {
    "a greedy rollout": greedy,
    "beam search": lambda graph: BEAM(graph, wide=False).schedule,
    "beam search, wide": lambda graph: BEAM(graph, wide=True).schedule,
    "genetic algorithm": lambda graph: EVOLVE(graph, SECONDS),
    "annealing on the editor": lambda graph: ANNEAL(graph, SECONDS),
}


def offered_count(graph: fp.Graph, schedule: fp.Schedule, wide: bool) -> int:
    """How many of its actions are candidates where they stand, whatever their configs."""

    def choice(action: fp.Action) -> tuple[set[int], set[int]]:
        return set(action.operation_ids), set(action.tensors_to_retain)

    builder, count = fp.ScheduleBuilder(graph), 0
    for action in schedule:
        count += choice(action) in map(choice, builder.candidates(wide=wide))
        builder.apply(action)
    return count


def compare(title: str, graphs: list[fp.Graph]) -> None:
    solved = [(x, fp.solve(x, time_limit=SECONDS, threads=1)) for x in graphs[: scaled(None, 1)]]
    rows = []
    for name, search in SEARCHES.items():
        over = [fp.evaluate(x, search(x)).total_latency / best.latency - 1 for x, best in solved]
        rows.append([name, sum(x <= 0.01 for x in over), f"{mean(over):.2%}", f"{max(over):.1%}"])
    print(table([f"{len(solved)} {title}", "within 1%", "mean", "worst"], rows))
    default, wide = (
        sum(offered_count(x, best.schedule, wide) for x, best in solved) for wide in (False, True)
    )
    print(
        f"Of the solver's {sum(len(best.schedule) for _, best in solved)} actions, the default "
        f"candidates offer {default} and the wide ones {wide}.\n"
    )


if __name__ == "__main__":
    compare("contest problems", [contest_graph(number) for number in range(1, 25)])
    kinds = itertools.product(fp.generate.FAMILIES, ("tight", "loose"))
    compare("generated graphs", [fp.generate.graph(x, ops=60, memory=y) for x, y in kinds])
