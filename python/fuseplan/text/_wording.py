"""All that an agent reads: the rules, the graph, the state, and what its last reply did."""

from collections.abc import Iterable

from fuseplan._core.contest import Graph, ScheduleError
from fuseplan._core.wording import by, counted
from fuseplan._report.text import id_list, number
from fuseplan.text._command import EXAMPLE, FORMAT, bracketed, format_action
from fuseplan.text._position import Fix, Position
from fuseplan.text._tasks import Task

RULES = f"""\
Schedule a graph of tensor ops for the least total latency. Each reply is one step, which runs \
some ops fused. End each reply with one action on a line of its own, such as
{EXAMPLE}
or, with the optional fields, {FORMAT}
- ops must be linked by tensors that they share. Each input must be a graph input, stored, \
resident, or made in this step. An op may run again in a later step, at its full cost.
- A tensor that is made and read in one step costs no traffic and no room, but it is not stored: \
if a later step also reads it, it must be retained or made again. The step's other outputs are \
stored.
- retain (optional) keeps tensors made in this step whole in fast memory, instead of storing them. \
They are resident for the next step only, which reads them for free, and are then gone.
- config (optional) is [w,h,k]: output tiles of h rows and w columns, and k of a MatMul's depth \
at a time. None may be over the native size, nor k over a MatMul's depth. Leave it out to get the \
best config and order. With it, you may add order=raster (the default), row_snake or column_snake.
- Each tile and each k of depth takes the longer of its compute and its loads and stores / \
bandwidth. An op's cost is for one native tile at its whole depth; a smaller tile costs the same.
- A step's slices, and all that is resident or retained, must fit in fast memory. A Pointwise \
needs all of an input along any axis on which its size is not the output's.
- A MatMul whose operand is made in the same step may compute it again for each tile. If a \
Pointwise makes it and k is below any MatMul's depth, then w (left operand) or h (right) must be \
at least that MatMul's depth. So a Pointwise cannot feed a MatMul deeper than native in one step.
You finish when every op has run and every graph output is stored. Only the total latency of a \
finished schedule scores. A refused action changes nothing, but uses up a reply."""

_MOST_LISTED = 100


def graph_text(task: Task) -> str:
    graph, hardware = task.graph, task.graph.hardware
    w, h, k = (*hardware.native_granularity, hardware.native_granularity[0])[:3]
    lines = [
        "GRAPH (shapes are rows x columns; a MatMul's depth is its left operand's columns)",
        f"fast memory {hardware.fast_memory_capacity} elements, "
        f"bandwidth {hardware.slow_memory_bandwidth:g}, native [w,h,k] = {bracketed((w, h, k))}",
        f"inputs: {_shaped(graph, sorted(graph.graph_input_tensor_ids)) or 'none'}",
    ]
    for op in graph.operations:
        operands = ",".join(f"T{tensor}" for tensor in op.input_tensor_ids)
        line = f"op {op.id}: {_shaped(graph, op.output_tensor_ids)}"
        line += f" = {op.op_type.value}({operands}), cost {op.base_cost:g}"
        if readers := sorted(graph.op_successors[op.id]):
            line += f", read by op {','.join(map(str, readers))}"
        lines.append(line)
    lines.append(f"outputs: {_tensors(graph.graph_output_tensor_ids)}")
    if task.unfused_latency is not None:
        lines.append(f"Running each op alone, where it fits, takes {number(task.unfused_latency)}.")
    return "\n".join(lines)


def state_text(position: Position, replies_left: int) -> str:
    graph, builder = position.graph, position.builder
    left = [op for op in range(graph.op_count) if op not in position.ran]
    lines = [
        "STATE",
        f"latency so far {number(builder.total_latency)}, replies left {replies_left}",
        f"ops left: {_ops(left)}",
        f"ops whose inputs are ready: {_ops(builder.ready_ops)}",
    ]
    if position.stored:
        lines.append(f"stored: {_tensors(position.stored)}")
    if position.resident:
        lines.append(f"resident, for your next step only: {_tensors(position.resident)}")
    if position.lost:
        lines.append(f"lost, so make again before reading: {_with_makers(graph, position.lost)}")
    if position.owed:
        owed = _with_makers(graph, position.owed)
        lines.append(f"graph outputs not stored, so make again without retaining: {owed}")
    return "\n".join([*lines, "What is your next SCHEDULE line?"])


def acceptance_text(before: Position, after: Position) -> str:
    step = after.last_step
    text = f"ACCEPTED {format_action(step)} with latency {number(step.latency)}"
    if again := before.ran.intersection(step.operation_ids):
        text += f" (op {_ops(sorted(again))} ran again)"
    return text


def refusal_text(error: ScheduleError, fix: Fix) -> str:
    detail = error.detail if error.code == "malformed" else error.detail.replace("subgraph", "step")
    lines = [f"REFUSED ({error.code}): {detail}.", fix.advice]
    if fix.command:
        lines.append(f"This would be accepted, though it may be slow: {format_action(fix.command)}")
    return "\n".join(filter(None, lines))


def ending_text(position: Position, score: float) -> str:
    if position.builder.done:
        return f"FINISHED with latency {number(position.builder.total_latency)}: score {score:.3f}"
    graph = position.graph
    if missing := graph.op_count - len(position.ran):
        reason = f"(ops_missing): {counted(missing, 'op')} never ran"
    else:
        reason = f"(output_not_stored): {_tensors(position.owed)} never reached slow memory"
    return f"OUT OF REPLIES {reason}: score 0"


def _ops(ops: list[int]) -> str:
    return id_list(ops, most=_MOST_LISTED) if ops else "none"


def _tensors(tensors: Iterable[int]) -> str:
    return ",".join(f"T{tensor}" for tensor in sorted(tensors))


def _shaped(graph: Graph, tensors: Iterable[int]) -> str:
    shapes = (graph.tensors[tensor] for tensor in tensors)
    return ", ".join(f"T{t.id} {by((t.height, t.width))}" for t in shapes)


def _with_makers(graph: Graph, tensors: list[int]) -> str:
    return ", ".join(f"T{tensor} (op {graph.tensor_producer[tensor]})" for tensor in tensors)
