"""Say how fast chips serve a language model, from its Hugging Face config.

The limits apply to each distinct part of a step. The status is 1 if nothing fits at any point.
"""

import argparse
import sys
from collections.abc import Iterator

from fuseplan import chip as fc
from fuseplan._cli.chip_inputs import add_chip
from fuseplan._cli.files import add_input, add_output
from fuseplan._cli.grid_command import split_values
from fuseplan._cli.output import DONE, ILLEGAL, print_json, progress_bar, write_and_print
from fuseplan._cli.search_options import add_limits, search_options
from fuseplan._core.errors import FuseplanError
from fuseplan._core.units import quantity, with_unit
from fuseplan._report.blocks import Block, Figure, Figures, Table, Text
from fuseplan._report.text import as_text, duration
from fuseplan._studies.plot import plot_format

_WIDTHS = {
    "weight_bits": "the width of every matrix (default: the config's, or the chip's floats)",
    "activation_bits": "the width of what those multiply",
    "cache_bits": "the width of the caches (default: as --activation-bits)",
}
_STEPS = "prefill", "decode"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_input(parser, "config", help="a config.json, its folder, or a model's name on the hub")
    add_chip(parser)
    for name, about in ("batch", "concurrent users"), ("chips", "chips in all"):
        add(
            f"--{name}",
            type=split_values,
            action="extend",
            metavar="A,B,...",
            help=f"{about} (default: 1)",
        )
    add("--prompt", default=1024, metavar="N", help="tokens in a prompt (default: 1024)")
    add("--generate", default=256, metavar="N", help="tokens in an answer (default: 256)")
    about = "stages of a pipeline; the chips of each share its layers (default: 1)"
    add("--stages", type=int, default=1, metavar="N", help=about)
    for name, about in _WIDTHS.items():
        add(f"--{name.replace('_', '-')}", type=int, metavar="N", help=about)
    add_limits(parser)
    add_output(parser, "--csv", "a table of served batches", help="write the table")
    about = "write throughput against each user's speed, as .png, .svg or .pdf"
    add_output(parser, "--plot", "a plot", help=about)
    for step in _STEPS:
        about = f"write the mapping of one point's {step} step, for `fuseplan explain`"
        add_output(parser, f"--{step}", "a mapping", help=about)


def run(args: argparse.Namespace) -> int:
    if args.plot is not None:
        plot_format(args.plot)
    options = {key: getattr(args, key) for key in (*_WIDTHS, "stages")} | search_options(args)
    for key in "prompt", "generate":
        options[key] = quantity(getattr(args, key), "", f"--{key}", FuseplanError)
    batches, chips = (
        [quantity(x, "", f"--{key}", FuseplanError) for x in getattr(args, key) or [default]]
        for key, default in (("batch", 1), ("chips", args.stages))
    )
    saved = {step: path for step in _STEPS if (path := getattr(args, step)) is not None}
    if saved and len(batches) * len(chips) > 1:
        raise FuseplanError(
            f"--{next(iter(saved))} is for one point; give one batch and one --chips"
        )
    with progress_bar("points") as progress:
        table = fc.llm(args.config, args.chip, batches, chips=chips, progress=progress, **options)

    is_served = any(point.status == "ok" for point in table)
    writers = [(args.csv, table.to_csv), (args.plot, table.plot)]
    if is_served:
        writers += [(path, getattr(table[0], step).mapping.save) for step, path in saved.items()]
    write_and_print(args, as_text(_blocks(table)), writers)
    message = min(table, key=lambda point: point.memory_bytes)._steps
    if args.json:
        error = {"valid": False, "error": {"code": "no_mapping", "message": message}}
        print_json(table.to_json() | ({} if is_served else error))
    if not is_served:
        print(f"fuseplan: error: {message}", file=sys.stderr)
    return DONE if is_served else ILLEGAL


def _blocks(table: fc.LlmTable) -> Iterator[Block]:
    first = table[0]
    yield Figures(
        [
            Figure("parameters", f"{first.parameters:,}"),
            Figure("cache", f"{with_unit(first.cache_bytes_per_token, 'B')} a token"),
            Figure("a request", f"{first.prompt:,} tokens in, {first.generate:,} out"),
        ]
    )
    has_energy = any(point.joules_per_token is not None for point in table)
    yield Table([_row(point, has_energy) for point in table], ["status"])
    if len(table) == 1 and first.status == "ok":
        rows = (
            {"step": step, "part": x.name, "count": x.count, "each": duration(x.cost.latency_us)}
            | ({"links": duration(x.link_us)} if first.chips > first.stages else {})
            | {"in all": duration(x.count * (x.cost.latency_us + x.link_us))}
            for step in _STEPS
            for x in getattr(first, step).parts
        )
        yield Table(list(rows), ["step", "part"])
    yield Text([table._assumed()])


def _row(point: fc.LlmResult, has_energy: bool) -> dict[str, object]:
    figures = {
        "ttft ms": point.ttft_ms,
        "tpot ms": point.tpot_ms,
        "tokens/s": point.tokens_per_second,
    }
    return {
        "chips": point.chips,
        "batch": point.batch,
        "status": point.status,
        **(figures if point.status == "ok" else dict.fromkeys(figures)),
        **({"J/token": point.joules_per_token} if has_energy else {}),
        "memory/chip": with_unit(point.memory_bytes, "B"),
        "largest batch": point.largest_batch,
    }
