"""RNN, GRU and LSTM, written out step by step.

What the inputs give to the gates does not depend on the state, so one contraction works that out
for the whole sequence. Each step then multiplies the state by the recurrent weights, and updates
it. A step reads the one before it, so no mapping can reorder or batch them.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from fuseplan._core.errors import ProblemError
from fuseplan._onnx import reader, treatments
from fuseplan._onnx.graph import views
from fuseplan._onnx.graph.arithmetic import apply, formula, named, number_in, position
from fuseplan._onnx.graph.indices import along
from fuseplan._onnx.graph.products import matmul
from fuseplan._onnx.graph.terms import COPY, Map, Number, Term
from fuseplan._onnx.node import Operator, rule
from fuseplan._onnx.rules.elementwise import FORMULAS
from fuseplan._onnx.rules.quantized import byte_range
from fuseplan._onnx.tensors import cloned

# Of all of a model's layers and directions together. The dearest step is a dozen ops.
MAX_STEPS = 8192

_X, _W, _R, _BIAS, _LENGTHS, _STATE, _CELL, _PEEPHOLES = range(8)
_DIRECTIONS = {"forward": [1], "reverse": [-1], "bidirectional": [1, -1]}
_ALSO_OPS = ("Elu", "HardSigmoid", "Softplus", "Softsign", "ThresholdedRelu")
# A formula in `x`, and its parameters' defaults.
_ACTIVATIONS: dict[str, tuple[str, dict[str, float]]] = {
    **{op.lower(): FORMULAS[op] for op in _ALSO_OPS},
    **{name: (f"{name}(x)", {}) for name in ("relu", "sigmoid", "tanh")},
    "affine": ("alpha * x + beta", {"alpha": 1, "beta": 0}),
    "leakyrelu": ("where(x < 0, alpha * x, x)", {"alpha": 0.01}),
    "scaledtanh": ("alpha * tanh(beta * x)", {"alpha": 1, "beta": 1}),
}

_Activation = Callable[..., Term]


class _Direction:
    """One pass over the sequence. The weights and the biases have the gates end to end."""

    def __init__(self, node: Operator, number: int, activations: Sequence[_Activation]) -> None:
        self.node, self.number, self.activations = node, number, activations
        self.size = node.fact(_R).shape[2]

    def gates(self, x: Term, first: int, count: int = 1) -> Term:
        return views.sliced(x, x.rank - 1, first * self.size, count * self.size)

    def vector(self, at: int, first: int, count: int = 1) -> Term:
        """Some gates of the biases or the peepholes."""
        return self.gates(_row(self.node[at], self.number), first, count)

    def product(self, x: Term, at: int, first: int, count: int) -> Term:
        """`x` times some gates' weights."""

        def part(weights: Term) -> Term:
            return self.gates(views.swapped(_row(weights, self.number)), first, count)

        if self.node.origin.op_type == "DynamicQuantizeLSTM" and number_in(x) is None:
            x = _rounded_to_bytes(x)
        y = matmul(x, cloned(_part_of(self.node[at], part)))
        return named("input" if at == _W else "recurrence", y)

    def activated(self, which: int, *terms: Term) -> Term:
        x, *others = terms
        for term in others:
            x = apply("add", x, term)
        if (bound := self.node.attribute("clip")) is not None:
            x = apply("clip", x, -bound, bound)
        return self.activations[which](x=x)


def _simple_step(way: _Direction, given: Term, h: Term) -> list[Term]:
    return [way.activated(0, given, way.product(h, _R, 0, 1))]


def _gru_step(way: _Direction, given: Term, h: Term) -> list[Term]:
    resets_late = way.node.attribute("linear_before_reset")
    fed = way.product(h, _R, 0, 3 if resets_late else 2)
    update, reset = (way.activated(0, way.gates(given, at), way.gates(fed, at)) for at in (0, 1))
    if resets_late:
        kept = way.gates(fed, 2)
        kept = apply("add", kept, way.vector(_BIAS, 5)) if way.node.has(_BIAS) else kept
        kept = apply("mul", reset, kept)
    else:
        kept = way.product(named("reset", apply("mul", reset, h)), _R, 2, 1)
    new = way.activated(1, way.gates(given, 2), kept)
    return [formula("new + update * (h - new)", new=new, update=update, h=h)]


