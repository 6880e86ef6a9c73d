"""What the rows leave undecided, from the standard errors of the fit."""

from collections.abc import Iterator

import numpy as np

from fuseplan._studies.calibrate.numbers import NUMBERS
from fuseplan._studies.calibrate.regression import Unknowns, Vector

# However well the rows fit, no timing is taken to be better than this.
_LEAST_NOISE = 0.02
# A number is undecided if its standard error is above this share of it.
_SHARES = np.array([0.5, 0.5, 0.15, 0.15])
# Or, for an overhead near 0, above this share of the shortest row.
_NEGLIGIBLE = np.array([0.05, 0.05, 0, 0])
_REMEDIES = ("very short rows", "short rows", "large square GEMMs", "GEMMs with a small M")


def doubts(numbers: Vector, slopes: Vector, errors: Vector, unknowns: Unknowns) -> Iterator[str]:
    """`slopes` and `errors` are those of the fitted rows."""
    free = np.flatnonzero(unknowns.is_free)
    # A standard deviation that one wild row cannot inflate.
    noise = max(1.5 * float(np.median(np.abs(errors))), _LEAST_NOISE)
    tolerance = np.maximum(_SHARES * numbers / unknowns.scale, _NEGLIGIBLE)
    # In these units, a variance above 1 is too much.
    scaled = (slopes * tolerance / noise)[:, free]
    information = scaled.T @ scaled + 1e-6 * np.eye(len(free))
    covariance = np.linalg.pinv(information, hermitian=True)
    variances = covariance.diagonal()
    correlation = np.abs(covariance) / np.sqrt(np.outer(variances, variances)) - np.eye(len(free))
    pairs = set()
    for at in np.flatnonzero(variances > 1):
        if information[at, at] <= 1:
            yield (
                f"the rows hardly depend on {NUMBERS[free[at]]}, so its value means little; "
                f"add {_REMEDIES[free[at]]}, or leave it out of the fit"
            )
        else:
            pairs.add(tuple(sorted(free[[at, correlation[at].argmax()]])))
    for first, second in sorted(pairs):
        yield (
            f"the rows cannot tell {NUMBERS[first]} from {NUMBERS[second]}; add rows of other "
            "sizes and shapes, or leave one of the two out of the fit"
        )
