"""An episode as text, or as a picture."""

import math
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from fuseplan._core.contest import Graph
from fuseplan._core.contest.schedule_builder import Candidate
from fuseplan._report.contest.wording import ACTION_COLUMNS, action_cells
from fuseplan._report.text import id_list, number, table

# In pixels. Video encoders want a frame whose sides are multiples of 16.
_HEIGHT, _WIDTH, _MARGIN, _BAR_HEIGHT = 256, 512, 8, 32
_SMALLEST_CELL_WITH_GAP = 4

_PAPER, _WAITING, _INK = (255, 255, 255), (222, 222, 222), (0, 0, 0)
_STEP_COLOURS = np.array(
    [(0, 114, 178), (230, 159, 0), (0, 158, 115), (204, 121, 167), (86, 180, 233), (213, 94, 0)],
    np.uint8,
)


def episode_text(
    graph: Graph, taken: list[Candidate], offered: list[Candidate], bound: float
) -> str:
    ran = {op for step in taken for op in step.operation_ids}
    *_, latency = accumulate((step.latency for step in taken), initial=0.0)
    parts = [
        f"{len(ran):,} of {graph.op_count:,} ops run, "
        f"latency {number(latency)} ({latency / bound:.3f} of the bound), "
        f"resident: {id_list(taken[-1].tensors_to_retain if taken else ())}"
    ]
    for title, actions in ("step", taken), ("action", offered):
        rows = [[at, *action_cells(a.action, 12), a.latency] for at, a in enumerate(actions)]
        if rows:
            parts.append(table([title, *ACTION_COLUMNS, "latency"], rows, left=ACTION_COLUMNS))
    return "\n\n".join(parts) + "\n"


def episode_frame(graph: Graph, taken: list[Candidate], bound: float) -> NDArray[np.uint8]:
    """A cell for each op, in the colour of the last step that ran it, over a bar of their times."""
    colours = _STEP_COLOURS[np.arange(len(taken)) % len(_STEP_COLOURS)]
    ops = np.full((graph.op_count, 3), _WAITING, np.uint8)
    for step, colour in zip(taken, colours, strict=True):
        ops[list(step.operation_ids)] = colour
    frame = np.full((_HEIGHT, _WIDTH, 3), _PAPER, np.uint8)
    inside = frame[_MARGIN:-_MARGIN, _MARGIN:-_MARGIN]
    _draw_cells(inside[: -_BAR_HEIGHT - _MARGIN], ops)
    _draw_bar(inside[-_BAR_HEIGHT:], np.cumsum([step.latency for step in taken]) / bound, colours)
    return frame


def _draw_cells(area: NDArray[np.uint8], colours: NDArray[np.uint8]) -> None:
    """In rows, like text. If there are more cells than pixels, some are left out."""
    height, width, _ = area.shape
    columns = math.ceil(math.sqrt(len(colours) * width / height))
    side = min(width / columns, height / math.ceil(len(colours) / columns))
    row, down = np.divmod(np.arange(height)[:, None], side)
    column, across = np.divmod(np.arange(width), side)
    cell = (row * columns + column).astype(np.int64)
    is_drawn = (column < columns) & (cell < len(colours))
    if side >= _SMALLEST_CELL_WITH_GAP:
        is_drawn &= (down >= 1) & (across >= 1)
    area[is_drawn] = colours[cell[is_drawn]]


def _draw_bar(
    area: NDArray[np.uint8], ends: NDArray[np.float64], colours: NDArray[np.uint8]
) -> None:
    """The steps end at these multiples of the bound, which a line marks."""
    width, span = area.shape[1], ends.max(initial=2.0)
    steps = np.searchsorted(ends, np.arange(width) * span / width, side="right")
    area[:] = np.vstack([colours, np.array(_WAITING, np.uint8)])[steps]
    area[:, int(width / span)] = _INK