def _lstm_step(way: _Direction, given: Term, h: Term, cell: Term) -> list[Term]:
    fed = way.product(h, _R, 0, 4)

    def gate(at: int, seen: Term) -> Term:
        peeps = [apply("mul", way.vector(_PEEPHOLES, at), seen)] if way.node.has(_PEEPHOLES) else []
        return way.activated(0, way.gates(given, at), way.gates(fed, at), *peeps)

    admit, new = gate(0, cell), way.activated(1, way.gates(given, 3), way.gates(fed, 3))
    keep = apply("sub", 1.0, admit) if way.node.attribute("input_forget") else gate(2, cell)
    cell = formula("keep * cell + admit * new", keep=keep, cell=cell, admit=admit, new=new)
    return [apply("mul", gate(1, cell), way.activations[2](x=cell)), cell]


class _Kind(NamedTuple):
    step: Callable[..., list[Term]]
    gates: int
    activations: Sequence[str]
    states: Sequence[tuple[int, str]] = ((_STATE, "state"),)


_KINDS = {
    "RNN": _Kind(_simple_step, 1, ["tanh"]),
    "GRU": _Kind(_gru_step, 3, ["sigmoid", "tanh"]),
    "LSTM": _Kind(_lstm_step, 4, ["sigmoid", "tanh", "tanh"], [(_STATE, "state"), (_CELL, "cell")]),
}


@rule(" ".join(_KINDS), treatments.RECURRENT)
def recurrent(node: Operator) -> Sequence[Term]:
    kind, orders = _KINDS[node.op_type], _orders(node)
    _check_length(node._tensors.network)
    _check_shapes(node, kind, len(orders))
    functions = _activations(node, list(kind.activations) * len(orders))
    x = _in_layout(node, node[_X])
    passes = [
        _pass(_Direction(node, at, [next(functions) for _ in kind.activations]), kind, x, order)
        for at, order in enumerate(orders)
    ]
    y, *last = (_stacked(parts) for parts in zip(*passes, strict=True))
    y = views.transposed(y, (2, 1, 0, 3) if node.attribute("layout") else (1, 0, 2, 3))
    return [y, *(_in_layout(node, state) for state in last)]


def _pass(way: _Direction, kind: _Kind, x: Term, order: int) -> list[Term]:
    """Every step's state, and the last states. Past its length, a sequence's state stands still."""
    node, (total, batch, _), steps = way.node, x.shape, _steps(way.node)
    lengths = None
    if node.has(_LENGTHS) and node.constant(_LENGTHS) != [steps] * batch:
        lengths = views.reshape(node[_LENGTHS], (batch, 1))
    given = _biased(way, way.product(views.sliced(x, 0, 0, steps), _W, 0, kind.gates), kind.gates)
    states = [_initial(way, at, batch) for at, _ in kind.states]
    history = []
    for step in range(steps)[::order]:
        new = kind.step(way, _row(given, step), *states)
        if lengths:
            pairs = zip(new, states, strict=True)
            new = [formula("where(t < n, a, b)", t=step, n=lengths, a=a, b=b) for a, b in pairs]
        states = [named(role, state) for (_, role), state in zip(kind.states, new, strict=True)]
        history.append(states[0])
    y = _stacked(history[::order])
    if lengths:
        y = formula("where(t < n, y, 0)", t=position(y.shape, along(0)), n=lengths, y=y)
        states = [formula("where(n > 0, state, 0)", n=lengths, state=state) for state in states]
    return [views.padded(y, {0: (0, total - steps)}), *states]


def _biased(way: _Direction, given: Term, gates: int) -> Term:
    """With both halves of the bias, but for a gate whose second half is reset with the state."""
    if not way.node.has(_BIAS):
        return given
    second = way.vector(_BIAS, gates, gates)
    if way.node.attribute("linear_before_reset"):
        second = views.padded(way.gates(second, 0, 2), {0: (0, way.size)})
    first = way.vector(_BIAS, 0, gates)
    return named("add_bias", formula("x + first + second", x=given, first=first, second=second))


