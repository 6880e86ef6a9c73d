"""Awkward graphs.

Small legal problems whose shapes could make the work grow faster than it must, in CPU seconds of
one run. The first table is one subgraph whose sinks all differ in shape; at a stride of 300 they
are ragged. The second is `candidates()` behind an op with many outputs, by how they are read.
"""

import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path

import fuseplan as fp
from common import (
    scaled,
    table,
)
from fuseplan._cli import main as command
from fuseplan._core.files import write_json

Op = tuple[Sequence[int], Sequence[int]]


def pointwise(shapes: list[tuple[int, int]], ops: list[Op], capacity: int, native: int) -> fp.Graph:
    tensors = [fp.Tensor(id, width, height) for id, (height, width) in enumerate(shapes)]
    operations = [fp.Operation(id, fp.OpType.POINTWISE, *op, 100) for id, op in enumerate(ops)]
    return fp.Graph(tensors, operations, fp.HardwareSpec(capacity, 20, (native, native)))


def staircase(count: int, stride: int, capacity: int = 10**9, native: int = 128) -> fp.Graph:
    """Ever taller and narrower sinks of one scalar."""
    shapes = [(stride * (at + 1), stride * (count - at)) for at in range(count)]
    return pointwise([*shapes, (1, 1)], [([count], [op]) for op in range(count)], capacity, native)


def seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def shape_figures(count: int, stride: int) -> list[object]:
    graph, ops = staircase(count, stride), range(count)
    schedule = [fp.Action(ops, fp.Config(128, 128, 1))]
    cramped = staircase(count, stride, capacity=count // 2, native=2**26)
    return [
        count,
        stride,
        seconds(lambda: fp.evaluate(graph, schedule)),
        seconds(lambda: graph.subgraph(ops).best()),
        seconds(lambda: cramped.subgraph(ops).best()),
        seconds(lambda: fp.explain(graph, schedule)),
    ]


def candidate_figures(count: int) -> list[object]:
    outputs = range(1, count + 1)

    def behind(reads: Sequence[Sequence[int]]) -> float:
        readers = [(inputs, [count + 1 + at]) for at, inputs in enumerate(reads)]
        graph = pointwise([(8, 8)] * (count + 1 + len(reads)), [([0], outputs), *readers], 10**9, 8)
        return seconds(fp.ScheduleBuilder(graph).candidates)

    singles, pairs = [[t] for t in outputs], [[t, t + 1] for t in outputs[:-1]]
    return [count, behind([outputs]), behind(singles), behind(pairs)]


def snake_seconds(side: int) -> float:
    tensors = [fp.Tensor(id, side, side) for id in range(3)]
    product = fp.Operation(0, fp.OpType.MATMUL, [0, 1], [2], 1)
    graph = fp.Graph(tensors, [product], fp.HardwareSpec(3 * side, 1, (1, 1, side)))
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(StringIO()):
        problem, out = Path(folder, "problem.json"), Path(folder, "out.json")
        write_json(problem, graph.to_json())
        return seconds(lambda: command(["solve", str(problem), str(out), "--time-limit", "0.2"]))


def main() -> None:
    counts = scaled((500, 2000), (20,))
    rows = [shape_figures(count, stride) for stride in (128, 300) for count in counts]
    print(table(["shapes", "stride", "`evaluate`", "`best`", "`best`, no fit", "`explain`"], rows))
    rows = [candidate_figures(count) for count in scaled((10_000, 100_000), (100,))]
    print(table(["outputs", "all by one op", "each by one op", "in pairs"], rows))
    side = scaled(2**12, 2**4)
    print(f"`fuseplan solve` with a snake of {side**2:,} tiles takes {snake_seconds(side):.2f} s.")


if __name__ == "__main__":
    main()
