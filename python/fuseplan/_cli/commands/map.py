"""Find a model's best mapping on a chip, and a bound on how far it is from the best.

OUT holds a legal mapping from the first moment and is replaced as better ones are found, so Ctrl-C
or a kill keeps the best so far.
"""

import argparse
import math
import os
import time
from collections.abc import Iterator

from fuseplan import chip as fc
from fuseplan._cli.chip_inputs import add_mapper_options, add_model, read_workload
from fuseplan._cli.dims import take_stray_dims
from fuseplan._cli.output import DONE, print_json
from fuseplan._cli.output_files import check_outputs
from fuseplan._cli.search_options import STOPPED, search_options
from fuseplan._cli.status_line import status_line
from fuseplan._core.errors import FuseplanError
from fuseplan._core.files import is_stream
from fuseplan._core.values import printable
from fuseplan._report.chip.render.text import opening
from fuseplan._report.text import number

_UNITS = {"latency": "µs", "traffic": "bytes", "energy": "µJ", "edp": "µJ µs"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument("out", metavar="OUT", nargs="?", help="where to write the mapping")
    add_mapper_options(parser)
    parser.add_argument("--initial", metavar="MAPPING", help="a mapping to start from")
    parser.add_argument("--html", metavar="FILE", help="write the report as one page")
    parser.add_argument("--trace", metavar="FILE", help="write a timeline that opens in Perfetto")


def run(args: argparse.Namespace) -> int:
    take_stray_dims(args, "model", "out")
    # OUT may be the initial mapping, which it only improves.
    inputs = {"MODEL": args.model, "--chip": args.chip}
    reports = {"--html": args.html, "--trace": args.trace}
    text = check_outputs(inputs, {"OUT": args.out, **reports}, json=args.json)
    check_outputs({"--initial": args.initial}, reports, json=args.json)
    if args.out is not None and args.out.lower().endswith(".onnx"):
        raise FuseplanError(f"OUT is {args.out}, but it is to hold JSON; are the two swapped?")
    chip, workload = fc.Chip.load(args.chip), read_workload(args)
    initial = None if args.initial is None else fc.Mapping.load(args.initial)
    started, status = time.perf_counter(), "looking for a mapping that fits"

    def improved(found: fc.Solution) -> None:
        nonlocal status
        status = f"{_value(found, found.value)}, gap {found.gap:.1%}"
        # A stream cannot be replaced, so it gets the result alone.
        if found.stop_reason is None and args.out is not None and not is_stream(args.out):
            found.mapping.save(args.out)

    def line() -> str:
        return f"{time.perf_counter() - started:.1f} s: {status} (Ctrl-C keeps the best so far)"

    with status_line(line):
        found = fc.solve(workload, chip, initial=initial, callback=improved, **search_options(args))
    seconds = time.perf_counter() - started
    if args.out is not None:
        found.mapping.save(args.out)
    explanation = fc.explain(found.mapping, objective=args.objective)
    if args.html is not None:
        explanation.write_html(args.html, title=os.path.basename(args.model))
    if args.trace is not None:
        explanation.write_trace(args.trace)
    if args.json:
        gap = found.gap if math.isfinite(found.gap) else None
        search = {"objective": found.objective, "lower_bound": found.lower_bound, "gap": gap}
        search |= {"stop_reason": found.stop_reason, "iterations": found.iterations}
        print_json({"valid": True, **search, "seconds": seconds, **found.cost.to_json()})
    else:
        written = [path for path in (args.out, *reports.values()) if path is not None]
        print(opening(explanation, _search_lines(found, seconds, written)), file=text)
    return DONE


def _value(found: fc.Solution, value: float) -> str:
    return f"{number(value)} {_UNITS[found.objective]}"


def _search_lines(
    found: fc.Solution, seconds: float, written: list[str]
) -> Iterator[tuple[str, str, str]]:
    """Each a name, a value and a remark, as the report's headlines are."""
    gap = "proved optimal" if found.gap == 0 else f"gap {found.gap:.1%}"
    if found.objective != "latency":
        bound = f"lower bound {_value(found, found.lower_bound)}"
        yield f"Least {found.objective}", _value(found, found.value), bound
    yield "Stopped", f"after {seconds:.2f} s: {STOPPED[str(found.stop_reason)]}", gap
    if written:
        yield "Wrote", printable(", ".join(written)), ""
