"""Reading an einsum. Its grammar is a part of Python's, so Python's parser does the first half."""

import ast
import re
import warnings
from dataclasses import replace
from typing import NoReturn

from fuseplan._core.checks import shown
from fuseplan._core.chip.errors import WorkloadError
from fuseplan._core.chip.expressions import Access, Call, Expression, Index, Operand, ranks_in
from fuseplan._core.chip.functions import FUNCTIONS, LOOKUP, OPAQUE, REDUCTIONS
from fuseplan._core.chip.ops import Op, Write
from fuseplan._core.chip.products import constant
from fuseplan._core.keys import near_miss
from fuseplan._core.values import FrozenDict, brief

MAX_CHARACTERS = 200_000
MAX_NESTING = 100
"""Of functions and operators within each other."""
_MOST_LEVELS = MAX_NESTING + 30
"""Of Python's tree, which also has the statement around them, and the indices inside."""

_OPERATORS = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "div",
    ast.Mod: "mod",
    ast.Pow: "pow",
    ast.Eq: "equal",
    ast.NotEq: "not_equal",
    ast.Lt: "less",
    ast.LtE: "less_equal",
    ast.Gt: "greater",
    ast.GtE: "greater_equal",
}
_NESTED = re.compile(r"\[[^\]]*\[")
NAMED_NUMBERS = ("inf", "nan")
_FORM = "an einsum looks like Y[m,n] += X[m,k] * W[k,n], or Y[m] = exp(X[m])"


def parse_op(text: object) -> Op:
    """The op is named after its output, and its ranks have no extents yet."""
    return _op(_statement(text))


def parse_with_lookups(text: object) -> list[Op]:
    """The op, after one for each lookup inside it: `W[ids[t],k,n]` in `Y` becomes `Y.W[t,k,n]`."""
    statement = _statement(text)
    lookups: dict[tuple[str | None, Expression], Op] = {}
    match statement:
        case ast.AugAssign(target=target, value=value):
            parts = [*ast.walk(value)] if _NESTED.search(str(text)) else []
        case ast.Assign(targets=[target], value=value):
            parts = [*ast.walk(value)] if _NESTED.search(str(text)) else []
            parts = parts[isinstance(value, ast.Subscript) :]
        case _:
            raise WorkloadError(_FORM)
    for node in reversed(parts):
        if isinstance(node, ast.Subscript) and any(map(_reads_a_tensor, _subscripts(node))):
            op = _op(ast.Assign([target], node))
            count = sum(table == op.table for table, _ in lookups)
            name = f"{op.name}.{op.table}" + f"_{count + 1}" * (count > 0)
            output = Access(name, tuple(map(Index.of, ranks_in(op.value))))
            op = lookups.setdefault((op.table, op.value), replace(op, name=name, output=output))
            node.value = ast.Constant(op.name)
            node.slice = ast.Tuple([ast.Name(str(rank)) for rank in op.output.indices])
    return [*lookups.values(), _op(statement)]


def _op(statement: ast.stmt) -> Op:
    match statement:
        case ast.AugAssign(target=target, op=ast.Add(), value=node):
            adds = True
        case ast.Assign(targets=[target], value=node):
            adds = False
        case _:
            raise WorkloadError(_FORM)
    output = _access(target)
    op = Op(output.tensor, "vector", FrozenDict(), output, 0.0)
    if not adds and (summand := _summand(node)):
        return replace(op, value=_expression(summand), reduction="sum")
    match node:
        case _ if adds:
            value = _expression(node)
            match value:
                case Call("mul", (Operand(), Operand())):
                    return replace(op, kind="contraction", value=value, reduction="sum")
            return replace(op, value=value, reduction="sum")
        case ast.Call(func=ast.Name(id=name), args=[inner], keywords=[]) if name in REDUCTIONS:
            return replace(op, value=_expression(inner), reduction=name)
        case ast.Call(func=ast.Name(id="softmax"), args=[inner, *axes], keywords=[]) if axes:
            ranks = (_index(x).rank or _refuse(x, "is not a rank") for x in axes)
            return replace(op, kind="softmax", value=_expression(inner), axes=tuple(ranks))
        case ast.Subscript() if any(map(_reads_a_tensor, _subscripts(node))):
            picks = (_expression(x) if _reads_a_tensor(x) else _index(x) for x in _subscripts(node))
            return replace(op, kind="lookup", value=Call(LOOKUP, tuple(picks)), table=_tensor(node))
    return replace(op, value=_expression(node))


