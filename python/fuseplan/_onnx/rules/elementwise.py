"""Ops on one element of each input at a time."""

from collections.abc import Sequence
from functools import partial, reduce

from fuseplan._core.errors import ProblemError
from fuseplan._onnx import treatments
from fuseplan._onnx.facts import Element
from fuseplan._onnx.graph import idioms, views
from fuseplan._onnx.graph.arithmetic import apply, counted, formula, named, position
from fuseplan._onnx.graph.indices import along
from fuseplan._onnx.graph.terms import Term
from fuseplan._onnx.node import Operator, rule

_SAME_NAME = (
    "Abs Add Ceil Cos Cosh Div Equal Erf Exp Floor Greater IsNaN Less Log Mul Neg Pow Reciprocal "
    "Relu Round Sigmoid Sign Sin Sinh Sqrt Sub Tan Tanh Where"
)
_FUNCTIONS = {
    **{op: op.lower() for op in _SAME_NAME.split()},
    **{op: f"arc{op[1:]}" for op in ("Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh")},
    **{op: f"logical_{op.lower()}" for op in ("And", "Not", "Or", "Xor")},
    **{f"Bitwise{op}": f"bitwise_{op.lower()}" for op in ("And", "Or", "Xor")},
    "GreaterOrEqual": "greater_equal",
    "LessOrEqual": "less_equal",
}
_SOFTPLUS = "(relu(x) + log(1 + exp(-abs(x))))"
# A formula in `x`, and its attributes' defaults.
FORMULAS: dict[str, tuple[str, dict[str, float]]] = {
    "Celu": ("where(x > 0, x, alpha * (exp(x / alpha) - 1))", {"alpha": 1}),
    "Elu": ("where(x > 0, x, alpha * (exp(x) - 1))", {"alpha": 1}),
    "Expm1": ("exp(x) - 1", {}),
    "HardSigmoid": ("clip(alpha * x + beta, 0, 1)", {"alpha": 0.2, "beta": 0.5}),
    "HardSwish": ("x * clip(x / 6 + 0.5, 0, 1)", {}),
    "Log1p": ("log(1 + x)", {}),
    "Mish": (f"x * tanh({_SOFTPLUS})", {}),
    "Selu": (
        "gamma * where(x > 0, x, alpha * (exp(x) - 1))",
        {"alpha": 1.6732632423543772, "gamma": 1.0507009873554805},
    ),
    "Shrink": ("where(abs(x) > lambd, x - sign(x) * bias, 0)", {"lambd": 0.5, "bias": 0}),
    "Softplus": (_SOFTPLUS, {}),
    "Softsign": ("x / (1 + abs(x))", {}),
    "ThresholdedRelu": ("where(x > alpha, x, 0)", {"alpha": 1}),
}
_FOLDS = {"Max": "maximum", "Min": "minimum", "Mean": "add", "Sum": "add"}


@rule(" ".join(_FUNCTIONS), treatments.ELEMENTWISE)
def function(node: Operator) -> Term:
    if node.attribute("broadcast"):
        raise ProblemError("broadcasting as before opset 7 cannot be mapped; convert the model")
    name, arguments = _FUNCTIONS[node.op_type], [node[at] for at in range(len(node.inputs))]
    if not node.element(0).is_number:
        return node.opaque(1, *arguments)
    if not node.result.is_integer:
        return idioms.call(name, *arguments)
    y = (all(x.constant for x in arguments) and counted(name, *arguments)) or apply(
        name, *arguments
    )
    y = apply("trunc", y) if name in ("div", "erf", "pow") else y
    return _wrapped(y, node.result) if name in ("add", "mul", "neg", "sub") else y


def _wrapped(x: Term, element: Element, widest: int = 16) -> Term:
    """As an integer that overflows. Wider ones are taken not to."""
    if (element.bits or 0) > widest:
        return x
    least, greatest = element.limits
    text = "mod(x - least, count) + least" if least else "mod(x, count)"
    return formula(text, x=x, least=least, count=greatest - least + 1)


@rule(" ".join(FORMULAS), treatments.ELEMENTWISE)
def activation(node: Operator) -> Term:
    text, defaults = FORMULAS[node.op_type]
    numbers = {name: float(node.attribute(name, value)) for name, value in defaults.items()}
    y = named(node.op_type.lower(), formula(text, x=node[0], **numbers))
    return apply("trunc", y) if node.result.is_integer else y


@rule(" ".join(_FOLDS), treatments.ELEMENTWISE)
def fold(node: Operator) -> Term:
    first, *others = (node[at] for at in range(len(node.inputs)))
    y = reduce(partial(apply, _FOLDS[node.op_type]), others, first)
    return idioms.scaled(y, 1 / len(node.inputs)) if node.op_type == "Mean" else y


