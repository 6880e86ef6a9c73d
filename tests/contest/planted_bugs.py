"""Evaluators with one mistake each: copies of the reference in which a piece of text is replaced.

`TUNED` are those that `check` was developed against. It was not changed for those `HELD_OUT`.
"""

import sys
import types
from pathlib import Path

import fuseplan as fp

_MODULES = ("_subgraph", "_steps", "_legality", "_schedule")
_HELPERS = """
import numpy as np
def wrapped(number, bits):
    return (number + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)
"""


def swapped(first, second):
    """Two checks of a subgraph, in the wrong order."""
    lines = [f"        rules.check_{name}\n" for name in (first, second)]
    return "".join(lines), "".join(reversed(lines))


TUNED = {
    "ragged tiles move a full tile": ("min(run, extent - number * run)", "run"),
    "ragged depth is paid in full": ("cost * depth.length /", "cost * max(depth.length, sub.k) /"),
    "a 16-bit slice size": ("rows.length * columns.length", "rows.length * columns.length % 2**16"),
    "a 32-bit slice size": (
        "rows.length * columns.length",
        "rows.length * columns.length % 2**32",
    ),
    "a 32-bit capacity": ("room.total() > capacity", "room.total() > wrapped(capacity, 32)"),
    "float32 steps": (
        "max(step.compute_time, step.memory_time)",
        "np.float32(max(step.compute_time, step.memory_time))",
    ),
    "float32 capacity check": (
        "room.total() > capacity",
        "np.float32(room.total()) > np.float32(capacity)",
    ),
    "a full memory is refused": ("room.total() > capacity", "room.total() >= capacity"),
    "one element too many fits": ("room.total() > capacity", "room.total() > capacity + 1"),
    "whole-number division by bandwidth": ("stored)) / bandwidth", "stored)) // bandwidth"),
    "no reuse at a snake's turn": (
        "        last = sub.step_count",
        "        if sub.order == 'row_snake' and tile[1] == (sub.grid()[1] - 1) * (tile[0] % 2):\n"
        "            previous_held = set()\n"
        "        last = sub.step_count",
    ),
    "column snake never turns": ("_there_and_back(rows, lap=j)", "range(rows)"),
    "tiles are numbered by columns": ("divmod(number, columns)", "divmod(number, rows)[::-1]"),
    "slices are remembered for ever": ("False, jobs, held", "False, jobs, held | previous_held"),
    "operand jobs are kept for free": ("False, jobs, held", "False, jobs | previous_jobs, held"),
    "an empty tile forgets nothing": (
        "False, jobs, held",
        "False, jobs or previous_jobs, held or previous_held",
    ),
    "col 0 is k 0": ("return Part(kind, number,", "return Part('k', number,"),
    "base cost covers one native k": (
        "/ sub.depth[op_id]",
        "/ min(sub.depth[op_id], sub.native_k)",
    ),
    "native k is native h": ("else native[0]", "else native[1]"),
    "the epilogue runs first": ("if s == steps - 1:", "if s == 0:"),
    "operand jobs pay padding": (
        "ceil_div(extent, native) * part.length / extent",
        "ceil_div(part.length, native)",
    ),
    "retained sinks are stored": ("if t in sub.stored]", "]"),
    "retained tensors reach slow memory": ("|= sub.stored", "|= sub.sinks"),
    "ephemerals are stored for others": ("|= sub.stored", "|= sub.producer.keys() - sub.retained"),
    "residents stay": ("resident = sub.retained", "resident = resident | sub.retained"),
    "an unread resident takes no room": (
        "sub.retained | sub.resident.keys()",
        "sub.retained | sub.resident.keys() & sub.tensors.keys()",
    ),
    "inputs may be retained": (
        "sub.retained - sub.producer.keys()",
        "sub.retained - {*sub.tensors}",
    ),
    "accumulators take room of their own": (
        "max(tile_zero_room(sub.sinks), tile_zero_room(accumulators), key=Counter.total)",
        "tile_zero_room({*sub.sinks, *accumulators})",
    ),
    "accumulators take no room": ("if sub.step_count(ops) > 1:", "if False:"),
    "the last step's slices take no room": ("in held_last if", "in () if"),
    "a whole input is sliced too": (
        "if piece[0] not in whole]",
        "if piece[0] not in whole or {piece[1].kind, piece[2].kind} != {'all'}]",
    ),
    "the prologue rule spares unsplit MatMuls": (
        "and value < depth:",
        "and value < depth > sub.k:",
    ),
    "the prologue rule is off by one": ("and value < depth:", "and value <= depth:"),
    "k is held to the deepest MatMul only": (
        'op {op}", depth))',
        'op {op}", max(sub.depth.values())))',
    ),
    "an order may repeat a tile": (
        "sorted(order) != list(range(len(order)))",
        "min(order) < 0 or max(order) >= len(order)",
    ),
    "inputs are checked before links": swapped("connected(sub)", "inputs(sub, in_slow_memory)"),
    "retention is checked before inputs": swapped("inputs(sub, in_slow_memory)", "retained(sub)"),
    "the prologue is checked before sizes": swapped("granularity(sub)", "prologue(sub)"),
    "the order is checked before the prologue": swapped("prologue(sub)", "traversal(sub)"),
    "memory is checked last of all": (
        "    for index, sub in enumerate(subgraphs):",
        "    for index, sub in enumerate(() if error else subgraphs):",
    ),
    "the failing subgraph counts from 1": (
        "rule.detail, index) from",
        "rule.detail, index + 1) from",
    ),
    "ops are a 64-bit mask": ("ran.update(sub.ops)", "ran.update(op % 64 for op in sub.ops)"),
    "equal sizes are chained": (
        "self.shape(tensor) == self.output_shape(op)",
        "np.prod(self.shape(tensor)) == np.prod(self.output_shape(op))",
    ),
    "an 8-bit tile number": ("divmod(number, columns)", "divmod(number % 256, columns)"),
}