def parse_write(text: object, past: str) -> Write:
    """Its ranks have no extents yet."""
    match _statement(text):
        case ast.Assign(targets=[ast.Subscript() as target], value=node):
            places = (_expression(x) if _is_computed(x) else _index(x) for x in _subscripts(target))
            return Write(_tensor(target), past, FrozenDict(), _operand(node), tuple(places))
    raise WorkloadError("a write looks like K[h, P[()] + m, d] = new[h, m, d]")


def _is_computed(pick: ast.AST) -> bool:
    return any(isinstance(part, ast.Subscript | ast.Call) for part in ast.walk(pick))


def _summand(node: ast.expr) -> ast.expr | None:
    """What a sum adds up, with any numbers that scale the sum moved inside it."""

    def is_number(part: ast.expr) -> bool:
        return not _reads_a_tensor(part) and constant(_expression(part)) is not None

    match node:
        case ast.Call(func=ast.Name(id="sum"), args=[inner], keywords=[]):
            return inner
        case ast.UnaryOp(op=ast.USub(), operand=total) if found := _summand(total):
            return ast.copy_location(ast.UnaryOp(node.op, found), node)
        case ast.BinOp(left=a, op=ast.Mult() | ast.Div(), right=b):
            for total, number in [(a, b), (b, a)][: 1 + isinstance(node.op, ast.Mult)]:
                if (found := _summand(total)) and is_number(number):
                    return ast.copy_location(ast.BinOp(found, node.op, number), node)
    return None


def parse_operand(text: object) -> Operand:
    match _statement(text):
        case ast.Expr(value=node):
            return _operand(node)
    raise WorkloadError("a value looks like Y[m,n], or (old[t] | new[t-8])")


def check_length(text: str) -> None:
    if len(text) > MAX_CHARACTERS:
        raise WorkloadError(
            f"written out, the einsum is too long; the limit is {MAX_CHARACTERS:,} characters"
        )


def check_nesting(levels: int) -> None:
    if levels > MAX_NESTING:
        raise _too_deep()


def _too_deep() -> WorkloadError:
    return WorkloadError(f"the einsum nests too deeply; the limit is {MAX_NESTING} levels")


def _place(line: int, column: int) -> str:
    return f"column {column}" if line == 1 else f"line {line}, column {column}"


def _statement(text: object) -> ast.stmt:
    if not isinstance(text, str):
        raise WorkloadError(f"the einsum is {shown(text)}; it must be a string")
    check_length(text)
    # Lines are continued and not joined, so that a comment cannot swallow those after it.
    line = "\\\n".join(text.strip().splitlines())
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            statements = ast.parse(line).body
    except SyntaxError as fault:
        place = _place(fault.lineno or 1, fault.offset or 1)
        raise WorkloadError(f"{place}: {fault.msg}; {_FORM}") from None
    except ValueError as fault:
        raise WorkloadError(f"{fault}; {_FORM}") from None
    except (RecursionError, MemoryError):
        raise _too_deep() from None
    if len(statements) != 1:
        raise WorkloadError(_FORM)
    # Each level takes a character at least.
    level: list[ast.AST] = [statements[0]] * (len(line) > MAX_NESTING)
    for _ in range(_MOST_LEVELS):
        if not (level := [child for node in level for child in _children(node)]):
            return statements[0]
    raise _too_deep()


def _children(node: ast.AST) -> list[ast.AST]:
    """The parts of a concatenation are on one level, however many they are."""
    return [*_parts(node)] if _is_concatenation(node) else [*ast.iter_child_nodes(node)]


def _is_concatenation(node: ast.AST) -> bool:
    return isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitOr)


def _parts(node: ast.AST) -> list[ast.AST]:
    parts: list[ast.AST] = []
    while isinstance(node, ast.BinOp) and _is_concatenation(node):
        parts.append(node.right)
        node = node.left
    return [node, *reversed(parts)]


