"""Fitting a few bounded numbers, so that predictions over measurements come close to 1."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

Vector = NDArray[np.float64]
Ratios = Callable[[Vector], Vector]
"""From the numbers to each row's predicted latency over its measured one."""

# Errors count by their squares up to this, and in proportion beyond, so one bad row cannot rule.
_KNEE = 0.25
# A pull towards the given numbers, too weak to move any that the rows decide.
_PULL = 0.02
_NUDGE = 1e-3
_STEPS = 40
_HALVINGS = 8
_SETTLED = 1e-4


class Unknowns(NamedTuple):
    given: Vector
    least: Vector
    most: Vector
    scale: Vector
    """A change of this size is large."""
    is_free: NDArray[np.bool_]


def _loss(ratios: Vector, numbers: Vector, unknowns: Unknowns) -> float:
    errors = np.abs(np.concatenate([ratios - 1, _pull(numbers, unknowns)]))
    return float(np.where(errors < _KNEE, errors**2, _KNEE * (2 * errors - _KNEE)).sum())


def _pull(numbers: Vector, unknowns: Unknowns) -> Vector:
    return _PULL * np.arcsinh((numbers - unknowns.given) / unknowns.scale)


def slopes(ratios: Ratios, numbers: Vector, unknowns: Unknowns, step: float = _NUDGE) -> Vector:
    """How each row's ratio moves with each number, in units of that number's scale."""
    here, found = ratios(numbers), []
    for at, scale in enumerate(unknowns.scale):
        is_allowed = unknowns.least[at] <= numbers[at] + step * scale <= unknowns.most[at]
        nudge = step if is_allowed else -step
        moved = numbers + nudge * scale * (np.arange(len(numbers)) == at)
        found.append((ratios(moved) - here) / nudge if unknowns.is_free[at] else 0 * here)
    return np.column_stack(found)


def fitted(ratios: Ratios, starts: Iterable[ArrayLike], unknowns: Unknowns) -> Vector:
    """The best of the minima that are reached from `starts`."""
    allowed = (np.clip(start, unknowns.least, unknowns.most) for start in starts)
    found = (
        _descend(ratios, np.where(unknowns.is_free, x, unknowns.given), unknowns) for x in allowed
    )
    return min(found, key=lambda numbers: _loss(ratios(numbers), numbers, unknowns))


def _descend(ratios: Ratios, start: Vector, unknowns: Unknowns) -> Vector:
    """Gauss-Newton steps from `start`, each halved until it helps."""
    numbers, here = start, ratios(start)
    for _ in range(_STEPS):
        before = _loss(here, numbers, unknowns)
        step = _step(slopes(ratios, numbers, unknowns), here - 1, numbers, unknowns)
        for halving in range(_HALVINGS):
            tried = np.clip(numbers + step / 2**halving, unknowns.least, unknowns.most)
            there = ratios(tried)
            if (after := _loss(there, tried, unknowns)) < before:
                numbers, here = tried, there
                break
        if after > before * (1 - _SETTLED):
            break
    return numbers


def _step(jacobian: Vector, errors: Vector, numbers: Vector, unknowns: Unknowns) -> Vector:
    weights = np.sqrt(_KNEE / np.maximum(np.abs(errors), _KNEE))
    pull_slopes = _PULL / np.hypot(1, (numbers - unknowns.given) / unknowns.scale)
    matrix = np.vstack([jacobian * weights[:, None], np.diag(pull_slopes)])
    wanted = -np.concatenate([errors * weights, _pull(numbers, unknowns)])
    moves = unknowns.is_free.copy()
    while True:
        step = np.zeros(len(numbers))
        if moves.any():
            step[moves] = np.linalg.lstsq(matrix[:, moves], wanted, rcond=None)[0]
        # A number that would leave its range stays at the end, and the others are solved again.
        stuck = np.where(step < 0, numbers <= unknowns.least, numbers >= unknowns.most) & moves
        if not stuck.any():
            return step * unknowns.scale
        moves &= ~stuck
