"""A kernel as a loop nest."""

from fuseplan._core.chip.expressions import quoted
from fuseplan._core.chip.nodes import Buffer, Compute, Kernel, Loop, Node, walk
from fuseplan._core.chip.workload import Workload
from fuseplan._core.values import printable


def loop_nest(kernel: Kernel, workload: Workload) -> str:
    lines = ["    " * depth + node_line(node, workload) for depth, node in walk(kernel.body)]
    return printable("\n".join([*lines, *(f"hold {quoted(name)}" for name in kernel.hold)]))


def node_line(node: Node, workload: Workload) -> str:
    if isinstance(node, Buffer):
        operand = "" if node.operand is None else f" for operand {node.operand}"
        return f"buffer {quoted(node.tensor)}{operand}{', 2 copies' * (node.copies == 2)}"
    if isinstance(node, Loop):
        names = [x.op for _, x in walk(node.body) if isinstance(x, Compute)]
        extent = workload.ops[workload._op_ids[names[-1]]].ranks.get(node.rank) if names else None
        whole = "" if extent is None else f" in {extent:,}"
        return f"for {node.rank}{whole} by {node.tile:,}:"
    notes = {
        "on the vector unit": node.unit == "vector",
        "first operand stationary": node.stationary == 0,
        "streamed": node.streamed,
    }
    note = ", ".join(text for text, applies in notes.items() if applies)
    return workload.ops[workload._op_ids[node.op]].einsum + (f"  # {note}" if note else "")
