"""Simulate a pipeline-parallel run, with times that you give or from a problem cut into stages."""

import argparse
import re
import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from fuseplan import pipeline as pl
from fuseplan._cli.files import add_input, add_output
from fuseplan._cli.output import DONE, print_json
from fuseplan._core.contest import Graph
from fuseplan._core.errors import FuseplanWarning
from fuseplan._core.wording import assumed
from fuseplan._report.blocks import Block, Table, Text
from fuseplan._report.text import as_text, number
from fuseplan.pipeline._monte_carlo import DISTRIBUTIONS, STATISTICS
from fuseplan.pipeline._ops import not_negative
from fuseplan.pipeline._plan import SCHEDULES
from fuseplan.pipeline._stages import BACKWARD_RATIO, ITERATIONS_PER_OP, WEIGHT_SHARE, checked_rates

_SHAPE = ("stages", "microbatches", "schedule")
_INTERLEAVING = ("chunks", "round_size")
_TIMES = ("forward", "backward", "weight")
_RATES = ("link_bandwidth", "backward_ratio", "weight_share")
_OF_BACKWARD = ("backward", "weight", "backward_ratio", "weight_share")
_LIMITS = ("time_limit", "iterations")
_DRAWS = ("relative_std", "distribution", "minimum")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_input(parser, "problem", nargs="?", help="a problem's JSON file")

    plan = parser.add_argument_group("the plan")
    add = plan.add_argument
    add("--stages", type=int, metavar="P", help="the number of ranks")
    add("--microbatches", type=int, metavar="M")
    add("--schedule", type=str.lower, choices=SCHEDULES)
    add("--chunks", type=int, metavar="V", help="chunks a rank, for interleaved (default 2)")
    about = "microbatches that pass through a chunk together, for interleaved (default P)"
    add("--round-size", type=int, metavar="N", help=about)
    add_input(plan, "--plan", help="your own plan, in place of the options above")

    about = "One rank's time for one microbatch, split evenly among its chunks; A,B,... by rank."
    add = parser.add_argument_group("times, without a PROBLEM", about).add_argument
    add("--forward", type=_times, metavar="F")
    add("--backward", type=_times, metavar="B")
    add("--weight", type=_times, metavar="W", help="an op of its own in zb-h1, else added to B")
    add("--transfer", type=float, metavar="T", help="the time from rank to rank (default 0)")

    add = parser.add_argument_group("times, from a PROBLEM").add_argument
    add("--link-bandwidth", type=float, metavar="X", help="default: that of slow memory")
    about = f"backward time over forward time (default {BACKWARD_RATIO:g})"
    add("--backward-ratio", type=float, metavar="X", help=about)
    about = f"the weight gradient's share of backward time (default {WEIGHT_SHARE:g})"
    add("--weight-share", type=float, metavar="X", help=about)
    add("--time-limit", type=float, metavar="S", help="seconds of search for each stage")
    about = f"moves of search for each stage (default {ITERATIONS_PER_OP:,} for each op)"
    add("--iterations", type=int, metavar="N", help=about)

    add = parser.add_argument_group("Monte Carlo").add_argument
    add("--trials", type=int, metavar="N")
    about = "each time's standard deviation over its mean"
    add("--relative-std", type=float, metavar="X", help=about)
    add("--distribution", type=str.lower, choices=DISTRIBUTIONS, help="default: normal")
    add("--minimum", type=float, metavar="T", help="the least that a draw can be (default 0)")

    add = parser.add_argument
    about = "one op's time, such as F3@2=5; may be repeated"
    add("--override", type=_override, action="append", metavar="OP=T", help=about)
    add("--seed", type=int, metavar="N", help="for the search and the trials (default 0)")
    add("--threads", type=int, metavar="N", help="default: all cores")
    add_output(parser, "--trace", "a trace", help="write a Chrome trace of the run at mean times")
    about = "write the plan, to edit it for --plan"
    add_output(parser, "--save-plan", "a pipeline plan", help=about)


