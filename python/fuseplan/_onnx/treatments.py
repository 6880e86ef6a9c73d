"""What the report says of each node, and the count of the model's nodes by that."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from typing import TypeVar

from fuseplan._core.values import FrozenDict
from fuseplan._onnx.reader import Network, Node
from fuseplan._onnx.result import KINDS, Tally

Treatment = tuple[str, str]
"""Which list of the report a node goes in, and under which heading."""

CONTRACTION = ("exact", "a contraction, with any bias or scale as a vector op after it")
ATTENTION = ("exact", "contraction, softmax and contraction")
ELEMENTWISE = ("exact", "part of a vector op, merged with its neighbours where no work is repeated")
REDUCTION = ("exact", "reductions, and vector ops on their results")
SOFTMAX = ("exact", "a softmax op where one contraction sums over it, and otherwise reductions")
QUANTIZED = ("exact", "a vector op between floats and a tensor that keeps its narrow width")
RECURRENT = ("exact", "a contraction for all the inputs, then a contraction and vector ops a step")
LOOKUP = ("exact", "a lookup, which reads only the elements that it picks")
IN_PLACE = ("exact", "a cache that is written in place, of which only the new rows are stored")
VIEW = ("exact", "an index of its readers")
OPAQUE = ("approximated", "reads its inputs and writes its outputs once, but cannot be run")
EXPERTS = ("approximated", "tokens are grouped by expert, and routing is taken to be uniform")
PARTS = ("exact", "written out in simpler ops, each mapped exactly")
APPROXIMATE_PARTS = ("approximated", "written out in simpler ops, some of them approximated")
CONSTANT = ("dropped", "shape arithmetic, or a constant that is computed ahead of time")
UNUSED = ("dropped", "not needed for any output")
NO_OP = ("dropped", "does nothing in inference")
DECIDED = (
    "dropped",
    "decided by shapes or constants; the nodes of the branch that it takes are counted",
)

_Rule = TypeVar("_Rule")


class RuleTable(dict[str, tuple[_Rule, Treatment]]):
    """The rule for each op type, with what the report says of it."""

    def rule(self, op_types: str, treatment: Treatment) -> Callable[[_Rule], _Rule]:
        """Registers a function as the rule for the op types, which are separated by spaces."""

        def register(function: _Rule) -> _Rule:
            self.update(dict.fromkeys(op_types.split(), (function, treatment)))
            return function

        return register


def tallies(
    network: Network, treated: Mapping[Node, Treatment], view: Treatment
) -> dict[str, Tally]:
    """The report's three lists, from the treatments of the nodes that were mapped.

    Among the parts of one node, those that are a `view` count only if there are no others.
    """
    parts: dict[Node, list[Node]] = defaultdict(list)
    for node in network.nodes:
        parts[node.origin].append(node)
    opened = {node.parent for node in (*network.own_nodes, *network.nodes)}

    def treatment(node: Node) -> Treatment:
        if node.op_type == "If" and node in opened:
            return DECIDED
        own = parts[node]
        if not (found := {treated[part] for part in own if part in treated}):
            return CONSTANT if own and all(part.is_constant for part in own) else UNUSED
        if EXPERTS in found:
            return EXPERTS
        found = found - {NO_OP, view} or found - {NO_OP} or found
        whole = PARTS if all(kind == "exact" for kind, _ in found) else APPROXIMATE_PARTS
        return found.pop() if len(found) == 1 else whole

    counts: dict[Treatment, Counter[str]] = defaultdict(Counter)
    for node in network.own_nodes:
        counts[treatment(node)][node.op_type] += 1
    return {
        kind: FrozenDict(
            (how, FrozenDict(found.most_common()))
            for (its_kind, how), found in counts.items()
            if its_kind == kind
        )
        for kind in KINDS
    }
