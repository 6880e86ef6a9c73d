"""The simulator's speed beside that of another build, on the same inputs in the same run.

    python benches/against_release.py [PYTHON | REVISION]

The other build is that of another interpreter, or of a git revision, which is built once into
`build/`. Each side runs in a process of its own, and they take turns, so that a change in the
machine's speed touches both alike. The run fails if their numbers differ.
"""

import argparse
import os
import pickle
import random
import statistics
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import fuseplan as fp
from common import ROOT, contest_graph, require_release_build
from fuseplan import generate
from fuseplan._report.text import table
from simulator import cases as one_shape_cases

RELEASE = "26f819d"
ROUNDS = 4
MIXED_ROWS = 2048
MIXED_CASES = 60
# Sums in another order differ by about this much, relatively.
ROUNDING = 1e-12


Group = tuple[fp.Graph, list[int]]


class Case(NamedTuple):
    problem: dict[str, Any]
    ops: list[int]
    configs: np.ndarray


class Side:
    """A process that runs `against_release_worker.py`."""

    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        self._process = process

    def ask(self, *request: object) -> Any:
        assert self._process.stdin
        assert self._process.stdout
        pickle.dump(request, self._process.stdin)
        self._process.stdin.flush()
        try:
            return pickle.load(self._process.stdout)
        except EOFError:
            sys.exit(f"{self._process.args!r} ended early")


@contextmanager
def side(python: str, environment: dict[str, str]) -> Iterator[Side]:
    command = [python, str(Path(__file__).with_name("against_release_worker.py"))]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, env=environment) as process:
        yield Side(process)


def interpreter_of(other: str) -> str:
    if Path(other).is_file():
        return other
    git = ["git", "-C", str(ROOT)]
    found = subprocess.run(
        [*git, "rev-parse", "-q", "--verify", f"{other}^{{commit}}"],
        capture_output=True,
        text=True,
        check=False,
    )
    if found.returncode:
        sys.exit(f"{other} is neither an interpreter nor a revision of this repository")
    folder = ROOT / "build" / f"revision-{found.stdout[:12]}"
    python, source, done = folder / "bin" / "python", folder / "source.tar.gz", folder / ".built"
    if not done.exists():
        print(f"Building {other} into {folder}; that takes a few minutes, once.")
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([*git, "archive", "--prefix=source/", "-o", source, other], check=True)
        install = [python, "-m", "pip", "install", "--quiet", source, f"numpy=={np.__version__}"]
        subprocess.run(install, check=True, env=without("PYTHONPATH", "PYO3_PYTHON"))
        done.touch()
    return str(python)


def without(*names: str) -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name not in names}


def graphs() -> Iterator[fp.Graph]:
    yield from map(contest_graph, range(1, 25))
    for family in generate.FAMILIES:
        for seed in range(6):
            memory = "loose" if seed % 3 == 2 else "tight"
            yield generate.graph(family, seed=seed, ragged=seed % 2 == 1, memory=memory)


def grown_group(graph: fp.Graph, dice: random.Random) -> list[int]:
    """Up to ten ops that are linked by their tensors, as a search would try them."""
    ops = {dice.randrange(graph.op_count)}
    for _ in range(dice.randint(1, 9)):
        op = dice.choice(sorted(ops))
        readers = (graph.tensor_consumers[tensor] for tensor in graph.get_op(op).input_tensor_ids)
        ops.add(
            dice.choice(sorted(graph.op_predecessors[op].union(graph.op_successors[op], *readers)))
        )
    return sorted(ops)


def projections(shapes: int, dice: random.Random) -> Group:
    """One input times several weights. Groups of real graphs seldom have so many shapes."""
    height, depth = dice.choice([256, 500, 1024]), dice.choice([128, 200, 512])
    widths = dice.sample(range(64, 2048, 32), shapes)
    problem = {
        "heights": [height, *[depth] * shapes, *[height] * shapes],
        "widths": [depth, *widths, *widths],
        "inputs": [[0, 1 + op] for op in range(shapes)],
        "outputs": [[1 + shapes + op] for op in range(shapes)],
        "base_costs": [dice.choice([2, 8, 32]) * depth for _ in widths],
        "op_types": ["MatMul"] * shapes,
        "fast_memory_capacity": 30_000 * shapes,
        "slow_memory_bandwidth": 20,
        "native_granularity": [128, 128],
    }
    return fp.Graph.from_json(problem), list(range(shapes))


