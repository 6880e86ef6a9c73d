"""Counts each of a model's own nodes once, by what an importer did with it."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from fuseplan._core.values import FrozenDict
from fuseplan._onnx.reader.network import Network
from fuseplan._onnx.reader.node import Node
from fuseplan._onnx.tallies import KINDS, Tally

Treatment = tuple[str, str]
"""Which list of the report a node goes in, and under which heading."""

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
    """An importer's rule for each op type, with what the report says of it."""

    def rule(self, op_types: str, treatment: Treatment) -> Callable[[_Rule], _Rule]:
        """Registers a function as the rule for the op types, which are separated by spaces."""

        def register(function: _Rule) -> _Rule:
            self.update(dict.fromkeys(op_types.split(), (function, treatment)))
            return function

        return register


def tallies(
    network: Network,
    treated: Mapping[Node, Treatment],
    view: Treatment,
    overrule: Callable[[Sequence[Node]], Treatment | None] = lambda parts: None,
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
        found = found - {NO_OP, view} or found - {NO_OP} or found
        whole = PARTS if all(kind == "exact" for kind, _ in found) else APPROXIMATE_PARTS
        return overrule(own) or (found.pop() if len(found) == 1 else whole)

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
