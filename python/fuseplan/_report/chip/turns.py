"""When single cores work. The program has only whole waves, so this reads their tiles too."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fuseplan._report.chip.records import KernelRecord

_MOST_CORES = 32
# Of a kernel's tiles and boxes. Rust lists so many in some tens of milliseconds.
_MOST_COORDINATES = 2**23

_Times = NDArray[np.float64]


class Turn(NamedTuple):
    """From a core's first compute on one tile to its last, in cycles."""

    start: float
    end: float
    name: str


def shown_cores(cores: int) -> list[int]:
    """Evenly spread. The last is among them, and idles in every ragged wave."""
    count = min(cores, _MOST_CORES)
    return [at * (cores - 1) // (count - 1) for at in range(count)] if cores > 1 else []


def turns(
    kernel: KernelRecord,
    computes: Mapping[int, Sequence[tuple[float, float]]],
    adds: Sequence[tuple[float, float, float]],
) -> dict[int, list[Turn]] | None:
    """Those of each shown core, or None if the kernel has too many tiles.

    `computes` has the starts and ends of each op's, by its number. `adds` has those of the merges,
    each with its cores.
    """
    if (plain := kernel.mapping._native.visits(kernel.index, _MOST_COORDINATES)) is None:
        return None
    bodies, _, ops = plain
    workload, loops = kernel.mapping.workload, kernel.mapping.kernels[kernel.index].loops
    shown = shown_cores(kernel.mapping.chip.cores)

    def visits(body: int) -> NDArray[np.int64]:
        """For each: its step, its core, the visit around it, and a bit for each busy compute."""
        _, _, below, _, numbers = bodies[body]
        ranks = sum(len(workload.ops[ops[at][0]].ranks) for at in below)
        return np.reshape(numbers, (-1, 4 + 2 * ranks))[:, :4]

    # For each wave, as its nest's innermost body and its step there: the times of each core.
    waves: dict[tuple[int, int], dict[int, tuple[float, float]]] = {}
    found: dict[int, list[Turn]] = {core: [] for core in shown}
    for at, (op, body, *_) in enumerate(ops):
        own = visits(body)
        own = own[(own[:, 3] >> at & 1).astype(bool)]
        times = np.reshape(computes.get(op, ()), (-1, 2))
        steps, issues = np.unique(own[:, 0], return_inverse=True)
        assert len(steps) == len(times), "a compute is issued in each step in which it is busy"
        is_shown = np.isin(own[:, 1], shown)
        own, times = own[is_shown], times[issues[is_shown]]
        while body and not loops[body - 1].spatial:
            body = bodies[body][0]
            own = visits(body)[own[:, 2]]
        if not body:
            found[0] += (Turn(start, end, "outside the waves") for start, end in times.tolist())
            continue
        for step, core, start, end in _extents(own, times):
            wave = waves.setdefault((body, step), {})
            before = wave.get(core, (start, end))
            wave[core] = min(before[0], start), max(before[1], end)
    for number, wave in enumerate(sorted(waves.values(), key=lambda x: min(x.values()))):
        for core, (start, end) in wave.items():
            found[core].append(Turn(start, end, f"wave {number}"))
    for start, end, cores in adds:
        for core in (x for x in shown if x < round(cores)):
            found[core].append(Turn(start, end, "merge"))
    return {core: _in_a_row(own) for core, own in found.items()}


def _extents(visits: NDArray[np.int64], times: _Times) -> Iterator[tuple[int, int, float, float]]:
    """For each step and core of `visits`, the first start and the last end of their `times`."""
    keys = visits[:, 0] << 32 | visits[:, 1]
    firsts, lasts = (np.unique(x, return_index=True)[1] for x in (keys, keys[::-1]))
    columns = *visits[firsts, :2].T, times[firsts, 0], times[::-1][lasts, 1]
    return zip(*(x.tolist() for x in columns), strict=True)


def _in_a_row(own: list[Turn]) -> list[Turn]:
    """A late compute overlaps the next tile's first, and a track shows one thing at a time."""
    row: list[Turn] = []
    for turn in sorted(own):
        if row and row[-1].name == turn.name:
            row[-1] = row[-1]._replace(end=max(row[-1].end, turn.end))
            continue
        if row and row[-1].end > turn.start:
            row[-1] = row[-1]._replace(end=turn.start)
        row.append(turn)
    return row
