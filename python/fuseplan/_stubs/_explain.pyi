from collections.abc import Iterable, Sequence
from typing import TypeAlias

from fuseplan._base.models import Action
from fuseplan._explain.records import ExplainedSubgraph
from fuseplan._stubs._simulate import NativeGraph

__all__ = ["explain_schedule", "fusion_attempts", "schedule_spans"]

_Names: TypeAlias = Sequence[str | None] | None
_Pair: TypeAlias = tuple[int, int]
_Span: TypeAlias = tuple[float, float, float, _Pair, _Pair, _Pair | None]
_Attempt: TypeAlias = tuple[
    str, list[int], tuple[str, str] | None, tuple[float, list[int | Action]] | None
]

def explain_schedule(
    graph: NativeGraph, actions: Iterable[Action], labels: tuple[_Names, _Names, _Names]
) -> tuple[ExplainedSubgraph, ...]: ...
def schedule_spans(
    graph: NativeGraph, actions: Iterable[Action], most: int
) -> list[list[_Span]]: ...
def fusion_attempts(
    graph: NativeGraph, actions: Iterable[Action], op_a: int, op_b: int
) -> tuple[_Pair, list[_Attempt]]: ...
