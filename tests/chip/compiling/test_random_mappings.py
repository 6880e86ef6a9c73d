"""Compiled code against `fc.run` and the cost, with warnings as errors and the address sanitiser.

`--hypothesis-profile=long` takes fifty times as many mappings.
"""

import pytest
from hypothesis import settings

from chip.compiling.drawn import check, drawn

_QUICK, _SLOW = settings().max_examples // 16, settings().max_examples // 10
# Sums that finish in a wide home, and a softmax that a part makes several times.
_ONCE_WRONG = 3, 351


@pytest.mark.parametrize(
    "seed",
    [
        *_ONCE_WRONG,
        *range(1000, 1000 + _QUICK),
        *(pytest.param(100_000 + x, marks=pytest.mark.slow) for x in range(_SLOW)),
    ],
)
def test_a_legal_mapping_computes_what_run_does_and_counts_its_cost(seed, tmp_path):
    check(*drawn(seed), tmp_path, lanes=[8, 16][seed % 2])
