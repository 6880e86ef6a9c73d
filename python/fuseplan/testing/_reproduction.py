"""A case as Python source."""

import sys
from pathlib import Path

from fuseplan._core.contest import Action, Graph, Schedule, Traversal
from fuseplan.testing._edits import sizes


def reproduction(evaluator: object, graph: Graph, schedule: Schedule, rel_tol: float | None) -> str:
    """It runs anywhere, and ends by checking the evaluator if that can be imported."""
    name, imports = _import_of(evaluator)
    tolerance = "" if rel_tol is None else f", rel_tol={rel_tol!r}"
    call = f"fp.testing.check({name}, cases=[(graph, schedule)]{tolerance})"
    lines = [
        "import fuseplan as fp",
        "",
        "graph = fp.Graph.from_json({",
        *(f"    {key!r}: {value!r}," for key, value in graph.to_json().items()),
        "})",
        "schedule = fp.Schedule([",
        *(f"    {_source(action)}," for action in schedule),
        "])",
        *([*imports, call] if imports else [f"# Where your evaluator is defined: {call}"]),
    ]
    return "\n".join(lines) + "\n"


def _source(action: Action) -> str:
    arguments = [str(list(action.operation_ids)), f"fp.Config{sizes(action.config)}"]
    if action.tensors_to_retain:
        arguments.append(f"tensors_to_retain={list(action.tensors_to_retain)}")
    if isinstance(order := action.traversal_order, Traversal):
        arguments.append(f"traversal_order=fp.Traversal.{order.name}")
    elif order:
        arguments.append(f"traversal_order={list(order)}")
    return f"fp.Action({', '.join(arguments)})"


def _import_of(evaluator: object) -> tuple[str, list[str]]:
    """The evaluator's name, and the lines that import it, if any can."""
    name, home = getattr(evaluator, "__name__", ""), getattr(evaluator, "__module__", "")
    module = sys.modules.get(home)
    if getattr(module, name, None) is not evaluator:
        return "evaluator", []
    file = getattr(module, "__file__", None)
    statement = f"from {home} import {name} as evaluator"
    if home == "__main__":
        # Importing a script would run it. In a notebook, the source is pasted beside the function.
        return (name, []) if file else ("evaluator", [statement])
    if not file:
        return name, []
    path = Path(file).resolve()
    folders = path.parents[home.count(".") + (path.stem == "__init__") :]
    if not folders or folders[0].is_relative_to(sys.prefix):
        return "evaluator", [statement]
    return "evaluator", [f"import sys; sys.path.append({str(folders[0])!r})", statement]