@rule("Gelu GeGLU Swish SwiGLU", treatments.ELEMENTWISE)
def gated(node: Operator) -> Term:
    if node.op_type.startswith("Ge"):
        is_tanh = node.attribute("approximate") == "tanh"
        y = named("gelu", apply("gelu_tanh" if is_tanh else "gelu", node[0]))
    else:
        gate = apply("sigmoid", idioms.scaled(node[0], node.attribute("alpha", 1.0)))
        y = idioms.call("mul", node[0], gate)
    return apply("mul", y, node[1]) if node.op_type.endswith("GLU") else y


@rule("LeakyRelu PRelu", treatments.ELEMENTWISE)
def leaky_relu(node: Operator) -> Term:
    if node.op_type == "PRelu":
        return formula("where(x < 0, slope * x, x)", x=node[0], slope=node[1])
    slope = node.attribute("alpha", 0.01)
    return apply("maximum" if slope <= 1 else "minimum", node[0], apply("mul", node[0], slope))


@rule("Clip", treatments.ELEMENTWISE)
def clip(node: Operator) -> Term:
    least, greatest = (
        node[at] if node.has(at) else node.attribute(name) for at, name in ((1, "min"), (2, "max"))
    )
    if least is not None and greatest is not None:
        return apply("clip", node[0], least, greatest)
    if least is not None:
        return apply("maximum", node[0], least)
    return node[0] if greatest is None else apply("minimum", node[0], greatest)


@rule("Mod", treatments.ELEMENTWISE)
def remainder(node: Operator) -> Term:
    return apply("fmod" if node.attribute("fmod") else "mod", node[0], node[1])


@rule("IsInf", treatments.ELEMENTWISE)
def is_infinite(node: Operator) -> Term:
    signs = node.attribute("detect_negative", 1), node.attribute("detect_positive", 1)
    texts = {(1, 1): "isinf(x)", (1, 0): "x == -inf", (0, 1): "x == inf", (0, 0): "x < -inf"}
    return formula(texts[signs], x=node[0])


@rule("BitwiseNot", treatments.ELEMENTWISE)
def inverted(node: Operator) -> Term:
    return apply("sub", sum(node.result.limits) if node.result.name[0] == "U" else -1.0, node[0])


@rule("BitShift", treatments.ELEMENTWISE)
def shifted(node: Operator) -> Term:
    bits = float(node.result.bits or 0)
    factor = formula("2 ** where(n < 0, bits, minimum(n, bits))", n=node[1], bits=bits)
    if node.attribute("direction") == "LEFT":
        return _wrapped(apply("mul", node[0], factor), node.result, widest=32)
    return apply("floor", apply("div", node[0], factor))


@rule("Cast CastLike", treatments.ELEMENTWISE)
def cast(node: Operator) -> Term:
    x, old, new = node[0], node.element(0), node.result
    if old == new or (old.bits is None and new.bits is None):
        node.treatment = treatments.NO_OP
        return x
    if not (old.is_number and new.is_number) or (new.is_float and new.bits):
        return node.opaque(1, x)
    if new.name == "BOOL":
        return named("cast", apply("not_equal", x, 0.0, bits=new.bits))
    y = apply("trunc" if old.is_float and new.is_integer else "cast", x, bits=new.bits)
    fits = new.limits[0] <= old.limits[0] and old.limits[1] <= new.limits[1]
    overflows = old.is_integer and new.is_integer and not fits
    return named("cast", _wrapped(y, new) if overflows else y)


@rule("BitCast Identity", treatments.NO_OP)
def identity(node: Operator) -> Term:
    return node[0] if node.element(0) == node.result else node.opaque(0, node[0])


@rule("Dropout", treatments.NO_OP)
def dropout(node: Operator) -> Sequence[Term]:
    x = node[0]
    if (
        node.has(2)
        and node.constant(2) != [False]
        and not (node.has(1) and node.constant(1) == [0])
    ):
        mask = node.opaque(1, x, *node.given(1, 2))
        return node.opaque(2, x, mask), mask
    return x, views.broadcast(formula("1"), x.shape)


@rule("Trilu", treatments.ELEMENTWISE)
def triangle(node: Operator) -> Term:
    x = node[0]
    diagonal = position(x.shape, along(x.rank - 1) + along(x.rank - 2, -1))
    text = "where(d >= k, x, 0)" if node.attribute("upper", 1) else "where(d <= k, x, 0)"
    return formula(text, d=diagonal, k=node.scalar(1, 0.0), x=x)
