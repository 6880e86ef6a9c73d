"""Which run of an op feeds which: the edges that the pictures draw."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from fuseplan._core.contest import TensorRole
from fuseplan._report.contest.records import ExplainedTensor, SubgraphRecord

Run = tuple[int, int]
"""A subgraph's index and an op's id."""


class Wire(NamedTuple):
    tensor: ExplainedTensor
    """As the target's subgraph sees it."""
    source: Run | None
    """None for a graph input."""
    target: Run


def wires(subgraphs: Iterable[SubgraphRecord]) -> Iterator[Wire]:
    """Each op's distinct inputs. `subgraphs` must run from the schedule's start, with no gaps."""
    stored: dict[int, Run] = {}
    previous: dict[int, Run] = {}
    for subgraph in subgraphs:
        tensors = {tensor.id: tensor for tensor in subgraph.tensors}
        here = {id: (subgraph.index, op.id) for op in subgraph.ops for id in op.outputs}
        for op in subgraph.ops:
            for id in dict.fromkeys(op.inputs):
                before = previous if tensors[id].role is TensorRole.RESIDENT else stored
                yield Wire(tensors[id], here.get(id) or before.get(id), (subgraph.index, op.id))
        stored.update((id, run) for id, run in here.items() if tensors[id].moved)
        previous = here