def mixed_groups() -> dict[str, list[Group]]:
    """By their number of sink shapes, in random order."""
    dice, found = random.Random(0), defaultdict(list)
    for graph in graphs():
        for ops in sorted({tuple(grown_group(graph, dice)) for _ in range(150)}):
            roles = graph.subgraph(ops).roles.items()
            sinks = (
                graph.get_tensor(t) for t, role in roles if role is fp.TensorRole.BOUNDARY_OUTPUT
            )
            found[len({(sink.height, sink.width) for sink in sinks})].append((graph, list(ops)))
    real = {str(shapes): dice.sample(found[shapes], len(found[shapes])) for shapes in (2, 3)}
    return real | {
        str(shapes): [projections(shapes, dice) for _ in range(4)] for shapes in (4, 8, 12)
    }


def mixed_cases(groups: list[Group]) -> Iterator[Case]:
    """Those that fit, with legal configs whose `k` is at most that of the best."""
    draw = np.random.default_rng(0)
    for graph, ops in groups:
        subgraph = graph.subgraph(ops)
        if best := subgraph.best():
            config = best.action.config
            most = [*graph.hardware.native_granularity[:2], config.k]
            configs = draw.integers(1, most, (2 * MIXED_ROWS, 3), endpoint=True)
            configs[0] = config.w, config.h, config.k
            legal = configs[subgraph.evaluate_configs(configs).status == fp.Status.OK]
            yield Case(graph.to_json(), ops, draw.choice(legal, MIXED_ROWS))


def compare(sides: list[Side], work: str, cases: list[Case], tolerance: float) -> list[object]:
    """The mean nanoseconds of each side, their ratio, and the least and median ratio of a case."""
    times = []
    for case in cases:
        request = case.problem, case.ops, case.configs.tobytes()
        theirs, ours = (np.frombuffer(one.ask("load", work, *request)) for one in sides)
        if not np.allclose(ours, theirs, rtol=tolerance, atol=0):
            sys.exit(f"{work} differs on ops {case.ops} of {case.problem}")
        times.append(np.min([[one.ask("time") for one in sides] for _ in range(ROUNDS)], axis=0))
    other, this = np.mean(times, axis=0) * 1e9
    ratios = [theirs / ours for theirs, ours in times]
    figures = [other, this, other / this, statistics.median(ratios), min(ratios)]
    return [len(cases), *(f"{figure:,.1f}" for figure in figures)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("other", nargs="?", default=RELEASE, help="an interpreter or a revision")
    python = interpreter_of(parser.parse_args().other)
    require_release_build()
    one_shape = [Case(case.graph.to_json(), case.ops, case.configs) for case in one_shape_cases()]
    by_shapes = {"1": one_shape} | {
        shapes: list(islice(mixed_cases(groups), MIXED_CASES))
        for shapes, groups in mixed_groups().items()
    }
    header = ["shapes", "cases", "other, ns", "this, ns", "gain", "median gain", "least gain"]
    with side(python, without("PYTHONPATH")) as other, side(sys.executable, without()) as this:
        for work, title in [
            ("evaluate_configs", "A config of evaluate_configs, on one thread in all three orders"),
            ("evaluate", "One Subgraph.evaluate call from Python, in all three orders"),
            ("best", "One Subgraph.best call"),
        ]:
            rows = [
                [shapes, *compare([other, this], work, cases, 0 if shapes == "1" else ROUNDING)]
                for shapes, cases in by_shapes.items()
            ]
            print(f"\n{title}\n{table(header, rows, left=['shapes'])}")
    print(f"\nOne shape gave the same bits, and several the same numbers to {ROUNDING:g}.")


if __name__ == "__main__":
    main()
