"""A genome decoder as a researcher would write it, for `genomes.py` to compare with.

It does less than `evaluate_partitions`: a genome with a cycle, or a group that does not fit, is
illegal, and a bit stands only if the reader happens to come next.
"""

import heapq
import math
from functools import cache

import fuseplan as fp


class PythonDecoder:
    def __init__(self, graph: fp.Graph) -> None:
        self.maker, self.readers = dict(graph.tensor_producer), dict(graph.tensor_consumers)
        self.inputs = [
            [tensor for tensor in op.input_tensor_ids if tensor in self.maker]
            for op in graph.operations
        ]
        self.outputs = [op.output_tensor_ids for op in graph.operations]
        makers = {tensor: (op,) for tensor, op in self.maker.items()}
        touching = (makers.get(tensor, ()) + ops for tensor, ops in self.readers.items())
        self.touching = [ops for ops in touching if len(ops) > 1]

        @cache
        def price(ops: frozenset[int], resident: tuple[int, ...], retain: tuple[int, ...]) -> float:
            best = graph.subgraph(ops, resident, retain).best()
            return math.inf if best is None else best.latency

        self.price = price

    def __call__(self, labels: list[int], bits: list[bool]) -> float:
        group_of = self.connected(labels)
        order = self.ordered(group_of)
        if order is None:
            return math.inf
        total, stored, resident = 0.0, set(), ()
        for own, following in zip(order, [*order[1:], []], strict=True):
            ops, waiting = set(own), list(own)
            while waiting:
                for tensor in self.inputs[waiting.pop()]:
                    op = self.maker[tensor]
                    if op not in ops and tensor not in stored and tensor not in resident:
                        ops.add(op)
                        waiting.append(op)
            retain = []
            for tensor in (tensor for op in own for tensor in self.outputs[op]):
                outside = [op for op in self.readers[tensor] if op not in ops]
                if bits[tensor] and outside and all(op in following for op in outside):
                    retain.append(tensor)
                elif len(outside) == len(self.readers[tensor]):
                    stored.add(tensor)
            total += self.price(frozenset(ops), resident, tuple(retain))
            resident = tuple(retain)
        return total

    def connected(self, labels: list[int]) -> list[int]:
        parents = list(range(len(labels)))

        def root(op: int) -> int:
            while parents[op] != op:
                op = parents[op]
            return op

        for ops in self.touching:
            first: dict[int, int] = {}
            for op in ops:
                if (other := first.setdefault(labels[op], op)) != op:
                    parents[root(op)] = root(other)
        return [root(op) for op in range(len(labels))]

    def ordered(self, group_of: list[int]) -> list[list[int]] | None:
        members: dict[int, list[int]] = {}
        later: dict[int, list[int]] = {}
        awaited = dict.fromkeys(group_of, 0)
        for op, group in enumerate(group_of):
            members.setdefault(group, []).append(op)
            for tensor in self.inputs[op]:
                if (source := group_of[self.maker[tensor]]) != group:
                    later.setdefault(source, []).append(group)
                    awaited[group] += 1
        ready, order = sorted(group for group, count in awaited.items() if not count), []
        while ready:
            group = heapq.heappop(ready)
            order.append(members[group])
            for other in later.get(group, ()):
                awaited[other] -= 1
                if not awaited[other]:
                    heapq.heappush(ready, other)
        return order if len(order) == len(members) else None