def _expression(node: ast.AST) -> Expression:
    if (number := _number(node)) is not None:
        return number
    if isinstance(node, ast.Subscript) or _is_concatenation(node):
        return _operand(node)
    match node:
        case ast.Name():
            return _index(node)
        case ast.Call(func=ast.Name(id="index"), args=[inner], keywords=[]):
            return _index(inner)
        case ast.UnaryOp(op=ast.USub(), operand=inner):
            return Call("neg", (_expression(inner),))
        case ast.BinOp(left=left, op=ast.Pow(), right=ast.Constant(value=2)):
            return Call("square", (_expression(left),))
        case (
            ast.BinOp(left=left, op=operator, right=right)
            | ast.Compare(left=left, ops=[operator], comparators=[right])
        ) if type(operator) in _OPERATORS:
            return Call(_OPERATORS[type(operator)], (_expression(left), _expression(right)))
        case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]):
            _check_call(node, name, arguments)
            return Call(name, tuple(map(_expression, arguments)))
    _refuse(node, "is not arithmetic on tensors' elements, ranks and numbers")


def _check_call(node: ast.AST, name: str, arguments: list[ast.expr]) -> None:
    if name == OPAQUE:
        cost = _number(arguments[0]) if arguments else None
        if cost is None or not 0 <= cost <= 2**32:
            _refuse(node, "must start with its operations at each point, from 0 to 2^32")
    elif name in REDUCTIONS:
        hint = f"; {name}imum(a, b) compares two values" if name in ("max", "min") else ""
        _refuse(
            node,
            f"must take one value, and be all that follows =, as in Y[m] = {name}(X[m,k]){hint}",
        )
    elif name == "softmax":
        _refuse(node, "must name its axis, and be all that follows =, as in softmax(S[m,t], t)")
    elif name not in FUNCTIONS:
        meant = near_miss(name, FUNCTIONS)
        _refuse(node, "calls an unknown function" + (f"; did you mean {meant}?" if meant else ""))
    elif len(arguments) != FUNCTIONS[name].arguments:
        _refuse(node, f"has {len(arguments)} arguments; {name} takes {FUNCTIONS[name].arguments}")


def _number(node: ast.AST) -> float | None:
    match node:
        case ast.Constant(value=int(value) | float(value)) if not isinstance(value, bool):
            return float(value) if abs(value) < 2**1023 or isinstance(value, float) else None
        case ast.Name(id=name) if name in NAMED_NUMBERS:
            return float(name)
        case ast.UnaryOp(op=ast.USub(), operand=inner) if (number := _number(inner)) is not None:
            return -number
    return None


def _operand(node: ast.AST) -> Operand:
    *first, last = parts = _parts(node)
    fill = _number(last) if first else None
    return Operand(tuple(map(_access, parts if fill is None else first)), fill or 0.0)


def _access(node: ast.AST) -> Access:
    if not isinstance(node, ast.Subscript):
        _refuse(node, "is not a tensor with indices, such as X[m,k], or X[()] for a scalar")
    return Access(_tensor(node), tuple(map(_index, _subscripts(node))))


def _tensor(node: ast.Subscript) -> str:
    match node.value:
        case ast.Name(id=name) | ast.Constant(value=str(name)):
            return str(name)
    _refuse(node.value, "is not a tensor's name; put one with other characters in quotes")


def _subscripts(node: ast.Subscript) -> list[ast.expr]:
    return node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]


def _reads_a_tensor(node: ast.AST) -> bool:
    return any(isinstance(part, ast.Subscript) for part in ast.walk(node))


def _index(node: ast.AST) -> Index:
    match node:
        case ast.Name(id=rank):
            return Index.of(rank)
        case ast.Constant(value=int(offset)) if not isinstance(offset, bool):
            return Index((), offset)
        case ast.UnaryOp(op=ast.USub(), operand=inner):
            return _index(inner) * -1
        case ast.BinOp(left=left, op=ast.Add() | ast.Sub() as operator, right=right):
            return _index(left) + _index(right) * (1 if isinstance(operator, ast.Add) else -1)
        case ast.BinOp(left=left, op=ast.Mult(), right=right):
            number, index = sorted((_index(left), _index(right)), key=lambda x: len(x.terms))
            if not number.terms:
                return index * number.offset
    _refuse(node, "is not an index: a sum of ranks and whole multiples of them, such as 2*p+r-1")


def _refuse(node: ast.AST, why: str) -> NoReturn:
    place = _place(getattr(node, "lineno", 1), getattr(node, "col_offset", 0) + 1)
    try:
        text = brief(ast.unparse(node))
    except (RecursionError, ValueError):  # A long concatenation, or a number of many digits.
        text = "this"
    raise WorkloadError(f"{place}: {text} {why}")
