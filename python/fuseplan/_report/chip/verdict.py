"""A verdict on a fusion, in figures and in words."""

from collections import abc
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from fuseplan._core.chip.cost import Cost
from fuseplan._core.chip.mapping import Mapping
from fuseplan._core.values import FrozenDict
from fuseplan._core.wording import counted, listed, shown
from fuseplan._report.chip.wording import amount, joules, room
from fuseplan._report.text import duration

_HEADS = {
    "forbidden": "A rule forbids it",
    "not_searched": "It was not searched",
    "no_room": "No tiling was found that fits",
    "worse": "The best fusion found is worse",
    "no_gain": "The best fusion found gains nothing",
    "better": "Fused is better",
}
_MEMORIES = {
    "scratchpad": "a scratchpad",
    "shared": "a shared buffer",
    "accumulators": "accumulators",
}


@dataclass(frozen=True, slots=True, repr=False)
class FusionVerdict:
    """Why two ops are not in one kernel. `print` says it in words."""

    reason: str
    """`already_fused`, `forbidden`, `not_searched`, `no_room`, `worse`, `no_gain` or `better`."""
    ops: tuple[str, str]
    kernels: tuple[int, int]
    objective: str
    current: Cost
    detail: str | None = None
    """Why it is `forbidden` or `not_searched`."""
    fused_ops: tuple[str, ...] = ()
    """The ops of the kernel that was searched."""
    room_bytes: int | None = None
    """For `no_room`, the `needed_bytes` of a core's scratchpad, if that is too small."""
    mapping: Mapping | None = None
    cost: Cost | None = None
    """Both are of the best whole mapping found with the two ops in one kernel."""
    needed_bytes: abc.Mapping[str, int] = field(default_factory=FrozenDict, hash=False)
    """For `no_room`, those of `scratchpad`, `shared` and `accumulators` that are known to be too
    small, each with a size at which that kernel would fit."""

    def to_json(self) -> dict[str, Any]:
        """Everything but the mapping and the costs of single kernels."""
        return {
            **{key: getattr(self, key) for key in ("reason", "objective", "detail", "room_bytes")},
            **{key: list(getattr(self, key)) for key in ("ops", "kernels", "fused_ops")},
            "needed_bytes": dict(self.needed_bytes),
            "current": self.current._figures(),
            "cost": self.cost and self.cost._figures(),
        }

    def __str__(self) -> str:
        (a, b), (first, second) = map(shown, self.ops), self.kernels
        if self.reason == "already_fused":
            return f"{a} and {b} are fused already, in kernel {first}."
        lines = [f"{a} is in kernel {first}, and {b} in kernel {second}.", short_reason(self)]
        if fused := self.fused_ops:
            lines.append(
                f"The kernel has {counted(len(fused), 'op')}: {listed(fused, len(fused), 8)}."
            )
        if self.cost:
            lines.append(f"The best mapping found with it: {_totals(self.cost)}.")
            lines.append(f"The mapping as it is: {_totals(self.current)}.")
        return "\n".join(lines)

    def __repr__(self) -> str:
        return f"<FusionVerdict: {self.reason}, kernels {self.kernels[0]} and {self.kernels[1]}>"


def short_reason(verdict: FusionVerdict) -> str:
    detail = verdict.detail
    if needs := verdict.needed_bytes:
        sizes = (f"{_MEMORIES[name]} of {room(size)}" for name, size in needs.items())
        detail = f"it would in {' and '.join(sizes)}"
    elif verdict.cost:
        detail = _changes(verdict.cost, verdict.current, verdict.objective)
    return f"{_HEADS[verdict.reason]}{f': {detail}' if detail else ''}."


def _changes(fused: Cost, now: Cost, objective: str) -> str:
    def cycles(count: float) -> str:
        return duration(count * now.latency_us / now.latency_cycles)

    latency = fused.latency_cycles - now.latency_cycles
    changes: list[tuple[float, Callable[[float], str], str]] = [
        (latency, cycles, ""),
        (fused.dram_bytes - now.dram_bytes, amount, " of traffic"),
        (fused.shared_bytes - now.shared_bytes, amount, " in the shared buffer"),
        (fused.recomputed_macs - now.recomputed_macs, lambda x: amount(x, "MAC"), " recomputed"),
    ]
    if objective in ("energy", "edp"):
        changes.insert(0, ((fused.energy_uj or 0) - (now.energy_uj or 0), joules, ""))
    # A unit's time is named only if it accounts for much of the change in latency.
    for name, more in (
        (" on the arrays", fused.matrix_cycles - now.matrix_cycles),
        (" on the vector unit", fused.vector_cycles - now.vector_cycles),
        (" on the link", fused.cores.link_cycles - now.cores.link_cycles),
    ):
        if latency and more / latency > 0.25:
            changes.append((more, cycles, name))
    return ", ".join(
        f"{'+' if change > 0 else '-'}{unit(abs(change))}{what}"
        for change, unit, what in changes
        if abs(change) > 1e-6
    )


def _totals(cost: Cost) -> str:
    energy = "" if cost.energy_uj is None else f", {joules(cost.energy_uj)}"
    shared = f" ({amount(cost.shared_bytes)} in the shared buffer)" * bool(cost.shared_bytes)
    return f"{duration(cost.latency_us)}, {amount(cost.dram_bytes)}{shared}{energy}"
