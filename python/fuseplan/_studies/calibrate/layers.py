"""The layers that a row of measurements can name, each of `M`, `K` and `N`."""

from fuseplan._core.chip.workload import Workload, WorkloadBuilder

_UP, _DOWN = "up[m,n] += x[m,k] * w_up[k,n]", "y[m,k] += hidden[m,n] * w_down[n,k]"
_GATE = "gate[m,n] += x[m,k] * w_gate[k,n]"

LAYERS = {
    "gemm": [_UP],
    "ffn_erf": [_UP, "hidden[m,n] = gelu(up[m,n])", _DOWN],
    "ffn_gated": [_GATE, _UP, "hidden[m,n] = silu(gate[m,n]) * up[m,n]", _DOWN],
}


def layer(kind: str, m: int, k: int, n: int) -> Workload:
    builder, einsums = WorkloadBuilder(), LAYERS[kind]
    builder.input("x", (m, k))
    for name, shape, reader in (
        ("w_gate", (k, n), _GATE),
        ("w_up", (k, n), _UP),
        ("w_down", (n, k), _DOWN),
    ):
        if reader in einsums:
            builder.weight(name, shape)
    for einsum in einsums:
        builder.op(einsum)
    return builder.build()