HELD_OUT = {
    "the grid rounds down": (
        "max(ceil_div(self.tensors[sink].width, self.w) for",
        "max(self.tensors[sink].width // self.w or 1 for",
    ),
    "a sink is live just past its edge": ("if i * self.h < self", "if i * self.h <= self"),
    "a run that just covers is not all": ("if run >= extent:", "if run > extent:"),
    "a shallow MatMul steps once more": ("if s * sub.k < depth:", "if s * sub.k <= depth:"),
    "every tile takes tile 0's steps": (
        "    steps = sub.step_count(ops)",
        "    steps = sub.step_count(ops and sub.tile_ops((0, 0)))",
    ),
    "only an extent of 1 is broadcast": (
        "if tensor.height == height else",
        "if tensor.height >= height else",
    ),
    "passes use native w for rows": ("output.height, sub.native_h", "output.height, sub.native_w"),
    "whole inputs load with tile 0": ("if first:", "if tile == (0, 0) and s == 0:"),
    "whole inputs come from step 0 only": (
        "for _, held in needs_of_steps(sub, (0, 0))",
        "for _, held in [next(needs_of_steps(sub, (0, 0)))]",
    ),
    "a tensor both resident and retained counts twice": (
        "    [(_, held_last)] =",
        "    room.update({t: tensors[t].size for t in sub.retained & sub.resident.keys()})\n"
        "    [(_, held_last)] =",
    ),
    "a resident spares its producer": (
        "if piece[0] in sub.producer:",
        "if piece[0] in sub.producer and piece[0] not in sub.resident:",
    ),
    "a shared input is no link": (
        "touching.setdefault(tensor, []).append(op)",
        "touching.setdefault(tensor, []).extend([op] * (tensor in sub.producer))",
    ),
    "k is limited without a MatMul": (
        "    for op, depth in sub.depth.items():\n        limits",
        "    limits.append(('k', sub.k, 'native k', sub.native_k))\n"
        "    for op, depth in sub.depth.items():\n        limits",
    ),
    "the prologue rule needs every MatMul split": ("if all(sub.k ==", "if any(sub.k =="),
    "a signed 32-bit tensor size": (
        "{t: tensors[t].size for t in whole",
        "{t: wrapped(tensors[t].size, 32) for t in whole",
    ),
    "a retained sink takes a tile's room too": (
        " for t in outputs if t not in sub.retained}",
        " for t in outputs}",
    ),
    "one step needs an accumulator": ("sub.step_count(ops) > 1", "sub.step_count(ops) > 0"),
    "the prologue rule swaps its axes": (
        '"w", sub.w), ("RHS", rhs, "h", sub.h)',
        '"w", sub.h), ("RHS", rhs, "h", sub.w)',
    ),
    "costs are truncated": ("        op.base_cost\n", "        int(op.base_cost)\n"),
    "outputs are checked before ops": (
        "if missing := set(derived.topological_order) - ran:",
        "if derived.graph_output_tensor_ids <= in_slow_memory and "
        "(missing := set(derived.topological_order) - ran):",
    ),
}

# These change only an error's code or subgraph, which a bare latency does not show.
ONLY_IN_ERRORS = {name for name in TUNED | HELD_OUT if "checked" in name or "failing" in name}


def planted(name):
    """The reference's `evaluate`, with that bug."""
    old, new = (TUNED | HELD_OUT)[name]
    folder = Path(fp.reference.__file__).parent
    sources = {module: (folder / f"{module}.py").read_text("utf-8") for module in _MODULES}
    assert sum(source.count(old) for source in sources.values()) == 1, f"cannot plant: {name}"

    package = sys.modules["planted"] = types.ModuleType("planted")
    for module, source in sources.items():
        copy = sys.modules[f"planted.{module}"] = types.ModuleType(f"planted.{module}")
        setattr(package, module, copy)
        source = source.replace(old, new).replace("from fuseplan.reference", "from planted")
        exec(_HELPERS + source, copy.__dict__)
    return copy.evaluate


def latency_only(evaluate):
    """As a program that has neither working sets nor error codes."""

    def bare(graph, schedule):
        try:
            return evaluate(graph, schedule).total_latency
        except fp.ScheduleError:
            return float("inf")

    return bare
