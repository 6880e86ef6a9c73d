"""Tests an evaluator of your own against fuseplan's.

    pip install hypothesis
    python examples/differential_test.py

The evaluator here is a shortcut that people often write for a lone Pointwise op: the larger of its
total compute time and total memory time. That is right when all tiles are alike, and `check` finds
a small case in which they are not.
"""

import math

import fuseplan as fp
from fuseplan.testing import Disagreement, check


def my_latency(graph: fp.Graph, schedule: fp.Schedule) -> float:
    """Replace this with a call to your evaluator."""
    [op], [action] = graph.operations, schedule
    output = graph.get_tensor(op.output_tensor_ids[0])
    tiles = math.ceil(output.width / action.config.w) * math.ceil(output.height / action.config.h)
    moved = output.size * len({*op.input_tensor_ids, *op.output_tensor_ids})
    return max(tiles * op.base_cost, moved / graph.hardware.slow_memory_bandwidth)


def is_lone_pointwise(graph: fp.Graph, schedule: fp.Schedule) -> bool:
    shapes = {(tensor.width, tensor.height) for tensor in graph.tensors}
    is_lone = graph.op_count == len(schedule) == len(shapes) == 1
    return is_lone and graph.get_op(0).op_type is fp.OpType.POINTWISE


def has_even_tiles(graph: fp.Graph, schedule: fp.Schedule) -> bool:
    if not is_lone_pointwise(graph, schedule):
        return False
    tensor, config = graph.get_tensor(0), schedule[0].config
    return tensor.width % config.w == tensor.height % config.h == 0


def main() -> None:
    print("On even tiles:", check(my_latency, cases=10, legal_only=True, where=has_even_tiles))
    try:
        check(my_latency, legal_only=True, where=is_lone_pointwise)
    except Disagreement as failure:
        print("On any tiles,", failure)


if __name__ == "__main__":
    main()
