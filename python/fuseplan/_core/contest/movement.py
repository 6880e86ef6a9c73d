"""Tile arithmetic for ops that move data from one 2-D shape to another."""

from collections.abc import Iterable, Sequence

Shape = tuple[int, int]


def runs(length: int, run: int) -> int:
    return -(-length // run)


def tiles(shape: Shape, native: Sequence[int]) -> int:
    """How many native tiles, given as `[w, h, ...]`, cover `shape`."""
    return runs(shape[0], native[1]) * runs(shape[1], native[0])


def pieces_between(source: Shape, target: Shape) -> tuple[Shape, int] | None:
    """The shape and number of pieces that share one axis with `source` and one with `target`.

    Together they are at least as large as the source, so storing them instead saves no traffic.
    None if going through them would need as much room as holding the source whole.
    """
    (height, width), (new_height, new_width) = source, target
    options = []
    for piece, count, cut, kept in (
        ((new_height, width), runs(height, new_height), height, width),
        ((height, new_width), runs(width, new_width), width, height),
    ):
        room = max(cut + count, count * kept)
        if room < height * width:
            options.append((count * piece[0] * piece[1], room, piece, count))
    return min(options)[2:] if options else None


def least_room(inputs: Iterable[Shape], output: Shape, outputs: int) -> int:
    """The working set of a Pointwise that runs alone on a 1×1 tile."""
    return outputs + sum(
        (1 if height == output[0] else height) * (1 if width == output[1] else width)
        for height, width in inputs
    )
