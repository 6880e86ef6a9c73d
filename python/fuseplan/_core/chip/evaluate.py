"""Pricing a mapping, or many tilings of its trees, in Rust."""

from numpy.typing import ArrayLike

from fuseplan._core.checks import int64_array, thread_request
from fuseplan._core.chip.cost import Cost, TilingCosts
from fuseplan._core.chip.errors import malformed
from fuseplan._core.chip.mapping import Mapping, checked_mapping


def evaluate(mapping: Mapping) -> Cost:
    """What a mapping costs. Raises `MappingError` for the first rule that it breaks."""
    return checked_mapping(mapping)._native.evaluate()


def evaluate_tilings(mapping: Mapping, tiles: ArrayLike, threads: int | None = None) -> TilingCosts:
    """Prices `mapping.with_tiles(row)` for each row of an `(n, loops)` array of whole numbers.

    An illegal row gets a status and does not raise. `threads=None` uses all cores on a large
    batch; the result does not depend on it.
    """
    native, rows = checked_mapping(mapping)._native, int64_array(tiles, "tiles", malformed)
    loops = sum(len(kernel.loops) for kernel in mapping.kernels)
    if rows.shape != (0,) and rows.shape[1:] != (loops,):
        raise malformed(f"tiles has the shape {rows.shape}; it must be (n, {loops}), a tile a loop")
    return TilingCosts(
        *native.evaluate_tilings(rows.reshape(len(rows), loops), thread_request(threads))
    )
