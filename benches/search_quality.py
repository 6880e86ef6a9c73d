"""How near a beam search over the candidates comes to the solver, and what they offer of it."""

import runpy
import time
from dataclasses import dataclass
from statistics import mean

import fuseplan as fp
from common import ROOT, contest_graph, require_release_build

EXAMPLE = runpy.run_path(str(ROOT / "examples" / "beam_search.py"))
NEAR = 0.01


@dataclass
class Result:
    """The first three are shares over the solver's latency."""

    greedy: float
    first_sweep: float
    beam: float
    seconds: float
    offered: int
    actions: int


def offered_count(graph: fp.Graph, schedule: fp.Schedule, wide: bool) -> int:
    """How many of its actions are candidates where they stand, whatever their configs."""

    def choice(action: fp.Action) -> tuple[set[int], set[int]]:
        return set(action.operation_ids), set(action.tensors_to_retain)

    builder, count = fp.ScheduleBuilder(graph), 0
    for action in schedule:
        count += choice(action) in map(choice, builder.candidates(wide=wide))
        builder.apply(action)
    return count


def measure(graph: fp.Graph, solution: fp.Solution, wide: bool) -> Result:
    start = time.process_time()
    finished = list(EXAMPLE["sweeps"](graph, wide=wide))
    seconds = time.process_time() - start
    latencies = [fp.evaluate(graph, builder.schedule).total_latency for builder in finished]
    greedy = fp.ScheduleBuilder(graph).rollout(wide=wide)
    over = (latency / solution.latency - 1 for latency in (greedy, latencies[0], min(latencies)))
    offered = offered_count(graph, solution.schedule, wide)
    return Result(next(over), next(over), next(over), seconds, offered, len(solution.schedule))


def compare(title: str, graphs: dict[str, fp.Graph], solver_seconds: float) -> None:
    print(f"\n{title}: latency over that of fp.solve in {solver_seconds} s on one thread")
    columns = f"{'greedy':>8}{'1 sweep':>9}{'2 sweeps':>9}{'time':>8}{'offered':>9}"
    print(f"{'':16}{'default':>43}{'wide':>43}\n{'':16}{columns}{columns}")
    rows = []
    for name, graph in graphs.items():
        solution = fp.solve(graph, time_limit=solver_seconds, threads=1)
        rows.append([measure(graph, solution, wide) for wide in (False, True)])
        cells = (
            f"{r.greedy:8.1%}{r.first_sweep:9.2%}{r.beam:9.2%}{r.seconds:6.1f} s"
            f"{r.offered:6}/{r.actions:<2}"
            for r in rows[-1]
        )
        print(f"{name:16}{''.join(cells)}", flush=True)
    for name, results in zip(("default", "wide"), zip(*rows, strict=True), strict=True):
        print(f"  {name}:")
        for field in "greedy", "first_sweep", "beam":
            over = [getattr(result, field) for result in results]
            near = sum(share <= NEAR for share in over)
            print(
                f"    {field:12} {near} of {len(over)} within {NEAR:.0%}, "
                f"mean {mean(over):.2%}, worst {max(over):.2%}"
            )
        seconds = [result.seconds for result in results]
        offered, actions = sum(r.offered for r in results), sum(r.actions for r in results)
        print(f"    the beam takes {mean(seconds):.1f} s on average, {max(seconds):.1f} s at most")
        print(f"    {offered} of the solver's {actions} actions are offered")


if __name__ == "__main__":
    require_release_build()
    compare("contest problems", {str(n): contest_graph(n) for n in range(1, 25)}, 2)
    generated = {
        f"{family} {seed}": fp.generate.graph(
            family, ops=40, seed=seed, ragged=seed % 4 > 1, memory="loose" if seed % 2 else "tight"
        )
        for family in fp.generate.FAMILIES
        for seed in range(20, 24)
    }
    compare("generated graphs of 40 ops", generated, 1)
