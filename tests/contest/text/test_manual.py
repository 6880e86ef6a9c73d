"""Our side of the manual's comparison with FusionOps."""

import pytest

import fuseplan as fp
from support import two_matmuls

PRODUCT_THEN_POINTWISE = two_matmuls(
    inputs=[[0, 1], [3]], op_types=["MatMul", "Pointwise"], base_costs=[2000, 500]
)
RAGGED = two_matmuls(
    widths=[130] * 2,
    heights=[130] * 2,
    inputs=[[0]],
    outputs=[[1]],
    op_types=["Pointwise"],
    base_costs=[100],
)


@pytest.mark.parametrize(
    ("problem", "ops", "latency"),
    [
        (two_matmuls(), [0, 1], 6915.2),
        (two_matmuls(), [0], 4915.2),
        (PRODUCT_THEN_POINTWISE, [0, 1], 4915.2),
        (RAGGED, [0], 3576.8),
    ],
)
def test_the_latencies(problem, ops, latency):
    subgraph = fp.Graph.from_json(problem).subgraph(ops)
    assert subgraph.evaluate((128, 128, 32)).latency == pytest.approx(latency)
