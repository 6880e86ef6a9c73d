"""A prefill or a decode step, mapped part by part."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from fuseplan._core.chip.chip import Chip, bytes_on
from fuseplan._core.chip.cost import Cost
from fuseplan._core.chip.links import exchange_us, result_bytes
from fuseplan._core.chip.mapping import Mapping
from fuseplan._core.chip.nodes import Buffer, Compute, Kernel, Node, rebuilt
from fuseplan._core.chip.solve import Solution
from fuseplan._core.chip.workload import Workload
from fuseplan._llm.model import Model
from fuseplan._llm.parts import INPUT, Kind, Part, Tokens, first_of_each, parts_of, workload_of
from fuseplan._llm.search import solved


@dataclass(frozen=True, slots=True, repr=False)
class LlmPart:
    """One chip's share of something that a step does `count` times, named after the first."""

    name: str
    count: int
    mapping: Mapping
    cost: Cost
    link_us: float
    """How long the chips then take to join their results."""

    def __repr__(self) -> str:
        return f"<LlmPart {self.name}: {self.count:,} x {self.cost.latency_us:,.6g} us>"


@dataclass(frozen=True, repr=False)
class LlmStep:
    """One pass through the model: `tokens` for each of `batch` users, after `past` cached ones.

    Its workload and mapping have every layer. Where chips share a layer, they are one chip's share.
    """

    batch: int
    tokens: int
    past: int
    parts: tuple[LlmPart, ...]
    _model: Model

    @cached_property
    def workload(self) -> Workload:
        """It is built when first asked for."""
        tokens = Tokens(self.batch, self.tokens, self.past)
        return workload_of(self._model, list(parts_of(self._model)), tokens)

    @cached_property
    def mapping(self) -> Mapping:
        """The parts' kernels in turn, for `fc.explain`. Its chip's DRAM has no limit."""
        kernels, before = [], INPUT
        for part, mapped in self._in_order():
            kernels += _moved(mapped, part.name, before)
            before = f"{part.name}.out"
        return Mapping(self.workload, self.parts[0].mapping.chip, kernels)

    @property
    def chip_ms(self) -> float:
        """The latency of `mapping`."""
        return sum(x.count * x.cost.latency_us for x in self.parts) / 1e3

    @property
    def link_ms(self) -> float:
        """What the chips that share a layer add to that, by joining their results."""
        return sum(x.count * x.link_us for x in self.parts) / 1e3

    @property
    def macs(self) -> int:
        """Those of `workload`."""
        return sum(x.count * x.cost.macs for x in self.parts)

    def _joules(self) -> float:
        """Of all chips, without leakage, which goes on while they wait."""
        each = sum(x.count * (x.cost.energy_uj or 0.0) for x in self.parts)
        leaked = self.parts[0].mapping.chip.leakage_mw * self.chip_ms
        return (each - leaked) * self._model.shards / 1e6

    def _activation_bytes(self) -> int:
        """The most that a part has in DRAM, besides weights and caches."""

        def of_part(part: LlmPart) -> int:
            workload, chip = part.mapping.workload, part.mapping.chip
            moved = (workload.tensors[x] for x in part.cost.traffic.keys() - workload.caches)
            return sum(bytes_on(chip, x) for x in moved if x.kind != "weight")

        return max(map(of_part, self.parts))

    def _in_order(self) -> Iterator[tuple[Part, LlmPart]]:
        parts = list(parts_of(self._model))
        mapped = dict(zip(first_of_each(parts), self.parts, strict=True))
        return ((part, mapped[part.kind]) for part in parts)

    def __repr__(self) -> str:
        return f"<LlmStep: {self.batch:,} x {self.tokens:,} tokens, {self.chip_ms:,.6g} ms>"


class Mapper:
    """Maps steps, and each distinct workload once. `limits` are `solve`'s, for one part."""

    def __init__(self, chip: Chip, limits: dict[str, Any]) -> None:
        # What fits is a question for the whole model.
        self._chip, self._limits = replace(chip, dram_capacity_bytes=None), limits
        self._solved: dict[tuple[int, Kind, Tokens], Solution] = {}

    def step(self, model: Model, tokens: Tokens) -> LlmStep:
        parts = list(parts_of(model))
        counts, found = Counter(part.kind for part in parts), []
        for kind, part in first_of_each(parts).items():
            if (key := (model.shards, kind, tokens)) not in self._solved:
                workload = workload_of(model, [part], tokens)
                self._solved[key] = solved(workload, self._chip, self._limits)
            mapping, cost = self._solved[key].mapping, self._solved[key].cost
            link_us = _joining_us(mapping, kind, model.shards)
            found.append(LlmPart(part.name, counts[kind], mapping, cost, link_us))
        return LlmStep(*tokens, tuple(found), model)


def _joining_us(mapping: Mapping, kind: Kind, chips: int) -> float:
    """Each chip has a slice of the logits to gather, or a term of a sum to reduce."""
    if chips == 1 or kind == "residual":
        return 0.0
    chip, sent = mapping.chip, (chips - 1) * result_bytes(mapping)
    start_us = chip.kernel_overhead_cycles / chip.clock_hz * 1e6
    if kind == "head":
        return start_us + exchange_us(chip, sent)
    # One exchange brings each chip the terms of its slice, and a second brings it the others' sums.
    return start_us + 2 * exchange_us(chip, sent / chips)


def _moved(part: LlmPart, name: str, before: str) -> list[Kernel]:
    """Its kernels for the equal part `name`, which reads `before`."""

    def renamed(old: str) -> str:
        if old.startswith(part.name):
            return name + old.removeprefix(part.name)
        return before if old == INPUT else old

    def moved(node: Node) -> list[Node]:
        if isinstance(node, Buffer):
            return [replace(node, tensor=renamed(node.tensor))]
        return [replace(node, op=renamed(node.op)) if isinstance(node, Compute) else node]

    return [
        Kernel(rebuilt(x.body, moved), list(map(renamed, x.hold))) for x in part.mapping.kernels
    ]
