"""Random chips."""

from fuseplan._core.chip.chip import ENERGIES, Chip
from fuseplan._core.dice import Dice

MOST_ROOM = 2**48


def random_chip(dice: Dice) -> Chip:
    rates = dict(zip(ENERGIES, (0.5, 1.25, 3.0, 47.0), strict=True))
    return Chip(
        clock_hz=dice.pick([1e9, 7e8]),
        scratchpad_bytes=MOST_ROOM,
        dram_bytes_per_second=dice.pick([4e9, 3e8, 1e11]),
        array=(dice.between(1, 5), dice.between(1, 5)),
        vector_lanes=dice.pick([4, 1, 7, 64]),
        arrays=dice.pick([1, 1, 2, 3]),
        dataflow="output_stationary" if dice.one_in(2) else "weight_stationary",
        overlap_passes=not dice.one_in(2),
        float_bits=dice.pick([16, 8, 32]),
        accumulator_bits=dice.pick([32, 19, 8]),
        transfer_overhead_cycles=dice.pick([0, 2.5, 20]),
        kernel_overhead_cycles=dice.pick([0, 100]),
        matrix_efficiency=dice.pick([1, 0.7]),
        dram_efficiency=dice.pick([1, 0.9]),
        energy_pj=None if dice.one_in(5) else rates,
    )