def run(args: argparse.Namespace) -> int:
    _check_options(args)
    if args.plan is None:
        rounds = _given(args, *_INTERLEAVING)
        plan = pl.generate(args.schedule, args.stages, args.microbatches, **rounds)
    else:
        plan = pl.Plan.from_json_file(args.plan)
    if not _has_backward(plan):
        _refuse(args, _OF_BACKWARD, "does not go with a plan that has only forward ops")
    overrides: dict[pl.Op, float] = {}
    for op, time in args.override or ():
        if overrides.setdefault(op, time) != time:
            raise pl.PipelineError(f"--override gives {op} two times")
    draws = _given(args, *_DRAWS, "seed", "threads")

    solved, guessed = None, {}
    if args.problem is None:
        durations = _stated_durations(args, plan)
    else:
        graph = Graph.from_json_file(args.problem)
        guessed = graph._approximated
        # The search can be long, so try the options that are needed after it first.
        checked_rates(graph, **_given(args, *_RATES))
        rehearsal = 1 if args.trials is None else min(args.trials, 1)
        pl.monte_carlo(plan, pl.Durations(0, 0, overrides=overrides), rehearsal, **draws)
        options = _given(args, *_LIMITS, "seed", "threads")
        solved = pl.solve_stages(graph, plan.rank_count * plan.chunks, **options)
        durations = solved.durations(**_given(args, *_RATES))
    durations = replace(durations, overrides=overrides)

    timeline, trials = pl.simulate(plan, durations), None
    if args.trials is not None:
        trials = pl.monte_carlo(plan, durations, args.trials, **draws)
    if args.trace is not None:
        timeline.write_trace(args.trace)
    if args.save_plan is not None:
        plan.to_json_file(args.save_plan)

    stages = _stage_rows(plan, solved, durations) if solved else []
    if args.json:
        report = {"schedule": args.schedule, "microbatches": plan.microbatches}
        report |= {"chunks": plan.chunks, **timeline.to_json()}
        report |= {"stages": stages, "approximated_ops": guessed} if stages else {}
        report |= {"monte_carlo": trials.to_json()} if trials else {}
        print_json(report)
        return DONE
    blocks = [
        *_blocks(args.schedule or "The plan", stages, timeline, trials),
        Text([assumed(guessed)]),
    ]
    print(as_text(blocks), file=args.text)
    return DONE


