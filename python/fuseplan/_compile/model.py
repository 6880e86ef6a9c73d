"""A whole mapping as C files and packed weights."""

import math
from collections.abc import Mapping
from importlib import resources
from typing import Any, NamedTuple

import numpy as np

from fuseplan._compile.code import Array, Function, Source, comment
from fuseplan._compile.computes import picked
from fuseplan._compile.dram import Dram
from fuseplan._compile.formats import CompileError, Format, formats_of
from fuseplan._compile.kernels import kernel
from fuseplan._compile.plan import Plan
from fuseplan._compile.points import Loops
from fuseplan._compile.rooms import LOADS, Model, Pointers, Rooms
from fuseplan._compile.transfers import transfer
from fuseplan._compile.views import Linear, Read, View, points_of, whole_box
from fuseplan._core.chip.expressions import Expression, Operand, distinct_parts
from fuseplan._core.chip.mapping import Mapping as ChipMapping
from fuseplan._core.chip.ops import Output, Write
from fuseplan._core.chip.program import program

MOST_CORES = 1024
MOST_STATIC_BYTES = 2**30
"""Of the chip's memories together, which are static arrays."""

RUNTIME = "hooks.c", "product.c", "main.c", "hooks.h", "numbers.h", "program.h"


class Port(NamedTuple):
    """An input or an output."""

    name: str
    format: Format
    shape: tuple[int, ...]

    @property
    def bytes(self) -> int:
        return int(self.format.bytes(math.prod(self.shape)))


class Generated(NamedTuple):
    files: dict[str, str]
    weights: Array
    """Their bytes."""
    inputs: list[Port]
    outputs: list[Port]
    arena_bytes: int
    faults: list[str]
    """What each number that a run can report means, from 1."""
    results: Mapping[str, tuple[tuple[int, ...], np.dtype[Any]]] | None = None
    """The shapes and types of an ONNX model's outputs, in its order."""


def generate(
    mapping: ChipMapping, weights: Mapping[str, Array], dtypes: Mapping[str, Any]
) -> Generated:
    workload, chip = mapping.workload, mapping.chip
    pads = chip.cores * (chip.scratchpad_bytes + (chip.accumulator_bytes or 0))
    if (size := pads + (chip.shared_bytes or 0)) > MOST_STATIC_BYTES or chip.cores > MOST_CORES:
        raise CompileError(
            f"the chip has {chip.cores:,} cores and {size:,} bytes of memory beside DRAM; compiled "
            f"code can have {MOST_CORES:,} and {MOST_STATIC_BYTES:,}"
        )
    kernels, formats = program(mapping).kernels, formats_of(workload, chip, weights, dtypes)
    model = Model(mapping, formats, Source(), dram := Dram(workload, formats), [])
    calls: list[tuple[str, Pointers]] = []
    for write in workload._writes:
        calls.append(_copy_past(Pointers(model, 0), write))
    for own in kernels:
        rooms = Rooms(model, Plan(mapping, own))
        calls += _place_resident(rooms) if own.index == 0 else []
        calls.append((kernel(rooms), rooms))
        made = {compute.op.output.tensor for compute in rooms.plan.computes}
        writes = (x for x in workload._writes if x.value.parts[0].tensor in made)
        calls += [_write_rows(Pointers(model, own.index), write) for write in writes]
    outputs = [Port(x.name, _format(x, formats), x.shape) for x in workload.outputs]
    for output in dram.gathered:
        calls.append(_gather(Pointers(model, len(kernels)), output))
    dram.plan_arena()

    inputs = [Port(x.name, formats[x.name], x.shape) for x in dram.inputs]
    runtime = resources.files(__package__) / "runtime"
    files = {"model.c": _code(model, calls), "model.h": _header(model, inputs, outputs)}
    files |= {name: (runtime / name).read_text("utf-8") for name in RUNTIME}
    return Generated(files, dram.packed(weights), inputs, outputs, dram.arena_bytes, model.picks)


def _format(output: Output, formats: Mapping[str, Format]) -> Format:
    own = {formats[part.tensor] for part in output.value.parts}
    is_wide = any(x.bits > (32 if x.kind == "float" else 24) for x in own)
    is_kept = len(own) == 1 and not any(x.is_coded for x in own)
    return own.pop() if is_kept else Format("float", 64 if is_wide else 32)


def _between_kernels(
    pointers: Pointers, kind: str, about: str, function: Function
) -> tuple[str, Pointers]:
    body = "".join(f"        {line}\n" for line in function.lines())
    text = (
        "static void @(fp_core *core, void *const *dram) {\n    core->dram = dram;\n"
        f"    if (core->id == 0) {{\n{body}    }}\n    fp_end_kernel(core);\n}}\n"
    )
    return pointers.model.source.define(kind, text, about), pointers


def _loops(pointers: Pointers, ranks: Mapping[str, int], expressions: list[Expression]) -> Loops:
    """Over whole tensors in DRAM."""
    function = _once(pointers)
    loops = Loops.over(function, {rank: (0, extent) for rank, extent in ranks.items()})
    parts = (x for expression in expressions for x in distinct_parts(expression))
    operands = dict.fromkeys(x for x in parts if isinstance(x, Operand))
    tensors = pointers.model.mapping.workload.tensors
    loops.prepare(
        expressions,
        operands,
        lambda _, x: (pointers.whole(tensors[x.tensor]), tensors[x.tensor].shape),
    )
    return loops


def _copy_past(pointers: Pointers, write: Write) -> tuple[str, Pointers]:
    function, tensors = _once(pointers), pointers.model.mapping.workload.tensors
    cache, past = pointers.whole(tensors[write.name]), pointers.whole(tensors[write.past])
    size = cache.format.bytes(tensors[write.name].size)
    function.add(f"if ({cache.base} != {past.base}) memcpy({cache.base}, {past.base}, {size});")
    return _between_kernels(pointers, "past", f"{write.name} starts as {write.past}", function)


