"""The functions of a vector op: what each takes, costs and computes. Truth is 1 and falsehood 0."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fuseplan._core import flops


class Function(NamedTuple):
    arguments: int
    operations: int
    apply: Callable[..., Any]


_erf = np.vectorize(math.erf, otypes=[float])


def _sigmoid(x: Any) -> Any:
    return np.exp(-np.logaddexp(0, -x))


def _gelu_tanh(x: Any) -> Any:
    return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


def _on_integers(function: Callable[[Any, Any], Any]) -> Function:
    return Function(2, 1, lambda a, b: function(np.int64(a), np.int64(b)))


def _from_numpy(arguments: int, operations: int, names: str) -> dict[str, Function]:
    """A name is `ours` or `ours:numpy's`."""
    pairs = (name.partition(":") for name in names.split())
    return {a: Function(arguments, operations, getattr(np, b or a)) for a, _, b in pairs}


FUNCTIONS = {
    **_from_numpy(1, 1, "neg:negative abs square reciprocal sign floor ceil round:rint trunc"),
    **_from_numpy(1, 1, "isnan isinf logical_not"),
    **_from_numpy(1, flops.TRANSCENDENTAL, "exp log sqrt tanh sin cos tan sinh cosh"),
    **_from_numpy(1, flops.TRANSCENDENTAL, "arcsin arccos arctan arcsinh arccosh arctanh"),
    **_from_numpy(2, 1, "add sub:subtract mul:multiply div:divide mod fmod maximum minimum"),
    **_from_numpy(2, 1, "equal not_equal less less_equal greater greater_equal"),
    **_from_numpy(2, 1, "logical_and logical_or logical_xor"),
    **_from_numpy(2, flops.TRANSCENDENTAL, "pow:power"),
    **_from_numpy(3, 1, "where"),
    **_from_numpy(3, 2, "clip"),
    **{f"bitwise_{x}": _on_integers(getattr(np, f"bitwise_{x}")) for x in ("and", "or", "xor")},
    "codebook": Function(17, 1, lambda code, *entries: np.choose(np.int64(code) % 16, entries)),
    "cast": Function(1, 1, lambda x: x),
    "relu": Function(1, 1, lambda x: np.maximum(x, 0)),
    "erf": Function(1, flops.TRANSCENDENTAL, _erf),
    "rsqrt": Function(1, flops.TRANSCENDENTAL, lambda x: 1 / np.sqrt(x)),
    "sigmoid": Function(1, flops.SIGMOID, _sigmoid),
    "silu": Function(1, flops.SILU, lambda x: x * _sigmoid(x)),
    "gelu": Function(1, flops.GELU, lambda x: x / 2 * (1 + _erf(x / math.sqrt(2)))),
    "gelu_tanh": Function(1, flops.GELU, _gelu_tanh),
}

OPAQUE = "opaque"
"""`opaque(n, ...)` costs `n` operations and reads the rest. It can be priced, but not run."""
LOOKUP = "lookup"
"""The value of a lookup. Its arguments say which element of the table is picked on each axis."""

REDUCTIONS = {"sum": np.add, "max": np.maximum, "min": np.minimum, "prod": np.multiply}
