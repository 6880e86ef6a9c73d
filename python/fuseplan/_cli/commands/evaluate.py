"""Check a schedule or a mapping, and print what it costs.

A schedule comes after its problem. A mapping comes alone, since it holds its workload and chip.
"""

import argparse
import math
from collections.abc import Sequence

from fuseplan._cli.files import add_input
from fuseplan._cli.output import DONE, print_json
from fuseplan._core.contest import Graph, Report, Schedule
from fuseplan._core.contest.evaluate import evaluate
from fuseplan._report.contest.wording import ACTION_COLUMNS, action_cells
from fuseplan._report.text import duration, id_list, number, table

_SHOWN_DIFFERENCES = 10
_WIDEST_OPS = 50


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_input(parser, "problem", metavar="PROBLEM|MAPPING", help="a JSON file")
    about = "the JSON file of PROBLEM's schedule"
    add_input(parser, "schedule", nargs="?", help=about)


def run(args: argparse.Namespace) -> int:
    if args.schedule is None:
        return _run_on_mapping(args)
    graph = Graph.from_json_file(args.problem)
    schedule = Schedule.from_json_file(args.schedule)
    report = evaluate(graph, schedule)
    claims = _differing_claims(schedule, report)
    if args.json:
        subgraphs = [{"latency": s.latency, "working_set": s.working_set} for s in report.subgraphs]
        differences = [
            {"subgraph": at, "claimed": claim, "latency": report.subgraphs[at].latency}
            for at, claim in claims.items()
        ]
        print_json(
            {
                "valid": True,
                "total_latency": report.total_latency,
                "subgraphs": subgraphs,
                "differing_claims": differences,
            }
        )
    else:
        _print_report(graph, schedule, report, claims)
    return DONE


def _run_on_mapping(args: argparse.Namespace) -> int:
    # Imported here, so that a schedule does not wait for the chip model to load.
    from fuseplan import chip as fc
    from fuseplan._cli.chip_inputs import read_mapping
    from fuseplan._report.chip import approximated, wording

    mapping = read_mapping(args.problem, "evaluate")
    cost = fc.evaluate(mapping)
    if args.json:
        print_json({"valid": True, **approximated.as_json(mapping.workload), **cost.to_json()})
        return DONE
    headers = ["kernel", "ops", "peak bytes", "DRAM bytes", "latency"]
    rows = [
        [
            str(at),
            _op_list(k.ops),
            own.peak_scratchpad_bytes,
            own.dram_bytes,
            duration(own.latency_us),
        ]
        for at, (k, own) in enumerate(zip(mapping.kernels, cost.kernels, strict=True))
    ]
    print(table(headers, rows, left=["ops"]))
    energy = "" if cost.energy_uj is None else f", energy {wording.joules(cost.energy_uj)}"
    print(
        f"\nThe mapping is legal: latency {duration(cost.latency_us)}{energy}, "
        f"{cost.dram_bytes:,} DRAM bytes, "
        f"peak {cost.peak_scratchpad_bytes:,} of {mapping.chip.scratchpad_bytes:,} bytes."
    )
    if assumed := approximated.notice(mapping.workload):
        print(assumed)
    return DONE


def _op_list(names: Sequence[str]) -> str:
    """The first and the last, if all would make a wide column."""
    text = ", ".join(names)
    if len(text) <= _WIDEST_OPS or len(names) <= 2:
        return text
    return f"{names[0]}, {len(names) - 2} more, {names[-1]}"


def _differing_claims(schedule: Schedule, report: Report) -> dict[int, float]:
    pairs = zip(schedule.claimed_latencies or (), report.subgraphs, strict=False)
    return {
        at: claim
        for at, (claim, subgraph) in enumerate(pairs)
        if claim is not None and not math.isclose(claim, subgraph.latency, rel_tol=1e-6)
    }


def _print_report(
    graph: Graph, schedule: Schedule, report: Report, claims: dict[int, float]
) -> None:
    headers = ["subgraph", *ACTION_COLUMNS, "working set", "latency"]
    rows: list[list[object]] = [
        [str(at), *action_cells(action), subgraph.working_set, subgraph.latency]
        for at, (action, subgraph) in enumerate(zip(schedule, report.subgraphs, strict=True))
    ]
    if claims:
        headers.append("file claims")
        for at, row in enumerate(rows):
            row.append(_claim(claims[at], report.subgraphs[at].latency) if at in claims else "")
    print(table(headers, rows, left=ACTION_COLUMNS))
    peak = max((subgraph.working_set for subgraph in report.subgraphs), default=0)
    print(
        f"\nThe schedule is legal: total latency {number(report.total_latency)}, "
        f"peak working set {peak:,} of {graph.hardware.fast_memory_capacity:,}."
    )
    if claims:
        print(
            f"The file's claimed latencies differ from ours in {len(claims):,} of {len(rows):,} "
            f"subgraphs: {id_list(list(claims), most=_SHOWN_DIFFERENCES)}."
        )


def _claim(claim: float, latency: float) -> str:
    """With all its digits if rounding would hide the difference."""
    return repr(claim) if number(claim) == number(latency) else number(claim)
