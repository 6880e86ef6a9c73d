"""A width that the user gives is that of floats. Where it cannot do as they mean, it is refused."""

from collections.abc import Iterable, Iterator

from fuseplan._core.chip.ops import is_weight
from fuseplan._core.chip.workload import Workload
from fuseplan._core.errors import ProblemError
from fuseplan._core.values import brief
from fuseplan._onnx.facts import element_of
from fuseplan._onnx.graph import views
from fuseplan._onnx.graph.terms import Lookup, Map, Product, Source, Term
from fuseplan._onnx.ops.workload import Widths
from fuseplan._onnx.reader import Network

_LACKS = {
    "weight": "no weight of floats, and no input whose name ends in .weight or .bias",
    "activation": "no activation of floats",
    "cache": "no cache, which is an output that is an input with rows appended or written into it",
}
_TESTS = ("equal", "greater", "isinf", "isnan", "less", "logical", "not_equal")


def check_widths(
    widths: Widths, workload: Workload, results: Iterable[Term], network: Network
) -> None:
    asked = {kind: bits for kind, bits in widths._asdict().items() if bits}
    if not asked:
        return
    caches = [workload.tensors[name] for name in sorted(workload.caches)]
    # The largest first, so that an error names codes and not their zero points.
    fixed = sorted(_quantized(results, network), key=lambda x: -network.facts[x[1]].size)
    fixed += [("cache", x.name, x.bits) for x in caches]
    tensors = workload.tensors.values()
    found = {
        "weight": {x.bits for x in tensors if is_weight(x.name, x.kind) and x.size > 1},
        "activation": {x.bits for x in tensors if not is_weight(x.name, x.kind)},
        "cache": {x.bits for x in caches},
    }
    for kind, bits in asked.items():
        option = f"--{kind}-bits {bits} ({kind}_bits in Python)"
        for its_kind, name, own in fixed:
            if its_kind == kind and own != bits:
                raise ProblemError(
                    f"{option} is a width for floats, and the {kind} {brief(name)} is already "
                    f"integers or codes of {own} bits; leave it out, or map the model of floats"
                )
        if bits not in found[kind]:
            raise ProblemError(f"{option} would change nothing: the model has {_LACKS[kind]}")


def _quantized(results: Iterable[Term], network: Network) -> Iterator[tuple[str, str, int | None]]:
    """The kind, name and width of what has a width of its own, and is no mask, index or bias."""
    pending = [(value, False) for value in results]
    seen = set(pending)
    while pending:
        value, is_multiplied = pending.pop()
        if isinstance(value, Source) and is_weight(value.name, value.kind):
            fact = network.facts.get(value.name)
            is_number = fact and element_of(fact.element).name != "BOOL" and value.size > 1
            if is_number and value.bits and (is_multiplied or value.bits <= 16):
                yield "weight", value.name, value.bits
        elif value.bits and not value.constant and views.beneath(value) is value:
            if isinstance(value, Source) and is_multiplied:
                yield "activation", value.name, value.bits
            elif value.origin and value.role == "quantize":
                yield "activation", next(filter(None, value.origin.outputs)), value.bits
        # Integers that are first widened are a product's operand only if they are a weight.
        is_operand = is_multiplied and bool(value.constant or value.bits)
        for source in _amounts(value):
            if (step := (source, is_operand or isinstance(value, Product))) not in seen:
                seen.add(step)
                pending.append(step)


def _amounts(value: Term) -> Iterable[Term]:
    """The inputs whose values go into this one, and do not only choose among others."""
    if isinstance(value, Lookup):
        return [value.table]
    if isinstance(value, Map) and value.function == "where":
        return [x for x in value.arguments[1:] if isinstance(x, Term)]
    return () if isinstance(value, Map) and value.function.startswith(_TESTS) else value.inputs