def _times(text: str) -> list[float]:
    if re.search(r"\d,0\d", text):
        raise argparse.ArgumentTypeError("commas separate times, so write 50000, not 50,000")
    try:
        return [float(part) for part in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number, or a list A,B,...") from None


def _override(text: str) -> tuple[pl.Op, float]:
    name, _, time = text.partition("=")
    try:
        return pl.Op.parse(name), float(time)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not like F3@2=5 or B3c1@2=0.5") from None


def _given(args: argparse.Namespace, *keys: str) -> dict[str, Any]:
    return {key: getattr(args, key) for key in keys if getattr(args, key) is not None}


def _refuse(args: argparse.Namespace, keys: tuple[str, ...], why: str) -> None:
    """An option that would do nothing is an error, since the result would not be what was meant."""
    for key in _given(args, *keys):
        raise pl.PipelineError(f"--{key.replace('_', '-')} {why}")


def _has_backward(plan: pl.Plan) -> bool:
    return plan.op_count > plan.rank_count * plan.chunks * plan.microbatches


def _check_options(args: argparse.Namespace) -> None:
    if args.plan is not None:
        _refuse(args, (*_SHAPE, *_INTERLEAVING), "does not go with --plan, whose file decides it")
    elif missing := [f"--{key}" for key in _SHAPE if getattr(args, key) is None]:
        raise pl.PipelineError(f"give {' and '.join(missing)}, or your own plan with --plan")
    if args.problem is not None:
        why = "does not go with a PROBLEM, which gives the times"
        _refuse(args, (*_TIMES, "transfer"), f"{why}; see --backward-ratio and --link-bandwidth")
    else:
        _refuse(args, (*_RATES, *_LIMITS), "needs a PROBLEM")
    if args.trials is None:
        _refuse(args, _DRAWS, "needs --trials")
        if args.problem is None:
            _refuse(args, ("seed",), "needs --trials or a PROBLEM")
    elif args.relative_std is None:
        warnings.warn("without --relative-std, all trials are equal", FuseplanWarning, stacklevel=1)


def _stated_durations(args: argparse.Namespace, plan: pl.Plan) -> pl.Durations:
    if args.forward is None or (args.backward is None and _has_backward(plan)):
        raise pl.PipelineError("give a PROBLEM, or the times with --forward and --backward")

    def by_stage(key: str) -> list[float]:
        times = [not_negative(time, f"--{key}") for time in getattr(args, key) or [0.0]]
        if len(times) not in (1, plan.rank_count):
            raise pl.PipelineError(
                f"--{key} has {len(times)} times; give one, or one for each of the "
                f"{plan.rank_count:,} ranks"
            )
        return [time / plan.chunks for time in times] * (
            plan.rank_count // len(times) * plan.chunks
        )

    return pl.Durations(*map(by_stage, _TIMES), **_given(args, "transfer"))


def _stage_rows(
    plan: pl.Plan, solved: pl.SolvedStages, durations: pl.Durations
) -> list[dict[str, Any]]:
    times = {key: getattr(durations, key) for key in (*_TIMES, "transfer")}
    # The last stage sends nothing, and nor does a lone rank to itself.
    times["transfer"] = [*times["transfer"], 0.0] if plan.rank_count > 1 else [0.0] * plan.chunks
    return [
        {
            "rank": at % plan.rank_count,
            "chunk": at // plan.rank_count,
            "ops": stage.op_ids,
            "estimate": stage.estimate,
            **{key: values[at] for key, values in times.items()},
            "sent_elements": stage.sent_elements,
        }
        for at, stage in enumerate(solved.stages)
    ]


def _blocks(
    name: str, stages: list[dict[str, Any]], timeline: pl.Timeline, trials: pl.Trials | None
) -> Iterator[Block]:
    rows = [{"stage": at, **x, "ops": len(x["ops"])} for at, x in enumerate(stages)]
    yield Table([{key.replace("_", " "): row[key] for key in row} for row in rows], ())
    rows = [
        {"rank": at, "compute": x.compute_time, "wait": x.wait_time, "drain": x.drain_time}
        | {
            "utilisation": f"{x.utilisation:.1%}",
            "peak live microbatches": x.peak_live_microbatches,
        }
        for at, x in enumerate(timeline.ranks)
    ]
    yield Table(rows, ())
    plan, path = timeline.plan, timeline.critical_path
    kinds = (f"{kind.value} {number(time)}" for kind, time in timeline.time_by_kind.items() if time)
    summary = (
        f"{name} (ranks {plan.rank_count:,}, microbatches {plan.microbatches:,}, chunks "
        f"{plan.chunks:,}): makespan {number(timeline.makespan)}, "
        f"bubble {timeline.bubble_share:.1%}.",
        f"Time by op type: {', '.join(kinds) or 'none'}.",
        f"Critical path: {len(path):,} ops, from {path[0]} to {path[-1]}.",
    )
    yield Text(summary)
    if trials is None:
        return
    title = f"{trials.makespan.count:,} trials"

    def row(name: str, samples: pl.Samples, scale: float = 1) -> dict[str, Any]:
        return {title: name} | {key: getattr(samples, key) * scale for key in STATISTICS[1:]}

    rows = [row("makespan", trials.makespan), row("bubble, %", trials.bubble_share, 100)]
    for at, rank in enumerate(trials.ranks):
        rows.append(row(f"rank {at} compute", rank.compute_time))
        rows.append(row(f"rank {at} wait", rank.wait_time))
        rows.append(row(f"rank {at} utilisation, %", rank.utilisation, 100))
    yield Table(rows, [title])