def _place_resident(rooms: Rooms) -> list[tuple[str, Pointers]]:
    """What the first kernel holds and neither loads nor makes is on the chip before it."""
    calls = []
    for buffer in rooms.plan.buffers:
        if buffer.held and buffer.writer is None and not buffer.table[:, LOADS].any():
            pointers, function = Pointers(rooms.model, 0), _once(rooms)
            near, far = rooms.view(buffer, rooms.plan.visits(0)), pointers.whole(buffer.tensor)
            transfer(function, "FP_LOAD, FP_DRAM", "FP_FREE", near.box, near, far)
            calls.append(_between_kernels(pointers, "resident", buffer.tensor.name, function))
    return calls


def _once(pointers: Pointers) -> Function:
    return Function(pointers.model.source, np.zeros(1, int))


def _write_rows(pointers: Pointers, write: Write) -> tuple[str, Pointers]:
    loops = _loops(pointers, write.ranks, [write.value, *write.places])
    cache = loops.use(
        Read(pointers.whole(pointers.model.mapping.workload.tensors[write.name]), Linear())
    )
    loops.declare(order := loops.joined(loops.lengths))
    with loops.each(order):
        at = " + ".join(picked(pointers, loops, write.places, (write.name, write.name))) or "0"
        loops.put(cache, loops.value(write.value), at)
    return _between_kernels(pointers, "rows", write.einsum, loops.function)


def _gather(pointers: Pointers, output: Output) -> tuple[str, Pointers]:
    loops, box = _loops(pointers, output.ranks, [output.value]), whole_box([*output.ranks.values()])
    view = View(pointers.base(output), 0, _format(output, pointers.model.formats), box)
    read = loops.use(Read(view, view.locate(points_of(box)[1])))
    loops.declare(order := loops.order(loops.lengths))
    with loops.each(order, ""):
        loops.put(read, loops.value(output.value))
    return _between_kernels(pointers, "output", f"{output.name} is {output.value}", loops.function)


def _code(model: Model, calls: list[tuple[str, Pointers]]) -> str:
    chip, lines = model.mapping.chip, []
    for name, own in calls:
        pointers = ", ".join(model.dram.pointers[key] for key in own.keys) or "NULL"
        number = f"  // kernel {own.kernel}" * isinstance(own, Rooms)
        lines.append(f"    {name}(core, (void *[]){{{pointers}}});{number}\n")
    memories = f"static _Alignas(64) char scratchpads[{chip.cores}][{chip.scratchpad_bytes}];\n"
    starts = "    core->pad = scratchpads[core->id];\n"
    if chip.accumulator_bytes:
        memories += (
            f"static _Alignas(64) char accumulators[{chip.cores}][{chip.accumulator_bytes}];\n"
        )
        starts += "    core->accumulators = accumulators[core->id];\n"
    if chip.shared_bytes:
        memories += (
            f"static _Alignas(64) char shared[{chip.shared_bytes}] __attribute__((unused));\n"
        )
    if slots := {x.slot for x in model.formats.values()} - {None}:
        memories += f"static _Atomic float leasts[{len(slots)}];\n"
    functions, burst = "\n".join(model.source.texts), chip.dram_burst_bytes
    return f"""\
{comment(f"A mapping for the chip {chip.name}, compiled by fuseplan.")}
//
// Read it from the end: `program` calls the kernels, a kernel issues its instructions, and each of
// those calls its site's function. Equal functions are written once, with the first one's comment.
#include "model.h"
#include "program.h"

{memories}
{functions}
typedef struct {{ char *weights, *arena; void *const *inputs, *const *outputs; }} arguments;

static void program(fp_core *core) {{
    const arguments *call = core->call;
{starts}{"".join(lines)}}}

fp_report model_run(const void *weights, void *arena, void *const *inputs, void *const *outputs) {{
    const arguments call = {{(char *)weights, arena, inputs, outputs}};
    const fp_core first = {{.cores = {chip.cores}, .burst_bytes = {burst}, .call = &call}};
    return fp_launch(first, program);
}}
"""


def _header(model: Model, inputs: list[Port], outputs: list[Port]) -> str:
    def listed(kind: str, ports: list[Port]) -> str:
        lines = [
            comment(f"{at}: {x.name}, {x.format} {list(x.shape)}") for at, x in enumerate(ports)
        ]
        sizes = ", ".join(str(x.bytes) for x in ports) or "0"
        lines += [f"#define MODEL_{kind}S {len(ports)}", f"#define MODEL_{kind}_BYTES {{{sizes}}}"]
        return "\n".join(lines)

    faults = "".join(comment(f"{at}: {x}") + "\n" for at, x in enumerate(model.picks, 1))
    return f"""\
// A mapping, compiled by fuseplan.
#ifndef MODEL_H
#define MODEL_H

#include "hooks.h"

{listed("INPUT", inputs)}

{listed("OUTPUT", outputs)}

#define MODEL_WEIGHT_BYTES {model.dram.weight_bytes}
#define MODEL_ARENA_BYTES {model.dram.arena_bytes}

// `weights` is what weights.bin holds, and `arena` is room for the tensors between kernels. Inputs
// and outputs are row-major, and no input is written. A cache that is written in place may have
// the pointer of its past, which saves copying that. The scratchpads are static, so runs must not
// overlap.
{faults and "//" + chr(10) + "// The faults that it can report:" + chr(10)}{faults}\
fp_report model_run(const void *weights, void *arena, void *const *inputs, void *const *outputs);

#endif
"""
