"""What one transfer moves, and what one compute takes."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from fuseplan._core.chip.chip import Chip
from fuseplan._core.chip.workload import Workload
from fuseplan.chip.reference._indices import Box, Tile
from fuseplan.chip.reference._tree import Room, Work
from fuseplan.chip.reference._unroll import Entry, Instruction, Open, output_box


class Moves(NamedTuple):
    """The bits that an entry loads and stores, or None where there is no transfer."""

    load: int | None
    store: int | None


class Effort(NamedTuple):
    """`cycles` are on the compute's own unit, and `rescale_cycles` on the vector unit before it."""

    cycles: float
    scratchpad_bits: int
    matrix_macs: int = 0
    vector_operations: float = 0
    rescale_cycles: float = 0
    table_bits: int = 0


def elements(box: Box) -> int:
    return math.prod(map(len, box))


def slices(box: Box) -> tuple[Any, ...]:
    """An index that gives a view, even of a scalar."""
    return (*(slice(run.start, run.stop, run.step) for run in box), ...)


def transfer_cycles(bits: float, chip: Chip) -> float:
    rate = chip.dram_bytes_per_second * chip.dram_efficiency / chip.clock_hz
    return bits / 8 / rate + chip.transfer_overhead_cycles


def moves(instructions: Sequence[Instruction], chip: Chip) -> dict[Entry, Moves]:
    entries: dict[Room, list[Entry]] = {}
    for instruction in instructions:
        if isinstance(instruction, Open):
            entries.setdefault(instruction.entry.room, []).append(instruction.entry)
    found = {}
    for room, own in entries.items():
        if room.may_spill and room.writer:
            partial = room.writer.partial_bits(chip)
            for entry, (begun, finished) in zip(own, _progress(room.writer, own), strict=True):
                stored = finished * room.bits + (elements(entry.box) - finished) * partial
                found[entry] = Moves(begun * partial if entry.resumes else None, stored)
            continue
        for entry in own:
            bits = elements(entry.box) * room.bits
            found[entry] = Moves(bits if room.loads else None, bits if room.stores else None)
    return found


def _progress(work: Work, entries: list[Entry]) -> list[tuple[int, int]]:
    """For each entry, how many of its elements an earlier one had, and how many no later has."""
    if all(work.plain_axes):
        return [(elements(x.box) * x.resumes, elements(x.box) * x.finishes) for x in entries]
    # The boxes' edges cut the tensor into cells, each of which a box has whole or not at all.
    edges = [
        np.unique([(run.start, run.stop) for run in runs])
        for runs in zip(*(entry.box for entry in entries), strict=True)
    ]
    sizes = reduce(np.multiply.outer, map(np.diff, edges))
    parts = [
        tuple(slice(*np.searchsorted(own, (run.start, run.stop))) for own, run in pairs)
        for pairs in (zip(edges, entry.box, strict=True) for entry in entries)
    ]
    seen, left = np.zeros(sizes.shape, bool), np.zeros(sizes.shape, np.int32)
    for part in parts:
        left[part] += 1
    counts = []
    for part in parts:
        left[part] -= 1
        cells = sizes[part]
        counts.append((int(cells[seen[part]].sum()), int(cells[left[part] == 0].sum())))
        seen[part] = True
    return counts


def effort(work: Work, tile: Tile, workload: Workload, chip: Chip) -> Effort:
    op = work.op
    points, outputs = math.prod(map(len, tile.values())), elements(output_box(work, tile))
    widths = [
        max(work.sources[at, part].bits for part in operand.parts)
        for at, operand in enumerate(op.operands)
    ]
    # A partial sum is read as well as written.
    written = 2 * work.partial_bits(chip) if work.keeps_partial_sums(chip) else work.target.bits
    if op.table is not None:
        bits = points * (workload.tensors[op.table].bits or chip.float_bits)
        return Effort(transfer_cycles(bits, chip), 0, table_bits=bits)
    if work.unit == "matrix":
        own = _on_array(
            work, tile, widths[:: -1 if work.node.stationary == 0 else 1], written, chip
        )
    else:
        operations = points * op.operations
        bits = points * sum(widths) + outputs * written
        own = Effort(1 + operations / chip.vector_lanes, bits, vector_operations=operations)
    if work.streamed_by is None:
        return own
    return own._replace(
        rescale_cycles=1 + outputs / chip.vector_lanes,
        vector_operations=own.vector_operations + outputs,
        scratchpad_bits=own.scratchpad_bits + 2 * outputs * work.partial_bits(chip),
    )


def _on_array(work: Work, tile: Tile, widths: list[int], written: int, chip: Chip) -> Effort:
    b, m, k, n = (math.prod(len(tile[rank]) for rank in work.letters[x]) for x in "BMKN")
    rows, columns = chip.array
    across = -(-n // columns)
    if chip.dataflow == "weight_stationary":
        down = -(-k // rows)
        cycles = max(m, rows) if chip.overlap_passes else 2 * rows + columns + m - 2
        bits = m * k * across * widths[0] + k * n * widths[1] + m * n * down * written
    else:
        down = -(-m // rows)
        cycles = max(k, rows) if chip.overlap_passes else rows + columns + k - 2
        bits = m * k * across * widths[0] + k * n * down * widths[1] + m * n * written
    turns = -(-b * down * across // chip.arrays)
    return Effort(turns * cycles / chip.matrix_efficiency, b * bits, matrix_macs=b * m * k * n)
