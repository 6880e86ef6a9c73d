"""Show where the time and memory of a mapping, or of a problem's schedule, go.

Prints a summary and the slowest kernel or subgraph in detail, or else the answer to --why-not or
--compare, or a mapping's --program.
"""

import argparse
import json
import math
import os
import re
import time
from itertools import chain

from fuseplan import chip as fc
from fuseplan._cli.chip_inputs import add_report_files, read_mapping, time_left, write_report_files
from fuseplan._cli.files import Once, add_input, add_output
from fuseplan._cli.output import DONE, print_json
from fuseplan._core.checks import real_between
from fuseplan._core.chip.solve import OBJECTIVES, Objective
from fuseplan._core.contest import Graph, Schedule
from fuseplan._core.errors import FuseplanError
from fuseplan._core.files import write_atomically
from fuseplan._core.wording import assumed
from fuseplan._report.chip.approximated import notice
from fuseplan._report.contest.comparison import Comparison, compare
from fuseplan._report.contest.dot import to_dot
from fuseplan._report.contest.explanation import explain
from fuseplan._report.contest.fusion import FusionVerdict, why_not_fused

_ONLY_FOR_MAPPINGS = ("kernels", "objective", "time_limit", "program")
_ONLY_FOR_SCHEDULES = ("subgraphs", "compare", "plan", "dot")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    about = "a mapping's JSON file, or a problem's if SCHEDULE follows"
    add_input(parser, "problem", metavar="PROBLEM|MAPPING", help=about)
    add_input(parser, "schedule", nargs="?", help="the schedule's JSON file")
    about = "a mapping's kernels to show in full, also on the page: 3, 0,4-7 or all"
    parser.add_argument("--kernels", action=Once, metavar="LIST", type=_ranges, help=about)
    about = "list a mapping's addresses and instructions, for all kernels or for --kernels"
    parser.add_argument("--program", action="store_true", default=None, help=about)
    about = "by which a fusion in a mapping is judged (default: latency)"
    parser.add_argument("--objective", type=str.lower, choices=OBJECTIVES, help=about)
    about = "the subgraphs to show in full, also on the page: 3, 0,4-7 or all"
    parser.add_argument("--subgraphs", action=Once, metavar="LIST", type=_ranges, help=about)
    about = "say why two ops, given by name or a problem's by id, are not fused"
    parser.add_argument("--why-not", action=Once, nargs=2, metavar=("OP_A", "OP_B"), help=about)
    add_input(parser, "--compare", metavar="OTHER", help="show how a second schedule differs")
    add_report_files(parser)
    about = "seconds for a mapping's --why-not, --html and --trace (default: 10 for the page)"
    parser.add_argument("--time-limit", type=float, metavar="S", help=about)
    about = "write the fused plan and the tensors' lifetimes as JSON"
    add_output(parser, "--plan", "a fused plan", help=about)
    about = "write the graph and its subgraphs for Graphviz"
    add_output(parser, "--dot", "a drawing for Graphviz", help=about)


def run(args: argparse.Namespace) -> int:
    is_mapping = args.schedule is None
    for option in _ONLY_FOR_SCHEDULES if is_mapping else _ONLY_FOR_MAPPINGS:
        if getattr(args, option) is not None:
            form = "PROBLEM SCHEDULE" if is_mapping else "MAPPING"
            flag = option.replace("_", "-")
            raise FuseplanError(f"--{flag} is only for `fuseplan explain {form}`")
    if args.html is None:
        if args.objective and not args.why_not:
            raise FuseplanError("--objective judges fusions, so it needs --why-not or --html")
        if args.json and (args.kernels, args.subgraphs) != (None, None):
            noun = "kernels" if is_mapping else "subgraphs"
            raise FuseplanError(f"--{noun} is for the text and --html; --json has all {noun}")
    return _explain_mapping(args) if is_mapping else _explain_schedule(args)


def _explain_mapping(args: argparse.Namespace) -> int:
    if args.time_limit not in (None, math.inf):
        real_between(args.time_limit, "--time-limit")
    mapping, started = read_mapping(args.problem, "explain"), time.perf_counter()
    objective: Objective = args.objective or "latency"
    explanation, chosen, verdict = fc.explain(mapping, objective=objective), None, None
    if args.kernels is not None:
        ranges = args.kernels or [range(len(mapping.kernels))]
        chosen = [kernel.index for kernel in explanation._chosen(chain(*ranges)) or ()]
    program = fc.program(mapping) if args.program else None
    if args.why_not:
        seconds = time_left(args, started)
        verdict = fc.why_not_fused(mapping, *args.why_not, objective=objective, time_limit=seconds)
    write_report_files(args, explanation, args.problem, started, chosen)

    if args.json:
        extras = {"why_not": verdict.to_json()} if verdict else {}
        extras |= {"program": program.to_json()} if program else {}
        print_json({"valid": True, **explanation.to_json(), **extras})
        return DONE
    if program:
        report = program.to_text(kernels=chosen)
    elif chosen is not None or not verdict:
        report = explanation.to_text(kernels=chosen)
    else:
        report = notice(mapping.workload)
    print("\n\n".join(filter(None, [report, str(verdict or "")])), file=args.text)
    return DONE


def _explain_schedule(args: argparse.Namespace) -> int:
    graph = Graph.from_json_file(args.problem)
    schedule = Schedule.from_json_file(args.schedule)
    explanation = explain(graph, schedule)
    chosen = None
    if args.subgraphs is not None:
        ranges = args.subgraphs or [range(len(schedule))]
        chosen = [subgraph.index for subgraph in explanation._chosen(chain(*ranges)) or ()]
    answers: dict[str, FusionVerdict | Comparison] = {}
    if args.why_not:
        answers["why_not"] = why_not_fused(graph, schedule, *args.why_not)
    if args.compare is not None:
        answers["comparison"] = compare(graph, schedule, Schedule.from_json_file(args.compare))

    if args.html:
        explanation.write_html(args.html, subgraphs=chosen, title=os.path.basename(args.problem))
    if args.trace:
        explanation.write_trace(args.trace)
    if args.plan:
        write_atomically(args.plan, json.dumps(explanation.plan()) + "\n")
    if args.dot:
        write_atomically(args.dot, to_dot(graph, schedule))

    if args.json:
        extras = {key: answer.to_json() for key, answer in answers.items()}
        print_json({"valid": True, **explanation.to_json(), **extras})
        return DONE
    parts = [str(answer) for answer in answers.values()]
    if chosen is not None or not answers:
        parts.insert(0, explanation.to_text(subgraphs=chosen))
    elif graph._approximated:
        parts.insert(0, assumed(graph._approximated))
    print("\n\n".join(parts), file=args.text)
    return DONE


def _ranges(text: str) -> list[range]:
    """None of them stands for `all`."""
    ranges = []
    for part in [] if text == "all" else text.split(","):
        match = re.fullmatch(r"\s*([0-9]{1,18})(?:-([0-9]{1,18}))?\s*", part)
        if not match or not (run := range(int(match[1]), int(match[2] or match[1]) + 1)):
            raise argparse.ArgumentTypeError(f"{part!r} is not an index or a range such as 4-7")
        ranges.append(run)
    return ranges
