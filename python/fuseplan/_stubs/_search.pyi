from collections.abc import Callable

from fuseplan._base.models import Action
from fuseplan._search.solve import Found, Settings
from fuseplan._stubs._simulate import NativeGraph

__all__ = ["baseline_schedule", "full_lower_bound", "solve_graph"]

def solve_graph(
    graph: NativeGraph, settings: Settings, callback: Callable[[Found], object] | None
) -> tuple[Found, BaseException | None]: ...
def baseline_schedule(graph: NativeGraph, fuse: bool, operand_fusion: bool) -> list[Action]: ...
def full_lower_bound(graph: NativeGraph) -> float: ...
