"""A verdict on a fusion, in words."""

from collections.abc import Callable

from fuseplan._core.chip.cost import Cost
from fuseplan._core.wording import counted, listed, shown
from fuseplan._report.chip.records import FusionRecord
from fuseplan._report.chip.render.units import amount, joules, micros, room

_HEADS = {
    "forbidden": "A rule forbids it",
    "not_searched": "It was not searched",
    "no_room": "No tiling was found that fits",
    "worse": "The best fusion found is worse",
    "no_gain": "The best fusion found gains nothing",
    "better": "Fused is better",
}


def verdict_report(verdict: FusionRecord) -> str:
    (a, b), (first, second) = map(shown, verdict.ops), verdict.kernels
    if verdict.reason == "already_fused":
        return f"{a} and {b} are fused already, in kernel {first}."
    lines = [f"{a} is in kernel {first}, and {b} in kernel {second}.", short_reason(verdict)]
    if fused := verdict.fused_ops:
        lines.append(f"The kernel has {counted(len(fused), 'op')}: {listed(fused, len(fused), 8)}.")
    if verdict.cost:
        lines.append(f"The best mapping found with it: {_totals(verdict.cost)}.")
        lines.append(f"The mapping as it is: {_totals(verdict.current)}.")
    return "\n".join(lines)


def short_reason(verdict: FusionRecord) -> str:
    detail = verdict.detail
    if verdict.room_bytes:
        detail = f"it would in a scratchpad of {room(verdict.room_bytes)}"
    elif verdict.cost:
        detail = _changes(verdict.cost, verdict.current, verdict.objective)
    return f"{_HEADS[verdict.reason]}{f': {detail}' if detail else ''}."


def _changes(fused: Cost, now: Cost, objective: str) -> str:
    def cycles(count: float) -> str:
        return micros(count * now.latency_us / now.latency_cycles)

    latency = fused.latency_cycles - now.latency_cycles
    changes: list[tuple[float, Callable[[float], str], str]] = [
        (latency, cycles, ""),
        (fused.dram_bytes - now.dram_bytes, amount, " of traffic"),
        (fused.recomputed_macs - now.recomputed_macs, lambda x: amount(x, "MAC"), " recomputed"),
    ]
    if objective in ("energy", "edp"):
        changes.insert(0, ((fused.energy_uj or 0) - (now.energy_uj or 0), joules, ""))
    # A unit's time is named only if it accounts for much of the change in latency.
    for name, more in (
        (" on the arrays", fused.matrix_cycles - now.matrix_cycles),
        (" on the vector unit", fused.vector_cycles - now.vector_cycles),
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
    return f"{micros(cost.latency_us)}, {amount(cost.dram_bytes)}{energy}"