def _initial(way: _Direction, at: int, batch: int) -> Term:
    node = way.node
    if (number := number_in(node[at]) if node.has(at) else 0.0) is not None:
        return named("start", Number((batch, way.size), number))
    return _row(_in_layout(node, node[at]), way.number)


def _in_layout(node: Operator, x: Term) -> Term:
    """To or from the layout that has the batch first, if the node uses that."""
    return views.transposed(x, (1, 0, 2)) if node.attribute("layout") else x


def _row(x: Term, at: int) -> Term:
    return views.reshape(views.sliced(x, 0, at, 1), x.shape[1:])


def _stacked(parts: Sequence[Term]) -> Term:
    return views.joined([views.reshape(x, (1, *x.shape)) for x in parts], 0)


def _part_of(weights: Term, part: Callable[[Term], Term]) -> Term:
    """Of quantised weights, only that part is widened."""
    core = views.beneath(weights)
    if not (isinstance(core, Map) and core.constant and core.function != COPY):
        return part(weights)
    like = views.like(weights)
    parts = (_part_of(like(x), part) if isinstance(x, Term) else x for x in core.arguments)
    return named(core.role or core.function, apply(core.function, *parts, bits=core.bits))


def _rounded_to_bytes(x: Term) -> Term:
    """As DynamicQuantizeLinear and then DequantizeLinear."""
    scale, zero = byte_range(x)
    codes = formula("clip(round(x / s), -zero, 255 - zero)", x=x, s=scale, zero=zero)
    return named("quantize", apply("mul", codes, scale, bits=8))


def _activations(node: Operator, defaults: Sequence[str]) -> Iterator[_Activation]:
    """Each takes the next of the alphas and betas, if it has such a parameter."""
    names = [x.decode().lower() for x in node.attribute("activations", ())] or defaults
    if len(names) < len(defaults):
        raise ProblemError(f"it has {len(names)} activations, and needs {len(defaults)}")
    given = {key: iter(node.attribute(f"activation_{key}", ())) for key in ("alpha", "beta")}
    for name in names:
        if name not in _ACTIVATIONS:
            raise ProblemError(f"its activation is {name!r}, which ONNX does not define")
        text, numbers = _ACTIVATIONS[name]
        yield partial(formula, text, **{k: float(next(given[k], n)) for k, n in numbers.items()})


def _orders(node: reader.Node) -> list[int]:
    if (direction := node.attribute("direction", "forward")) not in _DIRECTIONS:
        raise ProblemError(f"its direction is {direction!r}, which ONNX does not define")
    return _DIRECTIONS[direction]


def _steps(node: reader.Node) -> int:
    """As many as the longest sequence has, if that is known."""
    total = node.fact(_X).shape[1 if node.attribute("layout") else 0]
    if not (lengths := node.has(_LENGTHS) and node.constant(_LENGTHS)):
        return total
    if not 0 <= min(lengths) <= max(lengths) <= total:
        raise ProblemError(f"its sequences' lengths must be from 0 to {total:,}")
    return int(max(*lengths, 1))


def _check_length(network: reader.Network) -> None:
    steps = sum(_steps(x) * len(_orders(x)) for x in network.nodes if x.op_type in _KINDS)
    if steps > MAX_STEPS:
        raise ProblemError(
            f"the model's recurrent layers take {steps:,} steps in all, and the limit is "
            f"{MAX_STEPS:,}; map a shorter sequence, since every step costs the same"
        )


def _check_shapes(node: Operator, kind: _Kind, ways: int) -> None:
    """ONNX's inference looks only at the first input."""
    size, features = node.attribute("hidden_size"), node.fact(_X).shape[2]
    batch, rows = node.fact(_X).shape[0 if node.attribute("layout") else 1], kind.gates * size
    state = (batch, ways, size) if node.attribute("layout") else (ways, batch, size)
    weights = (ways, rows, features), (ways, rows, size), (ways, 2 * rows)
    for at, shape in enumerate([*weights, (batch,), state, state, (ways, 3 * size)], _W):
        if node.has(at) and (found := node.fact(at).shape) != shape:
            raise ProblemError(
                f"its input {node.inputs[at]!r} has the shape {list(found)}, not {list(shape)}"
            )
